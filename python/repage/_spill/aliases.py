"""Finds the storages whose raw address something else holds, and which a move would leave dangling.

Views do not count, since they follow their storage. An address leaves PyTorch in two ways:

    cupy.from_dlpack(tensor)    The capsule holds a C++ reference to the tensor.
    cupy.asarray(tensor)        Only the array itself shows it, by its `__cuda_array_interface__`.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import torch
from torch import Tensor, UntypedStorage

from repage._torch import objects


def held_elsewhere(storages: Collection[UntypedStorage]) -> set[UntypedStorage]:
    if not storages:
        return set()
    arrays = [it for it in objects.subclasses(object) if "__cuda_array_interface__" in vars(it)]
    found = objects.instances(Tensor, torch.jit.ScriptModule, *arrays)
    views: defaultdict[UntypedStorage, dict[int, Tensor]] = defaultdict(dict)
    references: Counter[int] = Counter()  # that PyTorch itself holds, by id() of the tensor
    addresses = []
    with torch._C.DisableTorchFunction():
        for it in found:
            # Any library's object may be among these, half made or with no memory behind it.
            with suppress(Exception):
                if not issubclass(type(it), Tensor | torch.jit.ScriptModule):
                    addresses.append(int(it.__cuda_array_interface__["data"][0]))
                    continue
                for held in _tensors_held_by(it):
                    references[id(held)] += 1
                    views[held.untyped_storage()][id(held)] = held
                if isinstance(it, Tensor) and it.is_cuda:
                    views[it.untyped_storage()][id(it)] = it
                    if not it.untyped_storage().resizable():  # it was made from another's memory
                        addresses.append(it.data_ptr())
        addresses.sort()
        return {
            storage
            for storage in storages
            if _lies_in(storage, addresses)
            or _has_unknown_holder(storage, views[storage].values(), references)
        }


def unknown_views(storage: UntypedStorage, known: int) -> int:
    return torch._C._storage_Use_Count(storage._cdata) - known - 1  # one user is `storage` itself


def _tensors_held_by(holder: Tensor | torch.jit.ScriptModule) -> Iterator[Tensor]:
    if isinstance(holder, torch.jit.ScriptModule):
        yield from holder.parameters(recurse=False)
        yield from holder.buffers(recurse=False)
    elif holder.is_cuda:
        if holder._base is not None:
            yield holder._base
        if holder.is_leaf and holder.grad is not None and holder.grad.layout == torch.strided:
            yield holder.grad


def _lies_in(storage: UntypedStorage, addresses: list[int]) -> bool:
    start = storage.data_ptr()
    return bisect.bisect_left(addresses, start) != bisect.bisect_left(addresses, start + storage.nbytes())


def _has_unknown_holder(storage: UntypedStorage, views: Collection[Tensor], references: Counter[int]) -> bool:
    """Autograd and DDP hold tensors that require gradients, which `__dlpack__` refuses to export."""
    if any(it._use_count() > 1 + references[id(it)] for it in views if not it.requires_grad):
        return True
    return unknown_views(storage, len(views)) > 0 and not any(it.requires_grad for it in views)
