"""python tests/torch/compare_scenarios.py NAME... runs scenarios under both allocators, and compares them.

It is test_difference.py for an environment that has only torch and Repage. It prints how many scenarios
agree and how many this torch cannot run, and fails if any differs or raises.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from repage import _simulator

SCENARIOS = Path(__file__).with_name("scenarios")


def observe(launcher, names):
    environment = os.environ | _simulator.environment(1 << 30, devices=2, data=True, schedule="late")
    with tempfile.NamedTemporaryFile("r") as output:
        command = [sys.executable, *launcher, SCENARIOS, output.name, *names]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        return json.load(output)


def verdict(pytorch, repage):
    """Takes each allocator's {scenario: outcome}."""
    if not pytorch:
        sys.exit("No scenario has such a name.")
    wrong = {
        name: {"pytorch": outcome, "repage": repage[name]}
        for name, outcome in pytorch.items()
        if "error" in outcome or repage[name] != outcome
    }
    if wrong:
        sys.exit(json.dumps(wrong, indent=1))
    skipped = sum("skipped" in outcome for outcome in pytorch.values())
    return f"{len(pytorch) - skipped} agree, {skipped} skipped"


if __name__ == "__main__":
    print(verdict(observe([], sys.argv[1:]), observe(["-m", "repage", "run"], sys.argv[1:])))
