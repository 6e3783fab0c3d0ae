"""The results of `--paging` as Markdown."""

from collections.abc import Iterator

from repage_bench.devices import GIB
from repage_bench.paging.contest import REPAGE
from repage_bench.paging.validation import TOLERANCE
from repage_bench.replay import Figures
from repage_bench.step_tables import cause
from repage_bench.tables import FAILED, plain, table

_LABELS = {
    REPAGE: "Repage",
    "accelerate": "Accelerate's `cpu_offload`",
    "checkpointing": "Checkpointing",
    "save_on_cpu": "`save_on_cpu`",
}
_HEADER = ("Program", "How", "Card, GiB", "Over peak", "Step, ms", "Over room", "Target", "First step, ms")
_TRAFFIC = ("To the card", "To the host", "Used on the host")


def markdown(paging: Figures) -> Iterator[str]:
    programs = paging["programs"]
    yield f"### Step time on a card smaller than the peak: {paging['source']}"
    yield table([*_HEADER, *_TRAFFIC], [row for it in programs for row in _rows(it)])
    yield (
        "The last three columns are GiB in a warm step: copies each way, and what kernels used on host "
        "pages. A peer is not given a card, so its row shows the live peak that it reached."
    )
    if any("floor" in run for it in programs for run in it["runs"]):
        yield (
            "Decoding reads every weight for each token, so the bus cannot keep up. In place of a target "
            "it has the least that any pager could take: the time to bring in the shortfall at 52 GB/s."
        )
    if failures := [
        "- " + plain(f"{it['name']}, {run.get('contestant', 'with room')}: {cause(run['error'])}")
        for it in programs
        for run in (it["room"], *it["runs"])
        if run.get("ending") == "failed"
    ]:
        yield "\n".join([*failures, "", "The JSON has each error whole."])


def validation(rows: list[Figures]) -> Iterator[str]:
    yield "### The model beside an H100 80GB HBM3"
    header = ("What", "Unit", "Measured", "Modelled", "Error", "Measured peak, GiB", "Modelled peak, GiB")
    yield table(header, [_comparison(it) for it in rows])
    within = sum(abs(it["error"]) <= TOLERANCE for it in rows)
    yield f"{within} of {len(rows)} are within {TOLERANCE:.0%}."


def _comparison(row: Figures) -> list[str]:
    times = [f"{row[key]:,.{2 if row['measured'] < 100 else 0}f}" for key in ("measured", "modelled")]
    peaks = [f"{row[key]:.1f}" for key in ("measured_peak_gib", "modelled_peak_gib") if key in row]
    return [row["name"], row["unit"], *times, f"{row['error']:+.0%}", *peaks]


def _rows(program: Figures) -> Iterator[list[str]]:
    room = program["room"]
    peak = room["peak_live_bytes"] if room["completed"] else None
    yield [plain(program["name"]), "With room", _gib(peak), "", *_outcome(room)]
    for run in program["runs"]:
        card = run.get("card_bytes") or run.get("peak_live_bytes")
        share = f"{card / peak:.2f}" if card and peak else ""
        yield ["", _LABELS[run["contestant"]], _gib(card), share, *_outcome(run)]


def _outcome(run: Figures) -> list[str]:
    if not run["completed"]:
        return [run.get("ending", FAILED)]
    slowdown = f"{run['slowdown']:.2f}" if "slowdown" in run else ""
    times = [f"{run['step_ms']:,.1f}", slowdown, _verdict(run), f"{run['first_step_ms']:,.0f}"]
    return [*times, *map(_gib, _traffic(run["warm_step"]))]


def _verdict(run: Figures) -> str:
    if "target" in run:
        return f"{run['target']:.2f}, {'met' if run['slowdown'] <= run['target'] else '**missed**'}"
    return f"at best {run['floor']:.2f}" if "floor" in run else ""


def _traffic(step: Figures) -> list[float | None]:
    """The simulator sees all that crosses the bus. On a GPU there is only Repage's own account."""
    if "copied_to_card_bytes" not in step:
        return [step.get(key) for key in ("to_card_bytes", "to_host_bytes", "unforeseen_bytes")]
    used = step["read_on_host_bytes"] + step["written_on_host_bytes"]
    return [step["copied_to_card_bytes"], step["copied_to_host_bytes"], used]


def _gib(size: float | None) -> str:
    return "" if size is None else f"{size / GIB:.2f}"
