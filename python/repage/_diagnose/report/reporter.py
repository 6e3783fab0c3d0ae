"""Writes `repage run`'s --summary and --report for this process, and the answer of --simulate.

How the process meets a signal is the program's business. So that a killed job still leaves a report, a
thread rewrites the page while the job runs.
"""

import contextlib
import datetime
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Protocol

from repage._diagnose.report import endings, files, fit, page, paging, summary, threads
from repage._diagnose.report.run import Device, Run

# The pause between two pages grows with the job's age, which spares a file system that many ranks share.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_OVER_AGE = 0.1, 10.0, 0.05
_SHARE_OF_TIME = 0.02  # the most for which making pages may hold the GIL


class Source(Protocol):
    """PyTorch's adapter, or the pools of other libraries. No method may disturb a capture."""

    def stats(self) -> Mapping[int, Mapping[str, int]]:
        """By device, for those that were asked for memory. They cover the device, whoever asked."""

    def device(self, index: int, stats: Mapping[str, int]) -> Device:
        """With the holders that this source knows of."""

    def paging(self, index: int) -> Mapping[str, int]:
        """As `repage.paging_stats()`. Only PyTorch's tensors are paged, so it is empty for the others."""

    def error(self) -> tuple[str, bool]:
        """The latest out-of-memory error, if any, and whether it was shown."""


@functools.cache
def of_this_process() -> "Reporter":
    reporter = Reporter(os.environ)
    endings.call_at_exit(reporter.finish)
    return reporter


class Reporter:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._summary = files.SUMMARY_VARIABLE in environment
        self._simulated_job = environment.get(files.FIT_VARIABLE)
        self._destination = files.requested(environment)
        self._sources: list[Source] = []
        self.writes_a_page = self._destination is not None
        self.needs_holders = self.writes_a_page or self._simulated_job is not None
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler that shows an error may interrupt a write
        self._file = files.PageFile(self._destination) if self._destination else None
        self._said: set[str] = set()
        self._has_a_thread = threading.Lock()
        self.finished = threading.Event()

    def add(self, source: Source, first: bool = False) -> None:
        """Of the sources that saw a device's peak, the first gives its chart."""
        self._sources.insert(0 if first else len(self._sources), source)

    def keep_updating(self) -> None:
        if self._has_a_thread.acquire(blocking=False):
            threads.start_hidden(self._update_until_finished)

    def _update_until_finished(self) -> None:
        born, pause = time.monotonic(), _SHORTEST_PAUSE
        shown: Mapping[int, Mapping[str, int]] = {}
        while not self.finished.wait(pause):
            before = time.thread_time()
            with self._writing():
                if not self.finished.is_set() and (used := self._used()) != shown:
                    self.update()
                    shown = used
            pause = min(max((time.monotonic() - born) * _PAUSE_OVER_AGE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            pause = max(pause, (time.thread_time() - before) / _SHARE_OF_TIME)

    def update(self) -> None:
        with self._writing():
            if self._file and (used := self._used()):
                self._file.write(page.render(self._run(used)))

    def finish(self) -> None:
        with self._writing():
            self.finished.set()
            used = self._used()
            if self._summary:
                for index, stats in used.items():
                    lines = [summary.describe(stats), *paging.describe(self._paging(index))]
                    self._say(f"{_name(index)}: " + "\n  ".join(lines))
            if self._simulated_job is not None:
                self._say_whether_it_fits(used)
            if self._file and used:
                self._say(f"wrote {self._file.write(page.render(self._run(used)))}")

    def _say_whether_it_fits(self, used: Mapping[int, Mapping[str, int]]) -> None:
        for index, stats in used.items():
            lines = fit.describe(self._device(index, stats), endings.uncaught_errors())
            self._say(f"simulated {_name(index)}: " + "\n  ".join(lines))
        if not used and self._simulated_job == str(os.getpid()):
            self._say(f"{_program()} itself put nothing on the simulated GPU.")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """One writer at a time, and no error of its own reaches the program."""
        with self._lock:
            try:
                yield
            except Exception as problem:
                self._say(f"cannot write the report: {problem}")

    def _say(self, line: str) -> None:
        """Not through sys.stderr, which the program may have replaced or closed."""
        if line not in self._said:
            self._said.add(line)
            with contextlib.suppress(OSError):
                os.write(2, f"repage: {line}\n".encode(errors="backslashreplace"))

    def _paging(self, index: int) -> Mapping[str, int]:
        return {name: value for source in self._sources for name, value in source.paging(index).items()}

    def _used(self) -> Mapping[int, Mapping[str, int]]:
        used = {index: stats for source in self._sources for index, stats in source.stats().items()}
        return dict(sorted(used.items()))

    def _run(self, used: Mapping[int, Mapping[str, int]]) -> Run:
        error, shown = max((source.error() for source in self._sources), key=lambda it: (it[1], bool(it[0])))
        return Run(
            program=_program(),
            rank=files.rank(os.environ),
            written=datetime.datetime.now().astimezone(),
            finished=self.finished.is_set(),
            error=error,
            error_was_shown=shown,
            devices=[self._device(index, stats) for index, stats in used.items()],
            simulated=self._simulated_job is not None,
        )

    def _device(self, index: int, stats: Mapping[str, int]) -> Device:
        views = [source.device(index, stats) for source in self._sources if index in source.stats()]
        fullest = max(views, key=lambda view: max((level.live for level in view.levels), default=-1))
        return fullest._replace(
            at_peak=[held for view in views for held in view.at_peak], paging=self._paging(index)
        )


def _program() -> str:
    return os.path.basename(sys.argv[0]) if sys.argv[0] not in ("", "-c") else "python"


def _name(device: int) -> str:
    return f"rank {os.environ['RANK']}, GPU {device}" if "RANK" in os.environ else f"GPU {device}"
