"""The four out-of-memory reports. They are in a checkout's examples/reports, and not in a wheel."""

import functools
import runpy
from pathlib import Path
from typing import Any

from repage_bench.programs import Steps

_FOLDER = Path(__file__).resolve().parents[3] / "examples" / "reports"
_PREFIX = "report_"


@functools.cache
def cards() -> dict[str, int]:
    """For each report's name here, the bytes that its card left to PyTorch."""
    listing = _FOLDER / "reports.py"
    reports = runpy.run_path(str(listing))["REPORTS"] if listing.is_file() else {}
    return {_PREFIX + name: it.card - it.outside for name, it in reports.items()}


def start(name: str) -> Steps:
    """Unlike the other programs, these end."""
    names = runpy.run_path(str(_FOLDER / "programs.py"))[name.removeprefix(_PREFIX)]()
    next(names)  # a name comes before its step, so this only sets the program up
    return _after_each(names)


def _after_each(names: Any) -> Steps:
    for _ in names:
        yield None
    yield None
