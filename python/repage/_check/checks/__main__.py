"""python -m repage._check.checks gpu|rehearsal: the worker that `repage._check.session` asks for checks.

Each check runs in a fork of this process, which has imported torch and never starts CUDA.
"""

import functools
import importlib
import os
from typing import Any

import torch._dynamo  # noqa: F401 (optimizers import it, which is slow)

from repage._check import worker
from repage._check.checks.support import rehearsal


def run(name: str) -> Any:
    os.dup2(2, 1)  # what it prints belongs to its error, if it fails
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)()


def perform(name: str) -> dict[str, Any]:
    outcome = rehearsal.perform(functools.partial(run, name))
    return {"figures" if key == "value" else key: value for key, value in outcome.items()}


worker.serve(perform)
