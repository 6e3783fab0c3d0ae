"""Carries a region over to the threads on which `from_pretrained` copies weights to the device.

A region belongs to one thread, because another thread's tensors must not fall asleep under it. But these
threads work only for the caller, which waits for them.
"""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import local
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
    _follow_loaders()
    outer, _thread.tag = _thread.tag, tag
    try:
        yield
    finally:
        _thread.tag = outer
        adapter.call("leave")


@functools.cache
def _follow_loaders() -> None:
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_in_region(self: Any, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if _thread.tag is not None and _is_a_loader(task):
            return submit(self, scope(_thread.tag)(functools.partial(task, *args, **kwargs)))
        return submit(self, task, *args, **kwargs)

    ThreadPoolExecutor.submit = submit_in_region  # type: ignore[method-assign]


def _is_a_loader(task: Callable[..., Any]) -> bool:
    function = task.func if isinstance(task, functools.partial) else task
    return str(getattr(function, "__module__", "")).startswith(_LOADERS)
