"""The waits between streams that make a program correct under PyTorch's allocator, and no others.

They follow from what that allocator guarantees, and never from an address that it returned:

1. A new block has memory that no work can still be using, or memory that was freed from the same *cache*: the
   same stream handle, pool and size class.
2. A block is not reused until the streams that `record_stream` named have passed its free.
3. Memory is unmapped only after a wait for the whole device.

So a freed block leaves its unrecorded uses to its cache, and a new block inherits them all. Nothing waits
until that block is first used.
"""

import itertools
from dataclasses import dataclass, field

import torch
from generator import LARGEST_SMALL

_clock = itertools.count()


class Stream:
    """It has an identity of its own, because a new stream may get the handle of a destroyed one."""

    def __init__(self, torch_stream):
        self.torch, self.handle = torch_stream, torch_stream.cuda_stream

    def wait_for(self, uses):
        for stream, use in uses.items():
            if stream is not self:
                self.torch.wait_event(use.event)


@dataclass(frozen=True, order=True)
class _Use:
    time: int
    event: torch.cuda.Event


@dataclass
class Memory:
    """The latest uses of a block or of a graph's pool, each as {Stream: _Use}."""

    writes: dict = field(default_factory=dict)
    reads: dict = field(default_factory=dict)


def launch(stream, work, reads=(), writes=()):
    """Calls `work`, which queues something on `stream`, after the waits that its use of each Memory needs."""
    for memory in (*reads, *writes):
        stream.wait_for(memory.writes)
    for memory in writes:
        stream.wait_for(memory.reads)
    work()
    use = _Use(next(_clock), stream.torch.record_event())
    for memory in reads:
        memory.reads[stream] = use
    for memory in writes:
        memory.writes, memory.reads = {stream: use}, {}


class Cache:
    """What may still be using the memory of one stream handle, pool and size class."""

    def __init__(self, handle):
        self.handle, self.uses = handle, {}

    def take(self):
        return Memory(writes=dict(self.uses))

    def give_back(self, memory, recorded):
        for stream, use in (*memory.writes.items(), *memory.reads.items()):
            # PyTorch ignores record_stream for the handle that a block was allocated on.
            if stream not in recorded or stream.handle == self.handle:
                self.uses[stream] = max(use, self.uses.get(stream, use))


class Pool:
    def __init__(self):
        self.caches = {}

    def cache(self, stream, size):
        return self.caches.setdefault((stream.handle, size <= LARGEST_SMALL), Cache(stream.handle))
