"""The devices and allocators that are compared, and how to put a child process on them."""

import argparse
import ctypes
import os
from dataclasses import dataclass

from repage import _simulator
from repage._faults import Fault
from repage_bench.prices import DEFAULT, Prices, variable

MIB = 1 << 20
GIB = 1 << 30
# Expandable segments reserve more than the whole card's size for each stream.
_SIMULATED_ADDRESS_SPACE = 96 << 40
_REAL_SIZES = (80 * GIB, 180 * GIB)  # about those of an H100 and a B200


@dataclass(frozen=True)
class Allocator:
    key: str  # in JSON
    label: str
    torch_settings: str
    repage_settings: str = ""  # on top of REPAGE_CONF

    @property
    def is_repage(self) -> bool:
        return self.key.partition("+")[0] == REPAGE.key

    def with_settings(self, settings: str) -> "Allocator":
        key = f"{self.key}+{settings}"
        return Allocator(key, label_of(key), self.torch_settings, settings)

    def environment(self) -> dict[str, str]:
        """Both names of PyTorch's variable, so that neither of the user's own applies."""
        return dict.fromkeys(("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"), self.torch_settings)


REPAGE = Allocator("repage", "Repage", "")
NATIVE = Allocator("native", "PyTorch default", "")
EXPANDABLE = Allocator("expandable", "Expandable segments", "expandable_segments:True")
ASYNC = Allocator("cuda_malloc_async", "cudaMallocAsync", "backend:cudaMallocAsync")
EVERYWHERE = (REPAGE, NATIVE, EXPANDABLE)
LABELS = {allocator.key: allocator.label for allocator in (*EVERYWHERE, ASYNC)}


def label_of(key: str) -> str:
    allocator, _, settings = key.partition("+")
    return f"{LABELS[allocator]} with {settings}" if settings else LABELS[allocator]


@dataclass(frozen=True)
class Card:
    """The memory under a replay. A neighbour, such as another process, holds all of `whole` but `room`."""

    room: int
    whole: int  # a GPU has its own size, whatever this says

    @staticmethod
    def alone(size: int) -> "Card":
        return Card(size, size)

    @staticmethod
    def shared(room: int) -> "Card":
        """On the smallest real card that has so much. Beyond those, the card is as large as it must be."""
        return Card(room, next((size for size in _REAL_SIZES if size >= room), room))


@dataclass(frozen=True)
class Device:
    simulated: bool
    name: str
    prices: Prices | str = DEFAULT  # of a simulated device: from a report, or the name of a machine

    def environment(self, capacity: int = 80 * GIB) -> dict[str, str]:
        """A child's whole environment. A GPU's capacity cannot be chosen."""
        variables = dict(os.environ)
        variables.pop("REPAGE", None)  # it would put Repage under the allocators that it is compared with
        if self.simulated:
            variables.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of real devices, and would hide this one
            variables.update(_simulator.environment(capacity, address_space=_SIMULATED_ADDRESS_SPACE))
            variables["CUDA_SIM_PRICES"] = variable(self.prices)
        return variables


SIMULATED = Device(simulated=True, name="the simulated device")


def add_argument(parser: argparse.ArgumentParser, default: str = "the GPU if there is one") -> None:
    parser.add_argument("--device", choices=("gpu", "simulated"), type=str.lower, help=f"default: {default}")


def choose(choice: str | None) -> Device:
    """The device that `--device` names, or else the GPU if there is one."""
    name = None if choice == "simulated" else _gpu_name()
    if name is None and choice == "gpu":
        raise Fault("There is no usable GPU.", "run `repage doctor` to learn why, or use --device simulated")
    return SIMULATED if name is None else Device(simulated=False, name=f"the GPU ({name})")


def _gpu_name() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return None if failed else name.value.decode()
