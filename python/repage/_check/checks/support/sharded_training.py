"""FSDP training in which the next batch is uploaded while the optimizer runs.

FSDP allocates gradients on a stream of its own. The optimizer reads them on the main stream, unrecorded, and
`zero_grad` frees them while those reads are still queued. The batch must not land on them.
"""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import fsdp
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore

LAYERS, RANKS = 4, 2


def fsdp1(model: torch.nn.Module) -> torch.nn.Module:
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy([nn.Linear]), device_id=0)


def fsdp2(model: torch.nn.Module) -> torch.nn.Module:
    mesh = distributed.device_mesh.init_device_mesh("cuda", (RANKS,))
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def train(
    shard: Callable[[Any], Any], overlap: Any, width: int, steps: int, varied: bool
) -> list[torch.Tensor]:
    """Returns the losses and then this rank's weights, on the host."""
    _act_as_first_rank()
    torch.manual_seed(1)
    model = shard(nn.Sequential(*(nn.Linear(width, width, bias=False, device="cuda") for _ in range(LAYERS))))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data, chance = torch.randn(width, width).pin_memory(), random.Random(1)
    batch, losses = data[: width // 2].cuda(), []
    for _ in range(steps):
        loss = model(batch).square().mean()
        loss.backward()
        losses.append(loss.detach().cpu())
        overlap.hold()
        optimizer.step()
        for weight in model.parameters():
            overlap.reads(_local(weight.grad))
        optimizer.zero_grad()
        rows = chance.randrange(width // 8, width) if varied else width // 2
        batch, _labels = overlap.upload(data[-rows:], data[:rows])
    return [torch.stack(losses), *(_local(weight).detach().cpu() for weight in model.parameters())]


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return getattr(tensor, "_local_tensor", tensor)


def _act_as_first_rank() -> None:
    """With one rank FSDP shards nothing, so PyTorch's fake process group stands in for a second.

    Its all-gather repeats this rank's shard. Its reduce-scatter may write nothing, so that is replaced.
    """

    def keep_own_part(output: torch.Tensor, input: torch.Tensor, *_arguments: Any, **_keywords: Any) -> None:
        output.copy_(input.chunk(RANKS)[0])

    torch.cuda.set_device(0)
    distributed.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    distributed.reduce_scatter_tensor = distributed.reduce_scatter_single = keep_own_part
