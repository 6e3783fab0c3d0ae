"""What an operator of PyTorch costs an H100, from its name and operands alone. It needs no torch.

The rates are fitted to the measurements in validation.py. The bus's own are in the simulator.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

# In a microsecond. The products' are by the size of an element: float32 does not use the tensor cores.
_BYTES = 2.7e6
_IRREGULAR_ELEMENTS = 4e5  # of a kernel that converts or follows strides, and so cannot load vectors
_PRODUCT_OPERATIONS = {1: 1300e6, 2: 660e6, 4: 48e6, 8: 55e6}
_FLASH_OPERATIONS = 320e6
_ATTENTION_OPERATIONS = {2: 170e6, 4: 35e6}
_LAUNCH_US = 2.0  # on the device

# The host's time in Python, the dispatcher and autograd.
_OPERATOR_US = 2.0
_OPERATOR_WITH_KERNELS_US = 13.0

# The card's cache does not keep what is on the host, so each tile of a result fetches its operands again.
_TILE = (235, 310)  # rows and columns that one fetch serves, on the tensor cores
_FLOAT32_TILE = (64, 64)
_QUERIES_A_FETCH = 128
_ATOMIC_PASSES = 5  # each way


class Operand(NamedTuple):
    shape: tuple[int, ...]
    element: int  # bytes
    size: int  # bytes, without the repeats of an expanded tensor
    on_host: int  # of those
    dense: bool = True


class Call(NamedTuple):
    """An operand that is changed in place is both read and written."""

    name: str
    launches: int
    read: tuple[Operand, ...] = ()
    written: tuple[Operand, ...] = ()
    causal: bool = False


class Cost(NamedTuple):
    host_us: float
    kernel_us: float = 0
    host_read: int = 0
    host_written: int = 0


class _Demand(NamedTuple):
    """The passes are over each operand, in order. Those left out are one."""

    compute_us: float = 0
    read_passes: tuple[float, ...] = ()
    written_passes: tuple[float, ...] = ()


def of(call: Call) -> Cost:
    """Copies and memsets launch no kernel. The simulator times those itself."""
    if not call.launches:
        return Cost(_OPERATOR_US)
    demand = _RULES.get(call.name.rstrip("_"), _streaming)(call)
    card_read, host_read = _traffic(call.read, demand.read_passes)
    card_written, host_written = _traffic(call.written, demand.written_passes)
    kernel_us = max(demand.compute_us, (card_read + card_written) / _BYTES) + _LAUNCH_US * call.launches
    return Cost(_OPERATOR_WITH_KERNELS_US, kernel_us, round(host_read), round(host_written))


def _traffic(operands: tuple[Operand, ...], passes: tuple[float, ...]) -> tuple[float, float]:
    """The bytes from the card's memory, where the cache serves all passes but one, and over the bus."""
    each = list(zip(operands, (*passes, *[1] * len(operands)), strict=False))
    return sum((it.size - it.on_host) * min(n, 1) for it, n in each), sum(it.on_host * n for it, n in each)


def _streaming(call: Call) -> _Demand:
    large = [it for it in (*call.read, *call.written) if prod(it.shape) > 1]
    if len(call.written) != 1 or not large:
        return _Demand()
    regular = all(it.dense and (it.shape, it.element) == large[0][:2] for it in large)
    return _Demand(0 if regular else prod(call.written[0].shape) / _IRREGULAR_ELEMENTS)


def _product(call: Call) -> _Demand:
    added = int("add" in call.name)  # a bias comes first
    left, right = call.read[added : added + 2]
    rows, columns = left.shape[-2], right.shape[-1]
    tile = _TILE if left.element < 4 else _FLOAT32_TILE
    passes = (*[1] * added, max(columns / tile[1], 1), max(rows / tile[0], 1))
    return _Demand(2 * prod(left.shape) * columns / _PRODUCT_OPERATIONS[min(left.element, 8)], passes)


def _attention(call: Call) -> _Demand:
    backward = int(call.name.endswith("backward"))  # the result's gradient comes first
    query, key = call.read[backward : backward + 2]
    share = 0.5 if call.causal else 1
    operations = 4 * prod(query.shape) * key.shape[-2] * share
    rate = _ATTENTION_OPERATIONS[query.element] if "efficient" in call.name else _FLASH_OPERATIONS
    if backward:  # it holds a tile of keys, and runs through the queries
        fetches = max(key.shape[-2] * share / _QUERIES_A_FETCH, 1)
        return _Demand(2.5 * operations / rate, (fetches, fetches))
    fetches = max(query.shape[-2] * share / _QUERIES_A_FETCH, 1) * query.shape[-3] / key.shape[-3]
    return _Demand(operations / rate, (1, fetches, fetches))


def _gather(call: Call) -> _Demand:
    """Reads as much of the table as it writes."""
    return _Demand(0, (call.written[0].size / max(call.read[0].size, 1),))


def _gather_rows(call: Call) -> _Demand:
    table, indices = call.read[:2]
    return _Demand(0, (prod(indices.shape) / max(table.shape[0], 1),))


def _accumulate(call: Call) -> _Demand:
    """Adds its last operand into a table, with atomics."""
    passes = _ATOMIC_PASSES * call.read[-1].size / max(call.read[0].size, 1)
    return _Demand(0, (passes,), (passes,))


def _pick_one_of_each_row(call: Call) -> _Demand:
    return _Demand(0, tuple(0 if len(it.shape) > 1 else 1 for it in call.read))


_ATTENTIONS = [f"_scaled_dot_product_{it}_attention" for it in ("flash", "efficient", "cudnn")]
_RULES: dict[str, Callable[[Call], _Demand]] = {
    **dict.fromkeys(
        ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation", "_int_mm", "_scaled_mm"), _product
    ),
    **{name + way: _attention for name in _ATTENTIONS for way in ("", "_backward")},
    **dict.fromkeys(("embedding", "index_select", "index", "gather"), _gather),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _gather_rows),
    **dict.fromkeys(("index_add", "scatter_add"), _accumulate),
    **dict.fromkeys(("nll_loss_forward", "nll_loss_backward"), _pick_one_of_each_row),
}
