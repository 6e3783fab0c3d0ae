"""A short tour of PyTorch's memory interface on Repage and the simulated device, for any version of torch.

It fails at the first thing that is wrong. It starts itself again with REPAGE=1, so install Repage with pip.
"""

import os
import sys

import repage
from repage import _simulator
from repage._launch import launcher

MIB = 1 << 20
CARD = 1024 * MIB


def tour() -> None:
    import torch

    def take(mib: int) -> torch.Tensor:
        return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")

    def idle_pages_move() -> None:
        blocks = [take(100) for _ in range(9)]
        del blocks[::2]
        blocks.append(take(500))
        assert torch.cuda.memory_allocated() == repage.stats(0)["live_bytes"] == 900 * MIB
        assert repage.stats(0)["moved_pages"] > 0

    def out_of_memory() -> None:
        try:
            take(2000)
        except torch.OutOfMemoryError:
            assert torch.cuda.memory_stats()["num_ooms"] == 1
            assert "Allocated memory" in torch.cuda.memory_summary()
        else:
            raise AssertionError("2000 MiB fitted on a card of 1024")

    def history_and_streams() -> None:
        torch.cuda.memory._record_memory_history(stacks="python")
        take(3).record_stream(torch.cuda.Stream())
        events = torch.cuda.memory._snapshot()["device_traces"][0]
        torch.cuda.memory._record_memory_history(None)
        assert any(event["action"] == "alloc" and event["frames"] for event in events)

    def pools() -> None:
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            block = take(30)
        assert sum(segment["allocated_size"] for segment in pool.snapshot()) == block.nbytes
        del block

    def graphs() -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            block = take(20).zero_()
        graph.replay()
        assert _simulator.backing(block.data_ptr()).physical

    def training() -> None:
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        model(torch.ones(64, 512, device="cuda")).sum().backward()
        optimizer.step()
        assert torch.cuda.memory_allocated() == repage.stats(0)["live_bytes"] > 2 * MIB

    def restored_addresses() -> None:
        storage, segments = take(9).untyped_storage(), torch.cuda.memory_snapshot()
        address = storage.data_ptr()
        storage.resize_(0)
        torch.cuda.empty_cache()
        torch.cuda.memory._restore_expandable_segments(segments, (0, 0))
        storage._resize_with_addr_(9 * MIB, address)
        assert storage.data_ptr() == address

    checks = [idle_pages_move, out_of_memory, history_and_streams, pools, graphs, training]
    if hasattr(torch.cuda.memory, "_restore_expandable_segments"):
        checks.insert(0, restored_addresses)
    for check in checks:
        check()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    if sys.argv[1:] == ["--tour"]:
        tour()
    else:
        job = [sys.executable, __file__, "--tour"]
        launcher.become(job, {**os.environ, **_simulator.environment(CARD), "REPAGE": "1"})
