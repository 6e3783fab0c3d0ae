"""One run of a program, as the worker is asked for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from repage_bench.replay import Figures

WARM_UP = 4  # steps in which kernels load, the optimizer makes its state, and the pager learns


@dataclass(frozen=True)
class Run:
    program: str
    modelled: bool
    steps: int | None = WARM_UP + 6  # None: until the program ends
    warm_up: int = WARM_UP
    seed: int = 1
    settings: str | None = None  # Repage's, or None for PyTorch's allocator
    card: int | None = None
    method: str = ""  # a peer or a trial, by its name in worker.py
    method_arguments: Sequence[float] = ()
    seconds: float = 0  # after which it is stopped; 0 is never


Runner = Callable[[Run], Figures]
