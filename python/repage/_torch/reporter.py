"""Writes `repage run`'s --summary and --report for this process."""

import contextlib
import datetime
import os
import sys
import threading
from collections.abc import Mapping

from repage._report import files, page
from repage._report.run import Device, Run
from repage._torch import adapter, endings, error_note, records
from repage._units import format_bytes


def start(summary: bool, destination: files.Destination | None) -> None:
    reporter = _Reporter(summary, destination)
    endings.call_at_the_end(reporter.write)
    if destination:
        adapter.call("record_for_report")
        # A notebook goes on after the error, and a rank may hang or be killed before it exits.
        error_note.when_shown.append(lambda: reporter.write("error"))


class _Reporter:
    def __init__(self, summary: bool, destination: files.Destination | None) -> None:
        self._summary = summary
        self._destination = destination
        self._lock = threading.RLock()  # a signal handler may interrupt write()
        self._said: set[str] = set()
        self._terminated = False
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._said, self._terminated = threading.RLock(), set(), False

    def write(self, event: str) -> None:
        """`event` is "exit", "SIGTERM" or "error". It must not raise into the program's own code."""
        with self._lock:
            self._terminated |= event == "SIGTERM"
            try:
                used = adapter.stats_of_used_devices()
                ending = event != "error"  # otherwise a traceback is half printed, so nothing is said
                if self._summary and ending:
                    self._print_summary(used)
                if self._destination and used:
                    path = files.write(self._destination, page.render(self._run(used)))
                    if ending:
                        self._say(f"wrote {path}")
            except Exception as problem:
                self._say(f"cannot write the report: {problem}")

    def _print_summary(self, used: Mapping[int, Mapping[str, int]]) -> None:
        rank = f"rank {os.environ['RANK']}, " if "RANK" in os.environ else ""
        for device, stats in used.items():
            self._say(f"{rank}GPU {device}: {_summary(stats)}")

    def _say(self, line: str) -> None:
        """Not through sys.stderr, whose lock a signal may find taken."""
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
            terminated=self._terminated,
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
