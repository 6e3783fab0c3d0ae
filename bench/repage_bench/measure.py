"""Which replays are made of a trace, and how their figures are put together."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from repage_bench.devices import EXPANDABLE, GIB, NATIVE, Card
from repage_bench.replay import Figures, Replayer
from repage_bench.trace import Trace

TIGHT = 1.03
LAG = 1000  # operations by which streams finish late, unless the user says otherwise
SEARCH_STEP = 0.005  # the finest with which the smallest card is found, over peak live
_ROOM = 3  # a card "with room" has at least this many times the live peak
_MOST_ROOM = 2048 * GIB
_ALWAYS_TRIED = 1.05
_DRIVER_TIMES = ("driver_ms", "warm_driver_ms")
_HOST_TIMES = ("mean_ns", "median_ns", "p99_ns", "worst_ns")


@dataclass(frozen=True)
class Method:
    lag: int  # operations by which streams finish late
    repeats: int  # of each timed run
    card: int | None  # the user's own, in bytes
    on_gpu: bool  # there driver time is measured, and two replays at once would take each other's memory


def measure(trace: Trace, replayers: list[Replayer], method: Method) -> Figures:
    """Everything about one trace, on every allocator."""
    cards = {
        "room": Card.alone(Card.shared(min(_ROOM * trace.peak_live, _MOST_ROOM)).whole),
        "tight": Card.shared(int(TIGHT * trace.peak_live)),
    }
    if method.card is not None:
        cards["card"] = Card.alone(method.card)
    with tempfile.NamedTemporaryFile(prefix="repage-") as file:
        file.write(trace.words)
        file.flush()
        path = Path(file.name)
        timed = {name: _timed(replayers, path, card, method) for name, card in cards.items()}
        results = {each.allocator.key: {name: timed[name][each] for name in cards} for each in replayers}

        def search(each: Replayer) -> int | None:
            # PyTorch's allocator asks how far a stream has come only for blocks of record_stream. Without
            # those, idle streams give it the same outcome several times sooner.
            blind = each.allocator in (NATIVE, EXPANDABLE) and not trace.records_streams

            def completes(room: int) -> bool:
                return each.run(path, Card.shared(room), lag=0 if blind else method.lag)["completed"]

            return smallest_card(trace.peak_live, timed["room"][each], completes)

        with ThreadPoolExecutor(1 if method.on_gpu else len(replayers)) as pool:
            smallest = list(pool.map(search, replayers))
    return {
        "name": trace.name,
        "kind": trace.kind,
        "operations": trace.operations,
        "streams": trace.streams,
        "peak_live_bytes": trace.peak_live,
        "notes": list(trace.notes),
        "allocators": {
            key: {"smallest_card_bytes": card, **runs}
            for (key, runs), card in zip(results.items(), smallest, strict=True)
        },
    }


def smallest_card(live: int, room: Figures, completes: Callable[[int], bool]) -> int | None:
    """The card from which every larger one that is tried completes; None if even room was too little.

    Fitting is not monotonic, for a smaller card may flush the cache at a luckier moment. So a bisection
    would not do: this walks down to the first failure.
    """
    if not room["completed"]:
        return None
    held = room["peak_held_bytes"]
    # An allocator may act differently near its limit, so what it held with room is not sure to do.
    top = max(held, _ALWAYS_TRIED * live)
    sizes = itertools.takewhile(lambda card: card < room["card_bytes"], _cards(live))
    cards = sorted({held, *sizes})
    for index, card in reversed(list(enumerate(card for card in cards if card <= top))):
        if not completes(card):
            larger = cards[index + 1 :]
            if larger and larger[0] <= top:
                return larger[0]
            return next(filter(completes, larger), room["card_bytes"])
    return cards[0]


def is_behind(ours: float, theirs: float) -> bool:
    """Whether one smallest card exceeds another by more than a step. Both are over peak live."""
    return ours > theirs + SEARCH_STEP + 1e-6  # a card is a whole number of bytes


def _cards(live: int) -> Iterator[int]:
    """Steps of 0.5% of the live bytes up to 1.1 times, of 2% up to twice, and from there of a tenth each."""
    step = 1
    while True:
        yield int(live * (1 + step / 200))
        step += 1 if step < 20 else 4 if step < 200 else (200 + step) // 10


def _timed(replayers: list[Replayer], path: Path, card: Card, method: Method) -> dict[Replayer, Figures]:
    """The figures of a run with late streams, but the host times of runs with idle ones.

    Late streams need a write and waits between the operations, which would be timed with them. Each time is
    the least of its repeats. The allocators take turns, so that a slow spell hits them alike.
    """
    late = [(method.lag, True)] * (method.repeats if method.on_gpu else 1) if method.lag else []
    runs: dict[Replayer, list[Figures]] = {each: [] for each in replayers}
    for lag, detailed in late + [(0, True), (0, False)] * method.repeats:
        for each, done in runs.items():
            if not done or done[0]["completed"]:
                done.append(each.run(path, card, lag=lag, detailed=detailed))
    return {
        each: done[0]
        | _least(done[: len(late)] or done, _DRIVER_TIMES)
        | _least(done[len(late) :], _HOST_TIMES)
        for each, done in runs.items()
    }


def _least(runs: list[Figures], names: tuple[str, ...]) -> Figures:
    times = {name: [run[name] for run in runs if run["completed"] and name in run] for name in names}
    return {name: min(values) for name, values in times.items() if values}
