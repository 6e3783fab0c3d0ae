"""The names of the checks. They are read from the source, since importing a check imports torch."""

import ast

from repage import _paths
from repage._faults import Fault

_FOLDER = _paths.PACKAGE / "_check" / "checks"
# What `repage check` leaves to --all, by the start of its name: slow checks, variants and other frameworks.
_THOROUGH = (
    "features.cudnn_",
    "features.torch_compile_",
    "frameworks.",
    "latency.device_pages_while_",
    "libraries.an_offloaded_cache_",
    "libraries.fsdp1_",
    "paging.under_",
    "ranks.",
    "training.slowdown_",
)


def names() -> list[str]:
    """Each is "module.function"."""
    return [
        f"{path.stem}.{node.name}"
        for path in sorted(_FOLDER.glob("[a-z]*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]


def choose(everything: bool, words: list[str]) -> list[str]:
    """Those whose names hold any of the words. Without words, the usual ones or all."""
    every, words = names(), [word.strip().lower() for word in words]
    if not words:
        return [name for name in every if everything or not name.startswith(_THOROUGH)]
    for word in words:
        if not any(word in name for name in every):
            groups = ", ".join(dict.fromkeys(name.partition(".")[0] for name in every))
            raise Fault(f"No check has {word!r} in its name.", f"the groups are {groups}")
    return [name for name in every if any(word in name for word in words)]
