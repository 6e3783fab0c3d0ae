"""What `repage run --simulate` says at the end: whether the job fits the card, and what holds its peak."""

import linecache
import multiprocessing
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from repage._diagnose.report.run import Device, Line
from repage._units import GIB, format_bytes

_MOST_HOLDERS = 6
_LONGEST_SOURCE = 70
_CUDAS_OWN = GIB  # at most, for its context, its kernels and what the driver keeps of a card
_NOT_COUNTED = f"On a real card, CUDA itself takes up to {_CUDAS_OWN // GIB} GiB, which is not counted here."


def describe(device: Device, uncaught: Sequence[BaseException]) -> Iterator[str]:
    """`uncaught` is the exception that ended the process, if any, and its causes."""
    yield from _verdict(device, uncaught)
    held = device.stats["peak_held_bytes"]
    if (
        device.stats["failed_requests"] or device.stats["peak_spilled_bytes"]
    ) and held < device.capacity * 0.8:
        yield f"It held at most {format_bytes(held)} of the card. If it has a `limit` or a memory fraction,"
        yield "the answer is for that, and not for the whole card."
    by_line: Counter[Line] = Counter()
    for holding in device.at_peak:
        by_line[holding.line] += holding.bytes
    if not (total := by_line.total()):
        return
    yield f"What holds its peak of {format_bytes(device.stats['peak_live_bytes'])}:"
    rows = [(size, _place(line)) for line, size in by_line.most_common(_MOST_HOLDERS) if size >= total / 200]
    if (rest := total - sum(size for size, _ in rows)) >= total / 200:
        rows.append((rest, "other lines"))
    yield from (f"{format_bytes(size):>12} {size / total:4.0%}  {place}" for size, place in rows)


def _verdict(device: Device, uncaught: Sequence[BaseException]) -> Iterator[str]:
    stats, card = device.stats, f"a card of {format_bytes(device.capacity)}"
    failures = stats["failed_requests"]
    if failures and any("out of memory" in str(error) for error in uncaught):
        yield f"the job does not fit {card}."
        if spilled := stats["peak_spilled_bytes"]:
            yield f"It also used {format_bytes(spilled)} of host memory. Unless you gave `--spill` a size,"
            yield "the limit was a share of this machine's memory. Give it what your real host can spare."
        yield "It stopped before its true peak. To see that, simulate a larger card."
        return
    if uncaught and not isinstance(uncaught[0], KeyboardInterrupt):
        yield f"no answer for {card}: the job ended early, with {type(uncaught[0]).__name__}."
        yield "It may need computed values, or what is not simulated, such as NCCL, cuFFT or torch.compile."
        return
    so_far = "up to the interruption, " if uncaught else ""
    if multiprocessing.parent_process():  # a worker's exception goes to its parent, unseen from here
        so_far = "as far as this worker got, "
    if failures:
        times = "once" if failures == 1 else f"{failures:,} times"
        yield f"{so_far}the job ran out of memory {times} on {card}, and caught the error."
        yield "It fits only if it recovered from that, as a search for a batch size does."
    elif spilled := stats["peak_spilled_bytes"]:
        yield f"{so_far}the job fits {card}, with up to {format_bytes(spilled)} in host memory."
        yield _NOT_COUNTED
    else:
        spare = max(device.capacity - stats["peak_live_bytes"], 0)
        fits = "fits" if spare >= _CUDAS_OWN else "barely fits"
        yield f"{so_far}the job {fits} {card}, with {format_bytes(spare)} to spare."
        yield _NOT_COUNTED


def _place(line: Line) -> str:
    if not line.file:
        return line.function
    source = linecache.getline(line.file, line.number)
    quoted = textwrap.shorten(source, _LONGEST_SOURCE, placeholder=" ...") or f"in {line.function}"
    return f"{line.short_file}:{line.number}  {quoted}"
