"""Repeats of small eager calls, which skip conversion, promotion and the dispatcher.

A function's first call with some Metas and settings is watched. If it comes to one op on the very
tensors that it was given, later calls go straight to that op's kernel.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import dispatcher
from piragua._src.dispatch.operators import Operators
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Call, OpNode
from piragua._src.dispatch.tensor import Tensor, wrap

Function = TypeVar("Function", bound=Callable[..., Any])
_MOST_KNOWN = 256  # for each function
_PLAIN = (int, float, str, type(None), DType)
_tables: list[dict[Any, Any]] = []
_new, _quiet, _ndarray = object.__new__, dispatcher.QUIET.copy, np.ndarray


class _Shortcut(NamedTuple):
    kernel: Callable[..., Any]
    pick: Callable[[Any], tuple[Tensor, ...]]  # gives the operands, from arguments and constants
    constants: tuple[Tensor, ...]
    attrs: tuple[Any, ...]
    meta: Meta
    dtype: np.dtype[Any]
    call: Call | None
    is_view: bool
    is_generated: bool


def forget() -> None:
    """Make every function take the long way once more, as after a new kernel is registered."""
    for table in _tables:
        table.clear()


def _key(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.meta
    return (list, *x) if type(x) is list else (type(x), x)


def quick(function: Function) -> Function:
    """Give shortcuts to a function whose ops depend only on its arguments' Metas and settings."""
    table: dict[Any, _Shortcut | None] = {}
    _tables.append(table)

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.tracer is not None or state.amp is not None or gpu.loaded:
            return function(*args, **kwargs)
        try:
            key, count = args[0].meta, len(args)
            if count == 2:
                key = key, args[1].meta if type(args[1]) is Tensor else _key(args[1])
            elif count > 2:
                key = key, *map(_key, args[1:])
            if kwargs:
                key = key, *kwargs.items()
            found = table.get(key, table)
        except (AttributeError, IndexError, TypeError):
            found = None
        if found is None:
            return function(*args, **kwargs)
        if found is table:
            return _learn(function, args, kwargs, table, key)
        kernel, pick, constants, attrs, meta, dtype, taped, is_view, is_generated = found
        if is_generated and not state.tuned:
            return function(*args, **kwargs)
        operands = pick(args + constants)
        x = operands[0]
        if len(operands) == 2:
            y = operands[1]
            array = _quiet().run(kernel, x._array, y._array, *attrs)
        else:
            array, y = _quiet().run(kernel, x._settled() if is_view else x._array, *attrs), x
        if type(array) is not _ndarray or array.dtype is not dtype:
            array = _quiet().run(np.asarray, array, dtype)
        result = _new(Tensor)
        result._array, result.meta = array, meta
        if is_view:
            result._version = x._counter() if np.may_share_memory(array, x._array) else None
        elif array.ndim > 1 and not array.flags.c_contiguous:
            result._is_reordered = True
        if not (x.stop_gradient and y.stop_gradient) and taped and state.grad_enabled:
            OpNode(taped, operands, (result,), (meta,))
        return result

    return call  # type: ignore[return-value]


def _learn(function: Any, args: Any, kwargs: Any, table: dict[Any, Any], key: Any) -> Any:
    if state.calls is not None or not state.tuned or dispatcher.is_replaced():
        return function(*args, **kwargs)
    tensors, settings = _tensors(args), [x for x in args if not isinstance(x, Tensor)]
    if not all(isinstance(x, _PLAIN) for x in leaves([settings, kwargs])):
        return function(*args, **kwargs)
    if len(set(tensors)) < len(tensors):  # it would not show which is which
        handles = [wrap(x._array, x.meta) if isinstance(x, Tensor) else x for x in args]
        _learn(function, handles, kwargs, table, key)
        return function(*args, **kwargs)
    calls: list[Any] = []
    with using(calls=calls):
        result = function(*args, **kwargs)
    if len(table) >= _MOST_KNOWN:
        table.clear()
    # Equal keys must mean equal calls, but 0.0 equals -0.0.
    has_zero = any(isinstance(x, float) and not x for x in leaves([settings, kwargs]))
    table[key] = None if has_zero else _shortcut(args, kwargs, result, calls)
    return result


def _tensors(args: Any) -> list[Tensor]:
    return [x for x in args if isinstance(x, Tensor)]


def _shortcut(args: Any, kwargs: Any, result: Any, calls: list[Any]) -> _Shortcut | None:
    if not calls or any(earlier[0].label != "full" for earlier in calls[:-1]):
        return None
    op, operands, attrs, prepared, results = calls[-1]
    is_ours = not any(kernel.is_from_user for kernel in op.kernels)
    is_simple = prepared.kernel and prepared.is_exact and op.is_plain
    if not (is_ours and is_simple and len(results) == 1 and results[0] is result) or op.effects:
        return None
    if result.meta is not prepared.metas[0] or (op.decompose and not op.rules):
        return None
    constants = tuple(x for x in operands if all(x is not given for given in args))
    pool = [id(x) for x in (*args, *constants)]
    if len(_tensors(args)) + len(constants) != len(operands):
        return None
    if len(operands) > 2 - op.is_view or (constants and (kwargs or constants[0].meta.shape)):
        return None
    places = [pool.index(id(x)) for x in operands]
    pick = operator.itemgetter(*places if places[1:] else [slice(places[0], places[0] + 1)])
    meta = result.meta
    traits = prepared.call, op.is_view, prepared.is_generated
    return _Shortcut(prepared.kernel, pick, constants, attrs, meta, meta.dtype.numpy, *traits)


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Operators, _method, quick(getattr(Operators, _method)))
