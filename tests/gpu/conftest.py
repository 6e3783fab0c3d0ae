"""The GPU checks. Each runs on the GPU, or skips where there is none, and is rehearsed on the simulator.

scripts/gpu-checks runs them without tests/conftest.py, since they may need no package but torch and pytest.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from repage._check import results, session
from repage_bench import devices

ROOT = Path(__file__).resolve().parents[2]
LONGEST_SECONDS = 1800


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU")
    config.addinivalue_line("markers", "rehearsal: a GPU check on the simulated device")


@dataclass(frozen=True)
class Machine:
    """Starts Python children, since this process must not use CUDA."""

    rehearsal: bool

    def python(self, *arguments, simulate=True):
        command = [sys.executable, *map(str, arguments)]
        environment = session.environment(simulated=self.rehearsal and simulate)
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=LONGEST_SECONDS
        )
        if done.returncode != 0:
            pytest.fail(
                f"{command} exited with {done.returncode}.\n{done.stdout}\n{done.stderr}", pytrace=False
            )
        return done.stdout


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("gpu", "rehearsal")],
)
def machine(request):
    if request.param == "gpu" and devices.choose(None).simulated:
        pytest.skip("there is no GPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "PYTHONPATH",
            f"{ROOT}/python:{ROOT}/bench",
            prepend=os.pathsep if os.getenv("PYTHONPATH") else None,
        )
        yield Machine(rehearsal=request.param == "rehearsal")


@pytest.fixture(scope="session")
def figures(machine):
    """What is put in this dict is written to the folder that scripts/gpu-checks was given."""
    collected = {}
    yield collected
    if folder := os.environ.get("GPU_CHECKS_FIGURES"):
        document = results.document(
            results.SIMULATED if machine.rehearsal else results.first_gpu(), collected
        )
        Path(folder, "gpu-checks.json").write_text(json.dumps(document, indent=1) + "\n")
