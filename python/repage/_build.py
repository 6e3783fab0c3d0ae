"""Compiles C++ against the user's own torch and librepage, once, into a cache.

A wheel from scripts/build-wheel holds the results ready-made for torch's own releases.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from repage import _paths, _toolchain
from repage._faults import Fault
from repage._toolchain import Torch

_MOST_JOBS = 8  # a compiler that has read torch's headers holds about 500 MB
_LINES_OF_OUTPUT = 40
_READY_MADE = _paths.NATIVE / "ready"
_OWN_HEADERS = [_paths.NATIVE / "include", _paths.NATIVE / "adapter"]


@dataclass(frozen=True)
class Target:
    """A shared library or a program."""

    name: str
    sources: Sequence[Path]
    executable: bool = False

    def build(self) -> Path:
        """Its file, compiled now unless the package or the cache has it.

        Any number of processes may call this at once: one compiles and the others wait. A result that is
        already there needs no compiler and no write access.
        """
        torch = _toolchain.find_torch()
        if _READY_MADE.is_dir() and (ready := self._ready_made(torch)).exists():
            return ready
        result = self._cached(torch)
        try:
            if not result.exists():
                if _READY_MADE.is_dir():
                    print(f"repage: this wheel has no {self.name} for torch {torch.version}", file=sys.stderr)
                result.parent.mkdir(parents=True, exist_ok=True)
                with open(result.parent / "lock", "a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel drops it if this process is killed
                    if not result.exists():
                        news = f"repage: compiling the {self.name} for torch {torch.version}, once"
                        print(news, file=sys.stderr)
                        _make(torch, self, result, library_folders(torch))
        except OSError as error:
            raise Fault(
                f"The {self.name} cannot be built in {_paths.cache()}: {error.strerror}.",
                "set REPAGE_CACHE_DIR to a folder that you can write to",
            ) from None
        return result

    def make_ready(self) -> None:
        """Compiles it into the package, with no path of this machine to find its libraries by."""
        torch = _toolchain.find_torch()
        result = self._ready_made(torch)
        result.parent.mkdir(parents=True, exist_ok=True)
        _make(torch, self, result, [Path("$ORIGIN", os.path.relpath(_paths.LIBRARY.parent, result.parent))])

    def _ready_made(self, torch: Torch) -> Path:
        # version.py names the release, its commit and its CUDA, and is the same for every version of Python.
        return self._place(_READY_MADE, torch, f"{torch.uses_cxx11_abi()}", [])

    def _cached(self, torch: Torch) -> Path:
        # The result finds torch and librepage by their paths. Of librepage it depends only on the interface.
        paths = f"{torch.root}\0{_paths.library().resolve()}"
        return self._place(_paths.cache(), torch, paths, [torch.library("c10"), torch.library("c10_cuda")])

    def _place(self, store: Path, torch: Torch, facts: str, files: list[Path]) -> Path:
        """A path that changes with the facts, the files, the sources and torch's version."""
        folders = dict.fromkeys([*_OWN_HEADERS, *(source.parent for source in self.sources)])
        headers = [
            header for folder in folders for header in sorted(folder.rglob("*.h*")) if header.is_file()
        ]
        key = hashlib.sha256(os.fsencode(facts))
        for path in [Path(__file__), torch.root / "version.py", *files, *self.sources, *headers]:
            key.update(hashlib.sha256(path.read_bytes()).digest())
        folder = store / f"{self.name}-torch{torch.version}-{key.hexdigest()[:16]}"
        return folder / (self.name if self.executable else f"librepage_{self.name}.so")


ADAPTER = Target("adapter", [_paths.NATIVE / "adapter" / name for name in ("adapter.cpp", "paging.cpp")])


def adapter() -> Path:
    """The library that makes Repage PyTorch's CUDA allocator."""
    _paths.library()  # without it there are no sources either, and this says what to do
    return ADAPTER.build()


def compile_flags(torch: Torch) -> list[str]:
    return [
        "-std=c++20",
        "-O2",
        "-fPIC",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.uses_cxx11_abi())}",
        f"-DREPAGE_TORCH_VERSION={torch.number}",
        f"-I{_paths.NATIVE / 'include'}",
        f"-I{_paths.NATIVE}",
        *(f"-isystem{folder}" for folder in [torch.root / "include", *_outside_the_system(torch)]),
    ]


def _outside_the_system(torch: Torch) -> list[Path]:
    # Naming /usr/include again would put it before the C++ library, whose #include_next then fails.
    return [folder for folder in _toolchain.cuda_includes(torch) if folder != Path("/usr/include")]


def library_folders(torch: Torch) -> list[Path]:
    """A ready-made program needs these in LD_LIBRARY_PATH. For a library, `import torch` is enough."""
    return list(dict.fromkeys(library.parent for library in _libraries(torch)))


def _libraries(torch: Torch) -> list[Path]:
    optional = [torch.library("torch_cpu"), torch.library("torch_cuda"), _toolchain.cuda_runtime(torch)]
    libraries = [_paths.LIBRARY, torch.library("c10_cuda"), torch.library("c10")]
    return libraries + [library for library in optional if library and library.exists()]


def _link_flags(torch: Torch, run_path: list[Path]) -> list[str]:
    return [
        "-Wl,--as-needed,--allow-shlib-undefined",
        *map(str, _libraries(torch)),
        *(flag for folder in run_path for flag in ("-Xlinker", f"-rpath={folder}")),
        "-pthread",
        "-ldl",
    ]


def _make(torch: Torch, target: Target, result: Path, run_path: list[Path]) -> None:
    compiler, sources = _toolchain.find_compiler(), target.sources
    launcher = [word for word in os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", "").split(";") if word]
    command = [*launcher, *compiler, *compile_flags(torch), "-c"]
    objects = [f"{index}.o" for index in range(len(sources))]
    with tempfile.TemporaryDirectory(dir=result.parent) as scratch:
        with ThreadPoolExecutor(min(_MOST_JOBS, len(os.sched_getaffinity(0)))) as pool:
            list(
                pool.map(
                    lambda source, to: _run([*command, str(source), "-o", to], scratch), sources, objects
                )
            )
        kind = [] if target.executable else ["-shared"]
        _run([*compiler, *kind, *objects, *_link_flags(torch, run_path), "-o", result.name], scratch)
        os.replace(Path(scratch, result.name), result)  # nobody ever sees half a file


def _run(command: list[str], folder: str) -> None:
    # What is preloaded into the job (a sanitizer, a profiler) is not meant for the compiler.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        output = "\n".join((done.stdout + done.stderr).splitlines()[:_LINES_OF_OUTPUT])
        raise Fault(
            f"The compiler failed:\n{output}",
            "set CXX to a C++20 compiler (g++ 11 or later). If it is one, this torch is too new for Repage",
        )
