"""`repage check` around its checks, which tests/gpu rehearses. tests/packaging runs the whole command."""

import json
import re
import socket
from pathlib import Path

import pytest

from repage import _cli
from repage._check import catalogue, privacy, results, session, summary

GPU = results.Subject("the GPU (H100)", simulated=False, facts={"free_bytes": 70 << 30})
PASSED, FAILED, SKIPPED = {"figures": None}, {"error": "it broke"}, {"skipped": "needs a second GPU"}
IN_PART = {"figures": None, "not_compared": "what kernels compute"}


@pytest.mark.parametrize(
    ("arguments", "device", "words"),
    [
        ([], {"devices": 0}, "There is no usable GPU, so nothing was checked"),
        ([], {"vmm": "lying"}, "has no virtual memory management"),
        (["-k", "latncy"], {}, "No check has 'latncy' in its name"),
        (["-o", "absent/out.json"], {}, "absent/out.json cannot be written"),
        (["-o", "/dev/null/out.json"], {}, "out.json cannot be written"),
    ],
)
def test_what_would_spoil_a_run_is_said_first(arguments, device, words, run_repage, tmp_path):
    done = run_repage("check", *arguments, cwd=tmp_path, check=False, **device)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert words in done.stderr and "\nFix: " in done.stderr


def test_the_usual_checks_cover_each_promise_and_all_adds_the_rest():
    usual = " ".join(catalogue.choose(False, []))
    for word in (
        "driver_rules.",
        "streams.",
        "fsdp2_beside",
        "captured",
        "spill",
        "sleep",
        "wait_for_kernels",
    ):
        assert word in usual
    assert "ranks." not in usual and catalogue.choose(True, []) == catalogue.names()
    assert all(any(name.startswith(start) for name in catalogue.names()) for start in catalogue._THOROUGH)
    assert catalogue.choose(False, [" DDP_on_one "]) == ["ranks.ddp_on_one_gpu"]


@pytest.mark.parametrize(
    ("outcomes", "first_line"),
    [
        ([PASSED, SKIPPED], "PASSED on the GPU (H100): 1 passed, 1 skipped."),
        ([PASSED, FAILED], "FAILED on the GPU (H100): 1 passed, 1 failed."),
        ([SKIPPED, SKIPPED], "INCOMPLETE on the GPU (H100): 2 skipped."),
        ([PASSED, IN_PART], "PASSED on the GPU (H100): 1 passed, 1 passed in part."),
        ([PASSED], "INCOMPLETE on the GPU (H100): 1 passed, 1 not run."),
    ],
)
def test_the_verdict(outcomes, first_line):
    word, text = summary.verdict(GPU, "ab", dict(zip("ab", outcomes, strict=False)))
    assert text.splitlines()[0] == first_line and first_line.startswith(word.upper())


def test_a_failure_on_a_busy_gpu_is_not_blamed_on_repage():
    busy = results.Subject(GPU.name, simulated=False, facts={"free_bytes": 1 << 30})
    assert "1.00 GiB was free" in summary.verdict(busy, "a", {"a": FAILED})[1]
    assert "bug report" in summary.verdict(GPU, "a", {"a": FAILED})[1]


def test_a_failure_and_then_ctrl_c_leave_a_file_without_the_path_that_was_printed(
    monkeypatch, tmp_path, capsys
):
    class Session:
        def __init__(self, rehearsal):
            self.outcomes = [{"error": f"cannot open {tmp_path}/x"}]

        def __enter__(self):
            return self.perform

        def __exit__(self, *error):
            pass

        def perform(self, name):
            if not self.outcomes:
                raise KeyboardInterrupt
            return self.outcomes.pop()

    monkeypatch.setattr(session, "start", Session)
    assert _cli.main(["check", "--rehearse", "-k", "latency", "-o", str(tmp_path)]) == 130
    assert f"cannot open {tmp_path}/x" in capsys.readouterr().out
    written = json.loads((tmp_path / "repage-check.json").read_text())
    assert (written["format"], written["version"], written["verdict"]) == ("repage-gpu-checks", 1, "failed")
    assert written["checks"] == {"latency.device_pages": {"error": "cannot open <path>"}}


