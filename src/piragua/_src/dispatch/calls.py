"""Cached eager calls, which skip conversion, promotion and the dispatcher.

A function's second call with some Metas and settings is watched. If it comes to one op on the very
tensors that it was given, later calls go straight to that op's kernel. If it comes to several, they
are replayed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Layout
from piragua._src.core.trees import leaves
from piragua._src.dispatch import cache, devices, dispatcher, replays, thunks
from piragua._src.dispatch.modes import Proceed, WatchingMode
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import Tensor, wrap
from piragua._src.dispatch.thunks import Source, Thunk
from piragua._src.ir.program import flatten_operands, map_operands

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN = (int, bool, str, type(None), DType)
_UNFIT = object()  # in a key, stands for a setting that may change, such as an array
_OWN_KEYS = frozenset({int, DType})
_are_ints = frozenset({int}).issuperset
_lookup = cache.entries.get


def cached(function: Function, operands: int = 0) -> Function:
    """Cache the calls of a function whose ops depend only on its arguments' Metas and settings.

    In a call with just `operands` arguments, a float is an operand whose value decides nothing.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if state.modes or not args:
            return function(*args, **kwargs)
        x, y, count = args[0], args[-1], len(args)
        if kwargs or count > 2 or not isinstance(x, Tensor):
            key = _key(function, operands, args, kwargs)
        elif count == 1:  # the commonest forms get the same keys in less time
            key = function, x.meta
        elif type(y) is list and _are_ints(map(type, y)):
            key = function, x.meta, (list, *y)
        elif type(y) in _OWN_KEYS:
            key = function, x.meta, y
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
        elif x is None or type(x) in _OWN_KEYS:  # which equal nothing else in a key
            key.append(x)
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
        return (kind, *x) if _are_ints(map(type, x)) else (kind, *map(_setting_key, x))
    if kind is float:
        return kind, x or repr(x)
    return (kind, x) if kind in _PLAIN else _UNFIT


def _seen_once(*args: object) -> None:
    """The entry of a call that may never come again, and so is not worth watching yet."""


def _no_thunk(*args: object) -> None:
    """The entry of a call that only its function can repeat."""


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
    thunk = watcher.thunk(args, len(args) == operands and not kwargs, result)
    cache.store(key, thunk or watcher.replay(args, result) or _no_thunk)
    return result


class _Watcher(WatchingMode):
    """Lists the ops that a function calls, but not those that they call in turn."""

    def __init__(self) -> None:
        self._ops: list[tuple[Primitive, Operands, Attrs, object]] = []
        self._calls: list[replays.Call] = []
        self._is_repeatable = True  # whether those are all, and none has an effect

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Run the op, and note it."""
        with using(watcher=None):
            results = proceed(op, operands, attrs)
        self._ops.append((op, operands, attrs, results))
        self._is_repeatable &= not op.effects
        tensors = flatten_operands(operands)
        sources = [Source("tensor", n) for n in range(len(tensors))]
        make = functools.partial(_thunk, op, operands, attrs, results, tensors, sources)
        self._note(tensors, results, make)
        return results

    def call(self, compiled: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        """Run it, and note it."""
        with using(watcher=None):
            results = compiled(*tensors)
        self._note(tensors, results, lambda: compiled)
        return results

    def _note(
        self, tensors: Sequence[Tensor], result: object, make: Callable[[], Thunk | None]
    ) -> None:
        if isinstance(result, Tensor) and result.meta.layout is Layout.DENSE:
            array = None if result._is_strided else result._array
            self._calls.append(replays.Call(tensors, result, array, result._edge, make))
        else:
            self._is_repeatable = False

    def thunk(self, args: tuple[object, ...], are_operands: bool, result: object) -> Thunk | None:
        """Return what repeats the call that gave `result`, if that came to one kernel."""
        if not (self._ops and self._is_repeatable and len(self._ops) == len(self._calls)):
            return None
        *earlier, (op, operands, attrs, last) = self._ops
        if last is not result or any(their_operands for _, their_operands, *_ in earlier):
            return None  # more was done than to make constants
        sources = _sources(args, are_operands, flatten_operands(operands))
        return None if sources is None else _thunk(op, operands, attrs, result, args, sources)

    def replay(self, args: tuple[object, ...], result: object) -> Thunk | None:
        """Return what repeats the call off the tape, kernel by kernel."""
        return replays.make(self._calls, args, result) if self._is_repeatable else None


def _thunk(
    op: Primitive,
    operands: Operands,
    attrs: Attrs,
    result: Any,
    args: Sequence[object],
    sources: Sequence[Source],
) -> Thunk | None:
    """Return what repeats a call of an op, whose tensors come from `args`."""
    is_one_list = len(operands) == 1 and type(operands[0]) is tuple
    if not (op.is_plain or is_one_list) or (op.decompose and not op.rules):
        return None
    if any(kernel.is_from_user for kernel in op.kernels):
        return None
    prepared = dispatcher.prepare(op, map_operands(lambda x: x.meta, operands), attrs, None)
    if not (prepared.kernel and prepared.is_exact and result.meta == prepared.metas[0]):
        return None
    return thunks.make(op, prepared, attrs, len(args), sources, flatten_operands(operands), args)


def _sources(
    args: Sequence[object], are_operands: bool, operands: Sequence[Tensor]
) -> list[Source] | None:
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
