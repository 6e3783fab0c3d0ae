"""Cleans a log's lines of what terminals, launchers and loggers add to them."""

import re
import string
from collections.abc import Iterator
from typing import IO, NamedTuple

BLOCK = 256 << 10  # bytes read at a time, which is also how far from its hint a message may reach
_LONGEST_LINE = 4000  # a longer one is handed on in pieces
# Every message holds one of these, once all but its letters are dropped. They must be rare in other lines,
# yet short: a wrapped message has to keep one whole, whatever prefix comes after the break.
_HINTS = b"""
    outofm aoutof fmemory toalloc tallocate allocfail allocationon badalloc byallocator
    errormemoryalloc memoryerror enoughmem lowonmemory signalkilled sigkill
    outofresource smallerthanrequested notafailure tocudacalloc tocudamalloc
    statusnotinitialized validcudnn cacheblocks theavailablekvcache storedinkvcache desiredgpu
    oom vram totalcapac outofgpu outofdev outofcuda outofvideo notalloc insufficient exhaust allocationfail
    internalerror executionfailed segmentva rejectingalloc enoughgpu enoughdev enoughfree
    enoughvideo enoughcuda butunalloc totalbypytorch memoryisfull memorywasfull executablebatch nvmlsuccess
""".split()
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode()))
_LOWER_CASE = bytes(range(256)).lower()
# All that is not ASCII goes, such as the frames of rich tracebacks. So does NUL, and with it UTF-16.
_NOT_TEXT = bytes([0, *range(128, 256)])
_ESCAPE = r"(?:\x1b|\\{1,4}(?:x1b|u001b|033)|#033|\^\[)"  # also as JSON, repr, syslog and pagers spell it
# Colours, characters that JSON escapes, and Markdown's emphasis.
_DECORATION = re.compile(rf"{_ESCAPE}\[[0-9;?]*[A-Za-z]|\\{{1,4}}(?:t|u[0-9a-f]{{4}}|xa0)|[*`]")
_ESCAPED_BREAK = re.compile(r"""\\{1,8}[nr](?:",?\s*$)?""")
_PREFIX = re.compile(
    r"""\s*(?:
        \[(?P<rank>rank\ ?\d+|[a-z_]*\d+(?:,\d+)?)\](?:<std\w+>)?:?   # PyTorch, torchrun --tee, mpirun
      | \((?P<worker>[^()]{0,80}pid=[^()]{1,80})\)                    # Ray, vLLM
      | (?:\d{2,4}[-/])?\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d[\d.,]*Z?      # a date and time
      | \d\d:\d\d:\d\d[\d.,]*
      | (?P<host>(?=[\w.-]*\d)[\w.-]{1,64})(?::|\ +\|)(?=\s|$)        # srun --label, pdsh, docker compose
      | \[[^][]{1,100}\]:?                                            # a logger's fields
      | (?:DEBUG|INFO|WARNING|ERROR|CRITICAL|E)(?=\s)
      | [>|\#"]                                                       # quoted, or a line of a notebook
    )""",
    re.VERBOSE,
)
_WORD_OOM = re.compile(r"(?<![a-z])(?:oom|Oom)(?![a-z])|(?<![A-Z])OOM(?![A-Z])")  # not "room" or "BLOOM"
_ANOTHER_RANK = re.compile(r"(?=\[rank\d+\]:)")


class Line(NamedTuple):
    number: int
    source: str  # the process that wrote it, as its prefixes name it; empty if they do not
    text: str  # in lower case and with no white space, so that it is the same wherever it was wrapped
    says_oom: bool  # as a word, which `text` cannot show


def clean(log: IO[bytes]) -> Iterator[Line]:
    """The lines that may be part of a message."""
    for first, block in _near_a_hint(log):
        # Only \n ends a line, as for an editor or grep: progress bars write thousands of \r.
        for number, raw in enumerate(block.translate(None, _NOT_TEXT).decode().split("\n"), first):
            for overprinted in _DECORATION.sub("", raw).split("\r"):
                for source, text in _by_writer(overprinted):
                    squeezed = "".join(text.split()).lower()
                    says_oom = "oom" in squeezed and bool(_WORD_OOM.search(text))
                    for start in range(0, len(squeezed), _LONGEST_LINE):
                        yield Line(number, source, squeezed[start : start + _LONGEST_LINE], says_oom)


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """The log in pieces of bounded size, cut between lines where they are short enough, or else words."""
    rest = b""
    while len(read := log.read(BLOCK)) == BLOCK:
        end = read.rfind(b"\n") + 1 or read.rfind(b"\r") + 1 or read.rfind(b" ") + 1 or len(read)
        yield rest + read[:end]
        rest = read[end:]
    yield rest + read


def _near_a_hint(log: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Blocks with their first lines' numbers, less those far from any hint, which are most of a large log."""
    number, after_a_hint = 1, False
    before: list[tuple[int, bytes]] = []
    for block in _blocks(log):
        letters = block.translate(_LOWER_CASE, _NOT_LETTERS)
        hinted = any(hint in letters for hint in _HINTS)
        if hinted or after_a_hint:
            yield from [*before, (number, block)]
            before = []
        else:
            before = [(number, block)]
        after_a_hint = hinted
        number += block.count(b"\n")


def _by_writer(line: str) -> Iterator[tuple[str, str]]:
    """The parts of a line, each without its prefixes and with the name of the process that wrote it."""
    source = ""
    for inner in _ESCAPED_BREAK.split(line):  # a line of JSON may hold a whole traceback
        named, text = _peel(inner)
        source = named or source
        # A rank may start writing before another has ended its line.
        text, *others = _ANOTHER_RANK.split(text)
        yield source, text
        yield from map(_peel, others)


def _peel(text: str) -> tuple[str, str]:
    """The names in a line's prefixes, and the rest of the line."""
    names, position = [], 0
    while prefix := _PREFIX.match(text, position):
        position = prefix.end()
        if name := prefix["rank"] or prefix["worker"] or prefix["host"]:
            names.append(name)
    return " ".join(filter(str.isprintable, names)), text[position:]
