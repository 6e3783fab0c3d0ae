"""`repage.install()` and `repage run` put the sessions of an unmodified onnxruntime-gpu on Repage."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CUDA = "CUDAExecutionProvider"
MIB = 1 << 20


@pytest.fixture(scope="module")
def found(run_python):
    done = run_python(HERE / "sessions.py", capacity=256 * MIB, devices=2, schedule="late")
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "kind", ["plain", "separate options", "second device", "null stream", "remade", "portable list"]
)
def test_a_cuda_session_is_on_repage(found, kind):
    assert found[kind] == [CUDA, True, []]


@pytest.mark.parametrize(
    ("kind", "provider"),
    [
        ("cpu", "CPUExecutionProvider"),
        ("own allocator", CUDA),
        ("shared arena", CUDA),
        ("warnings are errors", CUDA),
    ],
)
def test_a_session_that_chose_its_memory_is_left_alone(found, kind, provider):
    assert found[kind] == [provider, False, []]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("own stream", "user_compute_stream"),
        ("remade with a stream", "user_compute_stream"),
        ("graph", "enable_cuda_graph"),
        ("limit", "gpu_mem_limit"),
        ("fraction", "memory fraction"),
        ("hooks refused", "outside Repage"),
    ],
)
def test_a_session_that_cannot_take_the_hook_stays_on_the_gpu_and_says_why(found, kind, reason):
    provider, on_repage, (warning,) = found[kind]
    assert (provider, on_repage) == (CUDA, False)
    assert reason in warning


def test_pytorch_and_a_session_take_turns_with_the_same_memory(found):
    assert found["turns"] is None
    assert (found["live at the end"], found["rejected calls"]) == (0, 0)


def test_a_run_that_does_not_fit_is_explained_and_the_session_goes_on(found):
    assert "out of memory" in found["too large"]
    assert found["afterwards"] == CUDA


def test_options_written_for_the_arena_still_work(found):
    assert found["shrinking"] is None
    assert found["options kept"]


def test_a_bad_model_gets_onnx_runtimes_own_error(found):
    assert "INVALID_PROTOBUF" in found["bad model"]


def test_repage_run_serves_a_program_without_torch(run_python):
    program = """
        import sys, numpy, models, onnxruntime
        import repage.allocators.onnxruntime
        from repage import _simulator
        repage.allocators.onnxruntime.install()
        onnxruntime.preload_dlls(cudnn=False)
        session = onnxruntime.InferenceSession(models.attention(), providers=["CUDAExecutionProvider"])
        session.run(None, {"x": numpy.zeros((2, 64, models.WIDTH), "f")})
        print(session.get_providers()[0], "torch" in sys.modules, _simulator.counters().live_mappings > 0)
    """
    assert run_python(program, repage=True, cwd=HERE).stdout.split()[-3:] == [CUDA, "False", "True"]
