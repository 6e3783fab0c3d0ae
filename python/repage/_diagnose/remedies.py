"""What to change, given what holds the memory.

It is shown below the core's advice, which offers a smaller batch and, if that is off, spill with its cost.
"""

from collections.abc import Iterator
from typing import NamedTuple

from repage._units import format_bytes

# The shares of memory from which a kind of holder decides the advice.
_MANY_ACTIVATIONS, _MOSTLY_THE_MODEL, _MOSTLY_THE_REST = 1 / 3, 0.8, 0.5


class Evidence(NamedTuple):
    """Sizes are in bytes, on the card and on the host together."""

    request: int
    total: int
    model: int  # parameters, buffers, gradients and optimizer state
    gradients: int
    optimizer_state: int
    saved_activations: int
    checkpointing: bool
    evaluating: bool


def advise(found: Evidence) -> Iterator[str]:
    """The cheapest change comes first. If the evidence favours none, there is no line."""
    needed = found.total + found.request  # a large request may itself be the batch
    beside_the_model = found.total - found.model
    if found.checkpointing and beside_the_model > _MANY_ACTIVATIONS * found.total:  # it hides what it saves
        yield "Checkpointing is already on, so use a smaller batch or shorter inputs."
    elif found.saved_activations > _MANY_ACTIVATIONS * found.total:
        yield from _for_activations(found)
    elif found.model > _MOSTLY_THE_MODEL * needed:
        yield from _for_the_model(found)
    elif beside_the_model - found.saved_activations > _MOSTLY_THE_REST * needed:
        yield "If the rest grows with each step, a smaller batch only delays this. Look for kept tensors."


def _for_activations(found: Evidence) -> Iterator[str]:
    if found.evaluating or not (found.gradients or found.optimizer_state):
        yield "If this pass needs no gradients, run it under torch.no_grad(), which saves no activations."
    yield "In training, try activation checkpointing before a smaller batch or paging."
    yield "torch.utils.checkpoint drops most saved activations, for about a third more computing."


def _for_the_model(found: Evidence) -> Iterator[str]:
    smaller = "an optimizer with less state, " if found.optimizer_state else ""
    yield f"A smaller batch frees at most {format_bytes(found.total - found.model)} of this."
    yield f"If that is too little, use {smaller}fewer bits for the weights, or more GPUs."
