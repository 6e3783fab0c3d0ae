"""`repage explain`: says what caused each out-of-memory error in a log."""

import argparse
import sys

from repage._explain import advice, log
from repage._faults import Fault


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logs", nargs="*", metavar="LOG", help="a log file; by default, or as -, standard input"
    )


def run(arguments: argparse.Namespace) -> int:
    for path in arguments.logs or ["-"]:
        if len(arguments.logs) > 1:
            print(f"== {path}")
        _report(_read(path))
    return 0


def _read(path: str) -> list[log.Message]:
    if path == "-" and sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D.", file=sys.stderr)
    try:
        # Only \n ends a line, as for an editor or grep: progress bars write thousands of \r.
        with open(0 if path == "-" else path, encoding="ascii", errors="ignore", newline="\n") as file:
            return list(log.messages(file))
    except OSError as error:
        raise Fault(f"{path} cannot be read: {error.strerror}.") from None


def _report(messages: list[log.Message]) -> None:
    if not messages:
        print("No CUDA out-of-memory message was found. (A compressed log must be piped through zcat.)")
    repeats: dict[object, list[log.Message]] = {}
    for message in messages:
        repeats.setdefault((message.source, message.content), []).append(message)
    for first, *again in repeats.values():
        headline, *details = advice.describe(first.content)
        source = f", {first.source}" if first.source else ""
        times = f" (and {len(again)} more like it)" if again else ""
        print(f"line {first.line}{source}{times}: {headline}", *details, sep="\n  ")
