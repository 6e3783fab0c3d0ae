"""Starts a job so that every Python process in it calls a hook when it has imported torch."""

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from repage import _paths
from repage._faults import Fault

_STARTUP = str(_paths.PACKAGE / "_launch" / "startup")
# A launcher for several nodes, such as DeepSpeed's, passes on PYTHONPATH and drops these variables. So they
# also travel in an entry of PYTHONPATH that names no folder, from which sitecustomize.py restores them. It is
# in hexadecimal, because such launchers put values into shell commands and comma-separated lists.
_CARRIED = ("REPAGE_CONF", "REPAGE_HOOK", "_REPAGE_REPORT", "_REPAGE_SUMMARY")
_CARRIER = os.path.join(_STARTUP, "variables-")
_BYTES_PER_NAME = 100  # a longer part of a path makes Path.exists() raise, in a program that walks PYTHONPATH


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the job's command line, which `command` and `variables` read."""
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("-m", dest="job_kind", action="store_const", const="-m", help="the job is a module")
    kind.add_argument("-c", dest="job_kind", action="store_const", const="-c", help="the job is Python code")
    parser.add_argument("-u", dest="unbuffered", action="store_true", help="do not buffer the job's output")
    parser.add_argument(
        "job",
        nargs=argparse.REMAINDER,
        metavar="JOB",
        help="a Python script, a module, or any program such as torchrun, and then its arguments",
    )


def command(arguments: argparse.Namespace) -> list[str]:
    """The program to execute, and its arguments."""
    job = arguments.job[1:] if arguments.job[:1] == ["--"] else arguments.job
    if not job:
        raise Fault("There is nothing to run.", "name a script, `-m module` or a launcher such as torchrun")
    if arguments.job_kind:
        return [sys.executable, arguments.job_kind, *job]
    if program := _program(job[0]):
        return [program, *job[1:]]
    if not os.path.exists(job[0]):
        raise Fault(f"{job[0]!r} is neither a file nor a program on PATH.")
    return ["bash" if job[0].endswith(".sh") else sys.executable, *job]


def can_run(name: str) -> bool:
    return bool(_program(name)) or os.path.exists(name)


def _program(name: str) -> str | None:
    # The scripts of this Python's environment count even where it has not been activated.
    path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    return None if name.endswith(".py") and os.path.exists(name) else shutil.which(name, path=path)


def variables(arguments: argparse.Namespace) -> dict[str, str]:
    """To add to the job's environment. Unlike Python's own -u, this reaches the ranks under a launcher."""
    return {"PYTHONUNBUFFERED": "1"} if arguments.unbuffered else {}


def environment(
    hook: Callable[[], None] | None = None, base: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """`base`, with what makes each Python call `hook` right after it has imported torch.

    `hook` must be a top-level function in a package. The default one installs Repage.
    """
    result = {name: value for name, value in base.items() if name != "REPAGE_HOOK"}
    result["REPAGE_STARTUP"] = _STARTUP  # read by repage.pth, for a Python whose PYTHONPATH was replaced
    if hook is not None:
        package = sys.modules[hook.__module__.partition(".")[0]].__path__[0]
        result["REPAGE_HOOK"] = f"{hook.__module__}:{hook.__name__}@{os.path.abspath(package)}"
    carried = "\0".join(f"{name}={result[name]}" for name in _CARRIED if result.get(name))
    path = [_STARTUP, _CARRIER + os.fsencode(carried).hex(os.sep, _BYTES_PER_NAME)] if carried else [_STARTUP]
    if base.get("PYTHONPATH"):
        path += (entry for entry in base["PYTHONPATH"].split(os.pathsep) if not entry.startswith(_CARRIER))
    result["PYTHONPATH"] = os.pathsep.join(path)
    return result


def become(job: list[str], job_environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process with the job, which thus keeps its process ID, signals and exit code."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.flush()
    try:
        os.execvpe(job[0], job, job_environment)
    except OSError as error:
        raise Fault(f"{job[0]!r} cannot be run: {error.strerror}.") from None
