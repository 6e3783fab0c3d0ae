"""Reads what the adapter records about who holds memory (torch_plugin/history/)."""

import builtins
import ctypes
import enum
import os
import sys
import sysconfig
from collections.abc import Callable, Collection
from typing import NamedTuple

from repage import _paths
from repage._diagnose.report.run import Holding, Level, Line

_call: Callable[..., None]  # calls one of the adapter's C functions; start() sets it


class _Reader(enum.IntEnum):
    """repage_fw_reader: how the out-of-memory error tells its reader to change a setting."""

    COMMAND = 1
    PYTHON = 2


class Failure(NamedTuple):
    """An out-of-memory error, and the bytes that were live on the card and on the host just then."""

    message: str
    device: int
    live: int
    spilled: int
    request: int


def start(call: Callable[..., None], by_command: bool) -> None:
    global _call
    _call = call
    call("set_reader", _Reader.COMMAND if by_command and not is_interactive() else _Reader.PYTHON)
    folders = [sys.modules["torch"].__path__[0], str(_paths.PACKAGE)]
    folders += [sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
    plumbing = [*(folder + os.sep for folder in folders), "<frozen ", "<eval_with_key>"]
    paths = [path.encode(errors="backslashreplace") for path in plumbing]
    call("find_lines", _python_function, (ctypes.c_char_p * len(paths))(*paths), ctypes.c_size_t(len(paths)))


def advise_configure(call: Callable[..., None]) -> None:
    """A program that calls `repage.configure` overrides the command line, so advice about that would fail."""
    call("set_reader", _Reader.PYTHON)


def is_interactive() -> bool:
    return hasattr(builtins, "__IPYTHON__") or hasattr(sys, "ps1") or bool(sys.flags.interactive)


def find_failure(text: str | None = None) -> Failure:
    """The recent one with this text, or with no text the latest. Its message is empty if there is none."""
    wanted = None if text is None else text.encode(errors="replace")
    message, device, sizes = ctypes.c_char_p(), ctypes.c_int(), [ctypes.c_size_t() for _ in range(3)]
    _call("find_failure", wanted, *map(ctypes.byref, (message, device, *sizes)))
    return Failure(_text(message.value), device.value, *(size.value for size in sizes))


def awake_bytes(device: int, addresses: Collection[int]) -> int:
    """The memory behind the live blocks that start at these addresses. Other addresses count for nothing."""
    total = ctypes.c_size_t()
    array = (ctypes.c_void_p * len(addresses))(*addresses)
    _call("awake_bytes", device, array, ctypes.c_size_t(len(array)), ctypes.byref(total))
    return total.value


def levels(device: int) -> list[Level]:
    first, count = ctypes.POINTER(ctypes.c_uint64 * len(Level._fields))(), ctypes.c_size_t()
    _call("levels", device, ctypes.byref(first), ctypes.byref(count))
    return [Level(*first[index]) for index in range(count.value)]


def holders_at_peak(device: int) -> list[Holding]:
    first, count = ctypes.POINTER(_Holding)(), ctypes.c_size_t()
    _call("holders_at_peak", device, ctypes.byref(first), ctypes.byref(count))
    return [
        Holding(_line(held.site[0].line), _line(held.site[0].through), held.bytes, held.blocks)
        for held in first[: count.value]
    ]


class _Line(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("function", ctypes.c_char_p), ("number", ctypes.c_int))


class _Site(ctypes.Structure):
    _fields_ = (("line", _Line), ("through", _Line))


class _Holding(ctypes.Structure):
    _fields_ = (("site", ctypes.POINTER(_Site)), ("bytes", ctypes.c_size_t), ("blocks", ctypes.c_size_t))


def _line(line: _Line) -> Line:
    return Line(_text(line.file), line.number, _text(line.function))


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _python_function(name: bytes) -> int | None:
    return ctypes.cast(ctypes.pythonapi[name.decode()], ctypes.c_void_p).value
