"""Tells the pager about the tensors that are older than it, whose addresses it has not been watching.

It lists each CUDA tensor with its role, and every number that could be an address of one: those of other
libraries' arrays, and any integer that the program keeps. A tensor that has such a number in it stays.
"""

import ctypes
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from repage._spill import storages
from repage._torch import binding, objects

# Optimizers from these modules reach their state through tensors. Others may keep its raw addresses.
_KNOWN = ("torch.optim.", "transformers.optimization.")
_LEAST_ADDRESS, _ADDRESS_LIMIT = 1 << 32, 1 << 57


class _Role(IntEnum):
    """`Credentials::Role` in torch_plugin/paging/tracked.h."""

    TENSOR = 1
    WEIGHT = 2
    STATE = 3


class _Finding(ctypes.Structure):
    _fields_: ClassVar = [("tensor", ctypes.c_void_p), ("role", ctypes.c_uint8), ("views", ctypes.c_uint32)]


def run() -> None:
    arrays = objects.cuda_array_classes()
    kinds = (Tensor, torch.nn.Module, Optimizer, ctypes.c_void_p, ctypes.c_size_t, *arrays)
    found, integers = objects.within_reach(kinds, _LEAST_ADDRESS, _ADDRESS_LIMIT)
    roles: dict[int, tuple[Tensor, _Role]] = {}
    with torch._C.DisableTorchFunction():
        for it in found:
            # Any library's object may be among these, half made or with no memory behind it.
            with suppress(Exception):
                role, tensors = _tensors_of(it)
                for tensor in storages.tensors_in(list(tensors)):
                    roles[id(tensor)] = tensor, max(role, roles.get(id(tensor), (tensor, role))[1])
                integers.update(_addresses_in(it))
        views = Counter(id(it._base) for it, _ in roles.values())
        findings = [_Finding(it._cdata, role, views[id(it)]) for it, role in roles.values()]
    binding.call(
        "note_survey",
        (_Finding * len(findings))(*findings),
        ctypes.c_size_t(len(findings)),
        (ctypes.c_size_t * len(integers))(*integers),
        ctypes.c_size_t(len(integers)),
    )


def _tensors_of(holder: object) -> tuple[_Role, Iterable[object]]:
    kind = type(holder)
    if issubclass(kind, torch.nn.Module):
        return _Role.WEIGHT, [*vars(holder)["_parameters"].values(), *vars(holder)["_buffers"].values()]
    if issubclass(kind, Optimizer) and any(map(_is_known, kind.__mro__)):
        state = vars(holder).get("state")
        return _Role.STATE, state.values() if isinstance(state, Mapping) else ()
    if issubclass(kind, Tensor):
        return _Role.WEIGHT if issubclass(kind, torch.nn.Parameter) else _Role.TENSOR, [holder, holder._base]  # type: ignore[attr-defined]
    return _Role.TENSOR, ()


def _is_known(kind: type) -> bool:
    """Some, such as Muon, give the package itself as their module."""
    return kind is not Optimizer and f"{kind.__module__}.".startswith(_KNOWN)


def _addresses_in(holder: object) -> list[int]:
    if isinstance(holder, ctypes.c_void_p | ctypes.c_size_t):
        return [holder.value or 0]
    if issubclass(type(holder), Tensor):
        return []  # the pager sees a tensor that was made from another's memory
    return [int(holder.__cuda_array_interface__["data"][0])]  # type: ignore[attr-defined]
