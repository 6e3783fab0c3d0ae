"""`repage bench` on traces, with the real allocators on the simulated device."""

import json
import pickle
import re
from pathlib import Path

import pytest

from repage import _simulator
from repage_bench import devices, trace_file, trace_text
from repage_bench.devices import Card
from repage_bench.replay import replayer

MIB = 1 << 20
GIB = 1 << 30
VERSION_1 = Path(__file__).parent / "version1"  # a trace, and the report that the first release wrote of it

# Ten blocks of 100 MiB, of which every other is freed, and then one of 500 MiB.
HOLES = [
    *(f"a {i} {100 * MIB} 0" for i in range(10)),
    *(f"f {i}" for i in range(0, 10, 2)),
    f"a 10 {500 * MIB} 0",
]
# Each block is handed to a second stream, and freed before the next is allocated.
HANDED_OVER = [line for _ in range(40) for line in (f"a 20 {100 * MIB} 0", "u 20 5", "f 20")]


@pytest.fixture(scope="module")
def bench(run_repage, tmp_path_factory):
    def bench(*arguments, **traces):
        folder = tmp_path_factory.mktemp("bench")
        for name, lines in traces.items():
            (folder / name).write_text("\n".join(lines))
        done = run_repage("bench", "--repeats", 1, *arguments, *traces, simulated=False, cwd=folder)
        return done, json.loads((folder / "repage-bench.json").read_text()), folder

    return bench


@pytest.fixture(scope="module")
def mixed(bench):
    return bench(
        "--card",
        " 1100 mib",
        "--prices",
        "published",
        "graph_sage",
        **{"holes|$x$": HOLES, "handed": HANDED_OVER},
    )


def test_peak_held_and_the_smallest_card(mixed):
    trace = mixed[1]["traces"][1]
    native, ours = trace["allocators"]["native"], trace["allocators"]["repage"]
    assert trace["peak_live_bytes"] == 1000 * MIB
    assert native["room"]["peak_held_bytes"] == 1500 * MIB
    assert native["smallest_card_bytes"] <= 1005 * MIB  # it frees five whole segments, waiting each time
    assert (native["tight"]["device_syncs"], native["tight"]["completed"]) == (5, True)
    assert native["room"]["driver_calls"] == 11
    assert ours["smallest_card_bytes"] <= 1030 * MIB
    assert ours["tight"]["driver_ms"] > 0


