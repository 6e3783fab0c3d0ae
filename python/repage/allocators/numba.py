"""Puts Numba's device arrays on Repage: pass MemoryManager to `numba.cuda.set_memory_manager`.

Setting NUMBA_CUDA_MEMORY_MANAGER=repage.allocators.numba does the same. It works with the `numba.cuda` that
comes with Numba, and with that of the package numba-cuda.

Numba names no stream when it allocates or frees. Its programs rely on cuMemAlloc and cuMemFree: any stream
may use a new array at once, and a free waits for the device. So blocks are allocated on a stream that never
has work, and their frees wait in Numba's own queue, and then for the device.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from repage.allocators import _driver, _native

__all__ = ["MemoryManager"]

_CUDA_ERROR_OUT_OF_MEMORY = 2
_HAS_NVIDIAS_TYPES = getattr(driver, "USE_NV_BINDING", True)  # or else those of ctypes
_pools = _native.Pools(__name__, "Numba")
_quiet_streams: dict[int, int] = {}  # by device


class MemoryManager(cuda.HostOnlyCUDAMemoryManager):
    """Numba makes one for each device. Pinned and managed memory stay Numba's own."""

    interface_version = 1

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._unfreed: set[Callable[[], None]] = set()
        self._started = False

    @property
    def _device(self) -> int:
        return int(self.context.device.id)

    def initialize(self) -> None:
        """Numba calls this whenever it makes the context current."""
        if self._started:
            return
        self.deallocations.memory_capacity = self.get_memory_info().total
        if self._device not in _quiet_streams:
            _quiet_streams[self._device] = _driver.new_stream()
        self.context.device.reset = functools.partial(_close_without_resetting, self.context.device)
        self._started = True

    def reset(self) -> None:
        """Frees every array, as Numba's own manager does."""
        for free in list(self._unfreed):
            self._queue(free, 0)
        super().reset()
        if pool := _pools.existing(self._device):
            pool.give_back()

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        address, free = self._attempt_allocation(lambda: self._allocate(size))
        self._unfreed.add(free)
        pointer = driver.binding.CUdeviceptr(address) if _HAS_NVIDIAS_TYPES else ctypes.c_uint64(address)
        return cuda.MemoryPointer(
            weakref.proxy(self.context), pointer, size, finalizer=lambda: self._queue(free, size)
        )

    def get_memory_info(self) -> cuda.MemoryInfo:
        return cuda.MemoryInfo(*_driver.free_and_total_bytes())

    def get_ipc_handle(self, memory: object) -> None:
        raise NotImplementedError("Legacy CUDA IPC cannot share an array that is in Repage's memory.")

    def _allocate(self, size: int) -> tuple[int, Callable[[], None]]:
        try:
            return _pools.on(self._device).allocate(size, _quiet_streams[self._device])
        except MemoryError as shortage:
            code = (driver.binding.CUresult if _HAS_NVIDIAS_TYPES else int)(_CUDA_ERROR_OUT_OF_MEMORY)
            raise driver.CudaAPIError(code, str(shortage)) from None

    def _queue(self, free: Callable[[], None], size: int) -> None:
        try:
            self._unfreed.remove(free)
        except KeyError:
            return  # reset() has freed it
        self.deallocations.add_item(self._wait_and_free, free, size)

    def _wait_and_free(self, free: Callable[[], None]) -> None:
        _native.wait_for_device(self._device)
        free()


def _close_without_resetting(device: Any) -> None:
    """Stands in for the device's part of `cuda.close()`, and frees all that Numba has on it.

    Numba would also reset the context, and so destroy the events and streams that Repage goes on using.
    """
    if device.primary_context is not None:
        device.primary_context.reset()


_numba_memory_manager = MemoryManager  # the name that NUMBA_CUDA_MEMORY_MANAGER looks for
