"""Makes a process say where it was when a signal killed it."""

import ctypes
import faulthandler
import signal
from pathlib import Path

from repage import _build

PRINTER = _build.Target("stack_printer", [Path(__file__).with_name("native_stack.cpp")])
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


def print_when_killed() -> None:
    """On a crash or an alarm, this process and its forks write their native and Python stacks to stderr."""
    faulthandler.enable(2)
    faulthandler.register(signal.SIGALRM, 2, chain=True)
    printer = ctypes.CDLL(str(PRINTER.build()))
    for number in (*_CRASHES, signal.SIGALRM):
        printer.repage_print_native_stack_on(number)
