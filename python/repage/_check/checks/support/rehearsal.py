"""How a check runs on the simulated device, where copies can carry bytes but kernels compute nothing.

Every check is rehearsed at the sizes that it has on a GPU, since the allocator's decisions depend on them. A
check that fills gigabytes with known bytes would take as much RAM, so it uses `sized`, and is rehearsed
twice: at small sizes with its bytes, and at its real sizes without them.

A check that would have compared computed values is shown as "in part". What the simulator lacks is replaced:
NCCL by Gloo, the kernels of `torch.compile` by its `cudagraphs` backend, a slow kernel by a parked stream.
"""

import enum
import mmap
import sys
from collections.abc import Callable
from typing import Any

from repage import _simulator
from repage._check import forks

REHEARSAL = sys.argv[1:2] == ["rehearsal"]
_SMALL_CARD = 4 << 30


class _Note(enum.IntEnum):
    SHRUNK = 0
    RESULTS_NOT_COMPARED = 1


_notes = mmap.mmap(-1, len(_Note))  # a byte for each, shared with every fork
_bytes_are_carried = True


def instead(on_a_gpu: Any, stand_in: Any) -> Any:
    """For what the simulated device lacks."""
    return stand_in if REHEARSAL else on_a_gpu


def sized(real: Any, small: Any) -> Any:
    """A check's first call must come before CUDA starts, since the card shrinks with it."""
    if not (REHEARSAL and _bytes_are_carried):
        return real
    if not _notes[_Note.SHRUNK]:
        _notes[_Note.SHRUNK] = True
        _simulator.replace_card(_SMALL_CARD)
    return small


def carries_bytes() -> bool:
    """False only in the second run of a check that uses `sized`. Its first run compared the bytes."""
    return _bytes_are_carried


def can_compare_results() -> bool:
    """Ask before comparing what kernels computed. In a rehearsal, the check then passes only in part."""
    _notes[_Note.RESULTS_NOT_COMPARED] = REHEARSAL
    return not REHEARSAL


def perform(check: Callable[[], Any]) -> dict[str, Any]:
    """The outcome, as `forks.in_a_fork` gives it, and "not_compared" if the check passed in part."""
    _notes[:] = bytes(len(_Note))
    outcome = forks.in_a_fork(check)
    if _notes[_Note.SHRUNK] and "value" in outcome:
        outcome = forks.in_a_fork(lambda: _at_real_sizes(check))
        if "error" in outcome:
            outcome["error"] = f"It passed at small sizes, and failed at the real ones.\n{outcome['error']}"
    if _notes[_Note.RESULTS_NOT_COMPARED] and "value" in outcome:
        outcome["not_compared"] = "what kernels compute"
    return outcome


def _at_real_sizes(check: Callable[[], Any]) -> Any:
    global _bytes_are_carried
    _bytes_are_carried = False
    _simulator.replace_card(data=False)
    return check()
