"""`repage record`: runs a job on Repage and writes a trace of its allocations."""

import argparse
import contextlib
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from repage import _build
from repage._faults import Fault
from repage._launch import launcher
from repage_bench import devices, progress
from repage_bench.replay import SOURCES

RECORDER = _build.Target("recorder", [SOURCES / "tap.cpp"])
_SIMULATED_CAPACITY = 1024 * devices.GIB
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="the trace; with several ranks or devices, each gets a file named after it",
    )
    devices.add_argument(parser)
    launcher.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    job = launcher.command(arguments)
    output = arguments.output.expanduser()
    _check_output(output)
    device = devices.choose(arguments.device)
    if device.simulated:
        progress.say(
            "repage record: on the simulated device, where kernels compute nothing. "
            "Shapes that depend on results will differ from a GPU's."
        )
    _build.adapter()
    # Beside the output, so that finishing is a rename, and a recording that is killed can be found.
    folder = _make_folder(output)
    try:
        environment = (
            device.environment(_SIMULATED_CAPACITY) | tap_environment(folder) | launcher.variables(arguments)
        )
        status = _wait_for(job, launcher.environment(base=environment))
        written = _collect(folder, output)
    finally:
        with contextlib.suppress(OSError):  # parts that could not be moved stay in it
            folder.rmdir()
    for path in written:
        progress.say(f"repage record: wrote {path}")
    if not written:
        progress.say(f"repage record: the job allocated no CUDA memory, so {output} was not written")
    return status or int(not written)


def tap_environment(folder: Path) -> dict[str, str]:
    """Makes each process that installs Repage write its traces into the folder."""
    tap = RECORDER.build()
    return {"_REPAGE_TAP": str(tap), "_REPAGE_TAP_FOLDER": str(folder.resolve())}


def _check_output(output: Path) -> None:
    if output.exists() and not output.is_file():
        raise Fault(f"{output} is not a regular file.", "give -o a file name, such as run.trace")
    if output.suffix == ".py":
        raise Fault(f"The trace would be written to {output}.", "put a name such as run.trace after -o")


def _make_folder(output: Path) -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix=f"{output.name}.recording-", dir=output.parent))
    except OSError as error:
        raise Fault(f"{output} cannot be written: {error.strerror}.") from None


def _wait_for(job: list[str], environment: dict[str, str]) -> int:
    """The job's exit code, as a shell gives it. This process outlasts any signal that ends the job."""
    try:
        child = subprocess.Popen(job, env=environment)
    except OSError as error:
        raise Fault(f"{job[0]!r} cannot be run: {error.strerror}.") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the job as well
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: child.send_signal(number))
    status = child.wait()
    return 128 - status if status < 0 else status


def _collect(folder: Path, output: Path) -> list[Path]:
    parts = sorted(folder.iterdir(), key=lambda part: [int(n) for n in re.findall(r"\d+", part.name)])
    targets = [
        output.with_name(".".join([output.stem, *labels]) + output.suffix)
        for labels in distinguish([part.name for part in parts])
    ]
    for part, target in zip(parts, targets, strict=True):
        try:
            part.replace(target)
        except OSError as error:
            raise Fault(
                f"{target} cannot be written: {error.strerror}. The traces are in {folder}."
            ) from None
    return targets


def distinguish(parts: list[str]) -> list[list[str]]:
    """Of each "rankR.processP.deviceD", the labels needed to tell it from the others."""
    labels = [part.split(".") for part in parts]
    kept: list[int] = []
    for column in (0, 2, 1):  # a process's ID means least to the user
        told_apart = {tuple(each[i] for i in kept) for each in labels}
        if len({tuple(each[i] for i in [*kept, column]) for each in labels}) > len(told_apart):
            kept.append(column)
    return [[each[i] for i in kept] for each in labels]
