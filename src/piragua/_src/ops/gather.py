"""Reading a tensor at indices, and the primitives that write at indices.

Reading and writing are each other's gradients. A negative index counts from the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.errors import DTypeError, RangeError
from piragua._src.core.meta import Meta, broadcast_shapes, may_broadcast_to, normalize_axis
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array, Axis, Tag, Tensor, devices, op, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.fusing import fused_with_sizes
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, expand, full, meta_of, reshape
from piragua._src.ops.checks import are_equal
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.creation import arange
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.slicing import concat, slice_axis

__all__ = [
    "gather",
    "gather_nd",
    "index_sample",
    "index_select",
    "multiplex",
    "take",
    "take_along_axis",
    "take_along_dim",
]

_UFUNCS = {"add": np.add, "multiply": np.multiply, "amax": np.maximum, "amin": np.minimum}

_ATOMIC = (np.int32, np.int64, np.float32, np.float64)  # what a GPU adds with one instruction


def check_index_dtype(dtype: dtypes.DType, what: str = "an index") -> None:
    """Refuse a dtype other than the two that indices have."""
    if dtype not in (dtypes.int32, dtypes.int64):
        raise DTypeError(f"{what} must be int32 or int64, not {dtype.label}")


def check_indices(indices: Sequence[Array], lengths: Sequence[int]) -> None:
    """Refuse an index that lies outside its axis."""
    for index, length in zip(indices, lengths, strict=False):
        for extreme in (int(index.min()), int(index.max())) if index.size else ():
            if not -length <= extreme < length:
                raise RangeError(f"index {extreme} is out of range for an axis of length {length}")


def selected_shape(shape: Shape, indices: Sequence[Shape], axis: int) -> Shape:
    """Return `shape` with the indexed axes replaced by the indices' common shape."""
    if not indices or axis + len(indices) > len(shape):
        raise RangeError(f"cannot index {len(indices)} axes of the shape {list(shape)}")
    return (*shape[:axis], *broadcast_shapes(*indices), *shape[axis + len(indices) :])


def _selected(x: Meta, indices: Sequence[Meta], axis: int) -> Meta:
    for index in indices:
        check_index_dtype(index.dtype)
    # The result's rows are those of a lone index on the first axis, as in a lookup of sequences.
    lod = x.lod if axis else indices[0].lod if len(indices) == 1 else ()
    return Meta(selected_shape(x.shape, [index.shape for index in indices], axis), x.dtype, lod=lod)


def _from_axis(axis: int, *indices: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, *indices)


def _read_at(x: Array, indices: Sequence[Array], axis: int) -> Array:
    if type(x) is np.ndarray:  # NumPy checks the indices that it uses, and CuPy none
        try:
            part: Array = x[_from_axis(axis, *indices)]
            if np.size(part):
                return part
        except IndexError:
            pass
    check_indices(indices, x.shape[axis:])
    return x[_from_axis(axis, *indices)]


def positions(length: Size, trailing_axes: int = 0) -> Tensor:
    """Return 0, 1, ... up to `length`, along an axis that has `trailing_axes` after it."""
    counted = devices.freed(arange(0, length, dtype=dtypes.int64))
    return reshape(counted, (length, *[1] * trailing_axes)) if trailing_axes else counted


def grid(shape: Shape, index: Tensor, axis: int) -> list[Tensor]:
    """Return an index for each axis: `index` for `axis`, and every position for the others."""
    return [
        index if n == axis else positions(length, len(shape) - n - 1)
        for n, length in enumerate(shape)
    ]


@op(name="pd_op.gather", payoff=work.GATHERING)
def gather_slices(x: Meta, index: Meta, axis: Axis = 0) -> Meta:
    """Return whole slices of `x`: the axes of `index`, of any number, take the place of `axis`."""
    return _selected(x, [index], axis)


@gather_slices.reference
@gather_slices.on_sizes
def _(x: Array, index: Array, axis: Axis) -> Array:
    return _read_at(x, [index.astype(np.int64, copy=False)], axis)


@gather_slices.vjp("x")
def _(grad: Tensor, x_meta: Meta, index: Tensor, axis: Axis) -> Tensor:
    return summed_at(x_meta.shape, [index], grad, axis)


@op(payoff=work.GATHERING)
def gather_at(x: Meta, indices: Sequence[Meta], axis: Axis = 0) -> Meta:
    """Return `x` indexed on consecutive axes, from `axis` on, by indices that broadcast."""
    return _selected(x, indices, axis)


@gather_at.reference
def _(x: Array, indices: Sequence[Array], axis: Axis) -> Array:
    return _read_at(x, indices, axis)


@gather_at.vjp("x")
def _(grad: Tensor, x_meta: Meta, indices: Sequence[Tensor], axis: Axis) -> Tensor:
    return summed_at(x_meta.shape, indices, grad, axis)


