"""What PyTorch's adapter gives to the reporter."""

import sys
from collections.abc import Mapping

from repage._diagnose import error_note, records
from repage._diagnose.report import reporter
from repage._diagnose.report.run import Device
from repage._spill import figures
from repage._torch import adapter


def start() -> None:
    writer = reporter.of_this_process()
    writer.add(_Source(), first=True)
    if writer.needs_holders:
        adapter.call("record_for_report")
    if writer.writes_a_page:
        # A launcher kills the other ranks when one fails, and may kill that one before it exits.
        error_note.when_shown.append(writer.update)
        # Not before CUDA starts: until then the program may fork, and the child needs a thread of its own.
        sys.modules["torch"].cuda._lazy_call(writer.keep_updating)


class _Source:
    def stats(self) -> Mapping[int, Mapping[str, int]]:
        return adapter.stats_of_used_devices()

    def device(self, index: int, stats: Mapping[str, int]) -> Device:
        card = sys.modules["torch"].cuda.get_device_properties(index)
        levels, holders = records.levels(index), records.holders_at_peak(index)
        return Device(index, card.name, card.total_memory, stats, levels, holders)

    def paging(self, index: int) -> Mapping[str, int]:
        return figures.of(index)

    def error(self) -> tuple[str, bool]:
        return error_note.last_shown or records.find_failure().message, bool(error_note.last_shown)
