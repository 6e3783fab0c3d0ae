"""Asks the CUDA driver about itself and its devices, with no help from torch."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint8, c_uint64, c_void_p
from dataclasses import dataclass
from typing import ClassVar

# From cuda.h.
NO_DEVICE = 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _HOST_NUMA_ID = 75, 76, 134
_ON_DEVICE, _ON_HOST_NUMA = 1, 3
_PINNED, _READ_WRITE = 1, 3


class _Location(ctypes.Structure):
    _fields_: ClassVar = [("type", c_int), ("id", c_int)]


class _AllocationProperties(ctypes.Structure):
    _fields_: ClassVar = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location", _Location),
        ("win32_metadata", c_void_p),
        ("flags", c_uint8 * 8),
    ]


class _Access(ctypes.Structure):
    _fields_: ClassVar = [("location", _Location), ("flags", c_int)]


class DriverError(Exception):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    memory: int
    free_memory: int
    capability: int  # major * 10 + minor
    vmm_refusal: str  # empty where a page could be mapped
    host_page_refusal: str


class Driver:
    """libcuda.so.1. Every method may raise DriverError."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DriverError(str(error)) from None

    def version(self) -> tuple[int, int]:
        """The newest CUDA that it runs."""
        number = self._integer("cuDriverGetVersion")
        return number // 1000, number % 1000 // 10

    def device_count(self) -> int:
        self._call("cuInit", 0)
        return self._integer("cuDeviceGetCount")

    def device(self, index: int) -> Device:
        handle = self._integer("cuDeviceGet", index)
        name, memory, free = ctypes.create_string_buffer(256), c_size_t(), c_size_t()
        self._call("cuDeviceGetName", name, len(name), handle)
        self._call("cuDeviceTotalMem_v2", byref(memory), handle)
        major = self._integer("cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
        minor = self._integer("cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
        node = 0
        with contextlib.suppress(DriverError):  # drivers before CUDA 12.2 do not know this attribute
            node = max(self._integer("cuDeviceGetAttribute", _HOST_NUMA_ID, handle), 0)
        context = c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(context), handle)
        try:
            self._call("cuCtxSetCurrent", context)
            self._call("cuMemGetInfo_v2", byref(free), byref(c_size_t()))
            vmm = self._refusal(_Location(_ON_DEVICE, index), index)
            host = self._refusal(_Location(_ON_HOST_NUMA, node), index)
        finally:
            self._call("cuDevicePrimaryCtxRelease_v2", handle)
        return Device(
            index,
            name.value.decode(errors="replace"),
            memory.value,
            free.value,
            major * 10 + minor,
            vmm,
            host,
        )

    def _refusal(self, location: _Location, device: int) -> str:
        """Maps a real page, since the attributes promise too much on some virtual GPUs."""
        properties = _AllocationProperties(type=_PINNED, location=location)
        access = _Access(_Location(_ON_DEVICE, device), _READ_WRITE)
        size, address, page, zero = c_size_t(), c_uint64(), c_uint64(), c_uint64()
        try:
            with contextlib.ExitStack() as undo:
                self._call("cuMemGetAllocationGranularity", byref(size), byref(properties), 0)
                self._call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
                undo.callback(self._call, "cuMemAddressFree", address, size)
                self._call("cuMemCreate", byref(page), size, byref(properties), zero)
                undo.callback(self._call, "cuMemRelease", page)
                self._call("cuMemMap", address, size, zero, page, zero)
                undo.callback(self._call, "cuMemUnmap", address, size)
                self._call("cuMemSetAccess", address, size, byref(access), c_size_t(1))
        except DriverError as error:
            return str(error)
        return ""

    def _integer(self, function: str, *arguments: object) -> int:
        result = c_int()
        self._call(function, byref(result), *arguments)
        return result.value

    def _call(self, function: str, *arguments: object) -> None:
        if not hasattr(self._library, function):
            raise DriverError(f"the driver has no {function}")
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise DriverError(f"{function} gave {name.value.decode() if name.value else code}", code)
