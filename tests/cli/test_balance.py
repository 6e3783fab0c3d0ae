"""Which of an optimizer's tensors go to the host."""

import random

from repage._balance import choose


def test_the_choice_covers_the_target_and_needs_its_last_tensor():
    chance = random.Random(1)
    for _ in range(300):
        sizes = [chance.randrange(1, 1 << chance.randrange(1, 30)) for _ in range(chance.randrange(20))]
        target = chance.randrange(-10, sum(sizes) + 10)
        chosen = [sizes[index] for index in choose(sizes, target)]
        assert sum(chosen) >= min(target, sum(sizes))
        assert not chosen or sum(chosen) - max(chosen) < target


def test_an_embedding_is_passed_over_when_smaller_tensors_will_do():
    assert choose([500, 64, 64, 16, 16, 16], 90) == {1, 3, 4}
