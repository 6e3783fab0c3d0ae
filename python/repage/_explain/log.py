"""Finds the out-of-memory messages in a log, however they were wrapped and whoever wrote between them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from repage._explain import lines, wordings
from repage._explain.lines import Line
from repage._explain.wordings import Figures, NoFigures

_NEARBY_LINES = 20
_LONGEST_MESSAGE = 8000  # it lists every process on the card
# The first word of a message, or as much of it as the line has room for.
_FIRST_WORD = re.compile(r"cuda(?!:)|allocation|(?:cu?d?|a(?:l[locati]{0,7})?)$")


@dataclass(frozen=True)
class Message:
    line: int
    source: str
    content: Figures | NoFigures


def messages(log: Iterable[str]) -> Iterator[Message]:
    """The messages in the order in which they start. The log is read once, and never held whole."""
    unfinished: dict[str, int] = {}  # by source, the line of the last message that was not whole
    for window in _windows(lines.clean(log)):
        first = window[0]
        for word in _FIRST_WORD.finditer(first.text):
            starts = (_text(window, word.start(), bare, wordings.LONGEST_START) for bare in (False, True))
            if any(map(wordings.START.match, starts)):
                interrupts = first.number - unfinished.get(first.source, -_NEARBY_LINES) < _NEARBY_LINES
                content = _content(window, word.start(), interrupts)
                if content in (NoFigures.CUT_OFF, NoFigures.TANGLED):
                    unfinished[first.source] = first.number
                yield Message(first.number, first.source, content)


def _windows(cleaned: Iterator[Line]) -> Iterator[deque[Line]]:
    """Each line in turn, at the head of those that follow it."""
    window = deque(islice(cleaned, lines.SPREAD))
    while window:
        yield window
        window.popleft()
        window.extend(islice(cleaned, 1))


def _text(window: deque[Line], start: int, with_bare_lines: bool, length: int) -> str:
    """What the first line's process wrote from `start` on.

    A line with no prefix is either the rest of a line that a terminal wrapped, or some other program's.
    """
    source = writer = window[0].source
    text = window[0].text[start : start + length]
    for line in islice(window, 1, None):
        if len(text) >= length:
            break
        writer = line.source or (writer if with_bare_lines else "")
        if writer == source:
            text += line.text[:length]
    return text


def _content(window: deque[Line], start: int, interrupts: bool) -> Figures | NoFigures:
    for with_bare_lines in (False, True):
        text = _text(window, start, with_bare_lines, _LONGEST_MESSAGE)
        if following := wordings.START.search(text, 1):
            text = text[: following.start()]
        content, length = wordings.read(text)
        wrapped = start + length > len(window[0].text)
        # Sizes left over may be this message's own, and those just read the interrupted one's.
        if isinstance(content, Figures) and interrupts and wrapped and wordings.UNIT.search(text, length):
            return NoFigures.TANGLED
        if content is not NoFigures.CUT_OFF:
            return content
    return NoFigures.CUT_OFF
