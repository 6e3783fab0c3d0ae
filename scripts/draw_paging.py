"""Draws docs/paging.png, for the README, from the step times in docs/spill.md."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
CARDS = [100, 90, 70, 50]
SHOWN = {
    "prefill": ("Inference on long prompts", "#0072b2"),
    "weight_heavy": ("LoRA with checkpointing", "#009e73"),
    "activation_heavy": ("LoRA on long sequences", "#d55e00"),
}


def table() -> dict[str, list[float]]:
    """For each program, its step time over that with room, on each of the smaller cards."""
    rows = re.findall(
        r"^\| `(\w+)`.*\| (\S+) \| (\S+) \| (\S+) \|$", (DOCS / "spill.md").read_text(), re.MULTILINE
    )
    return {name: list(map(float, cells)) for name, *cells in rows if name in SHOWN}


def draw(rows: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.add_subplot()
    for name, (label, colour) in SHOWN.items():
        axes.plot(
            CARDS, [1, *rows[name]], marker="o", color=colour, label=f"{label}: {rows[name][-1]:.2f} on half"
        )
    axes.set(xlim=(102, 48), ylim=(0, 1.6), ylabel="Step time, over that with room")
    axes.set_xticks(CARDS, [f"{it}%" for it in CARDS])
    axes.set_xlabel("The card, as a share of the job's peak. Below 100%, PyTorch alone fails")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.suptitle("With repage run --spill, modelled for an H100")
    # The picture carries its figures, so that a test can tell when the table has changed.
    figure.savefig(path, dpi=110, metadata={"Description": json.dumps(rows)})


if __name__ == "__main__":
    draw(table(), DOCS / "paging.png")
