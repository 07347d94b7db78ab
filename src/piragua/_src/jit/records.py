"""Decides which objects among a function's arguments are known by their type and contents.

An object is first known by its identity, and guarded only as far as it is read. That suits one that
lasts. Where each call may bring a new one, such as a decoder's cache, its class is *opened*: a
trace gets a copy of such a *record*, whose tensors and numbers are inputs, and each run repeats on
the caller's object what was done to the copy. A class for which that fails is closed for good.
"""

from __future__ import annotations

import argparse
import collections
import functools
import types
from collections.abc import Hashable, Iterable

from piragua._src.jit.libraries import is_library
from piragua._src.jit.watching.objects import is_immutable, is_python_class, is_transparent

_MAX_FORMS = 8  # of the calls with records of one class; a list that grows in one would never end
_MAX_CLASSES = 256
_NEUTRAL_BASES = (object, types.SimpleNamespace, argparse.Namespace)
_NEUTRAL_MODULES = ("abc", "collections.abc", "typing")


@functools.lru_cache(maxsize=1024)
def is_record_class(kind: type) -> bool:
    """Tell whether an instance is nothing but its attributes, so that a copy can stand for it."""
    bases = [base for base in kind.__mro__ if base not in _NEUTRAL_BASES]
    return (
        kind is not object
        and is_transparent(kind)
        and not hasattr(kind, "__del__")
        and all(map(_is_plain_base, bases))
    )


def _is_plain_base(base: type) -> bool:
    is_neutral = base.__module__ in _NEUTRAL_MODULES or not is_library(base.__module__)
    return is_python_class(base) and is_neutral


class RecordClasses:
    """What one function has learnt about the classes of its arguments."""

    def __init__(self) -> None:
        self._firsts: dict[
            type, int
        ] = {}  # the id of the first instance, which a trace keeps alive
        self._opened: set[type] = set()
        self._closed: set[type] = set()
        self._forms = collections.defaultdict[type, set[int]](set)

    def opens(self, value: object, is_in_record: bool) -> bool:
        """Tell whether an argument, or a part of one, is to be known by its contents."""
        kind: type = type(value)
        if kind in self._closed or is_immutable(value) or not is_record_class(kind):
            return False
        if is_in_record or kind in self._opened:
            return True
        if len(self._firsts) >= _MAX_CLASSES and kind not in self._firsts:
            return False
        return self._firsts.setdefault(kind, id(value)) != id(value)

    def note_made(self, objects: Iterable[object]) -> None:
        """Learn that the function makes these, so that a caller may pass a new one back."""
        if len(self._opened) < _MAX_CLASSES:
            self._opened.update(filter(is_record_class, map(type, objects)))

    def admits(self, records: Iterable[object], key: Hashable) -> bool:
        """Count a call that needs a tracing, and tell whether its records are still worth one."""
        known = [self._forms[kind] for kind in set(map(type, records))]
        for forms in known:
            forms.add(hash(key))
        return all(len(forms) <= _MAX_FORMS for forms in known)

    def close(self, records: Iterable[object]) -> None:
        """Know all objects of the classes of these by their identity from now on."""
        self._closed.update(map(type, records))


class Closing(Exception):
    """Says that a call must be made again, with some of its records known by their identity."""

    def __init__(self, records: Iterable[object]) -> None:
        self.records = list(records)
