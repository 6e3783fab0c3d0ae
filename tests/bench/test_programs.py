"""The real programs, on Repage and on PyTorch's allocator."""

import json
import re

from repage_bench import programs

GIB = 1 << 30


def test_every_program_runs_on_the_plugin(run_python):
    script = """
        import gc, json, repage, torch
        from repage_bench import programs

        for name in programs.ALL:
            before = repage.stats()["allocations"]
            torch.cuda.reset_peak_memory_stats()
            running = programs.start(name)
            for _ in range(1 if name in programs.FULL_SIZE else 3):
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
    assert [name for name, *_ in runs] == list(programs.ALL) and len(runs) == 9 + 4 + 7
    for name, allocations, peak, device_waits in runs:
        assert allocations > 100 and peak > GIB, name
        # Only a full card makes one stream wait for the memory of another.
        assert device_waits == 0 or name == "streams", name


def test_the_demo_fails_on_pytorchs_allocator_and_finishes_on_repage(run_repage):
    out = run_repage("demo", simulated=False, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    start, default, ours, expandable, paged = re.split(r"\n(?:PyTorch|Expandable|Repage).* \.\.\.\n", out)
    peak, card = map(float, re.findall(r"([\d.]+) GiB", start))
    assert "on the simulated device" in start and abs(card / peak - 1.05) < 0.002
    assert "Ran out of memory in step" in default and "CUDA out of memory. Tried to allocate" in default
    assert "Finished all" in ours and peak <= float(re.findall(r"at most ([\d.]+) GiB", ours)[0]) <= card
    assert (
        "12.00 GiB of weights, on a card of 6.00 GiB" in ours and "Ran out of memory in step 1" in expandable
    )
    assert re.search(r"of which 5\.\d\d GiB was live", expandable), expandable
    held, copied, late = re.findall(r"([\d.]+) (?:GiB|MiB|bytes|B)", paged)
    assert "Finished all" in paged and float(held) <= 6 < float(copied) < 9 and float(late) == 0


def test_a_held_out_program_is_recorded_and_replayed(run_repage, tmp_path):
    run_repage("bench", "--steps", 3, "--repeats", 1, "-o", tmp_path, "prefetch_train", simulated=False)
    (trace,) = json.loads((tmp_path / "repage-bench.json").read_text())["traces"]
    assert trace["streams"] == 2 and trace["operations"] > 5000
    assert trace["allocators"]["repage"]["tight"]["completed"]
