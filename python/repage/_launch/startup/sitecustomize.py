"""Starts every Python under `repage run` or REPAGE=1, and waits for it to import torch.

A process that never does must pay nothing, so this imports only what the interpreter has already loaded.
It need not be the Python that Repage is installed for.
"""

import os
import sys

from _repage_watcher import after_import  # type: ignore[import-not-found]

_HERE = os.path.dirname(__file__)
_CARRIER = os.path.join(_HERE, "variables-")  # see launcher.py
_PYTHON_IS_TOO_OLD = sys.hexversion < 0x030A0000


def _call_hook() -> None:
    import importlib

    # A helper's own torch may be built for the CPU or ROCm, or be a stand-in. It has no allocator to replace.
    if getattr(getattr(sys.modules["torch"], "version", None), "cuda", None) is None:
        return
    if _PYTHON_IS_TOO_OLD:
        raise SystemExit(f"repage: {sys.executable} is older than Python 3.10, which Repage needs.")
    hook, _, package = os.environ.get("REPAGE_HOOK", "repage._launch.hooks:start").partition("@")
    module, _, function = hook.partition(":")
    _import_package(os.path.dirname(os.path.dirname(_HERE)))
    if package:
        _import_package(package)
    getattr(importlib.import_module(module), function)()


def _import_package(folder: str) -> None:
    """Imports one package by its place. Putting its parent on sys.path could shadow the job's own torch."""
    import importlib.machinery
    import importlib.util

    parent, name = os.path.split(folder)
    spec = importlib.machinery.PathFinder.find_spec(name, [parent])
    if name not in sys.modules and spec is not None and spec.loader is not None:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _restore_variables() -> None:
    """On another node, where a launcher has passed on PYTHONPATH and none of Repage's own variables."""
    entries = (it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it.startswith(_CARRIER))
    entry = next(entries, None)
    if entry is None or "REPAGE_STARTUP" in os.environ:
        return
    os.environ["REPAGE_STARTUP"] = _HERE
    for variable in os.fsdecode(bytes.fromhex(entry[len(_CARRIER) :].replace(os.sep, ""))).split("\0"):
        name, _, value = variable.partition("=")
        if name == "REPAGE_CONF" and os.environ.get(name):  # this node's own settings have the last word
            value = ",".join(it.strip(" \t\r\n'\"") for it in (value, os.environ[name]))
        os.environ[name] = value


def _run_the_users_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = ours


_restore_variables()
sys.path[:] = [entry for entry in sys.path if entry != _HERE and not entry.startswith(_CARRIER)]
del sys.modules["_repage_watcher"]
after_import("torch", _call_hook)
_run_the_users_sitecustomize()
