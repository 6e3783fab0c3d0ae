"""Every byte survives when tensors and optimizer state go to the host and come home."""

import ctypes
from typing import Any

import torch

import repage
from repage import _paths
from repage._check.checks.support.common import MIB, install, needs_host_pages, scribble
from repage._check.checks.support.rehearsal import (
    sized,
)
from repage._check.checks.support.tensors import block, capture_copy, holds, pattern, replays

UNIT = sized(16 * MIB, MIB)
CARD = 64 * UNIT
ODD = 4104  # so that blocks begin and end inside pages


def _spilled() -> int:
    return repage.stats()["spilled_bytes"]


def on_request() -> None:
    needs_host_pages()
    install(CARD)
    side = torch.cuda.Stream()
    tensors = [pattern(units * UNIT + ODD, seed).cuda() for seed, units in enumerate([0, 20, 3])]
    view, size = tensors[1][ODD:], sum(it.nbytes for it in tensors)
    late = pattern(tensors[2].nbytes, 2, pinned=True)
    tensors[2].zero_()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        tensors[2].copy_(late, non_blocking=True)  # still under way
    for move in (repage.offload, repage.reload):
        assert move(tensors, view) == size and move(tensors) == 0
        with torch.cuda.stream(side):
            assert all(holds(it, seed) for seed, it in enumerate(tensors))
        assert view.data_ptr() == tensors[1].data_ptr() + ODD
        scribble((54 if _spilled() else 30) * UNIT)
    assert _spilled() == 0 and all(holds(it, seed) for seed, it in enumerate(tensors))


def of_optimizer_state() -> dict[str, Any]:
    """The batch grows until state must leave, and shrinks until it is home."""
    needs_host_pages()
    install(CARD, "spill:16GiB")
    weights = [torch.zeros(UNIT // 2 + ODD, device="cuda", requires_grad=True) for _ in range(4)]
    optimizer = torch.optim.AdamW(weights)

    def state() -> list[torch.Tensor]:
        return [
            optimizer.state[it][key].view(torch.uint8) for it in weights for key in ("exp_avg", "exp_avg_sq")
        ]

    def fill_state(*_: object) -> None:
        for seed, tensor in enumerate(state(), 8 * len(spilled)):
            tensor.copy_(pattern(tensor.nbytes, seed, pinned=True), non_blocking=True)

    optimizer.register_step_post_hook(fill_state)
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    spilled: list[int] = []
    for units in [1, *[36] * 4, *[1] * 10]:
        batch = block(units * UNIT)
        spilled.append(_spilled())
        del batch
        if optimizer.state:
            assert all(holds(it, seed) for seed, it in enumerate(state(), 8 * (len(spilled) - 1)))
        optimizer.step()
    assert spilled[0] == spilled[-1] == 0 and 4 * UNIT <= spilled[4] < 36 * UNIT, spilled
    return {"spilled_bytes": spilled}


def home_in_place_under_a_graph() -> dict[str, Any]:
    """repage_pool_unspill, which has no Python form."""
    needs_host_pages()
    install(CARD, "spill:16GiB")
    neighbour, source = block(58 * UNIT), pattern(12 * UNIT + ODD, 1).cuda()
    graph, result = capture_copy(source)
    del neighbour
    library, allocator, moved = ctypes.CDLL(str(_paths.library())), ctypes.c_void_p(), ctypes.c_size_t()
    assert library.repage_device_allocator(torch.cuda.current_device(), ctypes.byref(allocator)) == 0
    assert library.repage_pool_unspill(allocator, None, ctypes.byref(moved)) == 0
    assert moved.value >= 6 * UNIT and holds(source, 1) and replays(graph, source, result, 2)
    return {"moved_bytes": moved.value}
