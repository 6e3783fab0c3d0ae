"""A checked sequence of allocator operations, whichever file it came from."""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

MOST_LIVE_BYTES = 1 << 40
MOST_STREAMS = 256
# A program that dies of a failed request may allocate a little while it cleans up. One that allocates more
# than this has recovered, as cuDNN and batch-size finders do, and did not need that memory.
CLEAN_UP_ALLOCATIONS = 100

ALLOCATE, FREE, USE, EMPTY_CACHE = range(4)

Kind = Literal["program", "pattern", "file"]
"""Where a trace came from. Each kind has its own targets."""


class TraceError(ValueError):
    """An operation that cannot be right. The reader adds where it stands."""


@dataclass(frozen=True)
class Trace:
    name: str
    words: array  # two for each operation, laid out as `Operation` in cpp/player.h
    peak_live: int
    streams: int
    notes: tuple[str, ...]
    records_streams: bool  # whether any block is used on a second stream
    kind: Kind = "file"

    @property
    def operations(self) -> int:
        return len(self.words) // 2


class TraceBuilder:
    """Numbers blocks and streams densely, so that the replay needs only arrays. Stream 0 is the default."""

    def __init__(self) -> None:
        self._words = array("Q")
        self._blocks: dict[Hashable, tuple[int, int]] = {}  # the slot and size of each live block
        self._spare_slots: list[int] = []
        self._streams = {0: 0}
        self._live = self._peak = self._allocations = self._failures = 0
        self._records_streams = False
        self._last_failure: _Failure | None = None

    def allocate(self, block: Hashable, size: int, stream: int) -> None:
        if block in self._blocks:
            raise TraceError(f"block {block} is allocated again before it was freed")
        self._live += size
        if self._live > self._peak:
            self._peak = self._live
            if self._peak > MOST_LIVE_BYTES:
                raise TraceError("more than 1 TiB is live, which is the most that can be replayed")
        slot = self._spare_slots.pop() if self._spare_slots else len(self._blocks)
        self._blocks[block] = slot, size
        self._allocations += 1
        self._words.extend(_encode(ALLOCATE, slot, self._stream(stream), size))

    def free(self, block: Hashable) -> None:
        slot, size = self._find(block)
        del self._blocks[block]
        self._spare_slots.append(slot)
        self._live -= size
        self._words.extend(_encode(FREE, slot, 0, size))

    def use(self, block: Hashable, stream: int) -> None:
        """Another stream uses the block, as `Tensor.record_stream` says."""
        self._words.extend(_encode(USE, self._find(block)[0], self._stream(stream), 0))
        self._records_streams = True

    def empty_cache(self) -> None:
        self._words.extend(_encode(EMPTY_CACHE, 0, 0, 0))

    def fail(self, size: int, stream: int) -> None:
        """A request ran out of memory."""
        self._failures += 1
        slot = len(self._blocks) + len(self._spare_slots)
        self._last_failure = _Failure(
            len(self._words), self._allocations, slot, self._stream(stream), size, self._live + size
        )

    def finish(self, name: str, notes: tuple[str, ...] = ()) -> Trace:
        failure = self._last_failure
        if failure and self._allocations - failure.allocations <= CLEAN_UP_ALLOCATIONS:
            self._replay(failure)
            notes += (
                f"The run ended on a failed request for {failure.size:,} bytes, which is replayed. "
                "What the program would have asked for next is unknown.",
            )
        if self._failures:
            notes += (f"Failed requests that the program recovered from are left out: {self._failures}.",)
        if not self._peak:
            raise TraceError("it holds no allocation")
        return Trace(name, self._words, self._peak, len(self._streams), notes, self._records_streams)

    def _replay(self, failure: "_Failure") -> None:
        if failure.live > MOST_LIVE_BYTES:
            raise TraceError(
                f"its last request, for {failure.size:,} bytes, takes it past the limit of 1 TiB"
            )
        both = _encode(ALLOCATE, failure.slot, failure.stream, failure.size)
        self._words[failure.word : failure.word] = array(
            "Q", both + _encode(FREE, failure.slot, 0, failure.size)
        )
        self._peak = max(self._peak, failure.live)
        self._failures -= 1

    def _find(self, block: Hashable) -> tuple[int, int]:
        try:
            return self._blocks[block]
        except KeyError:
            raise TraceError(f"block {block} is not live") from None

    def _stream(self, stream: int) -> int:
        number = self._streams.setdefault(stream, len(self._streams))
        if number >= MOST_STREAMS:
            raise TraceError(f"there are more than {MOST_STREAMS} streams, the most that can be replayed")
        return number


@dataclass(frozen=True)
class _Failure:
    word: int
    allocations: int
    slot: int
    stream: int
    size: int
    live: int


def _encode(kind: int, slot: int, stream: int, size: int) -> tuple[int, int]:
    return size, slot | stream << 32 | kind << 48
