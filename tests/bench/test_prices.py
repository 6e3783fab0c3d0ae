"""`repage bench --prices`: from the file of `repage check` to the simulated device's modelled time."""

import dataclasses
import json

import pytest

from repage._faults import Fault
from repage_bench import devices, prices, report

CALLS = ("create", "map", "set_access", "unmap", "release")
CREATE = """
    import ctypes, sys
    from repage import _simulator
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    on_device = (ctypes.c_int * 8)(1, 0, 1)
    driver.cuInit(0)
    for mib in sys.argv[1:]:
        _simulator.reset_counters()
        size = ctypes.c_size_t(int(mib) << 20)
        assert driver.cuMemCreate(ctypes.byref(handle), size, on_device, ctypes.c_uint64()) == 0
        print(_simulator.counters().modelled_us)
"""


def checked(create_us, **changes):
    """As the first release wrote it. Creating costs what is given, and each later call twice as much."""
    rows = [
        {"call": call, "handle_mib": mib, "modelled_us": 1, "median_us": us * 2**place, "worst_us": 9999}
        for mib, us in create_us.items()
        for place, call in enumerate(CALLS)
    ]
    head = {"format": "repage-gpu-checks", "version": 1, "device": "the GPU (H100)", "simulated": False}
    return head | {"checks": {"latency.device_pages": {"figures": rows}}} | changes


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "file").write_text(content if isinstance(content, str) else json.dumps(content))
        return prices.load(tmp_path / "file")

    return load


@pytest.mark.parametrize(
    ("measured", "modelled"),
    [
        ({64: 300, 2: 100, 4: 150}, {2: 100, 4: 150, 34: 225, 64: 300, 124: 450}),
        ({2: 100, 64: 38}, {32: 70, 1024: 38}),  # noise must not make large handles free
    ],
)
def test_prices_follow_straight_lines_between_the_sizes_measured(measured, modelled, load, run_python):
    device = dataclasses.replace(devices.SIMULATED, prices=load(checked(measured)))
    variables = {"CUDA_SIM_PRICES": device.environment()["CUDA_SIM_PRICES"]}
    assert list(map(float, run_python(CREATE, *modelled, env=variables).stdout.split())) == [
        *modelled.values()
    ]


def test_the_report_names_the_gpu_and_the_calls_that_wait(load):
    content = checked({2: 1, 4: 2})
    content["checks"]["latency.calls_that_wait_for_kernels"] = {"figures": {"map": False, "unmap": True}}
    found = load(content)
    assert found.rows == [[2, 1, 2, 4, 8, 16], [4, 2, 4, 8, 16, 32]]
    device = dataclasses.replace(devices.SIMULATED, prices=found)
    preamble = report._preamble(report.begin(device, lag=0, repeats=1, card=None))
    assert "measured on the GPU" in preamble and preamble.endswith("running kernels there: unmap.")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is not JSON"),
        ([], "is not a file of `repage check`"),
        ({"format": "repage-bench"}, "is not a file of `repage check`"),
        (checked({2: 1, 4: 1}, version=2), "has version 2"),
        (checked({}, checks={"latency.device_pages": {"error": "it broke"}}), "lacks the latency"),
        (checked({2: 1}), "lacks the latency"),
        (checked({2: 1, 4: -1}), "lacks the latency"),
        (checked({2: 1, 4: float("nan")}), "lacks the latency"),
    ],
)
def test_a_file_that_will_not_do_is_named(content, words, load):
    with pytest.raises(Fault, match=words):
        load(content)


def test_prices_are_refused_where_nothing_is_modelled(run_repage, tmp_path):
    done = run_repage("bench", "--step-time", "--prices", "x", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "--prices applies to replays" in done.stderr
