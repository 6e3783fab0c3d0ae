"""Adds a breakdown of live memory to an out-of-memory error, at the moment when its traceback is shown.

Finding the tensors is too slow for errors that are caught and retried. But whatever shows a traceback reads
the exception's `__notes__` (PEP 678): Python itself, IPython, `logging`, and the workers of `multiprocessing`
and torchrun. So that attribute of torch.OutOfMemoryError is computed when it is first read. The traceback
still holds the failed frames then, and with them the model and its optimizer.
"""

import atexit
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator

from repage._torch import records
from repage._units import format_bytes

_KEPT_BY_THE_TRACEBACK = (
    "In an interactive session this traceback keeps the failed call's tensors alive. To free them, run "
    "`import sys, traceback; traceback.clear_frames(sys.last_traceback)`."
)

when_shown: list[Callable[[], None]] = []
last_shown = ""  # the last error that got a breakdown, with it


def install() -> None:
    sys.modules["torch"].OutOfMemoryError.__notes__ = _NotesOnDemand()
    atexit.register(print_if_not_shown)


def print_if_not_shown() -> None:
    """For an error that ended the program through its own excepthook, or on Python 3.10 (it has no notes)."""
    error, seen = getattr(sys, "last_value", None), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, sys.modules["torch"].OutOfMemoryError):
            if "__notes__" not in vars(error) and hasattr(error, "__notes__"):
                print(vars(error)["__notes__"][0], file=sys.stderr)
            return
        error = error.__cause__ or error.__context__


class _NotesOnDemand:
    """Like functools.cached_property, but absent from errors that did not lately come from Repage."""

    def __get__(self, error: BaseException | None, owner: type) -> list[str]:
        global last_shown
        if error is None or not (failure := records.find_failure(str(error))).message:
            raise AttributeError("__notes__")
        try:
            note = _breakdown(failure)
        except Exception as problem:
            # It runs the code of tensor subclasses, and must not hide the real error.
            note = f"Repage could not break live memory down: {problem!r}"
        notes = vars(error)["__notes__"] = [note]
        if records.is_interactive():
            notes += [*_lines_of_cells(failure.message), _KEPT_BY_THE_TRACEBACK]
        last_shown = f"{failure.message}\n{note}"
        for listener in when_shown:
            listener()
        return notes


def _lines_of_cells(message: str) -> Iterator[str]:
    """A notebook's cell has a made-up file name, such as 2719.py, so this quotes the line itself."""
    for file, number in re.findall(r"^  .* blocks? from (.+):(\d+) \(", message, re.MULTILINE):
        if not os.path.exists(file) and (source := linecache.getline(file, int(number)).strip()):
            yield f"{file}:{number} is `{source}`"


def _breakdown(failure: records.Failure) -> str:
    from repage._torch import tensor_kinds

    total = rest = failure.live + failure.spilled
    rows = []
    for kind, addresses in tensor_kinds.addresses_by_kind().items():
        size = min(records.awake_bytes(failure.device, addresses), rest)  # more may have been allocated since
        rest -= size
        if size or kind != "module buffers":
            rows.append((size, kind))
    rows.append((rest, "the rest: activations, inputs, caches and other tensors"))
    what = "live and spilled" if failure.spilled else "live"
    lines = (f"  {format_bytes(size):>11} {size / (total or 1):4.0%}  {kind}" for size, kind in rows)
    return "\n".join([f"What holds the {format_bytes(total)} {what} on GPU {failure.device}:", *lines])
