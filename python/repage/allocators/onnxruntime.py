"""Puts ONNX Runtime's CUDA sessions on Repage: call `install()` before creating them.

The only hook that its Python package has is the provider option `gpu_external_alloc`. A session that has it
does all its work on the default stream, so its blocks are allocated on that stream too.
"""

import contextlib
import functools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from repage._launch.startup._repage_watcher import after_import
from repage.allocators import _driver, _native, _onnx_runs

__all__ = ["install"]

_CUDA = "CUDAExecutionProvider"
_WITHOUT_STREAMS = ("CPUExecutionProvider", "AzureExecutionProvider")
_HOOKS = ("gpu_external_alloc", "gpu_external_free")
# The first is the program's own allocator. ONNX Runtime refuses, or would ignore, the others beside ours.
_EXCLUDE_OUR_HOOKS = (
    _HOOKS[0],
    "user_compute_stream",
    "enable_cuda_graph",
    "gpu_mem_limit",
    "gpu_device_mem_limit",
)
_UNSET = ("", "0", "false", str(2**64 - 1))
_TORCH_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")

_Providers = dict[str, dict[str, str]]  # each provider's options, in their order of precedence

_pools = _native.Pools(__name__, "ONNX Runtime")
_creating = threading.Lock()  # see _hooks_kept_to_one_session


@functools.cache
def install() -> None:
    """Makes the CUDA sessions that are created from now on use Repage. It does not import onnxruntime."""
    after_import("onnxruntime", _wrap_sessions)


def _wrap_sessions() -> None:
    runtime = sys.modules["onnxruntime"]
    # The name may also be that of a build without CUDA, a stand-in, or a user's folder.
    if _CUDA not in getattr(runtime, "get_available_providers", list)():
        return
    session = runtime.InferenceSession
    # Every way to make or remake a session passes through this method.
    session._create_inference_session = _creating_on_repage(session._create_inference_session)
    _onnx_runs.wrap(session)


