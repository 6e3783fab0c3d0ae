"""What `repage run` does in each process of the job, right after `import torch`."""

import atexit
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Mapping

from repage._torch import adapter
from repage._units import format_bytes


def start() -> None:
    if sys.modules["torch"].version.cuda is None:
        return  # a helper with a CPU-only torch of its own has no allocator to replace
    try:
        adapter.install()
    except (RuntimeError, ValueError) as error:
        # An exception could be swallowed by an `except` around the import, and the job run without Repage.
        raise SystemExit(f"repage: {error}") from None


def start_with_summary() -> None:
    start()
    atexit.register(_print_summary)
    # A forked worker ends with os._exit, which skips atexit but not multiprocessing's finalizers.
    multiprocessing.util.register_after_fork(_print_summary, _call_when_the_worker_ends)


def _call_when_the_worker_ends(function: Callable[[], None]) -> None:
    atexit.unregister(function)
    multiprocessing.util.Finalize(None, function, exitpriority=0)


def _print_summary() -> None:
    rank = f"rank {os.environ['RANK']}, " if "RANK" in os.environ else ""
    for device, stats in adapter.stats_of_used_devices().items():
        sys.stderr.write(f"repage: {rank}GPU {device}: {_summary(stats)}\n")


def _summary(stats: Mapping[str, int]) -> str:
    return (
        f"peak live {format_bytes(stats['peak_live_bytes'])}, "
        f"peak held {format_bytes(stats['peak_held_bytes'])}, "
        f"{stats['moved_pages']} pages moved, "
        f"{stats['driver_nanoseconds'] / 1e6:.1f} ms in the driver, "
        f"{format_bytes(stats['peak_spilled_bytes'])} spilled"
    )
