"""Threads that the program does not notice."""

import _thread
import signal
from collections.abc import Callable


def start_hidden(function: Callable[[], None]) -> None:
    """Unlike threading's, it is hidden from a program that joins all its threads, and takes no signals.

    It inherits its mask and must not set one: under gevent it is a greenlet on the program's own thread.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
