"""Other ways to run on a small card. They need a change to the script, and run on PyTorch's allocator."""

import functools
from typing import Any

import torch

from repage_bench import programs


def accelerate(program: str, seed: int) -> programs.Steps:
    """Accelerate's `cpu_offload`, on every second layer."""
    from accelerate import cpu_offload

    def prepare(model: Any) -> Any:
        for layer in model.model.layers[::2]:
            cpu_offload(layer.cpu(), execution_device=torch.device("cuda"))
        return model

    return programs.start(program, seed, prepare=prepare)


def checkpointing(program: str, seed: int) -> programs.Steps:
    """Recomputes every layer."""

    def prepare(model: Any) -> Any:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        return model

    return programs.start(program, seed, prepare=prepare)


def save_on_cpu(program: str, seed: int) -> programs.Steps:
    """Sends all that autograd saves to pinned memory."""
    hooks = functools.partial(torch.autograd.graph.save_on_cpu, pin_memory=True)
    return _each_within(hooks, programs.start(program, seed))


def _each_within(context: Any, steps: programs.Steps) -> programs.Steps:
    while True:
        with context():
            value = next(steps)
        yield value
