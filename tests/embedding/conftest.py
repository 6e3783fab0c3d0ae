"""Repage as a C++ user gets it: installed from the build in build/ (or $REPAGE_BUILD_DIR), then moved."""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPAGE_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def run():
    """run(*command, env=None) -> its standard output. A failure fails the test."""

    def run(*command, env=None):
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="session")
def prefix(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", BUILD, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved here")


@pytest.fixture(scope="session")
def library(prefix):
    return next(prefix.glob("lib*/**/librepage.so"))


@pytest.fixture(scope="session")
def cuda_headers():
    """The folder that Repage itself was built with."""
    return Path(
        re.search("^REPAGE_CUDA_INCLUDE_DIR:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]
    )


@pytest.fixture(scope="session")
def build_project(run, prefix, tmp_path_factory):
    """build_project(source, *other_prefixes, **cmake_variables) -> the build folder of a user's project."""

    def build(source, *others, **variables):
        folder = tmp_path_factory.mktemp(source.name)
        definitions = [f"-D{name}={value}" for name, value in variables.items()]
        prefixes = ";".join(map(str, [prefix, *others]))
        run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefixes}", *definitions)
        run("cmake", "--build", folder)
        return folder

    return build


@pytest.fixture(scope="session")
def onnx_runtime():
    """The folder in which scripts/setup has put ONNX Runtime's headers and libraries."""
    folder = Path(sys.prefix, "onnxruntime")
    if not folder.exists():
        pytest.skip("scripts/setup needs micromamba to install ONNX Runtime's headers")
    return folder


@pytest.fixture(scope="session")
def onnx_models():
    return types.SimpleNamespace(**runpy.run_path(ROOT / "tests/onnx_runtime/models.py"))


@pytest.fixture(scope="session")
def cuda_wheels():
    """The folder of NVIDIA's wheels. ONNX Runtime's CUDA provider links cuBLAS and cuRAND from there."""
    return Path(sysconfig.get_path("purelib"), "nvidia/cu13")


@pytest.fixture(scope="session")
def onnx_environment(child_environment, cuda_wheels):
    """Like child_environment, for a C++ program that loads ONNX Runtime."""

    def environment(**device):
        variables = child_environment(**device)
        return variables | {"LD_LIBRARY_PATH": f"{variables['LD_LIBRARY_PATH']}:{cuda_wheels}/lib"}

    return environment
