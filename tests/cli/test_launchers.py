"""Real launchers and frameworks under `repage run`, and its --summary and --spill."""

import json
import re
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
GIB = 1 << 30
SUMMARY = re.compile(
    r"^repage: (?P<who>.*GPU \d): peak live (?P<live>.*), peak held (?P<held>.*), "
    r"(?P<moved>\d+) pages moved, (?P<driver>[\d.]+) ms in the driver, (?P<spilled>.*) spilled$",
    re.MULTILINE,
)


def test_two_torchrun_ranks(run_repage, tmp_path):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["torchrun", "--nproc-per-node=2", *rendezvous]
    options = ["--summary", "--report", tmp_path / "run.html"]
    done = run_repage(
        "run", *options, *launcher, JOBS / "ranks.py", devices=2, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert sorted(done.stdout.splitlines()) == [f"rank {rank}: the ranks hold 48 MiB" for rank in (0, 1)]
    peaks = {summary["who"]: summary["live"] for summary in SUMMARY.finditer(done.stderr)}
    assert peaks == {"rank 0, GPU 0": "16.00 MiB", "rank 1, GPU 1": "32.00 MiB"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.rank0.html", "run.rank1.html"]
    assert "<dd>32.00 MiB</dd>" in (tmp_path / "run.rank1.html").read_text()


@pytest.fixture(scope="module")
def trainers(run_repage, tmp_path_factory):
    """All three in one process, which `accelerate launch` starts."""
    folder = tmp_path_factory.mktemp("trainers")
    job = ["accelerate", "launch", "--num_processes=1", JOBS / "trainers.py"]
    done = run_repage("run", "--summary", *job, cwd=folder, env={"HF_HUB_OFFLINE": "1", "HF_HOME": folder})
    assert SUMMARY.search(done.stderr), "the job did not run on Repage"
    return json.loads((folder / "results.json").read_text())


def test_a_lightning_trainer(trainers):
    assert trainers["lightning_steps"] == 3


def test_a_transformers_trainer(trainers):
    assert trainers["transformers_steps"] == 3


def test_accelerates_batch_size_finder_recovers_from_out_of_memory(trainers):
    *failed, fitted = trainers["accelerate_batch_sizes"]
    # A sample takes 0.75 GiB of the card's 8.
    assert min(failed) > 10 >= fitted


def test_the_summary_tells_of_moves_and_spills_even_when_the_job_fails(run_repage):
    job = """if True:
        import torch
        def take(gib): return torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
        blocks = [take(1) for _ in range(6)]
        del blocks[::2]
        blocks += [take(4), take(3)]
        del blocks
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        raise SystemExit(5)
    """
    done = run_repage("run", "--summary", "--spill", "4GiB", "python", "-c", job, devices=2, check=False)
    (summary,) = SUMMARY.finditer(done.stderr)
    assert done.returncode == 5
    assert done.stderr.endswith(summary[0] + "\n")
    assert summary["live"] == "10.00 GiB"
    held, spilled = (float(summary[name].removesuffix(" GiB")) for name in ("held", "spilled"))
    assert 7 < held <= 8
    assert spilled == 3
    assert int(summary["moved"]) > 0
    assert float(summary["driver"]) > 0


def test_a_forked_worker_has_repage_and_a_summary_and_its_idle_parent_has_none(run_repage):
    job = """if True:
        import multiprocessing, repage
        repage.install()  # a script that asks for Repage itself may be run this way too
        import torch
        work = lambda: torch.empty(3 << 20, dtype=torch.uint8, device="cuda")
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    done = run_repage("run", "--summary", "python", "-c", job)
    assert [summary["live"] for summary in SUMMARY.finditer(done.stderr)] == ["3.00 MiB"]


@pytest.mark.parametrize("repage", [False, True])
def test_explain_reads_the_errors_that_the_allocators_really_raise(repage, run_python, run_repage):
    job = """
        import torch
        def take(gib): return torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
        block = take(6)
        take(5)
    """
    error = run_python(job, repage=repage, check=False).stderr
    assert re.match(r"line \d+: true shortfall of 3.00 GiB\n", run_repage("explain", input=error).stdout)
