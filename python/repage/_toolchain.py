"""Finds the user's torch, the CUDA headers that match it, and a compiler.

Nothing here imports torch: that takes seconds, and fails in just the cases that need a clear report.
"""

import importlib.util
import os
import platform
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from repage._faults import Fault

OLDEST_TORCH = 208
INSTALL_TORCH = "install a CUDA build of torch 2.8 or later (https://pytorch.org/get-started/locally/)"


@dataclass(frozen=True)
class Torch:
    """An installed CUDA build of PyTorch."""

    root: Path
    version: str
    cuda: str

    @property
    def number(self) -> int:
        """major * 100 + minor."""
        major, minor = re.findall(r"\d+", self.version)[:2]
        return int(major) * 100 + int(minor)

    @property
    def cuda_major(self) -> int:
        return int(self.cuda.split(".")[0])

    def library(self, name: str) -> Path:
        return self.root / "lib" / f"lib{name}.so"

    def uses_cxx11_abi(self) -> bool:
        # The ABI of std::string is spelled out in the names of the symbols that take one.
        return b"__cxx11" in self.library("c10").read_bytes()


def _torch_root() -> Path | None:
    spec = importlib.util.find_spec("torch")
    root = Path(spec.origin).resolve().parent if spec and spec.origin else None
    return root if root and (root / "version.py").is_file() else None


def has_cuda_torch() -> bool:
    root = _torch_root()
    return bool(root and runpy.run_path(str(root / "version.py")).get("cuda"))


def find_torch() -> Torch:
    """The torch that `import torch` gives in this process, if Repage can run on it."""
    if (root := _torch_root()) is None:
        raise Fault(f"torch is not installed for {sys.executable}.", INSTALL_TORCH)
    facts = runpy.run_path(str(root / "version.py"))
    torch = Torch(root, facts["__version__"], facts.get("cuda") or "")
    if not torch.cuda:
        kind = "ROCm" if facts.get("hip") else "CPU-only"
        raise Fault(f"torch {torch.version} is a {kind} build.", INSTALL_TORCH)
    if torch.number < OLDEST_TORCH:
        raise Fault(f"torch {torch.version} is older than 2.8, the oldest supported.", INSTALL_TORCH)
    return torch


def find_compiler() -> list[str]:
    """The command that runs the C++ compiler: $CXX, or else the first of the usual names."""
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise Fault(f"CXX names {chosen[0]!r}, which is not a program.", "set CXX to g++, or unset it")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise Fault(
        "There is no C++ compiler to build the PyTorch adapter with.",
        "install g++ (apt install g++, or conda install gxx), or run `repage build` when the image is built",
    )


def cuda_includes(torch: Torch) -> list[Path]:
    """The folders with CUDA's headers: first those of torch's own CUDA version, then one with crt/."""
    folders = [root / "include" for root in _cuda_roots(torch)]
    runtime = next((folder for folder in folders if _header_major(folder) == torch.cuda_major), None)
    if runtime is None:
        raise Fault(
            f"The CUDA {torch.cuda_major} headers that torch {torch.version} needs were not found.",
            f"set CUDA_HOME to a CUDA {torch.cuda_major} toolkit, or use pip's torch, which has them",
        )
    # On the host, crt/ only defines a few macros, so that of any CUDA version will do.
    crt = next((folder for folder in [runtime, *folders] if (folder / "crt/host_defines.h").is_file()), None)
    if crt is None:
        raise Fault("CUDA's crt/ headers were not found.", "pip install nvidia-cuda-crt, or set CUDA_HOME")
    return [runtime] if crt == runtime else [runtime, crt]


def cuda_runtime(torch: Torch) -> Path | None:
    """The libcudart that torch loads, unless only the dynamic loader knows where it is."""
    name = f"libcudart.so.{torch.cuda_major}"
    paths = (root / lib / name for root in _cuda_roots(torch) for lib in ("lib", "lib64"))
    return next((path for path in paths if path.is_file()), None)


def _cuda_roots(torch: Torch) -> list[Path]:
    """Where parts of CUDA may be: NVIDIA's wheels, conda's packages, toolkits, and Triton's copy."""
    sites = [torch.root.parent, *(Path(entry) for entry in sys.path if entry)]
    wheels = [root for site in sites for root in sorted(site.absolute().glob("nvidia/cu*"))]
    conda = Path(sys.prefix, "targets", f"{platform.machine()}-linux")
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    on_path = [Path(nvcc).resolve().parent.parent] if (nvcc := shutil.which("nvcc")) else []
    # Triton comes with torch, and has the crt/ headers that torch's NVIDIA wheels lack.
    tritons = [site.absolute() / "triton/backends/nvidia" for site in sites]
    return [*wheels, conda, *named, *on_path, Path("/usr/local/cuda"), Path("/usr"), *tritons]


def _header_major(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    found = header.is_file() and re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return int(found[1]) // 1000 if found else None
