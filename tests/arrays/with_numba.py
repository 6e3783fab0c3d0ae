"""Numba beside PyTorch, on a card of 256 MiB whose streams finish only when waited for."""

import gc
import threading

import numpy as np
import pytest
import torch
from numba import cuda

import repage
from repage import _simulator

MIB = 1 << 20


def live(device=0):
    return repage.stats(device)["live_bytes"]


def arrays_keep_their_bytes_and_are_freed():
    numbers = np.arange(MIB, dtype="i")
    half = cuda.to_device(numbers)[MIB // 2 :]
    assert live() == 4 * MIB
    assert (half.copy_to_host() == numbers[MIB // 2 :]).all()
    assert cuda.device_array(0).size == 0
    with pytest.raises(NotImplementedError, match="IPC"):
        half.get_ipc_handle()
    with cuda.gpus[1]:
        other = cuda.device_array(MIB, "b")
    assert live(1) == other.nbytes


def it_takes_turns_with_pytorch():
    for _ in range(3):
        cuda.device_array(200 * MIB, "b")
        torch.zeros(200 * MIB, dtype=torch.uint8, device="cuda")


def any_stream_may_use_an_array_until_it_is_dropped():
    streams = [torch.cuda.Stream() for _ in range(3)]
    for turn in range(60):
        torch.zeros(8 * MIB, dtype=torch.uint8, device="cuda")
        array = cuda.device_array((1 + turn % 7) * 8 * MIB, "b")
        address = array.__cuda_array_interface__["data"][0]
        _simulator.launch_write(streams[turn % 3].cuda_stream, address, array.nbytes)


def another_thread_may_drop_an_array():
    arrays = [cuda.device_array(100 * MIB, "b")]
    thread = threading.Thread(target=arrays.clear)
    thread.start()
    thread.join()
    assert live() == 0


def a_shortage_empties_the_queue_and_is_then_numbas_own_error():
    cuda.device_array(40 * MIB, "b")
    assert live() == 40 * MIB
    kept = cuda.device_array(230 * MIB, "b")
    with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="Tried to allocate 230"):
        cuda.device_array_like(kept)


def cleanup_can_be_deferred():
    with cuda.defer_cleanup():
        cuda.device_array(100 * MIB, "b")
        assert live() == 100 * MIB


def a_free_leaves_another_threads_capture_alone():
    arrays, tensor = [cuda.device_array(100 * MIB, "b")], torch.zeros(8, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tensor.zero_()
        thread = threading.Thread(target=arrays.clear)
        thread.start()
        thread.join()
    graph.replay()


def closing_frees_its_arrays_and_both_libraries_go_on():
    tensor, stale = torch.arange(8).cuda(), cuda.device_array(100 * MIB, "b")
    cuda.close()
    assert repage.stats()["held_bytes"] < 8 * MIB
    fresh = cuda.to_device(np.arange(8))
    del stale
    assert tensor.tolist() == list(fresh.copy_to_host())


repage.install()
for scenario in [
    arrays_keep_their_bytes_and_are_freed,
    it_takes_turns_with_pytorch,
    any_stream_may_use_an_array_until_it_is_dropped,
    another_thread_may_drop_an_array,
    a_shortage_empties_the_queue_and_is_then_numbas_own_error,
    cleanup_can_be_deferred,
    a_free_leaves_another_threads_capture_alone,
    closing_frees_its_arrays_and_both_libraries_go_on,
]:
    scenario()
    gc.collect()
    cuda.current_context().memory_manager.deallocations.clear()
    assert live() == 0, scenario
