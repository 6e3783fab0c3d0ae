"""Which file each process of a job writes its report to."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from repage._faults import Fault

_VARIABLE = "_REPAGE_REPORT"
# A launcher's variables for a rank and for the number of ranks. Lightning sets only the second pair.
_RANKS = {
    "RANK": "WORLD_SIZE",
    "LOCAL_RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}


class Destination(NamedTuple):
    job: str  # differs from one `repage run` to the next
    path: Path


def request(name: str) -> dict[str, str]:
    """The variables that make a job write its report there. Mistakes are found now, not when the job ends."""
    path = Path(os.path.expanduser(name)).absolute()
    if path.suffix.lower() not in (".html", ".htm"):  # `--report train.py` must not overwrite the script
        raise Fault(f"--report takes the name of a page, such as run.html, not {name!r}.")
    if path.is_dir():
        raise Fault(f"The report cannot be written to {name!r}, which is a folder.")
    if not path.parent.is_dir():
        raise Fault(f"The report cannot be written: there is no folder {str(path.parent)!r}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise Fault(f"The report cannot be written to {name!r}: permission denied.")
    return {_VARIABLE: f"{os.urandom(8).hex()}:{path}"}


def requested(environment: Mapping[str, str]) -> Destination | None:
    job, _, path = environment.get(_VARIABLE, "").partition(":")
    return Destination(job, Path(path)) if path else None


def rank(environment: Mapping[str, str]) -> int | None:
    """None unless the job has several ranks."""
    for own, count in _RANKS.items():
        if environment.get(own, "").isdecimal() and environment.get(count, "1") != "1":
            return int(environment[own])
    return None


def write(destination: Destination, page: str) -> Path:
    """Writes run.html, or run.rank3.html. If another process of the job has that, it is run.pid4711.html."""
    path = destination.path
    if (number := rank(os.environ)) is not None:
        path = path.with_stem(f"{path.stem}.rank{number}")
    if not _write_unless_taken(path, destination.job, page):
        path = path.with_stem(f"{path.stem}.pid{os.getpid()}")
        _write_unless_taken(path, destination.job, page)
    return path


def _write_unless_taken(path: Path, job: str, page: str) -> bool:
    of_this_job = f"<!-- repage run {job}, process ".encode()
    signature = of_this_job + f"{os.getpid()} -->\n".encode()
    with open(path, "a+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.seek(0)
        first_line = file.readline(len(signature))
        if first_line.startswith(of_this_job) and first_line != signature:
            return False
        file.truncate(0)
        file.write(signature + page.encode(errors="backslashreplace"))
    return True
