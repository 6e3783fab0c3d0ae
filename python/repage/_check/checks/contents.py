"""Every byte survives spill, and sleep and wake, also under a captured graph."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import repage
from repage._check.checks.support.common import MIB, install, needs_host_pages, scribble
from repage._check.checks.support.rehearsal import (
    sized,
)
from repage._check.checks.support.tensors import block, capture_copy, failure, holds, pattern, replays

UNIT = sized(16 * MIB, MIB)
CARD = 64 * UNIT
ODD = 4104  # so that blocks begin and end inside pages


def _filled(units: int, seed: int) -> torch.Tensor:
    return pattern(units * UNIT + ODD, seed).cuda()


def across_spill() -> dict[str, Any]:
    needs_host_pages()
    install(CARD, "spill:16GiB")
    tensors = {seed: _filled(units, seed) for seed, units in enumerate([0, 20, 3, 26, 30, 0, 7])}
    spilled = repage.stats()["spilled_bytes"]
    assert spilled >= 22 * UNIT and all(holds(it, seed) for seed, it in tensors.items())
    del tensors[1]
    tensors[4] = tensors[4].clone()  # from host pages to a mixture
    assert all(holds(it, seed) for seed, it in tensors.items())
    tensors.clear()
    after = _filled(50, 9)
    assert holds(after, 9) and repage.stats()["spilled_bytes"] == 0
    return {"spilled_bytes": spilled}


def across_spill_under_a_graph() -> None:
    needs_host_pages()
    install(CARD, "spill:16GiB")
    filler, source = _filled(54, 1), _filled(16, 2)
    before = repage.stats()["spilled_bytes"]
    graph, result = capture_copy(source)
    assert 0 < before < repage.stats()["spilled_bytes"]
    assert replays(graph, source, result, 3) and holds(filler, 1)
    del filler
    scribble(50 * UNIT)
    assert replays(graph, source, result, 4)


def across_sleep_and_wake() -> dict[str, Any]:
    install(CARD)
    with repage.region("weights"):
        tensors = [_filled(units, seed) for seed, units in enumerate([0, 24, 0, 3, 17])]
    awake, figures = _filled(2, 9), {"bytes": sum(it.numel() for it in tensors)}
    for _ in range(2):
        free = torch.cuda.mem_get_info()[0]
        repage.sleep("weights")
        figures["bytes_given_back"] = torch.cuda.mem_get_info()[0] - free
        assert figures["bytes_given_back"] >= 0.9 * figures["bytes"], figures
        scribble(54 * UNIT)
        repage.wake("weights")
        assert all(holds(it, seed) for seed, it in enumerate(tensors)) and holds(awake, 9)
    return figures


def speed_of_sleep_and_wake() -> dict[str, Any]:
    """In gigabytes a second, beside a plain copy. Only the first sleep has to create host pages."""
    install()
    with repage.region("weights"):
        tensors = [_filled(8, seed) for seed in range(32)]
    size, sleeps, wakes = sum(it.nbytes for it in tensors), [], []
    for _ in range(4):
        sleeps.append(size / _milliseconds(lambda: repage.sleep("weights")) / 1e6)
        torch.cuda.empty_cache()
        wakes.append(size / _milliseconds(lambda: repage.wake("weights")) / 1e6)
        torch.cuda.empty_cache()
    assert all(holds(it, seed) for seed, it in enumerate(tensors))
    pinned = torch.empty_like(tensors[0], device="cpu", pin_memory=True)
    return {
        "bytes": size,
        "sleep_host_bytes": repage.stats()["sleep_host_bytes"],
        "first_sleep": sleeps[0],
        "later_sleeps": statistics.median(sleeps[1:]),
        "first_wake": wakes[0],
        "later_wakes": statistics.median(wakes[1:]),
        "copy_to_host": _speed_of_copy(pinned, tensors[0]),
        "copy_to_device": _speed_of_copy(tensors[0], pinned),
    }


def across_a_wake_that_fails() -> None:
    install(CARD)
    with repage.region("weights"):
        weights = _filled(40, 1)
    repage.sleep("weights")
    obstacle = _filled(40, 2)
    assert failure(lambda: repage.wake("weights"), "CUDA out of memory") == ["OutOfMemoryError", True]
    assert holds(obstacle, 2)
    del obstacle
    repage.wake("weights")
    assert holds(weights, 1)


def across_sleep_under_a_graph() -> None:
    install(CARD)
    with repage.region("model"):
        source = _filled(12, 1)
        graph, result = capture_copy(source)
    graph.replay()
    for seed, discard in [(1, False), (2, True)]:
        repage.sleep("model", discard)
        scribble(54 * UNIT)
        repage.wake("model")
        assert discard or (holds(source, seed) and holds(result, seed))
        assert replays(graph, source, result, seed + 1)


def bandwidth_of_host_pages() -> dict[str, Any]:
    """Of a copy, in gigabytes a second."""
    needs_host_pages()
    install(CARD, "spill:16GiB")
    source, target, _filler, spilled = _filled(16, 1), _filled(16, 2), block(32 * UNIT), _filled(16, 3)
    assert repage.stats()["spilled_bytes"] >= spilled.numel() - 2 * MIB
    figures = {
        "device_to_device": _speed_of_copy(target, source),
        "write": _speed_of_copy(spilled, source),
        "read": _speed_of_copy(target, spilled),
    }
    assert holds(target, 1)
    return figures


def _speed_of_copy(target: torch.Tensor, source: torch.Tensor) -> float:
    return source.nbytes / min(_milliseconds(lambda: target.copy_(source)) for _ in range(3)) / 1e6


def _milliseconds(action: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000
