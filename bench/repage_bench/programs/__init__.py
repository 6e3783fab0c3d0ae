"""Real PyTorch programs to measure allocators with. Importing this package does not import torch."""

import importlib
import random
from collections.abc import Iterable, Iterator

Steps = Iterator[float | None]
"""A running program. It never ends, and yields after each step: a loss or a checksum, if it reads one."""

# Each name's module. The built-in traces were recorded from these, and the policy was tuned on them.
BUILT_IN = {
    "fold_eval": "folding",
    "fold_train": "folding",
    "graph_sage": "graphs",
    "llm_decode": "language",
    "llm_finetune": "language",
    "llm_fixed": "language",
    "moe": "layers",
    "pegasus": "language",
    "streams": "layers",
}
# These have no stored trace. They show whether the policy is fitted to the others, so do not tune on them.
HELD_OUT = {
    "batching_server": "serving",
    "prefetch_train": "vision",
    "unet_diffusion": "diffusion",
    "vit_multiscale": "vision",
}
# These are for step times: common jobs at full size, and four that differ in what holds their memory.
FULL_SIZE = {
    "activation_heavy": "large",
    "full_card": "large",
    "generate": "large",
    "prefill": "large",
    "resnet": "convolutions",
    "state_heavy": "large",
    "weight_heavy": "large",
}
ALL = BUILT_IN | HELD_OUT | FULL_SIZE
# `repage bench --paging` has one more, whose step is too short for the others to need. So has the demo.
_MODULES = ALL | {"decode": "large", "encoder": "layers"}
_PACKAGES = {"graphs": "torch_geometric", "language": "transformers", "large": "transformers"}


def package_for(name: str) -> str | None:
    """What the program needs besides torch."""
    return _PACKAGES.get(_MODULES[name])


def import_ahead(names: Iterable[str]) -> None:
    """Does as much of these programs' importing as can be done without starting CUDA."""
    for name in names:
        if package_for(name) == "transformers":
            for model in ("llama", "pegasus"):
                importlib.import_module(f"transformers.models.{model}.modeling_{model}")
        if package_for(name) != "torch_geometric":
            importlib.import_module(f"{__name__}.{_MODULES[name]}")


def start(name: str, seed: int = 1, **options: object) -> Steps:
    """Start a program on the current CUDA device. The seed alone decides its tensors' shapes."""
    import torch

    # cuDNN sizes its workspaces by free memory, which would give each allocator a different program.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    steps: Steps = getattr(module, name)(random.Random(seed), **options)
    return steps
