"""Puts CuPy's arrays on Repage: `cupy.cuda.set_allocator(repage.allocators.cupy.allocate)`.

Programs control CuPy's memory through `cupy.get_default_memory_pool()`, whatever the allocator. So importing
this module makes that function return a pool that covers the arrays on Repage too.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import cupy

from repage.allocators import _driver, _native

__all__ = ["allocate"]

_LEGACY_STREAM = 1  # which, like the null stream, cannot be captured
_pools = _native.Pools(__name__, "CuPy")
_cupys_pool = cupy.get_default_memory_pool()
_latest_captures: dict[int, tuple[int, _native.Pool]] = {}  # by stream: the capture's id, and its pool


class _Owner:
    """CuPy keeps this for as long as any array uses the block."""


def allocate(size: int) -> cupy.cuda.MemoryPointer:
    """Allocates on the current device and stream. Raises CuPy's OutOfMemoryError if that does not fit."""
    device, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
    capture = _driver.capture_on(stream) if stream > _LEGACY_STREAM else None
    if capture and not _pools.existing(device):
        return _cupys_pool.malloc(size)  # starting an allocator unmaps a page, which may ruin a capture
    try:
        address, free = _allocate(size, device, stream, capture)
    except MemoryError:
        gc.collect()  # as CuPy's own pool does: arrays and graphs may be waiting in reference cycles
        _native.end_due_pools()
        try:
            address, free = _allocate(size, device, stream, capture)
        except MemoryError as shortage:
            # Not through a variable: the cycle with its traceback would keep the callers' arrays alive.
            raise _cupys_error(shortage, size, device) from None
    owner = _Owner()
    weakref.finalize(owner, free).atexit = False
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device), 0)


def _cupys_error(shortage: MemoryError, size: int, device: int) -> MemoryError:
    error: MemoryError = cupy.cuda.memory.OutOfMemoryError(size, _pools.on(device).stats().live_bytes)
    error.args = shortage.args
    return error


def _allocate(
    size: int, device: int, stream: int, capture: _driver.Capture | None
) -> tuple[int, Callable[[], None]]:
    pool, limit = _pools.on(device), _cupys_pool.get_limit()
    pool.set_budget(limit)
    if capture:
        # Every replay uses the capture's temporary arrays again, long after they were freed.
        latest = _latest_captures.get(stream)
        if latest is None or latest[0] != capture.id:
            _native.end_due_pools()
            room = limit and max(limit - pool.stats().live_bytes, 1)
            latest = _latest_captures[stream] = capture.id, _native.Pool.owned_by(capture.graph, device, room)
        pool = latest[1]
    return pool.allocate(size, stream)


class _DefaultPool(cupy.cuda.MemoryPool):
    """CuPy's default pool and Repage's pool for CuPy as one. Its methods concern the current device."""

    malloc = staticmethod(_cupys_pool.malloc)
    n_free_blocks = staticmethod(_cupys_pool.n_free_blocks)
    set_limit = staticmethod(_cupys_pool.set_limit)
    get_limit = staticmethod(_cupys_pool.get_limit)

    def free_all_blocks(self, stream: Any = None) -> None:
        _cupys_pool.free_all_blocks(stream)
        if pool := self._on_repage():
            pool.give_back()

    def used_bytes(self) -> int:
        pool = self._on_repage()
        return int(_cupys_pool.used_bytes() + (pool.stats().live_bytes if pool else 0))

    def total_bytes(self) -> int:
        pool = self._on_repage()
        return int(_cupys_pool.total_bytes() + (pool.stats().held_bytes if pool else 0))

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    @staticmethod
    def _on_repage() -> _native.Pool | None:
        return _pools.existing(cupy.cuda.runtime.getDevice())


cupy._default_memory_pool = _DefaultPool()
