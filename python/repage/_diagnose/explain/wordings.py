"""The wordings of PyTorch's and Repage's out-of-memory messages, and the figures in them.

The patterns match text in lower case with no white space; the spaces in them are only for the reader.
"""

import enum
import re
from dataclasses import dataclass, field

from repage._diagnose.explain.clues import NONE, Clue, in_message
from repage._units import UNITS

_UNITS = {name.lower(): size for name, size in UNITS.items()}
_SIZE = rf"\d{{1,20}}(?:\.\d{{1,6}})?(?:{'|'.join(_UNITS)})"
_UNKNOWN = 1 << 60  # PyTorch prints a figure that is unknown, or negative, as about 2^64 bytes


@dataclass(frozen=True)
class Figures:
    """The state of a card when a request failed, in bytes."""

    device: int | None
    request: int  # 0 if the message lacks its start
    total: int | None  # a snapshot does not say
    free: int
    allocated: int | None  # None if the message was cut off before it
    cached: int | None  # held by the allocator and unused; cudaMallocAsync does not say
    limit: int | None = None  # set by the memory fraction
    process: int | None = None  # all that this process holds, in PyTorch or not
    listed: tuple[int, ...] = ()  # what processes named by their ids hold; in a container, this one is too
    pooled: int = 0  # the part of `allocated` that lies unused in private pools
    shortfall: int | None = None  # only Repage states it
    platform: str = "CUDA"  # or HIP, XPU, NPU
    clues: Clue = field(default=NONE, compare=False)


class NoFigures(enum.Enum):
    """Why a message has no figures to judge."""

    CUT_OFF = enum.auto()
    TANGLED = enum.auto()
    SUMMARY = enum.auto()
    ENDED_BY_TORCH = enum.auto()
    ABSURD_REQUEST = enum.auto()
    OVER_FRACTION = enum.auto()
    CARD_TAKEN = enum.auto()
    SAID_BY_REPAGE = enum.auto()
    OTHER_DEVICE = enum.auto()


def pattern(wording: str) -> re.Pattern[str]:
    """`{name}` stands for a size."""
    return re.compile(re.sub(r"\{([a-z]+)\}", lambda name: f"(?P<{name[1]}>{_SIZE})", wording), re.VERBOSE)


_OPENING = r"(?P<platform>cuda|hip|xpu|npu) out of memory"
_TRIED = rf"(?: {_OPENING} \.? )? tried to allocate"  # a program may put its own words first
_DEVICE = r"(?:(?P<device>\d\d?\d?)|[\x01-\x1f]?)"  # 2.3 writes the number as a control character
_UP_TO_2_0 = _TRIED + r"{request} \( [gn]pu (?P<device>\d\d?\d?); {total} total capacity;"
_FROM_2_1 = (  # 2.1 and 2.2 misspell "capacity"
    rf"(?: {_TRIED} {{request}} \. )? (?: gpu {_DEVICE} )?"
    r"""has a total capaci?ty of {total} of which {free} is free
    (?P<processes> (?: \. (?: including non-pytorch memory, this process has {process}
                            | process \d+ has {other} ) memory in use )* )"""
)
_WITH_FIGURES = [
    # Repage's own. Under PyTorch it follows PyTorch's sentences, so it is tried before them. Parts and
    # sentences that a later version adds are passed over.
    pattern(
        _TRIED
        + r""" {request} \. .*? repage is {shortfall} short on gpu (?P<device>\d\d?\d?), whose {total} are:
        {live} live (?P<parts> .{0,600}? ) {free} free"""
    ),
    pattern(  # the oldest versions end with "cached"
        _UP_TO_2_0
        + r"""{allocated} already allocated; (?:{active} current active;)? {free} free; (?:{limit} allowed;)?
        (?:{reserved} reserved | {cached} cached)"""
    ),
    pattern(
        _FROM_2_1
        + r"""\. (?:{limit} allowed;)? of the allocated memory {allocated} is allocated by pytorch,
        (?: with {pooled} allocated in private pools \( [^)]{0,30} \), )? and {cached}"""
    ),
    pattern(  # backend:cudaMallocAsync
        "allocation on device"
        + _DEVICE
        + r"""would exceed allowed memory \. \( out of memory \)
        currently allocated: {allocated} requested: {request} device limit: {total}
        free \( according to cuda \): {free}
        (?: pytorch limit \( set by user-supplied memory fraction \): {limit} )?"""
    ),
    pattern(_FROM_2_1),  # cut off, but what is left may settle it
]
_LISTED = pattern(r"\d has {size}")
_PART = pattern(r"{size} (?P<name> waiting | held by graphs | stranded | idle )")
_WITHOUT_FIGURES = {
    NoFigures.ABSURD_REQUEST: pattern(_TRIED + " more than 1eb"),
    NoFigures.OTHER_DEVICE: pattern("[xn]pu"),
    NoFigures.OVER_FRACTION: pattern(_OPENING + r"\. allocation was preemptively rejected"),
    NoFigures.CARD_TAKEN: pattern(_TRIED + r" {request} \. other programs have left no room"),
    NoFigures.SAID_BY_REPAGE: pattern(_TRIED + r" {request} (?:\. repage: | with caching turned off)"),
    # 2.3 writes the number of GPU 0 as NUL, which ends a C string.
    NoFigures.ENDED_BY_TORCH: pattern(_TRIED + r" {request} \. gpu (?! [\d\x01-\x1f] | has )"),
    NoFigures.SUMMARY: pattern(_OPENING + r"\. (?!tried)"),
}

