"""Which programs run, on which cards and beside which peers, and what Repage is meant to reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from repage_bench import progress
from repage_bench.paging import reported
from repage_bench.paging.runs import Run, Runner
from repage_bench.replay import Figures
from repage_bench.tables import size

CARDS = (0.9, 0.7, 0.5)
REPAGE = "repage"
PEERS = {
    "prefill": ("accelerate",),
    "weight_heavy": (),  # it has checkpointing already, and `cpu_offload` is for inference
    "activation_heavy": ("checkpointing", "save_on_cpu"),
    "state_heavy": ("checkpointing", "save_on_cpu"),
    "decode": ("accelerate",),
}
# These run only when named. The rest need what the benchmark lacks: a model of convolutions, or a clock for
# steps that end on other streams.
OTHER_PROGRAMS = (
    "fold_eval",
    "fold_train",
    "full_card",
    "generate",
    "llm_decode",
    "llm_finetune",
    "llm_fixed",
    "moe",
    "pegasus",
)
CONTESTANTS = (REPAGE, "accelerate", "checkpointing", "save_on_cpu")

# Step time over that with room, on each of CARDS.
_TARGETS = {
    "prefill": (1.05, 1.05, 1.1),
    "weight_heavy": (1.05, 1.1, 1.25),
    "activation_heavy": (1.05, 1.3, 1.9),
}
# Bytes a millisecond, on an H100's PCIe 5 x16.
_BUS_ONE_WAY, _BUS_BOTH_WAYS = 52e6, 64e6


@dataclass(frozen=True)
class Contest:
    cards: Sequence[float]
    contestants: Sequence[str]
    settings: str  # Repage's on a small card

    def peers(self, program: str) -> list[str]:
        return [it for it in PEERS.get(program, ()) if it in self.contestants]

    def results(self, base: Run, runner: Runner) -> Figures:
        """The run with room is on Repage without spill. Peers have room too, and show how little they use."""
        if base.program in reported.cards():  # a report's steps differ, so only the first is left out
            base = replace(base, steps=None, warm_up=1)
        room = _announced(runner, replace(base, settings=""), "with room")
        peak = room["peak_live_bytes"] if room["completed"] else None
        runs = []
        for card, ratio in self._cards(base.program, peak):
            small = replace(base, settings=self.settings, card=card)
            run = {"contestant": REPAGE, "ratio": ratio, **_announced(runner, small, f"on {size(card)}")}
            runs.append(run | (_bounds(base.program, ratio, room) if ratio else {}))
        for peer in self.peers(base.program):
            runs.append(
                {"contestant": peer, **_announced(runner, replace(base, method=peer), f"with {peer}")}
            )
        for run in runs:
            if run["completed"] and room["completed"]:
                run["slowdown"] = run["step_ms"] / room["step_ms"]
        return {"name": base.program, "room": room, "runs": runs}

    def _cards(self, program: str, peak: int | None) -> list[tuple[int, float | None]]:
        """A report has its own card, so it runs even on a GPU that is too small to show its peak."""
        if REPAGE not in self.contestants:
            return []
        if card := reported.cards().get(program):
            return [(card, card / peak if peak else None)]
        return [(int(ratio * peak), ratio) for ratio in self.cards] if peak else []


def has_a_fault(program: Figures) -> bool:
    """Whether Repage crashed, or ran out of memory with spill. A peer's failure is only a result."""
    ours = [it for it in program["runs"] if it["contestant"] == REPAGE]
    unfinished = [it for it in ours if not it["completed"] and it.get("ending") != "stopped"]
    return bool(unfinished) or program["room"].get("ending") == "failed"


def _announced(runner: Runner, run: Run, where: str) -> Figures:
    figures = runner(run)
    outcome = (
        f"{figures['step_ms']:,.1f} ms" if figures["completed"] else figures.get("ending", "out of memory")
    )
    progress.say(f"  {where}: {outcome}")
    return figures


def _bounds(program: str, ratio: float, room: Figures) -> dict[str, float]:
    """The target, or for decoding the floor that the bus sets, as a multiple of the step with room."""
    shortfall = max(1 - ratio, 0) * room["peak_live_bytes"]
    if program == "state_heavy":
        return {"target": 1 + 2 * shortfall / _BUS_BOTH_WAYS / room["step_ms"]}
    if program == "decode":
        return {"floor": max(shortfall / _BUS_ONE_WAY / room["step_ms"], 1)}
    if program in _TARGETS and ratio in CARDS:
        return {"target": _TARGETS[program][CARDS.index(ratio)]}
    return {}
