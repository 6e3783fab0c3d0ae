"""Each driver call's latency by handle size. `repage bench --prices` models driver time with these."""

import ctypes
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from repage._check.checks.support.common import MIB, needs_host_pages, outlasts_a_kernel
from repage._check.checks.support.driver import Driver

CALLS = ("create", "map", "set_access", "unmap", "release")
SIZES_MIB = (2, 4, 8, 16, 32, 64, 128, 256, 1024)
REPEATS = 15


def _summary(times: list[float]) -> dict[str, float]:
    return {"median_us": statistics.median(times), "worst_us": max(times)}


def _life_of_a_handle(driver: Driver, address: int, size: int, host: bool = False) -> Iterator[str]:
    """Each step makes one call, and gives its name."""
    handle = driver.create(size, host)
    yield "create"
    driver.map(address, size, handle)
    yield "map"
    driver.set_access(address, size)
    yield "set_access"
    driver.unmap(address, size)
    yield "unmap"
    driver.release(handle)
    yield "release"


def _table(
    sizes_mib: tuple[int, ...], host: bool = False, before_each: Callable[[], Any] = lambda: None
) -> list[dict[str, Any]]:
    """Times include what ctypes takes to make a call."""
    driver, rows = Driver(), []
    for size in (mib * MIB for mib in sizes_mib if mib * MIB % driver.page == 0):
        address, took = driver.reserve(size), defaultdict(list)
        for _ in range(REPEATS):
            before_each()
            for call in _life_of_a_handle(driver, address, size, host):
                took[call].append(driver.last_call_us)
        rows += [{"call": call, "handle_mib": size // MIB} | _summary(times) for call, times in took.items()]
    assert rows
    return rows


def device_pages() -> list[dict[str, Any]]:
    return _table(SIZES_MIB)


def device_pages_while_a_kernel_runs() -> list[dict[str, Any]]:
    """A call that waits for unrelated work shows as tens of milliseconds. The model counts no such wait."""

    def start_a_kernel() -> None:
        torch.cuda.synchronize()
        torch.cuda._sleep(50_000_000)

    return _table((2, 64), before_each=start_a_kernel)


def calls_that_wait_for_kernels() -> dict[str, bool]:
    """For each call: does it return only after a kernel has ended that never touches the handle?"""
    driver, waited = Driver(), dict.fromkeys(CALLS, False)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        life = _life_of_a_handle(driver, driver.reserve(driver.page), driver.page)
        for call in CALLS:
            waited[call] |= outlasts_a_kernel(life.__next__, stream)
            stream.synchronize()
    return waited


def host_pages() -> list[dict[str, Any]]:
    needs_host_pages()
    return _table(SIZES_MIB[:6], host=True)


def pinned_memory() -> list[dict[str, Any]]:
    """Repage frees a small pinned allocation to wait for the device, and sleep copies to large ones."""
    driver = Driver()

    def allocate_and_free(size: int) -> float:
        address = driver.result("cuMemHostAlloc", size, 0)
        allocating_us = driver.last_call_us
        driver.call("cuMemFreeHost", address)
        return allocating_us + driver.last_call_us

    return [
        {"call": "allocate_and_free", "mib": size // MIB}
        | _summary([allocate_and_free(size) for _ in range(REPEATS)])
        for size in (1, 64 * MIB)
    ]


def memory_query() -> dict[str, float]:
    """cuMemGetInfo."""
    driver, times = Driver(), []
    for _ in range(REPEATS):
        driver.result("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))
        times.append(driver.last_call_us)
    return _summary(times)
