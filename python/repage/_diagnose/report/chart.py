"""Draws a device's levels over time, as SVG with no script."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from repage._diagnose.report.run import Device, Level
from repage._units import UNITS, format_bytes

_WIDTH, _LEFT, _RIGHT = 1000, 72, 984
_TOP = 26
_HOVER_COLUMNS = 128
_TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]


def format_time(seconds: float) -> str:
    for size, unit, least in ((86400, "days", 2), (3600, "h", 2), (60, "min", 2), (1, "s", 1)):
        if seconds >= least * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else "1 s"


class _Plot:
    """Maps time and a value to a place in a drawing."""

    def __init__(self, levels: Sequence[Level], highest: float, height: int) -> None:
        self.levels = levels
        self.seconds = max(levels[-1].end_nanoseconds, 1) / 1e9
        self.highest = highest
        self.height = height
        self.bottom = height - 28
        self.edges = [_LEFT, *(self.x(level.end_nanoseconds / 1e9) for level in levels)]

    def x(self, seconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * seconds / self.seconds, 1)

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - _TOP) * value / self.highest, 1)

    def steps(self, value: Callable[[Level], float]) -> str:
        """A path that has each interval's value for the whole of it."""
        heights = [self.y(value(level)) for level in self.levels]
        changes = (
            f"H{x}V{y}"
            for x, before, y in zip(self.edges[1:], heights, heights[1:], strict=False)
            if y != before
        )
        return f"M{_LEFT} {heights[0]}{''.join(changes)}H{_RIGHT}"

    def line(self, name: str, value: Callable[[Level], float]) -> str:
        return f'<path class="line {name}" d="{self.steps(value)}"/>'

    def area(self, name: str, value: Callable[[Level], float]) -> str:
        return f'<path class="area {name}" d="{self.steps(value)}V{self.bottom}H{_LEFT}Z"/>'

    def axes(self, step: float, label: Callable[[float], str]) -> Iterator[str]:
        for value in _multiples(step, self.highest):
            yield f'<path class="grid" d="M{_LEFT} {self.y(value)}H{_RIGHT}"/>'
            yield _text(_LEFT - 8, self.y(value) + 4, "end", label(value) if value else "0")
        for seconds in _multiples(_time_step(self.seconds / 8), self.seconds):
            anchor = "end" if self.x(seconds) > _RIGHT - 12 else "middle"
            yield f'<path class="grid" d="M{self.x(seconds)} {self.bottom}v5"/>'
            yield _text(self.x(seconds), self.bottom + 20, anchor, format_time(seconds) if seconds else "0")

    def svg(self, description: str, parts: Sequence[str]) -> str:
        start = f'<svg viewBox="0 0 {_WIDTH} {self.height}" role="img" aria-label="{description}">'
        return f'<div class="wide">{start}{"".join(parts)}</svg></div>'


def shows_capacity(device: Device) -> bool:
    """A job that uses a small part of the card would be a flat line under it."""
    return device.stats["failed_requests"] > 0 or max(it.held for it in device.levels) > device.capacity / 3


def memory(device: Device) -> str:
    levels = device.levels
    most = max(max(level.live, level.held) for level in levels)
    plot = _Plot(levels, 1.04 * max(most, device.capacity if shows_capacity(device) else 1024), 340)
    step = 2 ** math.ceil(math.log2(plot.highest / 8))
    unit = max((unit for unit in UNITS if UNITS[unit] <= plot.highest), key=UNITS.__getitem__)
    parts = [*plot.axes(step, lambda value: f"{value / UNITS[unit]:g} {unit}")]
    parts += [plot.area("held", lambda it: it.held), plot.area("live", lambda it: it.live)]
    parts += [plot.area("live", lambda it: it.least_live), plot.line("held", lambda it: it.held)]
    if any(level.spilled for level in levels):
        parts.append(plot.area("spilled", lambda it: it.spilled))
    if any(level.asleep for level in levels):
        parts.append(plot.line("asleep", lambda it: it.asleep))
    if shows_capacity(device):
        parts.append(f'<path class="line capacity" d="M{_LEFT} {plot.y(device.capacity)}H{_RIGHT}"/>')
    parts += [*_failures(plot), _peak(plot), *_tooltips(plot)]
    return plot.svg("Live, held and spilled memory over time", parts)


def driver_time(device: Device) -> str:
    plot = _Plot(device.levels, 1.04 * max(device.levels[-1].driver_nanoseconds, 1000), 130)
    parts = [*plot.axes(_round_step(plot.highest / 3), lambda value: format_time(value / 1e9))]
    parts += [draw("driver", lambda it: it.driver_nanoseconds) for draw in (plot.area, plot.line)]
    return plot.svg("Total time in the driver so far", parts)


def _failures(plot: _Plot) -> Iterator[str]:
    for index, (before, now) in enumerate(itertools.pairwise([0, *(it.failures for it in plot.levels)])):
        if now > before:
            yield f'<path class="failure" d="M{plot.edges[index + 1]} {_TOP - 6}l-5 -9h10Z"/>'


def _peak(plot: _Plot) -> str:
    index = max(range(len(plot.levels)), key=lambda it: plot.levels[it].live)
    x = (plot.edges[index] + plot.edges[index + 1]) / 2
    return f'<circle class="peak" cx="{x:.1f}" cy="{plot.y(plot.levels[index].live)}" r="4.5"/>'


def _tooltips(plot: _Plot) -> Iterator[str]:
    width = math.ceil(len(plot.levels) / _HOVER_COLUMNS)
    for first in range(0, len(plot.levels), width):
        some = plot.levels[first : first + width]
        most = {name: max(getattr(it, name) for it in some) for name in ("live", "held", "spilled", "asleep")}
        figures = ", ".join(f"{format_bytes(size)} {name}" for name, size in most.items() if size)
        left, right = plot.edges[first], plot.edges[first + len(some)]
        yield (
            f'<rect class="hover" x="{left}" y="{_TOP}" width="{right - left:.1f}" '
            f'height="{plot.bottom - _TOP}">'
            f"<title>At {format_time(some[-1].end_nanoseconds / 1e9)}: {figures or 'nothing'}</title></rect>"
        )


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _multiples(step: float, most: float) -> list[float]:
    return [index * step for index in range(int(most / step) + 1)]


def _round_step(least: float) -> float:
    """The first of ..., 0.5, 1, 2, 5, 10, ... that is at least so large."""
    power = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _time_step(least: float) -> float:
    if least <= 1:
        return _round_step(least)
    return next((step for step in _TIME_STEPS if step >= least), 86400 * _round_step(max(least / 86400, 1)))
