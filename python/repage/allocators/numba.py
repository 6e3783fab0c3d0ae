"""Puts Numba's device arrays on Repage: pass MemoryManager to `numba.cuda.set_memory_manager`.

Setting NUMBA_CUDA_MEMORY_MANAGER=repage.allocators.numba does the same.

Numba names no stream when it allocates or frees. Its programs rely on cuMemAlloc and cuMemFree: any stream
may use a new array at once, and a free waits for the device. So blocks are allocated on a stream that never
has work, and their frees wait in Numba's own queue, and then for the device.
"""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from repage.allocators import _native

__all__ = ["MemoryManager"]

_CUDA_ERROR_OUT_OF_MEMORY = 2


class MemoryManager(cuda.HostOnlyCUDAMemoryManager):
    """Numba makes one for each device. Pinned and managed memory stay Numba's own."""

    interface_version = 1
    _quiet_stream: Any = None

    def initialize(self) -> None:
        """Numba calls this whenever it makes the context current."""
        if self._quiet_stream is None:
            self.deallocations.memory_capacity = self.get_memory_info().total
            self._quiet_stream = self.context.create_stream()

    def reset(self) -> None:
        super().reset()
        self._quiet_stream = None

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        address, free = self._attempt_allocation(lambda: self._allocate(size))
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(address),
            size,
            finalizer=lambda: self.deallocations.add_item(self._wait_and_free, free, size),
        )

    def get_memory_info(self) -> cuda.MemoryInfo:
        return cuda.MemoryInfo(*driver.driver.cuMemGetInfo())

    def get_ipc_handle(self, memory: object) -> None:
        raise NotImplementedError("Legacy CUDA IPC cannot share an array that is in Repage's memory.")

    def _allocate(self, size: int) -> tuple[int, Callable[[], None]]:
        try:
            return _native.allocate(int(self.context.device.id), size, int(self._quiet_stream.handle))
        except MemoryError as shortage:
            code = driver.binding.CUresult(_CUDA_ERROR_OUT_OF_MEMORY)
            raise driver.CudaAPIError(code, str(shortage)) from None

    def _wait_and_free(self, free: Callable[[], None]) -> None:
        driver.driver.cuCtxPushCurrent(self.context.handle)  # any thread may drop the last reference
        try:
            driver.driver.cuCtxSynchronize()
        finally:
            driver.driver.cuCtxPopCurrent()
        free()


_numba_memory_manager = MemoryManager  # the name that NUMBA_CUDA_MEMORY_MANAGER looks for
