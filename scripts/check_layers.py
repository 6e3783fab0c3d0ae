"""check_layers.py FILE...: checks which of the project's files use which. Run it from the top of the tree.

A file uses another if it includes it, imports it, or has its module's name in a string, as `_cli.py` has
"repage_bench.demo". The check fails if:

- a file uses one in a higher layer (docs/design/allocator.md says what each layer is for);
- files use each other in a circle;
- a file of the Python package imports torch, and is not among those that run inside a job.
"""

import ast
import graphlib
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

USERS = ["bench", "examples", "scripts", "tests"]
# Three of the subcommands are in bench/, so the command line stands above the rest of its package.
COMMAND_LINE = ["python/repage/__main__.py", "python/repage/_cli.py"]
# From top to bottom. A file belongs to the longest of these paths that it is under.
LAYERS = [
    [*USERS, *COMMAND_LINE],
    ["python"],
    ["torch_plugin"],
    ["torch_plugin/paging"],
    ["torch_plugin/paging/plan"],
    ["torch_plugin/requests"],
    ["torch_plugin/history"],
    ["torch_plugin/pools"],
    ["torch_plugin/compatibility"],
    ["torch_plugin/base"],
    ["allocator/api"],
    ["allocator/report"],
    ["allocator/engine"],
    ["allocator/features"],
    ["allocator/supply"],
    ["allocator/sharing"],
    ["allocator/policy"],
    ["allocator/heap"],
    ["allocator/streams"],
    ["allocator/backing"],
    ["allocator/driver"],
    ["allocator/base"],
    ["include/repage"],
]
SIMULATOR = "simulator"  # stands apart: it knows nothing of the product, nor the product of it
DEPTH = {layer: depth for depth, layers in enumerate(LAYERS) for layer in layers}
PACKAGE = Path("python/repage")
# The commands must work where torch is missing or broken, so only what runs inside a job may import it.
INSIDE_A_JOB = [
    "_torch",
    "_spill",
    "_check/checks",
    "_diagnose/saved_activations.py",
    "_diagnose/tensor_kinds.py",
    "_doctor/workspace_probe.py",
]

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
INCLUDE_PATH = [Path(root) for root in (".", "include", "simulator/include")]
MODULE_IN_A_STRING = re.compile(r"(repage\w*(?:\.\w+)+)(?::\w+)?")  # a hook is named "module:function"
IMPORT_PATH = [Path(root) for root in ("python", "bench")]


class Use(NamedTuple):
    line: int
    used: Path


def first_file(candidates: Sequence[Path]) -> Path | None:
    return next(filter(Path.is_file, (Path(os.path.normpath(path)) for path in candidates)), None)


def includes(path: Path) -> Iterator[Use]:
    for line, text in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        found = INCLUDE.match(text)
        if found and (used := first_file([root / found[1] for root in [path.parent, *INCLUDE_PATH]])):
            yield Use(line, used)


def named_modules(path: Path) -> Iterator[tuple[int, str]]:
    """The line and the dotted name of all that a Python file imports, also inside functions or by string.

    `from a import b` gives "a.b", where b may be a module or a name in a. A whole module a is given
    as "a.*". A relative name keeps its leading dots.
    """
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"), path)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, f"{alias.name}.*") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((node.lineno, start + alias.name) for alias in node.names)
        elif isinstance(node, ast.Constant) and (found := MODULE_IN_A_STRING.fullmatch(str(node.value))):
            yield node.lineno, f"{found[1]}.*"


def module_file(name: str, user: Path) -> Path | None:
    """The project's file that defines a dotted name: a/b.py for "a.b", or failing that a's own file."""
    if dots := len(name) - len(name.lstrip(".")):
        roots = [user.parents[dots - 1]]
    else:  # a script, unlike a module of a package, can import its neighbours
        roots = IMPORT_PATH if user.with_name("__init__.py").exists() else [user.parent, *IMPORT_PATH]
    parts = name.lstrip(".").split(".")
    modules = [root.joinpath(*prefix) for prefix in (parts, parts[:-1]) for root in roots]
    return first_file([file for it in modules for file in (Path(f"{it}.py"), it / "__init__.py")])


def uses_of(path: Path) -> list[Use]:
    """The project's own files that a file uses."""
    if path.suffix != ".py":
        return list(includes(path))
    files = ((line, module_file(name, path)) for line, name in named_modules(path))
    return sorted({Use(line, used) for line, used in files if used})


def layer_of(path: Path) -> str | None:
    return max(filter(path.is_relative_to, [*DEPTH, SIMULATOR]), key=len, default=None)


def allowed(user: str, used: str) -> bool:
    if SIMULATOR in (user, used):
        return user == used or user in USERS
    return DEPTH[user] <= DEPTH[used]


def upward_uses(path: Path, uses: Sequence[Use]) -> Iterator[str]:
    user = layer_of(path)
    if user is None:
        yield f"{path}: is in no layer"
        return
    for line, used in uses:
        layer = layer_of(used)
        if layer and not allowed(user, layer):
            yield f"{path}:{line}: {user} may not use {used}"


def stray_imports_of_torch(path: Path) -> Iterator[str]:
    inside_a_job = any(path.is_relative_to(PACKAGE / part) for part in INSIDE_A_JOB)
    if path.suffix == ".py" and path.is_relative_to(PACKAGE) and not inside_a_job:
        lines = {line for line, name in named_modules(path) if name.partition(".")[0] == "torch"}
        yield from (f"{path}:{line}: only what runs inside a job may import torch" for line in sorted(lines))


def unit_of(path: Path) -> Path:
    """A source counts as its header: it is a circle if a.cpp includes b.h, and b.cpp includes a.h."""
    return path.with_suffix(".h") if path.suffix in (".c", ".cpp") else path


def circles(uses: Mapping[Path, Sequence[Use]]) -> Iterator[str]:
    steps: dict[Path, dict[Path, str]] = {}  # for each unit, the units that it uses, and where
    for path in uses:
        for line, used in uses[path]:
            if unit_of(used) != unit_of(path):
                steps.setdefault(unit_of(path), {}).setdefault(unit_of(used), f"{path}:{line} uses {used}")
    while circle := find_circle(steps):
        pairs = list(itertools.pairwise(circle))
        yield "These use each other in a circle:" + "".join(f"\n  {steps[a][b]}" for a, b in pairs)
        user, used = pairs[0]
        del steps[user][used]  # so that the search finds another


def find_circle(graph: Mapping[Path, Mapping[Path, str]]) -> list[Path]:
    """Units of which each uses the next, and the last is the first. Empty if there are none."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def violations(paths: Sequence[Path]) -> Iterator[str]:
    uses = {path: uses_of(path) for path in paths}
    for path in paths:
        yield from upward_uses(path, uses[path])
        yield from stray_imports_of_torch(path)
    yield from circles(uses)


if __name__ == "__main__":
    sys.exit("\n".join(violations([Path(name) for name in sys.argv[1:]])) or 0)
