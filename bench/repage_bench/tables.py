"""The results as Markdown that also reads well in a terminal."""

import re
from collections.abc import Iterator, Sequence

from repage_bench.devices import GIB, LABELS, MIB
from repage_bench.measure import TIGHT
from repage_bench.replay import Figures
from repage_bench.trace_snapshot import HOW_TO_RECORD

FAILED = "out of memory"
_DRIVER = ("Driver calls", "Driver ms", "Device waits", "Stream waits")
_HOST = ("Mean ns", "Median ns", "p99 ns", "Worst µs")
_LAYOUT = {
    "Reserved": "reserved_bytes",
    "Live": "live_bytes",
    "Free in idle segments": "free_in_idle_segments_bytes",
    "Free in private pools": "free_in_private_pools_bytes",
    "Free in split segments": "free_in_split_segments_bytes",
    "Of that, movable": "movable_bytes",
}


def size(count: int) -> str:
    return f"{count / GIB:.2f} GiB" if count >= GIB else f"{count / MIB:.2f} MiB"


def plain(text: str) -> str:
    """A user's text, such as a file's name, with nothing left that Markdown or a terminal would act on."""
    printable = "".join(each if each.isprintable() else "?" for each in text)
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 2) -> str:
    """Short rows are filled with blanks. The columns after the text ones are aligned to the right."""
    cells = [[*row, *[""] * (len(header) - len(row))] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (w - 1) + ("-" if i < text_columns else ":") for i, w in enumerate(widths)])
    return "\n".join(
        "| "
        + " | ".join(
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row)
        )
        + " |"
        for row in cells
    )


def replays(traces: list[Figures]) -> Iterator[str]:
    """A table for each card."""
    room, tight = [], []
    for name, live, label, result in _rows(traces):
        smallest = result["smallest_card_bytes"]
        needs = f"{smallest / live:.3f}" if smallest else "none"
        room.append([name, label, needs, *_replay_cells(result["room"], live)])
        tight.append([name, label, *_replay_cells(result["tight"], live)])
    yield "### With room to spare"
    yield table(
        ["Trace (peak live)", "Allocator", "Smallest card / live", "Held / live", *_DRIVER, *_HOST], room
    )
    yield f"### On a card of {TIGHT} times peak live"
    yield table(["Trace (peak live)", "Allocator", "Held / live", *_DRIVER, *_HOST], tight)
    if notes := [f"- {plain(trace['name'])}: {note}" for trace in traces for note in trace["notes"]]:
        yield "\n".join(notes)


def own_card(traces: list[Figures], card: int) -> Iterator[str]:
    rows = []
    for trace in traces:
        for name, _, label, result in _rows([trace]):
            run, smallest = result["card"], result["smallest_card_bytes"]
            outcome = "yes"
            if not run["completed"]:
                outcome = (
                    f"no: {FAILED} asking for {size(run['failed_request_bytes'])}, "
                    f"{100 * run['operations_done'] // trace['operations']}% of the way through"
                )
            rows.append([name, label, outcome, size(smallest) if smallest else "none"])
    # A GPU can stand in only for a card that is no larger than its free memory.
    used = min(result["card"]["card_bytes"] for *_, result in _rows(traces))
    yield f"### Does it fit in {size(used)}{'' if used == card else ', all that this GPU has free'}?"
    yield table(["Trace (peak live)", "Allocator", "Fits", "Smallest card"], rows, text_columns=3)
    yield "That is the memory left to the allocator: CUDA itself, NCCL and other processes take theirs first."


def layouts(snapshots: list[Figures]) -> Iterator[str]:
    rows = [[plain(each["name"]), *(size(each[key]) for key in _LAYOUT.values())] for each in snapshots]
    yield "### Snapshots without enough history"
    yield table(["Snapshot", *_LAYOUT], rows, text_columns=1)
    for each in snapshots:
        if requests := each.get("requests_in_history"):  # earlier releases wrote no such key
            yield (
                f"The history of {plain(each['name'])} is too short to compare allocators on: it has "
                f"{requests:,} request{'s' * (requests > 1)}. If `max_entries` cut it, raise that."
            )
    yield (
        "A split segment has a live block in it, so its free bytes serve only requests that fit in one "
        "gap. Those in whole pages of 2 MiB are movable: Repage could map at most so much elsewhere.\n"
        f"One moment does not show whether a job fits. That takes its history. {HOW_TO_RECORD}."
    )


def _rows(subjects: list[Figures]) -> Iterator[tuple[str, int, str, Figures]]:
    for subject in subjects:
        live = subject["peak_live_bytes"]
        name = f"{plain(subject['name'])} ({size(live) if live else 'too large'})"
        for number, (key, result) in enumerate(subject["allocators"].items()):
            yield "" if number else name, live, LABELS[key], result


def _replay_cells(run: Figures, live: int) -> list[str]:
    if not run["completed"]:
        return [FAILED]
    return [
        f"{run['peak_held_bytes'] / live:.3f}",
        *(f"{run[key]:,.0f}" for key in ("driver_calls", "driver_ms", "device_syncs", "stream_syncs")),
        *(f"{run[key]:,.0f}" if key in run else "" for key in ("mean_ns", "median_ns", "p99_ns")),
        f"{run['worst_ns'] / 1000:,.0f}",
    ]
