"""Tensors shared between two processes, and written by kernels in both."""

from typing import Any

import torch
import torch.multiprocessing

import repage
from repage._check.checks.support.common import MIB, install, scribble
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    carries_bytes,
    sized,
)
from repage._check.checks.support.tensors import holds, pattern

SIZES = (4096, 3 * MIB + 4104, sized(300, 10) * MIB)
CARD = 6 * SIZES[-1]


def _invert(tensor: torch.Tensor) -> None:
    if REHEARSAL:
        on_host = tensor.cpu()
        tensor.copy_(~on_host if carries_bytes() else on_host)
    else:
        tensor.bitwise_not_()


def _peer(pipe: Any) -> None:
    """Inverts what it is sent, and sends tensors of its own."""
    received = pipe.recv()
    assert all(holds(it, it.numel()) for it in received)
    for tensor in received:
        _invert(tensor)
    own = [pattern(size, 2).cuda() for size in SIZES]
    torch.cuda.synchronize()
    pipe.send((torch.cuda.get_allocator_backend(), own))
    pipe.recv()
    assert all(holds(it, 2, inverted=True) for it in own)


def _start() -> tuple[Any, Any]:
    context = torch.multiprocessing.get_context("fork")
    mine, theirs = context.Pipe()
    process = context.Process(target=_peer, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return process, mine


def _exchange(process: Any, pipe: Any, sent: list[torch.Tensor]) -> str:
    pipe.send(sent)
    backend, received = pipe.recv()
    for size in (1, 2, 4):  # pages move around what is shared
        scribble(size * SIZES[-1])
    assert all(holds(it, it.numel(), inverted=True) for it in sent)
    while received:
        _invert(received.pop())
    torch.cuda.synchronize()
    pipe.send("done")
    process.join()
    assert process.exitcode == 0
    return backend


def both_on_repage() -> None:
    install(CARD)
    process, pipe = _start()
    assert _exchange(process, pipe, [pattern(size, size).cuda() for size in SIZES]) == "repage"


def plain_memory_with_a_process_on_pytorchs_allocator() -> None:
    process, pipe = _start()
    install(CARD + 32 * MIB)
    with repage.plain_memory():
        sent = [pattern(size, size).cuda() for size in SIZES]
    assert _exchange(process, pipe, sent) == "native"
