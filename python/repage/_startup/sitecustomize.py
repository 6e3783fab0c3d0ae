"""Runs at the start of every Python under `repage run`, and waits for it to import torch.

A process that never does must pay nothing, so this imports only what the interpreter has already loaded.
It need not be the Python that Repage is installed for.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(__file__)


class _TorchWatcher:
    """An import finder that lets the others find torch, and acts once torch's own code has run."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        # Libraries look torch up without importing it, so the watcher stays until the module is executed.
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_call_hook(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == "torch" and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _call_hook()

            spec.loader.exec_module = execute_then_call_hook  # type: ignore[method-assign]
        return spec


def _call_hook() -> None:
    import importlib

    # Launchers for several nodes pass on PYTHONPATH and little else, so no variable may be needed here.
    hook, _, package = os.environ.get("REPAGE_HOOK", "repage._torch.job:start").partition("@")
    module, _, function = hook.partition(":")
    _import_package(os.path.dirname(_HERE))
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


def _run_the_users_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = ours


sys.path[:] = [entry for entry in sys.path if entry != _HERE]
sys.meta_path.insert(0, _TorchWatcher())
if "torch" in sys.modules:  # a .pth file has imported it
    _call_hook()
_run_the_users_sitecustomize()
