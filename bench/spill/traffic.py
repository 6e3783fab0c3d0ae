"""traffic.py [PROGRAM...]: how many bytes kernels touch on host pages, for each byte that does not fit.

Run it in a checkout after scripts/setup, with PYTHONPATH=python. It prints a Markdown table of simulated
figures, which docs/spill.md explains.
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

SHORT = (0.1, 0.3)
TRAINING = ("plain", "accumulation", "checkpointing", "growing")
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
    for name in names:
        if name in REPORTS:
            _report(name)
        else:
            _training(name, fused=True)
            _training(name, fused=False)
    return 0


def _training(name: str, fused: bool) -> None:
    import training

    program = functools.partial(getattr(training, name), fused)
    peak = _measure(program, 80 * GIB, counted=0)[-1].peak
    title = f"{name}, {'fused' if fused else 'foreach'} AdamW"
    for short in SHORT:
        _row(f"{title}, {short:.0%} short", program, int(peak * (1 - short)), counted=1)


def _report(name: str) -> None:
    """On the report's own card. Its steps differ, so all are counted but the first, which makes the state."""
    import programs

    report = REPORTS[name]
    steps = len(_measure(getattr(programs, name), 200 * GIB, counted=0))
    _row(report.title, getattr(programs, name), report.card, steps - 1, report.outside)


def _row(title: str, program: Program, card: int, counted: int, outside: int = 0) -> None:
    """Prints the figures of the last `counted` steps."""
    cells = []
    for state_first in (False, True):
        steps = _measure(program, card, counted, outside, state_first)[-counted:]
        overflow = sum(max(step.peak - (card - outside), 0) for step in steps)
        traffic = sum(step.traffic for step in steps)
        cells.append(f"{traffic / overflow:.2f}" if overflow else f"{traffic / GIB:.1f} GiB")
    print(f"| {title} | {card / GIB:.1f} | {overflow / GIB:.1f} | {' | '.join(cells)} |", flush=True)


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
