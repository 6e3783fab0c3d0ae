"""The model's predictions for validation.py, where they are not of a whole program."""

import functools
import json
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import repage
from repage import _simulator
from repage_bench.paging import model, recording

_PLAIN_SPILL = Path(__file__).with_name("plain_spill.json.xz")


def plain_spill() -> dict[str, float]:
    """The step's milliseconds on each card of the recording."""
    runs = json.loads(lzma.decompress(_PLAIN_SPILL.read_bytes()))
    return {card: recording.replay(run["entries"]) / run["steps"] for card, run in runs.items()}


def kernels() -> dict[str, float]:
    """Each kernel's milliseconds with one operand on host pages."""
    repage.install()
    return {name: _with_on_the_host(operand, kernel) for name, operand, kernel in _kernels()}


def _with_on_the_host(operand: torch.Tensor, kernel: Callable[[], Any]) -> float:
    kernel()
    repage.offload(operand)
    start = _simulator.clock().host_us
    with model.Model():
        kernel()
    torch.cuda.synchronize()
    elapsed_us = _simulator.clock().host_us - start
    repage.reload(operand)
    return elapsed_us / 1000


def _kernels() -> Iterator[tuple[str, torch.Tensor, Callable[[], Any]]]:
    tensor = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weight = tensor(14336, 4096)
    for rows in (1, 32, 512, 8192):
        x = tensor(rows, 4096)
        yield f"product of {rows} rows: weight", weight, functools.partial(functional.linear, x, weight)
    out = tensor(8192, 14336)
    yield "product of 8192 rows: input", x, lambda: functional.linear(x, weight)
    yield "product of 8192 rows: output", out, lambda: torch.mm(x, weight.T, out=out)
    yield "silu: input", out, lambda: functional.silu(out)
    yield "softmax: input", out, lambda: out.softmax(-1)
    q, k, v = (tensor(1, 32, 8192, 128) for _ in range(3))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        yield (
            "flash attention: keys",
            k,
            lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        )
    table, values = tensor(1 << 20, 128), tensor(1 << 20, 128)
    indices = torch.randint(1 << 20, (1 << 20,), device="cuda")
    yield "index_select: table", table, lambda: table.index_select(0, indices)
    yield "index_add: table", table, lambda: table.index_add_(0, indices, values)


ALL = {"kernels": kernels, "plain_spill": plain_spill}
