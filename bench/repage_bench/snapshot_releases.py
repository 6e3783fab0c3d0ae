"""Finds the calls of `empty_cache` in a snapshot's history, which has no entry for them.

It has one for each segment that went back to the driver. The program asked for that, unless a request found
the card full and flushed the cache to try again. Only the first kind belongs in a trace: in a replay, each
allocator decides for itself when the card is full.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from repage_bench.snapshot_records import ACQUISITIONS, RELEASES, REQUESTS, Event


class Calls(NamedTuple):
    entries: set[int]  # the first release of each call
    unsure: int  # flushes that may have been either, and count as retries


class _Flush(NamedTuple):
    """Releases with no request or free between them."""

    first: Event
    released: int  # bytes
    acquired: int  # bytes that the driver gave directly afterwards
    reserved: int  # bytes before the flush, counted from the start of the history
    request: Event | None  # the next one
    adjacent: bool  # whether that request follows with no free in between


def empty_cache_calls(events: list[Event]) -> Calls:
    most_reserved = max(itertools.accumulate(map(_change, events), initial=0))
    verdicts = {flush.first.entry: _asked_for(flush, most_reserved) for flush in _flushes(events)}
    return Calls({entry for entry, asked in verdicts.items() if asked}, list(verdicts.values()).count(None))


def _asked_for(flush: _Flush, most_reserved: int) -> bool | None:
    """Whether the program asked for the flush, or None if the history cannot tell."""
    if flush.request is None:
        return True
    unmapped = flush.first.action == "segment_unmap"
    has_stacks = flush.first.stack and flush.request.stack
    # What a request releases carries that request's stack. Repage unmaps in this way to move pages, too.
    if has_stacks and flush.first.stack != flush.request.stack:
        return True
    if (has_stacks and unmapped) or (flush.adjacent and flush.request.action == "oom"):
        return False
    # A retry goes straight on to the driver, and needs a card that is too full for the request.
    if not (flush.adjacent and flush.acquired):
        return True
    could_be_a_move = unmapped and flush.released <= flush.acquired
    if flush.reserved + flush.acquired <= most_reserved and not could_be_a_move:
        return True
    return False if has_stacks else None


def _change(event: Event) -> int:
    return event.size if event.action in ACQUISITIONS else -event.size if event.action in RELEASES else 0


def _flushes(events: list[Event]) -> Iterator[_Flush]:
    """From the last to the first, so that each one's next request is known."""
    reserved = sum(map(_change, events))
    request, adjacent = None, False
    for of_segments, group in itertools.groupby(reversed(events), lambda event: _change(event) != 0):
        run = list(group)[::-1]
        if not of_segments:
            request = next((event for event in run if event.action in REQUESTS), request)
            adjacent = request is run[0]
            continue
        reserved -= sum(map(_change, run))
        if releases := [event for event in run if event.action in RELEASES]:
            acquired = sum(event.size for event in run if event.action in ACQUISITIONS)
            yield _Flush(
                releases[0], sum(event.size for event in releases), acquired, reserved, request, adjacent
            )
