"""Whether two tensors agree, exactly or within a tolerance."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, meta_of
from piragua._src.ops.comparison import isfinite, isnan
from piragua._src.ops.elementwise import single_value
from piragua._src.ops.reduction import all

__all__ = ["allclose", "equal_all", "isclose"]

_HALF = 1 << 32


def _measurable(x: Tensor, what: str) -> Tensor:
    """Return `x` in a dtype whose differences do not wrap, and which holds a small tolerance."""
    dtype = meta_of(x, f"isclose: {what}").dtype
    return as_type(detach(x), dtypes.widened(dtype) if dtype.kind in "fc" else dtypes.float64)


def _is_integer(x: Tensor, what: str) -> bool:
    return meta_of(x, f"isclose: {what}").dtype.kind in "iu"


def _integer_gap(x: Tensor, y: Tensor) -> Tensor:
    """Return `abs(x - y)` as float64. Taken in two halves, it neither wraps nor loses low bits."""
    x, y = as_type(x, dtypes.int64), as_type(y, dtypes.int64)
    high = as_type(x // _HALF - y // _HALF, dtypes.float64)
    return abs(high * _HALF + as_type(x % _HALF - y % _HALF, dtypes.float64))


@public
def isclose(
    x: Tensor, y: Tensor, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Return where `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    return _isclose(x, y, *_tolerances(rtol, atol), bool(equal_nan))


def _tolerances(rtol: Any, atol: Any) -> tuple[Any, Any]:
    return single_value(rtol, "isclose: rtol"), single_value(atol, "isclose: atol")


@fused()
def _isclose(x: Tensor, y: Tensor, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    exact = _integer_gap(x, y) if _is_integer(x, "x") and _is_integer(y, "y") else None
    x, y = _measurable(x, "x"), _measurable(y, "y")
    reach = atol + rtol * abs(y)
    if exact is not None:
        return (exact == 0) | (exact <= reach)
    gap = abs(x - y)
    close = (x == y) | (isfinite(gap) & (gap <= reach))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@public
def allclose(
    x: Tensor, y: Tensor, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Tell whether `isclose` holds everywhere."""
    return _allclose(x, y, *_tolerances(rtol, atol), bool(equal_nan))


@fused()
def _allclose(x: Tensor, y: Tensor, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    return all(_isclose(x, y, rtol, atol, equal_nan))


@op()
def equal_all(x: Meta, y: Meta) -> Meta:
    """Tell whether `x` and `y` have the same shape and the same elements."""
    if x.dtype is not y.dtype:
        raise DTypeError(f"y is {y.dtype.label}, but must be {x.dtype.label}, as x is")
    return Meta((), dtypes.bool_)


@equal_all.reference
def _(x: Array, y: Array) -> Any:
    return x.shape == y.shape and (x == y).all()
