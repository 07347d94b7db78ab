"""Comparisons, and choosing by their outcome."""

from __future__ import annotations

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Mask, Scalar
from piragua._src.core.dtypes import BOOL, NUMBERS, REALS
from piragua._src.dispatch import Tensor
from piragua._src.ops.elementwise import always_bool, elementwise

__all__ = [
    "equal",
    "fmax",
    "fmin",
    "greater_equal",
    "greater_than",
    "isnan",
    "less_equal",
    "less_than",
    "maximum",
    "minimum",
    "not_equal",
]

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


@elementwise(accepts=NUMBERS, result=always_bool)
def isnan(x: Scalar) -> Scalar:
    """Return where `x` is not a number."""
    return scalar.isnan(x)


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


def _shared(first: Tensor, tie: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    half = grad / 2
    return where(tie, half, where(first, grad, 0)), where(tie, half, where(first, 0, grad))


@elementwise(accepts=REALS | BOOL)
def maximum(x: Scalar, y: Scalar) -> Scalar:
    """Return the larger of `x` and `y`, or NaN if either is NaN."""
    return scalar.maximum(x, y)


@maximum.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _shared(x > y, x == y, grad)


@elementwise(accepts=REALS | BOOL)
def minimum(x: Scalar, y: Scalar) -> Scalar:
    """Return the smaller of `x` and `y`, or NaN if either is NaN."""
    return scalar.minimum(x, y)


@minimum.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _shared(x < y, x == y, grad)


@elementwise(accepts=REALS, ufunc="fmax")
def fmax(x: Scalar, y: Scalar) -> Scalar:
    """Return the larger of `x` and `y`. A NaN loses to any number."""
    return scalar.where((x >= y) | scalar.isnan(y), x, y)


@fmax.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _routed((x >= y) | isnan(y), grad)


@elementwise(accepts=REALS, ufunc="fmin")
def fmin(x: Scalar, y: Scalar) -> Scalar:
    """Return the smaller of `x` and `y`. A NaN loses to any number."""
    return scalar.where((x <= y) | scalar.isnan(y), x, y)


@fmin.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return _routed((x <= y) | isnan(y), grad)
