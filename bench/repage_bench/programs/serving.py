"""A server with continuous batching: caches of many sizes come and go in no order."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, feed_forward

WIDTH = 4096
HEADS = 32
LAYERS = 6
SLOTS = 24
CACHE_GROWTH = 256


@dataclass
class Request:
    """A sequence being served, with each layer's keys and values."""

    caches: list[Tensor]
    inputs: Tensor
    tokens_left: int
    length: int = 0

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        """Append to a layer's cache, which is copied to a larger one when full, and attend to it."""
        end = self.length + len(qkv)
        heads = qkv.view(len(qkv), 3, 1, HEADS, -1).permute(1, 2, 3, 0, 4)
        if (missing := end - self.caches[layer].shape[3]) > 0:
            more = missing + (CACHE_GROWTH if self.length else 0)
            self.caches[layer] = functional.pad(self.caches[layer], (0, 0, 0, more))
        cache = self.caches[layer][:, :, :, :end]
        cache[:, :, :, self.length :] = heads[1:]
        out = functional.scaled_dot_product_attention(heads[0], cache[0], cache[1], is_causal=not self.length)
        return out[0].transpose(0, 1).flatten(1)


def _arrival(random: Random) -> Request:
    prompt = min(12000, 16 + int(random.lognormvariate(7.2, 0.9)))
    caches = [torch.empty(2, 1, HEADS, 0, WIDTH // HEADS, device=CUDA).bfloat16() for _ in range(LAYERS)]
    inputs = torch.randn(prompt, WIDTH, device=CUDA, dtype=torch.bfloat16)
    return Request(caches, inputs, tokens_left=1 + int(random.expovariate(1 / 20)))


@torch.no_grad()
def _advance(layers: list[tuple[nn.Module, nn.Module]], running: list[Request]) -> None:
    lengths = [len(request.inputs) for request in running]
    x = torch.cat([request.inputs for request in running])
    for index, (project, mix) in enumerate(layers):
        parts = zip(running, project(x).split(lengths), strict=True)
        x = x + torch.cat([request.attend(index, qkv) for request, qkv in parts])
        x = x + mix(x)
    for request, outputs in zip(running, torch.split(x, lengths), strict=True):
        request.inputs = outputs[-1:].clone()
        request.length += len(outputs)
        request.tokens_left -= 1


def batching_server(random: Random) -> Steps:
    """Admit new prompts beside the sequences being decoded. A step is four rounds."""
    with torch.device(CUDA):
        layers: list[tuple[nn.Module, nn.Module]] = [
            (nn.Linear(WIDTH, 3 * WIDTH).bfloat16(), feed_forward(WIDTH, nn.SiLU()).bfloat16())
            for _ in range(LAYERS)
        ]
    running: list[Request] = []
    while True:
        for _ in range(4):
            arrivals = min(SLOTS - len(running), random.randint(0 if running else 1, 3))
            running += [_arrival(random) for _ in range(arrivals)]
            _advance(layers, running)
            running = [request for request in running if request.tokens_left]
        yield None
