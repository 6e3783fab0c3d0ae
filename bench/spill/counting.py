"""Counts the bytes that kernels read and write on host pages of the simulated device."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from repage import _simulator

_NO_KERNEL = ("empty", "new_empty", "detach", "_unsafe_view", "lift_fresh", "set_", "record_stream")
_READ_LITTLE = ("embedding.", "_local_scalar_dense")
_ONLY_WRITE = ("fill_", "zero_", "_foreach_zero_")


class HostTraffic(TorchDispatchMode):
    """Each operation counts each operand once, and one that it changes in place twice."""

    bytes = 0

    def __torch_dispatch__(self, operation: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and not operation.__name__.startswith(_NO_KERNEL):
            operands = tree_leaves(list(_operands(operation, args, kwargs or {}, result)))
            self.bytes += sum(_on_host(it) for it in operands if isinstance(it, torch.Tensor) and it.is_cuda)
        return result


def _operands(operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Iterator[Any]:
    name, schema = operation.__name__, operation._schema
    if "_like" not in name and not name.startswith(_READ_LITTLE + _ONLY_WRITE):
        yield args, kwargs
    given = dict(zip((it.name for it in schema.arguments), args, strict=False)) | kwargs
    changed = [given.get(it.name) for it in schema.arguments if it.alias_info and it.alias_info.is_write]
    yield changed or result


def _on_host(tensor: torch.Tensor) -> int:
    storage, at, found = tensor.untyped_storage(), tensor.data_ptr(), 0
    end = min(at + tensor.nbytes, storage.data_ptr() + storage.nbytes())  # an expanded tensor is smaller
    while at < end:
        page = _simulator.backing(at)
        part = min(end - at, page.size - page.offset)
        found += part if page.device < 0 else 0
        at += part
    return found
