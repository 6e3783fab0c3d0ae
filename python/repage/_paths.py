"""Where Repage's files are."""

import os
from pathlib import Path

from repage._faults import Fault

PACKAGE = Path(__file__).resolve().parent
NATIVE = PACKAGE / "native"
LIBRARY = NATIVE / "lib" / "librepage.so.0"


def library() -> Path:
    """librepage, which a checkout lacks until it has been built."""
    if not LIBRARY.exists():
        raise Fault(
            f"{LIBRARY} is missing.", "reinstall Repage with pip or, in a checkout, run scripts/setup"
        )
    return LIBRARY


def cache() -> Path:
    """The folder for what is compiled against the user's torch."""
    if chosen := os.environ.get("REPAGE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute() / "repage"
