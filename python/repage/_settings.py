"""Checks settings with librepage's own parser, which needs neither torch nor a driver."""

import ctypes
import os

from repage import _paths
from repage._faults import Fault


def check(settings: str = "") -> None:
    """Raises a Fault that names the mistake if REPAGE_CONF or `settings` has one."""
    library = ctypes.CDLL(str(_paths.library()))
    library.repage_last_error.restype = ctypes.c_char_p
    if library.repage_configure(None, os.fsencode(settings)) != 0:
        raise Fault(library.repage_last_error().decode(errors="replace"))
