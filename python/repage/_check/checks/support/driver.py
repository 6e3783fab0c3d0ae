"""The CUDA driver's memory and stream calls, made directly."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any

import torch

DEVICE, HOST_NUMA = 1, 3  # CUmemLocationType
FILES_ATTRIBUTE, RDMA_ATTRIBUTE, NUMA_NODE_ATTRIBUTE = 103, 110, 134
PINNED, READ_WRITE = 1, 3
NON_BLOCKING, RELAXED = 1, 2


class Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location", "location_id")),
        ("windows_metadata", c_void_p),
        *((name, c_uint8) for name in ("compression", "rdma")),
        ("reserved", c_uint8 * 6),
    )


class DriverError(Exception):
    """Its text is the call and the name of the result."""


class Driver:
    """Device 0, in PyTorch's context. Device pages have the flags that Repage prefers."""

    def __init__(self) -> None:
        torch.cuda.synchronize()  # makes the context current
        self.last_call_us = 0.0
        self.library = ctypes.CDLL("libcuda.so.1")
        files, rdma = self.attribute(FILES_ATTRIBUTE), self.attribute(RDMA_ATTRIBUTE)
        self.on_device = Properties(PINNED, files, DEVICE, 0, None, 0, rdma)
        self.on_host = Properties(PINNED, 0, HOST_NUMA, max(0, self.attribute(NUMA_NODE_ATTRIBUTE)))
        self.context = self.result("cuCtxGetCurrent")
        page = c_size_t()
        self.call("cuMemGetAllocationGranularity", byref(page), byref(self.on_device), 0)
        self.page = page.value
        if answer(lambda: self.release(self.create(self.page))) != "works":
            self.on_device = Properties(PINNED, 0, DEVICE, 0)

    def call(self, name: str, *arguments: Any) -> None:
        """Every plain integer is passed in 64 bits, which suits narrower parameters too."""
        function = getattr(self.library, name)
        values = [c_uint64(it) if type(it) is int else it for it in arguments]
        start = time.perf_counter_ns()
        result = function(*values)
        self.last_call_us = (time.perf_counter_ns() - start) / 1000
        if result:
            text = c_char_p()
            self.library.cuGetErrorName(result, byref(text))
            raise DriverError(f"{name}: {text.value.decode() if text.value else result}")

    def result(self, name: str, *arguments: Any) -> int:
        """For a call that gives an address or a handle through its first parameter."""
        value = c_uint64()
        self.call(name, byref(value), *arguments)
        return value.value

    def attribute(self, number: int) -> int:
        value = c_int()
        return 0 if self.library.cuDeviceGetAttribute(byref(value), number, 0) else value.value

    def reserve(self, size: int, at: int = 0) -> int:
        return self.result("cuMemAddressReserve", size, 0, at, 0)

    def create(self, size: int, host: bool = False) -> int:
        return self.result("cuMemCreate", size, byref(self.on_host if host else self.on_device), 0)

    def map(self, address: int, size: int, handle: int) -> None:
        self.call("cuMemMap", address, size, 0, handle, 0)

    def set_access(self, address: int, size: int, location: int = DEVICE) -> None:
        self.call("cuMemSetAccess", address, size, (c_int * 3)(location, 0, READ_WRITE), 1)

    def unmap(self, address: int, size: int) -> None:
        self.call("cuMemUnmap", address, size)

    def release(self, handle: int) -> None:
        self.call("cuMemRelease", handle)

    def show(self, handle: int, size: int) -> int:
        """Maps a handle at a new address, ready for use."""
        address = self.reserve(size)
        self.map(address, size, handle)
        self.set_access(address, size)
        return address

    def copy(self, target: int, source: int, size: int, stream: torch.cuda.Stream) -> None:
        self.call("cuMemcpyDtoDAsync_v2", target, source, size, stream.cuda_stream)

    def stream_id(self, handle: int) -> int:
        found = c_uint64()
        self.call("cuStreamGetId", handle, byref(found))
        return found.value

    def in_a_relaxed_thread(self, action: Callable[[], Any]) -> None:
        """Runs it on a new thread, in this context and in relaxed capture mode."""

        def run() -> None:
            self.call("cuCtxSetCurrent", self.context)
            self.call("cuThreadExchangeStreamCaptureMode", byref(c_int(RELAXED)))
            action()

        with ThreadPoolExecutor() as threads:
            threads.submit(run).result()

    def host_pages_work(self) -> bool:
        return answer(lambda: self.release(self.create(self.page, host=True))) == "works"


def answer(action: Callable[[], Any]) -> str:
    """What the driver makes of it: "works", or the call that failed and how."""
    try:
        action()
    except DriverError as error:
        return str(error)
    return "works"
