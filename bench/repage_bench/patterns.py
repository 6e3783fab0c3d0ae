"""Small programs that are hard on an allocator: each leaves lasting blocks in memory that larger ones need.

They only allocate and free, so they write their traces directly and need no torch. Their sizes suit a card of
80 GiB. The seed decides the random sizes and choices.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterable

from repage_bench.devices import GIB, MIB
from repage_bench.trace import Trace, TraceBuilder

_CARD = 80 * GIB
_ACTIVATION = 512 * MIB


class _Job:
    """The tensors of one program, all on the default stream."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.builder = TraceBuilder()
        self._numbers = itertools.count()

    def allocate(self, size: float) -> int:
        block = next(self._numbers)
        self.builder.allocate(block, int(size), 0)
        return block

    def free(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.builder.free(block)

    def training_step(self, share: float) -> None:
        """A forward pass fills this share of the card with activations, and the backward pass frees them."""
        activations = [self.allocate(_ACTIVATION) for _ in range(_how_many(_ACTIVATION, share))]
        self.free(activations[::-1])


def _how_many(size: float, share: float) -> int:
    """The number of blocks of a size that fill a share of the card."""
    return int(share * _CARD / size)


def sift(job: _Job) -> None:
    """Between two training steps, a data set is loaded and filtered down to a tenth."""
    job.training_step(0.5)
    loaded = [job.allocate(job.random.uniform(3, 12) * MIB) for _ in range(_how_many(7.5 * MIB, 0.5))]
    job.free([sample for sample in loaded if job.random.random() > 0.1])
    job.training_step(0.7)


def sessions(job: _Job) -> None:
    """A server fills up with sessions' states. A random quarter is still there when a large batch comes."""
    job.allocate(0.2 * _CARD)
    job.training_step(0.6)
    states: list[int] = []
    for _ in range(2):
        arrivals = _how_many(11 * MIB, 0.4) + 1 - len(states)
        states += [job.allocate(job.random.uniform(2, 20) * MIB) for _ in range(arrivals)]
        job.random.shuffle(states)
        staying = len(states) // 4
        job.free(states[staying:])
        states = states[:staying]
        job.training_step(0.6)


def adapters(job: _Job) -> None:
    """A transformer is loaded with an adapter after each weight. The weights go, and the adapters stay."""
    layer = [size * MIB for size in (32, 8, 8, 32, 112, 112, 112)]
    job.training_step(0.7)
    job.free(_each_with_a_survivor(job, layer * _how_many(sum(layer), 0.6), 2 * MIB))
    job.training_step(0.7)


def results(job: _Job) -> None:
    """Between two training steps, an evaluation keeps a result of just over a page from each batch."""
    job.allocate(0.2 * _CARD)
    job.training_step(0.7)
    job.free(_each_with_a_survivor(job, [60 * MIB] * _how_many(62 * MIB, 0.65), 2 * MIB + 512))
    job.training_step(0.7)


def _each_with_a_survivor(job: _Job, sizes: list[int], survivor: int) -> list[int]:
    """Allocates blocks of these sizes and returns them. Each is followed by one that is never freed."""
    blocks = []
    for size in sizes:
        blocks.append(job.allocate(size))
        job.allocate(survivor)
    return blocks


def lifetimes(job: _Job) -> None:
    """Entries of a cache are replaced at random while temporaries are live, and a large block comes last."""
    entry_sizes = (512, 4096, 70_000, 900_000, 1_300_000, 3_100_000)
    cache: dict[int, int] = {}
    for _ in range(20_000):
        temporaries = [job.allocate(job.random.lognormvariate(15, 1.3) % (100 * MIB) + 1) for _ in range(4)]
        key = job.random.randrange(3000)
        if key in cache:
            job.free([cache[key]])
        cache[key] = job.allocate(job.random.choice(entry_sizes) + job.random.randrange(4096))
        job.free(temporaries)
    job.allocate(1280 * MIB)


def late_keeper(job: _Job) -> None:
    """A loop drops each output at once, for thousands of batches. Then it starts to keep the same outputs.

    An allocator that has learnt that blocks of these sizes die young is wrong about every one from then on.
    """

    def batch() -> tuple[int, int]:
        inputs = job.allocate(job.random.choice((40, 56, 72, 88)) * MIB)
        return inputs, job.allocate(job.random.choice((1.5, 2.5, 3, 5)) * MIB)

    job.allocate(0.15 * _CARD)
    job.training_step(0.65)
    for _ in range(4000):
        job.free(batch()[::-1])
    job.free([batch()[0] for _ in range(_how_many(67 * MIB, 0.6))])
    job.training_step(0.65)


PATTERNS: dict[str, Callable[[_Job], None]] = {
    pattern.__name__: pattern for pattern in (adapters, late_keeper, lifetimes, results, sessions, sift)
}


def trace(name: str, seed: int = 1) -> Trace:
    job = _Job(seed)
    PATTERNS[name](job)
    return dataclasses.replace(job.builder.finish(name), kind="pattern")
