"""Training gives the same bits on Repage as on PyTorch's allocator, while pages move, spill and sleep."""

import time
from typing import Any

import torch

import repage
from repage._check.checks.support.common import (
    be_deterministic,
    in_a_fork,
    install,
    needs_host_pages,
    peak_live,
    scribble,
)
from repage._check.checks.support.rehearsal import (
    can_compare_results,
)
from repage._check.checks.support.small_model import BATCHES, Training, has_learnt

STEPS = 3 * len(BATCHES)


def _start() -> Training:
    be_deterministic()
    return Training("cuda", width=512, length=512, scale=4)


def _on_pytorch() -> tuple[dict[str, Any], int]:
    return _start().steps(STEPS).result(), peak_live()


def _compare(result: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    if can_compare_results():
        assert has_learnt(expected), expected
        assert result == expected, (result, expected)
    return repage.stats()


def on_a_tight_card() -> dict[str, Any]:
    expected, peak = in_a_fork(_on_pytorch)
    install(limit=1.05 * peak)
    stats = _compare(_start().steps(STEPS).result(), expected)
    assert stats["moved_pages"] > 0 and stats["peak_held_bytes"] <= 1.05 * peak, stats
    return stats


def with_spill() -> dict[str, Any]:
    needs_host_pages()
    expected, peak = in_a_fork(_on_pytorch)
    install(limit=0.7 * peak, settings="spill:16GiB")
    stats = _compare(_start().steps(STEPS).result(), expected)
    assert stats["peak_spilled_bytes"] > 0.25 * peak and stats["peak_held_bytes"] <= 0.7 * peak, stats
    return stats


def with_a_sleep_in_the_middle() -> dict[str, Any]:
    expected, peak = in_a_fork(_on_pytorch)
    install(limit=1.1 * peak)
    with repage.region("training"):
        training = _start().steps(STEPS // 2)
    repage.sleep("training")
    stats = repage.stats()
    assert stats["sleeping_bytes"] >= 3 * sum(it.nbytes for it in training.model.parameters()), stats
    scribble(0.9 * (1.1 * peak - stats["held_bytes"]))
    repage.wake("training")
    return _compare(training.steps(STEPS - STEPS // 2).result(), expected)


def _timed_on_repage(limit: float | None) -> dict[str, Any]:
    install(limit, "spill:16GiB")
    training = _start().steps(len(BATCHES))
    torch.cuda.synchronize()
    start = time.perf_counter()
    training.steps(len(BATCHES))
    torch.cuda.synchronize()
    return {"step_ms": (time.perf_counter() - start) * 1000 / len(BATCHES), **repage.stats()}


def slowdown_of_spill() -> dict[str, Any]:
    """The mean step, over batches of all sizes, as the card shrinks below the largest one's needs."""
    needs_host_pages()
    roomy, rows = in_a_fork(_timed_on_repage, None), []
    assert roomy["peak_spilled_bytes"] == 0
    for share in (0.95, 0.85, 0.7, 0.5):
        run = in_a_fork(_timed_on_repage, share * roomy["peak_live_bytes"])
        assert run["peak_spilled_bytes"] > 0
        figures = {key: run[key] for key in ("step_ms", "peak_spilled_bytes")}
        rows.append({"card_over_peak_live": share, "slowdown": run["step_ms"] / roomy["step_ms"], **figures})
    return {"peak_live_bytes": roomy["peak_live_bytes"], "step_ms": roomy["step_ms"], "smaller_cards": rows}
