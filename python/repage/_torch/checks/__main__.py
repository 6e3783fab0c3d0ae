"""python -m repage._torch.checks gpu|rehearsal FD: performs the checks that are named on standard input.

It answers each with a line of JSON on the file descriptor. Each check runs in a fork of this process, which
has imported torch and never starts CUDA. `repage._check.session` is the other end.
"""

import functools
import importlib
import json
import os
import sys
from typing import Any

import torch._dynamo  # noqa: F401 (optimizers import it, which is slow)

from repage._check import stacks
from repage._torch.checks.support import rehearsal


def run(name: str) -> Any:
    answers.close()  # or a process that the check leaves behind would hide this one's end
    os.dup2(2, 1)  # what it prints belongs to its error, if it fails
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)()


stacks.print_when_killed()
with open(int(sys.argv[2]), "w") as answers:
    for line in sys.stdin:
        outcome = rehearsal.perform(functools.partial(run, line.strip()))
        if "value" in outcome:
            outcome["figures"] = outcome.pop("value")
        print(json.dumps(outcome), file=answers, flush=True)
