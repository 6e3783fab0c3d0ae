"""What spill costs, in the words of the out-of-memory error."""

import ctypes
import functools

from repage import _paths


@functools.cache
def describe() -> str:
    """It needs neither torch nor a driver."""
    function = ctypes.CDLL(str(_paths.library())).repage_fw_paging_cost
    function.restype = ctypes.c_char_p
    return str(function().decode())
