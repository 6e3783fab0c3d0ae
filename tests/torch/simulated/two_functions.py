"""Repage as a CUDAPluggableAllocator, which PyTorch gives only two functions."""

import ctypes

import torch
from common import MIB, block, capture_copy, holds, pattern, replays
from pytest import raises

from repage import _paths, _simulator


def _allocator():
    return torch.cuda.CUDAPluggableAllocator(str(_paths.LIBRARY), "repage_torch_alloc", "repage_torch_free")


def out_of_memory_is_raised():
    torch.cuda.memory.change_current_allocator(_allocator())
    kept = pattern(4 * MIB, 1).cuda()
    with raises(RuntimeError, match=r"^CUDA out of memory\. Tried to allocate "):
        block(torch.cuda.mem_get_info()[1])
    assert holds(kept, 1) and not _simulator.backing(kept.data_ptr()).plain
    assert block(0).data_ptr() == 0 and block(30 * MIB).data_ptr() != 0


def record_stream_keeps_a_block_from_its_own_stream():
    torch.cuda.memory.change_current_allocator(_allocator())
    batch, side = block(8 * MIB), torch.cuda.Stream()
    _simulator.set_schedule("manual")
    address = batch.data_ptr()
    batch.record_stream(side)
    del batch
    assert block(8 * MIB).data_ptr() != address


def the_hooks_are_set_although_a_direct_call_came_first():
    library = ctypes.CDLL(str(_paths.LIBRARY))
    library.repage_torch_alloc(ctypes.c_size_t(512), 0, None)
    record_stream_keeps_a_block_from_its_own_stream()


def a_graphs_temporaries_are_not_given_to_later_tensors():
    torch.cuda.memory.change_current_allocator(_allocator())
    source = block(4 * MIB)
    graph, result = capture_copy(source)
    with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
        later = pattern(4 * MIB, 2).cuda()
    assert replays(graph, source, result, 1) and holds(later, 2)
    del graph, result, source, later
    assert block(torch.cuda.mem_get_info()[1] - 4 * MIB).data_ptr()


def they_can_supply_a_mem_pool_of_pytorchs_allocator():
    allocator = _allocator()
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        kept = pattern(4 * MIB, 1).cuda()
    assert holds(kept, 1) and not _simulator.backing(kept.data_ptr()).plain


def empty_cache_makes_room_for_captures_and_other_libraries():
    torch.cuda.memory.change_current_allocator(_allocator())
    for _ in range(4):
        block(600 * MIB)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            block(600 * MIB).zero_()
        del graph
    torch.cuda.empty_cache()
    assert _simulator.device_bytes() <= 2 * MIB


def tensors_are_copied_between_devices():
    torch.cuda.memory.change_current_allocator(_allocator())
    assert holds(pattern(4 * MIB, 1).cuda().to("cuda:1").to("cuda:0"), 1)
