"""Cleans a log's lines of what terminals, launchers and loggers add to them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

SPREAD = 2000  # lines over which a message may lie: a few hundred ranks may write theirs by turns
_HINTS = ("out o", "memo", "mory", "alloc")  # short, so that one survives any wrapping
_ESCAPE = r"(?:\x1b|\\x1b|\\u001b|\\033|#033|\^\[)"  # also as JSON, repr, syslog and pagers spell it
# All that is not ASCII goes, such as the frames of rich tracebacks. So does NUL, and with it UTF-16.
_NOT_TEXT = re.compile(r"[^\x01-\x7f]+")
_COLOUR = re.compile(rf"{_ESCAPE}\[[0-9;?]*[A-Za-z]|\\[nrt]")
_PREFIX = re.compile(
    r"""\s*(?:
        \[(?P<rank>rank\ ?\d+|[a-z_]*\d+(?:,\d+)?)\](?:<std\w+>)?:?   # PyTorch, torchrun --tee, mpirun
      | \((?P<worker>[^()]{0,80}pid=[^()]{1,80})\)                    # Ray, vLLM
      | (?:\d{2,4}[-/])?\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d[\d.,]*Z?      # a date and time
      | \d\d:\d\d:\d\d[\d.,]*
      | (?P<host>(?=[\w.-]*\d)[\w.-]{1,64})(?::|\ +\|)(?=\s|$)        # srun --label, pdsh, docker compose
      | \[[^][]{1,100}\]:?                                            # a logger's fields
      | (?:DEBUG|INFO|WARNING|ERROR|CRITICAL|E)(?=\s)
      | [>|]
    )""",
    re.VERBOSE,
)
_ANOTHER_RANK = re.compile(r"(?=\[rank\d+\]:)")


class Line(NamedTuple):
    number: int
    source: str  # the process that wrote it, as its prefixes name it; empty if they do not
    text: str  # in lower case and with no white space, so that it is the same wherever it was wrapped


def clean(log: Iterable[str]) -> Iterator[Line]:
    """The lines that may be part of a message."""
    for number, raw in _near_a_hint(log):
        for overprinted in _COLOUR.sub("", _NOT_TEXT.sub("", raw)).split("\r"):
            source, text = _peel(overprinted)
            # A rank may start writing before another has ended its line.
            text, *others = _ANOTHER_RANK.split(text)
            for writer, part in [(source, text), *map(_peel, others)]:
                if squeezed := "".join(part.split()).lower():
                    yield Line(number, writer, squeezed)


def _near_a_hint(log: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbered lines, less the long stretches with nothing about memory, which are most of a large log."""
    numbered = enumerate(log, start=1)
    before: list[tuple[int, str]] = []
    after_a_hint = False
    while stretch := list(islice(numbered, SPREAD)):
        text = "".join(line for _, line in stretch).replace("\0", "").lower()
        hinted = any(hint in text for hint in _HINTS)
        if hinted or after_a_hint:
            yield from before + stretch
            stretch = []
        before, after_a_hint = stretch, hinted


def _peel(text: str) -> tuple[str, str]:
    """The names in a line's prefixes, and the rest of the line."""
    names, position = [], 0
    while prefix := _PREFIX.match(text, position):
        position = prefix.end()
        if name := prefix["rank"] or prefix["worker"] or prefix["host"]:
            names.append(name)
    return " ".join(filter(str.isprintable, names)), text[position:]
