"""A job on half of its peak gives the same bits under the pager as with room on PyTorch's allocator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import repage
from repage._check.checks.support.common import (
    MIB,
    be_deterministic,
    in_a_fork,
    install,
    needs_host_pages,
    outlasts_a_kernel,
    peak_live,
)
from repage._check.checks.support.rehearsal import can_compare_results, instead
from repage._check.checks.support.small_model import WORDS, Block, loss_of, result
from repage._check.checks.support.tensors import block

WIDTH, LAYERS = 1024, 12
STEPS = 8

Job = Callable[[], dict[str, Any]]


def _model(trained: str) -> nn.Sequential:
    """The weights with `trained` in their names are trained."""
    be_deterministic()
    torch.manual_seed(1)
    with torch.device("cuda"):
        blocks = (Block(WIDTH) for _ in range(LAYERS))
        model = nn.Sequential(
            nn.Embedding(WORDS, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)
        )
    for name, weight in model.named_parameters():
        weight.requires_grad = trained in name
    return model


def _words(texts: int, length: int = 512) -> torch.Tensor:
    return torch.randint(WORDS, (texts, length), device="cuda")


def _train(model: nn.Module, loss: Callable[[int], torch.Tensor], fused: bool = False) -> dict[str, Any]:
    """The losses are read at the end, so that the host runs ahead of the GPU."""
    optimizer = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad], lr=1e-4, fused=fused)
    losses = []
    for step in range(STEPS):
        losses.append(loss(step))
        losses[-1].backward()
        losses[-1] = losses[-1].detach()
        optimizer.step()
        optimizer.zero_grad()
    return result(model, losses)


def _compare(job: Job, least_planned: int = 1) -> dict[str, Any]:
    needs_host_pages()
    expected, peak = in_a_fork(lambda: (job(), peak_live()))
    install(peak / 2, "spill:16GiB")
    found, figures = job(), repage.paging_stats()
    if can_compare_results():
        losses = list(map(float.fromhex, expected["losses"]))
        assert all(0 < it < 100 for it in losses) and len(set(losses)) > 1, expected  # no zeros or NaNs
        assert found == expected, (found, expected)
    assert figures["plans"] >= least_planned and repage.stats()["peak_spilled_bytes"] > peak / 4, figures
    return figures


def of_weights_in_inference() -> dict[str, Any]:
    """One weight is changed between passes, in a way that no version counter shows."""

    @torch.inference_mode()
    def job() -> dict[str, Any]:
        model, losses = _model(trained="nothing").eval(), []
        for step in range(STEPS):
            losses.append(loss_of(model, _words(4)))
            model[1 + step].qkv.weight.data.mul_(0.5)
        return result(model, losses)

    return _compare(job)


def of_activations_of_varying_length() -> dict[str, Any]:
    def job() -> dict[str, Any]:
        model = _model(trained="norm")
        return _train(model, lambda step: loss_of(model, _words(8, 512 - 96 * (step % 3))))

    return _compare(job)


def of_state_with_autocast_and_checkpointing() -> dict[str, Any]:
    def job() -> dict[str, Any]:
        model = _model(trained="")

        def in_pieces(x: torch.Tensor) -> torch.Tensor:
            for start in range(0, len(model), 3):
                x = checkpoint(model[start : start + 3], x, use_reentrant=False)
            return x

        return _train(
            model, torch.autocast("cuda", torch.bfloat16)(lambda _: loss_of(in_pieces, _words(8))), fused=True
        )

    return _compare(job)


def beside_a_graph_and_a_second_stream() -> dict[str, Any]:
    """In the middle of the run, one layer is captured and another is read on a stream of its own."""

    @torch.no_grad()
    def job() -> dict[str, Any]:
        model, side, graph = _model(trained="nothing").eval(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        losses = [loss_of(model, _words(4)) for _ in range(STEPS // 2)]
        x = torch.ones(64, WIDTH, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        losses.append(loss_of(model, _words(4)))
        with torch.cuda.stream(side):
            losses += [it.qkv(x).abs().mean() for it in model[2:LAYERS:4]]
        with torch.cuda.graph(graph, stream=side):
            captured = model[3].qkv(x).abs().mean()
        for _ in range(2):
            losses.append(loss_of(model, _words(4)))
            graph.replay()
            losses.append(captured.clone())
        return result(model, losses)

    return _compare(job)


def under_torch_compile() -> dict[str, Any]:
    """Compiled kernels take their operands' addresses, so fewer tensors can move."""

    def job() -> dict[str, Any]:
        model = _model(trained="norm")
        for layer in model[1 : 1 + LAYERS]:
            layer.compile(backend=instead("inductor", "aot_eager"))
        return _train(model, lambda _: loss_of(model, _words(8)))

    return _compare(job, least_planned=0)


def copies_go_on_beside_a_kernel() -> dict[str, Any]:
    """A copy between host pages and the card waits for no other stream, or nothing could hide it."""
    needs_host_pages()
    install()
    on_card, on_host, busy = block(256 * MIB), block(256 * MIB), torch.cuda.Stream()
    assert repage.offload(on_host) == on_host.nbytes
    speeds = {}

    def copy_both_ways() -> None:
        for name, (to, source) in {"to_card": (on_card, on_host), "to_host": (on_host, on_card)}.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            to.copy_(source)
            end.record()
            end.synchronize()
            speeds[f"{name}_gb_per_second"] = to.nbytes / start.elapsed_time(end) / 1e6

    assert not outlasts_a_kernel(copy_both_ways, busy)
    return speeds
