"""region(), sleep(), wake() and plain_memory()."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from common import MIB, block, capture_copy, failure, holds, limit_memory, live_blocks, pattern, runtime
from pytest import raises
from torch.testing._internal.distributed.fake_pg import FakeStore

import repage
from repage import _simulator


def _is_backed(tensor):
    return _simulator.backing(tensor.data_ptr()).size > 0


def _is_plain(tensor):
    return bool(_simulator.backing(tensor.data_ptr()).plain)


def _tagged(tag, size, seed, device="cuda"):
    with repage.region(tag):
        return pattern(size, seed).to(device)


def _leave_free(size, device=0):
    _simulator.set_taken(0, device)
    _simulator.set_taken(torch.cuda.mem_get_info(device)[0] - size, device)


def contents_and_addresses_survive_on_every_device():
    repage.install()
    weights = [_tagged("weights", size, size, f"cuda:{at}") for size in (1000 * 8, 30 * MIB) for at in (0, 1)]
    other = pattern(4096, 1).cuda()
    for _ in range(2):
        repage.sleep("weights")
        repage.sleep("weights")
        assert _simulator.device_bytes(0) <= 2 * MIB and _simulator.device_bytes(1) == 0
        assert repage.stats(1)["sleeping_bytes"] >= 30 * MIB and holds(other, 1)
        repage.wake("weights")
        repage.wake("weights")
        assert all(holds(tensor, tensor.numel()) for tensor in weights)


def host_pages_outlast_empty_cache_until_the_tensors_are_gone():
    repage.install()
    weights = _tagged("weights", 30 * MIB, 1)
    for _ in range(2):
        for action in (repage.sleep, repage.wake):
            action("weights")
            torch.cuda.empty_cache()
            assert repage.stats()["sleep_host_bytes"] == _simulator.counters().host_bytes == 30 * MIB
    assert holds(weights, 1)
    del weights
    torch.cuda.empty_cache()
    assert repage.stats()["sleep_host_bytes"] == _simulator.counters().host_bytes == 0


def discarding_takes_no_host_memory():
    repage.install()
    with repage.region("cache"):
        cache = block(30 * MIB)
    repage.sleep("cache", discard=True)
    counters = _simulator.counters()
    assert counters.device_bytes == counters.host_bytes == counters.pinned_bytes == 0
    repage.wake("cache")
    assert holds(cache.copy_(pattern(30 * MIB, 1)), 1)


def the_innermost_region_of_this_thread_wins():
    repage.install()
    with repage.region("outer"), ThreadPoolExecutor(1) as thread:
        inner = _tagged("inner", 4096, 1)
        outer, elsewhere = block(4096), thread.submit(block, 4096).result()
    with raises(KeyError), repage.region("outer"):
        raise KeyError
    after = block(4096)
    repage.sleep("outer")
    assert [_is_backed(it) for it in (outer, inner, elsewhere, after)] == [False, True, True, True]


def a_sleeping_region_makes_room_while_pages_move():
    repage.install()
    limit_memory(100 * MIB)
    weights = _tagged("serving", 60 * MIB, 1)
    repage.sleep("serving")
    training = [pattern(4 * MIB, seed).cuda() for seed in range(24)]
    del training[::2]
    assert holds(pattern(44 * MIB, 2).cuda(), 2)  # no gap is that long
    del training[8:]
    repage.wake("serving")
    assert holds(weights, 1) and all(holds(it, 2 * place + 1) for place, it in enumerate(training))


def a_failed_wake_changes_nothing_and_can_be_retried():
    repage.install()
    weights = [_tagged("weights", 30 * MIB, at, f"cuda:{at}") for at in (0, 1)]
    repage.sleep("weights")
    for full in (0, 1):
        _leave_free(10 * MIB, full)
        with raises(torch.OutOfMemoryError, match="CUDA out of memory"):
            repage.wake("weights")
        assert not any(map(_is_backed, weights))
        _simulator.set_taken(0, full)
    repage.wake("weights")
    assert holds(weights[0], 0) and holds(weights[1], 1)


def graphs_sleep_with_their_region_and_stay_valid():
    repage.install()
    source = _tagged("model", 8 * MIB, 1)
    inside, outside = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with repage.region("model"), torch.cuda.graph(inside):
        inside_result = source.clone().clone()
    with torch.cuda.graph(outside):
        outside_result = source.clone()
    repage.sleep("model")
    assert not _is_backed(inside_result) and _is_backed(outside_result)
    assert _simulator.device_bytes() < 16 * MIB
    repage.wake("model")
    inside.replay()
    outside.replay()
    assert holds(inside_result, 1) and holds(outside_result, 1)


def pytorchs_own_state_stays_awake():
    """cuBLAS's workspace and the generator's seed are made on first need, and then serve all work."""
    repage.install()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with repage.region("model"):
        weights = torch.empty(64, 64, device="cuda")
        torch.nn.functional.linear(weights, weights, weights[0]) @ weights
        with torch.cuda.graph(first):
            weights.clone()
    others = set(live_blocks()) - {weights.data_ptr()}
    assert torch.cuda.memory_allocated() > MIB
    repage.sleep("model")
    assert not _is_backed(weights) and all(_simulator.backing(address).size for address in others)
    source = pattern(4096, 1).cuda()
    with torch.cuda.graph(second):
        result = source.clone()
    second.replay()
    assert holds(result, 1)


def a_workspace_that_a_capture_made_stays_awake_and_stays_the_graphs():
    """Every capture uses the same stream, so the second graph's product shares the first one's workspace."""
    repage.install()
    matrix, result = torch.empty(64, 64, device="cuda"), torch.empty(64, 64, device="cuda")
    torch.mm(matrix, matrix, out=result)  # before any region, when no stack is read
    before, graph = set(live_blocks()), torch.cuda.CUDAGraph()
    with repage.region("model"), torch.cuda.graph(graph):
        output = torch.nn.functional.linear(matrix, matrix, matrix[0]) @ matrix
    made = set(live_blocks()) - before - {output.data_ptr()}
    assert torch.cuda.memory_allocated() > 2 * MIB
    repage.sleep("model")
    assert not _is_backed(output) and all(_simulator.backing(address).size for address in made)
    repage.wake("model")
    torch._C._cuda_clearCublasWorkspaces()  # as torch.compile does after each capture
    torch.cuda.empty_cache()
    assert all(_simulator.backing(address).size for address in made)
    graph.replay()


def things_may_be_dropped_while_asleep():
    repage.install()
    source, graph = _tagged("model", 8 * MIB, 1), torch.cuda.CUDAGraph()
    with repage.region("model"), torch.cuda.graph(graph):
        result = source.clone()
    graph.replay()
    repage.sleep("model")
    del graph, source
    torch.cuda.empty_cache()
    repage.wake("model")
    assert holds(result, 1)
    del result
    torch.cuda.empty_cache()
    assert _simulator.device_bytes() == 0


def mistakes_are_named():
    repage.install()
    kept = _tagged("weights", 4096, 1)
    with raises(ValueError, match=r"No region has the tag 'weigths'\. The tags are 'weights'"):
        repage.sleep("weigths")
    for wrong in ("", "a\0b", "a\nb", "x" * 201, "\udcff"):
        with raises(ValueError, match="printable"):
            repage.region(wrong)
    with raises(TypeError, match="string"):
        repage.wake(None)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), raises(RuntimeError, match="captur"):
        kept.clone()
        repage.sleep("weights")
    repage.sleep("weights")
    for device in ("cuda:0", "cuda:1"):
        with raises(RuntimeError, match="'weights' is asleep"):
            _tagged("weights", 4096, 2, device)
    repage.wake("weights")
    assert holds(kept, 1) and holds(_tagged('naïve "tag"', 4096, 2), 2)


def plain_memory_takes_legacy_ipc_and_never_moves():
    repage.install()
    limit_memory(100 * MIB)
    with repage.plain_memory():
        small, large = block(1000), pattern(12 * MIB, 1).cuda()
    assert _is_plain(small) and _is_plain(large) and not _is_plain(block(1000))
    assert (
        runtime.cudaIpcGetMemHandle(ctypes.create_string_buffer(64), ctypes.c_void_p(large.data_ptr())) == 0
    )
    physical = _simulator.backing(large.data_ptr()).physical
    for size in (20, 40, 60, 80):
        block(size * MIB)
    assert _simulator.backing(large.data_ptr()).physical == physical and holds(large, 1)
    del small, large
    torch.cuda.empty_cache()
    assert _simulator.device_bytes() == 0


def free_plain_memory_is_not_lost_to_a_shortage():
    repage.install()
    limit_memory(100 * MIB)
    with repage.plain_memory():
        block(60 * MIB)
    assert failure(lambda: block(90 * MIB)) is None
    assert failure(lambda: block(110 * MIB)) and torch.cuda.memory_stats()["num_ooms"] == 1


def _use_nccl():
    """The simulated device cannot run NCCL, so the group only says that it does."""
    dist.distributed_c10d._world.pg_backend_config[dist.group.WORLD] = "cpu:gloo,cuda:nccl"


def _graph_in_a_group(world_size):
    repage.install()
    dist.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())
    source = _tagged("model", 4 * MIB, 1)
    return source, capture_copy(source)


def _sleeps():
    freed = repage.sleep("model")
    repage.wake("model")
    return freed > 0


def sleep_is_refused_where_nccl_may_have_registered_a_graphs_buffers():
    source, graph = _graph_in_a_group(2)
    assert _sleeps()
    _use_nccl()
    for too_late in ("1", "0"):
        os.environ["NCCL_GRAPH_REGISTER"] = too_late
        with raises(RuntimeError, match="NCCL_GRAPH_REGISTER=0"):
            repage.sleep("model")
        assert holds(source, 1)
    del graph
    assert _sleeps()


def a_graph_sleeps_if_nccl_was_told_in_time_not_to_register():
    os.environ["NCCL_GRAPH_REGISTER"] = " 0"
    _kept = _graph_in_a_group(2)
    _use_nccl()
    assert _sleeps()


def a_graph_sleeps_if_nccl_has_no_peers():
    _kept = _graph_in_a_group(1)
    _use_nccl()
    assert _sleeps()
