"""Decides from a message's figures why the request failed."""

import enum
from dataclasses import dataclass

from repage._diagnose.explain.clues import Clue
from repage._diagnose.explain.wordings import Figures
from repage._units import GIB

# Partly used pages cost any allocator a little, so a card with less than this share to spare is nearly full.
_MARGIN = 0.015
# A job that fails on a small request is growing step by step, and seldom stops within the next few percent.
_SMALL_REQUEST, _MARGIN_WHILE_GROWING = 0.02, 0.05
# A cache below this share of the card is the crumbs that every job has, not fragmentation.
_CRUMBS = 0.0025
# Any job loses about this much to its CUDA context and libraries; only more is worth hunting for.
_USUAL_OUTSIDE = GIB
_USUAL_OUTSIDE_SHARE = 0.05
# The figures are rounded, and come from CUDA and from NVML, which count a little differently. No process
# with a CUDA context is this small.
_NOISE = 100 << 20
_LARGEST_DESKTOP_CARD = 50 * GIB


class Cause(enum.Enum):
    FRAGMENTATION = "fragmentation"
    NEARLY_FULL = "fragmentation on a nearly full card"
    FULL = "a full card"
    SHORTFALL = "true shortfall"
    LIMIT = "a limit, not the card"
    POOLS = "memory idle in private pools"
    OTHERS = "memory held outside PyTorch, by other processes"
    OWN = "memory held outside PyTorch, by this process"
    OUTSIDE = "memory held outside PyTorch"
    REFUSED = "the driver refused memory that it reports as free"
    SEGMENT_RESERVE = "a limit of expandable segments, not the card"
    POOL_ALLOCATOR = "a MemPool's own allocator refused"
    NO_REQUEST = "cut off before its request"
    UNDECIDED = "undecided"
    CUT_OFF = "cut off before its last figures"


@dataclass(frozen=True)
class Holders:
    """Who has the card. A part that the figures do not prove is 0."""

    absent: int  # counted by PyTorch, but not on the card: asleep, or overflowed to the host
    overflowed: bool  # which of the two
    others: int  # other processes
    own: int  # this process's CUDA context and libraries
    unplaced: int  # one or the other

    @property
    def outside(self) -> int:
        return self.others + self.own + self.unplaced


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    short: int  # what the request lacks once every cached byte is used
    spare: int  # or what is then left over
    holders: Holders
    suspects: dict[Cause, int]  # the holders that are large enough to mention, with what each has


def judge(figures: Figures) -> Verdict:
    allocated = figures.allocated or 0
    total = figures.free + allocated + (figures.cached or 0) if figures.total is None else figures.total
    holders = _holders(figures, total)
    on_card = _room_on_card(figures, total, holders)
    room = on_card if figures.limit is None else min(on_card, figures.limit - allocated)
    if figures.shortfall is not None:  # Repage knows best; its limit and headroom show as free memory unused
        room, on_card = figures.request - figures.shortfall, figures.free
    short, spare = max(figures.request - room, 0), max(room - figures.request, 0)
    margin = _MARGIN * total
    usual = int(max(_USUAL_OUTSIDE, _USUAL_OUTSIDE_SHARE * total))
    held = {
        Cause.POOLS: 0 if holders.absent else figures.pooled,  # sleeping memory lies in pools too
        Cause.OTHERS: holders.others,
        Cause.OWN: holders.own,
        Cause.OUTSIDE: holders.unplaced,
    }
    to_gain = {who: size - (usual if who in (Cause.OWN, Cause.OUTSIDE) else 0) for who, size in held.items()}
    suspects = {who: held[who] for who in held if to_gain[who] > margin}
    gain = sum(to_gain[who] for who in suspects)
    tight = bool(short) or spare < margin
    # A holder is the cause if the card would no longer be nearly full without it, and it far outweighs the
    # cache. A limit leaves the job no better off for what others give back.
    held_back = gain > short - spare + margin and (tight or gain > 2 * (figures.cached or total))
    held_back &= room >= on_card or figures.shortfall is not None or set(suspects) == {Cause.POOLS}

    if Clue.SEGMENT_RESERVE in figures.clues:
        cause = Cause.SEGMENT_RESERVE
    elif not figures.request:
        cause = Cause.NO_REQUEST
    elif figures.allocated is None:
        crowded_out = figures.free < figures.request < figures.free + holders.others - margin
        cause = Cause.OTHERS if crowded_out else Cause.SHORTFALL if short else Cause.CUT_OFF
    elif tight and on_card >= figures.request and on_card - room > margin:
        cause = Cause.LIMIT
    elif not short and _was_refused(figures, margin):
        cause = Cause.POOL_ALLOCATOR if Clue.POOL_ALLOCATOR in figures.clues else Cause.REFUSED
    elif suspects and held_back:
        cause = max(suspects, key=to_gain.__getitem__)
    elif short:
        cause = Cause.SHORTFALL
    elif figures.cached is None:
        cause = Cause.FULL if spare < usual else Cause.UNDECIDED
    elif figures.cached < _CRUMBS * total:
        cause = Cause.FULL
    else:
        growing = figures.request < _SMALL_REQUEST * total and spare < _MARGIN_WHILE_GROWING * total
        cause = Cause.NEARLY_FULL if tight or growing else Cause.FRAGMENTATION
    return Verdict(cause, short, spare, holders, suspects)


