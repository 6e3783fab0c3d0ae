"""What `repage run` asks each process of a job to report, and which file each writes its page to."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from repage._faults import Fault

_VARIABLE = "_REPAGE_REPORT"
SUMMARY_VARIABLE = "_REPAGE_SUMMARY"
FIT_VARIABLE = "_REPAGE_FIT"  # --simulate sets it to the ID of the job's first process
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
    if not all(os.access(it, os.W_OK) for it in (path, path.resolve().parent) if it.exists()):
        raise Fault(f"The report cannot be written to {name!r}: permission denied.")
    return {_VARIABLE: f"{os.urandom(8).hex()}:{path}"}


def requested(environment: Mapping[str, str]) -> Destination | None:
    job, _, path = environment.get(_VARIABLE, "").partition(":")
    return Destination(job, Path(path)) if path else None


def asks_for_anything(environment: Mapping[str, str]) -> bool:
    return SUMMARY_VARIABLE in environment or FIT_VARIABLE in environment or bool(requested(environment))


def rank(environment: Mapping[str, str]) -> int | None:
    """None unless the job has several ranks."""
    for own, count in _RANKS.items():
        if environment.get(own, "").isdecimal() and environment.get(count, "1") != "1":
            return int(environment[own])
    return None


class PageFile:
    """This process's page: run.html, or run.rank3.html. If another of the job has that, run.pid4711.html."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._of_this_job = f"<!-- repage run {destination.job}, process ".encode()
        self._signature = self._of_this_job + f"{os.getpid()} -->\n".encode()
        self._path: Path | None = None
        self._rank: int | None = None  # for which that path was chosen

    def write(self, page: str) -> Path:
        """Replaces the page in one step, so that neither a reader nor a kill finds half of it."""
        number = rank(os.environ)
        if self._path is None or number != self._rank:  # a script may set its rank after CUDA has started
            if self._path is not None:
                self._path.unlink(missing_ok=True)
            self._path, self._rank = self._choose_path(number), number
        target = self._path.resolve()
        draft = target.with_name(f".{target.name}.part")
        try:
            draft.write_bytes(self._signature + page.encode(errors="backslashreplace"))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        return self._path

    def _choose_path(self, number: int | None) -> Path:
        path = self._destination.path
        if number is not None:
            path = path.with_stem(f"{path.stem}.rank{number}")
        return path if self._claim(path) else path.with_stem(f"{path.stem}.pid{os.getpid()}")

    def _claim(self, path: Path) -> bool:
        with open(path, "a+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            file.seek(0)
            first_line = file.readline(len(self._signature))
            if first_line.startswith(self._of_this_job):
                return first_line == self._signature
            file.truncate(0)
            file.write(self._signature)
        return True
