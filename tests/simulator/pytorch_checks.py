"""Uses PyTorch's own allocator on the simulated runtime, and prints what it saw as JSON."""

import ctypes
import json
import sys

import torch
import torch.multiprocessing

from repage import _simulator

MIB = 1 << 20


def copies():
    there = torch.arange(4).pin_memory().cuda(non_blocking=True)
    return [there[2].item(), there.to("cuda:1").cpu().tolist()]


def out_of_memory():
    try:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError as error:
        return str(error)


def out_of_memory_beside_another_process():
    _simulator.set_taken(1 << 30, device=1)
    torch.cuda.empty_cache()
    held = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda:1")
    try:
        held.new_empty(1 << 40)
    except torch.OutOfMemoryError as error:
        return str(error)
    finally:
        _simulator.set_taken(0, device=1)


def profile():
    with torch.profiler.profile(profile_memory=True) as profiler:
        torch.empty(1024, device="cuda")
    return max(event.device_memory_usage for event in profiler.key_averages())


def training():
    torch.backends.cudnn.benchmark = True
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten(), torch.nn.Linear(16, 8)]
    model = torch.nn.Sequential(*layers).cuda()
    model(torch.ones(2, 3, 4, 4, device="cuda")).sum().backward()
    return torch.cuda.max_memory_allocated() // MIB


def replay_over_freed_memory():
    graph = torch.cuda.CUDAGraph()
    source = torch.arange(4).cuda()
    freed = torch.empty(100 * MIB, device="cuda")
    with torch.cuda.graph(graph):
        copy = source.clone()
        freed[50 * MIB :].add_(1)
    graph.replay()
    seen = [copy.tolist(), _simulator.violations()]
    del freed
    torch.cuda.empty_cache()
    graph.replay()
    seen.append(_simulator.violations("unmapped"))
    _simulator.clear_violations()
    return seen


def missing_wait():
    tensor = torch.arange(4).cuda()
    tensor.clone()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor.copy_(torch.arange(4))
    races = _simulator.violations("race")
    _simulator.clear_violations()
    return races


def green_context():
    """Entering and leaving the context orders its null stream with the one outside, so nothing races."""
    source = torch.arange(4).cuda()
    green = torch.cuda.GreenContext.create(num_sms=16)
    streams = [current_stream_id()]
    green.set_context()
    streams.append(current_stream_id())
    inside = source.clone()
    green.pop_context()
    streams.append(current_stream_id())

    side = green.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        streams.append(current_stream_id())
        beside = inside.clone()
    torch.cuda.synchronize()
    del green
    return [[streams.index(stream) for stream in streams], inside.tolist(), beside.tolist()]


def current_stream_id():
    found, handle = ctypes.c_uint64(), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert ctypes.CDLL(None).cudaStreamGetId(handle, ctypes.byref(found)) == 0
    return found.value


def double_in_place(queue):
    tensor = queue.get()
    tensor.copy_(tensor.cpu() * 2)


def sharing():
    context = torch.multiprocessing.get_context("spawn")
    queue = context.Queue()
    child = context.Process(target=double_in_place, args=(queue,))
    child.start()
    tensor = torch.arange(4).cuda()
    queue.put(tensor)
    child.join()
    return tensor.tolist()


if __name__ == "__main__":
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
    sys.exit(_simulator.first_violation() or None)
