"""Which contexts Repage opens and makes current, and streams that belong to other contexts."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from common import MIB, block, failure, foreign_stream
from pytest import approx

import repage
from repage import _simulator

driver = ctypes.CDLL("libcuda.so.1")


def _read(tensor, stream=0):
    _simulator.launch_read(stream, tensor.data_ptr(), tensor.numel())


def the_fraction_opens_no_context_and_holds_later():
    repage.install()
    block(1)
    assert torch.cuda.get_per_process_memory_fraction(1) == 1
    torch.cuda.set_per_process_memory_fraction(0.25, 1)
    assert torch.cuda.get_per_process_memory_fraction(1) == approx(0.25)
    assert not torch._C._cuda_hasPrimaryContext(1)
    assert failure(lambda: block(300 * MIB, "cuda:1"), "256.00 MiB allowed") == ["OutOfMemoryError", True]


def a_tensor_leaves_its_thread_with_a_context():
    repage.install()
    seen = []

    def allocate_and_look():
        context = ctypes.c_void_p()
        block(1)
        driver.cuCtxGetCurrent(ctypes.byref(context))
        seen.append(bool(context.value))

    allocate_and_look()
    thread = threading.Thread(target=allocate_and_look)  # its request hits the cache
    thread.start()
    thread.join()
    assert seen == [True, True]


def pages_move_under_another_contexts_null_stream():
    repage.install()
    repage.configure("slack:0%")
    block(1)
    assert driver.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0) == 0
    _simulator.set_schedule("manual")
    first, _fence = block(300 * MIB), block(64 * MIB)
    _read(first)
    del first
    _read(block(400 * MIB))
    assert repage.stats()["moved_bytes"] > 0
    torch.cuda.empty_cache()


def green_contexts_come_and_go_on_a_full_card():
    repage.install()
    _simulator.set_schedule("manual")
    block(1)
    for _ in range(3):
        green = torch.cuda.GreenContext.create(16, 0)
        with torch.cuda.stream(stream := green.Stream()):
            _read(block(700 * MIB), stream.cuda_stream)
        green.set_context()
        _read(block(700 * MIB))
        green.pop_context()
        del green
        _read(block(700 * MIB))
    assert _simulator.counters().rejected_calls == 0


def a_stream_whose_context_the_driver_will_not_name():
    repage.install()
    block(1)
    _simulator.fail("cuStreamGetCtx", error=801, count=1 << 30)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert block(64 * MIB).data_ptr()


def a_stream_for_each_request_does_not_fill_the_card():
    repage.install()
    for _ in range(40):
        with foreign_stream() as stream, torch.cuda.stream(stream):
            block(32 * MIB)
    assert repage.stats()["peak_held_bytes"] <= 160 * MIB and repage.stats()["device_waits"] == 0


def a_full_card_while_another_thread_captures_by_itself():
    repage.install()
    with torch.cuda.stream(captured := torch.cuda.Stream()):
        _kept = block(512)
    with torch.cuda.stream(torch.cuda.Stream()):
        block(700 * MIB)
    handle = ctypes.c_void_p(captured.cuda_stream)
    assert driver.cuStreamBeginCapture_v2(handle, 1) == 0  # thread-local
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(block, 700 * MIB).result()
    assert driver.cuStreamEndCapture(handle, ctypes.byref(ctypes.c_void_p())) == 0
