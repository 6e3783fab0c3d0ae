"""repage/onnxruntime.hpp, built against the installed package and run under an unmodified onnxruntime-gpu."""

from pathlib import Path

from repage import _simulator

ROOT = Path(__file__).resolve().parents[2]


def test_sessions_take_their_memory_from_pools(
    run, prefix, library, cuda_headers, onnx_runtime, onnx_models, onnx_environment, tmp_path, monkeypatch
):
    libraries = [library, onnx_runtime / "lib/libonnxruntime.so.1", _simulator.library_path()]
    flags = [
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{prefix}/include",
        f"-I{ROOT}/simulator/include",
    ]
    flags += [f"-isystem{cuda_headers}", f"-isystem{onnx_runtime}/include/onnxruntime/core/session"]
    flags += [f"-Wl,-rpath,{path.parent}" for path in libraries]
    monkeypatch.chdir(tmp_path)
    run("c++", *flags, ROOT / "tests/onnx_runtime/adapter.cpp", *libraries, "-lgtest", "-lgtest_main")
    Path("attention.onnx").write_bytes(onnx_models.attention())
    Path("scratch.onnx").write_bytes(onnx_models.scratch())
    assert "[  PASSED  ]" in run("./a.out", env=onnx_environment(schedule="manual"))
