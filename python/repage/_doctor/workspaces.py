"""Runs the tests of `repage._doctor.workspace_probe` in a child process, on the simulated device.

The result depends on how torch was built, and not on the GPU. The simulated device gives it on a machine with
no GPU too, takes no memory from a running job, and has a cuDNN that always asks for a workspace.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

from repage import _simulator

_CAPACITY = 1 << 30
# Variables with these prefixes could hide the simulated device, or change what is allocated on it.
_SETTINGS = ("CUBLAS", "CUDA_SIM_", "CUDA_VISIBLE_DEVICES", "NCCL_", "PYTORCH_", "REPAGE_CONF", "TORCH_")


@dataclass(frozen=True)
class Trial:
    recognised: dict[str, bool]  # by library; one that could not be tested is missing
    failure: str  # why it could not


def run_trial() -> Trial:
    if not _simulator.library_path().exists():
        return Trial({}, "this build of Repage has no simulated device")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    done = subprocess.run(
        [sys.executable, "-m", "repage._doctor.workspace_probe"],
        env=environment | _simulator.environment(_CAPACITY),
        capture_output=True,
        text=True,
        errors="replace",
    )
    results = re.findall(r"^(\w+) (recognised|missed)$", done.stdout, re.MULTILINE)
    last_words = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    return Trial({library: result == "recognised" for library, result in results}, last_words)
