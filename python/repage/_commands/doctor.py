"""`repage doctor`: reports what Repage needs of this machine, and how to get what is missing."""

import argparse

from repage._doctor import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is 1 if there is a fault, and 0 if there are only warnings."


def run(arguments: argparse.Namespace) -> int:
    healthy = True
    for finding in checks.findings():
        print(f"{finding.level:8}{finding.topic:10}{finding.text}", flush=True)
        if finding.fix:
            print(f"{'':18}Fix: {finding.fix}", flush=True)
        healthy &= finding.level != "FAULT"
    return 0 if healthy else 1
