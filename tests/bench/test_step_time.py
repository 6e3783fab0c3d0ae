"""`repage bench --step-time`. The command takes the device that it is started on for a GPU."""

import json
import re

from repage_bench import programs, step_tables, step_time

GIB = 1 << 30


def bench(run_repage, folder, *arguments, **keywords):
    done = run_repage("bench", "--step-time", "-o", folder, *arguments, capacity=80 * GIB, **keywords)
    (program,) = json.loads((folder / "repage-bench.json").read_text())["programs"]
    return done, program["peak_live_bytes"], program["allocators"]


def test_each_allocator_with_room_on_a_tight_card_and_below_the_peak(run_repage, tmp_path):
    options = "--steps", 12, "--card-ratios", "1.03, .8", "--settings", " spill:8GiB"
    done, peak, results = bench(run_repage, tmp_path, *options, "streams")
    assert list(results) == ["repage", "repage+spill:8GiB", "native", "expandable"]
    for result in results.values():
        assert result["room"]["step_ms"] > 0 and result["room"]["peak_held_bytes"] >= peak
        assert len(result["room"]["each_step_ms"]) == 10
        assert result["tight"]["peak_held_bytes"] <= result["tight"]["card_bytes"] == int(1.03 * peak)
    assert results["repage"]["tight"]["completed"] and results["native"]["room"]["peak_held_bytes"] > 2 * peak
    assert results["repage"]["tight"]["after_warm_up"]["moved_bytes"] > 0

    assert "0.8" not in results["native"] and "out of memory" in results["repage"]["0.8"]["error"]
    spilling = results["repage+spill:8GiB"]["0.8"]
    assert spilling["completed"] and spilling["peak_held_bytes"] <= 0.8 * peak
    assert spilling["peak_spilled_bytes"] >= 0.19 * peak
    assert re.search(r"on 0.8 times peak live.*\n\n.*\| +Repage with spill:8GiB \|\n", done.stdout)
    assert re.search(r"Step time on a GPU .*\| at worst [\d.]+ times", done.stdout)


def test_runs_that_crash_or_hang_are_results_too(run_repage, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes, os, time\n"
        "from repage_bench import programs\n"
        "hangs = 'expandable' in os.environ.get('PYTORCH_ALLOC_CONF', '')\n"
        "programs.start = lambda *_: time.sleep(100) if hangs else ctypes.string_at(8, 8)\n"
    )
    path = ":".join([str(tmp_path), *(programs.__path__[0] + it for it in ("/../..", "/../../../python"))])
    options = "--device", "simulated", "--time-limit", 3, "streams"
    done, peak, results = bench(run_repage, tmp_path, *options, check=False, env={"PYTHONPATH": path})
    endings = {key: result["room"]["ending"] for key, result in results.items()}
    assert endings == {"repage": "failed", "native": "failed", "expandable": "stopped"}
    assert (done.returncode, peak) == (1, None)
    assert "Native stack" in results["repage"]["room"]["error"]
    assert "- streams on Repage: It died of signal 11" in done.stdout


def test_the_survey_names_real_programs_once_each():
    names = [trial.job.program for trial in step_time.survey(seed=1)]
    assert len(set(names)) == len(names) and set(programs.FULL_SIZE) <= set(names) <= set(programs.ALL)


def test_a_report_of_the_first_release_is_shown():
    def runs(milliseconds):
        finished = {"completed": True, "step_ms": milliseconds, "peak_held_bytes": 2 * GIB}
        return {"room": finished, "tight": {"completed": False, "error": "CUDA out of memory"}}

    stored = [
        {"name": name, "peak_live_bytes": GIB, "allocators": {"repage": runs(ours), "expandable": runs(10)}}
        for name, ours in (("a", 5), ("b", 80))
    ]
    text = "\n".join(step_tables.markdown(stored))
    assert "80.0 (2.00 GiB)" in text and "takes 2.000 times as long" in text
    assert text.partition("on 1.03 times peak live")[2].count("out of memory") == 4
