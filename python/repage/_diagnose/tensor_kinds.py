"""Finds a program's parameters, gradients and optimizer state, with no help from the program."""

from collections.abc import Iterable, Iterator

import torch

from repage._torch import objects

SAVED = "activations saved for the backward pass"
OFTEN_ABSENT = ("module buffers", SAVED)
# The tensors that hold a sparse tensor's memory, by layout.
_ROWS, _COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: _ROWS,
    torch.sparse_bsr: _ROWS,
    torch.sparse_csc: _COLUMNS,
    torch.sparse_bsc: _COLUMNS,
}


def addresses_by_kind(saved_activations: Iterable[torch.Tensor] = ()) -> dict[str, set[int]]:
    """The addresses of their storages, on any device. One that is of several kinds counts for the first."""
    parameters: list[object] = []
    buffers: list[object] = []
    state: list[object] = []
    for thing in objects.instances(torch.nn.Parameter, torch.nn.Module, torch.optim.Optimizer):
        kind = type(thing)
        if issubclass(kind, torch.nn.Parameter):
            parameters.append(thing)
        elif issubclass(kind, torch.nn.Module):
            parameters.append(vars(thing).get("_parameters"))
            buffers.append(vars(thing).get("_buffers"))
        else:
            parameters.append([group.get("params") for group in vars(thing).get("param_groups", ())])
            state.append(vars(thing).get("state"))
    with torch._C.DisableTorchFunction():
        weights = list(_tensors_in(parameters, set()))
        tensors = {
            "parameters": weights,
            "gradients": _tensors_in([weight.grad for weight in weights if weight.is_leaf], set()),
            "optimizer state": _tensors_in(state, set()),
            "module buffers": _tensors_in(buffers, set()),
            SAVED: saved_activations,
        }
        found: dict[str, set[int]] = {}
        for name, some in tensors.items():
            found[name] = {address for it in some for address in _addresses(it)}.difference(*found.values())
    return found


def _tensors_in(things: Iterable[object], seen: set[int]) -> Iterator[torch.Tensor]:
    """Also those in nested lists, tuples and dicts."""
    for thing in list(things):
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, torch.Tensor):
            yield thing
        elif isinstance(thing, dict):
            yield from _tensors_in(thing.values(), seen)
        elif isinstance(thing, list | tuple):
            yield from _tensors_in(thing, seen)


def _addresses(tensor: torch.Tensor) -> list[int]:
    if not tensor.is_cuda or isinstance(tensor, torch._subclasses.FakeTensor):
        return []
    if hasattr(tensor, "__tensor_flatten__"):  # DTensor and quantised tensors wrap plain ones
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    elif tensor.layout in _SPARSE_PARTS:
        parts = [getattr(tensor, name)() for name in _SPARSE_PARTS[tensor.layout]]
    else:
        try:
            return [torch._C._data_address(tensor)]  # data_ptr() would keep the pager from moving it
        except RuntimeError:  # a wrapper that does not say what it wraps
            return []
    return [address for part in _tensors_in(parts, set()) for address in _addresses(part)]
