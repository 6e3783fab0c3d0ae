"""`repage bench --prices`: from the file of `repage check` to the simulated device's modelled time."""

import dataclasses
import json
from pathlib import Path

import pytest

from repage._faults import Fault
from repage_bench import devices, prices, report

CALLS = ("create", "map", "set_access", "unmap", "release")
H100 = Path(__file__).parents[1] / "gpu/h100.json"  # as the first release wrote it
# Each argument is KIND:MIB. For a handle, it prints the price of each of CALLS.
PRICE = """
    import ctypes, sys
    from ctypes import byref, c_int, c_uint64
    from repage import _simulator
    driver, context, address, handle = ctypes.CDLL("libcuda.so.1"), c_uint64(), c_uint64(), c_uint64()
    driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(byref(context), 0), driver.cuCtxSetCurrent(context)
    zero = c_uint64()
    driver.cuMemAddressReserve(byref(address), c_uint64(1 << 30), zero, zero, zero)

    def price(call, *arguments):
        _simulator.reset_counters()
        assert getattr(driver, call)(*arguments) == 0
        return _simulator.counters().modelled_us

    for kind, mib in (word.split(":") for word in sys.argv[1:]):
        size = c_uint64(int(mib) << 20 or 1)
        if kind == "query":
            print(price("cuMemGetInfo_v2", None, None))
        elif kind == "pinned":
            print(price("cuMemHostAlloc", byref(handle), size, 0) + price("cuMemFreeHost", handle))
        else:
            properties = (c_int * 8)(1, 0, 3 if kind == "host" else 1)
            print(
                price("cuMemCreate", byref(handle), size, properties, zero),
                price("cuMemMap", address, size, zero, handle, zero),
                price("cuMemSetAccess", address, size, (c_int * 3)(1, 0, 3), c_uint64(1)),
                price("cuMemUnmap", address, size),
                price("cuMemRelease", handle),
            )
"""


@pytest.fixture
def price(run_python):
    """price(prices, *what): a list of microseconds for each word. None leaves the simulator to itself."""

    def price(chosen, *what):
        printed = run_python(PRICE, *what, env={"CUDA_SIM_PRICES": chosen and prices.variable(chosen)}).stdout
        return [[round(float(us), 3) for us in line.split()] for line in printed.splitlines()]

    return price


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
def test_prices_follow_straight_lines_between_the_sizes_measured(measured, modelled, load, price):
    found = price(load(checked(measured)), *(f"device:{mib}" for mib in modelled))
    assert [create for create, *_ in found] == [*modelled.values()]


@pytest.mark.parametrize("chosen", [None, "h100", prices.load(H100)], ids=["default", "name", "report"])
def test_the_default_prices_are_those_of_the_h100(chosen, price):
    report = prices.load(H100)
    assert (len(report.rows), len(report.host_rows)) == (9, 6)
    for kind, rows in (("device", report.rows), ("host", report.host_rows)):
        assert price(chosen, *(f"{kind}:{mib:.0f}" for mib, *_ in rows)) == [us for _, *us in rows]
    assert price(chosen, "query:0", "pinned:0") == [[6.51], [860]]


def test_the_published_machine_has_dearer_device_pages(price):
    published, measured = (
        price(prices.choose(name), "device:2", "host:2") for name in (" Published", "H100")
    )
    assert published[0] == [29, 2, 38, 34, 23] and sum(published[0]) > sum(measured[0])
    assert published[1] == measured[1]


def test_every_latency_in_a_report_becomes_a_price(load, price):
    content = checked({2: 1, 4: 2})
    pinned = [{"call": "allocate_and_free", "mib": mib, "median_us": us} for mib, us in [(0, 50), (64, 690)]]
    content["checks"] |= {
        "latency.host_pages": checked({2: 10, 4: 20})["checks"]["latency.device_pages"],
        "latency.pinned_memory": {"figures": pinned},
        "latency.memory_query": {"figures": {"median_us": 3}},
    }
    found = price(load(content), "device:2", "host:4", "pinned:2", "query:0")
    assert found == [[1, 2, 4, 8, 16], [20, 40, 80, 160, 320], [70], [3]]


@pytest.mark.parametrize(
    "text", ["a100", "2 1 1 1 1 1", "device 2 1 1 1 1 1", "pinned 2 1 1 1", "memory_query -1"]
)
def test_the_simulator_refuses_a_bad_price_list(text, run_python):
    done = run_python(PRICE, "query:0", env={"CUDA_SIM_PRICES": text}, check=False)
    assert done.returncode != 0 and "CUDA_SIM_PRICES must be" in done.stderr


def test_a_file_without_end_is_refused():
    with pytest.raises(Fault, match="/dev/zero is too large"):
        prices.choose("/dev/zero")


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
