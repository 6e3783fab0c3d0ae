"""librepage's process-wide allocators, through ctypes. The names are those of repage.h and framework.h."""

import ctypes
import functools
from ctypes import c_char_p, c_int, c_void_p

from repage import _paths


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_paths.library()))
    library.repage_last_error.restype = c_char_p
    library.repage_fw_allocate_hook_for.restype = c_void_p
    return library


def allocate_hook(device: int) -> int | None:
    """The address of a C function that takes a size, and allocates on the device's default stream."""
    return _library().repage_fw_allocate_hook_for(c_int(device))


def free_hook() -> int | None:
    """The address of the C function that frees such a block."""
    return ctypes.cast(_library().repage_fw_free_hook, c_void_p).value
