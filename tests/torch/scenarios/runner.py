"""Runs every public function of some modules, each in a process of its own.

The processes are forked after `import torch` and before CUDA starts, so a fresh allocator costs little.
"""

import importlib
import inspect
import json
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

LONGEST_SECONDS = 300


class Skip(Exception):
    """This machine or this torch lacks what the function needs. The message starts with "needs"."""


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


def in_a_fork(function):
    """The outcome: {"value": its result}, {"skipped": the reason} or {"error": text}."""
    with tempfile.TemporaryFile("w+") as outcome, tempfile.TemporaryFile("w+", errors="replace") as printed:
        child = os.fork()
        if child == 0:
            _run(function, outcome, printed)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcome.seek(0)
        printed.seek(0)
        return {"error": f"{printed.read()}\nexit {status}"} if status else json.load(outcome)


def standard_error():
    """All that this scenario has printed there so far."""
    sys.stderr.flush()
    return os.pread(2, 1 << 20, 0).decode()


def _outcome_of(function):
    try:
        return {"value": function()}
    except Skip as reason:
        return {"skipped": str(reason)}


def _run(function, outcome, printed):
    status = 1
    try:
        os.dup2(printed.fileno(), 2)
        signal.alarm(LONGEST_SECONDS)
        json.dump(_outcome_of(function), outcome)
        outcome.flush()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)
