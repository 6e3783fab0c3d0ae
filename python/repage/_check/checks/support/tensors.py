"""Tensors of known bytes. Only copies touch them, so they serve on the simulated device too."""

from collections.abc import Callable
from typing import Any

import torch

from repage._check.checks.support.rehearsal import carries_bytes


def block(size: int, device: str = "cuda") -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def pattern(size: int, seed: int, pinned: bool = False) -> torch.Tensor:
    words = torch.empty(size // 8, dtype=torch.int64, pin_memory=pinned)
    if carries_bytes():
        words.random_(generator=torch.Generator().manual_seed(seed))
    return words.view(torch.uint8)


def holds(tensor: torch.Tensor, seed: int, inverted: bool = False) -> bool:
    found = tensor.cpu()  # the copy is checked even if it carries no bytes
    return not carries_bytes() or torch.equal(~found if inverted else found, pattern(tensor.numel(), seed))


def failure(action: Callable[[], Any], words: str = "") -> list[Any] | None:
    """The type of what `action` raises, and whether its message has `words`."""
    try:
        action()
    except Exception as error:
        return [type(error).__name__, words in str(error)]
    return None


def capture_copy(
    source: torch.Tensor, pool: tuple[int, int] | None = None
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    """A graph that copies `source` through a temporary, which is freed during the capture."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = source.clone().clone()
    return graph, result


def replays(graph: torch.cuda.CUDAGraph, source: torch.Tensor, result: torch.Tensor, seed: int) -> bool:
    source.copy_(pattern(source.numel(), seed))
    graph.replay()
    return holds(result, seed)
