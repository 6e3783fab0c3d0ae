"""The out-of-memory error advises what fits the memory's holders, and nothing that is already in force."""

import gc
import re
import traceback

import torch
from common import MIB, block
from pytest import raises
from torch.utils.checkpoint import CheckpointFunction, checkpoint

import repage
from repage._diagnose import paging_cost

CHECKPOINTING, NO_GRAD = "try activation checkpointing", "torch.no_grad()"


class _Layers(torch.nn.Module):
    """Each layer saves one result of its input's size."""

    def __init__(self, call=lambda layer, value: layer(value)):
        super().__init__()
        self.scale, self.call = torch.nn.Parameter(torch.empty(1, device="cuda")), call

    def forward(self, value):
        value = value + self.scale
        for _ in range(200):
            value = self.call(torch.exp, value)
        return value


def _shown(function, *arguments):
    with raises(torch.OutOfMemoryError) as caught:
        function(*arguments)
    return "".join(traceback.format_exception(caught.value)).partition("CUDA out of memory")[2]


def _too_deep(model):
    return _shown(model, torch.empty(16 * MIB, device="cuda"))


def _saved_share(shown):
    return int(re.search(r"(\d+)%  activations saved", shown)[1])


def saved_activations_call_for_checkpointing_and_in_eval_mode_for_no_grad():
    repage.install()
    model = _Layers()
    model.scale.grad = torch.empty_like(model.scale)
    shown = _too_deep(model)
    assert _saved_share(shown) > 80 and CHECKPOINTING in shown and NO_GRAD not in shown
    gc.collect()
    shown = _too_deep(model.eval())
    assert shown.index(NO_GRAD) < shown.index(CHECKPOINTING)


def checkpointing_is_not_advised_where_it_is_on():
    repage.install()
    shown = _too_deep(_Layers(lambda layer, value: CheckpointFunction.apply(layer, False, value)))
    assert "already on" in shown and CHECKPOINTING not in shown


def nor_where_the_error_comes_after_the_checkpointed_layers():
    repage.install()

    def step():
        value = torch.empty(16 * MIB, device="cuda", requires_grad=True) * 2
        for _ in range(5):
            value = checkpoint(torch.sin, value, use_reentrant=False).exp()
        block(2048 * MIB)

    shown = _shown(step)
    assert "already on" in shown and CHECKPOINTING not in shown


def a_model_that_fills_the_card_is_told_what_a_smaller_batch_can_gain():
    repage.install()
    _weights, _batch = torch.nn.Parameter(torch.empty(240 * MIB, device="cuda")), block(10 * MIB)
    assert "A smaller batch frees at most 10.00 MiB" in _shown(block, 100 * MIB)
    assert _shown(block, 900 * MIB).endswith("other tensors\n")  # this request may be the batch


def other_tensors_that_fill_the_card_suggest_a_leak():
    repage.install()
    _outputs = [block(100 * MIB) for _ in range(10)]
    shown = _shown(block, 100 * MIB)
    assert "If the rest grows" in shown and CHECKPOINTING not in shown


def spill_comes_with_its_cost_unless_it_is_on():
    repage.install()
    assert paging_cost.describe() in _shown(block, 2048 * MIB)
    repage.configure("spill:64MiB")
    shown = _shown(block, 2048 * MIB)
    assert "spill:auto" not in shown and paging_cost.describe() not in shown


def the_search_runs_no_hook_and_passes_over_a_graph_that_was_freed():
    repage.install()

    def step():
        weight = torch.empty(MIB, device="cuda", requires_grad=True)
        spent = weight.exp().sum()
        spent.backward()
        with torch.autograd.graph.saved_tensors_hooks(lambda it: it.detach(), lambda _: 1 / 0):
            _kept = {"outputs": [weight.exp().sum()]}
        block(2048 * MIB)

    assert re.search(r" 4\.00 MiB +\d+%  activations saved", _shown(step))
