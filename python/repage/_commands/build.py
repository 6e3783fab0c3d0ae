"""`repage build`: compiles the adapter now, so that the job needs no compiler."""

import argparse

from repage import _build


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no GPU. The result goes to $REPAGE_CACHE_DIR, by default ~/.cache/repage."


def run(arguments: argparse.Namespace) -> int:
    print(_build.adapter())
    return 0
