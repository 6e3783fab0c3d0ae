"""Adds a breakdown of live memory, and advice that fits it, to an out-of-memory error when it is shown.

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
import time
from collections.abc import Callable, Iterator

from repage._diagnose import records, remedies
from repage._diagnose.report import endings
from repage._units import format_bytes

# traceback.clear_frames() is not enough, since IPython has made each frame keep a copy of its variables.
_KEPT_BY_THE_TRACEBACK = (
    "In an interactive session this traceback keeps the failed call's tensors alive. To free them, replace "
    "it with another by running `1/0`, and then run `import gc; _ = gc.collect()`."
)

# A retry loop or a server may log the traceback of every error that it catches. Those get a breakdown only
# while the searches stay within this budget.
_SECONDS_AT_ONCE, _SHARE_OF_TIME = 1.0, 0.02

when_shown: list[Callable[[], None]] = []
last_shown = ""  # the last error that got a breakdown, with it


def install() -> None:
    sys.modules["torch"].OutOfMemoryError.__notes__ = _NotesOnDemand()
    atexit.register(print_if_not_shown)


def print_if_not_shown() -> None:
    """For an error that ended the program through its own excepthook, or on Python 3.10 (it has no notes)."""
    error = _uncaught_error()
    if error is not None and "__notes__" not in vars(error) and hasattr(error, "__notes__"):
        print(vars(error)["__notes__"][0], file=sys.stderr)


def _uncaught_error() -> BaseException | None:
    """The out-of-memory error that is, or caused, the last exception that nothing caught."""
    kind = sys.modules["torch"].OutOfMemoryError
    return next((error for error in endings.uncaught_errors() if isinstance(error, kind)), None)


class _NotesOnDemand:
    """Like functools.cached_property, but absent from errors that did not lately come from Repage."""

    def __init__(self) -> None:
        self._paid_until = 0.0  # the time by which past searches will have been within their share

    def __get__(self, error: BaseException | None, owner: type) -> list[str]:
        text = error.args[0] if error is not None and error.args else None  # a subclass's __str__ may fail
        if error is None or not isinstance(text, str) or not (failure := records.find_failure(text)).message:
            raise AttributeError("__notes__")
        start = time.monotonic()
        over_budget = (self._paid_until - start) * _SHARE_OF_TIME > _SECONDS_AT_ONCE
        if over_budget and error is not _uncaught_error():
            raise AttributeError("__notes__")
        notes = _add_notes(error, failure)
        self._paid_until = max(self._paid_until, start) + (time.monotonic() - start) / _SHARE_OF_TIME
        return notes


def _add_notes(error: BaseException, failure: records.Failure) -> list[str]:
    global last_shown
    try:
        note = _breakdown(error, failure)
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


def _breakdown(error: BaseException, failure: records.Failure) -> str:
    from repage._diagnose import saved_activations, tensor_kinds

    saved = saved_activations.find(error)
    total = rest = failure.live + failure.spilled
    sizes = {}
    for kind, addresses in tensor_kinds.addresses_by_kind(saved.tensors).items():
        sizes[kind] = min(records.awake_bytes(failure.device, addresses), rest)  # more may be live by now
        rest -= sizes[kind]
    activations = sizes[tensor_kinds.SAVED]
    rows = [(size, kind) for kind, size in sizes.items() if size or kind not in tensor_kinds.OFTEN_ABSENT]
    others = "other activations" if activations else "activations"
    rows.append((rest, f"the rest: {others}, inputs, caches and other tensors"))
    what = "live and spilled" if failure.spilled else "live"
    lines = [f"What holds the {format_bytes(total)} {what} on GPU {failure.device}:"]
    lines += (f"  {format_bytes(size):>11} {size / (total or 1):4.0%}  {kind}" for size, kind in rows)
    evidence = remedies.Evidence(
        request=failure.request,
        total=total,
        model=total - activations - rest,
        gradients=sizes["gradients"],
        optimizer_state=sizes["optimizer state"],
        saved_activations=activations,
        checkpointing=saved.checkpointing,
        evaluating=saved.evaluating,
    )
    return "\n".join([*lines, *remedies.advise(evidence)])
