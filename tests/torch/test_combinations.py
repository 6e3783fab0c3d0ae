"""The manual's promises hold for any mix of sleep, spill, offload, graphs, limits and `release_after`.

combinations/ draws the mixes. REPAGE_TEST_SEEDS=2000 plays the seeds from 1 to 2000, and
REPAGE_TEST_SEEDS=17-17 plays one.
"""

import json
import os
from pathlib import Path

import pytest

SEEDS = os.environ.get("REPAGE_TEST_SEEDS") or "40"
SITUATIONS = [
    *("refusals", "spills", "offloads", "reloads", "moves of state"),
    *("replays", "replays on the host", "refused wakes", "sleeps of spilled tensors"),
]


@pytest.fixture(scope="module")
def outcomes(run_python):
    first, _, last = SEEDS.rpartition("-")
    arguments = (Path(__file__).with_name("combinations"), first or 1, last)
    keywords = {"env": {"REPAGE_CONF": "validate:on"}, "capacity": 128 << 20, "data": True, "timeout": None}
    return json.loads(run_python(*arguments, **keywords).stdout)


def test_every_promise_holds(outcomes):
    failed = [seed for seed, outcome in outcomes.items() if "error" in outcome]
    assert outcomes and not failed, f"The first of these seeds:{outcomes[failed[0]]['error']}"


@pytest.mark.skipif("-" in SEEDS, reason="a few chosen seeds need not reach everything")
@pytest.mark.parametrize("situation", SITUATIONS)
def test_the_seeds_reach(situation, outcomes):
    assert sum(bool(it.get("value", {}).get(situation)) for it in outcomes.values()) >= 3
