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


def the_first_array_may_be_made_in_a_capture():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.zeros(MIB, "b")
        stream.end_capture().launch()
    pool.free_all_blocks()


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


def a_graphs_temporary_arrays_stay_mapped_for_as_long_as_it_lives():
    for _ in range(4):  # together they would not fit
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            cupy.zeros(100 * MIB, "b")
            graph = stream.end_capture()
            torch.empty(140 * MIB, dtype=torch.uint8, device="cuda")
            pool.free_all_blocks()
            graph.launch()
            del graph
    pool.free_all_blocks()
    assert repage.stats()["held_bytes"] == 0


def an_array_from_a_capture_outlives_its_graph():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        array = cupy.zeros(4 * MIB, "b")
        stream.end_capture().launch()
        pool.free_all_blocks()
        assert not array.get().any()


def it_takes_nothing_that_pytorchs_side_stream_may_be_reading():
    side, layer = torch.cuda.Stream(), torch.empty(4 * MIB, device="cuda")
    _simulator.launch_read(side.cuda_stream, layer.data_ptr(), layer.nbytes)
    del layer
    cupy.zeros(16 * MIB, "b")  # the simulator ends the process at a race


def arrays_move_between_gpus():
    first = cupy.asarray(np.arange(1024))
    cupy.cuda.Device(0).synchronize()
    with cupy.cuda.Device(1):
        assert (cupy.asarray(first).get() == np.arange(1024)).all()


def offload_leaves_a_tensor_that_an_array_views():
    for view in (cupy.asarray, cupy.from_dlpack):
        tensor = torch.empty(MIB, device="cuda")
        array = view(tensor)[5:]
        with pytest.warns(RuntimeWarning, match="left 4.00 MiB alone"):
            assert repage.offload(tensor) == 0
        del array
        assert repage.offload(tensor) == 4 * MIB


def the_default_pools_controls_cover_it():
    array = cupy.empty(40 * MIB, "b")
    pool.set_limit(64 * MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty_like(array)
    pool.set_limit(0)
    cupy.empty_like(array)
    assert (pool.used_bytes(), pool.free_bytes() >= 40 * MIB) == (40 * MIB, True)
    del array
    pool.free_all_blocks()
    assert pool.total_bytes() == repage.stats()["held_bytes"] == 0


repage.install()
cupy.cuda.set_allocator(allocate)
pool = cupy.get_default_memory_pool()
for scenario in [
    the_first_array_may_be_made_in_a_capture,
    arrays_keep_their_bytes_and_are_freed,
    it_takes_turns_with_pytorch,
    streams_do_not_share_unfinished_memory,
    a_shortage_collects_garbage_and_is_then_cupys_own_error,
    a_graphs_temporary_arrays_stay_mapped_for_as_long_as_it_lives,
    an_array_from_a_capture_outlives_its_graph,
    it_takes_nothing_that_pytorchs_side_stream_may_be_reading,
    arrays_move_between_gpus,
    offload_leaves_a_tensor_that_an_array_views,
    the_default_pools_controls_cover_it,
]:
    scenario()
    gc.collect()
    assert live() == 0, scenario
