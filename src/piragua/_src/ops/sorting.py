"""Sorting, and what is read from an order: the top elements, ranks and distinct values.

The primitives give only positions. Values are gathered at those, which also gives the gradients.
NaN sorts above everything, and equal elements keep their order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, normalize_axis
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Axis, Tensor, op, public
from piragua._src.dispatch.attributes import as_int, as_size
from piragua._src.dispatch.fusing import fused
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, full, meta_of, reshape, widened_array
from piragua._src.ops.checks import assuming
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import check_indices, gather_slices, summed_at, take_along
from piragua._src.ops.reduction import as_rows, reduced_extreme, reduced_shape
from piragua._src.ops.scans import along_axis, check_has_axes, running_sum
from piragua._src.ops.search import (
    ORDERED,
    as_index_dtype,
    insertion_points,
    nonzero,
    place_of_max,
    taken_at,
)
from piragua._src.ops.slicing import OPEN, concat, slice_axis

__all__ = ["argsort", "kthvalue", "mode", "msort", "sort", "topk", "unique", "unique_consecutive"]


class Chosen(NamedTuple):
    """Elements, and their positions along an axis."""

    values: Tensor
    indices: Tensor


def _keys(x: Array, descending: bool) -> Array:
    """Return integers that rise in the wanted order, so that NaN and the direction need no care."""
    x = widened_array(x)
    if x.dtype.kind == "f":
        bits = np.where(x == x, x + 0, np.nan).view(f"i{x.itemsize}")  # -0.0 + 0 is 0.0
        x = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return ~x if descending else x


@op(name="pd_op.argsort", accepts=ORDERED, payoff=work.INDEXING)
def sorted_order(x: Meta, axis: Axis, descending: bool = False) -> Meta:
    """Return the positions along `axis` that sort `x`."""
    return check_has_axes(x).with_dtype(dtypes.int64)


@sorted_order.reference
def _(x: Array, axis: Axis, descending: bool) -> Array:
    return np.argsort(_keys(x, descending), axis, kind="stable")


@op(accepts=ORDERED, payoff=work.INDEXING._replace(varying=["k"]))
def leading_order(x: Meta, k: Size, axis: Axis, descending: bool) -> Meta:
    """Return the first `k` positions of `sorted_order`, without sorting the rest."""
    shape = list(check_has_axes(x).shape)
    if not (sizes.may_be_at_most(0, k) and sizes.may_be_at_most(k, shape[axis])):
        raise ValueError(f"k is {k}, but the axis has {shape[axis]} elements")
    shape[axis] = k
    return Meta(tuple(shape), dtypes.int64)


@leading_order.reference
def _(x: Array, k: int, axis: Axis, descending: bool) -> Array:
    keys = _keys(x, descending).swapaxes(axis, -1)
    last = np.partition(keys, k - 1)[..., k - 1 : k] if k else keys[..., :0]
    if last.size == 0:
        return np.zeros_like(keys[..., :k], np.int64).swapaxes(axis, -1)
    taken = keys <= last
    if np.count_nonzero(taken) > k * last.size:  # of those that tie for last, the first get in
        ties = keys == last
        room = k - (keys < last).sum(-1, keepdims=True)
        taken &= ~ties | (ties.cumsum(-1) <= room)
    places = (np.flatnonzero(taken) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
    order = np.argsort(np.take_along_axis(keys, places, -1), kind="stable")
    return np.take_along_axis(places, order, -1).swapaxes(axis, -1)


@op(accepts=ORDERED, payoff=work.INDEXING)
def place_of_rank(x: Meta, ranks: Meta) -> Meta:
    """Return the position in each row that has its rank in `sorted_order`, without the sorting."""
    return take_along.meta_rule(sorted_order.meta_rule(x, x.rank - 1), ranks, x.rank - 1)


@place_of_rank.reference
def _(x: Array, ranks: Array) -> Array:
    check_indices([ranks], x.shape[-1:])
    return np.take_along_axis(np.argsort(_keys(x, False), kind="stable"), ranks, -1)


@public
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Return the positions along `axis` that sort `x`. The sort is always stable."""
    return along_axis(lambda x, axis: sorted_order(x, axis, descending), x, as_int(axis))


