"""Reconciles the values that meet where two branches join, or where a loop comes round.

A value is a tensor, a Python number, or None for one that is not defined yet. Anything else must be
the same on both paths, and stays out of the Program.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Tensor
from piragua._src.ir.program import UNWRITTEN, VARIES, Block
from piragua._src.ops import arrays
from piragua._src.ops.basic import as_type, expand, from_array, full

_NUMBERS = (int, float, complex, sizes.Dim)


def is_data(value: Any) -> bool:
    """Tell whether `value` is a tensor, or can be made one."""
    return isinstance(value, (Tensor, np.ndarray, np.number, np.bool_, *_NUMBERS))


def as_tensor(value: Any) -> Tensor:
    """Return data as a tensor. A Python number has no axes."""
    if isinstance(value, (np.ndarray, np.generic)):
        return from_array(np.array(value))
    if isinstance(value, Tensor):
        return value
    return full((), value, dtypes.promote_with_number(dtypes.bool_, value))


def as_condition(value: Any, subject: str) -> Tensor:
    """Return a bool, or a tensor that holds one, as a tensor."""
    if not is_data(value):
        raise ArgumentError(f"{subject} must be a bool Tensor, not {type(value).__name__}")
    tensor = as_tensor(value)
    if tensor.dtype is not dtypes.bool_:
        raise DTypeError(f"{subject} must be bool, not {tensor.dtype.label}")
    if not sizes.may_equal(tensor.meta.numel, 1):
        raise ArgumentError(f"{subject} must have one element, not {list(tensor.meta.shape)}")
    return tensor


def seen_from(block: Block, meta: Meta) -> Meta:
    """Return `meta` with `VARIES` for each length that cannot be worked out in `block`."""
    if meta.shape == UNWRITTEN:
        return meta

    def is_visible(length: sizes.Size) -> bool:
        return all(block.sees(symbol.origin) for symbol in sizes.symbols_in(length))

    return meta._replace(shape=tuple(n if is_visible(n) else VARIES for n in meta.shape))


def declared(meta: Meta) -> Meta:
    """Return the Meta for a block argument or a result that holds any tensor that `meta` covers."""
    return meta if meta.layout is Layout.ARRAY else arrays.one_of(meta)


def covering(a: Meta, b: Meta, subject: str) -> Meta:
    """Return a Meta that describes both `a` and `b`."""
    if a.layout is not b.layout:
        raise ArgumentError(f"{subject} cannot be both a Tensor and a tensor array")
    return arrays.covering(a, b, subject)


def fitted(value: Any, other: Meta) -> Tensor:
    """Return a value as a tensor, made more like `other` where that keeps its meaning."""
    shape = tuple(1 if length == VARIES else length for length in other.shape)
    if value is None:
        if other.layout is Layout.ARRAY:
            return arrays.create_array(other.dtype)
        return full(shape, 0, other.dtype)
    if isinstance(value, _NUMBERS):
        number = 0 if isinstance(value, sizes.Dim) else value
        value = full((), value, dtypes.promote_with_number(other.dtype, number))
    tensor = as_tensor(value)
    if Layout.ARRAY in (tensor.meta.layout, other.layout):
        return tensor
    if tensor.ndim < other.rank and tensor.meta.numel == 1:
        return expand(tensor, shape)
    return tensor


def promoted(tensor: Tensor, other: Meta) -> Tensor:
    """Return `tensor` in a dtype that also holds what `other` describes."""
    if Layout.ARRAY in (tensor.meta.layout, other.layout):
        return tensor
    return as_type(tensor, dtypes.join(tensor.dtype, other.dtype))


def check_same(a: Any, b: Any, subject: str) -> None:
    """Refuse two values that differ, when at least one cannot be a tensor."""
    if a is not b and (is_data(a) or is_data(b) or a != b):
        kinds = " and ".join("a Tensor" if is_data(x) else f"{x!r:.40}" for x in (a, b))
        raise ArgumentError(f"{subject} cannot be both {kinds}")
