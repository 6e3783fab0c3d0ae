"""tidy.py BUILD FILE...: runs clang-tidy on each file, on every core.

A file that CMake compiles gets CMake's flags. The rest are compiled against torch at first use, or in a
project of their own, and get the flags of the adapter.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from repage import _build, _toolchain


def compiled_units(build: Path) -> dict[Path, Path]:
    """For each source, the file that CMake compiles: itself, or a unity file that includes it."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        parts = re.findall(r'#include "(.*)"', unit.read_text()) if unit.parent.name == "Unity" else [unit]
        units.update({Path(part).resolve(): unit for part in parts})
    return units


def sources_for(files: list[Path]) -> list[Path]:
    """A header is checked through a source: its own, or else the first in its folder or in one above."""
    sources = [file for file in files if file.suffix in (".c", ".cpp")]
    for header in set(files) - set(sources):
        own = header.with_suffix(".cpp")
        near = [source for folder in header.parents for source in sorted(folder.glob("*.cpp"))]
        sources += [own] if own.exists() else near[:1]
    return sources


def main(build: Path, files: list[Path]) -> int:
    units = compiled_units(build)
    torch = _toolchain.find_torch()
    flags = ["-I.", "-Iinclude", "-Isimulator/include", *_build.compile_flags(torch)]
    flags += [f"-isystem{folder / 'cccl'}" for folder in _toolchain.cuda_includes(torch)]
    flags.append(f"-isystem{sys.prefix}/onnxruntime/include/onnxruntime/core/session")
    flags.append("-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE")

    def tidy(file: Path) -> int:
        own_flags = [flag for flag in flags if file.suffix != ".c" or not flag.startswith("-std=")]
        how = ["-p", str(build)] if file in units.values() else ["--", *own_flags]
        command = ["clang-tidy-14", "--quiet", "--extra-arg=-Wno-unknown-warning-option", str(file), *how]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout, done.stderr, flush=True)
        return done.returncode

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        chosen = {units.get(file.resolve(), file) for file in sources_for(files)}
        return int(any(list(pool.map(tidy, sorted(chosen)))))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
