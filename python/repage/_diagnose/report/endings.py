"""Calls a function when the process exits, also where it is a `multiprocessing` worker."""

import atexit
import multiprocessing
import multiprocessing.util
from collections.abc import Callable

# multiprocessing holds a function only weakly, and from Python 3.13 a forked worker clears atexit.
_kept_alive: list[object] = []


def call_at_exit(function: Callable[[], None]) -> None:
    _kept_alive.append(function)
    atexit.register(function)
    multiprocessing.util.register_after_fork(function, _call_when_the_worker_ends)
    if multiprocessing.parent_process() is not None:
        _call_when_the_worker_ends(function)


def _call_when_the_worker_ends(function: Callable[[], None]) -> None:
    """A forked worker ends with os._exit, which skips atexit but not multiprocessing's finalizers."""
    atexit.unregister(function)
    multiprocessing.util.Finalize(None, function, exitpriority=0)
