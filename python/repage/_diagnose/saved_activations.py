"""Finds what autograd had saved for the backward pass when an error was raised.

It starts from the tensors in the traceback's frames, and not from all tensors: another thread's backward pass
could be releasing what its graph holds. No hook runs, so nothing is recomputed or fetched from the host.
"""

import functools
import gc
import itertools
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

_DEEPEST, _MOST_ITEMS = 3, 1000  # a variable may hold a whole data set
_CONTAINERS: dict[type, Any] = {dict: dict.values, list: list.__iter__, tuple: tuple.__iter__}


class Saved(NamedTuple):
    tensors: list[torch.Tensor]
    checkpointing: bool  # whether it is in use
    evaluating: bool  # the error came from inside modules, all in eval mode


def find(error: BaseException) -> Saved:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    checkpointing = any(_is_checkpointing(frame.f_globals.get("__name__")) for frame in frames)
    tensors = []
    for node in _nodes(_tensors_in(_variables(frames), _DEEPEST)):
        checkpointing |= "Checkpoint" in type(node).__name__
        for slot in _slots(node):
            checkpointing |= _is_checkpointing(getattr(getattr(slot, "unpack_hook", None), "__module__", ""))
            if isinstance(data := getattr(slot, "data", None), torch.Tensor):  # older releases hide it
                tensors.append(data)
    calls = [frame for frame in frames if frame.f_code.co_name == "forward"]
    modes = [vars(it).get("training") for it in _variables(calls) if issubclass(type(it), torch.nn.Module)]
    return Saved(tensors, checkpointing, evaluating=bool(modes) and not any(modes))


def _is_checkpointing(module: object) -> bool:
    return module == "torch.utils.checkpoint"


def _variables(frames: Iterable[FrameType]) -> Iterator[object]:
    for frame in frames:
        # Reading f_locals would make a copy of them, which keeps tensors alive after clear_frames().
        yield from gc.get_referents(frame)
        if frame.f_code.co_name == "<module>":
            yield frame.f_globals


def _tensors_in(things: Iterable[object], depth: int) -> Iterator[torch.Tensor]:
    """It runs no code of a container's subclass."""
    for thing in things:
        kind = type(thing)
        if issubclass(kind, torch.Tensor):
            yield thing
        elif depth and (base := next((it for it in _CONTAINERS if issubclass(kind, it)), None)):
            yield from _tensors_in(list(itertools.islice(_CONTAINERS[base](thing), _MOST_ITEMS)), depth - 1)


def _nodes(tensors: Iterable[torch.Tensor]) -> set[Any]:
    found: set[Any] = set()
    unvisited = [_origin(it) for it in tensors]
    while unvisited:
        if (node := unvisited.pop()) is not None and node not in found:
            found.add(node)
            unvisited += (earlier for earlier, _ in node.next_functions)
    return found


def _origin(tensor: torch.Tensor) -> Any:
    try:
        with torch._C.DisableTorchFunction():
            return tensor.grad_fn
    except RuntimeError:  # a view whose base was changed in a way that autograd cannot follow
        return None


def _slots(node: Any) -> Iterator[Any]:
    for name in _names_of_slots(node.__class__):
        try:
            slots = getattr(node, name)
        except RuntimeError:  # the backward pass has freed them
            continue
        yield from slots if isinstance(slots, tuple | list) else [slots]


@functools.cache
def _names_of_slots(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
