"""What the checks share. A check starts in a process that has neither installed Repage nor started CUDA."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

import repage
from repage import _simulator
from repage._check import forks
from repage._check.checks.support.driver import Driver
from repage._check.checks.support.rehearsal import REHEARSAL
from repage._check.forks import Skip

MIB = 1 << 20
LONG_KERNEL_CYCLES = 400_000_000  # about a fifth of a second


def in_a_fork(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs on a fresh allocator. The caller must not have started CUDA."""
    outcome = forks.in_a_fork(functools.partial(function, *arguments))
    assert "error" not in outcome, outcome["error"]
    if "skipped" in outcome:
        raise Skip(outcome["skipped"])
    return outcome["value"]


def install(limit: float | None = None, settings: str = "") -> None:
    repage.install()
    repage.configure(settings)
    if limit:
        repage.configure(f"limit:{int(limit)}")


def be_deterministic() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)


def peak_live() -> int:
    """As Repage counts it, whichever allocator is in use."""
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.peak"] + 512 * stats["allocation.all.peak"]


def needs_host_pages() -> None:
    """Call it before CUDA starts."""
    if not in_a_fork(lambda: Driver().host_pages_work()):
        raise Skip("needs a driver with host pages")


def scribble(size: float) -> None:
    """Takes `size` bytes of the device in one block, and overwrites them with NaNs."""
    torch.full((int(size),), 0xFF, dtype=torch.uint8, device="cuda")


def outlasts_a_kernel(action: Callable[[], Any], stream: torch.cuda.Stream) -> bool:
    """Starts a long kernel on the stream, and says whether it has ended when `action` returns."""
    if REHEARSAL:
        _simulator.set_schedule("manual")  # so that nothing but a wait finishes the kernel
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
    assert not stream.query(), "the kernel was too short to tell"
    action()
    return stream.query()
