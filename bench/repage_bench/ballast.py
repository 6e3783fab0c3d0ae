"""Makes a card smaller, as a neighbour would."""

import ctypes

import torch
from torch.nn import functional

_PAGE = 2 << 20


def load_libraries() -> None:
    """CUDA loads kernels into memory of its own, which is not what the card is meant to be short of."""
    x = torch.ones(1, 2, 256, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    functional.linear(
        functional.scaled_dot_product_attention(x, x, x, is_causal=True), x[0, 0]
    ).sum().backward()


def leave_only(card: int) -> int:
    """As a neighbour, takes all memory but `card` bytes, and tells no allocator. Returns the rest."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free, held = torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved()
    if held > card:
        raise torch.OutOfMemoryError(f"After the warm-up it cannot hold less than {held} bytes.")
    if (pages := (free + held) // _PAGE - card // _PAGE) > 0:
        address, size = ctypes.c_uint64(), ctypes.c_size_t(pages * _PAGE)
        if error := ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), size):
            raise RuntimeError(f"The rest of the GPU could not be taken: CUDA error {error}.")
    return min(card, free + held)
