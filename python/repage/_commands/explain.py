"""`repage explain`: says what caused each out-of-memory error in a log or a memory snapshot."""

import argparse
import sys
from collections import Counter
from typing import IO

from repage._diagnose import snapshot_file
from repage._diagnose.explain import advice, log, snapshot
from repage._faults import Fault


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a log or a PyTorch memory snapshot; by default, or as -, standard input",
    )


def run(arguments: argparse.Namespace) -> int:
    for path in arguments.files or ["-"]:
        if len(arguments.files) > 1:
            print(f"== {path}")
        for paragraph in _explain(path):
            print(*paragraph, sep="\n  ")
    return 0


def _explain(path: str) -> list[list[str]]:
    if path == "-" and sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D.", file=sys.stderr)
    try:
        with open(0 if path == "-" else path, "rb") as file:
            if file.peek(1).startswith(snapshot_file.FIRST_BYTE):
                return snapshot.describe(file) or [["The snapshot holds no GPU memory."]]
            return _describe_log(file) or [
                ["No out-of-memory message was found. (A compressed log must be piped through zcat.)"]
            ]
    except snapshot_file.SnapshotError as error:
        raise Fault(f"{path} is not a PyTorch memory snapshot: {error}.") from None
    except OSError as error:
        raise Fault(f"{path} cannot be read: {error.strerror}.") from None


def _describe_log(file: IO[bytes]) -> list[list[str]]:
    firsts: dict[object, log.Message] = {}
    counts: Counter[object] = Counter()
    for message in log.messages(file):
        firsts.setdefault((message.source, message.content), message)
        counts[message.source, message.content] += 1
    paragraphs = []
    for key, first in firsts.items():
        headline, *details = advice.describe(first.content)
        source = f", {first.source}" if first.source else ""
        times = f" (and {counts[key] - 1} more like it)" if counts[key] > 1 else ""
        paragraphs.append([f"line {first.line}{source}{times}: {headline}", *details])
    return paragraphs
