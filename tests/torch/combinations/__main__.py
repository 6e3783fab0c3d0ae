"""python tests/torch/combinations FIRST LAST plays those seeds on the simulated device.

It prints {seed: outcome} as JSON. Each seed runs in a fork, and its error starts with the steps that it took.
"""

import functools
import json
import sys

import torch._dynamo  # noqa: F401 (optimizers import it, which is too slow to repeat in each fork)
from job import play

import repage
from repage._check.forks import in_a_fork

repage.install()
first, last = map(int, sys.argv[1:])
print(json.dumps({seed: in_a_fork(functools.partial(play, seed)) for seed in range(first, last + 1)}))
