"""What returns at once under PyTorch's allocator does so under Repage, however long a stream is held up."""

import threading

import torch
from common import MIB, block, foreign_stream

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


def dropping_a_mem_pool_whose_segment_is_in_use():
    repage.install()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        kept = block(512)
    _held_up_stream(kept)
    del pool
    torch.cuda.empty_cache()
    assert _simulator.counters().device_syncs == 0


def a_short_request_while_another_device_is_held_up():
    repage.install()
    block(8 * MIB).record_stream(torch.cuda.Stream(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        block(700 * MIB)
    _held_up_stream(block(512, "cuda:1"))
    block(700 * MIB)
    assert repage.stats()["device_waits"] == 1


def recording_a_stream_does_not_ask_for_its_id():
    repage.install()
    kept = block(512)
    with foreign_stream() as stream:
        block(512).record_stream(stream)
        _simulator.reset_counters()
        kept.record_stream(stream)
        assert _simulator.calls("cuStreamGetId") == 0
        del kept
