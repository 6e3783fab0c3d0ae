"""The few calls of the CUDA driver that the adapters make themselves, through ctypes."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

_NON_BLOCKING = 1
_CAPTURE_ACTIVE = 1
_NO_DESTRUCTOR_SYNC = 1
_MOVE_REFERENCE = 1


class Capture(NamedTuple):
    id: int
    graph: c_void_p


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if error := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {error}.")


def device_count() -> int:
    count = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    return count.value


def name_and_capacity(device: int) -> tuple[str, int]:
    name, capacity = ctypes.create_string_buffer(256), c_size_t()
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceTotalMem_v2", byref(capacity), device)
    return name.value.decode(errors="replace"), capacity.value


def free_and_total_bytes() -> tuple[int, int]:
    """Of the current context's device."""
    free, total = c_size_t(), c_size_t()
    _call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value, total.value


def new_stream() -> int:
    """A stream of the current context."""
    stream = c_void_p()
    _call("cuStreamCreate", byref(stream), _NON_BLOCKING)
    return stream.value or 0


def capture_on(stream: int) -> Capture | None:
    status, number, graph = c_int(), c_uint64(), c_void_p()
    _call(
        "cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(number), byref(graph), None, None
    )
    return Capture(number.value, graph) if status.value == _CAPTURE_ACTIVE else None


def call_when_destroyed(graph: c_void_p, function: Any, argument: c_void_p) -> None:
    """The driver calls this C function once the graph, and all that was made from it, are gone."""
    user_object = c_void_p()
    _call("cuUserObjectCreate", byref(user_object), argument, function, 1, _NO_DESTRUCTOR_SYNC)
    _call("cuGraphRetainUserObject", graph, user_object, 1, _MOVE_REFERENCE)
