"""Finds the storages whose raw address something else holds, and which a move would leave dangling.

Views do not count, since they follow their storage. An address leaves PyTorch in two ways:

    cupy.from_dlpack(tensor)    The capsule holds a C++ reference to the tensor.
    cupy.asarray(tensor)        Only the array itself shows it, by its `__cuda_array_interface__`.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.graph import get_gradient_edge

from repage._torch import objects

_CAPSULES_HOLD_VIEWS = torch.__version__ < "2.10"  # which look just like those that autograd saves


def held_elsewhere(storages: Collection[UntypedStorage], tensors: Iterable[Tensor]) -> set[UntypedStorage]:
    """`tensors` are those through which the caller reached the storages."""
    if not storages:
        return set()
    arrays = objects.cuda_array_classes()
    found = objects.instances(Tensor, torch.jit.ScriptModule, *arrays)
    # The search misses what is older than a gc.freeze(). An array of such a tensor may be hidden too, so
    # the tensor stays if any library that makes arrays is loaded.
    if all(issubclass(it, Tensor) or type(it) is type(torch.FloatTensor) for it in arrays):
        found = list({id(it): it for it in (*found, *tensors)}.values())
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
    """Graphs and DDP hold a tensor that requires gradients any number of times, and through hidden views.

    `__dlpack__` refuses to export such a tensor, and `to_dlpack` is seen only while neither holds it.
    """
    for tensor in views:
        if tensor.requires_grad and references[id(tensor)]:
            continue  # its views are part of a graph, as FSDP's are before its first step
        unknown = tensor._use_count() - 1 - references[id(tensor)]
        if unknown > 0 and not ((tensor.requires_grad or unknown == 1) and _is_in_autograd(tensor)):
            return True
    may_be_autograds = not _CAPSULES_HOLD_VIEWS and any(it.requires_grad for it in views)
    return unknown_views(storage, len(views)) > 0 and not may_be_autograds


def _is_in_autograd(tensor: Tensor) -> bool:
    """Whether a leaf has a node that accumulates its gradient. That holds it once, even after it is frozen.

    Asking for the node makes one if there was none, which shows in the count of references.
    """
    if not tensor.is_leaf:
        return True
    required, before = tensor.requires_grad, tensor._use_count()
    try:
        with torch.inference_mode(False):
            _edge = get_gradient_edge(tensor.requires_grad_())
        return tensor._use_count() == before
    except RuntimeError:  # autograd refuses some types and views
        return False
    finally:
        if tensor.requires_grad != required:
            tensor.requires_grad_(required)
