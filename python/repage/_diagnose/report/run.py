"""What a report says of one process."""

import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Level(NamedTuple):
    """An interval, as in torch_plugin/history/levels.h. Bytes are the most in it; counts are totals."""

    end_nanoseconds: int
    least_live: int
    live: int
    held: int
    spilled: int
    asleep: int
    driver_nanoseconds: int
    failures: int


class Line(NamedTuple):
    """A line of Python. Without a file, `function` is a description, or empty."""

    file: str
    number: int
    function: str

    @property
    def short_file(self) -> str:
        _, installed, inside = self.file.rpartition("-packages/")
        return inside if installed else os.path.join(*Path(self.file).parts[-2:])


class Holding(NamedTuple):
    """Live blocks from a line of the user's code, and from the innermost line of a library that it called."""

    line: Line
    through: Line
    bytes: int
    blocks: int  # 0 if they were not counted


class Device(NamedTuple):
    ordinal: int
    name: str
    capacity: int
    stats: Mapping[str, int]
    levels: Sequence[Level]
    at_peak: Sequence[Holding]
    paging: Mapping[str, int] | None = None  # `repage.paging_stats()`


class Run(NamedTuple):
    program: str
    rank: int | None
    written: datetime.datetime
    finished: bool  # otherwise the process was still running
    error: str  # the latest out-of-memory error, if any
    error_was_shown: bool  # rather than caught
    devices: Sequence[Device]
    simulated: bool = False  # by --simulate
