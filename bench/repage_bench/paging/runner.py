"""Starts the process that does the runs."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from repage._check import worker
from repage_bench.devices import GIB, REPAGE, Device
from repage_bench.paging.runs import Runner

_SIMULATED_ROOM = 200 * GIB


@contextlib.contextmanager
def start(device: Device, imports: Iterable[str]) -> Iterator[Runner]:
    """`imports` names the programs to come, and "accelerate" if that is to run."""
    environment = device.environment(_SIMULATED_ROOM) | REPAGE.environment()
    with worker.start(["repage_bench.paging.worker", *dict.fromkeys(imports)], environment) as ask:
        yield lambda run: ask(asdict(run))
