"""Lays a report out as one HTML page, which has no script and loads nothing."""

import linecache
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from repage._diagnose.report import chart, paging
from repage._diagnose.report.chart import format_time
from repage._diagnose.report.run import Device, Holding, Line, Run
from repage._units import format_bytes

_MOST_HOLDERS = 12
_MOST_LIBRARY_LINES = 4  # under each holder
_LONGEST_SOURCE = 160


def render(run: Run) -> str:
    name = escape(run.program) + ("" if run.rank is None else f", rank {run.rank}")
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: GPU memory</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>GPU memory of {name}</h1>
<p class="quiet">{"".join(_badges(run))}Written by Repage on {run.written:%Y-%m-%d at %H:%M:%S %Z}</p>
</header>
{_error(run) if run.error_was_shown else ""}
{"".join(map(_device, run.devices))}
{_error(run) if run.error and not run.error_was_shown else ""}
</body>
</html>
"""


def _badges(run: Run) -> Iterator[str]:
    if run.error_was_shown:
        yield '<span class="badge">Out of memory</span>'
    if run.simulated:
        yield '<span class="badge">Simulated: no values were computed, and times are not a GPU\'s</span>'
    if not run.finished:
        yield '<span class="badge">Still running, or killed</span>'


def _error(run: Run) -> str:
    heading = "The error" if run.error_was_shown else "The last out-of-memory error that was caught"
    return f'<section><h2>{heading}</h2><pre class="error">{escape(run.error)}</pre></section>'


def _device(device: Device) -> str:
    stats = device.stats
    seconds = device.levels[-1].end_nanoseconds / 1e9
    in_driver = stats["driver_nanoseconds"] / 1e9
    tiles = [
        ("Peak live", format_bytes(stats["peak_live_bytes"]), "in tensors"),
        (
            "Peak held",
            format_bytes(stats["peak_held_bytes"]),
            f"{stats['peak_held_bytes'] / device.capacity:.0%} of the card",
        ),
        ("Peak spilled", format_bytes(stats["peak_spilled_bytes"]), "on host pages"),
        ("Driver time", format_time(in_driver), f"{in_driver / seconds:.1%} of {format_time(seconds)}"),
    ]
    counts = {
        "Allocations": f"{stats['allocations']:,}",
        "Cache misses": f"{stats['cache_misses']:,}",
        "Failed requests": f"{stats['failed_requests']:,}",
        "Driver calls": f"{stats['driver_calls']:,}",
        "Idle memory moved": format_bytes(stats["moved_bytes"]),
        "Waits for a stream or the device": f"{stats['stream_waits'] + stats['device_waits']:,}",
    }
    card = f"{escape(device.name)}, {format_bytes(device.capacity)}"
    tiles_html = (f"<div><dt>{a}</dt><dd>{b}</dd><dd class='quiet'>{c}</dd></div>" for a, b, c in tiles)
    counts_html = (f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in counts.items())
    return f"""<section>
<h2>GPU {device.ordinal} <span class="quiet">{card}</span></h2>
<dl class="tiles">{"".join(tiles_html)}</dl>
<h3>Memory over time</h3>
<ul class="legend">{"".join(f'<li><i class="{kind}"></i>{text}</li>' for kind, text in _legend(device))}</ul>
{chart.memory(device)}
<p class="quiet">Time counts from the first use of the device. Where live memory swings faster than the chart
can show, the darker blue is its low and the lighter its high. A low that keeps rising is a leak.</p>
{_paging(device)}
<h3>Largest holders at the peak</h3>
{_holders(device.at_peak)}
<h3>Cost in driver time</h3>
<p class="quiet">The total so far in calls that create, map, unmap or release memory. Where it is flat, every
request came from the cache.</p>
{chart.driver_time(device)}
<dl class="counts">{"".join(counts_html)}</dl>
</section>
"""


def _paging(device: Device) -> str:
    items = [
        f"<li>{escape(line[0].upper() + line[1:])}.</li>" for line in paging.describe(device.paging or {})
    ]
    return f"<h3>Paging</h3><ul>{''.join(items)}</ul>" if items else ""


def _legend(device: Device) -> Iterator[tuple[str, str]]:
    yield "live", "Live"
    yield "held", "Held from the driver"
    if device.stats["peak_spilled_bytes"]:
        yield "spilled", "Spilled to the host"
    if any(level.asleep for level in device.levels):
        yield "asleep", "Asleep"
    if chart.shows_capacity(device):
        yield "capacity", "The card"
    yield "peak", "Peak"
    if device.stats["failed_requests"]:
        yield "failure", "Failed request"


def _holders(holdings: Sequence[Holding]) -> str:
    if not holdings:
        return '<p class="quiet">Nothing was allocated.</p>'
    by_line = defaultdict(list)
    for held in sorted(holdings, key=lambda it: -it.bytes):
        by_line[held.line].append(held)
    groups = sorted(by_line.values(), key=lambda group: -_bytes(group))
    total = _bytes(holdings)
    bodies = ["".join(_rows_of_a_line(group, total)) for group in groups[:_MOST_HOLDERS]]
    if others := groups[_MOST_HOLDERS:]:
        bodies.append(
            _row("", f"Other lines ({len(others):,})", [it for group in others for it in group], total)
        )
    head = (
        "<thead><tr><th>Allocated by</th><th>Live</th><th>Blocks</th><th colspan='2'>Share</th></tr></thead>"
    )
    return f"<table>{head}{''.join(f'<tbody>{body}</tbody>' for body in bodies)}</table>"


def _rows_of_a_line(group: Sequence[Holding], total: int) -> Iterator[str]:
    line = group[0].line
    source = linecache.getline(line.file, line.number).strip()
    source = source[:_LONGEST_SOURCE] + "…" * (len(source) > _LONGEST_SOURCE)
    yield _row("", _place(line) + (f"<code>{escape(source)}</code>" if source else ""), group, total)
    for held in [it for it in group if it.through.file and it.bytes >= total / 100][:_MOST_LIBRARY_LINES]:
        yield _row("through", f"through {_place(held.through)}", [held], total)


def _row(kind: str, origin: str, holdings: Sequence[Holding], total: int) -> str:
    share = f"{_bytes(holdings) / total:.1%}"
    blocks = sum(it.blocks for it in holdings)
    cells = [origin, format_bytes(_bytes(holdings)), f"{blocks:,}" if blocks else "", share]
    cells.append(f'<div class="bar"><div style="width:{share}"></div></div>')
    return f'<tr class="{kind}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _place(line: Line) -> str:
    if not line.file:
        return escape(line.function[:1].upper() + line.function[1:])
    where = f'<b title="{escape(line.file)}">{escape(line.short_file)}:{line.number}</b>'
    return f'{where} <span class="quiet">in {escape(line.function)}</span>'


def _bytes(holdings: Iterable[Holding]) -> int:
    return sum(held.bytes for held in holdings)
