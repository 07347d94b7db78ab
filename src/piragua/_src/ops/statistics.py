"""Statistics, and sums and differences along an axis, made of the reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Axes, Tensor, public
from piragua._src.dispatch.attributes import as_axes, as_int
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.blockwise import needs_blocks
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.indexing import as_value
from piragua._src.ops.reduction import fused_reduction, reduce_mean, reduce_sum
from piragua._src.ops.scans import (
    as_inexact,
    check_has_axes,
    inexact_dtype,
    running_sum,
    summand_dtype,
)
from piragua._src.ops.slicing import concat, slice_axis

__all__ = [
    "count_nonzero",
    "cumulative_trapezoid",
    "diff",
    "nanmean",
    "nansum",
    "std",
    "trapezoid",
    "var",
]


def _variance(
    x: Tensor, axis: Any, keepdim: bool, unbiased: bool | None, correction: float
) -> Tensor:
    if unbiased is not None and correction != 1:
        raise ValueError("give either unbiased or correction, not both")
    axes, lost = as_axes(axis, x.ndim), correction if unbiased is None else int(unbiased)
    return _mean_square(x, axes, keepdim, lost)


@fused()
def _mean_square(x: Tensor, axes: Axes, keepdim: bool, lost: float) -> Tensor:
    """Return the sum of the squared deviations, over the count less `lost`."""
    wide = dtypes.widened(inexact_dtype(x))
    x = x if needs_blocks(x, wide) else as_type(x, wide)

    def squares(block: Tensor, mean: Tensor) -> Tensor:
        deviations = as_type(block, wide) - mean
        return as_type(deviations * conj_if_complex(deviations), dtypes.real_of(wide))

    mean = reduce_mean.in_dtype(x, wide, axes, True)
    count = full((), sizes.product(x.meta.shape[n] for n in axes), dtypes.real_of(wide))
    freedom = maximum(count - lost, 0)
    return reduce_sum.of_terms(squares, x, wide, axes, keepdim, mean) / freedom


@public
def var(
    x: Tensor,
    axis: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    """Return the variance over `axis`. It divides by n - `correction`, or n if not `unbiased`."""
    dtype = dtypes.real_of(inexact_dtype(x))
    return as_type(_variance(x, axis, keepdim, unbiased, correction), dtype)


@public
def std(
    x: Tensor,
    axis: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    """Return the standard deviation over `axis`: the square root of `var`."""
    dtype = dtypes.real_of(inexact_dtype(x))
    return as_type(sqrt(_variance(x, axis, keepdim, unbiased, correction)), dtype)


def _without_nan(x: Tensor) -> Tensor:
    return where(x == x, x, 0) if meta_of(x).dtype.kind in "fc" else x


@public
def nansum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    """Return the sum over `axis` of the elements that are not NaN."""
    return _nansum(x, summand_dtype(x, dtype), *reduce_sum.settings(x, axis, keepdim))


@fused_reduction
def _nansum(x: Tensor, result: DType, axis: Axes, keepdim: bool) -> Tensor:
    def terms(block: Tensor) -> Tensor:
        return as_type(_without_nan(block), result)

    return reduce_sum.of_terms(terms, x, dtypes.widened(result), axis, keepdim)


@public
def nanmean(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Return the mean over `axis` of the elements that are not NaN."""
    return _nanmean(x, *reduce_sum.settings(x, axis, keepdim))


@fused_reduction
def _nanmean(x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    dtype = inexact_dtype(x)
    wide = dtypes.widened(dtype)
    count = as_type(_count(lambda block: block == block, x, axis, keepdim), wide)
    return as_type(nansum(x, axis, wide, keepdim) / count, dtype)


def _count(test: Callable[[Tensor], Tensor], x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    """Return how many elements over `axis` pass an elementwise test."""

    def ones(block: Tensor) -> Tensor:
        return as_type(test(block), dtypes.int64)

    if meta_of(x).dtype is dtypes.int64:  # it would not go block by block, but its mask does
        return reduce_sum.in_dtype(test(x), dtypes.int64, axis, keepdim)
    return reduce_sum.of_terms(ones, x, dtypes.int64, axis, keepdim)


@public
def count_nonzero(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Return how many elements over `axis` are not zero."""
    return _count_nonzero(x, *reduce_sum.settings(x, axis, keepdim))


@fused_reduction
def _count_nonzero(x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    return _count(lambda block: as_type(block, dtypes.bool_), x, axis, keepdim)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    length = check_has_axes(meta_of(x)).shape[normalize_axis(axis, x.ndim)]
    return slice_axis(x, axis, 0, -1), slice_axis(x, axis, 1, length)


@public
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences of neighbours along `axis`, taken `n` times. Bools give `!=`."""
    if n < 1:
        raise ValueError(f"diff: n must be at least 1, not {n}")
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
        if x.meta.shape[axis] == 0:
            break
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Tensor:
    if x is not None and dx is not None:
        raise ValueError("give either x or dx, not both")
    y = as_inexact(y)
    axis = normalize_axis(as_int(axis), y.ndim)
    if x is None:
        widths = as_value(1 if dx is None else dx, y.dtype)
    elif meta_of(x).rank == 1:
        widths = reshape(diff(as_inexact(x)), (-1, *[1] * (y.ndim - axis - 1)))
    else:
        widths = diff(as_inexact(x), 1, axis - y.ndim)
    earlier, later = _neighbours(y, axis)
    return (earlier + later) * widths * 0.5


@public
def trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1) -> Tensor:
    """Integrate `y` along `axis`, sampled at `x` or `dx` apart, by the trapezoidal rule."""
    return reduce_sum(_trapezoids(y, x, dx, axis), axis)


@public
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1
) -> Tensor:
    """Return what `trapezoid` gives up to each sample after the first."""
    return running_sum(_trapezoids(y, x, dx, axis), axis)
