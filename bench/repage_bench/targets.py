"""Sums a run up against the project's targets."""

import math
from collections.abc import Iterator
from statistics import fmean, geometric_mean
from typing import NamedTuple

from repage_bench.devices import EXPANDABLE, LABELS, NATIVE, REPAGE
from repage_bench.measure import SEARCH_STEP, TIGHT, is_behind
from repage_bench.replay import Figures
from repage_bench.tables import plain, table

_FIXED_SHAPES = "llm_fixed"
_MOST_HELD = 1.02  # over what expandable segments hold
_KEYS = (REPAGE.key, EXPANDABLE.key)


class _Group(NamedTuple):
    """The targets of one kind of trace. Driver times are over those of expandable segments."""

    label: str
    smallest_card: float
    tight_time: float | None = None
    roomy_time: float | None = None
    warm_time: float | None = None


# Recorded jobs are mostly short, so much of their driver time is the first mapping of their memory, which
# no allocator can avoid. The patterns are made to test fitting, and have no other target.
_GROUPS = {
    "program": _Group("programs", 1.012, tight_time=0.33, roomy_time=2.1, warm_time=2.5),
    "file": _Group("recorded jobs", 1.012, tight_time=0.87, roomy_time=1.7, warm_time=1.7),
    "pattern": _Group("patterns", 1.10),
}


class Row(NamedTuple):
    what: str
    target: str
    repage: str = "not measured"
    peer: str = ""
    met: bool | None = None
    note: str = ""  # goes below the table


def summary(results: Figures) -> Iterator[str]:
    rows = [*_replay_rows(results["traces"]), *_MICRO_ROWS, _step_time(results)]
    verdicts = {True: "yes", False: "no", None: ""}
    yield "### Summary"
    yield table(
        ["What", "Target", "Repage", EXPANDABLE.label, "Met"],
        [[*row[:4], verdicts[row.met]] for row in rows if results["traces"] or row.repage != "not measured"],
        text_columns=5,
    )
    yield from (row.note for row in rows if row.note)


_MICRO_ROWS = (
    Row("Time per operation with ten times the live blocks", "at most 1.5 times", "see the microbenchmarks"),
    Row("Host metadata per live block", "at most 128 bytes, and flat", "see the microbenchmarks"),
)


def _replay_rows(traces: list[Figures]) -> Iterator[Row]:
    """In order of priority."""
    if not traces:
        return
    groups = {group: [t for t in traces if t["kind"] == kind] for kind, group in _GROUPS.items()}
    groups = {group: members for group, members in groups.items() if members}
    yield _behind(traces)
    yield from (_smallest_card(members, group) for group, members in groups.items())
    yield _settled(traces)
    yield from (_held(members, group) for group, members in groups.items() if group.roomy_time)
    for group, members in groups.items():
        if group.tight_time:
            what = f"Driver time on {TIGHT} times peak live: {group.label}"
            yield _driver_time(members, "tight", "driver_ms", what, group.tight_time)
    for group, members in groups.items():
        if group.roomy_time and group.warm_time:
            what = f"Driver time with room: {group.label}"
            yield _driver_time(members, "room", "driver_ms", what, group.roomy_time)
            what = f"Driver time in the second half, with room: {group.label}"
            yield _driver_time(members, "room", "warm_driver_ms", what, group.warm_time)
    yield _host_time([trace for trace in traces if trace["kind"] != "pattern"])
    yield _waits(traces, "room", "with room")
    yield _waits(traces, "tight", f"on {TIGHT} times peak live")


def _column(subjects: list[Figures], key: str, card: str, figure: str) -> list[float]:
    """One figure of each trace; infinite where the run did not complete."""
    runs = [subject["allocators"][key][card] for subject in subjects]
    return [run[figure] if run["completed"] else math.inf for run in runs]


def _over_live(traces: list[Figures], sizes: list[float]) -> list[float]:
    return [each / trace["peak_live_bytes"] for each, trace in zip(sizes, traces, strict=True)]


