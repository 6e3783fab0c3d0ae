"""python tests/torch/check_simulated.py NAME... runs checks from simulated/, and fails if any does.

It is test_simulated.py for an environment that has only torch, pytest and Repage.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from repage import _simulator

CHECKS = Path(__file__).with_name("simulated")


def failures(names):
    device = _simulator.environment(1 << 30, devices=2, data=True, schedule="late")
    environment = os.environ | device | {"REPAGE_CONF": "validate:on"}
    with tempfile.NamedTemporaryFile("r") as output:
        subprocess.run([sys.executable, CHECKS, output.name, *names], env=environment, check=True)
        outcomes = json.load(output)
    if not outcomes:
        sys.exit("No check has such a name.")
    return [f"{name}:\n{outcome['error']}" for name, outcome in outcomes.items() if "error" in outcome]


if __name__ == "__main__":
    sys.exit("\n".join(failures(sys.argv[1:])) or 0)
