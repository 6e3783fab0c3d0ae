"""Graphs, torch.compile and cuDNN give the same results on Repage as on PyTorch's allocator."""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import repage
from repage._check.checks.support import small_model
from repage._check.checks.support.common import MIB, be_deterministic, in_a_fork, install, peak_live, scribble
from repage._check.checks.support.rehearsal import (
    REHEARSAL,
    can_compare_results,
    instead,
)
from repage._check.forks import Skip

WIDTH, LENGTH, STEPS = 256, 256, 12


def _same_on_both(program: Callable[..., Any]) -> dict[str, Any]:
    expected = in_a_fork(program)
    install()
    result = program()
    assert torch.cuda.get_allocator_backend() == "repage"
    if can_compare_results():
        assert small_model.has_learnt(expected), expected
        assert result == expected, (result, expected)
    return repage.stats()


def _words(batch: int = 8) -> torch.Tensor:
    return torch.randint(small_model.WORDS, (batch, LENGTH), device="cuda")


def _disturb(step: int) -> None:
    """What a graph has captured must survive whatever happens between its replays."""
    scribble(200 * (1 + step % 3) * MIB)
    if step % 2:
        torch.cuda.empty_cache()


def _train_by_replay() -> dict[str, Any]:
    be_deterministic()
    model, words = small_model.create(WIDTH, "cuda"), _words()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 / WIDTH, capturable=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = small_model.loss_of(model, words)
        loss.backward()
        optimizer.step()
        return loss.detach()

    graph, side, losses = torch.cuda.CUDAGraph(), torch.cuda.Stream(), []
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        losses.append(step())
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    for number in range(STEPS):
        _disturb(number)
        words.copy_(_words())
        graph.replay()
        losses.append(loss.clone())
    return small_model.result(model, losses)


def a_captured_training_step_is_replayed() -> dict[str, Any]:
    return _same_on_both(_train_by_replay)


def _train_compiled() -> dict[str, Any]:
    """Two shapes, so that graph trees record a second branch. The simulator can load no generated kernel."""
    from torch._inductor import config, cudagraph_trees

    be_deterministic()
    config.compile_threads = 1
    config.triton.slow_path_cudagraph_asserts = True
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)).cuda()
    compiled = torch.compile(
        model, dynamic=False, **instead({"mode": "reduce-overhead"}, {"backend": "cudagraphs"})
    )
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for number in range(24):
        torch.compiler.cudagraph_mark_step_begin()
        batch = torch.randn(2048 if number % 6 < 3 else 3072, WIDTH, device="cuda")
        loss = nn.functional.mse_loss(compiled(batch), batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        _disturb(number)
    assert any(cudagraph_trees.get_manager(0).get_roots()), "no graph was recorded"
    return small_model.result(model, losses)


def torch_compile_reduces_overhead() -> dict[str, Any]:
    if not REHEARSAL and importlib.util.find_spec("triton") is None:
        raise Skip("needs triton")
    # The second run finds the kernels that the first one chose by timing, and so adds up in the same order.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        return _same_on_both(_train_compiled)


def _convolve(benchmark: bool) -> list[float]:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = benchmark, False
    torch.manual_seed(1)
    channels, side = 64, 128
    layers = [nn.Conv2d(channels, channels, size, padding="same") for size in (3, 5, 3)]
    model, found = nn.Sequential(*layers).cuda(), []
    for batch in (16, 48):
        loss = model(torch.randn(batch, channels, side, side, device="cuda")).square().mean()
        loss.backward()
        found += [loss.item(), *(layer.weight.grad.norm().item() for layer in layers)]
    return found


def cudnn_benchmarks_on_a_tight_card_without_spilling() -> dict[str, Any]:
    """It picks algorithms by timing them, so the results are close rather than equal."""
    expected, peak = in_a_fork(lambda: (_convolve(benchmark=False), peak_live()))
    install(limit=peak + 128 * MIB, settings="spill:16GiB")
    found, stats = _convolve(benchmark=True), repage.stats()
    if can_compare_results():
        assert min(expected) > 0
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=0)
    assert stats["peak_spilled_bytes"] == 0, stats
    return stats
