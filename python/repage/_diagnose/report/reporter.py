"""Writes `repage run`'s --summary and --report for this process.

How the process meets a signal is the program's business. So that a killed job still leaves a report, a
thread rewrites the page while the job runs.
"""

import _thread
import contextlib
import datetime
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from repage._diagnose import error_note, records
from repage._diagnose.report import endings, files, page
from repage._diagnose.report.run import Device, Run
from repage._torch import adapter
from repage._units import format_bytes

# The pause between two pages grows with the job's age, which spares a file system that many ranks share.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_OVER_AGE = 0.1, 10.0, 0.05
_SHARE_OF_TIME = 0.02  # the most for which making pages may hold the GIL


def start(summary: bool, destination: files.Destination | None) -> None:
    reporter = _Reporter(summary, destination)
    endings.call_at_exit(reporter.finish)
    if destination:
        adapter.call("record_for_report")
        # A launcher kills the other ranks when one fails, and may kill that one before it exits.
        error_note.when_shown.append(reporter.update)
        # Not before CUDA starts: until then the program may fork, and the child needs a thread of its own.
        sys.modules["torch"].cuda._lazy_call(lambda: _start_thread(reporter.keep_updating))


def _start_thread(function: Callable[[], None]) -> None:
    """Unlike threading's, it is hidden from a program that joins all its threads, and takes no signals.

    It inherits its mask and must not set one: under gevent it is a greenlet on the program's own thread.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Reporter:
    def __init__(self, summary: bool, destination: files.Destination | None) -> None:
        self._summary = summary
        self._destination = destination
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler that shows an error may interrupt a write
        self._file = files.PageFile(self._destination) if self._destination else None
        self._said: set[str] = set()
        self._finished = threading.Event()

    def keep_updating(self) -> None:
        born, pause = time.monotonic(), _SHORTEST_PAUSE
        shown: Mapping[int, Mapping[str, int]] = {}
        while not self._finished.wait(pause):
            before = time.thread_time()
            with self._writing():
                if not self._finished.is_set() and (used := adapter.stats_of_used_devices()) != shown:
                    self.update()
                    shown = used
            pause = min(max((time.monotonic() - born) * _PAUSE_OVER_AGE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            pause = max(pause, (time.thread_time() - before) / _SHARE_OF_TIME)

    def update(self) -> None:
        with self._writing():
            if self._file and (used := adapter.stats_of_used_devices()):
                self._file.write(page.render(self._run(used)))

    def finish(self) -> None:
        with self._writing():
            self._finished.set()
            used = adapter.stats_of_used_devices()
            if self._summary:
                self._print_summary(used)
            if self._file and used:
                self._say(f"wrote {self._file.write(page.render(self._run(used)))}")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """One writer at a time, and no error of its own reaches the program."""
        with self._lock:
            try:
                yield
            except Exception as problem:
                self._say(f"cannot write the report: {problem}")

    def _print_summary(self, used: Mapping[int, Mapping[str, int]]) -> None:
        rank = f"rank {os.environ['RANK']}, " if "RANK" in os.environ else ""
        for device, stats in used.items():
            self._say(f"{rank}GPU {device}: {_summary(stats)}")

    def _say(self, line: str) -> None:
        """Not through sys.stderr, which the program may have replaced or closed."""
        if line not in self._said:
            self._said.add(line)
            with contextlib.suppress(OSError):
                os.write(2, f"repage: {line}\n".encode(errors="backslashreplace"))

    def _run(self, used: Mapping[int, Mapping[str, int]]) -> Run:
        cards = {index: sys.modules["torch"].cuda.get_device_properties(index) for index in used}
        return Run(
            program=os.path.basename(sys.argv[0]) if sys.argv[0] not in ("", "-c") else "python",
            rank=files.rank(os.environ),
            written=datetime.datetime.now().astimezone(),
            finished=self._finished.is_set(),
            error=error_note.last_shown or records.find_failure().message,
            error_was_shown=bool(error_note.last_shown),
            devices=[
                Device(
                    it,
                    card.name,
                    card.total_memory,
                    used[it],
                    records.levels(it),
                    records.holders_at_peak(it),
                )
                for it, card in cards.items()
            ],
        )


def _summary(stats: Mapping[str, int]) -> str:
    return (
        f"peak live {format_bytes(stats['peak_live_bytes'])}, "
        f"peak held {format_bytes(stats['peak_held_bytes'])}, "
        f"{stats['moved_pages']} pages moved, "
        f"{stats['driver_nanoseconds'] / 1e6:.1f} ms in the driver, "
        f"{format_bytes(stats['peak_spilled_bytes'])} spilled"
    )
