"""Compiling against the user's torch: the cache, its lock and its errors."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from repage import _simulator, _toolchain
from repage._faults import Fault
from repage_bench.build import TARGETS

BUILD = """
import pathlib, sys
from repage._build import Target
print(Target("probe", [pathlib.Path(it).resolve() for it in sys.argv[1:]], executable=True).build())
"""
PROBE = """
#include <cuda_runtime_api.h>
#include <repage/repage.h>
#include <stdio.h>
#include "answer.h"
int main() {
  printf("%d %d %d %d", REPAGE_TORCH_VERSION, _GLIBCXX_USE_CXX11_ABI, ANSWER, !!repage_version());
}
"""


@pytest.fixture
def build(tmp_path, run_python):
    """Builds a small program with a compiler that logs its calls. The folder's name needs quoting."""
    folder = tmp_path / "my sources, $HOME"
    folder.mkdir()
    (folder / "probe.cpp").write_text(PROBE)
    (folder / "answer.h").write_text("#define ANSWER 1\n")
    compiler = tmp_path / "logging-c++"
    compiler.write_text(f'#!/bin/sh\necho call >> "{tmp_path}/calls"\nexec c++ "$@"\n')
    compiler.chmod(0o755)

    def run(env, check=True):
        env = {"CXX": compiler, "CMAKE_CXX_COMPILER_LAUNCHER": None, **env}
        return run_python(BUILD, folder / "probe.cpp", env=env, check=check, simulated=False)

    run.folder = folder
    run.output = lambda env: subprocess.check_output([run(env).stdout.strip()], text=True)
    run.compiler_calls = lambda: len((tmp_path / "calls").read_text().split())
    return run


def test_eight_ranks_at_once_compile_once(build, fake_torch):
    env = fake_torch()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(build.output, [env] * 8)) == ["211 1 1 1"] * 8
    assert build.compiler_calls() == 2  # one to compile, one to link


def test_another_torch_or_header_is_compiled_anew(build, fake_torch):
    assert build.output(fake_torch()) == "211 1 1 1"
    assert build.output(fake_torch("2.12.0a0+git1234")) == "212 1 1 1"
    assert build.output(fake_torch(abi="the same version, built otherwise")) == "211 0 1 1"
    (build.folder / "answer.h").write_text("#define ANSWER 2\n")
    assert build.output(fake_torch()) == "211 1 2 1"


def test_what_is_built_needs_no_compiler_and_writes_nothing(build, fake_torch):
    result = Path(build(fake_torch()).stdout.strip())
    (result.parent / "lock").unlink()
    again = build({**fake_torch(), "CXX": None, "PATH": ""})
    assert (again.stdout.strip(), again.stderr, os.listdir(result.parent)) == (str(result), "", ["probe"])


def test_a_failed_build_shows_the_compilers_words_and_can_be_tried_again(build, fake_torch):
    failed = build({**fake_torch(), "CXX": "c++ -include no_such_header.h"}, check=False)
    assert "no_such_header.h" in failed.stderr
    assert build.output(fake_torch()) == "211 1 1 1"


@pytest.mark.parametrize(
    ("torch", "env", "words"),
    [
        ({"version": "2.11.0+cpu", "cuda": None}, {}, "torch 2.11.0+cpu is a CPU-only build"),
        ({"cuda": None, "hip": "7.0"}, {}, "is a ROCm build"),
        ({"version": "2.7.1+cu126"}, {}, "older than 2.8"),
        ({"cuda": "99.0"}, {}, "The CUDA 99 headers"),
        ({}, {"PATH": "", "CXX": None}, "There is no C++ compiler"),
        ({}, {"CXX": "no-such-compiler"}, "CXX names 'no-such-compiler'"),
        ({}, {"REPAGE_CACHE_DIR": "/dev/null/cache"}, "set REPAGE_CACHE_DIR"),
    ],
)
def test_each_fault_has_its_fix(torch, env, words, fake_torch, run_repage):
    done = run_repage("build", env={**fake_torch(**torch), **env}, check=False, simulated=False)
    assert done.returncode == 1
    assert words in done.stderr
    assert "\nFix: " in done.stderr
    assert "Traceback" not in done.stderr


def test_no_torch(run_python):
    done = run_python(["-S", "-m", "repage", "build"], check=False, simulated=False)
    assert f"torch is not installed for {sys.executable}" in done.stderr


def test_headers_of_torchs_own_cuda_come_first_and_crt_may_be_anothers(tmp_path, monkeypatch):
    wheels = tmp_path / "nvidia"
    for folder, version in (("cu13", 13000), ("cuda_runtime", 12080)):
        (wheels / folder / "include").mkdir(parents=True)
        (wheels / folder / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    torch = _toolchain.Torch(tmp_path / "torch", "2.8.0+cu128", "12.8")
    with monkeypatch.context() as patch:
        patch.setattr(_toolchain, "_cuda_roots", lambda torch: sorted(wheels.iterdir()))
        with pytest.raises(Fault, match="pip install nvidia-cuda-crt"):
            _toolchain.cuda_includes(torch)
    (wheels / "cu13/include/crt").mkdir()
    (wheels / "cu13/include/crt/host_defines.h").touch()
    assert _toolchain.cuda_includes(torch) == [wheels / "cuda_runtime/include", wheels / "cu13/include"]


@pytest.mark.parametrize("source", ["triton/backends/nvidia", "toolkit"])
def test_crt_comes_from_triton_or_from_the_toolkit_of_nvcc(source, tmp_path, monkeypatch):
    runtime, crt, nvcc = (
        tmp_path / "nvidia/cu13/include",
        tmp_path / source / "include",
        tmp_path / "toolkit/bin/nvcc",
    )
    for folder in (runtime, crt / "crt", nvcc.parent):
        folder.mkdir(parents=True)
    (runtime / "cuda_runtime_api.h").write_text("#define CUDART_VERSION 13000\n")
    (crt / "crt/host_defines.h").touch()
    nvcc.touch(0o755)
    monkeypatch.setenv("PATH", str(nvcc.parent))
    every_root = _toolchain._cuda_roots
    monkeypatch.setattr(
        _toolchain,
        "_cuda_roots",
        lambda torch: [it for it in every_root(torch) if it.is_relative_to(tmp_path)],
    )
    assert _toolchain.cuda_includes(_toolchain.Torch(tmp_path / "torch", "2.11.0", "13.0")) == [runtime, crt]


def test_a_build_without_the_simulated_device_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(_simulator, "library_path", lambda: tmp_path / "absent")
    with pytest.raises(Fault, match="has no simulated device"):
        _simulator.environment()


def test_repage_build_needs_no_driver_and_prints_the_adapter(run_repage):
    adapter = Path(run_repage("build", simulated=False).stdout.strip())
    assert adapter.read_bytes().startswith(b"\x7fELF")


def test_after_repage_build_recording_needs_no_compiler(run_repage, tmp_path):
    run_repage("build", simulated=False)
    bare = {"env": {"CXX": "no-such-compiler"}, "simulated": False, "cwd": tmp_path, "check": False}
    assert "allocated no CUDA memory" in run_repage("record", "-o", "out.trace", "true", **bare).stderr


def test_repage_build_knows_of_every_target():
    root = Path(__file__).parents[2]
    sources = [path for folder in ("python", "bench") for path in (root / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r'Target\(\s*"(\w+)"', path.read_text())}
    assert named == {target.name for target in TARGETS}