def select(x: Tensor, indices: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Return what `gather_at` does, by the simpler op where there is one index."""
    return gather_slices(x, indices[0], axis) if len(indices) == 1 else gather_at(x, indices, axis)


@op(name="pd_op.take_along_axis", payoff=work.GATHERING)
def take_along(x: Meta, index: Meta, axis: Axis) -> Meta:
    """Return single elements of `x`, chosen along `axis`. The other axes broadcast."""
    check_index_dtype(index.dtype)
    if x.rank != index.rank or x.rank == 0:
        shapes = f"{list(x.shape)} and {list(index.shape)}"
        raise ValueError(f"the tensor and its indices need the same number of axes, not {shapes}")
    others = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return Meta(broadcast_shapes(others, index.shape), x.dtype)


@take_along.reference
def _(x: Array, index: Array, axis: Axis) -> Array:
    check_indices([index], x.shape[axis:])
    return np.take_along_axis(x, index, axis)


@take_along.vjp("x")
def _(grad: Tensor, x_meta: Meta, index: Tensor, axis: Axis) -> Tensor:
    if not sizes.is_known(x_meta.shape + grad.meta.shape):
        return summed_at(x_meta.shape, grid(x_meta.shape, index, axis), grad)
    ones = tuple(length == 1 for length in x_meta.shape)
    count = max(x_meta.numel, grad.meta.numel)
    return _summed_along(count, (x_meta.shape[axis],), index, grad, axis, ones)


@fused_with_sizes
def _summed_along(
    length: Shape, index: Tensor, values: Tensor, axis: int, ones: tuple[bool, ...]
) -> Tensor:
    """The other lengths are those of `values`, but for the `ones` that were broadcast."""
    shape = [1 if is_one else n for is_one, n in zip(ones, values.meta.shape, strict=True)]
    shape[axis : axis + 1] = length
    return summed_at(tuple(shape), grid(tuple(shape), index, axis), values)


@op(tags=Tag.ACCUMULATES, payoff=work.INDEXING)
def scatter_at(
    x: Meta, indices: Sequence[Meta], value: Meta, axis: Axis = 0, reduce: str = "assign"
) -> Meta:
    """Return a copy of `x` in which `value` is combined with what `gather_at` would read.

    `reduce` is "add", or "assign", where the last write to an element stays.
    """
    if reduce not in ("assign", "add"):
        raise ValueError(f"reduce must be assign or add, not {reduce!r}")
    return _scattered(x, indices, value, axis)


@op(tags=Tag.ACCUMULATES, payoff=work.INDEXING)
def fold_at(x: Meta, indices: Sequence[Meta], value: Meta, axis: Axis, reduce: str) -> Meta:
    """Do `scatter_at` with "multiply", "amax" or "amin", whose gradients need the operands."""
    if reduce not in ("multiply", "amax", "amin"):
        raise ValueError(f"reduce must be multiply, amax or amin, not {reduce!r}")
    return _scattered(x, indices, value, axis)


def summed_at(shape: Shape, indices: Sequence[Tensor], values: Tensor, axis: int = 0) -> Tensor:
    """Return zeros of `shape` with `values` added where `gather_at` would read."""
    count = sizes.maximum(sizes.product(shape), values.meta.numel)
    return _summed_at(count, shape, values, axis, *indices)


@fused_with_sizes
def _summed_at(shape: Shape, values: Tensor, axis: int, *indices: Tensor) -> Tensor:
    return scatter_at(full(shape, 0, values.dtype), indices, values, axis, "add")


def _scattered(x: Meta, indices: Sequence[Meta], value: Meta, axis: int) -> Meta:
    part = _selected(x, indices, axis).shape
    if value.dtype is not x.dtype:
        raise DTypeError(f"the values are {value.dtype.label}, but x is {x.dtype.label}")
    if not may_broadcast_to(value.shape, part):
        raise ValueError(f"cannot write the shape {list(value.shape)} to a part of {list(part)}")
    return x


def _listed(
    x: Array, indices: Sequence[Array], value: Array, axis: int
) -> tuple[list[Array], Array]:
    """Return checked indices as vectors, and the value with one axis for them. That fixes order."""
    check_indices(indices, x.shape[axis:])
    indices = np.broadcast_arrays(*indices)
    before, after = x.shape[:axis], x.shape[axis + len(indices) :]
    value = np.broadcast_to(value, (*before, *indices[0].shape, *after))
    return [index.ravel() for index in indices], value.reshape(*before, indices[0].size, *after)


def assign_at(x: Array, indices: Sequence[Array], value: Array, axis: int) -> None:
    """Write `value` into the array `x`. Nothing is written if an index is out of range."""
    indices, value = _listed(x, indices, value, axis)
    if gpu.is_on_gpu(x) and value.size:  # any write to an element may win, so all write the last
        lengths = x.shape[axis : axis + len(indices)]
        last = np.zeros(lengths, np.int64, like=x)
        gpu.cupy().maximum.at(last, tuple(indices), np.arange(indices[0].size, like=x))
        value = value.take(last[tuple(indices)], axis)
    x[_from_axis(axis, *indices)] = value


def _combine_rows(target: Array, index: Array, rows: Array, ufunc: np.ufunc) -> None:
    """Do `ufunc.at` on axis 1, a whole row at a time: rows that meet are folded in pairs."""
    order = np.argsort(index, kind="stable")
    index, rows = index[order], rows[:, order].astype(target.dtype, copy=False)
    rank_in_run = np.arange(index.size, like=index) - np.searchsorted(index, index)
    for power in range(int(rank_in_run.max()).bit_length()):
        later = np.flatnonzero(rank_in_run % (2 << power) == 1 << power)
        earlier = later - (1 << power)
        rows[:, earlier] = ufunc(rows[:, earlier], rows[:, later])
    first = np.flatnonzero(rank_in_run == 0)
    target[:, index[first]] = ufunc(target[:, index[first]], rows[:, first])


@scatter_at.reference
@fold_at.reference
def _(
    x: Array, indices: Sequence[Array], value: Array, axis: Axis, reduce: str, *, x_meta: Meta
) -> Array:
    result = x.astype(dtypes.widened(x_meta.dtype).numpy, order="C")
    if reduce == "assign":
        assign_at(result, indices, value, axis)
        return result
    indices, value = _listed(x, indices, value, axis)
    if value.size == 0:
        return result
    if gpu.is_on_gpu(x) and reduce == "add" and result.dtype in _ATOMIC:
        gpu.cupy().add.at(result, _from_axis(axis, *indices), value)
        return result
    lengths = x.shape[axis : axis + len(indices)]
    index = np.ravel(np.ravel_multi_index(tuple(indices), lengths, mode="wrap"))
    if value.size == index.size and not gpu.is_on_gpu(x):
        _UFUNCS[reduce].at(result.ravel(), index, value.astype(result.dtype, copy=False).ravel())
    else:
        outer = math.prod(x.shape[:axis])
        target = result.reshape(outer, math.prod(lengths), -1)
        _combine_rows(target, index, value.reshape(outer, index.size, -1), _UFUNCS[reduce])
    return result


def _is_last_write(shape: Shape, indices: Sequence[Tensor], axis: int) -> Tensor:
    common = broadcast_shapes(*(index.meta.shape for index in indices))
    turns = reshape(positions(sizes.product(common)), common)
    end = axis + len(indices)
    last = scatter_at(full(shape[axis:end], 0, dtypes.int64), indices, turns)
    return reshape(select(last, indices) == turns, (*common, *[1] * (len(shape) - end)))


@scatter_at.vjp("x")
def _(grad: Tensor, indices: Sequence[Tensor], axis: Axis, reduce: str) -> Tensor:
    return grad if reduce == "add" else scatter_at(grad, indices, full((), 0, grad.dtype), axis)


@scatter_at.vjp("value")
def _(grad: Tensor, indices: Sequence[Tensor], axis: Axis, reduce: str) -> Tensor:
    part = select(grad, indices, axis)
    if reduce == "add":
        return part
    return where(_is_last_write(grad.meta.shape, indices, axis), part, 0)


@fold_at.vjp("x", "value")
def _(
    grad: Tensor, x: Tensor, indices: Any, value: Tensor, out: Tensor, axis: Axis, reduce: str
) -> tuple[Tensor, Tensor]:
    def read(whole: Tensor) -> Tensor:
        return select(whole, indices, axis)

    def count(start: Tensor, marked: Tensor) -> Tensor:
        return scatter_at(as_type(start, x.dtype), indices, as_type(marked, x.dtype), axis, "add")

    if reduce != "multiply":  # equal extremes share the gradient
        x_wins, value_wins = x == out, value == read(out)
        share = grad / maximum(count(x_wins, value_wins), 1)
        return where(x_wins, share, 0), where(value_wins, read(share), 0)
    ones, is_zero = full(x.meta.shape, 1, x.dtype), value == 0
    nonzero = where(is_zero, 1, value)
    others = read(fold_at(x, indices, nonzero, axis, reduce)) / nonzero
    has_no_other_zero = read(count(ones, is_zero)) == as_type(is_zero, x.dtype) + 1
    return (
        grad * conj_if_complex(fold_at(ones, indices, value, axis, reduce)),
        where(has_no_other_zero, read(grad) * conj_if_complex(others), 0),
    )


def or_with_dim(second: Callable[..., Tensor]) -> Callable[[Any], Callable[..., Tensor]]:
    """Let a function also be called as PyTorch's `(input, dim, index, ...)`, which is `second`."""
    second = public(second)

    def decorate(first: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(first)
        def call(*args: Any, **kwargs: Any) -> Tensor:
            has_dim = "dim" in kwargs or (len(args) > 1 and isinstance(args[1], int))
            return (second if has_dim else first)(*args, **kwargs)

        return call

    return decorate


def without_column(index: Tensor, is_likely: bool = True) -> Tensor:
    """Return an index of the shape [n, 1] as [n], which is how Paddle reads it."""
    shape = meta_of(index, "index").shape
    if len(shape) != 2:
        return index
    index, is_column = are_equal(index, shape[1], 1, is_likely, "how an index of two axes is read")
    return reshape(index, shape[:1]) if is_column else index


def as_vector(index: Tensor, user: str) -> Tensor:
    """Return a 0-d index as a vector, and refuse one with more axes than a vector."""
    if meta_of(index, "index").rank > 1:
        raise ValueError(f"{user}: index must be a vector, not {list(index.meta.shape)}")
    return index if index.ndim else reshape(index, (1,))


def columns(index: Tensor) -> list[Tensor]:
    """Return the entries of the last axis of `index`, as one tensor for each."""
    shape = meta_of(index, "index").shape
    try:
        count = as_int(shape[-1:])
    except ValueError:
        wanted = "a last axis of known length"
        raise ValueError(f"index needs {wanted}, but has the shape {list(shape)}") from None
    return [reshape(slice_axis(index, -1, n, n + 1), shape[:-1]) for n in range(count)]


def cropped(x: Tensor, shape: Shape, whole_axis: int | None = None) -> Tensor:
    """Return the first corner of `x` that has `shape`, but for one axis that may stay whole."""
    if meta_of(x).rank != len(shape):
        shapes = f"{list(x.meta.shape)} and {list(shape)}"
        raise ValueError(f"a tensor and its indices need the same number of axes, not {shapes}")
    for axis, (length, wanted) in enumerate(zip(x.meta.shape, shape, strict=True)):
        if axis != whole_axis and length != wanted:
            if not sizes.may_be_at_most(wanted, length):
                raise RangeError(f"indices of shape {list(shape)} exceed {list(x.meta.shape)}")
            x = slice_axis(x, axis, 0, wanted)
    return x


@public
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """Return the elements that `indices` choose along `axis`.

    On the other axes the two broadcast; without `broadcast`, `indices` may cover a corner of `arr`.
    """
    if not broadcast:
        axis = normalize_axis(as_int(axis), meta_of(arr, "arr").rank)
        arr = cropped(arr, meta_of(indices, "indices").shape, axis)
    return take_along(arr, indices, axis)


take_along_dim = take_along_axis


def _gather_elements(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return take_along_axis(input, index, dim, False)


@or_with_dim(_gather_elements)
@public
def gather(x: Tensor, index: Tensor, axis: Any = None) -> Tensor:
    """Return the slices of `x` along `axis` that `index` names.

    Called as `gather(input, dim, index)`, it takes single elements, as `take_along_axis` does.
    """
    return gather_slices(x, without_column(index, False), 0 if axis is None else axis)


def _index_select_by_dim(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return index_select(input, index, dim)


@or_with_dim(_index_select_by_dim)
@public
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """Return the slices of `x` along `axis` that the vector `index` names."""
    return gather_slices(x, as_vector(without_column(index), "index_select"), axis)


@public
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """Return the parts of `x` whose leading coordinates lie along the last axis of `index`."""
    indices = columns(index)
    return select(x, indices) if indices else expand(x, (*index.meta.shape[:-1], *meta_of(x).shape))


@public
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Return, for each row of the matrix `x`, the elements that the same row of `index` names."""
    if meta_of(x).rank != 2:
        raise ValueError(f"index_sample: x must be a matrix, not {list(x.meta.shape)}")
    return take_along(x, index, 1)


@public
def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    """Return elements of the flattened `x`. Out of range, `mode` may "wrap" or "clip" an index."""
    count: Any = meta_of(x).numel
    check_index_dtype(meta_of(index, "index").dtype)
    if mode == "wrap":
        index = index % count
    elif mode == "clip":
        index = maximum(minimum(index, count - 1), 0)
    elif mode != "raise":
        raise ValueError(f"take: mode must be raise, wrap or clip, not {mode!r}")
    return gather_slices(reshape(x, (-1,)), index, 0)


@public
def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    """Return a tensor whose row `n` is row `n` of `inputs[index[n]]`."""
    stacked = concat([reshape(x, (1, *meta_of(x, "each input").shape)) for x in inputs])
    index = without_column(index)
    if index.ndim != 1:
        raise ValueError(f"multiplex: index must be a column, not {list(index.meta.shape)}")
    return gather_at(stacked, [index, positions(index.meta.shape[0])])
