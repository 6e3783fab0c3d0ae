"""What NCCL does with this process's memory."""

import os

import torch.distributed as dist


def registers_graphs() -> bool:
    """Whether a collective that is captured in a CUDA graph registers its buffers' physical pages."""
    if os.environ.get("NCCL_GRAPH_REGISTER", "").strip() == "0":
        return False
    if not dist.is_available() or not dist.is_initialized():
        return False
    return any("nccl" in backends for backends in dist.distributed_c10d._world.pg_backend_config.values())
