"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Amp, Array, Axis, Tag, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.traits import InPlace
from piragua._src.ops import work
from piragua._src.ops.basic import as_asked, as_type, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import exp
from piragua._src.ops.slicing import concat, slice_axis, strided_slice

__all__ = ["cumprod", "cumsum", "logcumsumexp"]

_BEFORE_THE_START = -(2**63) + 1


def inexact_dtype(x: Tensor) -> dtypes.DType:
    """Return the dtype of `x`, or float32 if it holds integers or bools."""
    return x.dtype if meta_of(x).dtype.kind in "fc" else dtypes.float32


def as_inexact(x: Tensor) -> Tensor:
    """Return `x` in its `inexact_dtype`."""
    return as_type(x, inexact_dtype(x))


def summand_dtype(x: Tensor, dtype: Any) -> dtypes.DType:
    """Return the dtype of a sum of `x`: `dtype` if that is given, and int64 for integers."""
    own = x.dtype if meta_of(x).dtype.kind in "fc" else dtypes.int64
    return own if dtype is None else dtypes.as_dtype(dtype)


def as_summand(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` in its `summand_dtype`."""
    return as_type(x, summand_dtype(x, dtype))


def along_axis(function: Callable[[Tensor, Any], Tensor], x: Tensor, axis: Any) -> Tensor:
    """Apply a function that needs an axis. None flattens `x`, and a 0-d `x` acts as a vector."""
    if meta_of(x).rank and axis is not None:
        return function(x, axis)
    vector = reshape(x, (-1,))
    return function(vector, 0) if axis is None else reshape(function(vector, axis), ())


def _flipped(x: Tensor, axis: int) -> Tensor:
    return strided_slice(x, (axis,), (-1,), (_BEFORE_THE_START,), (-1,))


def delayed(x: Tensor, axis: int, first: float) -> Tensor:
    """Return `x` moved one step along `axis`, with `first` in the place that this leaves."""
    shape = list(x.meta.shape)
    length, shape[axis] = shape[axis], 1
    return slice_axis(concat([full(shape, first, x.dtype), x], axis), axis, 0, length)


def check_has_axes(x: Meta) -> Meta:
    """Return `x`, and refuse it if it is 0-d."""
    if x.rank == 0:
        raise ValueError("x must have at least one axis")
    return x


@op(name="pd_op.cumsum", accepts=dtypes.NUMBERS, amp=Amp.FLOAT32, payoff=work.INDEXING)
def running_sum(x: Meta, axis: Axis) -> Meta:
    """Return the running sum along `axis`, in the dtype of `x`."""
    return check_has_axes(x)


@running_sum.reference
def _(x: Array, axis: Axis, *, x_meta: Meta) -> Array:
    dtype = x_meta.dtype  # in single precision, a long running sum soon stops growing
    wide = dtypes.join(dtype, dtypes.float64) if dtype.kind in "fc" else dtype
    return x.cumsum(axis, wide.numpy)


@running_sum.vjp("x")
@fused()
def _(grad: Tensor, axis: Axis) -> Tensor:
    return _flipped(running_sum(_flipped(grad, axis), axis), axis)


@op(accepts=dtypes.INEXACT, payoff=work.INDEXING)
def recurrence(factors: Meta, terms: Meta, axis: Axis) -> Meta:
    """Return `y` with `y[n] = terms[n] + factors[n] * y[n - 1]`, and `y[0] = terms[0]`.

    The gradients of the other scans are such recurrences, which divide by nothing.
    """
    if factors.dtype is not terms.dtype:
        raise DTypeError(f"factors are {factors.dtype.label}, but terms {terms.dtype.label}")
    if not may_match(factors.shape, terms.shape):
        raise ValueError(f"shapes {list(factors.shape)} and {list(terms.shape)} differ")
    return check_has_axes(terms)


def _solve(factors: Array, terms: Array) -> None:
    """Solve the recurrence on axis 0 in place: odd steps as one of half the length, then even."""
    if len(terms) > 1:
        terms[1::2] += factors[1::2] * terms[:-1:2]
        _solve(factors[1::2] * factors[:-1:2], terms[1::2])
        terms[2::2] += factors[2::2] * terms[1:-1:2]


@recurrence.reference
def _(factors: Array, terms: Array, axis: Axis, *, out_meta: Meta) -> Array:
    wide = np.complex128 if out_meta.dtype.kind == "c" else np.float64
    result = terms.astype(wide)
    _solve(factors.astype(wide, copy=False).swapaxes(0, axis), result.swapaxes(0, axis))
    return result


def _carried_back(factors: Tensor, grad: Tensor, axis: int) -> Tensor:
    """Return `y` with `y[n] = grad[n] + conj(factors[n + 1]) * y[n + 1]`."""
    backwards = delayed(_flipped(conj_if_complex(factors), axis), axis, 0)
    return _flipped(recurrence(backwards, _flipped(grad, axis), axis), axis)


@recurrence.vjp("factors", "terms")
def _(grad: Tensor, factors: Tensor, out: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    carried = _carried_back(factors, grad, axis)
    return carried * conj_if_complex(delayed(out, axis, 0)), carried


@op(name="pd_op.cumprod", accepts=dtypes.NUMBERS, amp=Amp.FLOAT32, payoff=work.INDEXING)
def running_product(x: Meta, axis: Axis) -> Meta:
    """Return the running product along `axis`, in the dtype of `x`."""
    return check_has_axes(x)


@running_product.reference
def _(x: Array, axis: Axis, *, x_meta: Meta) -> Array:
    return x.cumprod(axis, dtypes.widened(x_meta.dtype).numpy)


@running_product.vjp("x")
@fused()
def _(grad: Tensor, x: Tensor, out: Tensor, axis: Axis) -> Tensor:
    return _carried_back(x, grad, axis) * conj_if_complex(delayed(out, axis, 1))


def product_of_others(x: Tensor) -> Tensor:
    """Return, for each element, the product of the others on the last axis."""
    before = running_product(delayed(x, -1, 1), -1)
    after = running_product(delayed(_flipped(x, -1), -1, 1), -1)
    return before * _flipped(after, -1)


@op(name="pd_op.logcumsumexp", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL, payoff=work.INDEXING)
def running_logsumexp(x: Meta, axis: Axis) -> Meta:
    """Return the running `logsumexp` along `axis`."""
    return check_has_axes(x)


@running_logsumexp.reference
def _(x: Array, axis: Axis) -> Array:
    return np.logaddexp.accumulate(x.astype(np.float64, copy=False), axis)


@running_logsumexp.vjp("x")
@fused()
def _(grad: Tensor, x: Tensor, out: Tensor, axis: Axis) -> Tensor:
    level = where(out == -np.inf, 0, out)  # leading masked elements have no share in any sum
    factors = exp(delayed(out, axis, -np.inf) - level)
    return _carried_back(factors, grad, axis) * exp(x - level)


@public_with(amp=Amp.FLOAT32)
@InPlace(keeps_dtype=True)
def cumsum(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    """Return the running sum along `axis`, or of the flattened `x`. Integers sum as int64."""
    return along_axis(running_sum, as_summand(x, dtype), axis)


@public_with(axis="dim", amp=Amp.FLOAT32)
def cumprod(x: Tensor, dim: Any = None, dtype: Any = None) -> Tensor:
    """Return the running product along `dim`, or of the flattened `x`."""
    return along_axis(running_product, as_asked(x, dtype), dim)


@public
def logcumsumexp(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    """Return `log(cumsum(exp(x)))` along `axis`, or of the flattened `x`, without overflow."""
    x = as_inexact(x) if dtype is None else as_type(x, dtypes.as_dtype(dtype))
    return along_axis(running_logsumexp, x, axis)
