"""python -m repage_bench.step_time_worker PROGRAM...: times the runs that step_time.py asks for.

Importing torch and Transformers takes longer than most runs, so it is done once, and each run is a fork.
"""

import itertools
import math
import sys
import time
import warnings
from typing import Any

import torch
import torch._dynamo  # optimizers import it, which is slow

import repage
from repage._check import forks, worker
from repage_bench import ballast, live_child, programs

# The first steps load kernels and create the optimizer's state.
WARM_UP_STEPS = 2
_OWN_COUNTS = ("driver_calls", "driver_nanoseconds", "moved_bytes", "device_waits")


def answer(request: dict[str, Any]) -> dict[str, Any]:
    seconds = request.pop("seconds")
    outcome = forks.in_a_fork(lambda: _measure(**request), seconds)
    if "value" in outcome:
        return outcome["value"]
    ending = "stopped" if outcome.get("stopped") else "failed"
    return {"completed": False, "ending": ending, "card_bytes": request["card"], "error": outcome["error"]}


def _measure(
    program: str, steps: int, seed: int, settings: str | None, card: int | None, below_peak: bool
) -> dict[str, Any]:
    """`settings` are Repage's, or None for PyTorch's allocator."""
    on_repage, warm_up = settings is not None, min(WARM_UP_STEPS, steps - 1)
    if settings is not None:
        repage.install()
        repage.configure(settings)
    torch.manual_seed(seed)
    figures: dict[str, Any] = {"steps_done": 0, "card_bytes": card or torch.cuda.mem_get_info()[1]}
    with live_child.noting_the_outcome(figures, on_repage):
        # CUDA loads kernels into memory of its own, which is not what the card is meant to be short of. So
        # the card shrinks after the warm-up, unless the program must find it too small from the start.
        if card and below_peak:
            ballast.load_libraries()
            figures["card_bytes"] = ballast.leave_only(card)
        start = time.perf_counter()
        running = programs.start(program, seed)
        for _ in itertools.islice(running, warm_up):
            figures["steps_done"] += 1
        torch.cuda.synchronize()
        figures["warm_up_ms"] = (time.perf_counter() - start) * 1000
        if card and not below_peak:
            figures["card_bytes"] = ballast.leave_only(card)
        before = repage.stats() if on_repage else {}
        _time_steps(running, steps - warm_up, figures)
        if on_repage:
            figures["after_warm_up"] = {key: repage.stats()[key] - before[key] for key in _OWN_COUNTS}
    return figures


def _time_steps(running: programs.Steps, steps: int, figures: dict[str, Any]) -> None:
    """The host may run ahead of the device between the two ends, as in training. Events time each step."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    marks[0].record()
    for mark in marks[1:]:
        value = next(running)
        mark.record()
        figures["steps_done"] += 1
    torch.cuda.synchronize()
    figures["step_ms"] = (time.perf_counter() - start) * 1000 / steps
    figures["each_step_ms"] = [begin.elapsed_time(end) for begin, end in itertools.pairwise(marks)]
    figures["last_value"] = value if value is None or math.isfinite(value) else str(value)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    programs.import_ahead(sys.argv[1:-1])
    worker.serve(answer)