def _number(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "unbounded"


def _needs(traces: list[Figures], key: str) -> list[float]:
    return _over_live(
        traces, [trace["allocators"][key]["smallest_card_bytes"] or math.inf for trace in traces]
    )


def _behind(traces: list[Figures]) -> Row:
    each_trace = zip(traces, *(_needs(traces, key) for key in _KEYS), strict=True)
    behind = [plain(t["name"]) for t, ours, theirs in each_trace if is_behind(ours, theirs)]
    return Row(
        "Traces that need a larger card than with expandable segments",
        f"none, to within {SEARCH_STEP:.1%} of peak live",
        f"{len(behind)} of {len(traces)}",
        met=not behind,
        note=f"Repage needs a larger card for {', '.join(behind)}." if behind else "",
    )


def _smallest_card(traces: list[Figures], group: _Group) -> Row:
    ours, theirs = (fmean(_needs(traces, key)) for key in _KEYS)
    return Row(
        f"Smallest card over peak live: {group.label}",
        f"mean at most {group.smallest_card:.3f}",
        _number(ours, ".3f"),
        _number(theirs, ".3f"),
        round(ours, 3) <= group.smallest_card,
    )


def _settled(traces: list[Figures]) -> Row:
    row = Row("Driver calls of a warm loop of fixed shapes, with room", "0")
    fixed = [trace for trace in traces if (trace["kind"], trace["name"]) == ("program", _FIXED_SHAPES)]
    if not fixed:
        return row
    ours, theirs = (sum(_column(fixed, key, "room", "warm_driver_calls")) for key in _KEYS)
    return row._replace(repage=_number(ours, ",.0f"), peer=_number(theirs, ",.0f"), met=ours == 0)


def _held_over_live(traces: list[Figures], key: str) -> list[float]:
    return _over_live(traces, _column(traces, key, "room", "peak_held_bytes"))


def _held(traces: list[Figures], group: _Group) -> Row:
    ours, theirs = (_held_over_live(traces, key) for key in _KEYS)
    ratio = fmean(
        mine / peer if math.isfinite(mine) else mine for mine, peer in zip(ours, theirs, strict=True)
    )
    return Row(
        f"Held over peak live, with room: {group.label}",
        f"on average at most {_MOST_HELD} times",
        f"{_number(geometric_mean(ours), '.3f')}, {_number(ratio, '.2f')} times",
        _number(geometric_mean(theirs), ".3f"),
        ratio <= _MOST_HELD,
    )


def _driver_time(traces: list[Figures], card: str, figure: str, what: str, most: float) -> Row:
    """Totals over the traces that the peer completes."""
    target = f"at most {most} times"
    shared = [trace for trace in traces if trace["allocators"][EXPANDABLE.key][card]["completed"]]
    if not shared:
        return Row(what, target, "nothing to compare with", "out of memory")
    ours, theirs = (sum(_column(shared, key, card, figure)) for key in _KEYS)
    ratio = f", {ours / theirs:.2f} times" if theirs else ""
    return Row(
        what,
        target,
        f"{ours:,.0f} ms{ratio}" if math.isfinite(ours) else "out of memory",
        f"{theirs:,.0f} ms" + (f" on the {len(shared)} that it completes" if shared != traces else ""),
        ours <= most * theirs,
    )


def _host_time(traces: list[Figures]) -> Row:
    row = Row("Host time per operation, with room", "at most 0.2 of the faster PyTorch mode's")
    keys = (REPAGE.key, NATIVE.key, EXPANDABLE.key)
    timed = [t for t in traces if all("mean_ns" in t["allocators"][key]["room"] for key in keys)]
    if not timed:
        return row

    def mean(key: str) -> float:
        times = zip(_column(timed, key, "room", "mean_ns"), timed, strict=True)
        return sum(ns * trace["operations"] for ns, trace in times) / sum(t["operations"] for t in timed)

    ours, native, expandable = map(mean, keys)
    share = ours / min(native, expandable)
    each_trace = zip(*(_column(timed, key, "room", "mean_ns") for key in keys), strict=True)
    worst = max(mine / min(peers) for mine, *peers in each_trace)
    return row._replace(
        repage=f"{ours:.0f} ns, {share:.2f} times (worst trace {worst:.2f})",
        peer=f"{expandable:.0f} ns (default mode: {native:.0f})",
        met=share <= 0.2,
    )


def _waits(traces: list[Figures], card: str, where: str) -> Row:
    """Driver time leaves these out, since what a wait costs depends on the work that is queued."""
    what = f"Waits for the device and for a stream, {where}"
    both = [trace for trace in traces if all(trace["allocators"][key][card]["completed"] for key in _KEYS)]

    def text(key: str) -> str:
        return " and ".join(
            f"{sum(_column(both, key, card, kind)):,}" for kind in ("device_syncs", "stream_syncs")
        )

    if not both:
        return Row(what, "", "nothing to compare with")
    among = f" ({len(both)} of {len(traces)})" if len(both) < len(traces) else ""
    return Row(what + among, "", text(REPAGE.key), text(EXPANDABLE.key))


def _step_time(results: Figures) -> Row:
    row = Row("Step time on a GPU", "never above 1.01 times the faster peer's")
    shares = []
    for program in results["programs"]:
        compared = {key: runs for key, runs in program["allocators"].items() if key in LABELS}
        for card in compared[REPAGE.key]:
            times = {
                key: _column([program], key, card, "step_ms")[0] for key in compared if card in compared[key]
            }
            ours = times.pop(REPAGE.key)
            if math.isfinite(best := min(times.values(), default=math.inf)):
                shares.append(ours / best)
    if not shares:
        return row
    text = f"at worst {_number(max(shares), '.3f')} times"
    if results["simulated"]:
        return row._replace(repage=f"{text}, with no kernel run")
    return row._replace(repage=text, met=max(shares) <= 1.01)
