"""Puts the pager's figures into words, for the summary and the report page."""

from collections.abc import Mapping

from repage._units import format_bytes

_PAGED = {
    "constant": "frozen weights",
    "passing": "activations and gradients",
    "rewritten": "optimizer state and weights that may change",
}
_STAYED = {
    "address_taken": "code outside PyTorch's operators took their address",
    "several_streams": "several streams use them",
    "collective": "a collective uses them",
    "special_memory": "a CUDA graph, a MemPool or a region holds them",
    "on_request": "repage.offload() placed them",
    "other_holders": "a view or another library held them when paging began",
    "unknown_use": "they are older than the paging, and are not used as weights or optimizer state",
}


def describe(figures: Mapping[str, int]) -> list[str]:
    """`figures` are those of `repage.paging_stats()`. There are no lines if the pager never ran."""
    if not figures.get("starts"):
        return []
    lines = []
    sizes = {words: figures[f"paged_{kind}_bytes"] for kind, words in _PAGED.items()}
    if paged := [f"{format_bytes(size)} of {words}" for words, size in sizes.items() if size]:
        lines += [f"paged {', '.join(paged)}", f"in its latest step, {_traffic(figures, 'step_')}"]
    lines.append(f"in all, {_traffic(figures, '')}")
    for reason, words in _STAYED.items():
        if size := figures[f"stayed_{reason}_bytes"]:
            lines.append(f"{format_bytes(size)} of tensors could not move: {words}")
    return lines


def _traffic(figures: Mapping[str, int], prefix: str) -> str:
    to_host, to_card, late, unforeseen = (
        format_bytes(figures[f"{prefix}{it}_bytes"]) for it in ("to_host", "to_card", "late", "unforeseen")
    )
    return (
        f"{to_host} went to the host and {to_card} to the card ({late} of it late), "
        f"and {unforeseen} was used on the host unforeseen"
    )
