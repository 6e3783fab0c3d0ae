"""Turns one of PyTorch's memory snapshots into traces.

A snapshot does not name the streams that used a block, so the block is freed where PyTorch saw them finish.
Blocks that are older than the history are allocated first.
"""

from typing import IO

from repage_bench import layout, snapshot_records
from repage_bench.layout import Layout
from repage_bench.snapshot_records import Event, Segment
from repage_bench.snapshot_releases import empty_cache_calls
from repage_bench.trace import Trace, TraceBuilder, TraceError

_ENOUGH_REQUESTS = 1000
HOW_TO_RECORD = (
    "Call torch.cuda.memory._record_memory_history() when the program starts, and _dump_snapshot() at its end"
)


def parse(name: str, file: IO[bytes], to_compare: bool) -> list[Trace | Layout]:
    """A trace for each device that has history, and a layout for each other one that holds memory."""
    histories, segments = snapshot_records.read(file)
    devices = sorted({*histories, *(segment.device for segment in segments)})
    if not devices:
        raise TraceError(f"it holds no memory and no history of allocations. {HOW_TO_RECORD}")

    def one(device: int) -> Trace | Layout:
        own, numbered = [each for each in segments if each.device == device], f"{name} (device {device})"
        events = histories.get(device, [])
        if device in histories and not (to_compare and _is_too_short(events, own)):
            return _trace(numbered if len(histories) > 1 else name, device, events, own)
        return layout.describe(numbered if len(devices) > 1 else name, own, _requests(events))

    return [one(device) for device in devices]


def _requests(events: list[Event]) -> int:
    return sum(event.action in ("alloc", "oom") for event in events)


def _is_too_short(events: list[Event], segments: list[Segment]) -> bool:
    """Its replay would be one request, or mostly the older blocks, in an order that is made up."""
    return _requests(events) < max(2, min(_ENOUGH_REQUESTS, len(_older_blocks(events, segments))))


def _older_blocks(events: list[Event], segments: list[Segment]) -> list[tuple[int, int, int]]:
    """Blocks from before the history: those that it frees first, and live ones that it never names."""
    first = {event.address: event for event in reversed(events) if event.action in ("alloc", "free")}
    freed = [(event.address, event.size, event.stream) for event in first.values() if event.action == "free"]
    never_named = [
        (block.address, block.requested, segment.stream)
        for segment in segments
        for block in segment.blocks
        if block.live and block.address not in first
    ]
    return sorted(freed + never_named)


def _trace(name: str, device: int, events: list[Event], segments: list[Segment]) -> Trace:
    builder = TraceBuilder()
    older, calls = _older_blocks(events, segments), empty_cache_calls(events)
    for address, size, stream in older:
        builder.allocate(hex(address), size, stream)
    for event in events:
        try:
            if event.action == "alloc":
                builder.allocate(hex(event.address), event.size, event.stream)
            elif event.action == "free":
                builder.free(hex(event.address))
            elif event.action == "oom":
                builder.fail(event.size, event.stream)
            elif event.entry in calls.entries:
                builder.empty_cache()
        except TraceError as error:
            raise TraceError(f"entry {event.entry} of device {device}: {error}") from None
    notes = []
    if older:
        notes.append(
            f"Blocks older than the history: {len(older):,}. They are allocated first, without the gaps that "
            "lay between them, which flatters every allocator."
        )
    if calls.unsure:
        notes.append(
            f"Flushes of the cache that are not replayed: {calls.unsure:,}. The history has no stacks to "
            "tell whether empty_cache or a full card caused them."
        )
    return builder.finish(name, tuple(notes))
