"""Decides how much of the optimizers' state should be on the host, and which. Figures in, decisions out."""

from collections.abc import Sequence
from typing import Protocol

_MARGIN = 1 / 2000  # of the card, sent beyond what spilled: the next step's blocks fall a little differently
_RESERVE = 1 / 50  # of the card, left unused when state comes home, so that it does not leave again at once
_FIRST_PATIENCE = 3
_PROBATION = 8  # state that leaves again within this many times the patience came home too soon


class Period(Protocol):
    """`repage_fw_period`: how full a device was during one step."""

    capacity: int
    least_spilled: int
    rise: int
    spilled: int
    spare: int


class Balance:
    """One device's account. `owed` is the bytes of state to send to the host, or if negative to bring home.

    Whatever spills and is freed again within a step is hot, so as much state should leave. It comes home
    after some steps in a row with room to spare. If that proves too soon, as with batches of mixed sizes,
    the next wait is twice as long.
    """

    def __init__(self) -> None:
        self.owed = 0
        self._patience = _FIRST_PATIENCE
        self._spare: list[int] = []  # in the latest steps, if each had some
        self._steps_at_home: int | None = None  # since state last came home, unless some has left since

    def note_step(self, period: Period, made_state: bool) -> None:
        # New state that spilled is still there at the end, and is not hot.
        hot = max(period.rise - (period.spilled - period.least_spilled if made_state else 0), 0)
        if self._steps_at_home is not None:
            self._steps_at_home += 1
        if hot:
            self.owed = max(self.owed, hot + int(period.capacity * _MARGIN))
            self._spare.clear()
            if self._steps_at_home is not None:
                too_soon = self._steps_at_home <= _PROBATION * self._patience
                self._patience = 2 * self._patience if too_soon else _FIRST_PATIENCE
                self._steps_at_home = None
            return
        spare = period.spare - int(period.capacity * _RESERVE)
        # A period that ends with new state may be only a part of a step, and says nothing of the room.
        self._spare = [*self._spare, spare][-self._patience :] if spare > 0 and not made_state else []
        enough_steps = len(self._spare) == self._patience
        self.owed = -max(min(self._spare), 0) if enough_steps else max(self.owed, 0)

    def note_moves(self, to_host: int) -> None:
        """`to_host` is the net of both directions. What it leaves owed falls to the next optimizer."""
        self.owed = max(self.owed - to_host, 0) if self.owed > 0 else min(self.owed - to_host, 0)
        if to_host < 0 and self.owed <= 0:
            self._spare = [spare + to_host for spare in self._spare]
            self._steps_at_home = 0


def choose(sizes: Sequence[int], target: int) -> set[int]:
    """The indexes of sizes that add up to `target` or little more, with a preference for the early ones."""
    chosen = set()
    for index, size in enumerate(sizes):
        if size <= target:
            chosen.add(index)
            target -= size
    rest = set(range(len(sizes))) - chosen
    if target > 0 and rest:
        chosen.add(min(rest, key=lambda index: (sizes[index], index)))
    return chosen
