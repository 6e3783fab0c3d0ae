"""Stacks of plain layers whose routing, to experts or to streams, changes at each step."""

from random import Random

import torch
from torch import Tensor, nn

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, bfloat16, train


def moe(random: Random) -> Steps:
    """Train a mixture of experts, each of which gets a different share of the tokens every time."""
    tokens = 65536

    def expert() -> nn.Module:
        return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))

    with torch.device(CUDA):
        layers = [nn.ModuleList(expert() for _ in range(8)) for _ in range(8)]

    def loss() -> Tensor:
        x = torch.randn(tokens, 1024, device=CUDA)
        with bfloat16():
            for experts in layers:
                cuts = [0, *sorted(random.sample(range(1, tokens), 7)), tokens]
                x = x + torch.cat([each(x[cuts[i] : cuts[i + 1]]) for i, each in enumerate(experts)])
        return x.mean()

    return train(nn.ModuleList(layers), loss)


def streams(random: Random) -> Steps:
    """Serve batches of varying shape, each on one of four streams."""
    with torch.device(CUDA):
        layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
        model = nn.TransformerEncoder(layer, 4)
        del layer
        model.to(torch.bfloat16)
    pool = [torch.cuda.Stream() for _ in range(4)]
    for stream in pool:
        stream.wait_stream(torch.cuda.current_stream())
    while True:
        with torch.cuda.stream(random.choice(pool)), torch.no_grad():
            shape = random.randint(16, 256), random.randint(128, 1024), 1024
            model(torch.randn(shape, device=CUDA, dtype=torch.bfloat16))
        yield None


def encoder(_random: Random) -> Steps:
    """Encode long texts with 12 GiB of weights, which are nearly all of the peak."""
    like = {"device": CUDA, "dtype": torch.bfloat16}
    model = nn.Sequential(
        *(nn.TransformerEncoderLayer(4096, 32, 16384, batch_first=True, **like) for _ in range(32))
    )
    while True:
        with torch.no_grad():
            checksum = model(torch.randn(4, 2048, 4096, **like)).sum()
        yield checksum.item()
