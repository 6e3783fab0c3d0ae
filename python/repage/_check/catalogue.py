"""The names of the checks. They are read from the source, since importing a check imports torch."""

import ast

from repage import _paths

_FOLDER = _paths.PACKAGE / "_torch" / "checks"


def names() -> list[str]:
    """Each is "module.function"."""
    return [
        f"{path.stem}.{node.name}"
        for path in sorted(_FOLDER.glob("[a-z]*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]
