"""Copies of a tensor that differ from it at some indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import broadcast_shapes, may_match, normalize_axis
from piragua._src.dispatch import Amp, Tensor, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, full, meta_of, reshape, sum_to
from piragua._src.ops.checks import are_equal, within
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.gather import (
    as_vector,
    check_index_dtype,
    columns,
    cropped,
    fold_at,
    gather_slices,
    grid,
    or_with_dim,
    positions,
    scatter_at,
    selected_shape,
    without_column,
)
from piragua._src.ops.indexing import as_value, fitted_mask
from piragua._src.ops.search import broadcast_with_mask, nonzero
from piragua._src.ops.slicing import slice_axis

__all__ = [
    "index_add",
    "index_fill",
    "index_put",
    "masked_fill",
    "masked_scatter",
    "put_along_axis",
    "scatter",
    "scatter_add",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_reduce",
    "shard_index",
]

_SYNONYMS = {"sum": "add", "mul": "multiply", "prod": "multiply"}


def _neutral(reduce: str, dtype: dtypes.DType) -> Any:
    if reduce not in ("amax", "amin"):
        return int(reduce == "multiply")
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.numpy)
        return limits.min if reduce == "amax" else limits.max
    return reduce == "amin" if dtype.kind == "b" else math.inf if reduce == "amin" else -math.inf


def combined(x: Tensor, at: list[Tensor], values: Tensor, reduce: str, with_x: bool) -> Tensor:
    """Return `x` with `values` reduced at `at`. The old values there count only `with_x`."""
    if reduce == "assign":
        return scatter_at(x, at, values)
    places = (*x.meta.shape[: len(at)], *[1] * (x.ndim - len(at)))  # one for each part that is read
    if not with_x:
        is_met = scatter_at(full(places, False, dtypes.bool_), at, full((), True, dtypes.bool_))
        x = where(is_met, full((), _neutral(reduce, x.dtype), x.dtype), x)
    if reduce in ("multiply", "amax", "amin"):
        return fold_at(x, at, values, 0, reduce)
    if reduce == "add":
        return scatter_at(x, at, values, 0, "add")
    one = full((), 1, dtypes.int64)
    counts = maximum(scatter_at(full(places, with_x, one.dtype), at, one, 0, "add"), 1)
    wide = dtypes.widened(x.dtype) if x.dtype.kind in "fc" else dtypes.int64
    total = scatter_at(as_type(x, wide), at, as_type(values, wide), 0, "add")
    mean = total // counts if wide is dtypes.int64 else total / as_type(counts, wide)
    return as_type(mean, x.dtype)


@public
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Return `arr` with `values` put where `take_along_axis` would read.

    `reduce` may "add", "multiply", or take the "mean", "amax" or "amin" of the values that meet in
    an element, and with `include_self` of its old value.
    """
    reduce = _SYNONYMS.get(reduce, reduce)
    if reduce not in ("assign", "add", "multiply", "mean", "amax", "amin"):
        raise ValueError(
            f"reduce must be assign, add, multiply, mean, amax or amin, not {reduce!r}"
        )
    own, shape = meta_of(arr, "arr").shape, meta_of(indices, "indices").shape
    if len(own) != len(shape):
        shapes = f"{list(own)} and {list(shape)}"
        raise ValueError(f"a tensor and its indices need the same number of axes, not {shapes}")
    axis, values = normalize_axis(as_int(axis), len(own)), as_value(values, arr.dtype)
    if not own:
        vectors = reshape(arr, (1,)), reshape(indices, (1,))
        return reshape(put_along_axis(*vectors, values, 0, reduce, include_self), ())
    return _put_along(arr, indices, values, axis, reduce, bool(include_self), bool(broadcast))


