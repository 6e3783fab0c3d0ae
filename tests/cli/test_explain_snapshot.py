"""`repage explain` on PyTorch's memory snapshots."""

import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repage._cli import main

MIB, GIB = 1 << 20, 1 << 30


def stack(filename, line):
    return [
        {"filename": "??", "line": 0, "name": "torch::unwind"},
        {"filename": "/venv/site-packages/torch/nn/linear.py", "line": 9, "name": "forward"},
        {"filename": filename, "line": line, "name": "step"},
    ]


def segment(address, live, free, frames=(), pool=(0, 0), device=0):
    blocks = [{"size": live, "state": "active_allocated", "frames": list(frames)}]
    blocks.append({"size": free, "state": "inactive"})
    total = live + free
    return {
        "device": device,
        "address": address,
        "total_size": total,
        "segment_pool_id": pool,
        "blocks": blocks,
    }


def failure(request, free):
    return {"action": "oom", "size": request, "device_free": free, "frames": stack("train.py", 30)}


def after_a_failure():
    """A block of 4 GiB was live at the failure. Since then it went back to the driver, and another came."""
    history = [
        failure(9 * GIB, GIB),
        {"action": "alloc", "addr": 16 * GIB, "size": 4 * GIB, "frames": stack("train.py", 20)},
        failure(2 * GIB, GIB),
        {"action": "free_requested", "addr": 16 * GIB, "size": 4 * GIB},
        {"action": "free_completed", "addr": 16 * GIB, "size": 4 * GIB, "frames": stack("train.py", 99)},
        {"action": "segment_free", "addr": 16 * GIB, "size": 4 * GIB},
        {"action": "segment_alloc", "addr": 32 * GIB, "size": GIB},
        {"action": "alloc", "addr": 32 * GIB, "size": GIB},
    ]
    segments = [segment(0, GIB, 2 * GIB, stack("model.py", 5)), segment(32 * GIB, GIB, 0)]
    return {"segments": segments, "device_traces": [history, []]}


@pytest.fixture
def explain(tmp_path, capsys):
    def run(snapshot, status=0):
        path = tmp_path / "run.pickle"
        path.write_bytes(snapshot if isinstance(snapshot, bytes) else pickle.dumps(snapshot))
        assert main(["explain", str(path)]) == status
        return "".join(capsys.readouterr())

    return run


def test_the_history_is_undone_to_the_last_failure(explain):
    lines = explain(after_a_failure()).splitlines()
    assert lines[:2] == [
        "GPU 0, the last of 2 failures: fragmentation",
        "  Asked for 2.00 GiB on GPU 0: 5.00 GiB allocated, 2.00 GiB cached, 1.00 GiB free.",
    ]
    assert lines[-4:] == [
        "  The request came from train.py:30 (step).",
        "  The most live memory was allocated by:",
        "    4.00 GiB in 1 block: train.py:20 (step)",
        "    1.00 GiB in 1 block: model.py:5 (step)",
    ]


def test_a_private_pools_free_blocks_are_no_cache(explain):
    snapshot = {"segments": [segment(0, GIB, 6 * GIB, pool=(1, 0))], "device_traces": [[failure(GIB, 0)]]}
    assert explain(snapshot).startswith("GPU 0: memory idle in private pools\n")


@pytest.mark.parametrize("wrap", [list, lambda segments: {"segments": segments, "device_traces": [[], []]}])
def test_without_history_each_device_is_described(explain, wrap):
    output = explain(wrap([segment(0, GIB, MIB), segment(0, 2 * GIB, GIB, pool=(0, 1), device=1)]))
    assert (
        "GPU 0: no failed request is recorded\n  1.00 GiB live, 0 bytes idle in private pools, 1.00 MiB"
        in output
    )
    assert "GPU 1: no failed request is recorded\n  2.00 GiB live, 1.00 GiB idle in private pools" in output
    assert "_record_memory_history" in output


def test_an_empty_snapshot(explain):
    assert explain({"segments": [], "device_traces": [[]]}) == "The snapshot holds no GPU memory.\n"


def test_names_cannot_steer_the_terminal(explain):
    assert "?[2J?x.py:1 (step)" in explain([segment(0, GIB, 0, stack("\x1b[2J\nx.py", 1))])


def test_no_code_runs_from_a_pickle(explain, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "asks for the Python object" in explain({"segments": [MakesAFolder()]}, status=1)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("snapshot", "cause"),
    [(pickle.dumps(after_a_failure())[:200], "cut short"), ({"weights": 1}, "no valid 'segments'")],
)
def test_what_is_no_snapshot(explain, snapshot, cause):
    assert cause in explain(snapshot, status=1)


def records(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from records(inner)


@given(st.data(), st.sampled_from([None, -1, 0, 1 << 70, "x", 0.5, [], [1], [[1]], {}]))
def test_any_damaged_field_gives_an_answer_or_an_error(tmp_path_factory, data, junk):
    snapshot, path = after_a_failure(), tmp_path_factory.getbasetemp() / "damaged.pickle"
    record = data.draw(st.sampled_from(list(records(snapshot))))
    record[data.draw(st.sampled_from(list(record)))] = junk
    path.write_bytes(pickle.dumps(snapshot))
    assert main(["explain", str(path)]) in (0, 1)


def test_a_snapshot_that_torch_wrote_after_the_error(run_python, tmp_path, capsys):
    job = """import torch
def take(gib): return torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
def work():
    blocks = [take(2) for _ in range(3)]
    take(5)
torch.cuda.memory._record_memory_history(stacks="python")
try: work()
except torch.OutOfMemoryError: pass
torch.cuda.empty_cache()
torch.cuda.memory._dump_snapshot("run.pickle")
"""
    run_python(job, cwd=tmp_path)
    assert main(["explain", str(tmp_path / "run.pickle")]) == 0
    output = capsys.readouterr().out
    assert output.startswith("GPU 0: true shortfall of 3.00 GiB\n")
    assert "6.00 GiB in 3 blocks: <string>:2 (take)" in output
