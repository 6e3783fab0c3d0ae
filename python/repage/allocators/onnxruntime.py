"""Puts ONNX Runtime's CUDA sessions on Repage.

The only hook that its Python package has is the provider option `gpu_external_alloc`. A session that has it
does all its work on the default stream, so its blocks are allocated on that stream too.
"""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from repage._startup._repage_watcher import after_import
from repage.allocators import _native

__all__ = ["install"]

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_WITHOUT_STREAMS = (_CPU, "AzureExecutionProvider")
_ALLOC, _FREE = "gpu_external_alloc", "gpu_external_free"
# ONNX Runtime refuses, or would ignore, each of these beside an external allocator.
_NEED_THE_ARENA = ("user_compute_stream", "enable_cuda_graph", "gpu_mem_limit", "gpu_device_mem_limit")
_UNSET = ("", "0", "false", str(2**64 - 1))
_TORCH_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"
_RUNS = ("run", "run_async", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")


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
    for name in _RUNS:
        if run := getattr(session, name, None):  # older releases have fewer
            setattr(session, name, _without_shrinkage(run))


def _creating_on_repage(create: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(create)
    def create_on_repage(
        session: Any, providers: Any, provider_options: Any, *rest: Any, **named: Any
    ) -> None:
        session._on_repage = False
        chosen = _options_by_provider(providers, provider_options)
        if _CUDA not in chosen:
            return create(session, providers, provider_options, *rest, **named)

        def create_with(hooks: dict[str, str]) -> bool:
            options = chosen | {_CUDA: chosen[_CUDA] | hooks}
            create(session, list(options), list(options.values()), *rest, **named)
            return _CUDA in session.get_providers()

        if chosen[_CUDA].get(_FREE) == str(_native.free_hook()):  # copied from another session's options
            chosen[_CUDA] |= {_ALLOC: "0", _FREE: "0"}
        if (
            _is_set(chosen[_CUDA], _ALLOC)
            or _entry(session._sess_options, "session.use_env_allocators") == "1"
        ):
            create_with({})
            return None
        # A portable list names providers that this build lacks. A plugin shows only once it has started.
        available = sys.modules["onnxruntime"].get_available_providers()
        obstacle = _obstacle(chosen[_CUDA], [name for name in chosen if name in available])
        if obstacle is None:
            # ONNX Runtime answers a failure by using the CPU, and ours must never be the cause of that.
            try:
                with _no_memory_pattern(session):
                    started = create_with(_hooks(chosen[_CUDA]))
                    obstacle = _obstacle({}, session.get_providers()) if started else "CUDA did not start"
                    session._on_repage = obstacle is None
            except Exception as error:
                obstacle = str(error)
        if not session._on_repage and create_with({}):
            _warn(f"This ONNX Runtime session keeps an arena of its own, outside Repage: {obstacle}.")
        return None

    return create_on_repage


def _warn(message: str) -> None:
    """The session works as it would without Repage, so even `-W error` must not end it."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    except RuntimeWarning:
        print(f"repage: {message}", file=sys.stderr)


def _options_by_provider(providers: Any, provider_options: Any) -> dict[str, dict[str, str]]:
    """Empty if the arguments are wrong, which ONNX Runtime then reports itself."""
    from onnxruntime.capi import onnxruntime_inference_collection as sessions

    available = sys.modules["onnxruntime"].get_available_providers()
    try:
        names, options = sessions.check_and_normalize_provider_args(providers, provider_options, available)
    except ValueError:
        return {}
    return dict(zip(names, options, strict=True))


def _is_set(options: dict[str, str], name: str) -> bool:
    return options.get(name, "").strip().lower() not in _UNSET


def _obstacle(options: dict[str, str], providers: Iterable[str]) -> str | None:
    """Why a session with these CUDA options and providers cannot take an external allocator, if it cannot."""
    reasons = [f"it sets {name}" for name in _NEED_THE_ARENA if _is_set(options, name)]
    reasons += [f"{it} has streams of its own" for it in providers if it not in (_CUDA, *_WITHOUT_STREAMS)]
    return ", and ".join(reasons) or None


def _hooks(options: dict[str, str]) -> dict[str, str]:
    device = int(options.get("device_id", 0))
    if (allocate := _native.allocate_hook(device)) is None:
        raise ValueError(f"Repage has no hook for device {device}")
    if _torch_has_a_fraction(device):
        raise ValueError("PyTorch's memory fraction would limit the session too")
    return {_ALLOC: str(allocate), _FREE: str(_native.free_hook())}


def _torch_has_a_fraction(device: int) -> bool:
    """A program sets one to leave the rest of the card to others, such as this session."""
    if any("per_process_memory_fraction" in os.environ.get(name, "") for name in _TORCH_SETTINGS):
        return True
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized() or cuda.get_allocator_backend() != "repage":
        return False
    return bool(cuda.get_per_process_memory_fraction(device) < 1)


def _entry(options: Any, key: str) -> str:
    """An entry of a session's or a run's options. Both raise an error for one that is not set."""
    read = getattr(options, "get_session_config_entry", None) or getattr(
        options, "get_run_config_entry", None
    )
    try:
        return read(key) if read else ""
    except RuntimeError:
        return ""


@contextlib.contextmanager
def _no_memory_pattern(session: Any) -> Iterator[None]:
    """A memory pattern is one block for a whole run, and can be larger than its tensors ever are together.

    The arena does without it when it does not fit. An error from an external allocator ends the run instead.
    """
    given = session._sess_options
    session._sess_options = options = given or sys.modules["onnxruntime"].SessionOptions()
    before, options.enable_mem_pattern = options.enable_mem_pattern, False
    try:
        yield
    finally:
        options.enable_mem_pattern = before
        if not session._on_repage:
            session._sess_options = given


def _without_shrinkage(run: Callable[..., Any]) -> Callable[..., Any]:
    """A run fails if it asks to shrink a GPU arena that is not there, so this takes that request out."""
    run_options = sys.modules["onnxruntime"].RunOptions

    @functools.wraps(run)
    def run_without_shrinkage(session: Any, *arguments: Any, **named: Any) -> Any:
        for argument in (*arguments, *named.values()) if getattr(session, "_on_repage", False) else ():
            if isinstance(argument, run_options) and "gpu" in (arenas := _entry(argument, _SHRINKAGE)):
                others = (arena for arena in arenas.split(";") if "gpu" not in arena)
                argument.add_run_config_entry(_SHRINKAGE, ";".join(others))
        return run(session, *arguments, **named)

    return run_without_shrinkage
