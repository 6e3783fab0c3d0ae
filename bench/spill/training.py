"""Ways to train a transformer, which know nothing of Repage. Each yields a step's name before it."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, TOKENS, VOCABULARY = 2048, 1024, 32000


def plain(fused: bool) -> Iterator[str]:
    return _train(fused, [4] * 6)


def accumulation(fused: bool) -> Iterator[str]:
    return _train(fused, [2] * 6, parts=4)


def checkpointing(fused: bool) -> Iterator[str]:
    return _train(fused, [16] * 6, recompute=True)


def growing(fused: bool) -> Iterator[str]:
    """The state is made while everything fits."""
    return _train(fused, [1, 1, 6, 6, 6, 6])


def _train(fused: bool, batches: list[int], parts: int = 1, recompute: bool = False) -> Iterator[str]:
    with torch.device("cuda"):
        embedding, head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        layers = [nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, 0, batch_first=True) for _ in range(16)]
    weights = nn.ModuleList([embedding, *layers, head]).parameters()
    optimizer = torch.optim.AdamW(weights, fused=fused or None)

    def loss(batch: int) -> torch.Tensor:
        tokens = torch.randint(VOCABULARY, (batch, TOKENS), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            x = embedding(tokens)
            for layer in layers:
                x = checkpoint(layer, x, use_reentrant=False) if recompute else layer(x)
            return nn.functional.cross_entropy(head(x).flatten(0, 1), tokens.flatten())

    for batch in batches:
        yield f"a batch of {batch}"
        for _ in range(parts):
            loss(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
