"""Sorts Python objects by how much can be known of their state."""

from __future__ import annotations

import collections
import datetime
import decimal
import dis
import enum
import functools
import numbers
import os
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from piragua._src.core.dtypes import DType
from piragua._src.core.places import Place
from piragua._src.core.readings import Reading, type_of
from piragua._src.dispatch import OpDef
from piragua._src.jit.libraries import is_library, is_pure_module


class Machinery:
    """Marks an object of ours whose state is only a cache, and so no concern of a trace."""


Fact = TypeVar("Fact")
COLLECTIONS = (list, set, collections.deque)  # those whose items can change, but for dicts
SCALARS = frozenset({str, int, float, bool, type(None)})  # most immutable values; quick to test for
BOUND_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_IMMUTABLE = (
    *(int, float, str, bytes, numbers.Number, decimal.Decimal, type(None), type(...), range),
    *(type(NotImplemented), np.bool_, np.str_, np.dtype, np.finfo, np.iinfo, DType, Place),
    *(enum.Enum, re.Pattern, pathlib.PurePath, datetime.date, datetime.time, datetime.timedelta),
    *(types.CodeType, types.GenericAlias, types.UnionType, Reading, OpDef, Machinery),
)
# Classes written in C whose instances hold nothing but attributes and items.
_OPEN_BASES = {object, tuple, frozenset, dict, types.SimpleNamespace, *COLLECTIONS}
_OPEN_BASES |= {collections.OrderedDict, collections.defaultdict}
_IMMUTABLE_TYPE = 1 << 8  # the flag that CPython sets on classes written in C
_HEAP_TYPE = 1 << 9


def _for_each_class(function: Callable[[type], Fact]) -> Callable[[type], Fact]:
    return functools.lru_cache(maxsize=1024)(function)


def is_immutable(value: object) -> bool:
    """Tell whether `value` can never change, and holds nothing that can."""
    return _is_immutable_class(type(value))


@_for_each_class
def _is_immutable_class(kind: type) -> bool:
    return issubclass(kind, _IMMUTABLE) or kind is object


def is_python_class(kind: type) -> bool:
    """Tell whether a `class` statement made `kind`, so that its attributes can change."""
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


@_for_each_class
def is_transparent(kind: type) -> bool:
    """Tell whether the state of an instance is all in its attributes and its items."""
    if kind is type(os.environ):
        return True
    return all(
        base in _OPEN_BASES
        or (is_python_class(base) and is_pure_module(base.__module__))
        or (is_python_class(base) and not is_library(base.__module__))
        for base in kind.__mro__
    )


@_for_each_class
def members_of(kind: type) -> dict[str, types.MemberDescriptorType]:
    """Return the descriptors that `__slots__` gives a class."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if is_python_class(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def attributes_of(value: object) -> dict[str, Any] | None:
    """Return an instance's `__dict__`, if it has one, without running any of its code."""
    if not type(value).__dictoffset__:
        return None
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def is_same(a: object, b: object) -> bool:
    """Tell whether no code can tell two values apart, except by `is`."""
    if a is b:
        return True
    if type(a) is not type(b) or (type(a) is Reading and type_of(a) is not type_of(b)):
        return False
    if isinstance(a, (float, complex, np.inexact)):
        return repr(a) == repr(b)  # NaN equals itself here, and -0.0 is not 0.0
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return is_immutable(a) and bool(a == b)


def nested_code(code: types.CodeType) -> list[types.CodeType]:
    """Return `code`, and that of all the functions and comprehensions inside it."""
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return [code, *(found for item in inner for found in nested_code(item))]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType, *endings: str) -> frozenset[str]:
    """Return the names that some kinds of instruction use, in `code` or in functions inside it."""
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname.endswith(endings))
