"""Starts the process that performs the checks, on the GPU or on the simulated device."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from repage import _simulator
from repage._check import worker

Outcome = dict[str, Any]
"""One of {"figures": what the check returned}, {"skipped": the reason} and {"error": text}.

A rehearsal that had to leave a comparison out has "not_compared" beside its figures.
"""

# Each check chooses its own allocator and settings.
_SETTINGS = ("REPAGE", "REPAGE_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "CUDA_SIM_PRICES")
_OVERRIDES = {
    **worker.OVERRIDES,
    "CUDA_LAUNCH_BLOCKING": "0",  # several checks act while a kernel runs
    "PYTHONOPTIMIZE": "",  # it would remove the assertions
}


def environment(simulated: bool) -> dict[str, str]:
    result = {name: value for name, value in os.environ.items() if name not in _SETTINGS} | _OVERRIDES
    if simulated:
        result.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of real devices
        result |= _simulator.environment(80 << 30, devices=2, data=True, schedule="late")
    return result


def start(rehearsal: bool) -> contextlib.AbstractContextManager[Callable[[str], Outcome]]:
    """Gives a function that performs one check."""
    return worker.start(["repage._check.checks", "rehearsal" if rehearsal else "gpu"], environment(rehearsal))
