"""The allocators that a test compares. Choose one after `import torch` and before CUDA starts."""

import torch

import repage
from repage import _paths


def _two_functions():
    names = ("repage_torch_alloc", "repage_torch_free")
    torch.cuda.memory.change_current_allocator(torch.cuda.CUDAPluggableAllocator(str(_paths.LIBRARY), *names))


CHOOSE = {"pytorch": lambda: None, "installed": repage.install, "two_functions": _two_functions}
