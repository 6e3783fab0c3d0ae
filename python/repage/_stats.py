"""An allocator's statistics as a dict, with one key for each figure in the C struct `repage_stats`."""

import ctypes
import functools
import json
import re
from collections.abc import Callable
from typing import Any

from repage import _paths

_NOT_FIGURES = ("version", "device", "pools")


def from_json(report: bytes) -> dict[str, int]:
    """Takes what repage_format_stats wrote in REPAGE_FORMAT_JSON."""
    fields = json.loads(report.decode(errors="replace"))  # C code may give a pool a name that is not UTF-8
    return {name: value for name, value in fields.items() if name not in _NOT_FIGURES}


def filled_in(fill: Callable[[Any], None]) -> dict[str, int]:
    """Takes a function that fills in a `repage_stats`, which starts with its size."""
    struct = (ctypes.c_uint64 * (1 + len(_names())))()
    struct[0] = ctypes.sizeof(struct)
    fill(struct)
    return dict(zip(_names(), struct[1:], strict=True))


def zeros() -> dict[str, int]:
    """The statistics of a device that has no allocator yet."""
    return dict.fromkeys(_names(), 0)


@functools.cache
def _names() -> list[str]:
    """Only an allocator writes JSON, and creating one starts CUDA. So these are read from the header."""
    header = (_paths.NATIVE / "include/repage/repage.h").read_text(encoding="utf-8")
    struct = header.partition("typedef struct repage_stats {")[2].partition("} repage_stats;")[0]
    return re.findall(r"^\s*uint64_t (\w+);", struct, re.MULTILINE)
