"""Calls a function once another module has been imported.

sitecustomize.py loads this in every Python of a job, so it imports only what is already loaded.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def after_import(name: str, action: "Callable[[], None]") -> None:
    """Calls `action` when the module's own code has run, or now if it has been imported already."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


def _act(action: "Callable[[], None]") -> None:
    """Python prints a SystemExit's message only on the main thread, and servers run scripts on others."""
    try:
        action()
    except SystemExit as stop:
        import threading

        if threading.current_thread() is not threading.main_thread():
            print(stop, file=sys.stderr)
        raise


class _Watcher:
    """An import finder that lets the others find the module, and adds the action to its loading."""

    def __init__(self, name: str, action: "Callable[[], None]") -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        # Libraries look modules up without importing them, so the watcher stays until this one is executed.
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_act(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _act(self._action)

            spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
