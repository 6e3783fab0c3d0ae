"""The results of `--step-time` as Markdown: a table for each card."""

from collections.abc import Iterator
from statistics import geometric_mean

from repage_bench.devices import EXPANDABLE, REPAGE, label_of
from repage_bench.replay import Figures
from repage_bench.step_time import ROOM, card_ratio
from repage_bench.tables import FAILED, plain, size, table


def markdown(programs: list[Figures]) -> Iterator[str]:
    cards = dict.fromkeys(card for it in programs for runs in it["allocators"].values() for card in runs)
    for card in cards:
        where = "with room to spare" if card == ROOM else f"on {card_ratio(card):g} times peak live"
        yield f"### Whole programs {where}: ms a step, and peak memory held"
        yield from _on_one_card(programs, card)


def _on_one_card(programs: list[Figures], card: str) -> Iterator[str]:
    rows = [
        (it, runs)
        for it in programs
        if (runs := {key: each[card] for key, each in it["allocators"].items() if card in each})
    ]
    keys = sorted(dict.fromkeys(key for _, runs in rows for key in runs), key=lambda it: REPAGE.key not in it)
    yield table(
        ["Program (peak live)", *(plain(label_of(key)) for key in keys)],
        [[_name(it), *(_cell(runs[key]) if key in runs else "" for key in keys)] for it, runs in rows],
        text_columns=1,
    )
    pairs = [[runs.get(it.key, {}).get("step_ms") for it in (REPAGE, EXPANDABLE)] for _, runs in rows]
    if len(ratios := [ours / theirs for ours, theirs in pairs if ours and theirs]) > 1:
        yield (
            f"Repage takes {geometric_mean(ratios):.3f} times as long as expandable segments, "
            f"as a geometric mean of the {len(ratios)} that both finish."
        )
    failures = [
        "- " + plain(f"{it['name']} on {label_of(key)}: {cause(run['error'])}")
        for it, runs in rows
        for key, run in runs.items()
        if run.get("ending") == "failed"
    ]
    if failures:
        yield "\n".join([*failures, "", "The JSON has each error whole."])


def _name(program: Figures) -> str:
    live = program["peak_live_bytes"]
    return f"{plain(program['name'])} ({size(live) if live else 'unknown'})"


def _cell(run: Figures) -> str:
    if not run["completed"]:
        return run.get("ending", FAILED)
    on_host = f" + {size(run['peak_spilled_bytes'])} on the host" if run.get("peak_spilled_bytes") else ""
    return f"{run['step_ms']:,.1f} ({size(run['peak_held_bytes'])}{on_host})"


def cause(error: str) -> str:
    """The last exception's first line, or else the last line, which says how the process ended."""
    lines = error.rpartition("Traceback (most recent call last):\n")
    unindented = [line for line in lines[2].splitlines() if line and not line[0].isspace()]
    return unindented[0 if lines[1] else -1]
