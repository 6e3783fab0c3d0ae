"""`repage bench --paging`, and its model of an H100. Modelled times do not depend on this machine's speed."""

import json

import pytest

from repage_bench.paging import contest, costs, reported, tables

GIB = 1 << 30


def bench(run_repage, folder, *arguments, simulated=False, **keywords):
    device = () if simulated else ("--device", "simulated")
    done = run_repage("bench", "--paging", "-o", folder, *device, *arguments, simulated=simulated, **keywords)
    return done.stdout, json.loads((folder / "repage-bench.json").read_text())


def matrix(rows, columns, on_host=False):
    return costs.Operand((rows, columns), 2, 2 * rows * columns, 2 * rows * columns * on_host)


def product(rows, on_host):
    read = matrix(rows, 4096), matrix(4096, 4096, on_host)
    return costs.of(costs.Call("mm", 1, read, (matrix(rows, 4096),)))


def test_a_tall_product_is_bound_by_operations_and_fetches_its_weight_again_and_again():
    weight = matrix(4096, 4096).size
    assert product(16384, False).kernel_us == pytest.approx(2 * product(8192, False).kernel_us, rel=0.01)
    assert product(16, False).kernel_us == pytest.approx(product(1, False).kernel_us, rel=0.01)
    assert product(8192, False).host_read == 0
    assert product(16, True).host_read == weight and product(8192, True).host_read > 20 * weight


def test_the_model_sees_operands_and_streams_but_takes_no_raw_address(run_python):
    script = """
        import repage, torch
        from repage import _simulator
        from repage_bench.paging.model import Model

        def over_the_bus(action):
            before = _simulator.clock()
            with Model():
                action()
            after = _simulator.clock()
            keys = "read_on_host", "written_on_host", "copied_to_card"
            return [(getattr(after, key) - getattr(before, key)) >> 20 for key in keys]

        repage.install()
        away, home = (torch.zeros(4096, 4096, device="cuda") for _ in range(2))
        repage.offload(away)
        torch.Tensor.data_ptr = torch.UntypedStorage.data_ptr = None
        assert over_the_bus(lambda: home + away) == [64, 0, 0]
        assert over_the_bus(lambda: away.mul_(2)) == [64, 64, 0]
        assert over_the_bus(lambda: away[1024:, ::2].sin()) == [24, 0, 0]
        assert over_the_bus(lambda: home + away[:256].view(1, -1)[:, :4096].expand(4096, -1)) == [0, 0, 0]
        assert over_the_bus(lambda: torch.ones_like(away)) == [0, 0, 0]
        assert over_the_bus(lambda: home.copy_(away)) == [0, 0, 64]
        torch.cuda.synchronize()
        with Model(), torch.cuda.stream(side := torch.cuda.Stream()):
            home @ home
        assert torch.cuda.current_stream().query() and not side.query()
        with Model():
            assert (home == 0).all() and not (home != 0).any()
    """
    run_python(script, schedule="timed")


def test_the_model_predicts_kernels_on_host_pages_and_plain_spill(run_repage, tmp_path):
    printed, results = bench(run_repage, tmp_path, "--validate", "kernels", "plain_spill")
    assert len(results["validation"]) == 16 and "16 of 16 are within 20%" in printed


def test_a_program_a_peer_and_a_report_are_modelled(run_repage, tmp_path):
    options = "--card-ratios", 0.7, "--steps", 5, "--contestants", "repage,accelerate"
    printed, results = bench(run_repage, tmp_path, *options, "decode", "report_graphsage")
    decode, report = results["paging"]["programs"]
    ours, peer = decode["runs"]
    peak = decode["room"]["peak_live_bytes"]
    assert "modelled for an H100" in printed and "the bus cannot keep up" in printed
    assert ours["card_bytes"] == int(0.7 * peak) and len(ours["each_step"]) == 5
    assert ours["step_ms"] == ours["each_step"][-1]["ms"] and ours["first_step_ms"] > 0
    assert ours["slowdown"] >= ours["floor"] > 2
    assert ours["warm_step"]["copied_to_card_bytes"] + ours["warm_step"]["read_on_host_bytes"] > 0.28 * peak
    assert (
        peer["contestant"] == "accelerate" and peer["peak_live_bytes"] < 0.6 * peak and peer["slowdown"] > 2
    )
    (run,) = report["runs"]
    assert run["card_bytes"] == reported.cards()["report_graphsage"] and len(run["each_step"]) == 3
    assert run["ratio"] < 1 < run["slowdown"]


def test_on_a_gpu_it_measures(run_repage, tmp_path):
    """The command takes the device that it is started on for a GPU. Protenix's peak is beyond this one."""
    options = "--card-ratios", 0.9, "--steps", 5, "moe", "report_protenix"
    options += "--settings", "spill:64GiB"  # whatever memory this machine has
    printed, results = bench(run_repage, tmp_path, *options, simulated=True, capacity=80 * GIB)
    moe, protenix = results["paging"]["programs"]
    (run,), (too_large,) = moe["runs"], protenix["runs"]
    assert not protenix["room"]["completed"] and too_large["completed"] and "slowdown" not in too_large
    assert "measured on the GPU (" in printed and "modelled" not in printed
    assert run["completed"] and "computing_ms" not in run["warm_step"]


def test_targets_misses_and_failures_are_shown():
    def runner(run):
        if run.method:
            return {"completed": False, "ending": "failed", "error": "It died of signal 11."}
        step_ms = {None: 100, 9 * GIB: 104, 5 * GIB: 200}[run.card]
        figures = {"step_ms": step_ms, "first_step_ms": 1, "warm_step": {"to_card_bytes": 3 * GIB}}
        return {"completed": True, "peak_live_bytes": 10 * GIB, "card_bytes": run.card, **figures}

    chosen = contest.Contest([0.9, 0.5], contest.CONTESTANTS, "spill:auto")
    found = [chosen.results(contest.Run(name, False), runner) for name in ("prefill", "state_heavy")]
    text = "\n".join(tables.markdown({"source": "measured", "programs": found}))
    assert "1.05, met" in text and "1.10, **missed**" in text and "2.68, met" in text and "3.00" in text
    assert "- prefill, accelerate: It died of signal 11." in text
    assert not any(map(contest.has_a_fault, found))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--paging nothing", "has no program 'nothing'"),
        ("--paging --steps 4", "more than the 4 of the warm-up"),
        ("--paging --contestants nobody", "is not a list of repage"),
        ("--paging --step-time", "--step-time does not apply"),
        ("--paging prefill --validate", "--validate models fixed runs"),
        ("--validate", "apply only to --paging"),
    ],
)
def test_bad_options_are_refused(run_repage, arguments, message):
    done = run_repage("bench", *arguments.split(), simulated=False, check=False)
    assert done.returncode and message in done.stderr
