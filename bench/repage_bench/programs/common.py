"""What the programs share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from repage_bench.programs import Steps

CUDA = "cuda"


def bfloat16(*, cache: bool = True) -> torch.autocast:
    """Mixed precision."""
    return torch.autocast(CUDA, torch.bfloat16, cache_enabled=cache)


def train(model: nn.Module, loss: Callable[[], Tensor]) -> Steps:
    """Minimise `loss` with AdamW."""
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        torch.autograd.backward(loss())
        optimizer.step()
        optimizer.zero_grad()
        yield None


def feed_forward(width: int, activation: nn.Module) -> nn.Sequential:
    """A transformer's second half."""
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width)
    )
