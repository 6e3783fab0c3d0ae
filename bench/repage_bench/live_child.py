"""Runs one program on this process's allocator, and writes its figures as JSON. live.py starts it."""

import contextlib
import itertools
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import repage
from repage_bench import programs


def run(
    program: str, steps: int, seed: int, card: int | None, on_repage: bool, settings: str
) -> dict[str, Any]:
    if on_repage:
        repage.install()
        repage.configure(settings)
    total = torch.cuda.mem_get_info()[1]
    if card is not None and card < total:
        torch.cuda.set_per_process_memory_fraction(card / total)
    figures: dict[str, Any] = {"steps_done": 0}
    with noting_the_outcome(figures, on_repage):
        running = programs.start(program, seed)
        for _ in itertools.islice(running, steps):
            figures["steps_done"] += 1
        torch.cuda.synchronize()
    if on_repage and repage.paging_stats()["starts"]:
        figures["paging"] = repage.paging_stats()
    return figures


@contextlib.contextmanager
def noting_the_outcome(figures: dict[str, Any], on_repage: bool) -> Iterator[None]:
    """Adds whether the block ran out of memory, and the peaks."""
    at_error: dict[str, int] = {}

    def note(*_: object) -> None:
        """By the time that the error is caught, some tensors may have been freed."""
        at_error["live_bytes_at_error"] = torch.cuda.memory_allocated()
        at_error["held_bytes_at_error"] = torch.cuda.memory_reserved()

    torch.cuda.init()
    torch._C._cuda_attach_out_of_memory_observer(note)
    try:
        yield
        figures["completed"] = True
    except torch.OutOfMemoryError as error:
        if not at_error:  # the allocator did not raise it
            note()
        figures.update(at_error, completed=False, error=str(error))
    stats = torch.cuda.memory_stats()
    figures["peak_live_bytes"] = stats["requested_bytes.all.peak"] or stats["allocated_bytes.all.peak"]
    figures["peak_held_bytes"] = stats["reserved_bytes.all.peak"]
    figures["retries"] = stats["num_alloc_retries"]
    if on_repage:
        own = repage.stats()
        # PyTorch's peak counts host pages too, and Repage's own is never reset.
        figures["peak_held_bytes"] = min(figures["peak_held_bytes"], own["peak_held_bytes"])
        figures.update({key: own[key] for key in ("moved_bytes", "peak_spilled_bytes")})


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    Path(sys.argv[2]).write_text(json.dumps(run(**json.loads(sys.argv[1]))))