def test_the_card_has_a_real_size_unless_it_is_the_users_own(mixed):
    for result in mixed[1]["traces"][1]["allocators"].values():
        cards = [
            (result[run]["card_bytes"], result[run]["whole_card_bytes"]) for run in ("room", "tight", "card")
        ]
        assert cards == [(80 * GIB, 80 * GIB), (1030 * MIB, 80 * GIB), (1100 * MIB, 1100 * MIB)]
    assert [Card.shared(room * GIB).whole // GIB for room in (80, 81, 200)] == [80, 180, 200]


@pytest.mark.parametrize(
    ("allocator", "held", "smallest", "milliseconds"),
    [("native", 2.718, 1.38, 41), ("expandable", 1.366, 1.01, 82)],
)
def test_the_peers_figures_agree_with_an_independent_replay(mixed, allocator, held, smallest, milliseconds):
    trace = mixed[1]["traces"][0]
    result, live = trace["allocators"][allocator], trace["peak_live_bytes"]
    assert result["room"]["peak_held_bytes"] / live == pytest.approx(held, abs=0.001)
    assert result["smallest_card_bytes"] / live == pytest.approx(smallest)
    assert result["room"]["driver_ms"] == pytest.approx(milliseconds, abs=1)


def test_times_and_memory_over_time_are_given_for_every_allocator(mixed):
    trace = mixed[1]["traces"][0]
    assert list(trace["allocators"]) == ["repage", "native", "expandable"]
    for result in trace["allocators"].values():
        run = result["room"]
        assert run["median_ns"] <= run["p99_ns"] <= run["worst_ns"] and run["mean_ns"] > 0
        live, held = run["live_bytes_over_time"], run["held_bytes_over_time"]
        assert max(live) == trace["peak_live_bytes"] and max(held) == run["peak_held_bytes"]
        assert all(each <= most for each, most in zip(live, held, strict=True))


def test_it_shows_progress_prints_tables_and_plots(mixed):
    done, results, folder = mixed
    assert (results["format"], results["version"], results["simulated"]) == ("repage-bench", 1, True)
    assert "[3/3] replaying 'handed'" in done.stderr
    assert "Driver time is modelled" in done.stdout and r"| holes\|\$x\$ (1000.00 MiB)" in done.stdout
    for table in re.findall(r"(?:^\|.*\n)+", done.stdout, re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    assert (folder / "repage-bench.png").read_bytes().startswith(b"\x89PNG")


def test_it_says_whether_a_trace_fits_the_users_card(mixed):
    answers = mixed[0].stdout.partition("Does it fit in 1.07 GiB?")[2]
    assert re.search(r"graph_sage .*\| Repage +\| no: out of memory asking for", answers)
    assert re.search(r"holes.*\| Repage +\| yes", answers)


def test_late_streams_keep_handed_over_blocks_from_being_reused(bench, mixed):
    default = mixed[1]["traces"][2]["allocators"]
    assert mixed[1]["late_operations"] == 1000 and default["native"]["room"]["peak_held_bytes"] == 4000 * MIB
    idle = bench("--late", 0, handed=HANDED_OVER)[1]["traces"][0]["allocators"]
    late = bench("--late", 16, handed=HANDED_OVER)[1]["traces"][0]["allocators"]
    assert idle["native"]["room"]["peak_held_bytes"] == 100 * MIB
    assert 500 * MIB <= late["native"]["room"]["peak_held_bytes"] <= 800 * MIB
    assert late["native"]["room"]["stream_syncs"] == 0  # the replay's own waits are not counted
    for result in late.values():
        assert (
            result["tight"]["completed"]
            and result["tight"]["stream_syncs"] + result["tight"]["device_syncs"] > 0
        )


def test_a_trace_of_version_1_gives_every_key_that_it_gave_then(bench):
    def check(now, then):
        assert type(now) is type(then)
        if isinstance(then, dict):
            for key in then:
                check(now[key], then[key])

    then = json.loads((VERSION_1 / "report.json").read_text())
    now = bench("--card", "1GiB", VERSION_1 / "sample.trace")[1]
    (trace,), (old,) = now["traces"], then["traces"]
    check(now, then)
    check(trace, old)
    assert now["version"] == then["version"]
    assert all(trace[key] == old[key] for key in old if key != "allocators")
    for run in ("tight", "card"):
        for key in ("completed", "card_bytes", "operations_done", "failed_request_bytes"):
            assert trace["allocators"]["native"][run][key] == old["allocators"]["native"][run][key]


def test_a_snapshot_without_history_gets_no_verdict(bench, tmp_path):
    blocks = [{"size": MIB, "state": "active_allocated"}, {"size": 19 * MIB, "state": "inactive"}]
    segments = [{"device": 0, "address": 0, "stream": 0, "blocks": blocks}]
    (tmp_path / "now.pickle").write_bytes(pickle.dumps({"segments": segments, "device_traces": [[]]}))
    done, results, _ = bench("--card", "1GiB", tmp_path / "now.pickle")
    assert results["traces"] == [] and results["layouts"][0]["movable_bytes"] == 18 * MIB
    assert re.search(r"now.pickle +\| +20.00 MiB \| +1.00 MiB \|.*\| +19.00 MiB \| +18.00 MiB", done.stdout)
    assert "_record_memory_history" in done.stdout and not re.search("Does it fit|Summary", done.stdout)


@pytest.mark.parametrize(("requests", "older"), [(1, 0), (1, 1), (20, 300)])
def test_nor_does_one_whose_history_is_too_short(bench, tmp_path, requests, older):
    blocks = [{"size": MIB, "requested_size": MIB, "state": "active_allocated"}] * (older + requests)
    segments = [{"device": 0, "address": 0, "stream": 0, "blocks": blocks}]
    history = [{"action": "alloc", "addr": n * MIB, "size": MIB, "stream": 0} for n in range(requests)]
    (tmp_path / "late.pickle").write_bytes(pickle.dumps({"segments": segments, "device_traces": [history]}))
    done, results, _ = bench(tmp_path / "late.pickle")
    assert results["traces"] == [] and results["layouts"][0]["requests_in_history"] == requests
    assert f"late.pickle is too short to compare allocators on: it has {requests} request" in done.stdout
    assert "_record_memory_history" in done.stdout and "Summary" not in done.stdout


def test_a_pattern_is_replayed_by_its_name(bench):
    done, results, _ = bench("adapters")
    (trace,) = results["traces"]
    peer = trace["allocators"]["expandable"]
    assert trace["kind"] == "pattern" and "Smallest card over peak live: patterns" in done.stdout
    assert peer["smallest_card_bytes"] / trace["peak_live_bytes"] == pytest.approx(1.22)


@pytest.mark.parametrize("allocator", devices.EVERYWHERE, ids=lambda each: each.key)
def test_the_gpus_instruments_agree_with_the_simulators(allocator, tmp_path, monkeypatch):
    """Told that it is on a GPU, the replay fills the card itself and counts calls as they pass."""
    path = tmp_path / "operations"
    path.write_bytes(trace_text.parse("holes", HOLES + HANDED_OVER).words)
    with replayer(allocator, devices.SIMULATED) as simulated:
        modelled = [simulated.run(path, Card(card * MIB, 8 * GIB), lag=16) for card in (4000, 1150, 900)]
    for name, value in _simulator.environment(8 * GIB, schedule="manual").items():
        monkeypatch.setenv(name, value)
    with replayer(allocator, devices.Device(simulated=False, name="a GPU")) as real:
        measured = [real.run(path, Card.alone(card * MIB), lag=16) for card in (4000, 1150, 900)]
    assert (
        [run["completed"] for run in measured]
        == [run["completed"] for run in modelled]
        == [True, True, False]
    )
    for figure in ("driver_calls", "device_syncs", "stream_syncs"):
        # Repage's own count also has its few calls for address space.
        margin = 3 if (allocator, figure) == (devices.REPAGE, "driver_calls") else 0
        expected = pytest.approx([run[figure] for run in modelled], abs=margin)
        assert [run[figure] for run in measured] == expected, figure
    assert measured[0]["peak_held_bytes"] == modelled[0]["peak_held_bytes"] and measured[0]["driver_ms"] > 0


def test_a_gpu_without_cuda_malloc_async_is_measured_on_the_rest(run_repage, tmp_path):
    (tmp_path / "holes").write_text("\n".join(HOLES))
    arguments = "--device", "GPU", "--repeats", 1, "--card", "24GB", "holes"
    done = run_repage("bench", *arguments, cwd=tmp_path, capacity=2 * GIB)
    assert "Going on without cudaMallocAsync" in done.stderr and "Driver time is measured" in done.stdout
    assert "Does it fit in 2.00 GiB, all that this GPU has free?" in done.stdout
    results = json.loads((tmp_path / "repage-bench.json").read_text())["traces"][0]["allocators"]
    assert [result["tight"]["completed"] for result in results.values()] == [True] * 3


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["nothing.trace"], {}, "'nothing.trace' is neither a file nor a program"),
        (["."], {}, "cannot be read: Is a directory"),
        (["--card", "24"], {}, "'24' is not a size with a unit"),
        (["-o", "missing/out"], {}, "missing/out.json cannot be written"),
        (["--step-time", "nothing"], {}, "'nothing' is not one"),
        (["--step-time", "--patterns"], {}, "'adapters' is not one"),
        (["--step-time", "--card-ratios", "1.03,big"], {}, "not a list of numbers from 0.1 to 10"),
        (["--step-time", "--settings", "spil:auto"], {}, "spil"),
        (["--step-time", "--survey", "moe"], {}, "chooses its own programs"),
        (["--settings", "spill:auto"], {}, "apply only to --step-time"),
        (["--steps", "2", "--patterns"], {}, "does not apply to patterns"),
        (["--seed", "2", str(trace_file.STORED / "streams.trace.xz")], {}, "apply to programs"),
        (["graph_sage"], {"REPAGE_CONF": "slak:1%"}, "slak"),
    ],
)
def test_bad_input_is_named(run_repage, tmp_path, arguments, env, message):
    done = run_repage("bench", *arguments, simulated=False, check=False, cwd=tmp_path, env=env)
    assert done.returncode != 0 and message in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
