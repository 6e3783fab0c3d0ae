"""Each driver call's latency by handle size, beside the cost model of docs/simulator.md."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from repage import _simulator
from repage._torch.checks.support.common import MIB, REHEARSAL, needs_host_pages, outlasts_a_kernel, sized
from repage._torch.checks.support.driver import Driver

MODELLED_US = {"create": 29, "map": 2, "set_access": 38, "unmap": 34, "release": 23}
SIZES_MIB = sized((2, 4, 8, 16, 32, 64, 128, 256, 1024), (2, 64))
REPEATS = sized(15, 3)


def _modelled(call: str, size: int) -> float:
    return MODELLED_US[call] * (1 + (size / MIB - 2) / 64)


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
        for call, times in took.items():
            row = {"call": call, "handle_mib": size // MIB, "modelled_us": _modelled(call, size)}
            rows.append(row | {"median_us": statistics.median(times), "worst_us": max(times)})
    assert rows
    return rows


def device_pages() -> list[dict[str, Any]]:
    rows = _table(SIZES_MIB)
    if REHEARSAL:  # the model here is the simulator's
        driver = Driver()
        _simulator.reset_counters()
        list(_life_of_a_handle(driver, driver.reserve(64 * MIB), 64 * MIB))
        expected = sum(row["modelled_us"] for row in rows if row["handle_mib"] == 64)
        assert abs(_simulator.counters().modelled_us - expected) < 0.01
    return rows


def device_pages_while_a_kernel_runs() -> list[dict[str, Any]]:
    """A call that waits for unrelated work shows as tens of milliseconds. The model counts no such wait."""

    def start_a_kernel() -> None:
        torch.cuda.synchronize()
        torch.cuda._sleep(50_000_000)

    return _table((2, 64), before_each=start_a_kernel)


def calls_that_wait_for_kernels() -> dict[str, bool]:
    """For each call: does it return only after a kernel has ended that never touches the handle?"""
    driver, waited = Driver(), dict.fromkeys(MODELLED_US, False)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        life = _life_of_a_handle(driver, driver.reserve(driver.page), driver.page)
        for call in MODELLED_US:
            waited[call] |= outlasts_a_kernel(life.__next__, stream)
            stream.synchronize()
    return waited


def host_pages() -> list[dict[str, Any]]:
    needs_host_pages()
    return _table(SIZES_MIB[:6], host=True)
