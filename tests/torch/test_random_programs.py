"""A program that is free of races and faults under PyTorch's allocator is so under Repage.

random_programs/ makes such programs, over several streams and threads. REPAGE_TEST_SEEDS=2000 plays the seeds
from 1 to 2000, and REPAGE_TEST_SEEDS=17-17 plays one.
"""

import collections
import functools
import json
import os
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("random_programs")
USUAL_SEEDS = 60
CHOSEN_SEEDS = os.environ.get("REPAGE_TEST_SEEDS", "")
SITUATIONS = [
    *("refusals", "fits after a wait", "captures", "replays"),
    *("recorded streams", "destroyed streams", "parked streams"),
]
# The validators run for one way in and not for the other, so that they cannot mask a fault.
REPAGE = [("installed", "validate:on"), ("two_functions", "")]

enough_seeds = pytest.mark.skipif("-" in CHOSEN_SEEDS, reason="a few chosen seeds need not reach everything")


@pytest.fixture(scope="module")
def play(run_python):
    """play(allocator, settings, seeds) -> {seed: outcome}."""

    @functools.cache
    def run(allocator, settings="", seeds=CHOSEN_SEEDS or str(USUAL_SEEDS)):
        first, _, last = seeds.rpartition("-")
        # No thread can unpark a stream while another waits, so any wait for one is a deadlock at once.
        device = {"capacity": 80 << 30, "collect": 1, "deadlock_ms": 1}
        arguments = (FOLDER, allocator, first or 1, last)
        return json.loads(
            run_python(*arguments, env={"REPAGE_CONF": settings}, timeout=None, **device).stdout
        )

    return run


def faults(outcomes):
    return {seed: outcome["error"] for seed, outcome in outcomes.items() if "error" in outcome}


def assert_clean(outcomes):
    assert outcomes, "REPAGE_TEST_SEEDS names no seed"
    if found := faults(outcomes):
        seed, error = next(iter(found.items()))
        pytest.fail(
            f"{len(found)} of {len(outcomes)} seeds fail: {', '.join(found)}.\n"
            f"REPAGE_TEST_SEEDS={seed}-{seed} repeats the first, and "
            f"`python {FOLDER / 'generator.py'} {seed}` lists its steps.\n{error}",
            pytrace=False,
        )


def rare(situations, outcomes):
    """Those that fewer than a tenth of the programs reach."""
    reached = collections.Counter(
        situation
        for outcome in outcomes.values()
        for situation, times in outcome.get("value", {}).items()
        if times
    )
    return {it: reached[it] for it in situations if reached[it] < len(outcomes) / 10}


def test_the_programs_are_clean_under_pytorch(play):
    assert_clean(play("pytorch"))


@pytest.mark.parametrize(("allocator", "settings"), REPAGE)
def test_they_are_clean_under_repage(allocator, settings, play):
    assert_clean(play(allocator, settings))


@enough_seeds
def test_they_fill_the_card_and_capture_under_pytorch(play):
    assert not rare(SITUATIONS, play("pytorch"))


@enough_seeds
@pytest.mark.parametrize(("allocator", "settings"), REPAGE)
def test_they_also_move_pages_under_repage(allocator, settings, play):
    assert not rare([*SITUATIONS, "page moves"], play(allocator, settings))


def test_they_race_when_streams_share_memory(play):
    """That setting asks more of a program than PyTorch does, so it shows that these can find a fault."""
    found = faults(play("installed", "streams:shared", seeds="20"))
    assert sum("unordered with" in error for error in found.values()) >= 4, found
