"""python -m repage_bench.paging.worker [accelerate] PROGRAM...: does the runs of `--paging`.

Importing takes longer than most runs, so it is done once, and each run is a fork.
"""

import contextlib
import importlib
import itertools
import math
import sys
import warnings
from typing import Any

import torch
import torch._dynamo  # optimizers import it, which is slow

import repage
from repage import _simulator
from repage._check import forks, worker
from repage_bench import ballast, live_child, programs
from repage_bench.paging import model, peers, probes, reported, trial
from repage_bench.paging.runs import Run
from repage_bench.replay import Figures

_METHODS: dict[str, Any] = {
    "accelerate": peers.accelerate,
    "checkpointing": peers.checkpointing,
    "save_on_cpu": peers.save_on_cpu,
    "trial_of_activations": trial.activations,
    "trial_of_weights": trial.weights,
}


def answer(request: dict[str, Any]) -> Figures:
    run = Run(**request)
    outcome = forks.in_a_fork(lambda: _measure(run), run.seconds)
    if "value" in outcome:
        return outcome["value"]
    ending = "stopped" if outcome.get("stopped") else "failed"
    return {"completed": False, "ending": ending, "card_bytes": run.card, "error": outcome["error"]}


def _measure(run: Run) -> Figures:
    if run.modelled:
        _simulator.set_schedule("timed")
    if run.program in probes.ALL:
        return probes.ALL[run.program]()
    if run.settings is not None:
        repage.install()
        repage.configure(run.settings)
    torch.manual_seed(run.seed)
    ballast.load_libraries()
    figures: Figures = {"card_bytes": run.card and ballast.leave_only(run.card)}
    with (
        live_child.noting_the_outcome(figures, on_repage=run.settings is not None),
        model.Model() if run.modelled else contextlib.nullcontext(),
    ):
        _time_steps(run, figures)
    return figures


def _start(run: Run) -> programs.Steps:
    if run.program in reported.cards():
        return reported.start(run.program)
    if run.method:
        return _METHODS[run.method](run.program, run.seed, *run.method_arguments)
    return programs.start(run.program, run.seed)


def _time_steps(run: Run, figures: Figures) -> None:
    """Nothing waits between steps but the program, so the host may run ahead as it would by itself."""
    marks = [_Mark(run)]
    running = _start(run)
    marks.append(_Mark(run))
    values = []
    for value in itertools.islice(running, run.steps):
        marks.append(_Mark(run))
        values.append(value if value is None or math.isfinite(value) else str(value))
        if run.method and len(values) == 1:  # a peer takes hold of a model that is already on the card
            torch.cuda.reset_peak_memory_stats()
    torch.cuda.synchronize()
    loading, *steps = (end.since(begin) for begin, end in itertools.pairwise(marks))
    warm = steps[run.warm_up :]
    mean = {key: sum(it[key] for it in warm) / len(warm) for key in warm[0]}
    figures.update(load_ms=loading["ms"], first_step_ms=steps[0]["ms"], step_ms=mean.pop("ms"))
    figures.update(warm_step=mean, each_step=steps, values=values)


class _Mark:
    """A moment between steps: an event, and the running totals."""

    def __init__(self, run: Run) -> None:
        self._event = torch.cuda.Event(enable_timing=True)
        self._event.record()
        self._totals = _repages_totals() if run.settings is not None else {}
        if run.modelled:
            self._totals |= _simulators_totals()

    def since(self, earlier: "_Mark") -> dict[str, float]:
        grown = {key: total - earlier._totals.get(key, 0) for key, total in self._totals.items()}
        return {"ms": earlier._event.elapsed_time(self._event), **grown}


def _repages_totals() -> dict[str, float]:
    stats = repage.stats()
    paged = repage.paging_stats()
    return {
        **{key: stats[key] for key in ("driver_calls", "driver_nanoseconds", "device_waits")},
        **{
            key: paged[key]
            for key in ("to_host_bytes", "to_card_bytes", "late_bytes", "unforeseen_bytes", "plans")
        },
    }


def _simulators_totals() -> dict[str, float]:
    clock = _simulator.clock()
    return {
        "computing_ms": clock.computing_us / 1000,
        "host_waiting_ms": clock.waited_us / 1000,
        "driver_ms": _simulator.counters().modelled_us / 1000,
        "copied_to_card_bytes": clock.copied_to_card,
        "copied_to_host_bytes": clock.copied_to_host,
        "read_on_host_bytes": clock.read_on_host,
        "written_on_host_bytes": clock.written_on_host,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = sys.argv[1:-1]
    if "accelerate" in names:
        importlib.import_module("accelerate")
    programs.import_ahead(name for name in names if name != "accelerate" and name not in reported.cards())
    worker.serve(answer)