@fused()
def _put_along(
    arr: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Tensor:
    own, shape = arr.meta.shape, indices.meta.shape
    # Paddle does not broadcast indices that are longer than the tensor along `axis`.
    is_longer = sizes.above_zero(shape[axis] - own[axis])
    if broadcast and is_longer != 1:
        wide = broadcast_shapes((*own[:axis], 1, *own[axis + 1 :]), shape)
        shape = tuple(m + is_longer * (n - m) for m, n in zip(wide, shape, strict=True))
    elif not broadcast and values.meta.numel != 1:
        values = cropped(values, shape)
    if not all(sizes.may_be_at_most(shape[n], own[n]) for n in range(len(own)) if n != axis):
        raise RangeError(f"indices of shape {list(shape)} exceed {list(own)}")
    return combined(arr, grid(shape, indices, axis), values, reduce, include_self)


def _scatter_elements(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
) -> Tensor:
    if (src is None) == (value is None):
        raise TypeError("scatter: give one of src and value")
    given = value if src is None else src
    return put_along_axis(input, index, given, dim, reduce or "assign", True, False)


@or_with_dim(_scatter_elements)
@public_with(amp=Amp.ALWAYS_FLOAT32)
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """Return `x` with the rows that `index` names replaced by those of `updates`.

    Of several updates to a row the last stays, or without `overwrite` their sum. Called as
    `scatter(input, dim, index, src)`, it puts single elements, as `put_along_axis` does.
    """
    index = without_column(index)
    if index.ndim > 1:
        raise ValueError(f"scatter: index must be a vector, not {list(index.meta.shape)}")
    if index.ndim and meta_of(updates, "updates").rank:
        updates = slice_axis(updates, 0, 0, index.meta.shape[0])  # Paddle allows spare rows
    _check_fit(x, [index], updates, 0, "scatter")
    return combined(x, [index], updates, "assign" if overwrite else "add", False)


def _check_fit(x: Tensor, at: list[Tensor], updates: Tensor, axis: int, user: str) -> None:
    part = selected_shape(meta_of(x).shape, [index.meta.shape for index in at], axis)
    if not may_match(meta_of(updates, "updates").shape, part):
        raise ValueError(
            f"{user}: the updates need the shape {list(part)}, not {list(updates.meta.shape)}"
        )


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return `input` with the elements of `src` added where `index` says along `dim`."""
    return put_along_axis(input, index, src, dim, "add", True, False)


@public
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Do `scatter_add` with a "sum", "prod", "mean", "amax" or "amin"."""
    return put_along_axis(input, index, src, dim, reduce, include_self, False)


@public
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Return `x` with `updates` added to the parts that `gather_nd` would read."""
    at = columns(index)
    if not at:
        return x + sum_to(updates, meta_of(x).shape)
    _check_fit(x, at, updates, 0, "scatter_nd_add")
    return scatter_at(x, at, updates, 0, "add")


@public
def scatter_nd(index: Tensor, updates: Tensor, shape: Any) -> Tensor:
    """Do `scatter_nd_add` on zeros of `shape`."""
    return scatter_nd_add(full(shape, 0, meta_of(updates, "updates").dtype), index, updates)


def _index_add_by_dim(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor:
    return index_add(input, index, dim, source, alpha)


@or_with_dim(_index_add_by_dim)
@public_with(source="value")
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Any = 1) -> Tensor:
    """Return `x` with `alpha * value` added to the slices along `axis` that `index` names."""
    axis, at = normalize_axis(as_int(axis), meta_of(x).rank), [as_vector(index, "index_add")]
    _check_fit(x, at, value, axis, "index_add")
    return scatter_at(x, at, value if alpha == 1 else value * alpha, axis, "add")


@public
def index_fill(x: Tensor, index: Tensor, axis: int, value: Any) -> Tensor:
    """Return `x` with one value in the slices along `axis` that `index` names."""
    value = as_value(value, meta_of(x).dtype)
    if value.meta.numel != 1:
        raise ValueError(f"index_fill: value must be one number, not {list(value.meta.shape)}")
    return scatter_at(x, [as_vector(index, "index_fill")], reshape(value, ()), axis)


@public
def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False
) -> Tensor:
    """Return `x` with `value` written to `x[indices]`, or with `accumulate` added to it."""
    at: list[Tensor] = []
    for index in indices:
        if meta_of(index, "each index").dtype is dtypes.bool_:
            at += nonzero(fitted_mask(index, meta_of(x).shape[len(at) :][: index.ndim]), True)
        else:
            at.append(index)
    value = as_value(value, meta_of(x).dtype)
    return scatter_at(x, at, value, 0, "add" if accumulate else "assign")


@public
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """Return `x` with `value` where `mask` is true. All three broadcast."""
    mask, value = as_type(mask, dtypes.bool_), as_value(value, meta_of(x).dtype)
    if value.ndim > max(x.ndim, mask.ndim):  # one element stands for a number, and adds no axes
        value, is_one = are_equal(value, value.meta.numel, 1, True, "the rank of masked_fill")
        value = reshape(value, ()) if is_one else value
    return where(mask, value, x)


@public_with(source="value")
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """Return `x` with the first elements of `value`, in order, where `mask` is true."""
    x, mask = broadcast_with_mask(x, mask)
    (at,) = nonzero(reshape(mask, (-1,)), True)
    source, count = reshape(value, (-1,)), at.meta.shape[0]
    if not sizes.may_be_at_most(count, source.meta.numel):
        raise RangeError(f"masked_scatter: value has fewer than the {count} elements to write")
    written = scatter_at(reshape(x, (-1,)), [at], gather_slices(source, positions(count)))
    return reshape(written, x.meta.shape)


@public
def shard_index(
    input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    """Return each index counted from the start of its shard, or `ignore_value` in another one."""
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: there is no shard {shard_id} among {nshards}")
    check_index_dtype(meta_of(input, "input").dtype)
    input = within(input, 0, index_num - 1, "shard_index: indices")
    size = sizes.ceil_divide(index_num, nshards)
    return where(input // size == shard_id, input % size, ignore_value)
