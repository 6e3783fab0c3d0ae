"""Tests whether the adapter recognises the workspaces of cuBLAS and cuDNN under the installed torch.

The adapter knows them by the names of the functions in torch that allocate them (callers.h), and a build
with other names breaks that without any error. So these tests look for the effects. They are meant to run on
the simulated device, through `repage._doctor.workspaces`, and print one line such as "cuBLAS recognised" for
each library.
"""

import torch

import repage
from repage import _simulator

_MIB = 1 << 20


def _cublas_workspaces_stay_awake() -> bool:
    """The first products are made in a region, where nothing else is allocated, and the region sleeps."""
    matrix, bias, result = (torch.empty(size, device="cuda") for size in ((64, 64), 64, (64, 64)))
    with repage.region("products"):
        torch.mm(matrix, matrix, out=result)
        torch.addmm(bias, matrix, matrix, out=result)  # goes to cuBLASLt, which may have its own workspace
    live = _live_addresses()
    repage.sleep("products")
    awake = all(_simulator.backing(address).size for address in live)
    repage.wake("products")
    return awake


def _live_addresses() -> list[int]:
    blocks = (block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"])
    return [block["address"] for block in blocks if block["state"] == "active_allocated"]


def _cudnn_workspaces_do_not_spill() -> bool:
    """The simulated cuDNN's first choice needs 8 MiB, which here could only be had by spilling."""
    layer = torch.nn.Conv2d(8, 8, 3, device="cuda")
    batch = torch.empty(4, 8, 16, 16, device="cuda", requires_grad=True)
    torch.cuda.empty_cache()
    repage.configure(f"limit:{repage.stats()['held_bytes'] + 4 * _MIB},spill:1GiB")
    layer(batch).sum().backward()
    stats = repage.stats()
    if not stats["peak_spilled_bytes"] and not stats["failed_requests"]:
        raise RuntimeError("the convolution asked for no workspace")
    return not stats["peak_spilled_bytes"]


def main() -> None:
    repage.install()
    tests = {"cuBLAS": _cublas_workspaces_stay_awake, "cuDNN": _cudnn_workspaces_do_not_spill}
    for library, test in tests.items():
        print(library, "recognised" if test() else "missed", flush=True)


if __name__ == "__main__":
    main()
