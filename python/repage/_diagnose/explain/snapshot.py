"""Explains a PyTorch memory snapshot: the last request that failed on each device, and what held the memory.

A snapshot is mostly taken after the error, when the traceback's tensors may be gone. So its history is undone
as far back as the failure.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from repage._diagnose import snapshot_file
from repage._diagnose.explain import advice
from repage._diagnose.explain.wordings import Figures
from repage._diagnose.snapshot_file import SnapshotError
from repage._diagnose.snapshot_file import field as read
from repage._units import format_bytes as size

_LARGEST = 5
_PYTHON = re.compile(r"\.py$|^<(?:string|stdin|ipython)")
_INSTALLED = re.compile(r"(?:site|dist)-packages|[/\\]lib[/\\]python\d")
_NO_STACK = "code with no recorded stack"


class _Block(NamedTuple):
    size: int
    frames: Any


@dataclass
class _Memory:
    """The allocator's memory on one device."""

    reserved: int = 0
    live: dict[int, _Block] = field(default_factory=dict)  # by address
    private: dict[int, int] = field(default_factory=dict)  # the sizes of private pools' segments, by address

    def allocated(self) -> int:
        return sum(block.size for block in self.live.values())

    def idle_in_pools(self) -> int:
        starts, idle = sorted(self.private), sum(self.private.values())
        for address, block in self.live.items():
            index = bisect_right(starts, address) - 1
            if index >= 0 and address < starts[index] + self.private[starts[index]]:
                idle -= block.size
        return max(idle, 0)


def describe(file: IO[bytes]) -> list[list[str]]:
    """For each device in use, a headline and lines of detail."""
    snapshot = snapshot_file.load(file)
    if isinstance(snapshot, list):  # what torch.cuda.memory_snapshot() returns
        snapshot = {"segments": snapshot}
    devices = _devices(read(snapshot, "segments", list))
    histories = dict(enumerate(read(snapshot, "device_traces", list) if "device_traces" in snapshot else []))
    used = sorted({*devices, *(device for device in histories if histories[device])})
    return [_describe(device, devices[device], histories.get(device, [])) for device in used]


def _devices(segments: list[Any]) -> defaultdict[int, _Memory]:
    devices: defaultdict[int, _Memory] = defaultdict(_Memory)
    for index, segment in enumerate(segments):
        where = f"segment {index}"
        memory = devices[read(segment, "device", int, where)]
        address, total = read(segment, "address", int, where), read(segment, "total_size", int, where)
        memory.reserved += total
        if segment.get("segment_pool_id") not in (None, (0, 0), [0, 0]):
            memory.private[address] = total
        for block in read(segment, "blocks", list, where):
            block_size = read(block, "size", int, f"a block of {where}")
            if read(block, "state", str, f"a block of {where}").startswith("active"):
                memory.live[address] = _Block(block_size, block.get("frames"))
            address += block_size
    return devices


def _describe(device: int, memory: _Memory, history: Any) -> list[str]:
    if not isinstance(history, list):
        raise SnapshotError(f"the history of device {device} is not a list")
    where = f"an entry of device {device}"
    failures = [index for index, entry in enumerate(history) if read(entry, "action", str, where) == "oom"]
    if failures:
        _undo(memory, history, failures[-1], where)
    pooled = memory.idle_in_pools()
    allocated = memory.allocated() + pooled  # as in PyTorch's message
    cached = max(memory.reserved - allocated, 0)
    if not failures:
        return [
            f"GPU {device}: no failed request is recorded",
            f"{size(allocated - pooled)} live, {size(pooled)} idle in private pools, {size(cached)} cached.",
            *_largest_holders(memory),
            *(
                []
                if history
                else ["It has no history: call torch.cuda.memory._record_memory_history() first."]
            ),
        ]
    failure = history[failures[-1]]
    request, free = read(failure, "size", int, where), read(failure, "device_free", int, where)
    headline, *details = advice.describe(
        Figures(device, request, None, free, allocated, cached, pooled=pooled)
    )
    times = f", the last of {len(failures)} failures" if failures[1:] else ""
    return [
        f"GPU {device}{times}: {headline}",
        *details,
        "A snapshot does not show memory outside PyTorch; the error's own text does.",
        f"The request came from {_place(failure.get('frames'))}.",
        *_largest_holders(memory),
    ]


def _undo(memory: _Memory, history: list[Any], moment: int, where: str) -> None:
    """Takes `memory` back to how it was at that entry."""
    frees = "free_completed" if any(it["action"] == "free_completed" for it in history) else "free_requested"
    for entry in reversed(history[moment:]):
        action = entry["action"]
        if action in ("alloc", frees, "segment_alloc", "segment_map", "segment_free", "segment_unmap"):
            address, amount = read(entry, "addr", int, where), read(entry, "size", int, where)
            if action == "alloc":
                memory.live.pop(address, None)
            elif action == frees:
                memory.live[address] = _Block(amount, None)  # its stack is the free's, not the allocation's
            elif action in ("segment_alloc", "segment_map"):
                memory.reserved -= amount
                memory.private.pop(address, None)
            else:
                memory.reserved += amount
    for entry in reversed(history[:moment]):
        if entry["action"] == "alloc":
            address = read(entry, "addr", int, where)
            if address in memory.live and memory.live[address].frames is None:
                memory.live[address] = _Block(memory.live[address].size, entry.get("frames") or [])


def _largest_holders(memory: _Memory) -> Iterator[str]:
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for block in memory.live.values():
        place = _place(block.frames)
        sizes[place] += block.size
        counts[place] += 1
    if set(sizes) - {_NO_STACK}:
        yield "The most live memory was allocated by:"
        for place, total in sizes.most_common(_LARGEST):
            yield f"  {size(total)} in {counts[place]:,} block{'s' * (counts[place] > 1)}: {place}"


def _place(frames: Any) -> str:
    """The innermost line of the user's own code, or failing that of any Python code."""
    stack = frames if isinstance(frames, list) else []
    python = [frame for frame in stack if _PYTHON.search(read(frame, "filename", str, "a frame"))]
    if not python:
        return _NO_STACK
    frame = next((frame for frame in python if not _INSTALLED.search(frame["filename"])), python[0])
    place = (
        f"{frame['filename']}:{read(frame, 'line', int, 'a frame')} ({read(frame, 'name', str, 'a frame')})"
    )
    return "".join(letter if letter.isprintable() else "?" for letter in place)
