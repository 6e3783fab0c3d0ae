"""What the pager has done on a device. It imports no torch."""

import ctypes

from repage._spill import pager
from repage._torch import binding

_TRAFFIC = ("to_host_bytes", "to_card_bytes", "late_bytes", "unforeseen_bytes")
_PAGED = ("constant", "passing", "rewritten")
_STAYED = (
    "address_taken",
    "several_streams",
    "collective",
    "special_memory",
    "on_request",
    "other_holders",
    "unknown_use",
)
# `Figures` in torch_plugin/paging/pager.h.
_NAMES = (
    *("starts", "is_paging", "plans"),
    *_TRAFFIC,
    *(f"step_{it}" for it in _TRAFFIC),
    *(f"paged_{it}_bytes" for it in _PAGED),
    *(f"stayed_{it}_bytes" for it in _STAYED),
)


def of(device: int) -> dict[str, int]:
    """It calls no driver, so it is safe at exit."""
    figures = (ctypes.c_int64 * len(_NAMES))()
    if pager.is_allowed():
        binding.call("paging_figures", device, figures)
    return dict(zip(_NAMES, figures, strict=True))
