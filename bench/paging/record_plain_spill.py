"""record_plain_spill.py OUT: makes bench/repage_bench/paging/plain_spill.json.xz.

The H100's slowdowns under plain spill were measured at commit 0951fc8, which had no pager and let a block lie
partly on the host. To learn where that allocator put each operand, build that commit with this checkout's
simulator/ and python/repage/_simulator.py, and run this with its python/ and this bench/ on PYTHONPATH.
"""

import json
import lzma
import multiprocessing
import os
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import repage
from repage import _simulator

SMALL_MODEL = Path(__file__).resolve().parents[2] / "python/repage/_check/checks/support/small_model.py"
SHARES = (0.95, 0.85, 0.7, 0.5)


def record(limit: int | None) -> tuple[dict[str, Any], int]:
    """The timed steps of the check `training.slowdown_of_spill`, and their live peak."""
    import torch

    from repage_bench.paging import recording

    repage.install()
    repage.configure("spill:16GiB" + (f",limit:{limit}" if limit else ""))
    torch.use_deterministic_algorithms(True)
    program = runpy.run_path(str(SMALL_MODEL))
    steps = len(program["BATCHES"])
    with recording.Recorder() as recorder:
        training = program["Training"]("cuda", width=512, length=512, scale=4).steps(steps)
        torch.cuda.synchronize()
        recorder.restart()
        training.steps(steps)
    return {"steps": steps, "entries": recorder.entries}, repage.stats()["peak_live_bytes"]


def in_a_fork(limit: int | None) -> tuple[dict[str, Any], int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(record, limit).result()


if __name__ == "__main__":
    if "CUDA_SIM_CAPACITY" not in os.environ:
        settings = _simulator.environment(schedule="timed") | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)
    room, peak = in_a_fork(None)
    runs = {"room": room} | {str(share): in_a_fork(int(share * peak))[0] for share in SHARES}
    Path(sys.argv[1]).write_bytes(lzma.compress(json.dumps(runs).encode()))