def _holders(figures: Figures, total: int) -> Holders:
    used = max(total - figures.free, 0)
    reserved = (figures.allocated or 0) + (figures.cached or 0)
    process = _this_process(figures, used, reserved)
    absent = _beyond_noise(reserved - (used if process is None else process))
    if process is not None:
        own = 0 if figures.cached is None else max(process - reserved, 0)
        return Holders(absent, False, others=_beyond_noise(used - process), own=own, unplaced=0)
    # Windows gives no figure for a process, and reports no free memory at all once it has overflowed.
    overflowed = bool(absent) and not figures.free and not figures.listed and figures.platform == "CUDA"
    overflowed &= _may_be_windows(figures, total)
    unplaced = 0 if figures.cached is None else max(used - reserved, 0)
    return Holders(absent, overflowed, others=0, own=0, unplaced=unplaced)


def _may_be_windows(figures: Figures, total: int) -> bool:
    """Sleep modes keep their memory in private pools, in workers, and mostly on cards for servers."""
    of_a_server = figures.pooled or Clue.WORKER in figures.clues or total > _LARGEST_DESKTOP_CARD
    return Clue.WINDOWS in figures.clues or not of_a_server


def _this_process(figures: Figures, used: int, reserved: int) -> int | None:
    """All that this process holds. In a container PyTorch does not know its id, and lists it as any other."""
    if figures.process is not None:
        return figures.process if figures.process <= used + _NOISE else None
    # Under MIG the list is of the whole card, and the other figures are of one slice.
    if figures.allocated is None or sum(figures.listed) > used + _NOISE:
        return None
    if len(figures.listed) == 1 and reserved > used + _NOISE:
        return figures.listed[0]
    return min((size for size in figures.listed if size >= reserved), default=None)


def _beyond_noise(size: int) -> int:
    return size if size > _NOISE else 0


def _room_on_card(figures: Figures, total: int, holders: Holders) -> int:
    """The largest request that a perfect allocator could have met."""
    allocated = figures.allocated or 0
    if holders.overflowed:
        return total - allocated
    if figures.cached is None:  # it is taken to be all that it could be, so that no shortfall is overstated
        return max(total - holders.others - allocated, figures.free)
    return figures.free + figures.cached


def _was_refused(figures: Figures, margin: float) -> bool:
    """The driver keeps the last few MiB to itself, so only a request well within the free memory counts."""
    reserved = (figures.allocated or 0) + (figures.cached or 0)
    within_limit = figures.limit is None or reserved + figures.request <= figures.limit
    return within_limit and figures.free - figures.request > max(margin, _NOISE)
