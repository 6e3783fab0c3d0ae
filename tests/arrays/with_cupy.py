"""CuPy beside PyTorch, on a card of 256 MiB whose streams finish only when waited for."""

import gc

import cupy
import numpy as np
import pytest
import torch

import repage
from repage import _simulator
from repage.allocators.cupy import allocate

MIB = 1 << 20


def live(device=0):
    return repage.stats(device)["live_bytes"]


def arrays_keep_their_bytes_and_are_freed():
    numbers = np.arange(MIB, dtype="i")
    array = cupy.asarray(numbers)
    assert live() == 4 * MIB
    assert (array.get() == numbers).all()
    assert cupy.empty(0).size == 0
    with cupy.cuda.Device(1):
        other = cupy.empty(MIB, "b")
    assert (other.device.id, live(1)) == (1, MIB)


def it_takes_turns_with_pytorch():
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True):
            arrays = [cupy.zeros(25 * MIB, "b") for _ in range(8)]
        del arrays
        torch.zeros(200 * MIB, dtype=torch.uint8, device="cuda")


def streams_do_not_share_unfinished_memory():
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    for turn in range(60):
        with streams[turn % 3] as stream:
            array = cupy.empty((1 + turn % 7) * 8 * MIB, "b")
            _simulator.launch_write(stream.ptr, array.data.ptr, array.nbytes)


def a_shortage_collects_garbage_and_is_then_cupys_own_error():
    cycle = [cupy.empty(200 * MIB, "b")]
    cycle.append(cycle)
    del cycle
    kept = cupy.empty(200 * MIB, "b")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="Tried to allocate 200"):
        cupy.empty_like(kept)


def a_graphs_temporary_arrays_stay_mapped():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.zeros(32 * MIB, "b")
        graph = stream.end_capture()
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        graph.launch()


repage.install()
cupy.cuda.set_allocator(allocate)
for scenario in [
    arrays_keep_their_bytes_and_are_freed,
    it_takes_turns_with_pytorch,
    streams_do_not_share_unfinished_memory,
    a_shortage_collects_garbage_and_is_then_cupys_own_error,
    a_graphs_temporary_arrays_stay_mapped,
]:
    scenario()
    gc.collect()
    assert live() == 0, scenario
