"""Decides from a message's figures why the request failed."""

import enum
from dataclasses import dataclass

from repage._explain.wordings import Figures
from repage._units import GIB

# Partly used pages cost Repage a little, so a request that leaves less than this share spare may not fit.
_MARGIN = 0.015
# Any job loses about this much to its CUDA context and libraries; only more is worth hunting for.
_USUAL_OUTSIDE = GIB
_USUAL_OUTSIDE_SHARE = 0.05


class Cause(enum.Enum):
    FRAGMENTATION = "fragmentation"
    SHORTFALL = "true shortfall"
    OUTSIDE = "memory held outside PyTorch"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    short: int  # what the request lacks once every cached byte is used
    spare: int  # or what is then left over
    outside: int  # held by other processes, and by this one's CUDA context and libraries
    other_processes: int | None  # their part of that, where the message tells
    narrow: bool  # nothing is short, but it is too close to promise a cure
    capped: bool  # a limit is the obstacle, not the card


def _room(figures: Figures, cached: int) -> tuple[int, bool]:
    """The largest request that could have been met, and whether a limit sets that rather than the card."""
    if figures.shortfall is not None:
        room = figures.request - figures.shortfall
        return room, room < figures.free - _MARGIN * figures.total
    # Windows lets allocations overflow the card, so free and cached bytes can add up to too much.
    on_card = min(figures.free + cached, figures.total - figures.allocated)
    room = on_card if figures.limit is None else min(on_card, figures.limit - figures.allocated)
    return room, room < on_card


def judge(figures: Figures) -> Verdict:
    # An unknown cache is taken to be all that it could be, so that a shortfall is never overstated.
    unaccounted = max(figures.total - figures.free - figures.allocated, 0)
    cached = unaccounted if figures.cached is None else figures.cached
    outside = max(unaccounted - cached, 0)
    others = None if figures.process is None else max(figures.total - figures.free - figures.process, 0)
    room, capped = _room(figures, cached)
    short, spare = max(figures.request - room, 0), max(room - figures.request, 0)
    narrow = not short and spare < _MARGIN * (figures.allocated + figures.request)
    unusual = max(outside - max(_USUAL_OUTSIDE, _USUAL_OUTSIDE_SHARE * figures.total), others or 0)

    if (short or narrow) and not capped and unusual > short:
        cause = Cause.OUTSIDE
    elif short:
        cause = Cause.SHORTFALL
    elif figures.cached is None:
        cause = Cause.UNDECIDED
    elif cached < figures.request <= figures.free and not capped:
        cause = Cause.OUTSIDE  # the driver refused what it called free, and the cache could not have served
    else:
        cause = Cause.FRAGMENTATION
    return Verdict(cause, short, spare, outside, others, narrow, capped)
