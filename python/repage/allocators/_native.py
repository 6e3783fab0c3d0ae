"""Pools of librepage's process-wide allocators, through ctypes. The names are those of its two headers."""

import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import ClassVar

from repage import _paths, _stats
from repage.allocators import _driver, _report_source

_OUT_OF_MEMORY, _OVER_BUDGET, _CAPTURING = 1, 2, 17
_POOL_SHARED, _POOL_GRAPH = 0, 1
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


class _PoolLimits(ctypes.Structure):
    _fields_: ClassVar = [(name, c_size_t) for name in ("struct_size", "budget", "minimum", "cap")]


class PoolStats(ctypes.Structure):
    _fields_: ClassVar = [
        (name, c_uint64)
        for name in (
            *("struct_size", "live_bytes", "peak_live_bytes", "budget", "asleep", "held_bytes"),
            *("failed_requests", "minimum", "cap"),
        )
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
        if status not in (_OUT_OF_MEMORY, _OVER_BUDGET):
            raise RuntimeError(message)
        _report_source.note_error(message)
        raise MemoryError(message)


class Pool:
    """A pool of a device's process-wide allocator."""

    def __init__(self, device: int, name: str | None, kind: int, budget: int = 0) -> None:
        self.device, self._allocator, self._handle, self._budget = device, c_void_p(), c_void_p(), budget
        _check(_library().repage_device_allocator(device, byref(self._allocator)))
        options = _PoolOptions(ctypes.sizeof(_PoolOptions), name.encode() if name else None, budget, kind)
        _check(_library().repage_pool_create(self._allocator, byref(options), byref(self._handle)))

    @classmethod
    def owned_by(cls, graph: c_void_p, device: int, budget: int) -> "Pool":
        """A pool whose addresses keep their memory for as long as the graph can be replayed."""
        pool, ending = cls(device, None, _POOL_GRAPH, budget), c_void_p()
        _check(_library().repage_fw_prepare_ending(pool._allocator, pool._handle, byref(ending)))
        _driver.call_when_destroyed(graph, _library().repage_fw_end_pool_soon, ending)
        return pool

    def allocate(self, size: int, stream: int) -> tuple[int, Callable[[], None]]:
        """A block's address, and the function that frees it in the stream's order. It may outlive the stream.

        Raises MemoryError if it does not fit.
        """
        if not 0 <= size < 1 << 63:  # ctypes would wrap it round
            raise MemoryError(f"{size} bytes cannot be allocated.")
        flags = _FROM_TORCH | (_TRANSIENT_STREAM if stream else 0)
        request, block = _Request(ctypes.sizeof(_Request), size, 0, stream, self._handle, flags), c_void_p()
        _check(_library().repage_allocate_with(self._allocator, byref(request), byref(block)))
        return block.value or 0, functools.partial(_library().repage_fw_free_hook, block)

    def hooks(self) -> tuple[int, int]:
        """The addresses of C functions that allocate on the default stream by a size alone, and free."""
        allocate = _library().repage_fw_allocate_hook_for(self.device, self._handle)
        if allocate is None:
            raise ValueError(f"Repage has no hook for device {self.device}")
        return allocate, ctypes.cast(_library().repage_fw_free_hook, c_void_p).value or 0

    def set_budget(self, budget: int) -> None:
        """The most live bytes, or 0 for no limit."""
        if budget != self._budget:
            limits = _PoolLimits(ctypes.sizeof(_PoolLimits), budget)
            _check(_library().repage_pool_set_limits(self._allocator, self._handle, byref(limits)))
            self._budget = budget

    def stats(self) -> PoolStats:
        stats = PoolStats(ctypes.sizeof(PoolStats))
        _check(_library().repage_get_pool_stats(self._allocator, self._handle, byref(stats)))
        return stats

    def show_in_reports(self, library: str) -> None:
        def read_device() -> dict[str, int]:
            return _stats.filled_in(lambda out: _check(_library().repage_fw_peek_stats(self._allocator, out)))

        _report_source.watch(self.device, library, read_device, lambda: self.stats().peak_live_bytes)

    def give_back(self) -> None:
        """Gives idle memory back to the driver, unless a graph is being captured."""
        end_due_pools()
        if (status := _library().repage_trim(self._allocator, c_size_t(0))) != _CAPTURING:
            _check(status)

    def open_to_peers(self) -> None:
        """Lets every GPU that can reach this one use the memory.

        cudaDeviceEnablePeerAccess does not cover mapped pages, and libraries call it without notice.
        """
        for peer in range(_driver.device_count()):
            if peer != self.device:
                _library().repage_fw_enable_peer(self._allocator, peer)  # fails for one that cannot


class Pools:
    """A library's pool on each device.

    A stream that no allocator knows may still read what PyTorch has freed. So another library must not reuse
    that, even on the same stream, and in a pool of its own it gets it only after a wait for the device.
    """

    def __init__(self, name: str, library: str) -> None:
        self._name, self._library, self._lock = name, library, threading.Lock()
        self._by_device: dict[int, Pool] = {}

    def existing(self, device: int) -> Pool | None:
        return self._by_device.get(device)

    def on(self, device: int) -> Pool:
        if device not in self._by_device:
            with self._lock:
                if device not in self._by_device:
                    pool = Pool(device, self._name, _POOL_SHARED)
                    pool.open_to_peers()
                    pool.show_in_reports(self._library)
                    self._by_device[device] = pool
        return self._by_device[device]

    def give_back(self) -> None:
        for pool in list(self._by_device.values()):
            pool.give_back()


def end_due_pools() -> None:
    """Makes sure that the pools of destroyed graphs are destroyed too. Another thread would do it soon."""
    _library().repage_fw_end_due_pools()


def wait_for_device(device: int) -> None:
    """Unlike cuCtxSynchronize, this does not ruin another thread's capture."""
    _check(_library().repage_fw_wait_for_device(device))
