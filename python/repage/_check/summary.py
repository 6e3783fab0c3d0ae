"""What `repage check` prints."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from repage._check.results import Subject
from repage._check.session import Outcome
from repage._units import format_bytes

_NEEDED_BYTES = 6 << 30


def line(name: str, outcome: Outcome) -> str:
    if "error" in outcome:
        return f"FAILED   {name}\n{textwrap.indent(outcome['error'].strip(), ' ' * 9)}"
    if "not_compared" in outcome:
        return f"in part  {name}: did not compare {outcome['not_compared']}"
    return f"skipped  {name}: {outcome['skipped']}" if "skipped" in outcome else f"ok       {name}"


def latency(outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """Paragraphs, on as much as was measured."""
    if rows := outcomes.get("latency.device_pages", {}).get("figures"):
        yield _table(rows)
    if waits := outcomes.get("latency.calls_that_wait_for_kernels", {}).get("figures"):
        others = [call for call, waited in waits.items() if waited and call != "unmap"]
        unmapping = f"Unmapping {'waits' if waits['unmap'] else 'does not wait'} for running kernels."
        yield unmapping + (f" Other calls that wait: {', '.join(others)}." if others else "")


def _table(rows: list[dict[str, Any]]) -> str:
    by_size: dict[int, dict[str, float]] = {}
    for row in rows:
        by_size.setdefault(row["handle_mib"], {})[row["call"]] = row["median_us"]
    calls = dict.fromkeys(row["call"] for row in rows)
    lines = ["Median latency in microseconds:", f"{'handle':>10}" + "".join(f"{call:>12}" for call in calls)]
    lines += [f"{mib:>6} MiB" + "".join(f"{us[call]:12.1f}" for call in calls) for mib, us in by_size.items()]
    return "\n".join(lines)


def verdict(subject: Subject, chosen: Sequence[str], outcomes: Mapping[str, Outcome]) -> tuple[str, str]:
    """One of "passed", "failed" and "incomplete", and the same in sentences."""
    ran, in_part, failed, skipped = (
        sum(kind in it for it in outcomes.values())
        for kind in ("figures", "not_compared", "error", "skipped")
    )
    counts = {
        "passed": ran - in_part,
        "passed in part": in_part,
        "failed": failed,
        "skipped": skipped,
        "not run": len(chosen) - len(outcomes),
    }
    word = "failed" if failed else "incomplete" if counts["not run"] or not ran else "passed"
    text = f"{word.upper()} on {subject.name}: {', '.join(f'{n} {kind}' for kind, n in counts.items() if n)}."
    if subject.simulated:
        text += "\nThis was a rehearsal. No kernel computed anything, and it says nothing of a GPU."
    elif failed and (free := subject.facts["free_bytes"]) < _NEEDED_BYTES:
        text += (
            f"\nThe checks need {format_bytes(_NEEDED_BYTES)} of the GPU and {format_bytes(free)} was free, "
            "which may be the cause."
        )
    elif failed:
        text += "\nDo not rely on Repage here until the cause is known. Please put the JSON in a bug report."
    return word, text
