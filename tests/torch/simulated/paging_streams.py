"""The pager beside a second stream, a capture or another thread. The simulator aborts at a race."""

import ctypes
import threading
import warnings

import torch
from common import MIB, block, runtime

import repage
from repage import _simulator


def _start(card=32):
    """Leaves the pager running, with an empty card."""
    warnings.simplefilter("ignore", UserWarning)
    repage.install()
    repage.configure(f"limit:{card}MiB,spill:1GiB,headroom:0")
    block((card + 8) * MIB)
    block(MIB)
    return torch.cuda.current_stream(), torch.cuda.Stream()


def _pinned(value, size=8 * MIB):
    return torch.full((size,), value, dtype=torch.uint8).pin_memory()


def _small_calls(count=20):
    small = block(512)
    for _ in range(count):
        small.zero_()


def _stall():
    """From here on, queued work runs only when something waits for it."""
    torch.cuda.synchronize()
    _simulator.set_schedule("manual")


def _raw_copy(to, source, size):
    """As an extension's kernel would."""
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    addresses = ctypes.c_void_p(to), ctypes.c_void_p(source)
    assert runtime.cudaMemcpyAsync(*addresses, ctypes.c_size_t(size), 4, stream) == 0


def _evicted_after_a_read_on(side, card):
    ones = block(8 * MIB).copy_(_pinned(1))
    _small_calls()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        ones.cpu()
    _stall()
    block((card - 7) * MIB)
    assert repage.paging_stats()["to_host_bytes"] == ones.nbytes
    return ones


def _stuck_on_the_host(*shape):
    filler = block(28 * MIB)
    filler.data_ptr()
    tensor = torch.empty(shape, device="cuda")
    assert _simulator.backing(tensor.data_ptr()).device < 0
    return tensor


def a_move_waits_for_both_streams_that_fill_a_tensor():
    main, side = _start()
    ones, twos, whole = _pinned(1, 4 * MIB), _pinned(2, 4 * MIB), block(8 * MIB)
    _small_calls()
    _stall()
    whole[: 4 * MIB].copy_(ones, non_blocking=True)
    with torch.cuda.stream(side):
        whole[4 * MIB :].copy_(twos, non_blocking=True)
    block(25 * MIB)
    main.wait_stream(side)
    assert whole.cpu()[[0, -1]].tolist() == [1, 2] and repage.paging_stats()["to_host_bytes"]


def a_raw_kernel_on_the_allocating_stream_waits_for_a_move():
    _, side = _start(256)
    result, ones = _pinned(0), _evicted_after_a_read_on(side, 249)
    _raw_copy(result.data_ptr(), ones.data_ptr(), ones.nbytes)
    torch.cuda.synchronize()
    assert result.min() == 1


def a_block_is_not_reused_before_the_allocating_stream_is_done_with_it():
    _, side = _start()
    result, twos, ones = _pinned(0), _pinned(2), _evicted_after_a_read_on(side, 32)
    _small_calls(20000)
    assert not repage.paging_stats()["is_paging"]
    _stall()
    result.copy_(ones, non_blocking=True)
    del ones
    with torch.cuda.stream(side):
        block(8 * MIB).copy_(twos, non_blocking=True)
    torch.cuda.synchronize()
    assert result.max() == 1


def a_product_that_writes_to_part_of_a_storage_leaves_the_rest_alone():
    _, side = _start()
    parts, ones = _stuck_on_the_host(3, 1024, 1024), torch.ones(1024, 1024).pin_memory()
    weight = torch.empty(1024, 1024, device="cuda")
    _stall()
    with torch.cuda.stream(side):
        parts[2].copy_(ones, non_blocking=True)
    torch.mm(parts[0], weight, out=parts[1])
    torch.cuda.synchronize()
    assert torch.equal(parts[2].cpu(), ones)


def an_address_that_was_taken_is_the_same_on_every_thread():
    _start()
    weight, x = _stuck_on_the_host(2048, 1024), torch.ones(8, 1024, device="cuda")
    thread = threading.Thread(target=lambda: [len(x @ weight.T) for _ in range(200)])
    seen = {weight.data_ptr()}
    thread.start()
    while thread.is_alive():
        seen.add(weight.data_ptr())
        thread.join(1e-5)
    assert len(seen) == 1


def a_graph_may_hold_an_address_that_no_operator_showed():
    _start()
    ones, result, graph = block(4 * MIB).copy_(_pinned(1, 4 * MIB)), block(4 * MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _raw_copy(result.data_ptr(), torch._C._data_address(ones), ones.nbytes)
    _sevens = block(24 * MIB).copy_(_pinned(7, 24 * MIB))
    graph.replay()
    assert result.cpu().max() == 1


def another_library_captures_an_operator():
    _, side = _start()
    source, result = block(4 * MIB).copy_(_pinned(1, 4 * MIB)), block(4 * MIB)
    block(28 * MIB)
    result.copy_(source)
    torch.cuda.synchronize()
    stream, graph = ctypes.c_void_p(side.cuda_stream), ctypes.c_void_p()
    assert runtime.cudaStreamBeginCapture(stream, 0) == 0
    with torch.cuda.stream(side):
        result.copy_(source)
    assert runtime.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0
    before = torch._C._data_address(source)
    block(30 * MIB)
    assert torch._C._data_address(source) == before


def a_storage_grows_on_a_second_stream_while_it_moves():
    _, side = _start(256)
    ones = block(8 * MIB).copy_(_pinned(1))
    _stall()
    block(242 * MIB)
    with torch.cuda.stream(side):
        ones.untyped_storage().resize_(9 * MIB)
        assert ones.cpu().min() == 1 and repage.paging_stats()["to_host_bytes"]


def a_tensor_stays_while_another_library_captures_its_stream():
    _, side = _start(256)
    with torch.cuda.stream(side):
        ones = block(8 * MIB).copy_(_pinned(1))
    torch.cuda.synchronize()
    stream, graph, relaxed = ctypes.c_void_p(side.cuda_stream), ctypes.c_void_p(), 2
    assert runtime.cudaStreamBeginCapture(stream, relaxed) == 0
    block(242 * MIB)
    assert runtime.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0 and ones.cpu().min() == 1
