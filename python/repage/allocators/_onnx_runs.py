"""Gives the runs of an ONNX Runtime session on Repage the shrinkage and the errors that an arena has."""

import dataclasses
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from repage.allocators import _native, _report_source

_SHRINKAGE = "memory.enable_memory_arena_shrinkage"
_SHORTAGE = "Failed to allocate memory for requested buffer"
_BLOCKING_RUNS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")

pools: "weakref.WeakKeyDictionary[Any, _native.Pool]" = weakref.WeakKeyDictionary()
"""The pool of each session that is on Repage, by the compiled session inside an InferenceSession."""


@dataclasses.dataclass
class _Shrinkage:
    """A RunOptions' list of arenas to shrink, such as "cpu:0;gpu:0".

    A run fails if the list names an arena that its session lacks, and RunOptions cannot be copied. So the
    list is rewritten for each kind of session that it is passed to, while no run is reading it.
    """

    asked: str
    written: str
    runs: int = 0


_shrinkages: "weakref.WeakKeyDictionary[Any, _Shrinkage]" = weakref.WeakKeyDictionary()
_run_ended = threading.Condition()


def wrap(session_class: Any) -> None:
    for name in _BLOCKING_RUNS:
        if run := getattr(session_class, name, None):  # older releases have fewer
            setattr(session_class, name, _blocking(run))
    if run := getattr(session_class, "run_async", None):
        session_class.run_async = _with_a_callback(run)


def _blocking(run: Callable[..., Any]) -> Callable[..., Any]:
    errors = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"]
    options_class = sys.modules["onnxruntime"].RunOptions

    @functools.wraps(run)
    def run_as_on_an_arena(session: Any, *arguments: Any, **named: Any) -> Any:
        given = (it for it in (*arguments, *named.values()) if isinstance(it, options_class))
        end = _begin(session, next(given, None))
        try:
            return run(session, *arguments, **named)
        except errors.RuntimeException as error:
            # ONNX Runtime gives this class to whatever an external allocator throws.
            if _SHORTAGE not in str(error) or session._sess not in pools:
                raise
            _report_source.note_error(str(error))
            raise errors.Fail(str(error).replace("6 : RUNTIME_EXCEPTION", "1 : FAIL", 1)) from None
        finally:
            end()

    return run_as_on_an_arena


def _with_a_callback(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def run_async(
        session: Any,
        output_names: Any,
        input_feed: Any,
        callback: Any,
        user_data: Any,
        run_options: Any = None,
    ) -> Any:
        end = _begin(session, run_options)

        def end_and_call_back(*results: Any) -> None:
            end()
            callback(*results)

        try:
            return run(session, output_names, input_feed, end_and_call_back, user_data, run_options)
        except BaseException:
            end()
            raise

    return run_async


def _begin(session: Any, options: Any) -> Callable[[], None]:
    """Suits the run's options to its session. Returns what to call when the run has ended."""
    if options is None or session._sess is None:
        return lambda: None
    pool = pools.get(session._sess)
    with _run_ended:
        listed, known = _listed_arenas(options), _shrinkages.get(options)
        if not listed and known is None:
            return lambda: None
        shrinkage = known or _shrinkages.setdefault(options, _Shrinkage(listed, listed))
        if listed != shrinkage.written:  # the program has changed it
            shrinkage.asked = shrinkage.written = listed
        ours = () if pool is None else (f"gpu:{pool.device}", *(["gpu"] if pool.device == 0 else []))
        wanted = ";".join(arena for arena in shrinkage.asked.split(";") if arena not in ours)
        shrinks_ours = wanted != shrinkage.asked
        _run_ended.wait_for(lambda: shrinkage.written == wanted or not shrinkage.runs)
        if shrinkage.written != wanted:
            options.add_run_config_entry(_SHRINKAGE, wanted)
            shrinkage.written = wanted
        shrinkage.runs += 1

    def end() -> None:
        with _run_ended:
            shrinkage.runs -= 1
            _run_ended.notify_all()
        if pool and shrinks_ours:
            pool.give_back()

    return end


def _listed_arenas(options: Any) -> str:
    try:
        return str(options.get_run_config_entry(_SHRINKAGE))
    except RuntimeError:  # it is not set
        return ""
