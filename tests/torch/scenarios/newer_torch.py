"""Calls that only newer versions of PyTorch have. scripts/check-torch-versions compares them on each."""

import torch
from common import MIB, block, failure, holds, pattern, present_figures
from runner import Skip
from torch.cuda import memory


def _needs(owner, call):
    if not hasattr(owner, call):
        raise Skip(f"needs a torch with {owner.__name__}.{call}")


def a_block_tells_its_stack():
    _needs(memory, "_allocation_traceback")
    memory._record_memory_history(stacks="python")
    kept = block(4096)
    frames = memory._allocation_traceback(kept.data_ptr())
    return [[frame["name"] for frame in frames[:2]], memory._allocation_traceback(4096)]


def a_block_is_annotated():
    _needs(memory, "_annotate_tensor")
    memory._record_memory_history(stacks="python")
    kept = block(1000)
    memory._annotate_tensor(kept[10:], "saved for backward")
    entries = [it for it in memory._snapshot()["device_traces"][0] if it["action"] == "annotate"]
    seen = [
        [it["addr"] == kept.data_ptr(), it["size"], it["user_metadata"], len(it["frames"])] for it in entries
    ]
    return [*seen, torch._C._cuda_memoryMetadataSupported(), memory._get_memory_metadata()]


def a_storage_returns_to_its_address():
    _needs(torch.UntypedStorage, "_resize_with_addr_")
    before, tensor, after = block(2 * MIB), block(4 * MIB), block(2 * MIB)
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    storage.resize_(0)
    del before
    seen = [failure(lambda: storage._resize_with_addr_(4 * MIB, after.data_ptr())) is not None]
    storage._resize_with_addr_(4 * MIB, address)
    return [
        *seen,
        tensor.data_ptr() == address,
        holds(tensor.copy_(pattern(4 * MIB, 1)), 1),
        present_figures(),
    ]


def each_pool_has_its_reserved_bytes():
    if torch.__version__ < "2.13":
        raise Skip("needs torch 2.13")
    pool, seen = torch.cuda.MemPool(), []

    def look():
        stats = torch.cuda.memory_stats()
        seen.append({key: value for key, value in stats.items() if "by_private_pools" in key})

    with torch.cuda.use_mem_pool(pool):
        kept = [block(1000), block(30 * MIB)]
    look()
    del kept, pool
    look()
    return seen
