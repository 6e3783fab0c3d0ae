"""`repage run`: runs an unchanged program on Repage."""

import argparse
import importlib.util
import os
import re
import sys

from repage import _build, _settings, _toolchain
from repage._commands import simulate
from repage._diagnose.report import files
from repage._faults import Fault
from repage._launch import launcher


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spill",
        metavar="[SIZE]",
        help="go on in host memory on a full card: up to SIZE, such as 16GiB, or else a safe share",
    )
    parser.add_argument("--summary", action="store_true", help="print each device's figures at the end")
    parser.add_argument(
        "--report", metavar="FILE", help="write a page, such as run.html, on the job's memory"
    )
    parser.add_argument(
        "--simulate",
        type=simulate.cards,
        metavar="SIZE",
        help="with no GPU, see whether the job fits a card such as 24GiB, or 2x80GiB; no values are computed",
    )
    launcher.add_arguments(parser)


def spell_out(words: list[str]) -> list[str]:
    """Turns a `--spill` of ours that has no size into `--spill auto`. argparse would take the job for one."""
    if "--spill" not in words:
        return words
    after = words.index("--spill") + 1
    parser = argparse.ArgumentParser(prog="repage run", allow_abbrev=False, add_help=False)
    add_arguments(parser)
    if parser.parse_known_args(words[: after - 1])[0].job:
        return words  # it is the job's own option
    value = words[after] if after < len(words) else "--"
    try:
        _spill_setting(value)
    except Fault:
        if re.match(r"-\D", value) or launcher.can_run(value):
            return [*words[:after], "auto", *words[after:]]
    return words


def run(arguments: argparse.Namespace) -> int:
    job = launcher.command(arguments)
    environment = dict(os.environ)
    _settings.check()
    if arguments.report is not None:
        environment |= files.request(arguments.report)
    if arguments.spill is not None:
        settings = [os.environ.get("REPAGE_CONF", "").strip(", \t\r\n'\""), _spill_setting(arguments.spill)]
        environment["REPAGE_CONF"] = ",".join(filter(None, settings))
    if arguments.summary:
        environment[files.SUMMARY_VARIABLE] = "1"
    if _needs_adapter(job):  # one clear error now is better than one from each rank later
        _build.adapter()
    if arguments.simulate:
        environment = simulate.prepare(arguments.simulate, environment)
    launcher.become(job, launcher.environment(base=environment) | launcher.variables(arguments))


def _needs_adapter(job: list[str]) -> bool:
    installed = importlib.util.find_spec
    if installed("onnxruntime") or installed("cupy") or "NUMBA_CUDA_MEMORY_MANAGER" in os.environ:
        return _toolchain.has_cuda_torch()
    # A launcher may have a torch of its own. Many packages bring Numba, so it does not excuse a wrong torch.
    return bool(installed("torch")) or (job[0] == sys.executable and not installed("numba"))


def _spill_setting(size: str) -> str:
    if "," in size:  # it would start another setting
        raise Fault(f"--spill takes one size, such as 16GiB or 1.5GiB, not {size!r}.")
    _settings.check(f"spill:{size}")
    return f"spill:{size}"
