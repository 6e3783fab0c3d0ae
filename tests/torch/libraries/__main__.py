"""python tests/torch/libraries ALLOCATOR... runs real libraries' programs on the simulated device.

It prints {allocator: {program: outcome}} as JSON. The GPU checks run the same programs for their results.
"""

import functools
import json
import sys
from pathlib import Path

TORCH_TESTS = Path(__file__).parents[1]
sys.path += [str(TORCH_TESTS), str(TORCH_TESTS / "scenarios")]

STEPS = 8


def programs():
    from repage._check.checks.support.offloaded_decoding import decode
    from repage._check.checks.support.sharded_training import fsdp1, fsdp2, train

    found = {"offloaded cache": functools.partial(decode, texts=8, length=512, steps=STEPS)}
    for shard in (fsdp1, fsdp2):
        for shapes in ("fixed", "varied"):
            sizes = {"width": 4096, "steps": STEPS, "varied": shapes == "varied"}
            found[f"{shard.__name__}, {shapes} shapes"] = functools.partial(train, shard, **sizes)
    return found


def observe(allocator, program):
    import allocators

    from repage import _simulator
    from repage._check.checks.support.overlap import ParkedStream

    allocators.CHOOSE[allocator]()
    program(overlap := ParkedStream())
    return {"violations": _simulator.violations(), "first": _simulator.first_violation(), **overlap.figures()}


def main(allocators):
    import runner
    import torch._dynamo  # noqa: F401 (optimizers import it, which is too slow to repeat in each fork)

    outcomes = {allocator: {} for allocator in allocators}
    for name, program in programs().items():
        for allocator in allocators:
            outcomes[allocator][name] = runner.in_a_fork(functools.partial(observe, allocator, program))
    print(json.dumps(outcomes))


main(sys.argv[1:])
