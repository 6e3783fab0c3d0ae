"""`repage run --simulate`: puts the job on simulated cards."""

import argparse
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from repage import _simulator, _toolchain
from repage._commands.sizes import card_size
from repage._diagnose.report import files

_MOST_CARDS = 16
_NOTICE = """\
repage: the GPU is simulated. Memory is counted, but values are not computed: what the job prints is
  meaningless, and so is any checkpoint that it saves. Once steps repeat, Ctrl-C gives the answer."""
_WITHOUT_TORCH = (
    "  This Python has no CUDA build of torch, so only what is put on repage.allocators will be counted."
)


class Cards(NamedTuple):
    devices: int
    capacity: int


def cards(text: str) -> Cards:
    """Takes a size such as 24GiB, or a number of cards and a size, such as 2x80GiB."""
    several = re.fullmatch(r"\s*(\d{1,9})\s*x(.*)", text, re.IGNORECASE)
    count, size = (int(several[1]), several[2]) if several else (1, text)
    if not 1 <= count <= _MOST_CARDS:
        raise argparse.ArgumentTypeError(f"there can be 1 to {_MOST_CARDS} simulated cards, not {count}")
    return Cards(count, card_size(size))


def prepare(chosen: Cards, environment: Mapping[str, str]) -> dict[str, str]:
    """Tells the user what to expect, and returns the environment of a job that will replace this process."""
    # A race between the job's own streams would not end it on a GPU, so violations are only counted.
    device = _simulator.environment(chosen.capacity, chosen.devices, collect=True)
    result = {**environment, **device, files.FIT_VARIABLE: str(os.getpid())}
    result.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of real devices
    print(_NOTICE, file=sys.stderr, flush=True)
    if not _toolchain.has_cuda_torch():
        print(_WITHOUT_TORCH, file=sys.stderr, flush=True)
    return result
