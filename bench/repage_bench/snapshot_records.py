"""The segments and histories in what `torch.cuda.memory._dump_snapshot` writes."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from repage._diagnose.snapshot_file import SnapshotError, field, load

REQUESTS = ("alloc", "oom")
ACQUISITIONS = ("segment_alloc", "segment_map")
RELEASES = ("segment_free", "segment_unmap")


class Event(NamedTuple):
    entry: int
    action: str  # "free", or one of those above
    address: int
    size: int
    stream: int
    stack: Any  # empty or None if the history kept none


class Block(NamedTuple):
    address: int
    size: int
    requested: int
    live: bool


class Segment(NamedTuple):
    device: int
    stream: int
    private: bool  # in the pool of a CUDA graph, or in a MemPool
    blocks: list[Block]


class Snapshot(NamedTuple):
    histories: dict[int, list[Event]]  # of the devices on which a block was asked for or freed
    segments: list[Segment]


def read(file: IO[bytes]) -> Snapshot:
    whole = load(file)
    if isinstance(whole, list):  # torch.cuda.memory_snapshot() gives the segments alone
        whole = {"segments": whole}
    segments = [_segment(each, f"segment {i}") for i, each in enumerate(field(whole, "segments", list))]
    histories = {}
    for device, history in enumerate(field({"device_traces": []} | whole, "device_traces", list)):
        events = list(_events(device, history))
        if any(event.action in (*REQUESTS, "free") for event in events):
            histories[device] = events
    return Snapshot(histories, segments)


def _events(device: int, history: Any) -> Iterator[Event]:
    if not isinstance(history, list):
        raise SnapshotError(f"the history of device {device} is not a list")
    places = (f"entry {index} of device {device}" for index in range(len(history)))
    actions = [field(entry, "action", str, where) for entry, where in zip(history, places, strict=True)]
    # A snapshot does not say which streams used a block, but it does say when they let go of it.
    free = "free_completed" if "free_completed" in actions else "free_requested"
    for index, (entry, action) in enumerate(zip(history, actions, strict=True)):
        if action in (free, *REQUESTS, *ACQUISITIONS, *RELEASES):
            where = f"entry {index} of device {device}"
            address = 0 if action == "oom" else field(entry, "addr", int, where)
            size, stream = field(entry, "size", int, where), field(entry, "stream", int, where)
            yield Event(
                index, "free" if action == free else action, address, size, stream, entry.get("frames")
            )


def _segment(record: Any, where: str) -> Segment:
    address, blocks, inside = field(record, "address", int, where), [], f"a block of {where}"
    for block in field(record, "blocks", list, where):
        size, live = (
            field(block, "size", int, inside),
            field(block, "state", str, inside).startswith("active"),
        )
        # Before torch 2.0 a snapshot had only the rounded size.
        requested = field({"requested_size": size} | block, "requested_size", int, inside) if live else 0
        blocks.append(Block(address, size, requested, live))
        address += size
    private = record.get("segment_pool_id") not in (None, (0, 0), [0, 0])
    return Segment(field(record, "device", int, where), field(record, "stream", int, where), private, blocks)
