"""Takes what identifies a machine or its user out of error messages, so that they can be published."""

import ipaddress
import os
import pwd
import re
import socket
import sys
from typing import Any

from repage import _paths

_FRAME = re.compile(r'File "[^"\n]*/([^"/\n]+)"')  # of a traceback, where the file's own name is the clue
_QUOTED_PATH = re.compile(r"""(["'])~?/[^\n]*?\1""")
_URL = re.compile(r"\b\w+://\S+")
_REST_OF_A_PATH = r"""[^\s"',;:()\[\]]*"""
_PATH = re.compile(rf"(?<![\w>])(?:~\w*|\.\.?)?/\w{_REST_OF_A_PATH}|[\w.-]+/[\w.-]+/{_REST_OF_A_PATH}")
_ADDRESS = re.compile(
    r"(?<![\w.])(?:[0-9a-f]*:[0-9a-f:.]*:[0-9a-f.]*[0-9a-f]|\d+(?:\.\d+){3})(?!\w)", re.IGNORECASE
)
_GPU_ID = re.compile(r"\b(?:GPU|MIG)-[0-9a-f-]{8,}")


def scrubbed(value: Any) -> Any:
    """A copy of JSON data, with each text in it scrubbed. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    return _scrubbed_text(value) if isinstance(value, str) else value


def _scrubbed_text(text: str) -> str:
    text = _QUOTED_PATH.sub(r"\1<path>\1", _URL.sub("<address>", _FRAME.sub(r'File "\1"', text)))
    for folder in _folders_with_spaces():
        text = re.sub(re.escape(folder) + _REST_OF_A_PATH, "<path>", text)
    text = _ADDRESS.sub(_unless_harmless, _GPU_ID.sub("<gpu>", _PATH.sub("<path>", text)))
    host = re.escape(socket.gethostname().partition(".")[0])
    text = re.sub(rf"(?<![^\W_]){host}(?:\.[\w-]+)*(?![^\W_])", "<host>", text)
    return re.sub(rf"(?<![^\W_]){re.escape(_user())}(?![^\W_])", "<user>", text)


def _folders_with_spaces() -> list[str]:
    """A pattern cannot tell where these end. The longest comes first."""
    known = [os.getcwd(), sys.prefix, str(_paths.PACKAGE), *":".join(os.environ.values()).split(":")]
    return sorted({it for it in known if it.startswith("/") and " " in it}, key=len, reverse=True)


def _unless_harmless(found: re.Match[str]) -> str:
    """A time of day looks much like an IPv6 address."""
    try:
        ipaddress.ip_address(found[0])
    except ValueError:
        return found[0]
    return "<address>"


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that is run under a number
        return os.environ.get("USER") or "nobody"
