"""Searches the objects of the process, which takes a tenth of a second or so."""

import gc
import itertools
from typing import Any


def subclasses(*classes: type) -> list[type]:
    """Those classes, and all that derive from them."""
    found, unvisited = {}, list(classes)
    while unvisited:
        if id(kind := unvisited.pop()) not in found:
            found[id(kind)] = kind
            unvisited += type.__subclasses__(kind)
    return list(found.values())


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
