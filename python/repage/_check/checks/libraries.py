"""FSDP and Transformers' offloaded KV cache give the same bits on Repage, beside a prefetcher.

Each program frees blocks that the main stream has yet to read, and
uploads on another stream while a slow kernel holds those reads back. An upload that landed on such a block
would change the results. A check also fails if, under PyTorch's allocator, no upload ends before that kernel
does, since equal results would then prove nothing.
"""

import ctypes
import functools
import hashlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

import repage
from repage import _simulator
from repage._check.checks.support import sharded_training
from repage._check.checks.support.common import be_deterministic, in_a_fork, install
from repage._check.checks.support.overlap import ParkedStream, SlowKernel
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    can_compare_results,
    instead,
)
from repage._check.forks import Skip

STEPS = 20


def _observe(program: Callable[..., Any], on_repage: bool) -> dict[str, Any]:
    if on_repage:
        install()
    if REHEARSAL:
        _simulator.replace_card(data=False)  # only kernels read the uploads
    be_deterministic()
    overlap = instead(SlowKernel, ParkedStream)()
    results = program(overlap)
    return {
        **(_bits(results) if can_compare_results() else {}),
        "stats": repage.stats() if on_repage else None,
        **overlap.figures(),
    }


def _bits(results: list[torch.Tensor]) -> dict[str, Any]:
    digest = hashlib.sha256()
    for result in map(torch.Tensor.contiguous, results):
        digest.update(ctypes.string_at(result.data_ptr(), result.nbytes))
    meaningful = all(bool(result.isfinite().all() and result.any()) for result in results)
    return {"bits": digest.hexdigest(), "meaningful": meaningful}


def _compare(program: Callable[..., Any]) -> dict[str, Any]:
    expected, found = (in_a_fork(_observe, program, on_repage) for on_repage in (False, True))
    assert expected["overlapped"] > 0, (
        f"No upload ended before the slow kernel, so none could race: {expected}"
    )
    assert found["stats"]["allocations"] > 0
    if can_compare_results():
        assert expected["meaningful"], expected
        assert found["bits"] == expected["bits"], (found, expected)
    return {"overlapped_on_pytorch": expected["overlapped"], **found}


def _compare_training(shard: Callable[[Any], Any]) -> dict[str, Any]:
    train = functools.partial(sharded_training.train, shard, width=4096, steps=STEPS)
    return {
        shapes: _compare(functools.partial(train, varied=shapes == "varied"))
        for shapes in ("fixed", "varied")
    }


def fsdp1_beside_a_prefetcher() -> dict[str, Any]:
    return _compare_training(sharded_training.fsdp1)


def fsdp2_beside_a_prefetcher() -> dict[str, Any]:
    return _compare_training(sharded_training.fsdp2)


def an_offloaded_cache_beside_a_prefetcher() -> dict[str, Any]:
    if importlib.util.find_spec("transformers") is None:
        raise Skip("needs transformers")
    from repage._check.checks.support.offloaded_decoding import decode

    return _compare(functools.partial(decode, texts=16, length=1024, steps=STEPS))
