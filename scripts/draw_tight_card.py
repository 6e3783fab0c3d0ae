"""Draws docs/tight_card.png, for the README, from the measured step times in docs/reference/benchmarks.md."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
HEADER = "| On a tight card | Repage | Expandable segments |"
COLOURS = {"Repage": "#0072b2", "Expandable segments": "#009e73"}
BAR = 0.4


def table() -> list[list[str]]:
    """For each program: its name, and each allocator's milliseconds or how it failed."""
    text = (DOCS / "reference/benchmarks.md").read_text().partition(HEADER)[2].partition("\n\n")[0]
    return [list(row) for row in re.findall(r"^\| (\w+) \| (.*) \| (.*) \|$", text, re.MULTILINE)]


def milliseconds(cell: str) -> float:
    """0 for a run that failed."""
    return float(cell) if cell[0].isdigit() else 0


def draw(rows: list[list[str]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.add_subplot()
    ordered = sorted(rows, key=lambda row: -milliseconds(row[1]))
    for column, (label, colour) in enumerate(COLOURS.items()):
        cells = [row[column + 1] for row in ordered]
        places = [number + (column - 0.5) * BAR for number in range(len(cells))]
        bars = axes.barh(places, list(map(milliseconds, cells)), BAR, color=colour, label=label)
        axes.bar_label(bars, cells, padding=3, fontsize="small", color=colour)
    axes.set_yticks(range(len(ordered)), [row[0] for row in ordered])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Milliseconds a step (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.suptitle("With 3 to 5% of memory to spare, measured on an H100")
    # The picture carries its figures, so that a test can tell when the table has changed.
    figure.savefig(path, dpi=110, metadata={"Description": json.dumps(rows)})


if __name__ == "__main__":
    draw(table(), DOCS / "tight_card.png")
