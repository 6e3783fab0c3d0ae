"""What the scenarios share.

Large sizes are multiples of 2 MiB: for others, PyTorch counts the unsplit end of a segment as allocated.
"""

import contextlib
import ctypes
import functools
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path

import torch

from repage._check.checks.support.tensors import block, capture_copy, failure, holds, pattern, replays  # noqa: F401

MIB = 1 << 20
COMPARABLE = ("allocation", "allocated_bytes", "requested_bytes", "active", "active_bytes")

runtime = ctypes.CDLL(None)  # torch has loaded the CUDA runtime globally


def figures(device=None):
    """Every statistic that does not depend on how memory is cached."""
    stats = torch.cuda.memory_stats(device)
    return {key: value for key, value in stats.items() if key.split(".")[0] in (*COMPARABLE, "num_ooms")}


def present_figures():
    """For checkpoints: in restoring one, PyTorch counts the free blocks as allocated and freed."""
    return {key: value for key, value in figures().items() if key.endswith("current")}


def limit_memory(size):
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def segment_of(tensor):
    address = tensor.data_ptr()
    return next(it for it in torch.cuda.memory_snapshot() if 0 <= address - it["address"] < it["total_size"])


def pool_of(tensor):
    return segment_of(tensor)["segment_pool_id"]


def pools_with_memory():
    return sorted({segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()} - {(0, 0)})


def live_blocks(pool=None):
    """Found as CUDA graph trees find them: by summing the sizes of a segment's blocks."""
    found = {}
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for part in segment["blocks"]:
            if part["state"] == "active_allocated" and pool in (None, segment["segment_pool_id"]):
                found[address] = part
            address += part["size"]
        assert address == segment["address"] + segment["total_size"]
    return found


@contextlib.contextmanager
def foreign_stream():
    """A stream that PyTorch does not own, destroyed at the end."""
    torch.cuda.synchronize()
    handle = c_void_p()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    yield torch.cuda.ExternalStream(handle.value)
    assert runtime.cudaStreamDestroy(handle) == 0


class OwnAllocator:
    """A user's allocator for a MemPool. It is written in Python, so each call takes Python's lock."""

    def __init__(self, refuse=False):
        self.segments = {}
        self.refuse = refuse
        self.callbacks = (
            ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self.allocate),
            ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self.free),
        )
        self.handle = torch._C._cuda_customAllocator(
            *(ctypes.cast(it, c_void_p).value for it in self.callbacks)
        )

    def allocate(self, size, _device, _stream):
        pointer = c_void_p()
        if not self.refuse and runtime.cudaMalloc(ctypes.byref(pointer), c_size_t(size)) == 0:
            self.segments[pointer.value] = size
        return pointer.value

    def free(self, pointer, _size, _device, _stream):
        if runtime.cudaFree(c_void_p(pointer)) == 0:
            del self.segments[pointer]

    def owns(self, tensor):
        return any(0 <= tensor.data_ptr() - start < size for start, size in self.segments.items())


@functools.cache
def probe():
    """Reaches the parts of CUDAAllocator that Python cannot."""
    from repage import _build

    library = ctypes.CDLL(
        str(_build.Target("probe", [Path(__file__).resolve().with_name("probe.cpp")]).build())
    )
    library.probe_workspace_limit.restype = c_size_t
    library.probe_base.restype = c_void_p
    library.probe_events.restype = ctypes.c_char_p
    return library


def tracked_events():
    """(action, address, size, pool) for each entry that the tracker of probe().probe_track() was given."""
    actions = "alloc free_requested free_completed segment_alloc segment_free segment_map segment_unmap"
    names = [*actions.split(), "snapshot", "oom"]
    rows = (map(int, line.split()) for line in probe().probe_events().decode().splitlines())
    return [(names[action], address, size, tuple(pool)) for action, address, size, *pool in rows]
