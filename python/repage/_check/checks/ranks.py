"""DDP and FSDP steps give the same bits on Repage as on PyTorch's allocator.

The simulator cannot carry NCCL, so the rehearsal uses Gloo.
"""

import datetime
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard

import repage
from repage._check.checks.support import small_model
from repage._check.checks.support.common import be_deterministic, in_a_fork, install, peak_live
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    can_compare_results,
    instead,
)
from repage._check.forks import Skip


def _replicate(model: torch.nn.Module) -> torch.nn.Module:
    return torch.nn.parallel.DistributedDataParallel(model, device_ids=[torch.cuda.current_device()])


def _shard(model: torch.nn.Module) -> torch.nn.Module:
    mesh = distributed.device_mesh.init_device_mesh("cuda", (distributed.get_world_size(),))
    for module in (*model[1:-1], model):
        fully_shard(module, mesh=mesh)
    return model


def _rank(
    rank: int, ranks: int, store: str, wrap: Callable[[Any], Any], limit: float | None
) -> dict[str, Any]:
    """On Repage if there is a limit."""
    if limit:
        install(limit)
    be_deterministic()
    torch.cuda.set_device(rank)
    wait = datetime.timedelta(seconds=60)
    distributed.init_process_group(
        instead("nccl", "gloo"), f"file://{store}", timeout=wait, rank=rank, world_size=ranks
    )
    training = small_model.Training("cuda", width=512, length=512, scale=1 + rank, wrap=wrap)
    result = training.steps(16).result()
    distributed.destroy_process_group()
    return {"result": result, "peak": peak_live(), "stats": repage.stats() if limit else None}


def _job(wrap: Callable[[Any], Any], limits: list[float | None]) -> list[dict[str, Any]]:
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    fork, ranks = multiprocessing.get_context("fork"), len(limits)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(ranks, fork) as processes:
        jobs = [processes.submit(_rank, n, ranks, f"{folder}/store", wrap, limits[n]) for n in range(ranks)]
        return [job.result() for job in jobs]


def _compare(wrap: Callable[[Any], Any], ranks: int) -> list[dict[str, Any]]:
    if in_a_fork(torch.cuda.device_count) < ranks:
        raise Skip("needs a second GPU")
    if not (REHEARSAL or distributed.is_nccl_available()):
        raise Skip("needs a torch with NCCL")
    expected = _job(wrap, [None] * ranks)
    found = _job(wrap, [1.1 * it["peak"] + (16 << 20) for it in expected])
    for mine, theirs in zip(found, expected, strict=True):
        assert mine["stats"]["allocations"] > 0
        if can_compare_results():
            assert small_model.has_learnt(theirs["result"]), theirs
            assert mine["result"] == theirs["result"], (mine, theirs)
    return [it["stats"] for it in found]


def ddp_on_one_gpu() -> list[dict[str, Any]]:
    return _compare(_replicate, 1)


def ddp_on_two_gpus() -> list[dict[str, Any]]:
    return _compare(_replicate, 2)


def fsdp_on_one_gpu() -> list[dict[str, Any]]:
    return _compare(_shard, 1)


def fsdp_on_two_gpus() -> list[dict[str, Any]]:
    return _compare(_shard, 2)
