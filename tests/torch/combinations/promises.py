"""What the manual promises of any step, whatever else is in use."""

import contextlib
from dataclasses import dataclass

import torch

import repage
from repage import _simulator

MIB = 1 << 20
CARD = 128 * MIB
# What a request may need beyond its size: a partly used page at each end, and the card's headroom.
ROUNDING = 8 * MIB


@dataclass
class Limits:
    limit: int = CARD
    fraction: float = 1.0
    spill: int = 0

    @property
    def on_device(self):
        return min(self.limit, int(self.fraction * CARD))


def is_on_host(tensor):
    return _simulator.backing(tensor.data_ptr()).device < 0


def is_backed(tensor):
    return _simulator.backing(tensor.data_ptr()).size > 0


@contextlib.contextmanager
def growth_stays_within(limits):
    """A lowered limit takes nothing back, but nothing more is taken beyond it."""
    before = repage.stats()
    yield
    after = repage.stats()
    assert after["held_bytes"] <= max(limits.on_device, before["held_bytes"]), (limits, before, after)
    if limits.spill:
        assert after["host_held_bytes"] <= max(limits.spill, before["host_held_bytes"]), (limits, after)


def check_refusal(size, limits, may_spill):
    """Nothing that Repage could have given back stood in the way."""
    torch.cuda.empty_cache()
    stats = repage.stats()
    assert stats["held_bytes"] + size + ROUNDING > limits.on_device, (size, limits, stats)
    if may_spill:
        assert stats["host_held_bytes"] + size + ROUNDING > limits.spill, (size, limits, stats)


def check_statistics(awake_bytes):
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    assert reserved >= allocated >= awake_bytes, (reserved, allocated, awake_bytes)


def check_nothing_is_left():
    """The random generator's seed and offset stay once a graph has been captured."""
    torch.cuda.empty_cache()
    stats = repage.stats()
    assert stats["live_bytes"] <= 1024 and not stats["sleeping_bytes"], stats
    held = stats["held_bytes"] + stats["host_held_bytes"]
    assert held <= (4 * MIB if stats["live_bytes"] else 0), stats
    assert stats["sleep_host_bytes"] <= (64 * MIB if stats["live_bytes"] else 0), stats
    assert _simulator.device_bytes() == stats["held_bytes"]
