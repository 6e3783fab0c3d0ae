"""check_layers.py FILE...: fails if an include or an import points up the list of layers in docs/design.md.

Run it from the top of the tree.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

USERS = ["bench", "examples", "scripts", "tests"]
LAYERS = [
    USERS,
    ["python"],
    ["torch_plugin"],
    ["allocator/api"],
    ["allocator/report"],
    ["allocator/device"],
    ["allocator/placement"],
    ["allocator/backing"],
    ["allocator/driver"],
    ["allocator/base"],
    ["include/repage"],
]
SIMULATOR = "simulator"  # stands apart: it knows nothing of the product, nor the product of it
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
IMPORT = re.compile(r"\s*(?:from|import)\s+(repage\w*)")
SEARCH_PATH = [Path(root) for root in (".", "include", "simulator/include", "python", "bench")]


def layer_of(path: Path) -> str | None:
    return next((folder for folder in [*DEPTH, SIMULATOR] if path.is_relative_to(folder)), None)


def allowed(user: str, used: str) -> bool:
    if SIMULATOR in (user, used):
        return user == used or user in USERS
    return DEPTH[user] <= DEPTH[used]


def dependencies(path: Path) -> Iterator[tuple[int, Path]]:
    """The project's own files and packages that a file uses, with the line of each use."""
    pattern = IMPORT if path.suffix == ".py" else INCLUDE
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if found := pattern.match(line):
            places = (Path(os.path.normpath(Path(root, found[1]))) for root in [path.parent, *SEARCH_PATH])
            if used := next(filter(Path.exists, places), None):
                yield number, used


def violations(path: Path) -> Iterator[str]:
    user = layer_of(path)
    if user is None:
        yield f"{path}: is in no layer"
        return
    for number, used in dependencies(path):
        layer = layer_of(used)
        if layer and not allowed(user, layer):
            yield f"{path}:{number}: {user} may not use {used}"


if __name__ == "__main__":
    sys.exit("\n".join(found for name in sys.argv[1:] for found in violations(Path(name))) or 0)
