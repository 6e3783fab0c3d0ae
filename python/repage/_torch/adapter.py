"""Installs the compiled adapter in PyTorch, and guards the calls that need it there."""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from typing import Any

from repage import _stats
from repage._diagnose import error_note, records
from repage._spill import pager
from repage._torch import binding
from repage._torch.binding import call as _call

_installed = False
_configured: list[str] = []  # what configure() was given, oldest first


def install(by_command: bool = False) -> None:
    import torch  # noqa: F401 (first: under `repage run`, importing torch calls this function)

    global _installed
    _call("install")
    if not _installed:
        records.start(_call, by_command)
        error_note.install()
        _pass_on_torch_settings()
    _installed = True
    if _configured or not by_command:  # otherwise the environment tells a child all that it needs
        _pass_on_to_children()
    _follow_spill()


def configure(settings: str) -> None:
    _call("configure", settings.encode(errors="backslashreplace"))
    records.advise_configure(_call)
    _configured[:] = [*(earlier for earlier in _configured if earlier != settings), settings]
    if _installed:
        _pass_on_to_children()
        _follow_spill()


def require() -> None:
    if not _installed:
        raise RuntimeError("Repage is not installed. Call repage.install() first, or use `repage run`.")


def call(function: str, *arguments: object) -> None:
    """Calls a function that needs Repage to be PyTorch's allocator."""
    require()
    _call(function, *arguments)


def stats(device: int) -> dict[str, int]:
    report = ctypes.c_char_p()
    call("stats", device, ctypes.byref(report))
    return _stats.from_json(report.value) if report.value else _stats.zeros()


def stats_of_used_devices() -> dict[int, dict[str, int]]:
    """By device, for those that were asked for memory.

    It calls no driver, so it is safe at exit and while another thread captures a graph. The price is that
    `pending_bytes` may count frees that have completed.
    """
    if not _installed:
        return {}
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    every = {device: _peek_stats(device) for device in range(count)}
    return {device: it for device, it in every.items() if it["allocations"] or it["failed_requests"]}


def _peek_stats(device: int) -> dict[str, int]:
    return _stats.filled_in(functools.partial(_call, "peek_stats", device))


def _pass_on_torch_settings() -> None:
    """Before torch 2.10 the adapter has no hook for run-time settings, so this wraps their setter."""
    import torch

    name = "_cuda_cudaCachingAllocator_set_allocator_settings"  # the versions with a hook lack it
    if set_settings := getattr(torch._C, name, None):

        def set_and_pass_on(text: str | bytes) -> None:
            set_settings(text)
            _call("on_torch_settings", os.fsencode(text))

        setattr(torch._C, name, set_and_pass_on)


@functools.cache
def add_spill_to_memory_stats() -> None:
    """PyTorch's struct of statistics has no place for them, so this wraps the function that reads it."""
    import torch

    read = torch._C._cuda_memoryStats

    def read_with_spill(device: int) -> dict[str, Any]:
        figures = read(device)
        gauges = (ctypes.c_int64 * 4 * 3)()
        _call("spilled_bytes", device, gauges)
        figures["spilled_bytes"] = {
            pool: dict(zip(("current", "peak", "allocated", "freed"), gauge, strict=True))
            for pool, gauge in zip(("all", "small_pool", "large_pool"), gauges, strict=True)
        }
        return figures

    torch._C._cuda_memoryStats = read_with_spill


def _follow_spill() -> None:
    if binding.spill_is_on():
        add_spill_to_memory_stats()
        pager.allow()
    else:
        pager.stop()


def _pass_on_to_children() -> None:
    """A spawned child unpickles this before its target's arguments, whose tensors only Repage can open."""
    multiprocessing.current_process()._config["repage"] = _InstallWhenUnpickled()  # type: ignore[attr-defined]


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[[list[str]], object], tuple[list[str]]]:
        return _install_in_child, (_configured,)


def _install_in_child(configured: list[str]) -> _InstallWhenUnpickled:
    for settings in configured:
        configure(settings)
    install()
    return _InstallWhenUnpickled()
