"""Repage's figures in docs/reference/benchmarks.md are those of this code, and the README sums them up truly.

The replays are deterministic. After a change of policy, run `repage bench` and put its figures in that page.
"""

import json
import lzma
import re
import runpy
import subprocess
from pathlib import Path
from statistics import geometric_mean

import pytest

from repage_bench import patterns, trace_file
from repage_bench.devices import GIB
from repage_bench.trace import ALLOCATE

ROOT = Path(__file__).parents[2]
BENCHMARKS = (ROOT / "docs/reference/benchmarks.md").read_text()


def row(page, label):
    """The first row with this label, as a list of figures for each cell."""
    cells = re.search(rf"^\| {re.escape(label)} \|(.*)\|$", page, re.MULTILINE)[1].split("|")
    return [[figure.strip() for figure in cell.split("/")] for cell in cells]


def replay(trace, **options):
    words = [f"{key}={value}" for key, value in options.items()]
    command = [ROOT / "build/bench/policy/repage_replay", trace, *words]
    done = subprocess.run(command, capture_output=True)
    return json.loads(done.stdout)


def check_memory(name, trace, card):
    """Returns Repage's remaining figures in the trace's row, and the run with room."""
    live, smallest, held, *times = (cell[0] for cell in row(BENCHMARKS, f"`{name}`"))
    roomy = replay(trace, card=card)
    assert f"{roomy['peak_live_bytes'] / GIB:.1f}" == live
    assert f"{roomy['peak_held_bytes'] / roomy['peak_live_bytes']:.2f}" == held
    assert replay(trace, room=float(smallest) + 0.0005)["completed"]  # the figure is rounded
    return times, roomy


@pytest.mark.parametrize("stored", sorted(trace_file.STORED.glob("*.xz")), ids=lambda path: path.name)
def test_a_programs_row(stored, tmp_path):
    trace = tmp_path / "trace"
    trace.write_bytes(lzma.decompress(stored.read_bytes()))
    times, roomy = check_memory(stored.name.split(".")[0], trace, 80 * GIB)
    assert [f"{run['driver_ms']:,.0f}" for run in (roomy, replay(trace, room=1.03))] == times


@pytest.mark.parametrize("name", patterns.PATTERNS)
def test_a_patterns_row(name, tmp_path):
    pattern = patterns.trace(name)
    lines = (
        f"a {code & 0xFFFFFFFF} {size} 0\n" if code >> 48 == ALLOCATE else f"f {code & 0xFFFFFFFF}\n"
        for size, code in zip(pattern.words[::2], pattern.words[1::2], strict=True)
    )
    trace = tmp_path / "trace"
    trace.write_text("".join(lines))
    times, roomy = check_memory(
        name, trace, 80 * GIB if pattern.peak_live < 20 * GIB else 3 * pattern.peak_live
    )
    assert [f"{roomy['driver_ms']:,.0f}"] == times


def mean_step_time(table):
    """Repage's over that of expandable segments, for the programs that both finished."""
    rows = BENCHMARKS.partition(f"| {table} | Repage | Expandable segments |")[2].partition("\n\n")[0]
    pairs = re.findall(r"^\| \w+ \| ([\d.]+) \| ([\d.]+) \|", rows, re.MULTILINE)
    return f"{geometric_mean(float(ours) / float(theirs) for ours, theirs in pairs):.2f}"


def test_the_readme_sums_up_the_step_times():
    readme = (ROOT / "README.md").read_text()
    assert f"[{mean_step_time('On a tight card')} times as long]" in readme
    assert f"{mean_step_time('With room')} times with ample room" in readme


def test_the_readmes_picture_shows_the_table(tmp_path):
    script = runpy.run_path(ROOT / "scripts/draw_tight_card.py")
    script["draw"](script["table"](), tmp_path / "new.png")
    for picture in (tmp_path / "new.png", ROOT / "docs/tight_card.png"):
        assert json.dumps(script["table"]()).encode() in picture.read_bytes(), (
            "run scripts/draw_tight_card.py"
        )


def test_the_readmes_picture_of_paging_shows_the_table(tmp_path):
    script = runpy.run_path(ROOT / "scripts/draw_paging.py")
    table = script["table"]()
    script["draw"](table, tmp_path / "new.png")
    for picture in (tmp_path / "new.png", ROOT / "docs/paging.png"):
        assert json.dumps(table).encode() in picture.read_bytes(), "run scripts/draw_paging.py"
    on_half = [row[-1] for row in table.values()]
    assert f"[{min(on_half):.2f} to {max(on_half):.2f} times as long]" in (ROOT / "README.md").read_text()
