"""`repage build`: compiles now all that any command would compile later, so that none needs a compiler."""

import argparse

from repage import _build
from repage._check import stacks
from repage_bench.record import RECORDER
from repage_bench.replay import REPLAY

TARGETS = (_build.ADAPTER, RECORDER, REPLAY, stacks.PRINTER)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no GPU. The results go to $REPAGE_CACHE_DIR, by default ~/.cache/repage."


def run(arguments: argparse.Namespace) -> int:
    adapter = _build.adapter()
    for target in TARGETS:
        target.build()
    print(adapter)
    return 0
