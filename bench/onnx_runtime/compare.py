"""Sends the same requests to ONNX models on Repage and on ONNX Runtime's arena, on the simulated device.

`scripts/serve --benchmark` builds what this needs, and runs it. Streams finish late, and loading counts
only in the peak. Under every allocator, a request that fails is run again alone.

"Shrinkage" makes the arena free its unused regions after each run, and "exact" also sets
`arena_extend_strategy` to `kSameAsRequested`. The simulator gives each cudaMalloc whole pages, whereas a real
driver packs small ones together, so it overstates the peak of the second.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
from typing import Any

from repage import _simulator

MIB = 1 << 20
COLUMNS = (
    "Card, MiB",
    "Workers",
    "Memory",
    "Peak, MiB",
    "Driver ms",
    "Device waits",
    "Failed",
    "Run again",
    "Sleeps",
)
MEMORIES = {
    "repage": "Repage",
    "arena": "Arena",
    "shrinking": "Arena with shrinkage",
    "exact": "The same, growing exactly",
}


def requests(count: int, models: int, seed: int) -> str:
    """Any model, 1 to 32 texts, and a log-normal length with a median of 128 tokens and a limit of 512."""
    rng = random.Random(seed)

    def length() -> int:
        return min(math.ceil(rng.lognormvariate(math.log(128), 0.8)), 512)

    return "".join(f"{rng.randrange(models)} {rng.randint(1, 32)} {length()}\n" for _ in range(count))


def measure(arguments: argparse.Namespace, memory: str, card_mib: int, workers: int) -> dict[str, Any] | None:
    """None if the models could not be loaded."""
    files = [model.partition("=")[2] for model in arguments.models]
    done = subprocess.run(
        [arguments.program, memory, str(workers), *files],
        input=requests(arguments.requests, len(files), arguments.seed),
        env=os.environ | _simulator.environment(card_mib * MIB, schedule="late", seed=arguments.seed),
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode not in (0, 1):
        sys.exit(f"{arguments.program} ended with {done.returncode}")
    return None if done.returncode else json.loads(done.stdout)


def cells(result: dict[str, Any] | None) -> list[str]:
    if result is None:
        return ["cannot load", *[""] * 5]
    counts = [result[name] for name in ("device_waits", "failed", "retries", "sleeps")]
    peak = f"{result['peak_bytes'] / MIB:,.0f}"
    if result["peak_live_bytes"]:
        peak += f" ({result['peak_live_bytes'] / MIB:,.0f} live)"
    return [peak, f"{result['driver_us'] / 1000:,.1f}", *(f"{count:,}" for count in counts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of replay_requests")
    parser.add_argument("models", nargs="+", metavar="NAME=FILE")
    parser.add_argument(
        "--card-mib", type=int, action="append", help="may be repeated (default: 24576, 1024)"
    )
    parser.add_argument("--workers", type=int, action="append", help="may be repeated (default: 4)")
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    print("The card is simulated, and driver time is modelled.\n")
    print(f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|", sep="\n")
    for card_mib in arguments.card_mib or (24576, 1024):
        for workers in arguments.workers or (4,):
            for memory, title in MEMORIES.items():
                row = [
                    f"{card_mib:,}",
                    str(workers),
                    title,
                    *cells(measure(arguments, memory, card_mib, workers)),
                ]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
