"""What `repage bench` leaves behind: JSON, a plot, and tables on standard output."""

import ctypes
import dataclasses
import importlib.util
import json
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from repage import _paths, _toolchain
from repage._faults import Fault
from repage_bench import progress, step_tables, tables, targets
from repage_bench.devices import Device
from repage_bench.paging import tables as paging_tables
from repage_bench.prices import MACHINES, Prices
from repage_bench.replay import Figures

VERSION = 1


def begin(device: Device, lag: int, repeats: int, card: int | None) -> Figures:
    """The results before any run: what is needed to repeat them."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    library = ctypes.CDLL(str(_paths.library()))
    library.repage_version.restype = ctypes.c_char_p
    return {
        "format": "repage-bench",
        "version": VERSION,
        "repage": library.repage_version().decode(),
        "repage_conf": os.environ.get("REPAGE_CONF", ""),
        "torch": _toolchain.find_torch().version,
        "processor": processor[1] if processor else platform.machine(),
        "device": device.name,
        "simulated": device.simulated,
        "prices": dataclasses.asdict(device.prices) if isinstance(device.prices, Prices) else None,
        "priced_as": device.prices if device.simulated and isinstance(device.prices, str) else None,
        "late_operations": lag,
        "repeats": repeats,
        "card_bytes": card,
        "traces": [],
        "programs": [],
        "layouts": [],
    }


class Output:
    """Checked when it is made, so that a long run does not end on a folder that is missing."""

    def __init__(self, name: str) -> None:
        stem = re.sub(r"\.(json|png)$", "", os.path.expanduser(name), flags=re.IGNORECASE)
        if os.path.isdir(stem) or not os.path.basename(stem):
            stem = os.path.join(stem, "repage-bench")
        self._json, self._plot = Path(f"{stem}.json"), Path(f"{stem}.png")
        if not (self._json.parent.is_dir() and os.access(self._json.parent, os.W_OK)):
            raise Fault(
                f"{self._json} cannot be written.", "give -o a name in a folder that you can write to"
            )

    def write(self, results: Figures) -> None:
        """The tables come even if a file fails, and the files even if nobody reads the tables."""
        try:
            self._json.write_text(json.dumps(results) + "\n")
            progress.say(f"wrote {self._json}")
            if results["traces"]:
                self._draw(results)
        except OSError as error:
            raise Fault(f"{error.filename or self._json} cannot be written: {error.strerror}.") from None
        finally:
            print("\n\n".join(markdown(results)))

    def _draw(self, results: Figures) -> None:
        if importlib.util.find_spec("matplotlib") is None:
            progress.say("for a plot of memory over time: pip install matplotlib")
            return
        from repage_bench import plot

        plot.draw(results, self._plot)
        progress.say(f"wrote {self._plot}")


def markdown(results: Figures) -> Iterator[str]:
    if results["traces"] or results["programs"]:
        yield from _runs(results)
    if "paging" in results:
        yield from paging_tables.markdown(results["paging"])
    if "validation" in results:
        yield from paging_tables.validation(results["validation"])
    if results["layouts"]:
        yield from tables.layouts(results["layouts"])


def _runs(results: Figures) -> Iterator[str]:
    yield _preamble(results)
    if results["traces"]:
        yield from tables.replays(results["traces"])
    if results["programs"]:
        yield from step_tables.markdown(results["programs"])
    if not _is_one_users_job(results):
        yield from targets.summary(results)
    if results["card_bytes"]:
        yield from tables.own_card(results["traces"], results["card_bytes"])


def _is_one_users_job(results: Figures) -> bool:
    """The project's targets are for means over many jobs, and would only puzzle."""
    kinds = [trace.get("kind") for trace in results["traces"]]
    return set(kinds) == {"file"} and (len(kinds) == 1 or bool(results["card_bytes"]))


def _preamble(results: Figures) -> str:
    settings = f" with {tables.plain(results['repage_conf'])}" if results["repage_conf"] else ""
    lines = [f"Repage {results['repage']}{settings} and torch {results['torch']}, on {results['device']}."]
    if results["traces"]:
        lines.append(
            f"Driver time is {'modelled' if results['simulated'] else 'measured'}. "
            f"Host time is measured on {results['processor']}, as the best of {results['repeats']}."
        )
    elif results["simulated"]:
        lines.append("No kernel runs there, so step time is the host's alone and says nothing of a GPU's.")
    if prices := results.get("prices"):
        lines += _source_of(prices)
    elif results["traces"] and (machine := results.get("priced_as")):
        lines.append(f"The model's prices {MACHINES[machine]}.")
    if results["late_operations"]:
        lines.append(
            f"As on a busy GPU, queued work finishes {results['late_operations']:,} operations after it is "
            "issued, except in the runs that measure host time."
        )
    return "\n".join(lines)


def _source_of(prices: Figures) -> Iterator[str]:
    if prices["rehearsal"]:
        yield "The model's prices are from a rehearsal of `repage check`, and say nothing of a GPU."
    else:
        yield f"The model's prices were measured on {tables.plain(prices['device'])}."
    if calls := prices["calls_that_wait"]:
        yield f"The model leaves out that these calls wait for running kernels there: {', '.join(calls)}."
