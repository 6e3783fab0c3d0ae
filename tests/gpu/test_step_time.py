"""Step times and peak memory from `repage bench`. Times are figures to read: they never fail a check."""

import importlib.util
import json
import os

import pytest

from repage_bench import programs

# A program takes eight processes, so all nine would take longer than the other checks together.
QUICK = ["fold_train", "streams"]
PROGRAMS = list(programs.BUILT_IN) if os.environ.get("GPU_CHECKS_ALL_PROGRAMS") else QUICK


@pytest.mark.parametrize("program", PROGRAMS)
def test_repage_finishes_with_room_and_on_a_tight_card(program, machine, figures, tmp_path):
    package = programs.package_for(program)
    if package and importlib.util.find_spec(package) is None:
        pytest.skip(f"{program} needs {package}")
    if machine.rehearsal and program != QUICK[-1]:
        pytest.skip(f"{QUICK[-1]} rehearses for {program}")
    where = (
        ["--device", "simulated", "--steps", 3] if machine.rehearsal else ["--device", "gpu", "--steps", 12]
    )
    print(
        machine.python(
            "-m", "repage", "bench", "--step-time", *where, "-o", tmp_path, program, simulate=False
        )
    )
    (result,) = json.loads((tmp_path / "repage-bench.json").read_text())["programs"]
    figures[f"step_time.{program}"] = result
    if not any(it["room"]["completed"] for it in result["allocators"].values()):
        pytest.skip(f"{program} needs a larger GPU")
    for card, run in result["allocators"]["repage"].items():
        assert run["completed"], f"{card}: {run['error']}"
