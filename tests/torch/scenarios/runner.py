"""Runs every public function of some modules, each in a process of its own.

The processes are forked after `import torch` and before CUDA starts, so a fresh allocator costs little.
"""

import importlib
import inspect
import json
import os
import sys
from pathlib import Path

from repage._check.forks import Skip, in_a_fork

__all__ = ["Skip", "in_a_fork", "main", "standard_error"]


def main(module_names):
    """Writes {"module.function": its outcome} to the first argument."""
    output, *chosen = sys.argv[1:]
    results = {}
    for module in map(importlib.import_module, module_names):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            title = f"{module.__name__}.{name}"
            is_scenario = function.__module__ == module.__name__ and not name.startswith("_")
            if is_scenario and (not chosen or {title, name, module.__name__} & set(chosen)):
                results[title] = in_a_fork(function)
    Path(output).write_text(json.dumps(results, indent=1))


def standard_error():
    """All that this scenario has printed there so far."""
    sys.stderr.flush()
    return os.pread(2, 1 << 20, 0).decode()
