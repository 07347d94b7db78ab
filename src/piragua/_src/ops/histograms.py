"""Counting how many elements fall into each of some bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, devices, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.creation import linspace
from piragua._src.ops.gather import check_index_dtype, columns, summed_at
from piragua._src.ops.indexing import as_value, getitem
from piragua._src.ops.reduction import amax, amin, reduce_sum
from piragua._src.ops.search import insertion_points
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.statistics import diff

__all__ = ["bincount", "histogram", "histogram_bin_edges", "histogramdd"]

_NO_BIN = 2**63 - 1


def _totals(lengths: Sequence[Size], bins: list[Tensor], weights: Tensor | None) -> Tensor:
    """Return the count in each bin as int64, or the sum of its weights as float64."""
    if weights is None:
        weights = full((), 1, dtypes.int64)
    elif may_match(meta_of(weights, "weights").shape, bins[0].meta.shape):
        weights = as_type(weights, dtypes.float64)
    else:
        shapes = f"{list(bins[0].meta.shape)}, not {list(weights.meta.shape)}"
        raise ValueError(f"there must be one weight for each sample, in the shape {shapes}")
    return summed_at(tuple(lengths), bins, weights)


@fused()
def _last_bin(x: Tensor, may_be_empty: bool) -> Tensor:
    """Return the largest element, or `_NO_BIN` if one is negative, in a single pass."""
    bins = where(x < 0, _NO_BIN, as_type(x, dtypes.int64))
    return amax(concat([bins, full((1,), -1, bins.dtype)]) if may_be_empty else bins)


@public
def bincount(x: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    """Return how often each of 0, 1, ... occurs in the vector `x`, or the sum of its weights."""
    check_index_dtype(meta_of(x).dtype, "bincount: x")
    least = as_size(minlength)
    if x.ndim != 1 or not sizes.may_be_at_most(0, least):
        found = f"the shape {list(x.meta.shape)} and {least}"
        raise ValueError(f"bincount needs a vector and a minlength of at least 0, not {found}")
    may_be_empty = not sizes.is_non_negative(x.meta.shape[0] - 1)
    last = _last_bin(x, may_be_empty)
    last = provided(last, last < _NO_BIN, "bincount: the values cannot be negative")
    totals = _totals([sizes.maximum(as_size(last) + 1, least)], [x], weights)
    is_single = weights is not None and weights.dtype is dtypes.float32
    return as_type(totals, dtypes.float32) if is_single else totals


def _span(x: Tensor, low: float, high: float, from_data: bool, room: float) -> list[Tensor]:
    """Return two ends in float64. If they are equal, each moves out by `room`."""
    if not low <= high:
        raise ValueError(f"a histogram cannot range from {low} to {high}")
    ends = [full((), end, dtypes.float64) for end in (low, high)]
    if from_data and x.meta.numel != 0:
        ends = [as_type(extreme(detach(x)), dtypes.float64) for extreme in (amin, amax)]
    message = "the ends of a histogram must be finite"
    first, last = (provided(end, abs(end) < math.inf, message) for end in ends)
    return [where(first == last, first - room, first), where(first == last, last + room, last)]


def _bin_count(bins: Any) -> Size:
    if not sizes.may_be_at_most(1, count := as_size(bins)):
        raise ValueError(f"a histogram needs at least one bin, not {bins}")
    return count


@fused()
def _bins(x: Tensor, low: Tensor, high: Tensor, count: Tensor) -> Tensor:
    """Return each element's bin. Those outside the ends get a spare one, after the others."""
    bins = as_type(count, x.dtype)
    place = as_type(minimum((x - low) * bins / (high - low), bins - 1), count.dtype)
    return where((x >= low) & (x <= high), place, count)


@public
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:
    """Count the elements in equal bins from `min` to `max`, or if those are equal over all data.

    With `weight` or `density`, the result is float32.
    """
    count = _bin_count(bins)
    dtype = dtypes.widened(input.dtype) if meta_of(input).dtype.kind == "f" else dtypes.float64
    x = as_type(detach(input), dtype)
    low, high = (as_type(end, dtype) for end in _span(x, min, max, min == max, 1))
    is_narrow = isinstance(count, int) and count < 2**24
    place = _bins(x, low, high, full((), count, dtypes.int32 if is_narrow else dtypes.int64))
    totals = slice_axis(_totals([count + 1], [place], weight), 0, 0, count)
    if density:
        totals = as_type(totals, dtypes.float64)
        totals = totals / reduce_sum(totals) * count / (high - low)
    return as_type(totals, dtypes.float32) if totals.dtype.kind == "f" else totals


@public
def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0
) -> Tensor:
    """Return the edges of equal bins from `min` to `max`, or if both are 0 over all data."""
    meta_of(input, "input")
    span = _span(input, min, max, min == max == 0, 0.5)
    return devices.beside(input, linspace, *span, _bin_count(bins) + 1)


def _edges(x: Tensor, bins: Any, ends: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, int):
        edges = as_value(bins, x.dtype)
        if edges.ndim != 1 or not sizes.may_be_at_most(2, edges.meta.numel):
            raise ValueError(f"the edges of bins cannot have the shape {list(edges.meta.shape)}")
        return edges
    low, high = (0, 0) if ends is None else ends
    span = _span(x, low, high, ends is None, 0.5)
    return devices.beside(x, linspace, *span, _bin_count(bins) + 1, x.dtype)


@public
def histogramdd(
    x: Tensor,
    bins: Any = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Return the histogram of the points on the last axis of `x`, and its edges on each axis.

    `bins` is a count, or a count or edges for each axis. `ranges` lists each axis's two ends.
    """
    if meta_of(x).rank < 2 or x.dtype.kind != "f":
        raise ValueError(f"histogramdd: x must hold rows of floats, not {list(x.meta.shape)}")
    coordinates = columns(detach(x))
    count = len(coordinates)
    bins = [bins] * count if isinstance(bins, int) else bins
    if not 0 < count == len(bins) or (ranges is not None and len(ranges) != 2 * count):
        raise ValueError(f"histogramdd: bins and ranges must describe {count} axes")
    edges, places = [], []
    for n, values in enumerate(coordinates):
        edges.append(_edges(values, bins[n], ranges and ranges[2 * n : 2 * n + 2]))
        on_last_edge = as_type(values == getitem(edges[n], -1), dtypes.int64)
        places.append(insertion_points(edges[n], values, True) - on_last_edge)
    totals = _totals([edge.meta.numel + 1 for edge in edges], places, weights)
    totals = as_type(getitem(totals, (slice(1, -1),) * count), dtypes.float64)
    if density:
        totals = totals / reduce_sum(totals)
        for n, edge in enumerate(edges):
            totals = totals / reshape(diff(edge), (-1, *[1] * (count - n - 1)))
    return as_type(totals, x.dtype), edges
