"""Trains on the CPU, on LibTorch's own memory and then on Repage's, and prints the results as JSON.

It needs the simulated device in data mode, where a page that was moved away or put to sleep faults.
"""

import ctypes
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import torch._dynamo

from repage import _build, _paths, _simulator, _stats
from repage._check.checks.support.small_model import BATCHES, Training, has_learnt

HALF = len(BATCHES) // 2
REPAGE_FORMAT_JSON = 0


class PoolOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("name", c_char_p), ("budget", c_size_t), ("kind", c_int))


class Memory:
    """Repage as the CPU's allocator, on a card with `room` bytes free."""

    def __init__(self, room=None, settings=""):
        self.library = ctypes.CDLL(str(_paths.library()))
        self.library.repage_last_error.restype = c_char_p
        self.allocator = c_void_p()
        assert self.library.repage_device_allocator(0, byref(self.allocator)) == 0
        self.call("configure", settings.encode())
        if room:
            _simulator.set_taken(_simulator.set_taken(1 << 60) - int(room))
        self.use(None)

    def call(self, function, *arguments):
        status = getattr(self.library, f"repage_{function}")(self.allocator, *arguments)
        assert status == 0, self.library.repage_last_error().decode()

    def use(self, pool):
        ctypes.CDLL(str(glue())).use_for_cpu_tensors(self.allocator, pool)

    def new_pool(self):
        pool = c_void_p()
        self.call("pool_create", byref(PoolOptions(ctypes.sizeof(PoolOptions))), byref(pool))
        return pool

    def figures(self):
        report = c_char_p()
        self.call("format_stats", REPAGE_FORMAT_JSON, byref(report))
        counters = _simulator.counters()
        return _stats.from_json(report.value) | {
            "driver_peak_device_bytes": counters.peak_device_bytes,
            "driver_peak_host_bytes": counters.peak_host_bytes,
        }


def glue():
    return _build.Target("cpu_allocator", [Path(__file__).resolve().with_name("cpu_allocator.cpp")]).build()


def start():
    return Training("cpu", width=48, length=250, scale=2)


def without_repage():
    result = start().steps(2 * HALF).result()
    assert has_learnt(result), result
    return {"result": result}


def on_repage(room=None, settings=""):
    memory = Memory(room, settings)
    return {"result": start().steps(2 * HALF).result(), **memory.figures()}


def with_a_sleep(room):
    """While the training sleeps, something else overwrites the whole card."""
    memory = Memory(room)
    pool = memory.new_pool()
    memory.use(pool)
    training = start().steps(HALF)
    memory.use(None)
    memory.call("pool_sleep", pool, 0)
    backed = [it for it in training.model.parameters() if _simulator.backing(it.data_ptr()).size]
    torch.full((int(0.9 * room),), 0xFF, dtype=torch.uint8)
    memory.call("pool_wake", pool)
    memory.use(pool)
    return {"result": training.steps(HALF).result(), "backed_while_asleep": len(backed), **memory.figures()}


def in_a_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    runs = {"without": in_a_fork(without_repage), "roomy": in_a_fork(on_repage)}
    peak = runs["roomy"]["peak_live_bytes"]
    runs["tight"] = in_a_fork(on_repage, 1.15 * peak, "slack:0%,validate:on")
    runs["spill"] = in_a_fork(on_repage, 0.6 * peak, "spill:1GiB,headroom:0")
    runs["sleep"] = in_a_fork(with_a_sleep, 1.15 * peak)
    print(json.dumps(runs))
