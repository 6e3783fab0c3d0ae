"""`repage bench --step-time`: whole programs on each allocator, with room and on smaller cards."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from repage._check import worker
from repage_bench import progress
from repage_bench.devices import NATIVE, REPAGE, Allocator, Device
from repage_bench.live import Job
from repage_bench.measure import TIGHT
from repage_bench.replay import Figures

ROOM = "room"


@dataclass(frozen=True)
class Trial:
    """One program, with room and on a card of each of these multiples of its live peak."""

    job: Job
    cards: Sequence[float] = (TIGHT,)
    settings: Sequence[str] = ()  # Repage runs once more with each
    seconds: float = 0  # after which a run is stopped; 0 is never
    with_peers: bool = True


_WITH_ROOM_ONLY = ("full_card", "generate", "llm_fixed", "moe", "resnet")
_ALSO_TIGHT = (
    "batching_server",
    "fold_eval",
    "fold_train",
    "graph_sage",
    "llm_decode",
    "llm_finetune",
    "pegasus",
    "streams",
)
_TOO_LARGE = ("activation_heavy", "prefill", "state_heavy", "weight_heavy")


def survey(seed: int) -> list[Trial]:
    """The trials behind the step times in docs/reference/benchmarks.md. They need a card of 80 GB."""
    return [
        *(Trial(Job(name, 14, seed), seconds=40) for name in _ALSO_TIGHT),
        *(Trial(Job(name, 14, seed), cards=(), seconds=40) for name in _WITH_ROOM_ONLY),
        *(Trial(Job(name, 6, seed), (0.9, 0.7), ["spill:auto"], 20, with_peers=False) for name in _TOO_LARGE),
    ]


def card_key(ratio: float) -> str:
    """A run's name in the JSON."""
    return "tight" if ratio == TIGHT else f"{ratio:g}"


def card_ratio(key: str) -> float:
    return TIGHT if key == "tight" else float(key)


def has_a_fault(program: Figures) -> bool:
    """Whether a run crashed or raised an error. That of a peer on a smaller card is only a result."""
    return any(
        run.get("ending") == "failed" and (card == ROOM or key.startswith(REPAGE.key))
        for key, runs in program["allocators"].items()
        for card, run in runs.items()
    )


def run(trials: list[Trial], compared: list[Allocator], device: Device, repeats: int) -> Iterator[Figures]:
    """The results of each trial, as soon as it has ended."""
    worker_module = ["repage_bench.step_time_worker", *dict.fromkeys(it.job.program for it in trials)]
    with contextlib.ExitStack() as stack:
        # PyTorch reads its settings as it is imported, so each set of them needs a worker.
        workers = {
            settings: stack.enter_context(
                worker.start(worker_module, device.environment() | it.environment())
            )
            for settings, it in {it.torch_settings: it for it in compared}.items()
        }
        for trial in progress.each(trials, lambda it: f"running {it.job.program} on {device.name}"):
            allocators = [it for it in compared if trial.with_peers or it is REPAGE]
            allocators[1:1] = map(REPAGE.with_settings, trial.settings)
            yield _Runner(trial, workers, repeats).results(allocators)


@dataclass(frozen=True)
class _Runner:
    trial: Trial
    workers: dict[str, Callable[[Any], Any]]
    repeats: int

    def results(self, allocators: list[Allocator]) -> Figures:
        runs = {key: {ROOM: best} for key, best in self._fastest(allocators, None, 0).items()}
        roomy = [runs[key][ROOM] for key in (NATIVE.key, *runs) if key in runs]
        live = next((it["peak_live_bytes"] for it in roomy if it["completed"]), None)
        for ratio in self.trial.cards if live else ():
            # Only Repage can finish below the live peak, by using host memory.
            able = [it for it in allocators if ratio >= 1 or it.is_repage]
            for key, best in self._fastest(able, ratio, live or 0).items():
                runs[key][card_key(ratio)] = best
        return {"name": self.trial.job.program, "peak_live_bytes": live, "allocators": runs}

    def _fastest(self, allocators: list[Allocator], ratio: float | None, live: int) -> dict[str, Figures]:
        runs: dict[str, list[Figures]] = {allocator.key: [] for allocator in allocators}
        for _ in range(self.repeats):
            for allocator in allocators:
                where = "with room" if ratio is None else f"on {ratio:g} times peak live"
                progress.say(f"  {allocator.label}, {where}")
                runs[allocator.key].append(self._run(allocator, ratio, live))
        # A run that failed has no step time, and so outweighs those that did not.
        return {key: min(each, key=lambda figures: figures.get("step_ms", 0)) for key, each in runs.items()}

    def _run(self, allocator: Allocator, ratio: float | None, live: int) -> Figures:
        request = {
            **asdict(self.trial.job),
            "settings": allocator.repage_settings if allocator.is_repage else None,
            "card": None if ratio is None else int(ratio * live),
            "below_peak": ratio is not None and ratio < 1,
            "seconds": self.trial.seconds,
        }
        return self.workers[allocator.torch_settings](request)
