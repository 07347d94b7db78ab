"""Statistics, and sums and differences along an axis, made of the reductions."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_axes
from piragua._src.ops.basic import as_type, full
from piragua._src.ops.comparison import maximum
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.reduction import reduce_mean, reduce_sum
from piragua._src.ops.scans import as_inexact

__all__ = ["std", "var"]


def _variance(
    x: Tensor, axis: Any, keepdim: bool, unbiased: bool | None, correction: float
) -> Tensor:
    if unbiased is not None and correction != 1:
        raise ValueError("give either unbiased or correction, not both")
    axes = as_axes(axis, x.ndim)
    wide = as_type(x, dtypes.widened(x.dtype))
    deviations = wide - reduce_mean(wide, axes, True)
    squares = as_type(deviations * conj_if_complex(deviations), dtypes.real_of(wide.dtype))
    count = full((), sizes.product(x.meta.shape[n] for n in axes), squares.dtype)
    freedom = maximum(count - (correction if unbiased is None else int(unbiased)), 0)
    return reduce_sum(squares, axes, keepdim) / freedom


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
    x = as_inexact(x)
    return as_type(_variance(x, axis, keepdim, unbiased, correction), dtypes.real_of(x.dtype))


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
    x = as_inexact(x)
    return as_type(sqrt(_variance(x, axis, keepdim, unbiased, correction)), dtypes.real_of(x.dtype))
