"""What returns at once under PyTorch's allocator does so under Repage, however long a stream is held up."""

import threading

import torch
from common import MIB, block

import repage
from repage import _simulator


def _held_up_stream(tensor):
    stream = torch.cuda.Stream(tensor.device)
    _simulator.park(stream.cuda_stream)
    _simulator.launch_read(stream.cuda_stream, tensor.data_ptr(), tensor.numel())
    return stream


def empty_cache_with_nothing_to_release():
    repage.install()
    kept = block(512)
    block(512)
    _held_up_stream(kept)
    torch.cuda.empty_cache()
    assert _simulator.counters().device_syncs == 0


def dropping_an_unused_mem_pool():
    repage.install()
    kept = block(512)
    block(20 * MIB)
    _held_up_stream(kept)
    torch.cuda.MemPool()
    assert _simulator.counters().device_syncs == 0


def a_free_on_one_device_while_another_waits():
    repage.install()
    shared, elsewhere = block(700 * MIB), block(8 * MIB, "cuda:1")
    collective = _held_up_stream(shared)
    shared.record_stream(collective)
    del shared
    waiter = threading.Thread(target=block, args=(700 * MIB,))
    waiter.start()
    while not _simulator.counters().event_syncs:
        pass
    del elsewhere  # were this to wait, the simulator would report the deadlock
    assert waiter.is_alive()
    _simulator.unpark(collective.cuda_stream)
    waiter.join()
