"""librepage's process-wide allocators, through ctypes. The names are those of repage.h and framework.h."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import ClassVar

from repage import _paths

_OUT_OF_MEMORY = 1
_POOL_GRAPH = 1
_TRANSIENT_STREAM = 2
# Memory stays with its stream until the device is waited for, as in CuPy's own pool and in PyTorch's.
_FROM_TORCH = 1 << 48


class _Request(ctypes.Structure):
    _fields_: ClassVar = [
        ("struct_size", c_size_t),
        ("size", c_size_t),
        ("alignment", c_size_t),
        ("stream", c_void_p),
        ("pool", c_void_p),
        ("flags", c_uint64),
    ]


class _PoolOptions(ctypes.Structure):
    _fields_: ClassVar = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("budget", c_size_t),
        ("kind", c_int),
    ]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_paths.library()))
    library.repage_last_error.restype = c_char_p
    library.repage_fw_allocate_hook_for.restype = c_void_p
    return library


def _check(status: int) -> None:
    if status:
        message = _library().repage_last_error().decode(errors="replace")
        raise MemoryError(message) if status == _OUT_OF_MEMORY else RuntimeError(message)


@functools.cache
def _allocator(device: int) -> c_void_p:
    allocator = c_void_p()
    _check(_library().repage_device_allocator(device, byref(allocator)))
    return allocator


@functools.cache
def _graph_pool(device: int) -> c_void_p:
    options, pool = _PoolOptions(ctypes.sizeof(_PoolOptions), None, 0, _POOL_GRAPH), c_void_p()
    _check(_library().repage_pool_create(_allocator(device), byref(options), byref(pool)))
    return pool


def allocate(
    device: int, size: int, stream: int, for_a_graph: bool = False
) -> tuple[int, Callable[[], None]]:
    """A block's address, and the function that frees it in the stream's order. It may outlive the stream.

    Raises MemoryError if it does not fit. The addresses of a graph's blocks keep their memory for good.
    """
    if not 0 <= size < 1 << 63:  # ctypes would wrap it round
        raise MemoryError(f"{size} bytes cannot be allocated.")
    flags = _FROM_TORCH | (_TRANSIENT_STREAM if stream else 0)
    pool = _graph_pool(device) if for_a_graph else None
    request, block = _Request(ctypes.sizeof(_Request), size, 0, stream, pool, flags), c_void_p()
    _check(_library().repage_allocate_with(_allocator(device), byref(request), byref(block)))
    return block.value or 0, functools.partial(_library().repage_fw_free_hook, block)


def allocate_hook(device: int) -> int | None:
    """The address of a C function that takes a size, and allocates on the device's default stream."""
    return _library().repage_fw_allocate_hook_for(c_int(device))


def free_hook() -> int | None:
    """The address of the C function that frees such a block."""
    return ctypes.cast(_library().repage_fw_free_hook, c_void_p).value
