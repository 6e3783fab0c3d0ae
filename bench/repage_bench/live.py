"""Runs the real programs, each in a process of its own, since a process keeps its first allocator."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from repage import _build, _toolchain
from repage._faults import Fault
from repage_bench import programs, progress, record, trace_file
from repage_bench.devices import NATIVE, REPAGE, SIMULATED, Allocator, Device
from repage_bench.measure import TIGHT
from repage_bench.replay import Figures
from repage_bench.trace import Trace

_PACKAGES = {"graphs": "torch_geometric", "language": "transformers"}


@dataclass(frozen=True)
class Job:
    program: str
    steps: int
    seed: int


def check_ready(names: Iterable[str]) -> None:
    """Says now what would otherwise stop a run half-way."""
    _toolchain.find_torch()
    for name in names:
        package = _PACKAGES.get(programs.BUILT_IN.get(name, ""))
        if package and importlib.util.find_spec(package) is None:
            raise Fault(f"The program {name} needs {package}.", f"pip install {package}")
    _build.adapter()


def run(job: Job, allocator: Allocator, device: Device, card: int | None = None) -> Figures:
    """A simulated card has just that size. On a GPU, the allocator's memory fraction stands for it."""
    return _run(job, allocator, card, device.environment() if card is None else device.environment(card))


def trace(job: Job) -> Trace:
    """Records the program. No shape in it depends on a result, so the simulated device will do."""
    with tempfile.TemporaryDirectory() as folder:
        figures = _run(job, REPAGE, None, SIMULATED.environment() | record.tap_environment(Path(folder)))
        if not figures["completed"]:
            raise Fault(f"{job.program} could not be recorded: {figures['error']}")
        (part,) = Path(folder).iterdir()
        return trace_file.of_program(part, job.program)


def step_times(job: Job, allocators: list[Allocator], device: Device, repeats: int) -> Figures:
    """Step time and peak memory under each allocator, with room and on a tight card."""
    room = _fastest(job, allocators, device, None, repeats)
    finished = [room[key] for key in (NATIVE.key, *room) if room[key]["completed"]]
    live = finished[0]["peak_live_bytes"] if finished else None
    tight = _fastest(job, allocators, device, int(TIGHT * live), repeats) if live else room
    return {
        "name": job.program,
        "peak_live_bytes": live,
        "allocators": {key: {"room": room[key], "tight": tight[key]} for key in room},
    }


def _fastest(
    job: Job, allocators: list[Allocator], device: Device, card: int | None, repeats: int
) -> dict[str, Figures]:
    runs: dict[str, list[Figures]] = {allocator.key: [] for allocator in allocators}
    for _ in range(repeats):
        for allocator in allocators:
            progress.say(f"  {allocator.label}, {'with room' if card is None else 'on a tight card'}")
            runs[allocator.key].append(run(job, allocator, device, card))
    # A run that failed has no step time, and so outweighs those that did not.
    return {key: min(each, key=lambda figures: figures.get("step_ms", 0)) for key, each in runs.items()}


def _run(job: Job, allocator: Allocator, card: int | None, environment: Mapping[str, str]) -> Figures:
    request = json.dumps({**vars(job), "card": card, "on_repage": allocator is REPAGE})
    with tempfile.NamedTemporaryFile("r") as answer:
        done = subprocess.run(
            [sys.executable, "-m", "repage_bench.live_child", request, answer.name],
            env={**environment, **allocator.environment()},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode != 0:
            cause = "\n".join(done.stderr.splitlines()[-8:])
            raise Fault(f"{job.program} failed on {allocator.label} (exit code {done.returncode}):\n{cause}")
        return json.load(answer)
