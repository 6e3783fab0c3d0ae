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
from repage_bench import programs, record, trace_file
from repage_bench.devices import REPAGE, SIMULATED, Allocator, Device
from repage_bench.replay import Figures
from repage_bench.trace import Trace


@dataclass(frozen=True)
class Job:
    program: str
    steps: int
    seed: int


def check_ready(names: Iterable[str]) -> None:
    """Says now what would otherwise stop a run half-way."""
    _toolchain.find_torch()
    for name in names:
        package = programs.package_for(name)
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


def _run(job: Job, allocator: Allocator, card: int | None, environment: Mapping[str, str]) -> Figures:
    request = json.dumps(
        {**vars(job), "card": card, "on_repage": allocator.is_repage, "settings": allocator.repage_settings}
    )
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
