"""random_traces.py FOLDER SEED...: writes traces of random programs that keep small blocks among large ones.

Each seed gives one program of each kind, with sizes of its own. Give them to `repage bench`, whose summary
says how many need a larger card than with expandable segments. After tuning on some seeds, take new ones.
"""

import argparse
import math
import random
from collections.abc import Iterable
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for seed in arguments.seeds:
        for kind in (results, refill, caches, late_results, churn):
            program = Program(f"{kind.__name__}{seed}")
            kind(program)
            program.reach_the_peak()
            (arguments.folder / f"{kind.__name__}{seed}.trace").write_text("".join(program.lines))


if __name__ == "__main__":
    main()
