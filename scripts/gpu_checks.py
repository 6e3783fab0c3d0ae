"""Builds Repage and runs the GPU checks. It needs only torch, pytest, CMake and a compiler."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from repage import _build, _toolchain
from repage._faults import Fault
from repage_bench import devices

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-gpu-checks"


def main() -> int:
    arguments = parse_arguments()
    device = devices.choose("simulated" if arguments.rehearse else None)
    if device.simulated and not arguments.rehearse:
        print("SKIPPED: there is no GPU, so no GPU check ran. --rehearse runs them on the simulated device.")
        return 0
    if importlib.util.find_spec("pytest") is None:
        raise Fault(f"pytest is not installed for {sys.executable}.", "pip install pytest, or set PYTHON")
    if arguments.figures:
        os.environ["GPU_CHECKS_FIGURES"] = str(writable_folder(arguments.figures))
    if arguments.all_programs:
        os.environ["GPU_CHECKS_ALL_PROGRAMS"] = "1"
    print(f"Building Repage, to check it on {device.name}.", flush=True)
    build(with_simulator=arguments.rehearse)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    chosen = ["-m", "rehearsal" if arguments.rehearse else "gpu", "-k", arguments.k]
    pytest = [sys.executable, "-m", "pytest", "-v", "--durations=10", "--confcutdir=tests/gpu", "tests/gpu"]
    return subprocess.run([*pytest, *chosen], cwd=ROOT).returncode


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-checks", description=__doc__)
    add = parser.add_argument
    add("--figures", type=Path, metavar="FOLDER", help="write the figures to FOLDER/gpu-checks.json")
    add("--rehearse", action="store_true", help="run on the simulated device")
    add("--all-programs", action="store_true", help="take step times of all nine programs, not of two")
    add("-k", default="", metavar="WORDS", help="run only the checks whose names match, as in pytest")
    return parser.parse_args()


def writable_folder(path: Path) -> Path:
    folder = path.expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Fault(f"The folder {folder} cannot be made: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise Fault(f"The folder {folder} cannot be written to.")
    return folder


def build(with_simulator: bool) -> None:
    """Puts the native files in the checkout's package, as scripts/setup does."""
    if shutil.which("cmake") is None:
        raise Fault("CMake is not on PATH.", "install CMake 3.22 or later")
    _toolchain.find_compiler()
    includes = _toolchain.cuda_includes(_toolchain.find_torch())
    options = {
        "BUILD_TESTING": "OFF",
        "REPAGE_SIMULATOR": "ON" if with_simulator else "OFF",
        "REPAGE_CUDA_INCLUDE_DIR": includes[0],
        "REPAGE_CUDA_CRT_DIR": includes[-1],
    }
    cmake("-S", ROOT, "-B", BUILD, *(f"-D{name}={value}" for name, value in options.items()))
    cmake("--build", BUILD, "--parallel", len(os.sched_getaffinity(0)))
    cmake("--install", BUILD, "--component", "python", "--prefix", ROOT / "python")
    _build.adapter()


def cmake(*arguments: object) -> None:
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise Fault(f"Repage could not be built:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Fault as fault:
        sys.exit(str(fault))
