"""The programs that leave small blocks among large ones."""

import pytest

from repage_bench import patterns
from repage_bench.trace import ALLOCATE, FREE

MIB = 1 << 20


@pytest.mark.parametrize(
    ("name", "operations", "peak_live"),
    [
        ("adapters", 2926, 61_861_789_696),
        ("late_keeper", 18_616, 71_019_528_192),
        ("lifetimes", 197_003, 4_065_842_677),
        ("results", 3023, 79_109_207_040),
        ("sessions", 10_261, 77_460_053_329),
        ("sift", 10_727, 64_730_042_360),
    ],
)
def test_a_pattern_is_the_same_from_run_to_run(name, operations, peak_live):
    trace = patterns.trace(name)
    assert (trace.operations, trace.peak_live, trace.streams) == (operations, peak_live, 1)


def test_the_seed_changes_the_sizes():
    assert patterns.trace("sift", 2).words != patterns.trace("sift", 1).words


def test_the_late_keepers_small_blocks_die_at_once_and_then_never():
    words = patterns.trace("late_keeper").words
    small = [(i, words[2 * i + 1] >> 48) for i, size in enumerate(words[::2]) if size <= 5 * MIB]
    young, lasting = small[:8000], small[8000:]
    assert young[1::2] == [(i + 1, FREE) for i, _ in young[::2]]
    assert len(lasting) > 700 and {kind for _, kind in lasting} == {ALLOCATE}
