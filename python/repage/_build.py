"""Compiles C++ against the user's own torch and librepage, once, into a cache."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from repage import _paths, _toolchain
from repage._faults import Fault
from repage._toolchain import Torch

_MOST_JOBS = 8  # a compiler that has read torch's headers holds about 500 MB
_LINES_OF_OUTPUT = 40


def adapter() -> Path:
    """The library that makes Repage PyTorch's CUDA allocator."""
    return build("adapter", adapter_sources())


def adapter_sources() -> list[Path]:
    return sorted((_paths.NATIVE / "adapter").glob("*.cpp"))


def build(name: str, sources: Iterable[Path], executable: bool = False) -> Path:
    """The shared library or program made of `sources`, compiled now unless the cache has it.

    Any number of processes may call this at once: one compiles and the others wait. A result that is
    already there needs no compiler and no write access.
    """
    sources = [Path(source).resolve() for source in sources]
    torch = _toolchain.find_torch()
    result = location(torch, name, sources, executable)
    try:
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            with open(result.parent / "lock", "a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel drops it if this process is killed
                if not result.exists():
                    print(f"repage: compiling the {name} for torch {torch.version}, once", file=sys.stderr)
                    _make(torch, sources, result, executable)
    except OSError as error:
        raise Fault(
            f"The {name} cannot be built in {_paths.cache()}: {error.strerror}.",
            "set REPAGE_CACHE_DIR to a folder that you can write to",
        ) from None
    return result


def location(torch: Torch, name: str, sources: Sequence[Path], executable: bool = False) -> Path:
    """Where the cache keeps a result. The path changes with anything that the result depends on."""
    folders = {_paths.NATIVE / "include", _paths.NATIVE / "adapter", *(source.parent for source in sources)}
    headers = sorted(header for folder in folders for header in folder.rglob("*.h*") if header.is_file())
    torch_files = [torch.root / "version.py", torch.library("c10"), torch.library("c10_cuda")]
    # The result finds torch and librepage by their paths. Of librepage it depends only on the interface.
    key = hashlib.sha256(os.fsencode(f"{torch.root}\0{_paths.library().resolve()}"))
    for path in [Path(__file__), *torch_files, *sources, *headers]:
        key.update(hashlib.sha256(path.read_bytes()).digest())
    folder = _paths.cache() / f"{name}-torch{torch.version}-{key.hexdigest()[:16]}"
    return folder / (name if executable else f"librepage_{name}.so")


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


def _link_flags(torch: Torch) -> list[str]:
    optional = [torch.library("torch_cpu"), torch.library("torch_cuda"), _toolchain.cuda_runtime(torch)]
    libraries = [_paths.LIBRARY, torch.library("c10_cuda"), torch.library("c10")]
    libraries += [library for library in optional if library and library.exists()]
    folders = dict.fromkeys(library.parent for library in libraries)
    return [
        "-Wl,--as-needed,--allow-shlib-undefined",
        *map(str, libraries),
        *(flag for folder in folders for flag in ("-Xlinker", f"-rpath={folder}")),
        "-pthread",
        "-ldl",
    ]


def _make(torch: Torch, sources: Sequence[Path], result: Path, executable: bool) -> None:
    compiler = _toolchain.find_compiler()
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
        kind = [] if executable else ["-shared"]
        _run([*compiler, *kind, *objects, *_link_flags(torch), "-o", result.name], scratch)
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
