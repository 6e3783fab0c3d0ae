"""The real programs, on Repage and on PyTorch's allocator."""

import json
import re

from repage_bench import programs

GIB = 1 << 30


def test_every_program_runs_on_the_plugin(run_python):
    script = """
        import gc, json, repage, torch
        from repage_bench import programs

        for name in programs.BUILT_IN | programs.HELD_OUT:
            before = repage.stats()["allocations"]
            torch.cuda.reset_peak_memory_stats()
            running = programs.start(name)
            for _ in range(3):
                next(running)
            stats = repage.stats()
            allocations = stats["allocations"] - before
            print(json.dumps([name, allocations, stats["peak_live_bytes"], stats["device_waits"]]))
            torch.cuda.synchronize()  # side streams may still read the weights
            del running
            gc.collect()
    """
    done = run_python(script, repage=True, capacity=80 * GIB, schedule="late")
    runs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [name for name, *_ in runs] == [*programs.BUILT_IN, *programs.HELD_OUT] and len(runs) == 9 + 4
    for name, allocations, peak, device_waits in runs:
        assert allocations > 100 and peak > GIB, name
        # Only a full card makes one stream wait for the memory of another.
        assert device_waits == 0 or name == "streams", name


def test_the_demo_fails_on_pytorchs_allocator_and_finishes_on_repage(run_repage):
    out = run_repage("demo", simulated=False, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    start, default, ours = re.split(r"(?:PyTorch default|Repage) allocator \.\.\.", out)
    peak, card = map(float, re.findall(r"([\d.]+) GiB", start))
    assert "on the simulated device" in start and abs(card / peak - 1.05) < 0.002
    assert "Ran out of memory in step" in default and "CUDA out of memory. Tried to allocate" in default
    assert "Finished all" in ours and peak <= float(re.findall(r"at most ([\d.]+) GiB", ours)[0]) <= card


def test_step_time_and_peak_memory_under_each_allocator(run_repage, tmp_path):
    """The command takes the device that it is started on for a GPU, and so sets memory fractions."""
    out = run_repage(
        "bench", "--step-time", "--steps", 12, "-o", tmp_path, "streams", capacity=80 * GIB
    ).stdout
    (program,) = json.loads((tmp_path / "repage-bench.json").read_text())["programs"]
    peak, results = program["peak_live_bytes"], program["allocators"]
    assert list(results) == ["repage", "native", "expandable"]
    for result in results.values():
        assert result["room"]["step_ms"] > 0 and result["room"]["peak_held_bytes"] >= peak
        assert result["tight"]["peak_held_bytes"] <= result["tight"]["card_bytes"] == int(1.03 * peak)
    assert results["repage"]["tight"]["completed"] and results["native"]["room"]["peak_held_bytes"] > 2 * peak
    assert re.search(r"Step time on a GPU .*\| at worst [\d.]+ times", out)


def test_a_held_out_program_is_recorded_and_replayed(run_repage, tmp_path):
    run_repage("bench", "--steps", 3, "--repeats", 1, "-o", tmp_path, "prefetch_train", simulated=False)
    (trace,) = json.loads((tmp_path / "repage-bench.json").read_text())["traces"]
    assert trace["streams"] == 2 and trace["operations"] > 5000
    assert trace["allocators"]["repage"]["tight"]["completed"]
