"""`repage run --simulate`: whether a job fits a card, and what holds its peak, with no GPU."""

import argparse
import re
from collections import defaultdict

import pytest

from repage._commands import simulate
from repage._diagnose.report import fit
from repage._diagnose.report.run import Device, Holding, Line

GIB = 1 << 30
JOB = """import sys, torch
weights = torch.empty(4 << 30, dtype=torch.uint8, device="cuda:1")
torch.empty(int(sys.argv[1]) << 30, dtype=torch.uint8, device="cuda:1").zero_()
"""


@pytest.fixture
def run_job(run_repage, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    setting = {"simulated": False, "cwd": tmp_path, "check": False, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    return lambda *words: run_repage("run", "--simulate", "2x24GB", *words, **setting)


def test_a_job_that_fits_is_told_what_holds_its_peak(run_job, tmp_path):
    done = run_job("--report", "run.html", "job.py", "12")
    assert done.returncode == 0 and "values are not computed" in done.stderr
    assert "simulated GPU 1: the job fits a card of 24.00 GiB, with 8.00 GiB to spare" in done.stderr
    rows = re.findall(r"([\d.]+) GiB +(\d+)%  \S*job\.py:(\d)  (\w+)", done.stderr)
    assert rows == [("12.00", "75", "3", "torch"), ("4.00", "25", "2", "weights")]
    assert "no values were computed" in (tmp_path / "run.html").read_text()


def test_a_job_that_does_not_fit_fails_as_on_a_gpu(run_job):
    done = run_job("job.py", "21")
    assert done.returncode == 1
    assert re.search(r"(?s)OutOfMemoryError.*the job does not fit a card of 24\.00 GiB", done.stderr)


def test_a_job_that_stays_on_the_cpu_is_told_so(run_job):
    assert "python itself put nothing on the simulated GPU" in run_job("-c", "import torch").stderr


def test_a_torch_without_cuda_is_refused(run_repage, fake_torch, tmp_path):
    hidden = "import sys; sys.modules['onnxruntime'] = sys.modules['cupy'] = None"
    (tmp_path / "sitecustomize.py").write_text(hidden)
    env = fake_torch("2.11.0+cpu", cuda=None)
    env["PYTHONPATH"] += f":{tmp_path}"
    done = run_repage("run", "--simulate", "24GB", "-c", "pass", env=env, simulated=False, check=False)
    assert done.returncode == 1 and "CPU-only build" in done.stderr


def test_beside_onnx_runtime_it_is_only_named(run_repage, fake_torch):
    env = fake_torch("2.11.0+cpu", cuda=None)
    done = run_repage("run", "--simulate", "24GB", "-c", "pass", env=env, simulated=False)
    assert "no CUDA build of torch" in done.stderr


@pytest.mark.parametrize(
    ("stats", "uncaught", "words"),
    [
        ({"peak_live_bytes": 8 * GIB - 1024}, [], "barely fits a card of 8.00 GiB, with 1.00 KiB to spare"),
        ({"peak_spilled_bytes": GIB}, [], "fits a card of 8.00 GiB, with up to 1.00 GiB in host memory"),
        ({"failed_requests": 3}, [], "ran out of memory 3 times"),
        ({"failed_requests": 1}, [RuntimeError(), MemoryError("CUDA out of memory.")], "does not fit"),
        ({"failed_requests": 1}, [IndexError()], "no answer .* ended early, with IndexError"),
        ({}, [KeyboardInterrupt()], "up to the interruption, the job fits"),
    ],
)
def test_the_answer_claims_only_what_the_run_showed(stats, uncaught, words):
    device = Device(0, "", 8 * GIB, defaultdict(int, stats), [], [])
    assert re.search(words, next(fit.describe(device, uncaught)))


def test_a_job_that_fills_the_host_too_is_told_of_that_limit():
    device = Device(0, "", 8 * GIB, defaultdict(int, failed_requests=1, peak_spilled_bytes=GIB), [], [])
    assert "`--spill` a size" in " ".join(fit.describe(device, [MemoryError("CUDA out of memory.")]))


@pytest.mark.parametrize("held", [1, 8])
def test_a_limit_is_suspected_if_the_card_never_filled(held):
    device = Device(
        0, "", 8 * GIB, defaultdict(int, peak_spilled_bytes=GIB, peak_held_bytes=held * GIB), [], []
    )
    assert ("`limit`" in " ".join(fit.describe(device, []))) == (held == 1)


def test_a_worker_does_not_claim_that_it_finished(monkeypatch):
    monkeypatch.setattr("multiprocessing.parent_process", object)
    device = Device(0, "", 8 * GIB, defaultdict(int), [], [])
    assert next(fit.describe(device, [])).startswith("as far as this worker got, the job fits")


def test_small_holders_are_added_up():
    holders = [Holding(Line("a.py", n, "f"), Line("", 0, ""), GIB, 1) for n in range(10)]
    device = Device(0, "", 80 * GIB, defaultdict(int, peak_live_bytes=10 * GIB), [], holders)
    assert list(fit.describe(device, []))[-1].split() == ["4.00", "GiB", "40%", "other", "lines"]


@pytest.mark.parametrize("text", ["24GB", "24 GiB", "24gib", "24G", "24576MiB", "1x24GB", " 1 X 24.0 gb "])
def test_a_size_is_read_as_people_type_it(text):
    assert simulate.cards(text) == (1, 24 * GIB)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((it, "not a size with a unit") for it in ("24", "train.py", "-1GB", "2x", "")),
        *((it, "not between") for it in ("0GB", "24TB")),
        *((it, "1 to 16") for it in ("0x24GB", "17x24GB")),
    ],
)
def test_a_bad_size_is_refused(text, words):
    with pytest.raises(argparse.ArgumentTypeError, match=words):
        simulate.cards(text)
