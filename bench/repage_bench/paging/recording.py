"""A run on one stream, kept as its operators and where their operands lay, so that it can be priced again."""

from typing import Any, NamedTuple

import torch

from repage import _simulator
from repage_bench.paging import costs, model


class Entry(NamedTuple):
    call: costs.Call
    driver_us: float  # what the host spent in the driver since the entry before
    waited: bool  # whether it waited for the device meanwhile


class Recorder(model.Model):
    def __init__(self) -> None:
        super().__init__()
        self.restart()

    def restart(self) -> None:
        self.entries: list[Entry] = []
        self._before = _simulator.clock()

    def charge(self, call: costs.Call) -> None:
        now = _simulator.clock()
        waited_us = now.waited_us - self._before.waited_us
        self.entries.append(Entry(call, round(now.host_us - self._before.host_us - waited_us), waited_us > 0))
        super().charge(call)
        self._before = _simulator.clock()


def replay(entries: list[Any]) -> float:
    """The modelled milliseconds of entries that have been through JSON."""
    torch.cuda.synchronize()
    start = _simulator.clock().host_us
    for (name, launches, read, written, causal), driver_us, waited in entries:
        if waited:
            torch.cuda.synchronize()
        _simulator.charge_host(driver_us)
        model.charge(costs.Call(name, launches, _operands(read), _operands(written), causal), stream=0)
    torch.cuda.synchronize()
    return (_simulator.clock().host_us - start) / 1000


def _operands(stored: list[Any]) -> tuple[costs.Operand, ...]:
    return tuple(costs.Operand(tuple(shape), *rest) for shape, *rest in stored)
