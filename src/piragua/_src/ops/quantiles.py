"""Medians and quantiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_axes
from piragua._src.ops.basic import as_type, full, meta_of, reshape, transpose
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.gather import take_along
from piragua._src.ops.indexing import as_value
from piragua._src.ops.reduction import amax, as_rows, reduced_shape, sum
from piragua._src.ops.rounding import ceil, floor, round
from piragua._src.ops.scans import as_inexact
from piragua._src.ops.slicing import concat
from piragua._src.ops.sorting import Chosen, place_of_rank, sorted_order

__all__ = ["median", "nanmedian", "nanquantile", "quantile"]

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


class _Ranked:
    """The elements over some axes as rows, which can be read by rank. NaNs come last.

    It `sorts` them once for many ranks, or else selects each anew.
    """

    def __init__(self, x: Tensor, axis: Any, keepdim: bool, skip_nan: bool, sorts: bool) -> None:
        axes = as_axes(axis, meta_of(x).rank)
        self.shape = reduced_shape(x.meta.shape, axes, keepdim)
        rows = as_rows(x, axes)
        *outer, length = rows.meta.shape
        self.count = sum(rows == rows, -1, None, True)
        self.is_nan = self.count == 0 if skip_nan else self.count < sizes.maximum(length, 1)
        if x.dtype.kind == "f":  # so that an empty row has something to read
            rows = concat([rows, full((*outer, 1), math.nan, x.dtype)], -1)
        self.rows = rows
        self.order = sorted_order(rows, -1) if sorts else None

    def place(self, rank: Tensor) -> Tensor:
        """Return the position of a rank, or of the first NaN where the answer is NaN."""
        rank = where(self.is_nan, self.count, rank)
        if self.order is None:
            return place_of_rank(self.rows, rank)
        return take_along(self.order, rank, -1)

    def value(self, rank: Tensor) -> Tensor:
        """Return the element of a rank."""
        return take_along(self.rows, self.place(rank), -1)

    def shared_value(self, rank: Tensor) -> Tensor:
        """Return `value` for one rank in each row, such that equal elements share its gradient."""
        value = self.value(rank)
        if value.dtype.kind != "f":
            return value
        equals = where(self.rows == value, self.rows, -math.inf)
        return where(self.is_nan, value, amax(equals, -1, True))


def _median(x: Tensor, axis: Any, keepdim: bool, mode: str, skip_nan: bool) -> Any:
    if mode not in ("avg", "min"):
        raise ValueError(f"the mode of a median must be avg or min, not {mode!r}")
    has_many_axes = isinstance(axis, (list, tuple))
    if has_many_axes and not axis:
        raise ValueError("a median needs at least one axis, or None for all")
    ranked = _Ranked(as_inexact(x) if mode == "avg" else x, axis, keepdim, skip_nan, False)
    lower = (ranked.count - 1) // 2
    value = ranked.shared_value(lower)
    if mode == "avg":
        return reshape(value / 2 + ranked.shared_value(ranked.count // 2) / 2, ranked.shape)
    if axis is None or has_many_axes:
        return reshape(value, ranked.shape)
    place = where(ranked.is_nan & skip_nan, -1, ranked.place(lower))
    return Chosen(reshape(value, ranked.shape), reshape(place, ranked.shape))


def _lower_for_torch_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 and kwargs.keys() & {"input", "dim"}:
            kwargs.setdefault("mode", "min")
        return function(*args, **kwargs)

    return call


@_lower_for_torch_keywords
@public
def median(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Return the median along `axis`: the mean of the two middle values, or with "min" the lower.

    "min" along an axis also gives the position. It is the default if `input` or `dim` is named.
    """
    if mode == "avg" and meta_of(x).dtype is not dtypes.float64:
        x = as_type(x, dtypes.float32)
    return _median(x, axis, keepdim, mode, skip_nan=False)


@public
def nanmedian(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Return the `median` of the elements that are not NaN. With none, the position is -1."""
    return _median(x, axis, keepdim, mode, skip_nan=True)


def _quantile(
    x: Tensor, q: Any, axis: Any, keepdim: bool, interpolation: str, skip_nan: bool
) -> Tensor:
    if interpolation not in _INTERPOLATIONS:
        known = ", ".join(_INTERPOLATIONS)
        raise ValueError(f"interpolation must be one of {known}, not {interpolation!r}")
    is_blend = interpolation in ("linear", "midpoint")
    ranked = _Ranked(as_inexact(x) if is_blend else x, axis, keepdim, skip_nan, True)
    # A tensor keeps its precision: as a double, float32's 0.7 is below the seventh of ten steps.
    shares = as_inexact(q) if isinstance(q, Tensor) else as_value(q, dtypes.float64)
    if shares.ndim > 1 or shares.meta.numel == 0:
        raise ValueError(f"q must be a number or a list, not of shape {list(shares.meta.shape)}")
    shares = as_type(within(shares, 0, 1, "q"), dtypes.widened(shares.dtype))
    last = ranked.count - 1
    rank = shares * as_type(last, shares.dtype)

    def at(whole: Tensor) -> Tensor:
        return ranked.value(minimum(as_type(whole, dtypes.int64), last))

    if is_blend:
        low, high = at(floor(rank)), at(ceil(rank))
        part = as_type(rank - floor(rank), low.dtype) if interpolation == "linear" else 0.5
        values = where(rank == floor(rank), low, low * (1 - part) + high * part)
    else:
        values = at({"lower": floor, "higher": ceil, "nearest": round}[interpolation](rank))
    if shares.meta.numel == 1:
        return reshape(values, ranked.shape)
    leading = transpose(values, (values.ndim - 1, *range(values.ndim - 1)))
    return reshape(leading, (shares.meta.numel, *ranked.shape))


@public
def quantile(
    x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """Return the value that the share `q` of the elements over `axis` lie below.

    Several shares give a new first axis. Between two elements, `interpolation` is "linear",
    "lower", "higher", "nearest" or "midpoint".
    """
    return _quantile(x, q, axis, keepdim, interpolation, skip_nan=False)


@public
def nanquantile(
    x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """Return the `quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdim, interpolation, skip_nan=True)
