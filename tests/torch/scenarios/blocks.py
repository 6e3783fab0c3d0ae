"""Blocks, statistics, limits and errors."""

import ctypes
import random
import re
from concurrent.futures import ThreadPoolExecutor

import torch
from common import MIB, block, failure, figures, foreign_stream, holds, limit_memory, pattern, probe

OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate "


def sizes_are_rounded_and_counted():
    seen, kept = [], []
    for size in (0, 1, 511, 512, 513, 100_000, MIB, 2 * MIB, 6 * MIB, 64 * MIB):
        kept.append(block(size))
        seen.append([kept[-1].data_ptr() % 512, kept[-1].data_ptr() == 0, figures()])
    while kept:
        kept.pop(0)
        seen.append(figures())
    return seen


def a_random_program_keeps_its_bytes():
    chance, live, seen = random.Random(7), {}, []
    for step in range(300):
        if live and chance.random() < 0.45:
            seed = chance.choice(sorted(live))
            assert holds(live.pop(seed), seed)
        else:
            live[step] = pattern(
                chance.choice([8 * chance.randrange(1, 9000), 2 * MIB, 4 * MIB]), step
            ).cuda()
        if step % 30 == 0:
            torch.cuda.empty_cache()
            seen.append(figures())
    return seen


def every_statistic_is_there():
    kept = block(3000)
    rows = re.findall(r"^\| ([A-Za-z][^|]*?) +\|(.*)", torch.cuda.memory_summary(), re.MULTILINE)
    allocated = [rest for name, rest in rows if name in ("Allocated memory", "Requested memory")]
    stats = torch.cuda.memory_stats()
    keys = sorted(stats)
    return [keys, stats["max_split_size"], [name for name, _ in rows], allocated, kept.numel()]


def peaks_and_totals_are_reset():
    kept = block(2 * MIB)
    block(8 * MIB)
    seen = [figures(), torch.cuda.max_memory_allocated()]
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    seen += [figures(), torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()]
    torch.cuda.reset_accumulated_memory_stats()
    del kept
    return [*seen, figures()]


def accelerator_calls():
    calls = torch.accelerator
    if not hasattr(calls, "memory_stats"):
        return "this torch has none"
    kept = block(4 * MIB)
    block(6 * MIB).record_stream(torch.Stream("cuda"))
    seen = [calls.memory_allocated(), calls.max_memory_allocated(), calls.memory_reserved() >= 10 * MIB]
    calls.reset_peak_memory_stats()
    calls.reset_accumulated_memory_stats()
    del kept
    calls.empty_cache()
    total = calls.get_memory_info()[1] if hasattr(calls, "get_memory_info") else None
    return [*seen, calls.max_memory_allocated(), calls.memory_reserved(), sorted(calls.memory_stats()), total]


def empty_cache_gives_everything_back():
    kept = [block(size) for size in (100, 2 * MIB, 30 * MIB)]
    del kept
    cached = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    return [cached >= 32 * MIB, torch.cuda.memory_reserved(), torch.cuda.memory_snapshot()]


def a_recorded_stream_keeps_the_block():
    side, source = torch.cuda.Stream(), pattern(4 * MIB, 1).cuda()
    copy = block(4 * MIB)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copy.copy_(source)
    source.record_stream(side)
    source.record_stream(torch.cuda.current_stream())
    block(0).record_stream(side)
    del source
    allocated = torch.cuda.memory_allocated()
    other = pattern(4 * MIB, 2).cuda()
    torch.cuda.synchronize()
    block(1)  # PyTorch notices finished frees at the next request
    now = {key: value for key, value in figures().items() if not key.endswith("peak")}
    return [allocated, now, holds(copy, 1), holds(other, 2)]


def a_destroyed_stream_is_never_used():
    with foreign_stream() as stream:
        with torch.cuda.stream(stream):
            kept = pattern(4 * MIB, 1).cuda()
            pattern(30 * MIB, 2).cuda()
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(MIB, stream=stream))
        block(2 * MIB).record_stream(stream)
    intact = holds(kept, 1)
    del kept
    limit_memory(64 * MIB)
    block(60 * MIB)
    torch.cuda.empty_cache()
    return [intact, torch.cuda.memory_reserved()]


