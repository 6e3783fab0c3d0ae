"""The check that files use each other only down the list of layers, and never in a circle."""

import itertools
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"
TREE = [
    "allocator/base/units.h",
    "allocator/heap/pool.h",
    "bench/repage_bench/__init__.py",
    "bench/repage_bench/demo.py",
    "include/repage/repage.h",
    "python/repage/__init__.py",
    "python/repage/_cli.py",
    "simulator/include/simulator/control.h",
]
ALLOCATOR = ["api", "report", "engine", "sharing", "policy", "heap", "streams", "backing", "driver", "base"]
ADAPTER = ["", "requests", "history", "pools", "compatibility", "base"]


@pytest.fixture
def complaints(tmp_path, run_python):
    """complaints({name: text}) -> what the check says of those files, beside the empty ones of TREE."""

    def check(files):
        files = dict.fromkeys(TREE, "") | files
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"\n{text}\n")
        done = run_python(SCRIPT, *files, cwd=tmp_path, check=False, simulated=False)
        assert "Traceback" not in done.stderr
        assert done.returncode == (1 if done.stderr else 0)
        return done.stderr

    return check


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("allocator/heap/a.cpp", '#include "allocator/base/units.h"'),
        ("allocator/base/a.cpp", "#include <vector>"),
        ("tests/a.cpp", "#include <simulator/control.h>"),
        ("bench/repage_bench/a.py", "from repage import _build"),
        ("python/repage/_cli.py", "COMMANDS = {'demo': 'repage_bench.demo'}"),
        ("python/repage/a.py", "RESULTS = 'repage_bench.json'"),
        ("python/repage/_torch/a.py", "import torch"),
    ],
)
def test_downward_uses_pass(name, line, complaints):
    assert complaints({name: line}) == ""


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("allocator/base/a.cpp", '#include "allocator/heap/pool.h"', "a.cpp:2: allocator/base may not use"),
        ("allocator/base/a.cpp", '  #  include "../heap/pool.h"', "may not use allocator/heap/pool.h"),
        ("include/repage/a.hpp", "#include <allocator/base/units.h>", "include/repage may not use"),
        ("allocator/heap/a.cpp", '#include "simulator/control.h"', "may not use simulator/"),
        ("simulator/a.cpp", "#include <repage/repage.h>", "simulator may not use include/repage"),
        ("python/repage/a.py", "def f(): import repage_bench.demo", "may not use bench/repage_bench/demo.py"),
        ("python/repage/a.py", "load('repage_bench.demo')", "a.py:2: python may not use bench/repage_bench"),
        ("python/repage/a.py", "HOOK = 'repage_bench.demo:run'", "may not use bench/repage_bench"),
        ("python/repage/a.py", "from repage import _cli", "may not use python/repage/_cli.py"),
        ("python/repage/a.py", "from ._cli import main", "may not use python/repage/_cli.py"),
        ("python/repage/a.py", "def f(): from torch.cuda import init", "a.py:2: only what runs inside a job"),
        ("allocator/new/a.cpp", "", "is in no layer"),
    ],
)
def test_other_uses_are_refused(name, line, complaint, complaints):
    assert complaint in complaints({name: line})


@pytest.mark.parametrize(("top", "folders"), [("allocator", ALLOCATOR), ("torch_plugin", ADAPTER)])
def test_each_folder_may_use_the_next_and_not_the_other_way(top, folders, complaints):
    files, expected = {}, []
    for upper, lower in itertools.pairwise(Path(top, folder) for folder in folders):
        files |= {f"{upper}/used.h": "", f"{upper}/down.cpp": f'#include "{lower}/used.h"'}
        files |= {f"{lower}/used.h": "", f"{lower}/up.cpp": f"#include <{upper}/used.h>"}
        expected.append(f"{lower}/up.cpp:2: {lower} may not use {upper}/used.h")
    assert complaints(files).splitlines() == expected


def test_a_circle_is_shown_step_by_step_and_so_is_the_next(complaints):
    includes = {"a": "b", "b": "c", "c": "a", "outside": "a", "x": "y", "y": "x"}
    found = complaints({f"simulator/{user}.h": f'#include "{used}.h"' for user, used in includes.items()})
    assert found.count("in a circle") == 2
    del includes["outside"]
    assert sorted(line for line in found.splitlines() if " uses " in line) == [
        f"  simulator/{user}.h:2 uses simulator/{used}.h" for user, used in includes.items()
    ]


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("allocator/heap", {"a.h": "", "a.cpp": '#include "b.h"', "b.h": "", "b.cpp": '#include "a.h"'}),
        ("python/repage", {"a.py": "from repage import b", "b.py": "def f(): import repage.a"}),
        ("python/repage", {"a.py": "from . import b", "b.py": "HOOK = 'repage.a:start'"}),
        ("python/repage", {"__init__.py": "from repage.a import f", "a.py": "import repage"}),
        ("tests/scripts", {"a.py": "from b import f", "b.py": "import a"}),
    ],
)
def test_circles_are_refused(folder, files, complaints):
    assert "in a circle" in complaints({f"{folder}/{name}": text for name, text in files.items()})


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("allocator/heap", {"a.h": "", "a.cpp": '#include "a.h"\n#include "b.h"', "b.h": ""}),
        ("include/repage", {"repage.hpp": '#include "error.hpp"', "error.hpp": '#include "repage.h"'}),
        (
            "python/repage",
            {"__init__.py": "from repage import a", "a.py": "from repage import b", "b.py": ""},
        ),
        ("python/repage", {"json.py": "from repage import a", "a.py": "import json"}),
    ],
)
def test_these_are_not_circles(folder, files, complaints):
    assert complaints({f"{folder}/{name}": text for name, text in files.items()}) == ""
