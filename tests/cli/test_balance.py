"""How much optimizer state, and which of its tensors, go to the host."""

import random
from types import SimpleNamespace

from repage._spill.balance import Balance, choose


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


def period(least_spilled=0, rise=0, spilled=0, spare=0):
    return SimpleNamespace(
        capacity=2000, least_spilled=least_spilled, rise=rise, spilled=spilled, spare=spare
    )


def test_new_state_that_spilled_is_not_owed_again():
    balance = Balance()
    balance.note_step(period(rise=50, spilled=30), made_state=True)
    assert balance.owed == 20 + 1


def test_first_steps_of_many_optimizers_do_not_pass_for_steps_with_room():
    balance = Balance()
    balance.note_step(period(rise=50), made_state=True)
    for _ in range(5):
        balance.note_step(period(least_spilled=10, spilled=10, spare=100), made_state=True)
    assert balance.owed == 50 + 1
    for _ in range(3):
        balance.note_step(period(least_spilled=10, spilled=10, spare=100), made_state=False)
    assert balance.owed == -(100 - 40)


def test_a_step_with_little_room_delays_the_return_by_one_step_only():
    balance, owed = Balance(), []
    for spare in (41, 500, 500, 500, 0):
        balance.note_step(period(least_spilled=100, spilled=100, spare=spare), made_state=False)
        owed.append(balance.owed)
    assert owed == [0, 0, -1, -460, 0]


def test_room_that_returning_state_took_is_not_offered_again():
    balance = Balance()
    for _ in range(3):
        balance.note_step(period(least_spilled=900, spilled=900, spare=500), made_state=False)
    balance.note_moves(-400)
    balance.note_step(period(least_spilled=500, spilled=500, spare=500), made_state=False)
    assert balance.owed == -60
