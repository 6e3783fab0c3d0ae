"""Loads the compiled adapter and calls its C functions (torch_plugin/adapter.cpp).

Most of them need Repage to be installed, which is for the caller to know.
"""

import ctypes
import functools

from repage import _build


@functools.cache
def _library() -> ctypes.CDLL:
    import torch  # noqa: F401 (it loads the CUDA libraries that the adapter needs)

    library = ctypes.CDLL(str(_build.adapter()))
    library.repage_adapter_error.restype = ctypes.c_char_p
    return library


def call(function: str, *arguments: object) -> None:
    if outcome := getattr(_library(), f"repage_adapter_{function}")(*arguments):
        import torch

        kind = {1: RuntimeError, 2: ValueError, 3: torch.OutOfMemoryError}[outcome]
        raise kind(_library().repage_adapter_error().decode(errors="replace"))


def newest_graph() -> int:
    """Numbers the CUDA graphs, and gives the newest that still exists, 0 for none, or -1 during a capture.

    A MemPool that has been used counts as a graph, since one may have been captured into it.
    """
    number = ctypes.c_int64()
    call("newest_graph", ctypes.byref(number))
    return number.value


def spill_is_on() -> bool:
    on = ctypes.c_int()
    call("spill_is_on", ctypes.byref(on))
    return bool(on)
