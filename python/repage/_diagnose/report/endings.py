"""How the process ends, also where it is a `multiprocessing` worker."""

import atexit
import multiprocessing
import multiprocessing.util
import sys
from collections.abc import Callable

# multiprocessing holds a function only weakly, and from Python 3.13 a forked worker clears atexit.
_kept_alive: list[object] = []


def uncaught_errors() -> list[BaseException]:
    """The last exception that nothing caught, if any, and then its causes."""
    error, chain = getattr(sys, "last_value", None), {}
    while isinstance(error, BaseException) and id(error) not in chain:
        chain[id(error)] = error
        error = error.__cause__ or error.__context__
    return list(chain.values())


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
