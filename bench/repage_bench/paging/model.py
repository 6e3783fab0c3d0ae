"""Tells the simulator's clock what each operator costs. The simulator itself times copies and waits."""

import functools
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from repage import _simulator
from repage_bench.paging import costs

_READS_NO_SELF = (
    "copy_",
    "fill_",
    "zero_",
    "_foreach_zero_",
    "_foreach_copy_",
    "normal_",
    "uniform_",
    "random_",
)


class Model(TorchDispatchMode):
    """While it is in force, the simulator's "timed" schedule gives the times of an H100."""

    _condition: torch.Tensor | None = None

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, form = kwargs or {}, _form(operator)
        if operator.is_view:
            self.charge(costs.Call(form.name, 0))
            return operator(*args, **kwargs)
        given = dict(zip(form.arguments, args, strict=False)) | kwargs
        read = _operands(given.get(name) for name in form.read)
        before = _simulator.clock().kernels
        result = operator(*args, **kwargs)
        launches = _simulator.clock().kernels - before
        written = _operands(map(given.get, form.written) if form.written else [result])
        self.charge(costs.Call(form.name, launches, read, written, bool(given.get("is_causal"))))
        return self._as_if_checks_pass(form.name, args, result)

    def _as_if_checks_pass(self, name: str, args: Any, result: Any) -> Any:
        """No kernel computes, so `x.all()` would read as false, and send a program down its rare path."""
        if name == "all":
            self._condition = result
        return True if name == "_local_scalar_dense" and args[0] is self._condition else result

    def charge(self, call: costs.Call) -> None:
        charge(call, torch._C._cuda_getCurrentRawStream(torch.cuda.current_device()) if call.launches else 0)


def charge(call: costs.Call, stream: int) -> None:
    cost = costs.of(call)
    if call.launches:
        _simulator.charge_kernel(stream, cost.kernel_us, cost.host_read, cost.host_written)
    _simulator.charge_host(cost.host_us)


class _Form(NamedTuple):
    name: str
    arguments: list[str]
    read: list[str]
    written: list[str]  # if none is, the results are


@functools.cache
def _form(operator: Any) -> _Form:
    name, arguments = operator.overloadpacket.__name__, operator._schema.arguments
    shape_only = name in _READS_NO_SELF or name.endswith("_like") or name.startswith("new_")
    read = [it.name for it in arguments if not it.is_out and not (shape_only and it.name == "self")]
    # A fused optimizer declares its gradients as written, which they are only under a GradScaler.
    written = [it.name for it in arguments if it.alias_info and it.alias_info.is_write and it.name != "grads"]
    return _Form(name, [it.name for it in arguments], read, written)


def _operands(values: Iterable[Any]) -> tuple[costs.Operand, ...]:
    return tuple(map(_operand, _tensors(values)))


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, torch.Tensor) and value.is_cuda and value.layout == torch.strided:
            yield value


def _operand(tensor: torch.Tensor) -> costs.Operand:
    shape, element, dense = tuple(tensor.shape), tensor.element_size(), tensor.is_contiguous()
    size = span = tensor.nbytes
    if size and not dense:
        steps = list(zip(shape, tensor.stride(), strict=True))
        size = element * prod(length for length, stride in steps if stride)
        span = element * (1 + sum((length - 1) * stride for length, stride in steps))
        dense = size == span == tensor.nbytes
    # To Repage, `data_ptr()` means that the address may be kept, and so that the tensor must not move.
    address = torch._C._data_address(tensor) + element * tensor.storage_offset()
    on_host = size * _simulator.bytes_on_host(address, span) // span if size else 0
    return costs.Operand(shape, element, size, on_host, dense)
