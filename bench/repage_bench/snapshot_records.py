"""Reads what `torch.cuda.memory._dump_snapshot` writes, without running any code from the pickle."""

import pickle
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, NoReturn

from repage_bench.trace import TraceError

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


class _PlainData(pickle.Unpickler):
    """A pickle can call only what it has looked up, and a snapshot looks nothing up."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise TraceError(f"it asks for the Python object {f'{module}.{name}'[:80]!r}, which no snapshot does")


def read(file: IO[bytes]) -> Snapshot:
    whole = _unpickle(file)
    if isinstance(whole, list):  # torch.cuda.memory_snapshot() gives the segments alone
        whole = {"segments": whole}
    segments = [_segment(each, f"segment {i}") for i, each in enumerate(_field(whole, "segments", list))]
    histories = {}
    for device, history in enumerate(_field({"device_traces": []} | whole, "device_traces", list)):
        events = list(_events(device, history))
        if any(event.action in (*REQUESTS, "free") for event in events):
            histories[device] = events
    return Snapshot(histories, segments)


def _unpickle(file: IO[bytes]) -> Any:
    try:
        return _PlainData(file).load()
    except TraceError:
        raise
    except Exception as error:  # pickle documents that damaged data may raise any exception
        raise TraceError(f"the pickle is damaged or cut short ({error})") from None


def _field(record: Any, key: str, kind: type, where: str = "the snapshot") -> Any:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < 1 << 64):
        raise TraceError(f"{where} has no valid {key!r}")
    return value


def _events(device: int, history: Any) -> Iterator[Event]:
    if not isinstance(history, list):
        raise TraceError(f"the history of device {device} is not a list")
    places = (f"entry {index} of device {device}" for index in range(len(history)))
    actions = [_field(entry, "action", str, where) for entry, where in zip(history, places, strict=True)]
    # A snapshot does not say which streams used a block, but it does say when they let go of it.
    free = "free_completed" if "free_completed" in actions else "free_requested"
    for index, (entry, action) in enumerate(zip(history, actions, strict=True)):
        if action in (free, *REQUESTS, *ACQUISITIONS, *RELEASES):
            where = f"entry {index} of device {device}"
            address = 0 if action == "oom" else _field(entry, "addr", int, where)
            size, stream = _field(entry, "size", int, where), _field(entry, "stream", int, where)
            yield Event(
                index, "free" if action == free else action, address, size, stream, entry.get("frames")
            )


def _segment(record: Any, where: str) -> Segment:
    address, blocks, inside = _field(record, "address", int, where), [], f"a block of {where}"
    for block in _field(record, "blocks", list, where):
        size, live = (
            _field(block, "size", int, inside),
            _field(block, "state", str, inside).startswith("active"),
        )
        # Before torch 2.0 a snapshot had only the rounded size.
        requested = _field({"requested_size": size} | block, "requested_size", int, inside) if live else 0
        blocks.append(Block(address, size, requested, live))
        address += size
    private = record.get("segment_pool_id") not in (None, (0, 0), [0, 0])
    return Segment(
        _field(record, "device", int, where), _field(record, "stream", int, where), private, blocks
    )
