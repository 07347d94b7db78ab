"""Cached eager calls, which skip conversion, promotion and the dispatcher.

A function's second call with some Metas and settings is watched. If it comes to one op on the very
tensors that it was given, later calls go straight to that op's kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from piragua._src.core.dtypes import DType
from piragua._src.core.trees import leaves
from piragua._src.dispatch import cache, devices, dispatcher, thunks
from piragua._src.dispatch.modes import DispatchMode, Proceed
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import Tensor, wrap
from piragua._src.dispatch.thunks import Source, Thunk

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN = (int, bool, str, type(None), DType)
_UNFIT = object()  # in a key, stands for a setting that may change, such as an array
_lookup = cache.entries.get


def cached(function: Function, operands: int = 0) -> Function:
    """Cache the calls of a function whose ops depend only on its arguments' Metas and settings.

    In a call with just `operands` arguments, a float is an operand whose value decides nothing.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if state.modes or not args:
            return function(*args, **kwargs)
        x = args[0]
        if len(args) == 1 and not kwargs and isinstance(x, Tensor):
            key: Hashable = function, x.meta
            thunk = _lookup(key)
            result = thunk and thunk(x)
        else:
            key = _key(function, operands, args, kwargs)
            thunk = _lookup(key)
            result = thunk and thunk(*args)
        if result is None:
            return _uncached(function, operands, args, kwargs, key, thunk)
        return result

    return cast(Function, functools.wraps(function, updated=())(call))


def cached_operator(
    function: Callable[[Tensor, object], Tensor],
) -> Callable[[Tensor, object], Tensor]:
    """Do what `cached` does for a binary operator, in less time."""

    def call(self: Tensor, other: object) -> Tensor:
        if state.modes:
            return function(self, other)
        if isinstance(other, Tensor):
            key: Hashable = function, self.meta, other.meta
        elif type(other) is float:
            key = function, self.meta, float
        elif type(other) is int:
            key = function, self.meta, other
        else:
            return function(self, other)
        thunk = _lookup(key)
        result = thunk and thunk(self, other)
        if result is None:
            return _uncached(function, 2, (self, other), {}, key, thunk)
        return result

    return functools.wraps(function)(call)


def _key(
    function: object, operands: int, args: Sequence[object], kwargs: dict[str, object]
) -> Hashable:
    key, are_operands = [function], len(args) == operands and not kwargs
    for x in args:
        if isinstance(x, Tensor):
            key.append(x.meta)
        elif type(x) is float and are_operands:
            key.append(float)
        else:
            key.append(_setting_key(x))
    for name, x in kwargs.items():
        key += name, _setting_key(x)
    return tuple(key)


def _setting_key(x: Any) -> object:
    """Equal keys must mean equal calls, but 1 equals 1.0 and True, and 0.0 equals -0.0."""
    kind = type(x)
    if kind is list or kind is tuple:
        return kind, *[item if type(item) is int else _setting_key(item) for item in x]
    if kind is float:
        return kind, x or repr(x)
    return (kind, x) if kind in _PLAIN else _UNFIT


def _seen_once(*args: object) -> None:
    """The entry of a call that may never come again, and so is not worth watching yet."""


def _no_thunk(*args: object) -> None:
    """The entry of a call that is more than one kernel."""


def _uncached(
    function: Callable[..., Any],
    operands: int,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    key: Hashable,
    entry: Thunk | None,
) -> Any:
    """Return the result of a call that no thunk has served, and make one if it is time."""
    if entry is None:
        cache.store(key, _seen_once)
    if entry is not _seen_once or not state.tuned:
        return function(*args, **kwargs)
    tensors = [x for x in args if isinstance(x, Tensor)]
    if not tensors or any(part is _UNFIT for part in leaves(key)):
        cache.store(key, _no_thunk)
        return function(*args, **kwargs)
    if not devices.are_on_host(tensors):
        return function(*args, **kwargs)
    if len(set(tensors)) < len(tensors):  # the watcher could not tell which is which
        handles = tuple(wrap(x._array, x.meta) if isinstance(x, Tensor) else x for x in args)
        _uncached(function, operands, handles, kwargs, key, entry)
        return function(*args, **kwargs)
    watcher = _Watcher()
    with using(watcher=watcher):
        result = function(*args, **kwargs)
    cache.store(key, watcher.thunk(args, len(args) == operands and not kwargs, result) or _no_thunk)
    return result


class _Watcher(DispatchMode):
    """Lists the ops that a function calls, but not those that they call in turn."""

    def __init__(self) -> None:
        self._calls: list[tuple[Primitive, Operands, Attrs, object]] = []

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Run the op, and note it."""
        with using(watcher=None):
            results = proceed(op, operands, attrs)
        self._calls.append((op, operands, attrs, results))
        return results

    def thunk(self, args: tuple[object, ...], are_operands: bool, result: object) -> Thunk | None:
        """Return what repeats the call that gave `result`, if that came to one kernel."""
        if not self._calls:
            return None
        *earlier, (op, operands, attrs, last) = self._calls
        if last is not result or not op.is_plain or not isinstance(result, Tensor):
            return None
        if op.effects or (op.decompose and not op.rules):
            return None
        if any(kernel.is_from_user for kernel in op.kernels):
            return None
        if any(their_operands or other.effects for other, their_operands, *_ in earlier):
            return None  # more was done than to make constants
        prepared = dispatcher.prepare(op, tuple(x.meta for x in operands), attrs, None)
        if not (prepared.kernel and prepared.is_exact and result.meta == prepared.metas[0]):
            return None
        sources = _sources(args, are_operands, operands)
        if sources is None:
            return None
        return thunks.make(op, prepared, attrs, len(args), sources, operands, args)


def _sources(args: Sequence[object], are_operands: bool, operands: Operands) -> list[Source] | None:
    """Return where each operand comes from, unless one is neither an argument nor a number."""
    positions = {id(x): n for n, x in enumerate(args) if isinstance(x, Tensor)}
    numbers = [x for x in operands if id(x) not in positions]
    if not positions.keys() <= set(map(id, operands)):
        return None  # a tensor's data were read as a setting
    if any(x.meta.shape or type(x._array) is not np.ndarray for x in numbers):
        return None
    made = [Source("constant", -1)] * len(numbers)
    if are_operands and float in map(type, args):
        others = [n for n, x in enumerate(args) if not isinstance(x, Tensor)]
        if len(others) != len(numbers):
            return None
        made = [Source("float" if type(args[n]) is float else "constant", n) for n in others]
    return [
        Source("tensor", positions[id(x)]) if id(x) in positions else made.pop(0) for x in operands
    ]
