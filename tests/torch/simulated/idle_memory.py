"""Memory that no tensor uses serves the next request, wherever it lies."""

import time

import torch
from common import MIB, block, capture_copy, replays

import repage
from repage import _simulator


def _nearly_all():
    return torch.cuda.mem_get_info()[0] * 9 // 10


def a_capture_takes_idle_pages_of_a_full_card():
    repage.install()
    source, graph = block(4 * MIB), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        block(torch.cuda.mem_get_info()[0] // (2 * MIB) * 2 * MIB - 4 * MIB)
        graph.capture_begin()  # unlike torch.cuda.graph(), this does not empty the cache
        small, large = block(512), block(100 * MIB)
        result = source.clone()
        graph.capture_end()
    assert small.data_ptr() != large.data_ptr() and replays(graph, source, result, 1)


def a_mem_pool_trades_its_free_segments_for_a_larger_one_on_a_full_card():
    repage.install()
    size, pool = _nearly_all(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        block(size - 100 * MIB)
        block(size)
    assert torch.cuda.max_memory_reserved() < size + 50 * MIB


def a_mem_pool_keeps_what_a_graph_replays_over():
    repage.install()
    size, pool, source = _nearly_all(), torch.cuda.MemPool(), block(4 * MIB)
    with torch.cuda.use_mem_pool(pool):
        block(size)
    graph, result = capture_copy(source, pool.id)
    try:
        with torch.cuda.use_mem_pool(pool):
            block(size + 20 * MIB)
    except torch.OutOfMemoryError:
        assert replays(graph, source, result, 1)
    else:
        raise AssertionError("the pool lost a segment")


def freed_plain_memory_goes_before_a_wake_fails_or_anything_spills():
    repage.install()
    size = _nearly_all()
    with repage.region("cache"):
        cache = block(size)
    repage.sleep("cache", discard=True)
    with repage.plain_memory():
        block(size)
    repage.wake("cache")
    del cache
    repage.configure("spill:2GiB")
    with repage.plain_memory():
        block(size)
    _weights = block(size)
    assert repage.stats()["spilled_bytes"] == 0


def a_backlog_of_recorded_frees_is_paid_for_as_it_grows():
    repage.install()
    repage.configure("validate:off")
    side, worst = torch.cuda.Stream(), 0
    block(800 * MIB)
    for _ in range(2000):
        before = _simulator.calls()
        tensor = block(MIB + 512)
        worst = max(worst, _simulator.calls() - before)
        tensor.record_stream(side)
        del tensor
    assert worst < 100, worst


def small_tensors_that_share_pages_are_exported_together():
    repage.install()
    tensors = [block(4096) for _ in range(200)]
    _simulator.reset_counters()
    for tensor in tensors:
        tensor.untyped_storage()._share_cuda_()
    assert _simulator.counters().device_syncs <= 2


def release_after_leaves_what_a_graph_may_replay_over():
    repage.install()
    source, graph = block(100 * MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source.clone()
    spike = block(400 * MIB)
    del source, spike
    repage.configure("release_after:10ms")
    deadline = time.monotonic() + 60
    while _simulator.device_bytes() > 210 * MIB and time.monotonic() < deadline:
        time.sleep(0.01)
    assert 200 * MIB <= _simulator.device_bytes() <= 210 * MIB
    graph.replay()
    torch.cuda.synchronize()
