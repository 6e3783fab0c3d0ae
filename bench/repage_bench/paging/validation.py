"""`repage bench --paging --validate`: the model beside what was measured.

All was measured once, on an H100 80GB HBM3 with PCIe 5 x16, driver 580.178.04 and torch 2.11. No figure
here depends on Repage's pager.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from repage._faults import Fault
from repage_bench.devices import GIB
from repage_bench.paging.runs import Run, Runner
from repage_bench.replay import Figures

TOLERANCE = 0.2

# Milliseconds with that operand on host pages.
_KERNELS = {
    "product of 1 rows: weight": 2.390,
    "product of 32 rows: weight": 2.446,
    "product of 512 rows: weight": 4.814,
    "product of 8192 rows: weight": 79.418,
    "product of 8192 rows: input": 59.954,
    "product of 8192 rows: output": 5.275,
    "silu: input": 4.651,
    "softmax: input": 4.656,
    "flash attention: keys": 43.210,
    "index_select: table": 5.297,
    "index_add: table": 41.520,
}
# `training.slowdown_of_spill` at commit 0951fc8: the step with room, and the slowdown on each card.
_SPILL_ROOM_MS = 20.04
_SPILL_SLOWDOWNS = {"0.95": 1.395, "0.85": 2.834, "0.7": 6.164, "0.5": 11.327}


class _Measured(NamedTuple):
    program: str
    peak_gib: float
    step_ms: float
    method: str = ""
    arguments: Sequence[float] = ()


_TRIAL = [
    _Measured("activation_heavy", 29.2, 418),
    _Measured("activation_heavy", 25.5, 422, "trial_of_activations", [0.9]),
    _Measured("activation_heavy", 19.6, 513, "trial_of_activations", [0.7]),
    _Measured("activation_heavy", 13.8, 750, "trial_of_activations", [0.5]),
    _Measured("activation_heavy", 10.0, 552, "checkpointing"),
    _Measured("activation_heavy", 8.6, 2034, "save_on_cpu"),
    _Measured("weight_heavy", 16.1, 416),
    _Measured("weight_heavy", 14.1, 417, "trial_of_weights", [8]),
    _Measured("weight_heavy", 10.8, 425, "trial_of_weights", [16]),
    _Measured("weight_heavy", 7.6, 492, "trial_of_weights", [24]),
    _Measured("prefill", 14.4, 262),
    _Measured("prefill", 12.4, 262, "trial_of_weights", [8]),
    _Measured("prefill", 9.1, 262, "trial_of_weights", [16]),
    _Measured("prefill", 5.9, 262, "trial_of_weights", [24]),
    _Measured("prefill", 7.9, 1239, "accelerate"),
]
PROGRAMS = list(dict.fromkeys(it.program for it in _TRIAL))


def kernels(runner: Runner) -> Iterator[Figures]:
    modelled = _finished(runner, Run("kernels", modelled=True))
    for name, measured in _KERNELS.items():
        yield _row(name, "ms", measured, modelled[name])


def plain_spill(runner: Runner) -> Iterator[Figures]:
    """From a recording of where that commit put each operand, which today's model prices."""
    modelled = _finished(runner, Run("plain_spill", modelled=True))
    yield _row("plain spill with room", "ms", _SPILL_ROOM_MS, modelled["room"])
    for card, measured in _SPILL_SLOWDOWNS.items():
        yield _row(f"plain spill on {card} of the peak", "times", measured, modelled[card] / modelled["room"])


def trial(runner: Runner) -> Iterator[Figures]:
    """On PyTorch's allocator. The third step is the first that is like all later ones."""
    for it in _TRIAL:
        run = Run(it.program, True, steps=3, warm_up=2, method=it.method, method_arguments=it.arguments)
        modelled, name = _finished(runner, run), " ".join(map(str, [it.program, it.method, *it.arguments]))
        peaks = {"measured_peak_gib": it.peak_gib, "modelled_peak_gib": modelled["peak_live_bytes"] / GIB}
        yield _row(name.strip(), "ms", it.step_ms, modelled["step_ms"]) | peaks


PARTS: dict[str, Callable[[Runner], Iterator[Figures]]] = {
    it.__name__: it for it in (kernels, plain_spill, trial)
}


def holds(rows: list[Figures]) -> bool:
    return all(abs(it["error"]) <= TOLERANCE for it in rows)


def _finished(runner: Runner, run: Run) -> Figures:
    if "error" in (figures := runner(run)):
        raise Fault(f"{run.program} could not be modelled:\n{figures['error']}")
    return figures


def _row(name: str, unit: str, measured: float, modelled: float) -> Figures:
    return {
        "name": name,
        "unit": unit,
        "measured": measured,
        "modelled": modelled,
        "error": modelled / measured - 1,
    }
