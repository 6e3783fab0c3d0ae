"""Searches the objects of the process."""

import gc
import inspect
import itertools
import sys
import threading
from types import FrameType
from typing import Any

_MOST_OBJECTS = 5_000_000
_LONGEST_CONTAINER = 100_000
_EVENTS = ("call", "return", "c_call", "c_return", "c_exception")
_CONTAINERS = {id(it) for it in (list, tuple, dict, set)}


def subclasses(*classes: type) -> list[type]:
    """Those classes, and all that derive from them."""
    found, unvisited = {}, list(classes)
    while unvisited:
        if id(kind := unvisited.pop()) not in found:
            found[id(kind)] = kind
            unvisited += type.__subclasses__(kind)
    return list(found.values())


def cuda_array_classes() -> list[type]:
    """Those of any library whose objects give their address through `__cuda_array_interface__`."""
    return [it for it in subclasses(object) if "__cuda_array_interface__" in vars(it)]


def instances(*classes: type) -> list[Any]:
    """A thread that is building a tuple gets a SystemError if a list from gc.get_objects() also refers to
    that tuple. So the list is made, searched and emptied by one chain of lazy iterators, which runs no Python
    code and so lets no other thread in.
    """
    wanted = set(map(id, subclasses(*classes)))
    everything: list[object] = []
    fill = map(everything.extend, map(gc.get_objects, [None]))
    search = itertools.compress(everything, map(wanted.__contains__, map(id, map(type, everything))))
    empty = map(list.clear, [everything])
    return list(itertools.chain(fill, search, empty))[1:-1]


def within_reach(classes: tuple[type, ...], least: int, limit: int) -> tuple[list[Any], set[int]]:
    """The instances of some classes, and the integers in a range, that the program can reach.

    It follows references from the modules and from every thread's variables, so it also finds what
    gc.freeze() has hidden. It takes about a second, and does not look through a data set.
    """
    wanted = set(map(id, subclasses(*classes)))
    found: list[Any] = []
    integers: set[int] = set()
    seen: set[int] = set()
    frontier: list[Any] = [sys.modules, *_variables(), *instances(*classes)]
    while frontier and len(seen) < _MOST_OBJECTS:
        holders = []
        for it in frontier:
            if (kind := type(it)) is int:
                if least <= it < limit:
                    integers.add(it)
            elif kind is not str and id(it) not in seen:
                seen.add(id(it))
                if id(kind) in wanted:
                    found.append(it)
                if id(kind) not in _CONTAINERS or len(it) <= _LONGEST_CONTAINER:
                    holders.append(it)
        frontier = gc.get_referents(*holders)
    return found, integers


def _variables() -> list[object]:
    """Of the other threads' running functions, which the garbage collector does not list."""
    values: list[object] = []
    for thread, innermost in sys._current_frames().items():
        frame = innermost if thread != threading.get_ident() else None
        inner: list[object] = []
        while frame is not None:
            inner = _take_variables(frame, _is_traced(frame, inner))
            values += [*inner, frame.f_globals]
            frame = frame.f_back
    return values


def _is_traced(frame: FrameType, inner: list[object]) -> bool:
    """`inner` are the variables of the frame that it called. A callback of sys.settrace() or sys.setprofile()
    has the frame and an event's name among them, perhaps in `*args`.
    """
    arguments = [*inner, *(it[0] for it in inner if type(it) is tuple and it)]
    return bool(frame.f_trace) or any(it is frame or (type(it) is str and it in _EVENTS) for it in arguments)


def _take_variables(frame: FrameType, is_traced: bool) -> list[object]:
    """Before Python 3.13, `f_locals` is a copy which the frame keeps, and which would keep tensors alive. So
    it is emptied, unless Python will write it back after a callback, or the program has it from locals().
    """
    variables, code = frame.f_locals, frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return [variables]  # a namespace, which may be any mapping
    values = list(variables.values())
    if type(variables) is dict and not is_traced and sys.getrefcount(variables) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):  # exec() may have added others
            variables.pop(name, None)
    return values
