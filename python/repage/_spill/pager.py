"""Switches the pager on and off. The pager itself is C++: see torch_plugin/paging.cpp."""

import atexit
import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

from repage._torch import binding


@functools.cache
def allow() -> object:
    """From now on a spill starts the pager. Until then it has no hook in PyTorch."""
    from repage._spill import survey

    callback = ctypes.CFUNCTYPE(None)(survey.run)
    binding.call("allow_paging", callback, ctypes.pythonapi.PyGILState_Check)
    atexit.register(binding.call, "note_exit")
    return callback  # the cache keeps it alive


def is_allowed() -> bool:
    return allow.cache_info().currsize > 0


def stop() -> None:
    if is_allowed():
        binding.call("stop_paging")


@contextmanager
def no_spill() -> Iterator[None]:
    binding.call("ban_spill", True)
    try:
        yield
    finally:
        binding.call("ban_spill", False)
