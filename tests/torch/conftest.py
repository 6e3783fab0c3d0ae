"""The scenarios import torch and run in children, so their names are read from their source."""

import ast
import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Results:
    """Calling it with a scenario's name gives its value, or fails or skips the test as the scenario did."""

    def __init__(self, results):
        self.results = results
        self.names = list(results)

    def __call__(self, scenario):
        if "error" in self.results[scenario]:
            pytest.fail(self.results[scenario]["error"], pytrace=False)
        if "skipped" in self.results[scenario]:
            pytest.skip(f"{scenario} {self.results[scenario]['skipped']}")
        return self.results[scenario]["value"]


def pytest_generate_tests(metafunc):
    """A test that takes `scenario` is run for each one in the folder that its module calls FOLDER."""
    if "scenario" not in metafunc.fixturenames:
        return
    names = [
        f"{path.stem}.{node.name}"
        for path in sorted((HERE / metafunc.module.FOLDER).glob("*.py"))
        if path.stem not in ("__main__", "common", "runner")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]
    metafunc.parametrize("scenario", names)


@pytest.fixture(scope="session")
def run_scenarios(run_python, tmp_path_factory):
    """run_scenarios(folder, *names, **keywords of run_python) -> Results."""

    def run(folder, *names, **keywords):
        output = tmp_path_factory.mktemp(folder) / "results.json"
        run_python(
            HERE / folder, output, *names, **{"capacity": 1 << 30, "devices": 2, "data": True, **keywords}
        )
        return Results(json.loads(output.read_text()))

    return run
