"""`repage record`, and traces from real PyTorch processes."""

import json
import signal
import textwrap

import pytest

from repage_bench import record, trace_file
from repage_bench.trace import EMPTY_CACHE

MIB = 1 << 20
PRELUDE = """
import os, signal, sys, torch
def take(mib, device="cuda"):
    return torch.empty(mib << 20, dtype=torch.uint8, device=device)
"""


@pytest.fixture
def recorded(run_repage, tmp_path):
    def recorded(script, *arguments, **device):
        (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(script))
        return run_repage(
            "record", "-o", "run.trace", "job.py", *arguments, cwd=tmp_path, check=False, **device
        )

    return recorded


def test_a_job_that_dies_of_out_of_memory_leaves_its_whole_trace(recorded, tmp_path):
    script = """
        kept = take(int(sys.argv[1]))
        with torch.cuda.stream(torch.cuda.Stream()):
            handed = take(20)
        handed.record_stream(torch.cuda.current_stream())
        del handed
        if os.fork() == 0:
            del kept
            os._exit(0)
        os.wait()
        take(1000)
    """
    done = recorded(script, 300, capacity=1024 * MIB)
    assert done.returncode == 1 and "CUDA out of memory" in done.stderr and "wrote run.trace" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.py", "run.trace"]
    header, kept, handed, *rest = map(str.split, (tmp_path / "run.trace").read_text().splitlines())
    assert header == ["repage-trace", "1"]
    assert kept[2:] == [str(300 * MIB), "0"] and handed[2] == str(20 * MIB) and handed[3] != "0"
    assert rest[:3] == [["u", handed[1], "0"], ["f", handed[1]], ["x", str(1000 * MIB), "0"]]
    assert trace_file.load(tmp_path / "run.trace", "run")[0].peak_live == 1300 * MIB


def test_empty_cache_is_recorded_and_makes_the_trace_version_2(recorded, tmp_path):
    script = """
        torch.cuda.init()
        torch.cuda.empty_cache()
        take(30)
        torch.cuda.empty_cache()
        pool = torch.cuda.MemPool()
        del pool  # which empties its own cache alone
        take(40)
    """
    assert recorded(script, devices=2).returncode == 0
    header, *lines = (tmp_path / "run.trace").read_text().splitlines()
    assert header == "repage-trace 2" and [line[0] for line in lines] == list("afeaf")


def test_each_rank_and_device_gets_a_file_even_when_the_job_is_killed(recorded, tmp_path):
    script = """
        if rank_one := os.fork() == 0:
            os.environ["RANK"] = "1"
        blocks = [take(10 * rank_one + device + 1, f"cuda:{device}") for device in range(2)]
        if not rank_one:
            os.wait()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert recorded(script, devices=2).returncode == 128 + signal.SIGKILL
    assert {path.name: trace_file.load(path, "")[0].peak_live // MIB for path in tmp_path.glob("run*")} == {
        "run.rank0.device0.trace": 1,
        "run.rank0.device1.trace": 2,
        "run.rank1.device0.trace": 11,
        "run.rank1.device1.trace": 12,
    }


def test_without_a_gpu_it_records_on_the_simulated_device_and_passes_signals_on(recorded, tmp_path):
    script = """
        block = take(100_000)
        os.kill(os.getppid(), signal.SIGTERM)
        signal.pause()
    """
    done = recorded(script, simulated=False, env={"CUDA_VISIBLE_DEVICES": ""}, timeout=120)
    assert done.returncode == 128 + signal.SIGTERM and "on the simulated device" in done.stderr
    assert trace_file.load(tmp_path / "run.trace", "")[0].peak_live == 100_000 * MIB


def test_a_job_that_allocates_nothing_leaves_an_older_trace_alone(run_repage, tmp_path):
    (tmp_path / "run.trace").write_text("older")
    done = run_repage("record", "-o", "run.trace", "true", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "allocated no CUDA memory" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


@pytest.mark.parametrize(
    ("output", "message"),
    [("missing/run.trace", "cannot be written"), (".", "not a regular file"), ("train.py", "after -o")],
)
def test_a_bad_output_is_refused_before_the_job_runs(run_repage, tmp_path, output, message):
    done = run_repage("record", "-o", output, "touch", "ran", cwd=tmp_path, check=False)
    assert done.returncode == 1 and message in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parts", "labels"),
    [
        (["rank3.process9.device3"], [[]]),
        (["rank0.process8.device0", "rank1.process9.device1"], [["rank0"], ["rank1"]]),
        (["rank0.process8.device0", "rank0.process9.device1"], [["device0"], ["device1"]]),
        (["rank0.process8.device0", "rank0.process9.device0"], [["process8"], ["process9"]]),
    ],
)
def test_files_are_named_by_no_more_than_tells_them_apart(parts, labels):
    assert record.distinguish(parts) == labels


@pytest.mark.parametrize("repage", [False, True])
def test_a_real_snapshot_with_a_short_history_is_read(run_python, tmp_path, repage):
    script = """
        weights, early = take(300), take(50)
        torch.cuda.memory._record_memory_history(max_entries=12, stacks="python")
        for _ in range(20):
            take(5)
        peak = take(400)
        del early
        try:
            take(1000)
        except torch.OutOfMemoryError:
            torch.cuda.memory._dump_snapshot("oom.pickle")
    """
    run_python(PRELUDE + textwrap.dedent(script), repage=repage, cwd=tmp_path, capacity=1024 * MIB)
    (trace,) = trace_file.load(tmp_path / "oom.pickle", "oom")
    assert trace.peak_live == 1700 * MIB and "older than the history" in trace.notes[0]


@pytest.mark.parametrize(
    ("repage", "settings"),
    [(False, "expandable_segments:False"), (False, "expandable_segments:True"), (True, "")],
)
def test_a_real_snapshot_has_its_empty_cache_calls_and_not_its_retries(
    run_python, run_repage, tmp_path, repage, settings
):
    script = """
        torch.cuda.memory._record_memory_history(stacks="python")
        for step in range(8):
            take(256 + 64 * step)
            torch.cuda.empty_cache()
        print(torch.cuda.max_memory_reserved())
        torch.cuda.memory._dump_snapshot("emptied.pickle")
        first, second = take(400), take(400)
        del first
        take(500)  # which fits only with the memory of the first
        torch.cuda.memory._dump_snapshot("retried.pickle")
    """
    environment = {"PYTORCH_CUDA_ALLOC_CONF": settings}
    done = run_python(
        PRELUDE + textwrap.dedent(script), repage=repage, env=environment, cwd=tmp_path, capacity=1024 * MIB
    )
    (trace,) = trace_file.load(tmp_path / "retried.pickle", "")
    assert [word >> 48 for word in trace.words[1::2]].count(EMPTY_CACHE) == 8 and not trace.notes
    if not repage:
        run_repage("bench", "--repeats", 1, "emptied.pickle", cwd=tmp_path, simulated=False)
        results = json.loads((tmp_path / "repage-bench.json").read_text())["traces"][0]["allocators"]
        run = results["expandable" if "True" in settings else "native"]["room"]
        assert run["peak_held_bytes"] == int(done.stdout) < 750 * MIB
