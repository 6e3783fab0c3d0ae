"""A trial of copies ahead of need, whose times on an H100 the model must predict.

It shows what the bus allows, and is not a safe design: it is told how much to move, and knows the model.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from repage_bench import programs
from repage_bench.devices import GIB, MIB

_FOR_THE_LOSS = 3 * GIB
_LAYERS_ON_THE_CARD = 3


def activations(program: str, seed: int, share: float) -> programs.Steps:
    """Saved activations leave, so that the peak falls to about this share of the first step's."""
    models: list[Any] = []

    def prepare(model: Any) -> Any:
        models.append(model)
        return model

    steps = programs.start(program, seed, prepare=prepare)
    first = next(steps)
    peak = torch.cuda.max_memory_allocated()
    hooks = _Activations(
        models[0], int((1 - share) * peak) + _FOR_THE_LOSS, int(share * peak) - _FOR_THE_LOSS
    )
    yield first
    while True:
        with torch.autograd.graph.saved_tensors_hooks(hooks.pack, hooks.unpack):
            loss = next(steps)
        hooks.reset()
        yield loss


def weights(program: str, seed: int, count: int) -> programs.Steps:
    """So many layers' frozen weights leave."""

    def prepare(model: Any) -> Any:
        order = list(range(len(model.model.layers)))
        _Weights(model.model.layers, count, order + order[::-1] if model.is_gradient_checkpointing else order)
        return model

    return programs.start(program, seed, prepare=prepare)


@dataclass
class _Saved:
    device: Any
    host: torch.Tensor
    event: Any = None


def _live() -> int:
    return torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]


class _Activations:
    """Copies the first `amount` bytes that autograd saves, and drops each once live bytes reach `limit`."""

    def __init__(self, model: Any, amount: int, limit: int) -> None:
        self.arena, self.limit = torch.empty(amount, dtype=torch.uint8, pin_memory=True), limit
        self.weights = {it.untyped_storage().data_ptr() for it in model.parameters()}
        self.out, self.back, self.main = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.current_stream()
        self.reset()

    def reset(self) -> None:
        self.used = 0
        self.leaving: list[_Saved] = []
        self.away: list[_Saved] = []
        self.known: dict[int, _Saved] = {}

    def pack(self, tensor: torch.Tensor) -> Any:
        storage = tensor.untyped_storage()
        size, address = storage.nbytes(), storage.data_ptr()
        if size <= 4 * MIB:
            return tensor
        self._drop()
        if address not in self.known:
            if address in self.weights or self.used + size > len(self.arena):
                return tensor
            self.known[address] = self._send(storage)
        return self.known[address], tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()

    def unpack(self, packed: Any) -> torch.Tensor:
        if self.leaving:  # what the forward pass did not have to drop
            self.main.wait_stream(self.out)
            self.leaving, self.known = [], {}
        if self.away and (not torch.is_tensor(packed) or packed.nbytes > 16 * MIB):
            room = self.limit - _live()
            while self.away and room > len(self.away[-1].host):
                room -= self._fetch()
        if torch.is_tensor(packed):
            return packed
        saved, dtype, *view = packed
        while saved.device is None:
            self._fetch()
        self.main.wait_event(saved.event)
        return torch.empty(0, dtype=dtype, device="cuda").set_(saved.device.untyped_storage(), *view)

    def _send(self, storage: Any) -> _Saved:
        whole = torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage)
        saved = _Saved(whole, self.arena[self.used : self.used + len(whole)])
        self.used += len(whole)
        self._copy(self.out, saved, saved.host, saved.device)
        self.leaving.append(saved)
        return saved

    def _drop(self) -> None:
        over = _live() - self.limit if self.leaving else 0
        while self.leaving and over > 0:
            saved = self.leaving.pop(0)
            self.main.wait_event(saved.event)
            del self.known[saved.device.data_ptr()]
            saved.device, over = None, over - len(saved.host)
            self.away.append(saved)

    def _fetch(self) -> int:
        saved = self.away.pop()
        saved.device = torch.empty_like(saved.host, device="cuda", pin_memory=False)
        self._copy(self.back, saved, saved.device, saved.host)
        return len(saved.host)

    def _copy(self, stream: Any, saved: _Saved, to: torch.Tensor, source: torch.Tensor) -> None:
        stream.wait_stream(self.main)
        with torch.cuda.stream(stream):
            to.copy_(source, non_blocking=True)
        saved.event = stream.record_event()


class _Weights:
    """Keeps `count` layers' frozen weights on the host, and copies each in while the two before it run."""

    def __init__(self, layers: Any, count: int, order: list[int]) -> None:
        self.order, self.position = order, 0
        self.copies = {
            index: [
                (it, torch.empty_like(it, device="cpu", pin_memory=True).copy_(it.detach()))
                for it in layers[index].parameters()
                if it.nbytes > MIB
            ]
            for index in (round(i * len(layers) / count) for i in range(count))
        }
        self.side, self.main = torch.cuda.Stream(), torch.cuda.current_stream()
        self.arrivals: dict[int, Any] = dict.fromkeys(self.copies)
        for index, layer in enumerate(layers):
            layer.input_layernorm.register_forward_pre_hook(functools.partial(self._before, index))

    def _before(self, index: int, *_: object) -> None:
        assert self.order[self.position] == index
        coming = dict.fromkeys(it for it in self.order[self.position :] + self.order if it in self.copies)
        ahead = list(coming)[:_LAYERS_ON_THE_CARD]
        self.position = (self.position + 1) % len(self.order)
        for layer in set(self.arrivals) - set(ahead):
            del self.arrivals[layer]
            for weight, _copy in self.copies[layer]:
                weight.untyped_storage().resize_(0)
        for layer in ahead:
            if layer not in self.arrivals:
                self._fetch(layer)
        if self.arrivals.get(index):
            self.main.wait_event(self.arrivals[index])

    def _fetch(self, layer: int) -> None:
        for weight, _ in self.copies[layer]:
            weight.untyped_storage().resize_(weight.nbytes)
        self.side.wait_stream(self.main)
        with torch.cuda.stream(self.side):
            for weight, copy in self.copies[layer]:
                weight.data.copy_(copy, non_blocking=True)
        self.arrivals[layer] = self.side.record_event()
