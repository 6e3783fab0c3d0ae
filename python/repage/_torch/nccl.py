"""Keeps a region awake while NCCL may have registered its pages.

When a collective is captured in a CUDA graph, NCCL maps the physical pages of its buffers into the other
ranks. A wake gives the buffers other pages, and a replay would then exchange data through the old ones. NCCL
does not say what it has registered, so any graph counts. Setting the variable for the user is no cure either:
NCCL may have read it already, and ranks that disagree about it can hang.
"""

import ctypes
import os

import torch.distributed as dist

from repage._torch import binding


def refuse_sleep_if_registered(tag: str) -> None:
    if binding.newest_graph() and _has_peers() and not _registration_is_off():
        raise RuntimeError(
            f"Region {tag!r} cannot sleep while a CUDA graph or a used MemPool exists: NCCL registers the "
            "buffers of captured collectives by their physical pages, so a replay after a wake would use "
            "the old ones. Start the job with NCCL_GRAPH_REGISTER=0, or delete the graphs before the sleep."
        )


def _has_peers() -> bool:
    if not dist.is_available() or not dist.is_initialized():
        return False
    groups = dist.distributed_c10d._world.pg_backend_config
    return any("nccl" in backends.lower() and group.size() > 1 for group, backends in list(groups.items()))


def _registration_is_off() -> bool:
    """NCCL reads the variable once, at some time between CUDA's start and now."""
    was_off = ctypes.c_int()
    binding.call("nccl_graph_register_was_off", ctypes.byref(was_off))
    return bool(was_off) and os.environ.get("NCCL_GRAPH_REGISTER", "").strip() == "0"
