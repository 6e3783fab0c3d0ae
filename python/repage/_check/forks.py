"""Runs a function in a fork, which is a cheap way to a fresh allocator so long as CUDA has not started."""

import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import IO, Any, NoReturn

LONGEST_SECONDS = 300
_SECONDS_TO_REPORT = 10


class Skip(Exception):
    """This machine or this torch lacks what the function needs. The message starts with "needs"."""


def in_a_fork(function: Callable[..., Any], seconds: float = LONGEST_SECONDS) -> dict[str, Any]:
    """The outcome: {"value": its result}, {"skipped": the reason} or {"error": text}.

    After so many seconds, unless they are 0, the fork is ended, and its error has "stopped" beside it.
    """
    if left := signal.getitimer(signal.ITIMER_REAL)[0]:
        seconds = min(seconds, max(left / 2, left - _SECONDS_TO_REPORT))  # the fork that hangs must end first
    with tempfile.TemporaryFile("w+") as outcome, tempfile.TemporaryFile("w+", errors="replace") as printed:
        child = os.fork()
        if child == 0:
            _run(function, seconds, outcome, printed)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcome.seek(0)
        printed.seek(0)
        if status == -signal.SIGALRM:
            return {"error": f"{printed.read()}It was stopped after {seconds:.3g} s.", "stopped": True}
        return {"error": printed.read() + _ending(status)} if status else json.load(outcome)


def _ending(status: int) -> str:
    if status < 0:
        return f"It died of signal {-status} ({signal.strsignal(-status)})."
    return f"It exited with {status}."


def _outcome_of(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return {"value": function()}
    except Skip as reason:
        return {"skipped": str(reason)}


def _run(function: Callable[..., Any], seconds: float, outcome: IO[str], printed: IO[str]) -> NoReturn:
    status = 1
    try:
        os.dup2(printed.fileno(), 2)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        json.dump(_outcome_of(function), outcome)
        outcome.flush()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)
