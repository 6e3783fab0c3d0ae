"""traffic.py [PROGRAM...]: how many bytes kernels touch on host pages, for each byte that does not fit.

Run it in a checkout after scripts/setup, with PYTHONPATH=python. It prints a Markdown table of simulated
figures, and fails if a program misses the target, other than the two known to. docs/spill.md explains them.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).resolve().parents[2]
sys.path += [str(TOP / "examples/reports"), str(TOP / "bench")]

from reports import GIB, REPORTS  # noqa: E402

import repage  # noqa: E402
from repage import _simulator  # noqa: E402
from repage_bench import devices  # noqa: E402

TARGET = 4
SHORT = (0.1, 0.3)
TRAINING = ("plain", "accumulation", "checkpointing", "growing")
KNOWN_TO_MISS = ("growing", "protenix")
Program = Callable[[], Iterator[str]]


class Step(NamedTuple):
    peak: int
    traffic: int


def main() -> int:
    names = sys.argv[1:] or [*TRAINING, *REPORTS]
    if unknown := [name for name in names if name not in (*TRAINING, *REPORTS)]:
        sys.exit(f"There is no program {unknown[0]!r}; choose from {', '.join([*TRAINING, *REPORTS])}.")
    if "CUDA_SIM_CAPACITY" not in os.environ:
        settings = {"REPAGE_CONF": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # no import may start CUDA
        os.execve(sys.executable, sys.orig_argv, devices.SIMULATED.environment() | settings)
    import torch._dynamo  # noqa: F401 (optimizers import it, which is slow: do that once, before forking)

    print("| Program | Card, GiB | Overflow, GiB | State never moves | State spills first |")
    print("|---|---|---|---|---|")
    missed = []
    for name in names:
        ratio = _report(name) if name in REPORTS else max(_training(name, fused) for fused in (True, False))
        if ratio > TARGET:
            missed.append(name)
    print(f"\nOver the target of {TARGET} times the overflow: {', '.join(missed) or 'none'}.")
    return int(any(name not in KNOWN_TO_MISS for name in missed))


def _training(name: str, fused: bool) -> float:
    import training

    program = functools.partial(getattr(training, name), fused)
    peak = _measure(program, 80 * GIB, counted=0)[-1].peak
    title = f"{name}, {'fused' if fused else 'foreach'} AdamW"
    return max(_row(f"{title}, {it:.0%} short", program, int(peak * (1 - it)), counted=1) for it in SHORT)


def _report(name: str) -> float:
    """On the report's own card. Its steps differ, so all are counted but the first, which makes the state."""
    import programs

    report = REPORTS[name]
    steps = len(_measure(getattr(programs, name), 200 * GIB, counted=0))
    return _row(report.title, getattr(programs, name), report.card, steps - 1, report.outside)


def _row(title: str, program: Program, card: int, counted: int, outside: int = 0) -> float:
    """Prints the figures of the last `counted` steps, and returns the last of them."""
    cells, ratio = [], 0.0
    for state_first in (False, True):
        steps = _measure(program, card, counted, outside, state_first)[-counted:]
        overflow = sum(max(step.peak - (card - outside), 0) for step in steps)
        traffic = sum(step.traffic for step in steps)
        ratio = traffic / overflow if overflow else 0
        cells.append(f"{ratio:.2f}" if overflow else f"{traffic / GIB:.1f} GiB")
    print(f"| {title} | {card / GIB:.1f} | {overflow / GIB:.1f} | {' | '.join(cells)} |", flush=True)
    return ratio


def _measure(
    program: Program, card: int, counted: int, outside: int = 0, state_first: bool = True
) -> list[Step]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_run, program, card, counted, outside, state_first).result()


def _run(program: Program, card: int, counted: int, outside: int, state_first: bool) -> list[Step]:
    import counting
    import torch

    from repage._spill import optimizers

    _simulator.replace_card(card)
    _simulator.set_schedule("late")
    warnings.simplefilter("ignore")
    if not state_first:
        optimizers.watch = lambda: None
    repage.install()
    repage.configure("spill:64GiB")
    torch.cuda.init()
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(outside))
    names, steps = program(), []
    more = next(names)
    while more:
        torch.cuda.reset_peak_memory_stats()
        with counting.HostTraffic() if counted else contextlib.nullcontext() as traffic:
            more = next(names, "")
        steps.append(Step(torch.cuda.max_memory_allocated(), traffic.bytes if traffic else 0))
    return steps


if __name__ == "__main__":
    sys.exit(main())
