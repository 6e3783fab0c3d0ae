"""Finds the storages behind modules, optimizers and tensors, and moves them to or from host pages."""

import ctypes
import warnings
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor, UntypedStorage
from torch.nn.parameter import is_lazy

from repage._spill import aliases
from repage._torch import binding
from repage._units import format_bytes


def tensors_in(value: object, outer: tuple[int, ...] = ()) -> Iterator[Tensor]:
    """The plain CUDA tensors in nested containers, and inside subclasses such as DTensor."""
    if id(value) in outer:
        return
    outer += (id(value),)
    items: Iterable[object] = ()
    if isinstance(value, Mapping):
        items = list(value.values())
    elif isinstance(value, list | tuple):
        items = value
    elif isinstance(value, Tensor) and hasattr(value, "__tensor_flatten__"):
        items = [getattr(value, name) for name in value.__tensor_flatten__()[0]]
    elif isinstance(value, Tensor) and value.is_cuda and value.layout == torch.strided and not is_lazy(value):
        yield value
    for item in items:
        yield from tensors_in(item, outer)


def host_bytes(storage: UntypedStorage) -> int | None:
    """How much of it is on the host, or None if it must stay where it is."""
    found = ctypes.c_int64()
    binding.call("host_bytes", ctypes.c_void_p(storage._cdata), ctypes.byref(found))
    return None if found.value < 0 else found.value


def move(storages: list[UntypedStorage], to_host: bool) -> int:
    """Moves as many as there is room for, and returns the bytes that changed sides."""
    moved = ctypes.c_size_t()
    binding.call("move", *_as_array(storages), to_host, ctypes.byref(moved))
    return moved.value


def move_on_request(objects: Iterable[object], to_host: bool) -> int:
    """repage.offload() and repage.reload()."""
    name = "repage.offload()" if to_host else "repage.reload()"
    tensors = list(tensors_in(list(_unpacked(objects))))
    storages = [it for it in dict.fromkeys(it.untyped_storage() for it in tensors) if it.nbytes()]
    if storages and (binding.newest_graph() < 0 or torch.cuda.is_current_stream_capturing()):
        _warn(f"{name} moved nothing: a CUDA graph is being captured, or a MemPool is in use.")
        return 0
    _keep_the_pager_off(storages, for_good=True)
    away = {it: _bytes_to_move(it, to_host) for it in storages}
    fixed = {it for it in storages if away[it] is None}
    fixed |= aliases.held_elsewhere([it for it in storages if away[it]], tensors)
    movable = [it for it in storages if it not in fixed]
    moved = move(movable, to_host)
    left = sum(_bytes_to_move(it, to_host) or 0 for it in movable)
    _keep_the_pager_off(list(fixed) if to_host else storages, for_good=False)
    if fixed:
        _warn(
            f"{name} left {format_bytes(sum(it.nbytes() for it in fixed))} alone. Tensors do not move if a "
            "CUDA graph or MemPool that still exists is younger than they are, or if they are shared with "
            "another library or process, asleep, in plain memory or a private pool, on an external stream, "
            "or have had record_stream() called."
        )
    if left and to_host:
        _warn(f"{name} left {format_bytes(left)} on the GPU: no more host pages are allowed or to be had.")
    elif left:
        _warn(f"{name} left {format_bytes(left)} on the host: the GPU has no room for more.")
    return moved


def _as_array(storages: list[UntypedStorage]) -> tuple[object, ctypes.c_size_t]:
    return (ctypes.c_void_p * len(storages))(*(it._cdata for it in storages)), ctypes.c_size_t(len(storages))


def _keep_the_pager_off(storages: list[UntypedStorage], for_good: bool) -> None:
    """It forgets them. With `for_good`, it does not move them until this is called again without."""
    binding.call("leave_alone", *_as_array(storages), for_good)


def _bytes_to_move(storage: UntypedStorage, to_host: bool) -> int | None:
    on_host = host_bytes(storage)
    return storage.nbytes() - on_host if to_host and on_host is not None else on_host


def _unpacked(objects: Iterable[object], strict: bool = True) -> Iterator[object]:
    """A mapping, such as a `state_dict()`, may also hold values of other kinds."""
    for it in objects:
        if isinstance(it, torch.nn.Module):
            yield [[(weight, weight.grad) for weight in it.parameters()], list(it.buffers())]
        elif isinstance(it, torch.optim.Optimizer):
            yield it.state
        elif isinstance(it, Tensor):
            yield it
        elif isinstance(it, Mapping):
            yield from _unpacked(it.values(), strict=False)
        elif isinstance(it, Iterable if strict else list | tuple | set) and not isinstance(it, str | bytes):
            yield from _unpacked(it, strict)
        elif strict:
            raise TypeError(f"Only modules, optimizers, tensors and collections of them move, not {it!r}.")


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