def _creating_on_repage(create: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(create)
    def create_on_repage(
        session: Any, providers: Any, provider_options: Any, *rest: Any, **named: Any
    ) -> None:
        def create_with(options: _Providers) -> None:
            create(session, list(options), list(options.values()), *rest, **named)

        chosen = _options_by_provider(providers, provider_options)
        with _creating if _CUDA in chosen else contextlib.nullcontext():
            obstacle = _obstacle(session, chosen) or _try_on_repage(session, chosen, create_with)
            if obstacle is None:
                return
            if _CUDA in chosen:
                _pools.give_back()  # the session's arena may need the room
            create(session, providers, provider_options, *rest, **named)
        if _CUDA in session.get_providers():
            _warn(f"This ONNX Runtime session keeps its own memory, outside Repage: {obstacle}.")

    return create_on_repage


def _try_on_repage(session: Any, chosen: _Providers, create_with: Callable[[_Providers], None]) -> str | None:
    """Returns why the session could not be created on Repage, if it could not.

    ONNX Runtime answers a failure by using the CPU, and ours must never be the cause of that.
    """
    given, pool = session._sess_options, None
    try:
        pool = _pools.on(int(chosen[_CUDA].get("device_id", 0)))
        hooks = dict(zip(_HOOKS, map(str, pool.hooks()), strict=True))
        with _hooks_kept_to_one_session(), _no_memory_pattern(session):
            create_with(chosen | {_CUDA: chosen[_CUDA] | hooks})
        # A plugin provider shows only once it has started.
        started = session.get_providers()
        obstacle = _streams_of_others(started) if _CUDA in started else "CUDA did not start"
    except Exception as error:
        obstacle = str(error)
    if obstacle is None and pool is not None:
        # Programs pass these options on, to sessions on other GPUs and to other processes.
        session.get_provider_options()[_CUDA] |= dict.fromkeys(_HOOKS, "0")
        _onnx_runs.pools[session._sess] = pool
        # The compiled session has freed its weights by the time that its weak references are cleared.
        weakref.finalize(session._sess, pool.give_back).atexit = False
        return None
    session._sess_options = given
    return obstacle


@contextlib.contextmanager
def _hooks_kept_to_one_session() -> Iterator[None]:
    """ONNX Runtime keeps the latest session's hooks in a global variable, though they serve only one GPU.

    A CUDA provider without options inherits them, and so does a GPU's allocator of OrtValues when it is first
    used. So those allocators are made beforehand, and the variable is cleared before the next session.
    """
    _start_allocators_of_values()
    try:
        yield
    finally:
        sys.modules["onnxruntime"].SessionOptions().add_provider(_CUDA, dict.fromkeys(_HOOKS, "0"))


@functools.cache
def _start_allocators_of_values() -> None:
    import numpy

    for device in range(_driver.device_count()):  # an empty value takes no memory and starts no context
        sys.modules["onnxruntime"].OrtValue.ortvalue_from_shape_and_type([0], numpy.float32, "cuda", device)


@contextlib.contextmanager
def _no_memory_pattern(session: Any) -> Iterator[None]:
    """A memory pattern is one block for a whole run, and can be larger than its tensors ever are together.

    The arena does without it when it does not fit. An error from an external allocator ends the run instead.
    """
    session._sess_options = options = session._sess_options or sys.modules["onnxruntime"].SessionOptions()
    before, options.enable_mem_pattern = options.enable_mem_pattern, False
    try:
        yield
    finally:
        options.enable_mem_pattern = before


def _options_by_provider(providers: Any, provider_options: Any) -> _Providers:
    """Empty if the arguments are wrong, which ONNX Runtime then reports itself."""
    from onnxruntime.capi import onnxruntime_inference_collection as sessions

    available = sys.modules["onnxruntime"].get_available_providers()
    try:
        names, options = sessions.check_and_normalize_provider_args(providers, provider_options, available)
    except ValueError:
        return {}
    return dict(zip(names, options, strict=True))


def _obstacle(session: Any, chosen: _Providers) -> str | None:
    """Why the session cannot take Repage's hooks, if that shows before it is created."""
    runtime = sys.modules["onnxruntime"]
    if _CUDA not in chosen:
        return "its `providers` argument does not name CUDA"
    if not hasattr(runtime.SessionOptions, "add_provider"):
        return "Repage needs ONNX Runtime 1.22 or later"
    if names := [it for it in _EXCLUDE_OUR_HOOKS if chosen[_CUDA].get(it, "").strip().lower() not in _UNSET]:
        return f"it sets {' and '.join(names)}"
    if _uses_shared_allocators(session._sess_options):
        return "it sets session.use_env_allocators"
    if _torch_has_a_fraction(chosen[_CUDA].get("device_id", "0")):
        return "PyTorch's memory fraction would limit the session too"
    # A portable list names providers that this build lacks.
    return _streams_of_others(name for name in chosen if name in runtime.get_available_providers())


def _streams_of_others(providers: Iterable[str]) -> str | None:
    others = [name for name in providers if name not in (_CUDA, *_WITHOUT_STREAMS)]
    return f"{others[0]} has streams of its own" if others else None


def _uses_shared_allocators(options: Any) -> bool:
    try:
        return options is not None and options.get_session_config_entry("session.use_env_allocators") == "1"
    except RuntimeError:  # it is not set
        return False


def _torch_has_a_fraction(device: str) -> bool:
    """A program sets one to leave the rest of the card to others, such as this session."""
    if any("per_process_memory_fraction" in os.environ.get(name, "") for name in _TORCH_SETTINGS):
        return True
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized() or cuda.get_allocator_backend() != "repage":
        return False
    return any(
        cuda.get_per_process_memory_fraction(it) < 1 for it in range(cuda.device_count()) if str(it) == device
    )


def _warn(message: str) -> None:
    """The session works as it would without Repage, so even `-W error` must not end it."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    except RuntimeWarning:
        print(f"repage: {message}", file=sys.stderr)
