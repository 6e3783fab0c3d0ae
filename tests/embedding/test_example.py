"""The example server, built against the installed package and run under ThreadSanitizer."""

import contextlib
import json
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20
VOCABULARY = 24 << 10  # so an encoder's weights are 24 MiB, and the card has no room for three
CARD = 72 * MIB
ENCODERS = ["a", "b", "c"]
ANSWER = np.arange(12, dtype="f").reshape(2, 3, 2)


@pytest.fixture(scope="module")
def program(build_project, onnx_runtime, cuda_wheels, tmp_path_factory):
    source = shutil.copytree(
        ROOT / "examples/inference_server", tmp_path_factory.mktemp("outside") / "server"
    )
    flags = "-Wall -Wextra -Werror -fsanitize=thread"
    return build_project(source, onnx_runtime, cuda_wheels, CMAKE_CXX_FLAGS=flags) / "inference_server"


@pytest.fixture(scope="module")
def files(onnx_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    encoder = onnx_models.encoder(VOCABULARY)
    contents = {
        "encoder": encoder,
        "constant": onnx_models.constant(ANSWER),
        "floats": onnx_models.attention(),
        "truncated": encoder[:1000],
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def card(onnx_environment):
    # The libraries are built without the sanitizer. It would see their calls of memcpy and free, and not the
    # atomic operations that order those.
    races = {"TSAN_OPTIONS": "halt_on_error=1 ignore_interceptors_accesses=1"}
    return lambda **device: onnx_environment(capacity=CARD, schedule="late", seed=1, env=races, **device)


@contextlib.contextmanager
def running(program, files, environment, *others):
    """Gives the server's port, and insists that it stops cleanly."""
    models = [f"{name}=encoder" for name in ENCODERS] + [f"{name}={name}" for name in others]
    command = [program, "--port", "0", "--vocabulary", str(VOCABULARY), "--max-tokens", "2048", *models]
    with subprocess.Popen(command, env=environment, cwd=files, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.fullmatch(r"listening on 127.0.0.1 port (\d+)\n", process.stdout.readline())[1])
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.fixture(scope="module")
def port(program, files, card):
    with running(program, files, card(), "constant", "floats", "truncated", "absent") as port:
        yield port


def ask(port, method, path, body=None):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def encode(port, model, texts):
    status, text = ask(port, "POST", "/encode", json.dumps({"model": model, "texts": texts}))
    return status, json.loads(text)


def metric(port, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(ask(port, "GET", "/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def send_at_once(port, count):
    """The statuses of requests of many lengths, any of which fits beside one model."""
    rng = random.Random(1)
    queries = [(rng.choice(ENCODERS), [[1] * rng.randint(1, 900), [2, 3]]) for _ in range(count)]
    with ThreadPoolExecutor(6) as clients:
        return [status for status, _ in clients.map(lambda query: encode(port, *query), queries)]


def test_vectors_are_averaged_over_each_texts_own_tokens(port):
    assert encode(port, "constant", [[1, 2, 3], [4]]) == (200, {"vectors": [pytest.approx([2, 3]), [6, 7]]})


def test_models_that_do_not_fit_together_take_turns_to_sleep(port):
    assert send_at_once(port, 36) == [200] * 36
    assert all(metric(port, "server_model_sleeps_total", model=name) > 0 for name in ENCODERS)
    assert metric(port, "repage_pool_live_bytes", pool="a") == 24.25 * MIB
    assert metric(port, "server_requests_total", status="200") >= 36


def test_a_request_that_can_never_fit_gets_503_and_the_server_goes_on(port):
    status, answer = encode(port, "a", [[1] * 2048] * 4)
    assert status == 503
    assert "out of memory" in answer["error"]
    assert encode(port, "b", [[1] * 2048])[0] == 200


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        ("floats", 500, "input 'x'"),
        ("truncated", 500, "parsing failed"),
        ("absent", 500, "doesn't exist"),
        ("constant", 500, "no row for each text"),
        ("unknown", 404, "a, b, c, constant"),
    ],
)
def test_a_bad_model_is_explained(port, model, status, words):
    answer = encode(port, model, [[1]])
    assert answer[0] == status
    assert words in answer[1]["error"]


def test_a_body_as_windows_saves_it_is_understood(port):
    body = '\ufeff{\r\n "model": "a",\r\n "texts": [[1]]\r\n}\r\n\r\n'.encode()
    assert ask(port, "POST", "/encode", body)[0] == 200


BAD_BODIES = [
    ({"model": None}, "model"),
    ({"texts": []}, "texts"),
    ({"texts": "hello"}, "texts"),
    ({"texts": [[1]] * 257}, "texts"),
    ({"texts": [1]}, "a text"),
    ({"texts": [[]]}, "a text"),
    ({"texts": [[0] * 2049]}, "a text"),
    ({"texts": [[VOCABULARY]]}, "token"),
    ({"texts": [[-1]]}, "token"),
    ({"texts": [[1.5]]}, "token"),
    ({"texts": [[2**64 + 1]]}, "token"),
    ({'max_"tokens"': 1}, 'max_"tokens"'),
    (b"", "JSON"),
    (b'{"model": "sm', "JSON"),
    (b"\xff\xfe", "JSON"),
    (b"[" * 30_000 + b"]" * 30_000, "JSON"),
]


@pytest.mark.parametrize(("body", "named"), BAD_BODIES, ids=range(len(BAD_BODIES)))
def test_bad_input_gets_400_and_its_name(port, body, named):
    if isinstance(body, dict):
        body = json.dumps({"model": "a", "texts": [[1]], **body})
    status, text = ask(port, "POST", "/encode", body)
    assert status == 400
    assert named in json.loads(text)["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused(port, chunked):
    body = b" " * (MIB + 1)
    assert ask(port, "POST", "/encode", iter([body]) if chunked else body)[0] == 413


def test_it_listens_on_loopback_only(port):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in sockets if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    assert listening == [f"0100007F:{port:04X}"]


# The allocator gets over a refused unmapping by itself.
@pytest.mark.parametrize(
    ("call", "nth", "fewest"),
    [("cuMemCreate", 60, 1), ("cuMemMap", 90, 1), ("cuLaunchKernel", 20, 1), ("cuMemUnmap", 30, 0)],
)
def test_three_driver_faults_fail_three_requests_at_most(program, files, card, call, nth, fewest):
    with running(program, files, card(fail=(call, nth, 999, 3))) as port:
        assert fewest <= sum(status != 200 for status in send_at_once(port, 24)) <= 3
        assert [encode(port, name, [[1] * 2048])[0] for name in ENCODERS] == [200] * 3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "at least one model"),
        (["encoder"], "NAME=FILE"),
        (['a"b=encoder'], "NAME=FILE"),
        (["a=encoder", "a=constant"], "two models"),
        (["a=constant", "--workers", "0"], "--workers"),
        (["a=constant", "--port", "80x"], "--port"),
        (["a=constant", "--host", ""], "--host"),
        (["a=constant", "--device", "1"], "device"),
        (["a=encoder", "--budget-mib", "8"], "over budget"),
        (["a=constant", "--port", "{port}"], "cannot listen"),
    ],
)
def test_a_server_that_cannot_start_says_why(program, files, card, port, arguments, named):
    command = [program, "--port", "0", *(argument.format(port=port) for argument in arguments)]
    done = subprocess.run(command, env=card(), cwd=files, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert named in done.stderr
