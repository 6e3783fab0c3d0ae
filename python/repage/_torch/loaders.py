"""Carries a region over to the threads on which `from_pretrained` copies weights to the device.

A region belongs to one thread, because another thread's tensors must not fall asleep under it. But these
threads work only for the caller, which waits for them. The loaders make their own thread pools and offer
no hook, so ThreadPoolExecutor.submit is wrapped, for as long as a region is open.
"""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import RLock, local
from typing import Any

from repage._torch import adapter

_LOADERS = ("transformers.core_model_loading", "transformers.modeling_utils", "diffusers.models.")


class _Thread(local):
    tag: bytes | None = None  # of its innermost region


_thread = _Thread()


@contextmanager
def scope(tag: bytes) -> Iterator[None]:
    """repage.region(), or with the empty tag repage.plain_memory()."""
    adapter.call("enter", tag)
    outer, _thread.tag = _thread.tag, tag
    try:
        with _wrapper.in_force():
            yield
    finally:
        _thread.tag = outer
        adapter.call("leave")


class _SubmitWrapper:
    def __init__(self) -> None:
        self._lock = RLock()
        self._open_regions = 0
        self._wrapper: Any = None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with self._lock:
            self._open_regions += 1
            if self._open_regions == 1:
                self._wrapper = _in_the_callers_region(ThreadPoolExecutor.submit)
                ThreadPoolExecutor.submit = self._wrapper  # type: ignore[method-assign]
        try:
            yield
        finally:
            with self._lock:
                self._open_regions -= 1
                # If another library has wrapped it meanwhile, ours stays under theirs, and does nothing.
                if not self._open_regions and vars(ThreadPoolExecutor)["submit"] is self._wrapper:
                    ThreadPoolExecutor.submit = self._wrapper.__wrapped__  # type: ignore[method-assign]


_wrapper = _SubmitWrapper()


def _in_the_callers_region(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    @functools.wraps(submit)
    def submit_in_region(self: Any, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if _thread.tag is not None and _is_a_loader(task):
            return submit(self, scope(_thread.tag)(functools.partial(task, *args, **kwargs)))
        return submit(self, task, *args, **kwargs)

    return submit_in_region


def _is_a_loader(task: Callable[..., Any]) -> bool:
    function = task.func if isinstance(task, functools.partial) else task
    return str(getattr(function, "__module__", "")).startswith(_LOADERS)
