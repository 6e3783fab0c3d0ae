"""Puts a child process on the simulated device, and controls the device from inside such a process.

`simulator/include/simulator/control.h` explains each setting and call.
"""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import c_char_p, c_double, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from repage import _paths
from repage._faults import Fault

_SCHEDULES = ("idle", "late", "manual", "timed")
_VMM = ("works", "absent", "lying")
_VIOLATIONS = (
    "any",
    "unmap_pending",
    "unmapped",
    "no_access",
    "race",
    "wrong_data",
    "deadlock",
    "mixed_range",
)
_SWITCHES = (
    "seed",
    "collect",
    "deadlock_ms",
    "taken",
    "host_capacity",
    "address_space",
    "granularity",
    "rdma",
    "host_pages",
    "fd_export",
    "peer_access",
    "strict_capture",
    "driver_version",
    "compute_capability",
)
_COUNTS = (
    "device_syncs",
    "stream_syncs",
    "event_syncs",
    "event_waits",
    "kernels",
    "rejected_calls",
    "device_bytes",
    "peak_device_bytes",
    "host_bytes",
    "peak_host_bytes",
    "pinned_bytes",
    "address_bytes",
    "live_handles",
    "live_mappings",
    "live_reservations",
    "live_allocations",
    "live_events",
    "live_streams",
    "live_graphs",
    "primary_context_retains",
)
_OUT_OF_MEMORY = 2


def library_path() -> Path:
    """The simulated driver, which holds the runtime too."""
    return _paths.NATIVE / "simulator" / "libcuda.so.1"


def environment(
    capacity: int = 80 << 30,
    devices: int = 1,
    data: bool = False,
    *,
    schedule: str = "idle",
    vmm: str = "works",
    fail: tuple[str, int, int, int] | None = None,
    **switches: int,
) -> dict[str, str]:
    """The variables to add to a child's environment to put it on the simulated device.

    `switches` are the other fields of `sim_config`; `fail` is (call or "any", nth, error, count).
    """
    if unknown := sorted(set(switches) - set(_SWITCHES)):
        raise TypeError(f"unknown simulator setting {unknown[0]!r}; choose from {', '.join(_SWITCHES)}")
    settings = {
        "capacity": capacity,
        "devices": devices,
        "data": data,
        "schedule": _SCHEDULES.index(schedule),
        "vmm": _VMM.index(vmm),
        **switches,
    }
    variables = {f"CUDA_SIM_{name.upper()}": str(int(value)) for name, value in settings.items()}
    if fail:
        variables["CUDA_SIM_FAIL"] = " ".join(map(str, fail))
    # LD_PRELOAD cannot hold a path with a space, so the loader finds the library by name.
    path = library_path()
    if not path.exists():
        raise Fault(
            "This build of Repage has no simulated device, which takes CUDA 13's headers to compile.",
            "reinstall Repage without --no-build-isolation or, in a checkout, run scripts/setup",
        )
    for name, first in (("LD_LIBRARY_PATH", str(path.parent)), ("LD_PRELOAD", path.name)):
        variables[name] = ":".join(filter(None, (first, os.environ.get(name))))
    return variables


class Counters(ctypes.Structure):
    """`sim_counters`."""

    _fields_: ClassVar = [("modelled_us", c_double), *((name, c_uint64) for name in _COUNTS)]


class Backing(ctypes.Structure):
    """`sim_backing`."""

    _fields_: ClassVar = [
        ("physical", c_uint64),
        ("offset", c_uint64),
        ("size", c_uint64),
        ("device", c_int64),
        ("access", c_uint64),
        ("plain", c_uint64),
        ("host_access", c_uint64),
    ]


class Clock(ctypes.Structure):
    """`sim_clock`."""

    _fields_: ClassVar = [
        *((name, c_double) for name in ("host_us", "waited_us", "computing_us")),
        *(
            (name, c_uint64)
            for name in ("copied_to_card", "copied_to_host", "read_on_host", "written_on_host", "kernels")
        ),
    ]


@functools.cache
def _function(name: str, result: Any, *arguments: Any) -> Any:
    # Only a preloaded simulator will do: loading one now would not be the device that torch is using.
    return ctypes.CFUNCTYPE(result, *arguments)((f"sim_{name}", ctypes.CDLL(None)))


def _on_stream(name: str, stream: int, *numbers: int) -> None:
    if error := _function(name, c_int, c_void_p, *[c_uint64] * len(numbers))(stream, *numbers):
        raise RuntimeError(f"sim_{name} failed with CUDA error {error}")