# A quote after the first words means source code in a traceback, such as `if "CUDA out of memory." in text`.
START = pattern(
    r"""(?:cuda|hip|xpu|npu) out of memory (?= \. (?!["']in) | tried )
    | allocation on device [\d\x01-\x1f]{0,3} would"""
)
# The first word of a message, or as much of it as the line has room for.
FIRST_WORD = pattern(
    r"(?:cuda|hip|[xn]pu|allocation) (?=o|$) | (?: cu?d? | hi? | [xn]p? | a(?:l[locati]{0,7})? ) $"
)
# Where a message that lacks its first words can be taken up.
LATER_START = pattern(r"tried to allocate | (?: gpu \d{1,3} )? has a total capac")
LONGEST_START = 50
UNIT = re.compile("|".join(_UNITS))


def read(text: str) -> tuple[Figures | NoFigures, int]:
    """What the message at the start of `text` says, and how much of the text that took."""
    for wording in _WITH_FIGURES:
        if found := wording.match(text):
            return _figures(found.groupdict(), in_message(text, found.end())), found.end()
    for reason, wording in _WITHOUT_FIGURES.items():
        if found := wording.match(text):
            return reason, found.end()
    return NoFigures.CUT_OFF, 0


def _figures(words: dict[str, str | None], clues: Clue) -> Figures:
    device, platform = words.pop("device"), words.pop("platform", None) or "cuda"
    listed = map(_bytes, _LISTED.findall(words.pop("processes", None) or ""))
    parts = {name: _bytes(size) for size, name in _PART.findall(words.pop("parts", None) or "")}
    sizes = {name: _bytes(size) for name, size in words.items() if size}
    if "reserved" in sizes:
        sizes["cached"] = max(sizes["reserved"] - sizes["allocated"], 0)
    if "live" in sizes:
        sizes["pooled"] = parts.pop("heldbygraphs", 0)
        sizes["allocated"] = sizes["live"] + sizes["pooled"]
        sizes["cached"] = sum(parts.values())
    known = {name: size for name, size in sizes.items() if size < _UNKNOWN}
    return Figures(
        device=int(device) if device else None,
        request=sizes.get("request", 0),
        total=sizes["total"],
        free=known.get("free", 0),
        allocated=sizes.get("allocated"),
        cached=known.get("cached"),
        limit=known.get("limit"),
        process=known.get("process"),
        listed=tuple(size for size in listed if size < _UNKNOWN),
        pooled=sizes.get("pooled", 0),
        shortfall=sizes.get("shortfall"),
        platform=platform.upper(),
        clues=clues,
    )


def _bytes(size: str) -> int:
    unit = size.lstrip("0123456789.")
    return round(float(size.removesuffix(unit)) * _UNITS[unit])
