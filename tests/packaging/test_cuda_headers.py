"""Where CMake finds the CUDA headers under `pip install --no-build-isolation`, which fetches none."""

import json
import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")


def put(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).symlink_to(HEADERS / name)


def as_torch_brings_them(site):
    put(site / "nvidia/cu13/include", set(os.listdir(HEADERS)) - {"crt"})


@pytest.fixture
def configure(tmp_path):
    """configure(*options, **variables), as scikit-build-core does, on a machine that has only tmp_path."""

    def run(*options, **variables):
        command = [shutil.which("cmake"), "-S", ROOT, "-B", tmp_path / "build", "-DSKBUILD=2"]
        command += ["-DBUILD_TESTING=OFF", "-DREPAGE_SIMULATOR=ON", f"-DCMAKE_PREFIX_PATH={tmp_path}/my site"]
        command += [
            f"-DCMAKE_FIND_ROOT_PATH={tmp_path}",
            "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY",
            *options,
        ]
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def commands(tmp_path, target):
    entries = json.loads((tmp_path / "build/compile_commands.json").read_text())
    return [shlex.split(it["command"]) for it in entries if f"/{target}.dir/" in it["command"]]


@pytest.mark.parametrize("source", ["CUDA_HOME", "nvcc", "triton"])
def test_crt_is_found_elsewhere_than_in_torchs_wheels(source, configure, tmp_path):
    as_torch_brings_them(tmp_path / "my site")
    toolkit = tmp_path / ("my site/triton/backends/nvidia" if source == "triton" else "my toolkit")
    put(toolkit / "include", ["crt"])
    (toolkit / "bin").mkdir()
    (toolkit / "bin/nvcc").touch(0o755)
    variables = {
        "CUDA_HOME": {"CUDA_HOME": str(toolkit)},
        "nvcc": {"PATH": f"{toolkit}/bin:{os.environ['PATH']}"},
        "triton": {},
    }
    done = configure(**variables[source])
    assert done.returncode == 0, done.stderr
    (command,) = commands(tmp_path, "repage_sim")
    preprocess = [*command[: command.index("-o")], "-M", command[-1]]
    included = subprocess.run(preprocess, cwd=tmp_path / "build/simulator", capture_output=True, text=True)
    assert included.returncode == 0 and "crt/host_defines.h" in included.stdout, included.stderr


def test_with_cuda_12_alone_only_the_simulated_device_is_left_out(configure, tmp_path):
    folder = tmp_path / "my site/nvidia/cuda_runtime/include"
    put(folder, ["crt"])
    (folder / "cuda.h").write_text("#define CUDA_VERSION 12080\n")
    done = configure()
    assert done.returncode == 0 and "built without it" in " ".join(done.stderr.split()), done.stderr
    assert commands(tmp_path, "repage_core") and not commands(tmp_path, "repage_sim")


def test_outside_pip_a_simulator_that_cannot_be_built_is_an_error(configure, tmp_path):
    as_torch_brings_them(tmp_path / "my site")
    done = configure("-DSKBUILD=")
    assert done.returncode != 0 and "crt/ folder" in " ".join(done.stderr.split())
