"""The wordings of out-of-memory messages, and the figures in them.

The patterns match text in lower case with no white space; the spaces in them are only for the reader.
"""

import enum
import re
from dataclasses import dataclass

from repage._units import UNITS

_UNITS = {name.lower(): size for name, size in UNITS.items()}
_SIZE = rf"\d{{1,20}}(?:\.\d{{1,6}})?(?:{'|'.join(_UNITS)})"


@dataclass(frozen=True)
class Figures:
    """The state of a card when a request failed, in bytes."""

    device: int | None
    request: int
    total: int
    free: int
    allocated: int
    cached: int | None  # held by the allocator and unused; cudaMallocAsync does not say
    limit: int | None = None  # set by the memory fraction
    process: int | None = None  # all that this process holds, in PyTorch or not
    pooled: int = 0  # the part of `allocated` that lies unused in private pools
    shortfall: int | None = None  # only Repage states it


class NoFigures(enum.Enum):
    """Why a message has no figures to judge."""

    CUT_OFF = enum.auto()
    TANGLED = enum.auto()
    ABSURD_REQUEST = enum.auto()
    OVER_FRACTION = enum.auto()
    NOT_THE_ALLOCATOR = enum.auto()
    CARD_TAKEN = enum.auto()
    SAID_BY_REPAGE = enum.auto()


def _pattern(wording: str) -> re.Pattern[str]:
    """`{name}` stands for a size."""
    return re.compile(re.sub(r"\{([a-z]+)\}", lambda name: f"(?P<{name[1]}>{_SIZE})", wording), re.VERBOSE)


_TRIED = r"cuda out of memory \.? tried to allocate"
_WITH_FIGURES = [
    # Repage's own. Under PyTorch it follows PyTorch's sentences, so it is tried before them.
    _pattern(
        _TRIED
        + r""" {request} \. (?: gpu \d+ has a total capacity .*? but unallocated \. )?
        repage is {shortfall} short on gpu (?P<device>\d\d?\d?), whose {total} are:
        {live} live, {pending} waiting on other streams, {pooled} held by graphs and pools,
        {stranded} stranded in partly used pages, {idle} idle, {outside} used outside repage, {free}"""
    ),
    # Up to 2.0. The oldest versions end with "cached".
    _pattern(
        _TRIED
        + r""" {request} \( gpu (?P<device>\d\d?\d?); {total} total capacity; {allocated} already allocated;
        {free} free; (?:{limit} allowed;)? (?:{reserved} reserved | {cached} cached)"""
    ),
    # From 2.1, which misspells "capacity". 2.3 writes the device's number as a control character.
    _pattern(
        _TRIED
        + r""" {request} \. gpu (?:(?P<device>\d\d?\d?)|[\x01-\x1f]?) has a total capaci?ty of {total}
        of which {free} is free \.
        (?: (?: including non-pytorch memory, this process has {process} | process \d+ has {other} )
            memory in use \. )*
        (?:{limit} allowed;)? of the allocated memory {allocated} is allocated by pytorch,
        (?: with {pooled} allocated in private pools \( e\.g\., cuda graphs \), )? and {cached}"""
    ),
    # backend:cudaMallocAsync
    _pattern(
        r"""allocation on device (?:(?P<device>\d\d?\d?)|[\x01-\x1f]?) would exceed allowed memory \.
        \( out of memory \) currently allocated: {allocated} requested: {request} device limit: {total}
        free \( according to cuda \): {free}
        (?: pytorch limit \( set by user-supplied memory fraction \): {limit} )?"""
    ),
]
_WITHOUT_FIGURES = {
    NoFigures.ABSURD_REQUEST: _pattern(_TRIED + " more than 1eb"),
    NoFigures.OVER_FRACTION: _pattern(r"cuda out of memory \. allocation was preemptively rejected"),
    NoFigures.CARD_TAKEN: _pattern(_TRIED + r" {request} \. other programs have left no room"),
    NoFigures.SAID_BY_REPAGE: _pattern(_TRIED + r" {request} (?:\. repage: | with caching turned off)"),
    NoFigures.NOT_THE_ALLOCATOR: _pattern(r"cuda error: (?:out of memory | cublas_status_alloc_failed)"),
}

# A quote after the first words means source code in a traceback, such as `if "CUDA out of memory" in text`.
START = _pattern(
    r"""cuda out of memory (?!\.?["']in) | allocation on device
    | cuda error: (?:out of memory | cublas_status_alloc_failed) (?!["']in)"""
)
LONGEST_START = 50
UNIT = re.compile("|".join(_UNITS))


def read(text: str) -> tuple[Figures | NoFigures, int]:
    """What the message at the start of `text` says, and how much of the text that took."""
    for pattern in _WITH_FIGURES:
        if found := pattern.match(text):
            return _figures(found.groupdict()), found.end()
    for reason, pattern in _WITHOUT_FIGURES.items():
        if found := pattern.match(text):
            return reason, found.end()
    return NoFigures.CUT_OFF, 0


def _figures(words: dict[str, str | None]) -> Figures:
    device = words.pop("device")
    sizes = {name: _bytes(size) for name, size in words.items() if size}
    if "reserved" in sizes:
        sizes["cached"] = max(sizes["reserved"] - sizes["allocated"], 0)
    if "live" in sizes:
        sizes["allocated"] = sizes["live"] + sizes["pooled"]
        sizes["cached"] = sizes["pending"] + sizes["stranded"] + sizes["idle"]
    # Where a limit or a process's use is unknown, PyTorch prints 2^64 bytes.
    plausible = {name: size for name, size in sizes.items() if size <= sizes["total"]}
    return Figures(
        device=int(device) if device else None,
        request=sizes["request"],
        total=sizes["total"],
        free=sizes["free"],
        allocated=sizes["allocated"],
        cached=sizes.get("cached"),
        limit=plausible.get("limit"),
        process=plausible.get("process"),
        pooled=sizes.get("pooled", 0),
        shortfall=sizes.get("shortfall"),
    )


def _bytes(size: str) -> int:
    unit = size.lstrip("0123456789.")
    return round(float(size.removesuffix(unit)) * _UNITS[unit])
