"""The variable REPAGE, which does for every Python that inherits it what `repage run` does for a job."""

import os
import sys

_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off", "")


def at_startup() -> None:
    """repage.pth calls this. Python then imports `sitecustomize`, and finds the one that waits for torch."""
    if _value() not in _OFF and "REPAGE_STARTUP" not in os.environ:
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "startup"))


def check() -> None:
    """A mistake is reported only where Repage would be installed, or it would stop every Python."""
    if _value() not in _ON + _OFF and "REPAGE_STARTUP" not in os.environ:
        raise SystemExit(
            f"repage: REPAGE is {os.environ['REPAGE']!r}. Set it to 1 to use Repage, or else to 0."
        )


def _value() -> str:
    return os.environ.get("REPAGE", "").strip().strip("'\"").lower()  # Docker's --env-file keeps quotes
