"""python tests/torch/random_programs ALLOCATOR FIRST LAST plays those seeds on the simulated device.

It prints {seed: outcome} as JSON. Each program runs in a fork, so it does not depend on those before it.
"""

import functools
import json
import sys
from pathlib import Path

TORCH_TESTS = Path(__file__).parents[1]
sys.path += [str(TORCH_TESTS), str(TORCH_TESTS / "scenarios")]


def main(allocator, first, last):
    import allocators
    import runner
    from generator import generate
    from player import play

    allocators.CHOOSE[allocator]()
    seeds = range(int(first), int(last) + 1)
    print(json.dumps({seed: runner.in_a_fork(functools.partial(play, generate(seed))) for seed in seeds}))


main(*sys.argv[1:])
