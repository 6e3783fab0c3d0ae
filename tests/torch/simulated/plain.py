"""Memory that must come from cudaMalloc, because other libraries share it by legacy IPC."""

import ctypes
import os
import threading
import time

import torch
from common import MIB, OwnAllocator, block, capture_copy, pool_of, replays, runtime
from pytest import raises
from runner import standard_error

import repage
from repage import _simulator


def _exports(tensor):
    base = tensor.data_ptr() - _simulator.backing(tensor.data_ptr()).offset
    status = runtime.cudaIpcGetMemHandle(ctypes.create_string_buffer(64), ctypes.c_void_p(base))
    runtime.cudaGetLastError()
    return status == 0


def a_capture_inside_plain_memory_takes_legacy_ipc():
    repage.install()
    source = block(4 * MIB)
    paged, paged_result = capture_copy(source)
    with repage.plain_memory():
        own, own_result = capture_copy(source)
        sharing, sharing_result = capture_copy(source, paged.pool())
    assert [_exports(it) for it in (paged_result, own_result, sharing_result)] == [False, True, True]
    assert replays(own, source, own_result, 1) and replays(sharing, source, sharing_result, 2)


def a_checkpoint_restores_a_pool_with_both_kinds():
    repage.install()
    source = block(4 * MIB)
    graph, paged = capture_copy(source)
    with repage.plain_memory():
        _other, plain = capture_copy(source, graph.pool())
    addresses = {paged.data_ptr(), plain.data_ptr()}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del paged, plain
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)


def switching_expandable_segments_off_gives_plain_memory_until_they_are_on():
    repage.install()
    source = block(4 * MIB)
    block(40 * MIB)  # a cached block must not serve either
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    torch.cuda.memory._set_allocator_settings("max_split_size_mb:512")
    assert _exports(block(4 * MIB)) and _exports(capture_copy(source)[1])
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    assert not _exports(block(4 * MIB))
    assert standard_error().count("expandable_segments is set to False") == 1


def segments_that_are_off_in_the_environment_give_plain_memory():
    repage.install()
    os.environ["PYTORCH_ALLOC_CONF"] = "max_split_size_mb:128, expandable_segments:False"
    source = block(4 * MIB)
    assert _exports(source) and _exports(capture_copy(source)[1])
    assert "ignored in PYTORCH_ALLOC_CONF: max_split_size_mb\n" in standard_error()
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    assert not _exports(block(4 * MIB))


def a_setting_before_cuda_starts_goes_before_the_environments():
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False"
    repage.install()
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    assert not _exports(block(4 * MIB))


def the_free_part_of_a_plain_segment_serves_once_segments_are_on_again():
    repage.install()
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    block(600 * MIB)
    kept = [block(30 * MIB)]
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    kept += [block(50 * MIB) for _ in range(18)]
    assert torch.cuda.memory_allocated() == 930 * MIB


def with_expandable_segments_off_only_what_does_not_fit_spills():
    repage.install()
    repage.configure("spill:1GiB")
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    fits, spills = block(800 * MIB), block(400 * MIB)
    assert _exports(fits) and not _exports(spills) and repage.stats()["failed_requests"] == 0
    for insisting in (repage.no_spill, repage.plain_memory):
        with insisting(), raises(torch.OutOfMemoryError):
            block(400 * MIB)


def switching_them_on_counts_even_if_another_setting_follows_at_once():
    repage.install()
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    assert _exports(block(4 * MIB))
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    torch.cuda.memory._set_allocator_settings("max_split_size_mb:512")
    assert not _exports(block(4 * MIB))


def with_expandable_segments_off_the_cache_is_given_up_when_short():
    repage.install()
    block(600 * MIB)
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    for mebibytes in (700, 800, 900):
        assert _exports(block(mebibytes * MIB))
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    repage.configure("spill:2GiB")
    _kept = block(900 * MIB)
    assert repage.stats()["spilled_bytes"] == 0


def with_expandable_segments_off_a_pool_still_lends_when_short():
    repage.install()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(use_on_oom=True)):
        block(700 * MIB)
    torch.cuda.memory._set_allocator_settings("expandable_segments:False")
    assert pool_of(block(600 * MIB)) == pool.id


def a_request_waits_for_segments_that_another_thread_is_freeing():
    repage.install()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool((own := _SlowToFree()).handle)):
        block(600 * MIB)
    pools = [pool]
    del pool
    threading.Thread(target=pools.clear).start()
    own.freeing.wait()
    assert block(600 * MIB).data_ptr()


def a_pools_own_allocator_is_asked_even_on_a_full_card():
    repage.install()
    _kept = block(800 * MIB)
    with torch.cuda.use_mem_pool(_pool := torch.cuda.MemPool((own := _OnHost()).handle)):
        assert own.owns(block(400 * MIB))


class _SlowToFree(OwnAllocator):
    freeing = threading.Event()

    def free(self, *arguments):
        self.freeing.set()
        time.sleep(0.2)
        super().free(*arguments)


class _OnHost(OwnAllocator):
    def allocate(self, size, _device, _stream):
        pointer = ctypes.c_void_p()
        assert runtime.cudaHostAlloc(ctypes.byref(pointer), ctypes.c_size_t(size), 0) == 0
        self.segments[pointer.value] = size
        return pointer.value