class _Config(ctypes.Structure):
    """`sim_config`: after `data` come `schedule`, `vmm` and the switches."""

    _fields_: ClassVar = [
        *((name, c_uint64) for name in ("capacity", "devices", "data")),
        ("others", c_uint64 * (2 + len(_SWITCHES))),
    ]


def replace_card(capacity: int | None = None, data: bool | None = None) -> None:
    """Starts afresh with these settings changed. CUDA must not have started, here or in the parent."""
    config = _function("current_config", _Config)()
    config.capacity = config.capacity if capacity is None else capacity
    config.data = config.data if data is None else data
    _function("reset", None, c_void_p)(ctypes.byref(config))


def counters() -> Counters:
    """Modelled time, synchronisations, bytes and live objects."""
    return _function("read_counters", Counters)()


def reset_counters() -> None:
    """Zeroes the counts and the time, and lowers the peaks to the present."""
    _function("reset_counters", None)()


def calls(call: str | None = None) -> int:
    """How often a driver function, or any, was called."""
    return _function("calls", c_uint64, c_char_p)(call.encode() if call else None)


def device_bytes(device: int = 0) -> int:
    """Physical memory of this process on one device."""
    return _function("device_bytes", c_uint64, c_int)(device)


def backing(address: int) -> Backing:
    """What stands behind an address."""
    return _function("backing_of", Backing, c_uint64)(address)


def set_schedule(schedule: str, seed: int = 0) -> None:
    """Chooses when work finishes: "idle", "late", "manual" or "timed"."""
    _function("set_schedule", None, c_int, c_uint64)(_SCHEDULES.index(schedule), seed)


def advance(stream: int, count: int = 1) -> None:
    """Finishes operations of a stream, given as `torch.cuda.Stream.cuda_stream`."""
    _on_stream("advance", stream, count)


def finish_all() -> None:
    """Finishes all work that no parked stream holds up."""
    _function("finish_all", None)()


def park(stream: int) -> None:
    """Holds up the stream's later work until `unpark`."""
    _on_stream("park", stream)


def unpark(stream: int) -> None:
    """Lets a parked stream go on."""
    _on_stream("unpark", stream)


def launch_write(stream: int, address: int, size: int, pattern: int = 0) -> None:
    """Launches a kernel that writes a range."""
    _on_stream("launch_write", stream, address, size, pattern)


def launch_read(stream: int, address: int, size: int, pattern: int = 0) -> None:
    """Launches a kernel that reads a range and, in data mode, checks its pattern."""
    _on_stream("launch_read", stream, address, size, pattern)


def clock() -> Clock:
    """The modelled time of the "timed" schedule, and the bytes that have crossed the bus."""
    return _function("read_clock", Clock)()


def charge_host(us: float) -> None:
    """Lets the host work for so many modelled microseconds."""
    _function("charge_host", None, c_double)(us)


def charge_kernel(stream: int, us: float, host_read: int = 0, host_written: int = 0) -> None:
    """Queues so many microseconds of computing, during which these bytes cross the bus."""
    charge = _function("charge_kernel", c_int, c_void_p, c_double, c_uint64, c_uint64)
    if error := charge(stream, us, host_read, host_written):
        raise RuntimeError(f"sim_charge_kernel failed with CUDA error {error}")


def bytes_on_host(address: int, size: int) -> int:
    """How much of a range is on host pages."""
    return _function("bytes_on_host", c_uint64, c_uint64, c_uint64)(address, size)


def violations(kind: str = "any") -> int:
    """How many violations were collected."""
    return _function("violations", c_uint64, c_int)(_VIOLATIONS.index(kind))


def first_violation() -> str:
    """The message of the first collected violation."""
    return _function("first_violation", c_char_p)().decode()


def clear_violations() -> None:
    """Forgets the collected violations."""
    _function("clear_violations", None)()


def fail(call: str | None, nth: int = 1, error: int = _OUT_OF_MEMORY, count: int = 1) -> None:
    """Fails the nth call from now of a driver function, or of any."""
    name = call.encode() if call else None
    _function("fail", None, c_char_p, c_uint64, c_int, c_uint64)(name, nth, error, count)


def faults_fired() -> int:
    """How many calls `fail` has failed."""
    return _function("faults_fired", c_uint64)()


def clear_faults() -> None:
    """Withdraws every `fail`."""
    _function("clear_faults", None)()


def set_taken(size: int, device: int = 0) -> int:
    """Lets another process hold this much of a device; returns what it got."""
    return _function("set_taken", c_uint64, c_int, c_uint64)(device, size)