def raw_calls():
    pointer = torch.cuda.caching_allocator_alloc(5000, stream=torch.cuda.Stream())
    seen = [figures(), torch.cuda.caching_allocator_alloc(0)]
    for wrong in (pointer + 512, 4096):
        seen.append(
            failure(lambda at=wrong: torch.cuda.caching_allocator_delete(at), "invalid device pointer")
        )
    torch.cuda.caching_allocator_delete(pointer)
    seen.append(failure(lambda: torch.cuda.caching_allocator_delete(pointer), "invalid device pointer"))
    torch.cuda.caching_allocator_delete(0)
    return [*seen, probe().probe_raw_interface(), figures()]


def base_allocation_and_copy():
    first, second = pattern(4096, 1).cuda(), block(4096)
    probe().probe_copy(ctypes.c_void_p(second.data_ptr()), ctypes.c_void_p(first.data_ptr()), 4096)
    size = ctypes.c_size_t()
    base = probe().probe_base(ctypes.c_void_p(second.data_ptr()), ctypes.byref(size))
    return [base <= second.data_ptr() <= base + size.value - 4096, holds(second, 1)]


def the_workspace_limit_can_be_allocated():
    kept = block(8 * MIB)
    limit = probe().probe_workspace_limit()
    workspace = block(limit // 2)
    return [torch.cuda.mem_get_info()[1] > limit > 64 * MIB, kept.numel(), workspace.numel() > 0]


def cudnn_benchmarks_within_a_limit():
    torch.backends.cudnn.benchmark = True
    limit_memory(100 * MIB)
    layer = torch.nn.Conv2d(8, 8, 3, device="cuda")
    layer(torch.zeros(4, 8, 16, 16, device="cuda", requires_grad=True)).sum().backward()
    return [layer.weight.grad.shape, torch.cuda.memory_allocated()]


def storage_is_resized():
    tensor = pattern(4096, 1).cuda()
    tensor.untyped_storage().resize_(2 * MIB)
    seen = [holds(tensor, 1), figures()]
    tensor.untyped_storage().resize_(0)
    return [*seen, figures()]


def out_of_memory_is_reported_and_survived():
    kept, calls = block(20 * MIB), []
    limit_memory(64 * MIB)
    torch._C._cuda_attach_out_of_memory_observer(
        lambda device, size, allowed, _free: calls.append([device, size, round(allowed / MIB), figures()])
    )
    seen = [failure(lambda: block(60 * MIB), OUT_OF_MEMORY + "60.00 MiB"), figures()]
    del kept
    return [*seen, calls, block(60 * MIB).numel()]


def absurd_sizes_are_out_of_memory():
    return [
        failure(lambda size=size: block(size), OUT_OF_MEMORY) for size in (1 << 42, 1 << 55, (1 << 63) - 1)
    ]


def the_memory_fraction_is_a_limit():
    seen = [torch.cuda.get_per_process_memory_fraction()]
    for fraction in (0.0, 0.25, 1.0):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(fraction)
        size = int(torch.cuda.mem_get_info()[1] * 0.3)
        seen += [round(torch.cuda.get_per_process_memory_fraction(), 6), failure(lambda n=size: block(n))]
    return [*seen, failure(lambda: torch._C._cuda_setMemoryFraction(1.5, 0), "invalid fraction")]


def a_wrong_device_is_refused():
    torch.cuda.init()
    calls = (torch.cuda.memory_stats, torch.cuda.reset_peak_memory_stats)
    return [failure(lambda call=call: call(99), "Invalid device argument") for call in calls]


def caching_is_turned_off_and_on():
    before = block(2 * MIB)
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = pattern(4 * MIB, 1).cuda()
    uncached.record_stream(torch.cuda.Stream())
    del before
    seen = [figures(), holds(uncached, 1)]
    torch.cuda.memory.caching_allocator_enable(True)
    del uncached
    block(512)
    return [*seen, figures()]


def threads_free_each_others_blocks():
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [block(512 * random.Random(seed + step).randrange(1, 900)) for step in range(200)]

    torch.cuda.init()
    with ThreadPoolExecutor(4) as threads:
        lists = list(threads.map(work, range(4)))
        list(threads.map(list.clear, reversed(lists)))
    return figures()


def the_stream_sanitizer_sees_blocks():
    from torch.cuda import _gpu_trace

    events = []
    torch._C._activate_gpu_trace()
    _gpu_trace.register_callback_for_memory_allocation(lambda address: events.append(("alloc", address)))
    _gpu_trace.register_callback_for_memory_deallocation(lambda address: events.append(("free", address)))
    address = block(1000).data_ptr()
    return [[kind, where == address] for kind, where in events]
