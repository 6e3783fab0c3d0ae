"""The check that includes point only down the list of layers."""

from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"
TREE = [
    "allocator/base/units.h",
    "allocator/device/pool.h",
    "bench/repage_bench/__init__.py",
    "include/repage/repage.h",
    "simulator/include/simulator/control.h",
    "python/repage/__init__.py",
]


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("allocator/device/a.cpp", '#include "allocator/base/units.h"', ""),
        ("allocator/base/a.cpp", "#include <vector>", ""),
        ("tests/a.cpp", "#include <simulator/control.h>", ""),
        ("bench/repage_bench/a.py", "from repage import _build", ""),
        ("allocator/base/a.cpp", '#include "allocator/device/pool.h"', "a.cpp:2: allocator/base may not use"),
        ("allocator/base/a.cpp", '  #  include "../device/pool.h"', "may not use allocator/device/pool.h"),
        ("include/repage/a.hpp", "#include <allocator/base/units.h>", "include/repage may not use"),
        ("allocator/device/a.cpp", '#include "simulator/control.h"', "may not use simulator/"),
        ("simulator/a.cpp", "#include <repage/repage.h>", "simulator may not use include/repage"),
        ("python/repage/a.py", "    import repage_bench.demo", "may not use bench/repage_bench"),
        ("allocator/new/a.cpp", "", "is in no layer"),
    ],
)
def test_only_downward_uses_pass(name, line, complaint, tmp_path, run_python):
    for path in [*TREE, name]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"\n{line}\n" if path == name else "")
    done = run_python(SCRIPT, *TREE, name, cwd=tmp_path, check=False, simulated=False)
    assert done.returncode == (1 if complaint else 0)
    assert complaint in done.stderr
