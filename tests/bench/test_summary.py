"""The arithmetic between the replays and the verdicts."""

import copy

import pytest

from repage_bench import targets
from repage_bench.measure import smallest_card

LIVE = 1_000_000


def room(held):
    return {"completed": True, "peak_held_bytes": held, "card_bytes": 20 * LIVE}


@pytest.mark.parametrize(
    ("held", "completes", "smallest"),
    [
        (2_500_000, lambda card: card >= 1_371_000, 1_380_000),
        (2_500_000, lambda card: not 1_150_000 < card < 1_170_000, 1_180_000),  # luck below does not count
        (1_017_000, lambda card: card >= 1_017_000, 1_017_000),
        (1_017_000, lambda card: card >= 1_032_000, 1_035_000),
        (1_200_000, lambda card: card >= 1_250_000, 1_260_000),  # more than it held with room
        (4000 * LIVE, lambda card: card >= 4000 * LIVE, 4000 * LIVE),
    ],
)
def test_the_smallest_card_is_the_one_from_which_all_complete(held, completes, smallest):
    assert smallest_card(LIVE, room(held), completes) == pytest.approx(smallest, abs=1)


def result(smallest, held, warm_milliseconds, tight_milliseconds, nanoseconds, roomy_milliseconds=1000):
    run = {**room(held), "device_syncs": 2, "stream_syncs": 3, "warm_driver_calls": 0, "mean_ns": nanoseconds}
    return {
        "smallest_card_bytes": smallest,
        "room": {**run, "warm_driver_ms": warm_milliseconds, "driver_ms": roomy_milliseconds},
        "tight": {**run, "driver_ms": tight_milliseconds},
    }


def trace(name, kind, streams, ours, theirs):
    allocators = {"repage": ours, "native": result(1_100_000, 2_000_000, 50, 50, 120), "expandable": theirs}
    return {
        "name": name,
        "kind": kind,
        "streams": streams,
        "operations": 10,
        "peak_live_bytes": LIVE,
        "allocators": allocators,
    }


def steps(milliseconds):
    return {card: {"completed": True, "step_ms": milliseconds} for card in ("room", "tight")}


ON_TARGET = {
    "simulated": False,
    "traces": [
        trace(
            "llm_fixed",
            "program",
            1,
            result(1_012_000, 1_325_000, 249, 329, 23, 2099),
            result(1_007_000, 1_300_000, 100, 1000, 150),
        ),
        trace(
            "job",
            "file",
            4,
            result(1_012_000, 3_050_000, 169, 869, 23, 1699),
            result(1_020_000, 3_000_000, 100, 1000, 150),
        ),
        trace(
            "sift",
            "pattern",
            1,
            result(1_100_000, 2_000_000, 999, 9999, 99),
            result(1_200_000, 1_300_000, 1, 1, 150),
        ),
    ],
    "programs": [{"allocators": {"repage": steps(100.9), "native": steps(100), "expandable": steps(110)}}],
}


def changed(path, value):
    results = copy.deepcopy(ON_TARGET)
    section, index, *keys, last = path.split()
    place = results[section][int(index)]["allocators"]
    for key in keys:
        place = place[key]
    place[last] = value
    return results


def missed(results):
    rows = [
        [cell.strip() for cell in row.split("|")] for row in list(targets.summary(results))[1].splitlines()
    ]
    assert sum(row[5] in ("yes", "no") for row in rows) == 15
    return [row[1] for row in rows if row[5] == "no"]


def test_figures_just_inside_the_targets_meet_them():
    assert missed(ON_TARGET) == []


@pytest.mark.parametrize(
    ("path", "value", "row"),
    [
        ("traces 0 expandable smallest_card_bytes", 1_006_000, "Traces that need a larger card"),
        ("traces 1 repage smallest_card_bytes", 1_013_000, "Smallest card over peak live: recorded jobs"),
        ("traces 2 repage smallest_card_bytes", 1_101_000, "Smallest card over peak live: patterns"),
        ("traces 0 repage room warm_driver_calls", 1, "Driver calls of a warm loop"),
        ("traces 0 repage room peak_held_bytes", 1_327_000, "Held over peak live, with room: programs"),
        ("traces 1 repage room peak_held_bytes", 3_061_000, "Held over peak live, with room: recorded"),
        ("traces 0 repage room driver_ms", 2101, "Driver time with room: programs"),
        ("traces 1 repage room driver_ms", 1701, "Driver time with room: recorded"),
        ("traces 0 repage tight driver_ms", 331, "Driver time on 1.03 times peak live: programs"),
        ("traces 1 repage tight driver_ms", 871, "Driver time on 1.03 times peak live: recorded jobs"),
        ("traces 1 repage tight completed", False, "Driver time on 1.03 times peak live: recorded jobs"),
        ("traces 0 repage room warm_driver_ms", 251, "Driver time in the second half, with room: programs"),
        ("traces 1 repage room warm_driver_ms", 171, "Driver time in the second half, with room: recorded"),
        ("traces 1 expandable room warm_driver_ms", 0, "Driver time in the second half, with room: recorded"),
        ("traces 0 repage room mean_ns", 26, "Host time"),
        ("programs 0 repage tight step_ms", 101.1, "Step time"),
        ("programs 0 repage tight completed", False, "Step time"),
    ],
)
def test_a_figure_just_outside_misses_its_own_target(path, value, row):
    (only,) = missed(changed(path, value))
    assert only.startswith(row)


def test_a_trace_that_fits_no_card_is_named():
    results = changed("traces 1 repage smallest_card_bytes", None)
    assert (
        len(missed(results)) == 2
        and list(targets.summary(results))[2] == "Repage needs a larger card for job."
    )


def test_waits_are_reported_and_have_no_target():
    rows = [row.split("|") for row in list(targets.summary(ON_TARGET))[1].splitlines() if "Waits for" in row]
    assert [[cell.strip() for cell in row[2:6]] for row in rows] == [["", "6 and 9", "6 and 9", ""]] * 2


def test_step_time_on_the_simulated_device_gets_no_verdict():
    last_row = list(targets.summary({**ON_TARGET, "simulated": True}))[1].splitlines()[-1]
    assert "1.009 times, with no kernel run" in last_row and last_row.split("|")[5].isspace()
