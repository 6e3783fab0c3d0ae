"""The four reports of examples/reports, on the simulated device."""

import json
import re
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "examples" / "reports" / "run.py"
MIB, GIB = 1 << 20, 1 << 30
CARDS = {"openfold": 39.5 * GIB, "graphsage": 39.5 * GIB, "pegasus": 10 * GIB, "protenix": 79 * GIB}
TRULY_SHORT = ["graphsage", "pegasus", "protenix"]


@pytest.fixture(scope="module")
def run(run_python, tmp_path_factory):
    """With settings of the user's that must not apply."""
    figures = tmp_path_factory.mktemp("reports") / "figures.json"
    env = {
        "REPAGE_CONF": "spill:1GiB",
        "PYTORCH_ALLOC_CONF": "expandable_segments:True",
    }
    done = run_python(RUN, "--json", figures, "--device", "simulated", simulated=False, env=env)
    return done.stdout, json.loads(figures.read_text())["reports"]


@pytest.fixture(scope="module")
def reports(run):
    return run[1]


def size_after(words, text):
    number, unit = re.search(words + r" ([\d.]+) ([MG])iB", text).groups()
    return float(number) * (MIB if unit == "M" else GIB)


def test_it_says_where_it_ran_and_what_happened(run):
    printed = run[0]
    assert printed.startswith("Running on the simulated device.")
    assert printed.count("PyTorch's default allocator ran out of memory") == 4
    assert printed.count("Repage finished") == 1 and printed.count("Repage with spill:32GiB finished") == 3


@pytest.mark.parametrize("name", CARDS)
def test_the_default_allocator_fails(reports, name):
    assert reports[name]["default"]["error"].startswith("CUDA out of memory")
    assert size_after("total capacity of", reports[name]["default"]["error"]) == CARDS[name]


def test_openfold_is_cured_by_moving_pages(reports):
    default, repage = reports["openfold"]["default"], reports["openfold"]["repage"]
    request = size_after("Tried to allocate", default["error"])
    assert default["live_bytes_at_error"] + request < default["room_bytes"]
    assert repage["error"] is None and repage["peak_live_bytes"] > 0.95 * repage["room_bytes"]
    assert repage["repage"]["moved_pages"] > 0 and repage["repage"]["peak_spilled_bytes"] == 0


def test_graphsage_is_as_short_as_in_its_report(reports):
    error = reports["graphsage"]["repage"]["error"]
    assert "Tried to allocate 11.02 GiB" in error
    assert size_after("Repage is", error) == pytest.approx(2.2 * GIB, rel=0.05)


def test_pegasus_fails_on_a_crumb_and_the_outside_memory_is_named(reports):
    default, error = reports["pegasus"]["default"], reports["pegasus"]["repage"]["error"]
    assert size_after("Tried to allocate", default["error"]) <= 20 * MIB
    assert "2.70 GiB used outside Repage" in error and "what else uses this GPU" in error


def test_protenix_spills_for_its_long_sample_and_then_comes_home(reports):
    protenix = reports["protenix"]
    for allocator in ("default", "repage"):
        assert "Tried to allocate 22.00 GiB" in protenix[allocator]["error"]
    *before, long, after, last = [step["spilled_bytes"] for step in protenix["spill"]["steps"]]
    assert before == [0, 0, 0] and long > 0 and after <= 16 * MIB and last == 0


@pytest.mark.parametrize("name", TRULY_SHORT)
def test_without_spill_repage_gives_the_shortfall_and_the_setting(reports, name):
    failed = reports[name]["repage"]
    request = size_after("Tried to allocate", failed["error"])
    truly = failed["live_bytes_at_error"] + request - failed["room_bytes"]
    assert size_after("Repage is", failed["error"]) == pytest.approx(truly, abs=0.01 * CARDS[name])
    assert "spill:auto" in failed["error"]


@pytest.mark.parametrize("name", ["graphsage", "protenix"])
def test_spill_sends_only_the_block_that_does_not_fit(reports, name):
    spill, request = reports[name]["spill"], size_after("Tried to allocate", reports[name]["repage"]["error"])
    assert spill["error"] is None and spill["peak_live_bytes"] > spill["room_bytes"]
    assert spill["repage"]["peak_spilled_bytes"] == pytest.approx(request, rel=0.01)


def test_pegasus_takes_at_most_twice_its_shortfall_of_host_memory(reports):
    """The host also keeps copies of what is back on the card."""
    spill = reports["pegasus"]["spill"]
    shortfall = spill["peak_live_bytes"] - spill["room_bytes"]
    assert spill["error"] is None and 0 < shortfall <= spill["repage"]["peak_spilled_bytes"] <= 2 * shortfall


def test_pegasus_needs_little_more_host_memory_than_its_shortfall(reports, run_repage):
    spill = reports["pegasus"]["spill"]
    host = spill["peak_live_bytes"] - spill["room_bytes"] + int(0.08 * CARDS["pegasus"])
    options = "--simulate", f"{spill['room_bytes'] // MIB}MiB", "--spill", f"{host // MIB}MiB"
    program = "import programs; list(programs.pegasus())"
    done = run_repage("run", *options, "-c", program, cwd=RUN.parent, simulated=False)
    assert "the job fits" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["OpenFold", "alphafold"], "no report 'alphafold'"), (["--json", "missing/out"], "cannot be written")],
)
def test_bad_arguments_are_named(run_python, tmp_path, arguments, message):
    done = run_python(RUN, *arguments, simulated=False, check=False, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_larger_gpu_is_limited_to_the_reports_card(run_python):
    """Preloaded, the simulator passes for a GPU."""
    printed = run_python(RUN, "GraphSAGE", capacity=48 * GIB).stdout
    assert printed.startswith("Running on the GPU") and "simulated device" not in printed
    assert printed.count("ran out of memory") == 2 and "with room for 38.04 GiB" in printed


def test_a_smaller_gpu_gives_way_to_the_simulated_device(run_python):
    printed = run_python(RUN, "graphsage", capacity=24 * GIB).stdout
    assert "this one runs on the simulated device" in printed and "whose 39.50 GiB" in printed
