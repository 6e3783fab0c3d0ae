"""`repage.allocators.onnxruntime.install()` puts the sessions of an unmodified onnxruntime-gpu on Repage."""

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
        ("warnings are errors", CUDA),
    ],
)
def test_a_session_is_left_alone_with_no_warning_raised(found, kind, provider):
    assert found[kind] == [provider, False, []]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("own allocator", "gpu_external_alloc"),
        ("shared arena", "use_env_allocators"),
        ("providers in options", "`providers`"),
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
    assert found["too large"].startswith("Fail: [ONNXRuntimeError] : 1 : FAIL")  # as on an arena
    assert "Failed to allocate memory for requested buffer" in found["too large"]
    assert "stranded" in found["too large"]
    assert found["afterwards"] == CUDA


def test_shrinkage_and_deletion_give_memory_back(found):
    assert max(*found["shrunk"], found["deleted"]) < 16  # MiB; a run takes over 64


def test_the_programs_options_hold_nothing_of_repages(found):
    assert found["options kept"]
    assert [found["provider options"][f"gpu_external_{it}"] for it in ("alloc", "free")] == ["0", "0"]


def test_values_are_on_their_gpu_and_can_go_to_another(found):
    assert found["devices of values"] == [0, 1]
    assert found["between GPUs"] is None


def test_a_run_takes_nothing_that_a_side_stream_may_be_reading(found):
    assert found["side stream"] is None


def test_a_bad_model_gets_onnx_runtimes_own_error(found):
    assert "INVALID_PROTOBUF" in found["bad model"]


def test_sessions_without_options_or_torch_share_only_when_asked_and_inherit_no_hook(run_python):
    program = """
        import sys, numpy, models, onnxruntime, repage.allocators.onnxruntime
        from repage import _simulator
        onnxruntime.preload_dlls(cudnn=False)

        def takes_pages(model, options=None):
            before = _simulator.counters().live_mappings
            session = onnxruntime.InferenceSession(model, options, ["CUDAExecutionProvider"])
            assert session.get_providers()[0] == "CUDAExecutionProvider"
            return _simulator.counters().live_mappings > before

        shared = onnxruntime.SessionOptions()
        shared.add_session_config_entry("session.use_env_allocators", "1")
        unasked = takes_pages(models.attention())
        repage.allocators.onnxruntime.install()
        asked, left_alone = takes_pages(models.attention()), takes_pages(models.attention(), shared)
        print(unasked, asked, left_alone, takes_pages(models.encoder(16384)), "torch" in sys.modules)
    """
    done = run_python(program, repage=True, cwd=HERE, env={"REPAGE_CONF": "limit:8MiB"})
    assert done.stdout.split()[-5:] == ["False", "True", "False", "False", "False"]
    assert "[W:onnxruntime" not in done.stderr


def test_a_job_without_torch_gets_a_summary_a_page_and_an_answer(run_repage, tmp_path):
    program = """if True:
        import numpy, models, onnxruntime, repage.allocators.onnxruntime
        onnxruntime.preload_dlls(cudnn=False)
        repage.allocators.onnxruntime.install()
        session = onnxruntime.InferenceSession(models.attention(), None, ["CUDAExecutionProvider"])
        for tokens in (2048, 16384):
            session.run(None, {"x": numpy.zeros((1, tokens, models.WIDTH), "f")})
    """
    options = ["--simulate", "256MiB", "--summary", "--report", tmp_path / "run.html"]
    said = run_repage("run", *options, "-c", program, cwd=HERE, simulated=False, check=False).stderr
    assert "repage: GPU 0: peak live" in said and "the job does not fit a card of 256.00 MiB" in said
    page = (tmp_path / "run.html").read_text()
    assert "The pool of ONNX Runtime" in page and "<h2>The error</h2>" in page and "1.00 GiB" in page
