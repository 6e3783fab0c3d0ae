"""Whatever a program can observe is the same under Repage as under PyTorch's own allocator."""

import pytest

FOLDER = "scenarios"
CHECKED = {"REPAGE_CONF": "validate:on"}


@pytest.fixture(scope="module")
def under_pytorch(run_scenarios):
    return run_scenarios(FOLDER, schedule="late")


@pytest.fixture(scope="module")
def under_repage(run_scenarios):
    return run_scenarios(FOLDER, schedule="late", repage=True, env=CHECKED)


def test_no_difference(scenario, under_pytorch, under_repage):
    expected = under_pytorch(scenario)  # only PyTorch's run may skip the test
    assert under_repage.results[scenario].get("skipped") is None
    assert under_repage(scenario) == expected


@pytest.mark.parametrize(
    ("device", "modules"),
    [({"peer_access": 0}, ["two_devices"]), ({"vmm": "absent"}, ["graphs", "mem_pools", "two_devices"])],
    ids=["without peer access", "without virtual memory management"],
)
def test_no_difference_on_a_lesser_device(device, modules, under_pytorch, run_scenarios):
    lesser = run_scenarios(FOLDER, *modules, schedule="late", repage=True, env=CHECKED, **device)
    assert lesser.names
    assert {name: lesser(name) for name in lesser.names} == {
        name: under_pytorch(name) for name in lesser.names
    }
