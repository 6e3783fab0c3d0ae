"""Out of memory, spill, and streams that are still busy."""

import ctypes

import torch
from common import MIB, block, holds, limit_memory, pattern, probe
from pytest import raises

import repage
from repage import _simulator


def _message(size):
    with raises(torch.OutOfMemoryError) as caught:
        block(size)
    return str(caught.value)


def cudnns_workspace_limit_never_spills():
    repage.install()
    repage.configure("limit:100MiB,spill:1GiB")
    kept = [block(4 * MIB) for _ in range(20)]
    del kept[::2]
    limit = probe().probe_workspace_limit()
    assert 40 * MIB < limit <= 60 * MIB
    workspace = block(limit)
    assert repage.stats()["peak_spilled_bytes"] == 0
    assert holds(pattern(40 * MIB, 1).cuda(), 1) and repage.stats()["peak_spilled_bytes"] > 0
    assert probe().probe_workspace_limit() <= 60 * MIB - workspace.numel()


def _convolve_on_a_full_card(benchmark):
    """The simulated cuDNN has engines whose workspaces are 8 MiB, nothing and 256 MiB, in that order."""
    repage.install()
    repage.configure("limit:100MiB,spill:1GiB")
    torch.backends.cudnn.benchmark = benchmark
    layer, batch = torch.nn.Conv2d(8, 8, 3, device="cuda"), torch.empty(4, 8, 16, 16, device="cuda")
    filler = block(94 * MIB)
    layer(batch.requires_grad_()).sum().backward()
    assert repage.stats()["peak_spilled_bytes"] == 0
    large = torch.empty(4, 8, 512, 512, device="cuda")
    spilled = repage.stats()["spilled_bytes"]
    assert layer(large).is_cuda and repage.stats()["peak_spilled_bytes"] > spilled  # its output may spill
    return filler


def cudnns_benchmark_does_not_spill():
    _convolve_on_a_full_card(benchmark=True)


def cudnn_falls_back_rather_than_spill_a_workspace():
    _convolve_on_a_full_card(benchmark=False)
    assert repage.stats()["failed_requests"] > 0


def a_block_in_use_on_another_stream_stays_active():
    repage.install()
    side, tensor = torch.cuda.Stream(), block(4 * MIB)
    address = tensor.data_ptr()
    _simulator.park(side.cuda_stream)
    _simulator.launch_write(side.cuda_stream, address, 4 * MIB)
    tensor.record_stream(side)
    del tensor
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_stats()["active_bytes.all.current"]) == (
        0,
        4 * MIB,
    )
    states = [part["state"] for segment in torch.cuda.memory_snapshot() for part in segment["blocks"]]
    assert "active_pending_free" in states and block(4 * MIB).data_ptr() != address
    _simulator.unpark(side.cuda_stream)
    side.synchronize()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == 0


def shared_streams_pass_memory_on_without_a_device_wait():
    repage.install()
    repage.configure("streams:shared")
    limit_memory(64 * MIB)
    streams = [torch.cuda.Stream(), torch.cuda.Stream(priority=-1), torch.cuda.Stream()]
    for stream in streams * 2:
        with torch.cuda.stream(stream):
            tensor = block(60 * MIB)
        _simulator.launch_write(stream.cuda_stream, tensor.data_ptr(), 60 * MIB)
        del tensor
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(512, stream=stream))
    assert repage.stats()["device_waits"] == 0


def empty_cache_waits_for_a_stream_that_was_never_recorded():
    repage.install()
    _simulator.set_schedule("manual")
    side = torch.cuda.Stream()
    for streams in ("separate", "shared"):
        repage.configure(f"streams:{streams}")
        result = block(8 * MIB)
        _simulator.launch_read(side.cuda_stream, result.data_ptr(), result.nbytes)
        del result
        torch.cuda.empty_cache()
        assert repage.stats()["held_bytes"] == 0 and _simulator.violations() == 0


def a_request_that_can_never_fit_empties_the_cache():
    repage.install()
    torch.cuda.init()
    free = torch.cuda.mem_get_info()[0]
    block(900 * MIB)
    _message(2048 * MIB)
    assert torch.cuda.mem_get_info()[0] == free


def the_error_opens_with_pytorchs_sentences():
    repage.install()
    _kept = block(100 * MIB)
    assert _message(2048 * MIB).startswith(
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 1.00 GiB of which "
        "924.00 MiB is free. Including non-PyTorch memory, this process has 100.00 MiB memory in use. "
        "Of the allocated memory 100.00 MiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
        "unallocated.\nRepage is 1.10 GiB short"
    )


def a_full_card_that_answers_not_ready_is_out_of_memory():
    repage.install()
    block(1)
    for call in ("cuMemCreate", "cuMemMap", "cuMemSetAccess"):
        _simulator.fail(call, error=600, count=1 << 30)
        assert _message(64 * MIB).startswith("CUDA out of memory")
        _simulator.clear_faults()


def the_cpu_can_read_spilled_pages():
    repage.install()
    repage.configure("spill:1GiB,limit:8MiB")
    spilled = pattern(16 * MIB, 1).cuda()
    pages = [spilled.data_ptr() + offset for offset in range(0, 16 * MIB, 2 * MIB)]
    on_host = [page for page in pages if _simulator.backing(page).device < 0]
    assert on_host and all(_simulator.backing(page).host_access for page in on_host)
    offset = on_host[0] - spilled.data_ptr()
    assert ctypes.string_at(on_host[0], 64) == bytes(pattern(16 * MIB, 1)[offset : offset + 64])


def empty_cache_is_counted_and_has_its_callers_frames():
    repage.install()
    torch.cuda.memory._record_memory_history(context="all", stacks="python")
    block(8 * MIB)
    torch.cuda.empty_cache()
    unmaps = [
        it for it in torch.cuda.memory._snapshot()["device_traces"][0] if it["action"] == "segment_unmap"
    ]
    assert unmaps and all(it["frames"][0]["name"] == "empty_cache" for it in unmaps)
    assert torch.cuda.memory_stats()["num_sync_all_streams"] == 1
