"""Finds the out-of-memory messages in a log, however they were wrapped and whoever wrote between them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

from repage._diagnose.explain import libraries, lines, wordings
from repage._diagnose.explain.clues import Surroundings
from repage._diagnose.explain.libraries import Named
from repage._diagnose.explain.lines import Line
from repage._diagnose.explain.wordings import Figures, NoFigures

_SPREAD = 2000  # lines over which a message may lie: a few hundred ranks may write theirs by turns
_NEARBY_LINES = 20
_LONGEST_MESSAGE = 8000  # it lists every process on the card
_LONGEST_NAME = 60  # of the words that name a library's error
# What a message looks like when its next line is missing.
_UNFINISHED = (NoFigures.CUT_OFF, NoFigures.TANGLED, NoFigures.SUMMARY, NoFigures.ENDED_BY_TORCH)

Content = Figures | NoFigures | Named


@dataclass(frozen=True)
class Message:
    line: int
    source: str
    content: Content


def messages(log: IO[bytes]) -> Iterator[Message]:
    """The messages in the order in which they start. The log is read once, and never held whole.

    A line that only suggests an out-of-memory error counts if there is nothing better. Otherwise it is most
    likely an echo or a consequence of the real one.
    """
    allocators, surroundings = _AllocatorsMessages(), Surroundings()
    vague, least_doubt, found_any = None, 0, False
    for window in _windows(lines.clean(log)):
        first = window[0]
        surroundings.read(first)
        contents: list[Content | None] = [*allocators.starting_in(window)] or [_name(window)]
        for content in filter(None, contents):
            if isinstance(content, Figures):
                content = replace(content, clues=content.clues | surroundings.of(first))
            if not (isinstance(content, Named) and content.doubt):
                found_any = True
                yield Message(first.number, first.source, content)
            elif vague is None or content.doubt < least_doubt:
                vague, least_doubt = Message(first.number, first.source, content), content.doubt
    if vague and not found_any:
        yield vague


def _windows(cleaned: Iterator[Line]) -> Iterator[deque[Line]]:
    """Each line in turn, at the head of those that follow it."""
    window = deque(islice(cleaned, _SPREAD))
    while window:
        yield window
        window.popleft()
        window.extend(islice(cleaned, 1))


def _name(window: deque[Line]) -> Named | None:
    goes_on = len(window) > 1 and window[1].source in ("", window[0].source)
    return libraries.name(window[0], window[1].text[:_LONGEST_NAME] if goes_on else "")


class _AllocatorsMessages:
    """Finds PyTorch's and Repage's messages."""

    def __init__(self) -> None:
        self._unfinished: dict[str, int] = {}  # by source, the line of the last message that was not whole
        self._last_start = -_NEARBY_LINES
        self._seen: set[tuple[int, int | None, int]] = set()

    def starting_in(self, window: deque[Line]) -> Iterator[Content]:
        """Those that start in the first line."""
        first = window[0]
        for word in wordings.FIRST_WORD.finditer(first.text):
            starts = (_text(window, word.start(), bare, wordings.LONGEST_START) for bare in (False, True))
            if any(map(wordings.START.match, starts)):
                interrupts = first.number - self._unfinished.get(first.source, -_NEARBY_LINES) < _NEARBY_LINES
                content = _content(window, word.start(), interrupts)
                if not _is_whole(content):
                    self._unfinished[first.source] = first.number
                self._last_start = first.number
                self._is_new(content)
                yield content
        for words in wordings.LATER_START.finditer(first.text):
            # Soon after a message's start, lines that follow may be the rest of that one.
            if first.number - self._last_start < _NEARBY_LINES:
                content = wordings.read(first.text[words.start() :])[0]
                if not _is_whole(content):
                    continue
            else:
                content = _content(window, words.start(), interrupts=False)
            if self._is_new(content):
                yield content

    def _is_new(self, content: Content) -> bool:
        """Remembers the figures, both with and without their request."""
        if not isinstance(content, Figures):
            return False
        is_new = (content.request, content.total, content.free) not in self._seen
        self._seen |= {(request, content.total, content.free) for request in (content.request, 0)}
        return is_new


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
    """The fullest reading of a message: alone in its line, or with either idea of which lines continue it."""
    own_line = window[0].text[start:]
    readings = []
    for text in [*(_text(window, start, bare, _LONGEST_MESSAGE) for bare in (False, True)), own_line]:
        if following := wordings.START.search(text, 1):
            text = text[: following.start()]
        content, length = wordings.read(text)
        # Sizes left over may be this message's own, and those just read the interrupted one's.
        if isinstance(content, Figures) and interrupts and length > len(own_line):
            content = NoFigures.TANGLED if wordings.UNIT.search(text, length) else content
        readings.append(content)
    return max(readings, key=_fullness)


def _is_whole(content: Figures | NoFigures) -> bool:
    return content.allocated is not None if isinstance(content, Figures) else content not in _UNFINISHED


def _fullness(content: Figures | NoFigures) -> tuple[bool, ...]:
    return (
        isinstance(content, Figures) and content.shortfall is not None,
        _is_whole(content),
        isinstance(content, Figures),
        content is NoFigures.TANGLED,
        content is not NoFigures.SUMMARY,
        content is not NoFigures.CUT_OFF,
    )
