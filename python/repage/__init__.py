"""Repage: a GPU memory allocator that moves idle pages, so that a job fits whenever its live tensors fit.

Importing this package does not import torch. Calling one of its functions does.
"""

from repage._api import (
    configure,
    install,
    no_spill,
    offload,
    paging_stats,
    plain_memory,
    region,
    reload,
    sleep,
    stats,
    wake,
)

__all__ = [
    "__version__",
    "configure",
    "install",
    "no_spill",
    "offload",
    "paging_stats",
    "plain_memory",
    "region",
    "reload",
    "sleep",
    "stats",
    "wake",
]
__version__ = "0.1.0"