CRASHES = """
    import ctypes, json, signal, sys, time
    from repage._check import forks, privacy, stacks

    def copy_a_block():
        ctypes.CDLL(None).qsort(8, 2, 1, ctypes.CDLL(None).strcmp)

    def wait_for_ever():
        time.sleep(100)

    def in_a_second_fork():
        return forks.in_a_fork(globals()[sys.argv[1]])

    stacks.print_when_killed()
    print(privacy.scrubbed(forks.in_a_fork(in_a_second_fork, seconds=2))["value"]["error"])
"""


@pytest.mark.parametrize(
    ("function", "native_frame", "ending"),
    [
        ("copy_a_block", "qsort", r"It died of signal 11 \(Segmentation fault\)"),
        ("wait_for_ever", "nanosleep", r"It was stopped after [\d.]+ s"),
    ],
)
def test_a_check_that_a_signal_kills_reports_both_its_stacks(function, native_frame, ending, run_python):
    report = run_python(CRASHES, function).stdout
    assert re.search(rf"libc\.so\.6\+0x\w+ \w*{native_frame}", report), report
    assert f" in {function}\n" in report and re.search(rf"{ending}\.$", report)


def test_a_rehearsal_has_real_sizes_and_names_what_it_did_not_compare(run_repage, tmp_path):
    chosen = ["-k", "contents.across_sleep_and_wake", "-k", "training.on_a_tight_card"]
    lines = run_repage("check", "--rehearse", *chosen, cwd=tmp_path, simulated=False).stdout.splitlines()
    assert lines[1:3] == [
        "ok       contents.across_sleep_and_wake",
        "in part  training.on_a_tight_card: did not compare what kernels compute",
    ]
    contents, training = json.loads((tmp_path / "repage-check.json").read_text())["checks"].values()
    on_an_h100 = json.loads(Path(__file__).parents[1].joinpath("gpu/h100.json").read_text())["checks"]
    assert contents["figures"]["bytes"] == on_an_h100["contents.across_sleep_and_wake"]["figures"]["bytes"]
    real_peak = on_an_h100["training.on_a_tight_card"]["figures"]["peak_live_bytes"]
    assert training["figures"]["peak_live_bytes"] == pytest.approx(real_peak, rel=0.1)
    assert "not_compared" in training and "not_compared" not in contents


def test_a_torch_that_cannot_be_imported_ends_the_session_with_its_words(fake_torch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", fake_torch(code="raise OSError('no libcudnn')")["PYTHONPATH"])
    with session.start(rehearsal=True) as perform, pytest.raises(RuntimeError, match="no libcudnn"):
        perform("latency.device_pages")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/ann lee/env/streams.py", line 3', 'File "streams.py", line 3'),
        ("No such file: '/data/ann lee/x'", "No such file: '<path>'"),
        ("/scratch/my project/lib.so: undefined symbol", "<path>: undefined symbol"),
        (
            "at /opt/a/b.cpp:12 (0x7f in ~/c/libc10.so), PATH=/x:/y",
            "at <path>:12 (0x7f in <path>), PATH=<path>:<path>",
        ),
        ("in ../secret/x and runs/secret/x", "in <path> and <path>"),
        ("node-7:412:412 [0] NCCL WARN node-7.corp.example", "<host>:412:412 [0] NCCL WARN <host>"),
        ("tcp://head:29500 via 192.0.2.7<4> or [2001:db8::1]", "<address> via <address><4> or [<address>]"),
        ("torchinductor_ann on GPU-1a2b3c4d-0000", "torchinductor_<user> on <gpu>"),
        (
            "12:30:01 c10::Error: 3 / 4 GB/s, torch 2.11.0, cannot",
            "12:30:01 c10::Error: 3 / 4 GB/s, torch 2.11.0, cannot",
        ),
    ],
)
def test_what_identifies_the_machine_is_taken_out(text, expected, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node-7.corp.example")
    monkeypatch.setattr(privacy, "_user", lambda: "ann")
    monkeypatch.setenv("PROJECT", "/scratch/my project")
    assert privacy.scrubbed({"ann": [text, 1.5]}) == {"ann": [expected, 1.5]}
