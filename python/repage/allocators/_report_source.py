"""What ONNX Runtime's, CuPy's and Numba's pools give to the reporter of `repage run`.

PyTorch's adapter sees every allocation. These libraries may not call Python at all, so a thread samples.
"""

import functools
import os
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from repage._diagnose.report import endings, files, reporter, threads
from repage._diagnose.report.run import Device, Holding, Line
from repage._diagnose.report.samples import Samples
from repage.allocators import _driver

_SAMPLING_SECONDS = 0.05
_NO_LINE = Line("", 0, "")
_OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate "  # each library wraps it in an error of its own

Stats = Mapping[str, int]


def watch(device: int, library: str, read_device: Callable[[], Stats], read_peak: Callable[[], int]) -> None:
    """Call it for each library's pool. Neither function may call the driver."""
    if source := _source():
        source.watch(device, library, read_device, read_peak)


def note_error(message: str) -> None:
    if source := _source():
        source.last_error = message


@functools.cache
def _source() -> "_Source | None":
    return _Source(reporter.of_this_process()) if files.asks_for_anything(os.environ) else None


class _Card(NamedTuple):
    name: str
    capacity: int
    read: Callable[[], Stats]
    samples: Samples
    peaks: dict[str, Callable[[], int]]  # by library


class _Source:
    def __init__(self, writer: reporter.Reporter) -> None:
        self._writer = writer
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        writer.add(self)

    def _start_afresh(self) -> None:
        self._cards: dict[int, _Card] = {}
        self._lock = threading.RLock()
        self.last_error = ""

    def watch(self, device: int, library: str, read: Callable[[], Stats], peak: Callable[[], int]) -> None:
        with self._lock:
            if device not in self._cards:
                card = self._cards[device] = _Card(*_driver.name_and_capacity(device), read, Samples(), {})
                if self._writer.writes_a_page:
                    threads.start_hidden(functools.partial(self._keep_sampling, card))
                    self._writer.keep_updating()
            self._cards[device].peaks[library] = peak

    def _keep_sampling(self, card: _Card) -> None:
        while not self._writer.finished.is_set():
            with self._lock:
                card.samples.add(card.read())
            self._writer.finished.wait(_SAMPLING_SECONDS)

    def stats(self) -> Mapping[int, Stats]:
        every = {index: card.read() for index, card in list(self._cards.items())}
        return {index: it for index, it in every.items() if it["allocations"] or it["failed_requests"]}

    def device(self, index: int, stats: Stats) -> Device:
        card = self._cards[index]
        with self._lock:
            card.samples.add(card.read())
            holders = [
                Holding(Line("", 0, f"the pool of {library}, at its own peak"), _NO_LINE, peak, 0)
                for library, read_peak in card.peaks.items()
                if (peak := read_peak())
            ]
            return Device(index, card.name, card.capacity, stats, list(card.samples.levels), holders)

    def paging(self, index: int) -> Mapping[str, int]:
        return {}

    def error(self) -> tuple[str, bool]:
        shown = next((text for it in endings.uncaught_errors() if _OUT_OF_MEMORY in (text := str(it))), "")
        return shown or self.last_error, bool(shown)
