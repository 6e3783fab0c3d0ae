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

from repage import _simulator
from repage_bench import devices

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
LONGEST_SECONDS = 1800
FOLDERS = [ROOT / "python", ROOT / "bench"]


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU")
    config.addinivalue_line("markers", "rehearsal: a GPU check on the simulated device")


@dataclass(frozen=True)
class Machine:
    """Starts Python children, since this process must not use CUDA."""

    name: str
    rehearsal: bool

    def environment(self, simulate=True):
        settings = ("REPAGE_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
        result = {name: value for name, value in os.environ.items() if name not in settings}
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, FOLDERS), result.get("PYTHONPATH")]))
        result["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import could start CUDA before a fork
        result |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO"}  # Transformers must download nothing
        if self.rehearsal and simulate:
            result |= _simulator.environment(4 << 30, devices=2, data=True, schedule="late")
        return result

    def python(self, *arguments, simulate=True):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.environment(simulate), capture_output=True, text=True, timeout=LONGEST_SECONDS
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
    if request.param == "rehearsal":
        return Machine(devices.SIMULATED.name, rehearsal=True)
    device = devices.choose(None)
    if device.simulated:
        pytest.skip("there is no GPU")
    return Machine(device.name, rehearsal=False)


@pytest.fixture(scope="session")
def figures(machine):
    """What is put in this dict is written to the folder that scripts/gpu-checks was given."""
    collected = {}
    yield collected
    if folder := os.environ.get("GPU_CHECKS_FIGURES"):
        document = {"format": "repage-gpu-checks", "version": 1, "device": machine.name}
        document |= {"simulated": machine.rehearsal, "checks": collected}
        Path(folder, "gpu-checks.json").write_text(json.dumps(document, indent=1) + "\n")
