"""What the words around a message's figures show: the traceback before them, and the sentences after.

The patterns are written as in `wordings`.
"""

import enum
import re

from repage._diagnose.explain.lines import Line

_LONGEST_TRACEBACK = 400  # lines
_LONGEST_ENDING = 900  # of PyTorch's message, after its figures


class Clue(enum.Flag):
    LOADING = enum.auto()  # it failed while weights were put on the card
    OPTIMIZER = enum.auto()  # or in an optimizer's step
    CHECKPOINTING = enum.auto()  # or under activation checkpointing
    SERVING = enum.auto()  # or inside vLLM or SGLang
    WINDOWS = enum.auto()
    WORKER = enum.auto()  # of Ray, vLLM or SGLang
    OLD_TORCH = enum.auto()  # too old for Repage
    EXPANDABLE = enum.auto()  # expandable segments are on
    SEGMENT_RESERVE = enum.auto()  # PyTorch blames its expandable_segments_reserve
    POOL_ALLOCATOR = enum.auto()  # or a MemPool's own allocator


NONE = Clue(0)
_IN_A_TRACEBACK = {
    Clue.LOADING: r"""in (?: from_pretrained | load_state_dict | load_model | load_weights )
        | modules [/\\]+ module\.py .{0,20} in _apply""",
    Clue.OPTIMIZER: r"torch [/\\]+ optim [/\\]+ (?! optimizer | lr_ ) \w+ \.py",
    Clue.CHECKPOINTING: r"utils [/\\]+ checkpoint\.py",
    Clue.SERVING: r"-packages / (?: vllm | sglang ) /",
    Clue.WINDOWS: r"\\ site-packages \\",
}
_IN_THE_MESSAGE = {
    Clue.OLD_TORCH: r"total capacity; | total capacty",
    Clue.EXPANDABLE: r"expandable_segments is enabled",
    Clue.SEGMENT_RESERVE: r"exceeds the expandable-segment reserve",
    Clue.POOL_ALLOCATOR: r"custom allocator backing this mempool",
}
_MAPPING_FAILED = "expandable_segments:memorymappingfailed"


def _found(wordings: dict[Clue, str], text: str) -> Clue:
    return Clue(sum(clue.value for clue, it in wordings.items() if re.search(it, text, re.VERBOSE)))


def in_message(text: str, end_of_figures: int) -> Clue:
    return _found(_IN_THE_MESSAGE, text[: end_of_figures + _LONGEST_ENDING])


class Surroundings:
    """Follows each process's latest traceback, as the lines go by."""

    def __init__(self) -> None:
        self._tracebacks: dict[str, tuple[int, Clue]] = {}  # by source, with the line of the last frame
        self._of_the_job = NONE

    def read(self, line: Line) -> None:
        if "mostrecentcalllast" in line.text:
            self._tracebacks.pop(line.source, None)
        if ".py" in line.text and (found := _found(_IN_A_TRACEBACK, line.text)):
            self._tracebacks[line.source] = line.number, found | self._traceback_at(line)
        if _MAPPING_FAILED in line.text:
            self._of_the_job |= Clue.EXPANDABLE

    def of(self, line: Line) -> Clue:
        return self._of_the_job | self._traceback_at(line) | (Clue.WORKER if "pid=" in line.source else NONE)

    def _traceback_at(self, line: Line) -> Clue:
        last_frame, found = self._tracebacks.get(line.source, (0, NONE))
        return found if line.number - last_frame < _LONGEST_TRACEBACK else NONE
