"""Calls a function when the process ends: by exiting, as a `multiprocessing` worker, or by SIGTERM."""

import _signal  # type: ignore[import-not-found]
import atexit
import ctypes
import multiprocessing
import multiprocessing.util
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from repage._torch import adapter

_Handler = Callable[[int, FrameType | None], object]
_kept_alive: list[object] = []  # neither the adapter nor multiprocessing holds what it is given


def call_at_the_end(function: Callable[[str], None]) -> None:
    """`function` is told "exit" or "SIGTERM". It may be called more than once, and on any thread."""

    def at_exit() -> None:
        function("exit")
        adapter.call("before_sigterm", None)  # Python is about to shut down
        adapter.call("await_sigterm")

    _kept_alive.append(at_exit)  # from Python 3.13, a forked worker starts by clearing atexit
    atexit.register(at_exit)
    multiprocessing.util.register_after_fork(at_exit, _call_when_the_worker_ends)
    if multiprocessing.parent_process() is not None:
        _call_when_the_worker_ends(at_exit)
    _call_on_sigterm(lambda: function("SIGTERM"))


def _call_when_the_worker_ends(function: Callable[[], None]) -> None:
    """A forked worker ends with os._exit, which skips atexit but not multiprocessing's finalizers."""
    atexit.unregister(function)
    multiprocessing.util.Finalize(None, function, exitpriority=0)


class _Preceded(NamedTuple):
    """A program's own handler. It may end the process with os._exit, so the last words come first."""

    last_words: Callable[[], None]
    handler: _Handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.last_words()
        self.handler(number, frame)


def _call_on_sigterm(function: Callable[[], None]) -> None:
    """The adapter catches the signal while the program has no handler (torch_plugin/history/termination.h).

    Otherwise the program's handler is wrapped. `signal.signal` and `signal.getsignal` never show the wrapper.
    """
    _kept_alive.append(callback := ctypes.CFUNCTYPE(None)(function))
    adapter.call("before_sigterm", callback)
    set_handler, get_handler = _signal.signal, _signal.getsignal
    handled = threading.Event()

    def before_the_handler() -> None:
        handled.set()
        function()

    def unwrapped(handler: object) -> object:
        return handler.handler if isinstance(handler, _Preceded) else handler

    def set_wrapped(number: int, handler: _Handler | int) -> object:
        if number != signal.SIGTERM:
            return set_handler(number, handler)
        before = set_handler(number, _Preceded(before_the_handler, handler) if callable(handler) else handler)
        # A handler that restores the default is about to send the signal again, and expects to die at once.
        if not handled.is_set():
            adapter.call("catch_sigterm")
        return unwrapped(before)

    _signal.signal = set_wrapped
    _signal.getsignal = lambda number: unwrapped(get_handler(number))
    if (
        callable(present := get_handler(signal.SIGTERM))
        and threading.current_thread() is threading.main_thread()
    ):
        set_wrapped(signal.SIGTERM, present)
