"""`repage check`: tests the driver's rules and Repage's results on this machine's GPU."""

import argparse
import json
import os
from pathlib import Path

from repage import _toolchain
from repage._check import catalogue, results, session, summary
from repage._faults import Fault

_NAME = "repage-check.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", default=_NAME, metavar="FILE", help="the JSON (default: %(default)s)")
    add("--all", action="store_true", help="add the slower checks, such as torch.compile and NCCL")
    add(
        "-k", action="append", default=[], metavar="WORD", help="run only the checks with WORD in their names"
    )
    add("--rehearse", action="store_true", help="run on the simulated device")
    parser.epilog = "It uses the first GPU of CUDA_VISIBLE_DEVICES. The exit code is 0 only if it passes."


def run(arguments: argparse.Namespace) -> int:
    chosen = catalogue.choose(arguments.all, arguments.k)
    subject = results.SIMULATED if arguments.rehearse else results.first_gpu()
    output = _writable(arguments.output)
    print(f"Checking Repage with torch {_toolchain.find_torch().version} on {subject.name}.", flush=True)
    outcomes: dict[str, session.Outcome] = {}
    try:
        with session.start(arguments.rehearse) as perform:
            for name in chosen:
                outcomes[name] = perform(name)
                print(summary.line(name, outcomes[name]), flush=True)
    finally:  # what was learnt before a Ctrl-C is kept
        word, sentences = summary.verdict(subject, chosen, outcomes)
        if outcomes:
            _write(output, {"verdict": word} | results.document(subject, outcomes))
            for paragraph in [*summary.latency(outcomes), f"{sentences}\nWrote {output}."]:
                print(f"\n{paragraph}")
    return 0 if word == "passed" else 1


def _writable(name: str) -> Path:
    """Checked first, so that a long run does not end on a folder that is missing."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path) or name.endswith("/"):
        path /= _NAME
    if not os.access(path if os.path.exists(path) else f"{path.parent}/", os.W_OK):
        raise Fault(f"{path} cannot be written.", "give -o a name in a folder that you can write to")
    return path


def _write(path: Path, document: dict[str, object]) -> None:
    try:
        path.write_text(json.dumps(document, indent=1) + "\n")
    except OSError as error:
        raise Fault(f"{path} cannot be written: {error.strerror}.") from None
