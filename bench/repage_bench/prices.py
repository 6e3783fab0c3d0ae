"""Prices for the simulated device's cost model: a machine that it knows, or a report of `repage check`."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repage._check import results
from repage._faults import Fault

MACHINES = {"h100": "were measured on an NVIDIA H100", "published": "for device pages are published ones"}
"""The simulator's own price lists, and where their prices come from."""
DEFAULT = "h100"

_CALLS = ("create", "map", "set_access", "unmap", "release")  # in the order of CUDA_SIM_PRICES
_FIX = "write one with `repage check -k latency`"
_LARGEST_REPORT = 16 << 20  # that of all the checks has 30 kB


@dataclass(frozen=True)
class Prices:
    """The fields are the keys in the benchmark's JSON. All times are in microseconds."""

    device: str
    rehearsal: bool
    rows: list[list[float]]  # of device pages: a handle's MiB, then each call's time
    calls_that_wait: list[str]  # for running kernels
    # A report may lack these, and the default machine's then apply.
    host_rows: list[list[float]]
    pinned_rows: list[list[float]]  # MiB, then the time to allocate and free them
    memory_query_us: float | None


def choose(text: str) -> Prices | str:
    """What `--prices` names: a report, or else one of `MACHINES`."""
    path, name = Path(os.path.expanduser(text)), text.strip().lower()
    return name if name in MACHINES and not os.path.isfile(path) else load(path)


def variable(prices: Prices | str) -> str:
    """The value for CUDA_SIM_PRICES."""
    if isinstance(prices, str):
        return prices
    tables = {"device": prices.rows, "host": prices.host_rows, "pinned": prices.pinned_rows}
    if prices.memory_query_us is not None:
        tables["memory_query"] = [[prices.memory_query_us]]
    return " ".join(
        " ".join([name, *(str(number) for row in rows for number in row)])
        for name, rows in tables.items()
        if rows
    )


def load(path: Path) -> Prices:
    document = _read(path)
    if not isinstance(document, dict) or document.get("format") != results.FORMAT:
        raise Fault(f"{path} is not a file of `repage check`.", _FIX)
    if document.get("version") != results.VERSION:
        raise Fault(
            f"{path} has version {document.get('version')!r}, and only {results.VERSION} can be read."
        )
    try:
        return _prices_in(document)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise Fault(
            f"{path} lacks the latency of each driver call at two or more handle sizes.", _FIX
        ) from None


def _read(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_REPORT + 1)
        if len(content) > _LARGEST_REPORT:
            raise Fault(f"{path} is too large to be a file of `repage check`.", _FIX)
        return json.loads(content)
    except OSError as error:
        fix = f"give --prices a file of `repage check`, or one of {', '.join(MACHINES)}"
        raise Fault(f"{path} cannot be read: {error.strerror}.", fix) from None
    except (ValueError, RecursionError) as error:
        raise Fault(f"{path} is not JSON: {error}.", _FIX) from None


def _prices_in(document: dict[str, Any]) -> Prices:
    def figures(check: str) -> Any:
        return document["checks"].get(f"latency.{check}", {}).get("figures") or {}

    host, pinned, query = figures("host_pages"), figures("pinned_memory"), figures("memory_query")
    return Prices(
        device=str(document["device"]),
        rehearsal=bool(document["simulated"]),
        rows=_rows(figures("device_pages"), _CALLS),
        calls_that_wait=[call for call in _CALLS if figures("calls_that_wait_for_kernels").get(call)],
        host_rows=_rows(host, _CALLS) if host else [],
        pinned_rows=_rows(pinned, ["allocate_and_free"], size="mib") if pinned else [],
        memory_query_us=_number(query["median_us"]) if query else None,
    )


def _rows(figures: list[dict[str, Any]], calls: Sequence[str], size: str = "handle_mib") -> list[list[float]]:
    medians = {(_number(it[size]), it["call"]): _number(it["median_us"]) for it in figures}
    rows = [[mib, *(medians[mib, call] for call in calls)] for mib in sorted({mib for mib, _ in medians})]
    if len(rows) < 2:
        raise ValueError(rows)
    return rows


def _number(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(value)
    return float(value)
