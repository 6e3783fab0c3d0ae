"""The latencies that `repage check` measured, as prices for the simulated device's cost model."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repage._check import results
from repage._faults import Fault

_CALLS = ("create", "map", "set_access", "unmap", "release")  # in the order of CUDA_SIM_PRICES
_FIX = "write one with `repage check -k latency`"


@dataclass(frozen=True)
class Prices:
    """The fields are the keys in the benchmark's JSON."""

    device: str
    rehearsal: bool
    rows: list[list[float]]  # a handle's MiB, then each call's microseconds
    calls_that_wait: list[str]  # for running kernels

    def environment(self) -> dict[str, str]:
        return {"CUDA_SIM_PRICES": " ".join(str(number) for row in self.rows for number in row)}


def load(path: Path) -> Prices:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise Fault(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Fault(f"{path} is not JSON: {error}.", _FIX) from None
    if not isinstance(document, dict) or document.get("format") != results.FORMAT:
        raise Fault(f"{path} is not a file of `repage check`.", _FIX)
    if document.get("version") != results.VERSION:
        raise Fault(
            f"{path} has version {document.get('version')!r}, and only {results.VERSION} can be read."
        )
    try:
        checks = document["checks"]
        waits = checks.get("latency.calls_that_wait_for_kernels", {}).get("figures", {})
        rows = _rows(checks["latency.device_pages"]["figures"])
        return Prices(
            str(document["device"]), bool(document["simulated"]), rows, [it for it in _CALLS if waits.get(it)]
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise Fault(
            f"{path} lacks the latency of each driver call at two or more handle sizes.", _FIX
        ) from None


def _rows(figures: list[dict[str, Any]]) -> list[list[float]]:
    medians = {(float(it["handle_mib"]), it["call"]): float(it["median_us"]) for it in figures}
    rows = [[mib, *(medians[mib, call] for call in _CALLS)] for mib in sorted({mib for mib, _ in medians})]
    if len(rows) < 2 or not all(0 <= number < math.inf for row in rows for number in row):
        raise ValueError(rows)
    return rows
