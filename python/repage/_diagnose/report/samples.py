"""A device's memory over time, from samples of its statistics."""

import time
from collections.abc import Mapping

from repage._diagnose.report.run import Level

_MOST_INTERVALS = 1024


class Samples:
    """It takes the same room however long the job runs. A new peak counts even if no sample met it."""

    def __init__(self) -> None:
        self.levels: list[Level] = []
        self._start, self._interval = time.monotonic_ns(), 1
        self._peaks = dict.fromkeys(("live", "held", "spilled"), 0)

    def add(self, stats: Mapping[str, int]) -> None:
        peaks = {name: stats[f"peak_{name}_bytes"] for name in self._peaks}
        highs = (peak if peak > self._peaks[it] else stats[f"{it}_bytes"] for it, peak in peaks.items())
        totals = (stats[name] for name in ("sleeping_bytes", "driver_nanoseconds", "failed_requests"))
        level = Level(max(time.monotonic_ns() - self._start, 1), stats["live_bytes"], *highs, *totals)
        self._peaks = peaks
        while level.end_nanoseconds >= _MOST_INTERVALS * self._interval:
            self._interval *= 2
            earlier, self.levels = self.levels, []
            for it in earlier:
                self._append(it)
        self._append(level)

    def _append(self, level: Level) -> None:
        last = self.levels[-1] if self.levels else None
        if last and last.end_nanoseconds // self._interval == level.end_nanoseconds // self._interval:
            highs = Level(*map(max, self.levels.pop(), level))
            level = highs._replace(least_live=min(last.least_live, level.least_live))
        self.levels.append(level)
