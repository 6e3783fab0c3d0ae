"""rules.py [TRACE...]: what each rule of the policy earns, by switching it off in turn.

Run it in a checkout after scripts/setup. Without arguments it takes the built-in traces. It prints a Markdown
table, whose figures are simulated and modelled, with streams that finish late.
"""

import json
import lzma
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parents[2]
REPLAY = TOP / "build/bench/policy/repage_replay"
TIGHT = 1.03
ROOMS = [1 + step / 200 for step in (*range(1, 12), *range(12, 200, 4))]


def replay(trace: Path, rule: str, room: float = 0) -> Any:
    return json.loads(
        subprocess.check_output([REPLAY, trace, f"off={rule}", f"room={room}"], stderr=subprocess.DEVNULL)
    )


def least_room(trace: Path, rule: str) -> float:
    return next((room for room in ROOMS if replay(trace, rule, room)["completed"]), ROOMS[-1])


def row(traces: list[Path], rule: str) -> str:
    roomy = [replay(trace, rule) for trace in traces]
    tight = [replay(trace, rule, TIGHT) for trace in traces]
    held = [run["peak_held_bytes"] / run["peak_live_bytes"] for run in roomy if run["streams"] == 1]
    failures = sum(not run["completed"] for run in tight)
    cells = [
        f"`{rule}`" if rule else "None",
        f"{statistics.mean(least_room(trace, rule) for trace in traces):.4f}",
        f"{statistics.geometric_mean(held):.3f}" if held else "",
        f"{sum(run['warm_driver_ms'] for run in roomy):,.0f}",
        f"{sum(run['driver_ms'] for run in tight):,.0f}" + (f" ({failures} fail)" if failures else ""),
    ]
    return f"| {' | '.join(cells)} |"


def unpacked(trace: Path, folder: Path) -> Path:
    if trace.suffix != ".xz":
        return trace
    (folder / trace.stem).write_bytes(lzma.decompress(trace.read_bytes()))
    return folder / trace.stem


def main() -> None:
    given = [Path(word) for word in sys.argv[1:]] or sorted(TOP.glob("bench/repage_bench/traces/*.xz"))
    print(f"| Switched off | Least room | Held | Second half with room, ms | On {TIGHT} times live, ms |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        traces = [unpacked(trace, Path(folder)) for trace in given]
        for rule in ["", *subprocess.check_output([REPLAY, "--rules"], text=True).split()]:
            print(row(traces, rule), flush=True)


if __name__ == "__main__":
    main()
