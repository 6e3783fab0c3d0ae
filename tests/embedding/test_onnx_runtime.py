"""repage/onnxruntime.hpp, built against the installed package and run under an unmodified onnxruntime-gpu."""

import json
import re
from pathlib import Path

import pytest

from repage import _simulator

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def build_and_run(run, prefix, library, cuda_headers, onnx_runtime, onnx_environment, tmp_path, monkeypatch):
    """build_and_run(*sources_and_flags) -> the program's output. The test runs in an empty folder."""
    libraries = [library, onnx_runtime / "lib/libonnxruntime.so.1", _simulator.library_path()]
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{prefix}/include", f"-I{ROOT}/simulator/include"]
    flags += [f"-isystem{cuda_headers}", f"-isystem{onnx_runtime}/include/onnxruntime/core/session"]
    flags += [f"-Wl,-rpath,{path.parent}" for path in libraries]
    monkeypatch.chdir(tmp_path)

    def build_and_run(*words):
        run("c++", *flags, *words, *libraries)
        return run("./a.out", env=onnx_environment(schedule="manual"))

    return build_and_run


def test_sessions_take_their_memory_from_pools(build_and_run, onnx_models):
    Path("attention.onnx").write_bytes(onnx_models.attention())
    Path("scratch.onnx").write_bytes(onnx_models.scratch())
    source = ROOT / "tests/onnx_runtime/adapter.cpp"
    assert "[  PASSED  ]" in build_and_run("-std=c++20", source, "-lgtest", "-lgtest_main")


def test_the_manuals_example_puts_one_of_two_models_to_sleep(build_and_run, onnx_models):
    Path("main.cpp").write_text(re.search("```cpp(.*?)```", (ROOT / "docs/serve.md").read_text(), re.S)[1])
    for name in ("encoder", "ranker"):
        Path(f"{name}.onnx").write_bytes(onnx_models.encoder(4096))
    pools = json.loads(build_and_run("-std=c++17", "main.cpp"))["pools"]
    found = {pool["name"]: (pool["live_bytes"] >> 20, pool["asleep"]) for pool in pools}
    assert found == {"encoder": (4, 0), "ranker": (4, 1)}
