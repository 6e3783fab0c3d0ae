"""The `repage` command.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments) -> int`. Only the chosen one is
imported, so that no command waits for another's dependencies.

Some of them are in `repage_bench`, which is built on this package. So this module stands above both, and
in the package only `__main__` may import it. scripts/check_layers.py reads the names below as imports.
"""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from repage._faults import Fault

_COMMANDS = {
    "run": ("repage._commands.run", "run a script, a module or a launcher on Repage"),
    "build": ("repage_bench.build", "compile all that the other commands need, ahead of its first use"),
    "doctor": ("repage._commands.doctor", "check the driver, the devices, torch and the compiler"),
    "check": ("repage._commands.check", "check on this GPU that Repage gives the same results as PyTorch"),
    "explain": ("repage._commands.explain", "say what caused the out-of-memory errors in a log"),
    "record": ("repage_bench.record", "write a trace of a program's allocations"),
    "bench": ("repage_bench.bench", "replay traces on Repage and on PyTorch's allocator"),
    "demo": ("repage_bench.demo", "train on a tight card, without and with Repage"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:
        words[1:] = importlib.import_module(_COMMANDS["run"][0]).spell_out(words[1:])
    arguments = _parser(chosen=words[0] if words else "").parse_args(words)
    try:
        return int(arguments.handler(arguments) or 0)
    except Fault as fault:
        print(f"repage {words[0]}: {fault}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 128 + signal.SIGPIPE


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="repage", description="A GPU memory allocator that moves idle pages."
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(module_name)
            module.add_arguments(subparser)
            subparser.set_defaults(handler=module.run)
    return parser
