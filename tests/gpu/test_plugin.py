"""The scenarios of tests/torch, whose bytes, graphs and processes are real on a GPU."""

import json
import re
from pathlib import Path

import pytest

TORCH_TESTS = Path(__file__).parents[1] / "torch"
# The first scenario of each module. tests/torch runs them all on the simulated device, so the rehearsal takes
# only these.
FIRST = {
    path.stem: re.search(r"^def ([a-z]\w*)", path.read_text(), re.MULTILINE)[1]
    for path in sorted((TORCH_TESTS / "scenarios").glob("[a-z]*.py"))
    if path.stem not in ("common", "runner")
}
MODULES = list(FIRST)
REHEARSED = [f"{module}.{scenario}" for module, scenario in FIRST.items()]


@pytest.fixture(scope="module")
def observations(machine, tmp_path_factory):
    """{scenario: outcome} under PyTorch's allocator, and under Repage."""
    output = tmp_path_factory.mktemp("scenarios") / "observed.json"
    found = []
    for launcher in ([], ["-m", "repage", "run"]):
        machine.python(
            *launcher, TORCH_TESTS / "scenarios", output, *(REHEARSED if machine.rehearsal else [])
        )
        found.append(json.loads(output.read_text()))
    return found


@pytest.mark.parametrize("module", MODULES)
def test_no_difference(module, observations, figures):
    pytorch, repage = (
        {name: it for name, it in run.items() if name.startswith(module)} for run in observations
    )
    if all("skipped" in it for it in pytorch.values()):
        pytest.skip(f"{module} {next(iter(pytorch.values()))['skipped']}")
    if all(it == {"value": "needs two devices"} for it in pytorch.values()):
        pytest.skip(f"{module} needs a second GPU")
    wrong = {
        name: {"pytorch": pytorch[name], "repage": repage[name]}
        for name in pytorch
        if "error" in pytorch[name] or repage[name] != pytorch[name]
    }
    compared = sum("skipped" not in it for it in pytorch.values())
    figures[f"difference.{module}"] = {"scenarios": compared, "different": wrong}
    assert not wrong, json.dumps(wrong, indent=1)


def test_every_module_is_compared(observations):
    assert {name.partition(".")[0] for name in observations[0]} == set(MODULES)
