"""python tests/gpu/checks gpu|rehearsal: reads names of checks, and answers each with a line of JSON.

Each check runs in a fork of this process, which has imported torch and never starts CUDA.
"""

import functools
import importlib
import json
import os
import sys

import runner
import torch._dynamo  # noqa: F401 (optimizers import it, which is slow)

from repage import _build


def perform(name):
    os.dup2(2, 1)  # standard output carries the answers
    module, function = name.split(".")
    return {"figures": getattr(importlib.import_module(module), function)()}


_build.adapter()
for line in sys.stdin:
    outcome = runner.in_a_fork(functools.partial(perform, line.strip()))
    print(json.dumps(outcome.get("value", outcome)), flush=True)
