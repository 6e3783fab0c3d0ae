"""Tells `repage doctor` which GPUs the installed torch has kernels for."""

import sys


def print_architectures() -> None:
    """A hook for `repage._launch.launcher`, which calls it in a child that has just imported torch."""
    # torch.cuda.get_arch_list() is empty unless CUDA works, which is the thing in doubt.
    flags = sys.modules["torch"]._C._cuda_getArchFlags() or ""
    print("architectures", flags, flush=True)
