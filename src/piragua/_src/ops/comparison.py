"""Comparisons, and choosing by their outcome."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Mask, Scalar
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import BOOL, REALS
from piragua._src.core.errors import DTypeError
from piragua._src.core.readings import Reading
from piragua._src.dispatch import Number, Tensor, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, assign, filled_like, meta_of
from piragua._src.ops.elementwise import always_bool, elementwise, single_value, zero_gradient

__all__ = [
    "clamp",
    "clip",
    "eq",
    "equal",
    "fmax",
    "fmin",
    "ge",
    "greater",
    "greater_equal",
    "greater_than",
    "gt",
    "heaviside",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "le",
    "less",
    "less_equal",
    "less_than",
    "lt",
    "maximum",
    "minimum",
    "nan_to_num",
    "ne",
    "not_equal",
]

_NUMBERS = (int, float, np.integer, np.floating)

_comparison = elementwise(result=always_bool)


@_comparison
def equal(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` equals `y`."""
    return x == y


@_comparison
def not_equal(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` differs from `y`."""
    return x != y


@_comparison
def less_than(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` is below `y`."""
    return x < y


@_comparison
def less_equal(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` is at most `y`."""
    return x <= y


@_comparison
def greater_than(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` is above `y`."""
    return x > y


@_comparison
def greater_equal(x: Scalar, y: Scalar) -> Scalar:
    """Return where `x` is at least `y`."""
    return x >= y


@_comparison
def isnan(x: Scalar) -> Scalar:
    """Return where `x` is not a number."""
    return x != x


@_comparison
def isinf(x: Scalar) -> Scalar:
    """Return where `x` is infinite."""
    return scalar.isinf(x) if x.dtype.kind in "fc" else x != x


@_comparison
def isfinite(x: Scalar) -> Scalar:
    """Return where `x` is neither infinite nor NaN."""
    return scalar.isfinite(x) if x.dtype.kind in "fc" else x == x


@public
def isposinf(x: Tensor) -> Tensor:
    """Return where `x` is positive infinity."""
    return equal(x, math.inf)


@public
def isneginf(x: Tensor) -> Tensor:
    """Return where `x` is negative infinity."""
    return equal(x, -math.inf)


@elementwise()
def where(condition: Mask, x: Scalar, y: Scalar) -> Scalar:
    """Return `x` where `condition` holds, and `y` elsewhere."""
    return scalar.where(condition, x, y)


@where.vjp("x")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return where(condition, grad, 0)


@where.vjp("y")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return where(condition, 0, grad)


def _routed(first: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    return where(first, grad, 0), where(first, 0, grad)


def _won(winner: Tensor, loser: Tensor, grad: Tensor) -> Tensor:
    """Return the gradient where `winner` is the larger, and half of it at a tie."""
    return where(winner > loser, grad, where(winner == loser, grad / 2, 0))


@elementwise(accepts=REALS | BOOL, heeds_0d=True, ufunc="maximum")
def maximum(x: Scalar, y: Scalar) -> Scalar:
    """Return the larger of `x` and `y`, or NaN if either is NaN."""
    return scalar.maximum(x, y)


_larger_sizes = maximum.on_sizes(np.frompyfunc(sizes.maximum, 2, 1))


@maximum.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _won(x, y, grad), _won(y, x, grad)


@elementwise(accepts=REALS | BOOL, heeds_0d=True, ufunc="minimum")
def minimum(x: Scalar, y: Scalar) -> Scalar:
    """Return the smaller of `x` and `y`, or NaN if either is NaN."""
    return scalar.minimum(x, y)


_smaller_sizes = minimum.on_sizes(np.frompyfunc(sizes.minimum, 2, 1))


@minimum.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _won(y, x, grad), _won(x, y, grad)


@elementwise(accepts=REALS, ufunc="fmax", heeds_0d=True)
def fmax(x: Scalar, y: Scalar) -> Scalar:
    """Return the larger of `x` and `y`. A NaN loses to any number."""
    return scalar.where((x >= y) | scalar.isnan(y), x, y)


@fmax.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _routed((x >= y) | isnan(y), grad)


@elementwise(accepts=REALS, ufunc="fmin", heeds_0d=True)
def fmin(x: Scalar, y: Scalar) -> Scalar:
    """Return the smaller of `x` and `y`. A NaN loses to any number."""
    return scalar.where((x <= y) | scalar.isnan(y), x, y)


@fmin.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _routed((x <= y) | isnan(y), grad)


@elementwise(accepts=REALS, name="pd_op.clip")
def clip_between(x: Scalar, min: Number | None, max: Number | None) -> Scalar:
    """Return `x` held between two numbers. A bound that is None does not apply."""
    x = x if min is None else scalar.maximum(x, min)
    return x if max is None else scalar.minimum(x, max)


@clip_between.on_sizes
def _(x: Scalar, min: Number | None, max: Number | None) -> Scalar:
    x = x if min is None else _larger_sizes(x, min)
    return x if max is None else _smaller_sizes(x, max)


@clip_between.vjp("x")
def _(grad: Tensor, x: Tensor, min: Number | None, max: Number | None) -> Tensor:
    grad = grad if min is None else where(x >= min, grad, 0)
    return grad if max is None else where(x <= max, grad, 0)


@public
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Return `x` held between `min` and `max`, each a number, a tensor or None."""
    if isinstance(min, _NUMBERS) and isinstance(max, _NUMBERS):  # before one becomes a size
        _check_order(min, max)
    low, high = _bound(min, "min"), _bound(max, "max")
    if meta_of(x).dtype.kind in "iu" and any(map(_is_float, (low, high))):
        x = as_type(x, dtypes.float32)
    has_tensor = any(isinstance(bound, Tensor) for bound in (low, high))
    is_changing = any(isinstance(bound, (sizes.Dim, Reading)) for bound in (low, high))
    if is_changing and not has_tensor and x.dtype.kind == "f":
        return _clip_to_changing(x, low, high)
    if is_changing or has_tensor:
        low, high = (as_type(b, x.dtype) if isinstance(b, Tensor) else b for b in (low, high))
        # `maximum` and `minimum` would halve the gradient at a bound.
        x = x if low is None else where(x < low, low, x)
        return x if high is None else where(x > high, high, x)
    if low is not None and high is not None:
        _check_order(low, high)
    if x.dtype.kind in "iu":  # a bound may lie outside the dtype
        limits = np.iinfo(x.dtype.numpy)
        low, high = (
            b if b is None else sorted((limits.min, b, limits.max))[1] for b in (low, high)
        )
    return clip_between(x, low, high)


def _clip_to_changing(x: Tensor, low: Any, high: Any) -> Tensor:
    """Do `clip_between` with bounds that each run gives. As there, a NaN gets no gradient."""
    nan = filled_like(x, math.nan)
    if low is not None:
        x = where(x >= low, x, where(x < low, low, nan))
    return x if high is None else where(x <= high, x, where(x > high, high, nan))


def _check_order(low: Number, high: Number) -> None:
    if low > high:
        raise ValueError(f"clip: min is {low}, which is above max, {high}")


def _bound(value: Any, what: str) -> Any:
    if value is None or (isinstance(value, Tensor) and value.meta.numel != 1):
        return value
    return single_value(value, f"clip: {what}")


def _is_float(bound: Any) -> bool:
    return bound.dtype.kind == "f" if isinstance(bound, Tensor) else isinstance(bound, float)


@elementwise(accepts=REALS)
def heaviside(x: Scalar, y: Scalar) -> Scalar:
    """Return 0 where `x` is negative, `y` where it is zero, and 1 where it is positive."""
    return scalar.where(x == 0, y, scalar.where(x > 0, scalar.full_like(x, 1), 0))


@heaviside.vjp("x", "y")
def _(grad: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return zero_gradient(grad), where(x == 0, grad, 0)


@public
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Return `x` with NaNs and infinities replaced, the latter by default by the dtype's limits."""
    if meta_of(x).dtype not in REALS | BOOL:
        raise DTypeError(f"nan_to_num: x is {x.dtype.label}, but must be real, and not float8")
    if x.dtype.kind != "f":
        return assign(x)
    largest = float(np.nextafter(*np.array([math.inf, 0], x.dtype.numpy)))
    posinf = largest if posinf is None else posinf
    neginf = -largest if neginf is None else neginf
    return _with_stand_ins(x, nan, posinf, neginf)


@fused()
def _with_stand_ins(x: Tensor, nan: float, posinf: float, neginf: float) -> Tensor:
    result = where(x == math.inf, posinf, x)
    result = where(x == -math.inf, neginf, result)
    return where(isnan(x), nan, result)


eq, ne, le, ge, clamp = equal, not_equal, less_equal, greater_equal, clip
lt = less = less_than
gt = greater = greater_than
