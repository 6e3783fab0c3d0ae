"""python -m repage._torch.checks gpu|rehearsal: answers each name of a check with a line of JSON.

Each check runs in a fork of this process, which has imported torch and never starts CUDA.
"""

import functools
import importlib
import json
import os
import sys
from typing import Any

import torch._dynamo  # noqa: F401 (optimizers import it, which is slow)

from repage import _build
from repage._check import forks


def perform(name: str) -> dict[str, Any]:
    os.dup2(2, 1)  # standard output carries the answers
    module, function = name.split(".")
    return {"figures": getattr(importlib.import_module(f"{__package__}.{module}"), function)()}


_build.adapter()
for line in sys.stdin:
    outcome = forks.in_a_fork(functools.partial(perform, line.strip()))
    print(json.dumps(outcome.get("value", outcome)), flush=True)
