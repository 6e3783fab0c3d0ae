"""Puts CuPy's arrays on Repage: `cupy.cuda.set_allocator(repage.allocators.cupy.allocate)`."""

import gc
import weakref

import cupy

from repage.allocators import _native

__all__ = ["allocate"]


class _Owner:
    """CuPy keeps this for as long as any array uses the block."""


def allocate(size: int) -> cupy.cuda.MemoryPointer:
    """Allocates on the current device and stream. Raises CuPy's OutOfMemoryError if that does not fit."""
    device, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    captured = bool(stream.ptr) and stream.is_capturing()
    try:
        address, free = _native.allocate(device, size, stream.ptr, captured)
    except MemoryError:
        gc.collect()  # as CuPy's own pool does: arrays may be waiting in reference cycles
        try:
            address, free = _native.allocate(device, size, stream.ptr, captured)
        except MemoryError as shortage:
            error = cupy.cuda.memory.OutOfMemoryError(size, 0)
            error.args = shortage.args
            raise error from None
    owner = _Owner()
    weakref.finalize(owner, free).atexit = False
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device), 0)