@public
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Return `x` sorted along `axis`. The sort is always stable."""
    return taken_at(x, argsort(x, axis, descending), axis)


@public
def msort(input: Tensor) -> Tensor:
    """Return `input` sorted along its first axis."""
    return sort(input, 0)


@public
def topk(
    x: Tensor, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> Chosen:
    """Return the `k` largest or smallest elements along `axis`, always sorted, and their places."""
    axis = -1 if axis is None else axis
    places = along_axis(lambda x, axis: leading_order(x, k, axis, largest), x, axis)
    return Chosen(taken_at(x, places, axis), places)


def _one_of_each_row(
    choose: Callable[[Tensor], Tensor], x: Tensor, axis: Any, keepdim: bool
) -> Chosen:
    axes = (normalize_axis(as_int(axis), meta_of(x).rank),)[: x.ndim]
    reduced_extreme(x.meta, axes, keepdim)
    rows, shape = as_rows(x, axes), reduced_shape(x.meta.shape, axes, keepdim)
    places = choose(rows)
    return Chosen(reshape(take_along(rows, places, -1), shape), reshape(places, shape))


@public
def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False) -> Chosen:
    """Return the `k`th smallest element along `axis`, counted from 1, and its position."""
    rank = as_size(k)
    if not sizes.may_be_at_most(1, rank):
        raise ValueError(f"kthvalue: k must be at least 1, not {k}")
    if not sizes.is_non_negative(rank - 1):  # a negative rank would count from the end
        x = assuming(x, rank - 1, "kthvalue: k must be at least 1")

    def choose(rows: Tensor) -> Tensor:
        *outer, length = rows.meta.shape
        if not sizes.may_be_at_most(rank, length):
            raise ValueError(f"kthvalue: k is {k}, but the axis has {length} elements")
        return place_of_rank(rows, full((*outer, 1), rank - 1, dtypes.int64))

    return _one_of_each_row(choose, x, -1 if axis is None else axis, keepdim)


def _most_frequent(rows: Tensor) -> Tensor:
    order = sorted_order(rows, -1)
    ordered = take_along(rows, order, -1)
    starts, ends = (insertion_points(ordered, ordered, right) for right in (False, True))
    longest = place_of_max(ends - starts, -1, True, dtypes.int64)
    return take_along(order, take_along(ends, longest, -1) - 1, -1)


@public
def mode(x: Tensor, axis: int = -1, keepdim: bool = False) -> Chosen:
    """Return the smallest of the most frequent values along `axis`, and its last position."""
    return _one_of_each_row(_most_frequent, x, axis, keepdim)


@op(accepts=ORDERED)
def equal_slices(x: Meta, axis: Axis, consecutive: bool) -> tuple[Meta, Meta, Meta]:
    """Group the equal slices along `axis`, in sorted order, or only those that are neighbours.

    Return each group's first position, each slice's group, and each group's size.
    """
    groups = Meta((sizes.unknown(),), dtypes.int64)
    return groups, Meta((check_has_axes(x).shape[axis],), dtypes.int64), groups


@equal_slices.reference
def _(x: Array, axis: Axis, consecutive: bool) -> tuple[Array, Array, Array]:
    x = np.moveaxis(widened_array(x), axis, 0)
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    order = np.arange(len(x), like=x) if consecutive or not x.size else np.lexsort(rows.T[::-1])
    rows = rows[order]
    is_first = np.ones_like(order, bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(1)
    starts, groups = np.flatnonzero(is_first), np.empty_like(order)
    groups[order] = is_first.cumsum() - 1
    return order[starts], groups, np.diff(starts, append=len(x))


def grouped_vector(x: Tensor, consecutive: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Do `equal_slices` for a vector, in ops that generated code has."""
    (length,) = x.meta.shape
    order = iota(length) if consecutive else sorted_order(x, 0)
    ordered = x if consecutive else gather_slices(x, order)
    differs = slice_axis(ordered, 0, 1, OPEN) != slice_axis(ordered, 0, 0, -1)
    marks = concat([full((1,), True, dtypes.bool_), differs])
    is_first = reshape(slice_axis(marks, 0, 0, length), (length,))  # no element, no mark
    (starts,) = nonzero(is_first, True)
    groups = running_sum(as_type(is_first, dtypes.int64), 0) - 1
    counts = summed_at(starts.meta.shape, [groups], full((), 1, dtypes.int64))
    if consecutive:
        return starts, groups, counts
    return gather_slices(order, starts), summed_at((length,), [order], groups), counts


def _groups(
    x: Tensor, axis: Any, consecutive: bool, wanted: tuple[bool, ...], dtype: dtypes.DType
) -> tuple[Tensor, ...]:
    found = equal_slices(x, axis, consecutive)
    extras = [as_type(each, dtype) for each, keep in zip(found, wanted, strict=True) if keep]
    return gather_slices(x, found[0], axis), *extras


_fused_groups = fused()(_groups)  # the compiler uses `grouped_vector`, and only what is wanted


def _distinct(x: Tensor, axis: Any, consecutive: bool, wanted: list[bool], dtype: Any) -> Any:
    dtype = as_index_dtype(dtype)
    if axis is None or meta_of(x).rank == 0:
        x, axis = reshape(x, (meta_of(x).numel,)), 0 if axis is None else axis
    group = _fused_groups if x.ndim == 1 else _groups
    values, *extras = group(x, axis, consecutive, tuple(map(bool, wanted)), dtype)
    return (values, *extras) if extras else values


@public
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along `axis`, always sorted. No two NaNs are equal.

    It can add their first positions, which of them each original is, and their counts.
    """
    return _distinct(x, axis, False, [return_index, return_inverse, return_counts], dtype)


@public
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
) -> Any:
    """Do `unique`, but merge only equal neighbours, and keep their order."""
    return _distinct(x, axis, True, [False, return_inverse, return_counts], dtype)
