"""What a snapshot without enough history shows: how one device's memory was laid out at one moment."""

from dataclasses import dataclass

from repage_bench.snapshot_records import Block, Segment

_PAGE = 2 << 20


@dataclass(frozen=True)
class Layout:
    """The fields are the keys in JSON. Reserved memory is the sum of the live and the three free parts."""

    name: str
    reserved_bytes: int
    live_bytes: int
    free_in_idle_segments_bytes: int  # empty_cache would return these
    free_in_split_segments_bytes: int  # beside a live block
    free_in_private_pools_bytes: int
    movable_bytes: int  # the whole pages among those in split segments
    requests_in_history: int = 0  # too few to compare allocators on


def describe(name: str, segments: list[Segment], requests: int = 0) -> Layout:
    blocks = [block for segment in segments for block in segment.blocks]
    idle: list[Block] = []
    split: list[Block] = []
    private: list[Block] = []
    for segment in segments:
        free = [block for block in segment.blocks if not block.live]
        (private if segment.private else idle if free == segment.blocks else split).extend(free)
    parts = (blocks, [block for block in blocks if block.live], idle, split, private)
    reserved, live, in_idle, in_split, in_private = (sum(block.size for block in part) for part in parts)
    movable = sum(map(_whole_pages, split))
    return Layout(name, reserved, live, in_idle, in_split, in_private, movable, requests)


def _whole_pages(block: Block) -> int:
    first, end = -(-block.address // _PAGE), (block.address + block.size) // _PAGE
    return max(0, end - first) * _PAGE
