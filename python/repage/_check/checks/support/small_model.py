"""A small language model whose batches vary in size, for comparing results between allocators."""

import ctypes
import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

WORDS = 256
BATCHES = (5, 9, 3, 16, 7, 13, 4, 15)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + (query @ key.mT / x.shape[-1] ** 0.5).softmax(-1) @ value
        return x + self.feed_forward(x)


def create(width: int, device: str) -> torch.nn.Module:
    torch.manual_seed(1)
    with torch.device(device):
        return nn.Sequential(nn.Embedding(WORDS, width), Block(width), Block(width), nn.Linear(width, WORDS))


def loss_of(model: torch.nn.Module, words: torch.Tensor) -> torch.Tensor:
    """The task is to give each word its successor."""
    return functional.cross_entropy(model(words).flatten(0, 1), ((words + 1) % WORDS).flatten())


class Training:
    """AdamW on `BATCHES`, each `scale` times as many texts of `length` words."""

    def __init__(
        self,
        device: str,
        width: int,
        length: int,
        scale: int = 1,
        wrap: Callable[[Any], Any] = lambda model: model,
    ) -> None:
        self.model = wrap(create(width, device))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1 / width)
        self.batches = [torch.randint(WORDS, (scale * n, length), device=device) for n in BATCHES]
        self.losses: list[torch.Tensor] = []

    def steps(self, count: int) -> "Training":
        for _ in range(count):
            loss = loss_of(self.model, self.batches[len(self.losses) % len(self.batches)])
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.losses.append(loss.detach())  # read at the end, so that the host runs ahead of a GPU
        return self

    def result(self) -> dict[str, Any]:
        return result(self.model, self.losses)


def result(model: torch.nn.Module, losses: list[torch.Tensor]) -> dict[str, Any]:
    """Every bit of the losses and of the weights, or of this rank's shards of them."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        on_host = (weight.to_local() if hasattr(weight, "to_local") else weight).detach().cpu().contiguous()
        digest.update(ctypes.string_at(on_host.data_ptr(), on_host.nbytes))
    return {"losses": [loss.item().hex() for loss in losses], "weights": digest.hexdigest()}


def has_learnt(result: dict[str, Any]) -> bool:
    """Equal results would prove little if they were all zeros or NaNs."""
    first, *_, last = map(float.fromhex, result["losses"])
    return 0 < last < 0.9 * first
