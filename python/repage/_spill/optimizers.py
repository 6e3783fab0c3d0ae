"""While spill is on, keeps as much optimizer state on the host as it takes for nothing hotter to spill.

State moves only at the end of its own optimizer's step(). The step writes the state, so a correct program
already keeps its other readers away at that moment.
"""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, UntypedStorage
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from repage._spill import aliases, storages
from repage._spill.balance import Balance, choose
from repage._torch import binding

# Optimizers from these modules reach their state through tensors. Others may keep its raw addresses.
_KNOWN = ("torch.optim.", "transformers.optimization.")
_COUNTER_BYTES = 8  # a count of steps, whose move would free nothing


class _Period(ctypes.Structure):
    _fields_: ClassVar = [
        (name, ctypes.c_size_t) for name in ("capacity", "least_spilled", "rise", "spilled", "spare")
    ]


@dataclass
class _Watched:
    thread: int = field(default_factory=threading.get_ident)
    had_state: bool = False  # when its latest step began
    stays: bool = False  # it has stepped on several threads, or in a capture


_lock = threading.RLock()
_watched: dict[int, _Watched] = {}  # by id(), since a subclass may define equality
_stepped: set[int] = set()  # in this round. A period ends when one of them steps again, or makes its state
_balances: defaultdict[int, Balance] = defaultdict(Balance)
_aliased: "weakref.WeakSet[UntypedStorage]" = weakref.WeakSet()  # kept, since finding that out is slow
_hooks: list[RemovableHandle] = []
_bans = 0


def watch() -> None:
    with _lock:
        if not _hooks:
            _hooks.append(register_optimizer_step_pre_hook(_before_step))
            _hooks.append(register_optimizer_step_post_hook(_after_step))


def unwatch() -> None:
    with _lock:
        while _hooks:
            _hooks.pop().remove()


@contextmanager
def no_spill() -> Iterator[None]:
    _ban(True)
    try:
        yield
    finally:
        _ban(False)


def _ban(on: bool) -> None:
    global _bans
    with _lock:
        binding.call("ban_spill", on)
        _bans += 1 if on else -1


def _is_watched(optimizer: Optimizer) -> bool:
    """A compiled step is left as it is: these hooks would break its graph."""
    return (
        not torch.compiler.is_compiling()
        and torch.cuda.is_initialized()
        and any(_is_known(it) for it in type(optimizer).__mro__)
        and isinstance(getattr(optimizer, "state", None), Mapping)  # a wrapper may have none of its own
    )


def _is_known(kind: type) -> bool:
    """Some, such as Muon, give the package itself as their module."""
    return kind is not Optimizer and f"{kind.__module__}.".startswith(_KNOWN)


def _before_step(optimizer: Optimizer, *_: object) -> None:
    if not _is_watched(optimizer):
        return
    with _lock:
        if (watched := _watched.get(id(optimizer))) is None:
            watched = _watched[id(optimizer)] = _Watched()
            weakref.finalize(optimizer, _watched.pop, id(optimizer))
        watched.had_state = bool(optimizer.state)
        if watched.thread != threading.get_ident() or torch.cuda.is_current_stream_capturing():
            watched.stays = True


def _after_step(optimizer: Optimizer, *_: object) -> None:
    if not _is_watched(optimizer):
        return
    with _lock:
        watched = _watched.get(id(optimizer))
        if _bans or binding.newest_graph() < 0 or watched is None or torch.cuda.is_current_stream_capturing():
            return
        made_state = bool(optimizer.state) and not watched.had_state
        if id(optimizer) in _stepped:
            _stepped.clear()
        if made_state or not _stepped:
            for device in range(torch.cuda.device_count()):
                if (period := _end_period(device)).capacity:
                    _balances[device].note_step(period, made_state)
        _stepped.add(id(optimizer))
        if not watched.stays and binding.spill_is_on():
            for device, balance in _balances.items():
                if balance.owed:
                    _settle(optimizer, device, balance)


def _end_period(device: int) -> _Period:
    period = _Period()
    binding.call("end_period", device, ctypes.byref(period))
    return period


def _settle(optimizer: Optimizer, device: int, balance: Balance) -> None:
    try:
        state = _movable_state(optimizer, device)
    except Exception:
        return  # state can hold any object, whose own code may fail; that must not fail the step
    sizes = [storage.nbytes() for storage in state]
    target = sum(state.values()) + balance.owed
    chosen = choose([size for size in sizes if size > _COUNTER_BYTES], target)
    leaving = [it for index, it in enumerate(state) if index in chosen and state[it] < sizes[index]]
    returning = [it for index, it in enumerate(state) if index not in chosen and state[it]]
    if not leaving and not returning:
        return
    if aliased := aliases.held_elsewhere(leaving + returning, storages.tensors_in(optimizer.state)):
        _aliased.update(aliased)
        _settle(optimizer, device, balance)
        return
    balance.note_moves(_exchange({it: it.nbytes() - state[it] for it in leaving}, returning, balance.owed))
    _end_period(device)  # these moves are no part of the next step
    _stepped.intersection_update({id(optimizer)})


def _exchange(leaving: dict[UntypedStorage, int], returning: list[UntypedStorage], owed: int) -> int:
    """Returns the net bytes sent. The two directions take turns, so that the host never holds both sets."""
    sent, host_is_full = 0, False
    for storage, size in leaving.items():
        while returning and sent + size > max(owed, 0) and not host_is_full:
            if not (home := storages.move(returning[-1:], to_host=False)):
                break
            sent -= home
            returning.pop()
        moved = storages.move([storage], to_host=True)
        sent += moved
        host_is_full |= not moved
    if host_is_full and owed > 0:
        return sent  # what is there already has to stay
    return sent - storages.move(returning, to_host=False)


def _movable_state(optimizer: Optimizer, device: int) -> dict[UntypedStorage, int]:
    """The state that may move, with its bytes on the host. That which should leave first comes first.

    Large tensors free whole pages. Unless the step is fused, the first entry of a parameter's state goes
    before the others: Adam's kernels pass over `exp_avg` three times, and over `exp_avg_sq` five.
    """
    views: defaultdict[UntypedStorage, list[Tensor]] = defaultdict(list)
    rank = {}
    fused = optimizer.defaults.get("fused")
    weights = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    for entries in optimizer.state.values():
        for place, tensor in enumerate(storages.tensors_in(entries)):
            if tensor.device.index == device and id(tensor) not in weights:
                storage = tensor.untyped_storage()
                views[storage].append(tensor)
                rank[storage] = (storage.nbytes() <= _COUNTER_BYTES, 0 if fused else place, -storage.nbytes())
    state = {}
    for storage in sorted(views, key=rank.__getitem__):
        on_host = storages.host_bytes(storage)
        stays = on_host is None or storage in storages.offloaded or storage in _aliased
        if not stays and _only_users(views[storage], storage):
            state[storage] = on_host or 0
    return state


def _only_users(tensors: list[Tensor], storage: UntypedStorage) -> bool:
    """Any other reference may be DLPack's, or an extension's, and stand for a raw address."""
    known = {id(it) for tensor in tensors for it in (tensor, tensor._base) if it is not None}
    return aliases.unknown_views(storage, len(known)) == 0 and all(
        tensor._use_count() == 1 for tensor in tensors
    )
