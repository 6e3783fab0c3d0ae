"""Counts the random programs that need a larger card on Repage than with expandable segments.

Run it in a checkout after scripts/setup, with PYTHONPATH=python:bench. Each seed gives five programs that
keep small blocks among large ones, with sizes of their own. They are replayed on the simulated device, by the
method of docs/reference/benchmarks.md. After tuning on some seeds, take new ones.
"""

import argparse
import math
import random
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from repage_bench import trace_text
from repage_bench.devices import EXPANDABLE, GIB, MIB, REPAGE, SIMULATED, Card
from repage_bench.measure import LAG, SEARCH_STEP, is_behind, smallest_card
from repage_bench.replay import Figures, Replayer, replayer
from repage_bench.trace import Trace


class Program:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.peak = self.random.choice([7, 15, 20, 30, 50]) * GIB
        self.lines: list[str] = []
        self.sizes: dict[int, int] = {}
        self.live = 0

    def size(self, least_mib: float, most_mib: float) -> float:
        return math.exp(self.random.uniform(math.log(least_mib), math.log(most_mib))) * MIB

    def allocate(self, size: float) -> int:
        block = len(self.lines)
        self.sizes[block] = int(size)
        self.live += int(size)
        self.lines.append(f"a {block} {int(size)} 0\n")
        return block

    def free(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.live -= self.sizes.pop(block)
            self.lines.append(f"f {block}\n")

    def reach_the_peak(self) -> None:
        self.free([self.allocate(256 * MIB) for _ in range((self.peak - self.live) // (256 * MIB))])


def results(program: Program) -> None:
    """Each step has a few temporaries, which may grow, and keeps a result."""
    temporary, result = program.size(12, 300), program.size(1.1, 12)
    growth, count = program.random.choice([0, 0.001, 0.01]), program.random.randint(1, 3)
    for step in range(1500):
        if program.live > program.peak / 2:
            break
        sizes = [temporary * (1 + growth * step) * program.random.choice([1, 1, 2]) for _ in range(count)]
        temporaries = [program.allocate(min(size, program.peak / 10)) for size in sizes]
        program.allocate(result)
        program.free(temporaries)


def refill(program: Program) -> None:
    """Every other block is freed, one large block comes and goes, and the freed sizes return."""
    kept, freed = program.size(3, 40), program.size(3, 60)
    blocks = []
    while program.live < 0.3 * program.peak:
        program.allocate(kept)
        blocks.append(program.allocate(freed))
    program.free(blocks)
    program.free([program.allocate(0.2 * program.peak)])
    for _ in blocks:
        program.allocate(freed)


def caches(program: Program) -> None:
    """Each layer's cache grows by being copied, as with torch.cat, and some steps keep a result."""
    layers = [program.allocate(2 * MIB) for _ in range(program.random.choice([4, 16, 48]))]
    result, steps = program.size(1.1, 6), 3000
    for step in range(steps):
        layers.append(program.allocate(2 * MIB + 0.6 * program.peak / len(layers) * step / steps))
        program.free([layers.pop(0)])
        if program.random.random() < 0.15:
            program.allocate(result)
    program.free(layers)


def late_results(program: Program) -> None:
    """Results die at once for a while, and then start to last."""
    temporary, result = program.size(100, 600), program.size(2, 30)
    program.free([program.allocate(0.8 * program.peak)])
    for step in range(900):
        blocks = [program.allocate(temporary), program.allocate(result)]
        program.free(blocks[:1] if step > 100 and program.live < 0.6 * program.peak else blocks)


def churn(program: Program) -> None:
    """Blocks of many sizes come and go, half in the order of a stack and half at random."""
    least = program.size(0.3, 8) / MIB
    most = least * program.random.choice([3, 30, 200])
    blocks: list[int] = []
    for _ in range(5000):
        size = program.size(least, most)
        while blocks and (program.live + size > 0.7 * program.peak or program.random.random() < 0.3):
            program.free([blocks.pop(program.random.choice([-1, program.random.randrange(len(blocks))]))])
        blocks.append(program.allocate(size))


def cards_needed(trace: Trace, ours: Replayer, theirs: Replayer) -> tuple[float, float]:
    """The smallest card of each allocator, over the live peak."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(trace.words)
        file.flush()

        def run(allocator: Replayer, card: Card) -> Figures:
            # PyTorch's allocator asks after no stream in these programs, so idle streams only save time.
            return allocator.run(Path(file.name), card, lag=LAG if allocator is ours else 0)

        def search(allocator: Replayer) -> float:
            roomy = run(allocator, Card.alone(Card.shared(3 * trace.peak_live).whole))
            card = smallest_card(
                trace.peak_live, roomy, lambda room: run(allocator, Card.shared(room))["completed"]
            )
            return card or math.inf

        mine, peer = search(ours), search(theirs)
        # The peer's card may lie between two steps of the search.
        if (
            peer < mine < peer + SEARCH_STEP * trace.peak_live
            and run(ours, Card.shared(int(peer)))["completed"]
        ):
            mine = peer
    return mine / trace.peak_live, peer / trace.peak_live


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=101, metavar="N", help="default: 101")
    parser.add_argument("--seeds", type=int, default=80, metavar="N", help="how many (default: 80)")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="write the traces there, for `repage bench`"
    )
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    cards = []
    with replayer(REPAGE, SIMULATED) as ours, replayer(EXPANDABLE, SIMULATED) as theirs:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            for kind in (results, refill, caches, late_results, churn):
                name = f"{kind.__name__}{seed}"
                program = Program(name)
                kind(program)
                program.reach_the_peak()
                if arguments.keep:
                    (arguments.keep / f"{name}.trace").write_text("".join(program.lines))
                trace = trace_text.parse(name, program.lines)
                cards.append(cards_needed(trace, ours, theirs))
                print(name, *(f"{card:.4f}" for card in cards[-1]), flush=True)
    larger = sum(mine > peer for mine, peer in cards)
    behind = sum(is_behind(mine, peer) for mine, peer in cards)
    means = [fmean(column) for column in zip(*cards, strict=True)]
    print(f"Mean card over peak live: {means[0]:.3f} on Repage, {means[1]:.3f} with expandable segments.")
    margin = f"{SEARCH_STEP:.1%} of peak live"
    print(f"{behind} of {len(cards)} programs need a card larger by over {margin} on Repage.")
    print(f"{larger - behind} more need one that is larger by less, or by just that.")
    sys.exit(behind > 0)


if __name__ == "__main__":
    main()
