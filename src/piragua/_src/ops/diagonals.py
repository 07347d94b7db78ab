"""Diagonals and triangles of matrices."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_broadcast_to, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Axis, Tag, Tensor, devices, op, public
from piragua._src.dispatch.attributes import as_int, as_size
from piragua._src.dispatch.copying import MIN_COPIED, copied
from piragua._src.dispatch.fusing import fused_with_sizes
from piragua._src.dispatch.primitive import Workload
from piragua._src.dispatch.state import state
from piragua._src.ops import work
from piragua._src.ops.basic import assign, background, check_lengths, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import assign as copy_of
from piragua._src.ops.creation import full as full_of
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import positions
from piragua._src.ops.joining import atleast_2d
from piragua._src.ops.reduction import sum
from piragua._src.ops.shapes import flatten, moveaxis, tensor_list
from piragua._src.ops.slicing import concat, set_slice, slice_axis

__all__ = [
    "block_diag",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_scatter",
    "trace",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
]


@op(is_view=True)
def diagonal(x: Meta, offset: int = 0, axis1: Axis = 0, axis2: Axis = 1) -> Meta:
    """Return a view of a diagonal of two axes, as the last axis. `offset` counts upwards."""
    if axis1 == axis2:
        raise ValueError(f"axis1 and axis2 must be distinct axes of {list(x.shape)}")
    length = sizes.minimum(x.shape[axis1] + min(offset, 0), x.shape[axis2] - max(offset, 0))
    others = (size for axis, size in enumerate(x.shape) if axis not in (axis1, axis2))
    return Meta((*others, sizes.maximum(length, 0)), x.dtype)


@diagonal.reference
def _diagonal_view(x: Array, offset: int, axis1: Axis, axis2: Axis) -> Array:
    view = x.diagonal(max(-x.shape[axis1], min(offset, x.shape[axis2])), axis1, axis2)
    if not gpu.is_on_gpu(x) and x.flags.writeable:
        view.flags.writeable = True
    return view


@diagonal.vjp("x")
def _(grad: Tensor, x_meta: Meta, offset: int, axis1: Axis, axis2: Axis) -> Tensor:
    return set_diagonal(background(x_meta.shape, 0, grad.dtype), grad, offset, axis1, axis2)


def _with_diagonal(call: Workload, x: Array, value: Array) -> Array:
    result, (_, _, *diagonal) = copied(x), call.args.values()
    _diagonal_view(result, *diagonal)[...] = value
    return result


@op(name="pd_op.fill_diagonal_tensor", payoff=work.copying(_with_diagonal))
def set_diagonal(x: Meta, value: Meta, offset: int, axis1: Axis, axis2: Axis) -> Meta:
    """Return a copy of `x` in which a diagonal is `value`, broadcast to the diagonal's shape."""
    part = diagonal.meta_rule(x, offset, axis1, axis2).shape
    if value.dtype is not x.dtype:
        raise DTypeError(f"value is {value.dtype.label}, but x is {x.dtype.label}")
    if not may_broadcast_to(value.shape, part):
        raise ValueError(f"cannot write the shape {list(value.shape)} to a diagonal {list(part)}")
    return x


@set_diagonal.reference
def _(x: Array, value: Array, offset: int, axis1: Axis, axis2: Axis) -> Array:
    result = x.copy()
    _diagonal_view(result, offset, axis1, axis2)[...] = value
    return result


@set_diagonal.vjp("x")
def _(grad: Tensor, offset: int, axis1: Axis, axis2: Axis) -> Tensor:
    return set_diagonal(grad, full((), 0, grad.dtype), offset, axis1, axis2)


@set_diagonal.vjp("value")
def _(grad: Tensor, offset: int, axis1: Axis, axis2: Axis) -> Tensor:
    return diagonal(grad, offset, axis1, axis2)


@public
def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Tensor:
    """Return a copy of `x` in which what `diagonal` would read is `y`."""
    wanted = diagonal(x, offset, axis1, axis2).meta.shape
    if not may_match(meta_of(y, "y").shape, wanted):
        raise ValueError(
            f"y must have the diagonal's shape {list(wanted)}, not {list(y.meta.shape)}"
        )
    return set_diagonal(x, y, offset, axis1, axis2)


@public
def fill_diagonal(x: Tensor, value: Any, offset: int = 0, wrap: bool = False) -> Tensor:
    """Return `x` with `value` where all indices are equal, moved by `offset` on the last axis.

    With `wrap`, the diagonal of a tall matrix skips a row and starts again.
    """
    shape = x.meta.shape
    if x.ndim < 2 or (x.ndim > 2 and not all(sizes.may_equal(shape[0], n) for n in shape)):
        raise ValueError(f"fill_diagonal_: needs a matrix or equal sides, not {list(shape)}")
    row, *middle, column = (positions(n, x.ndim - axis - 1) for axis, n in enumerate(shape))
    row = row % (shape[-1] + 1) if wrap else row
    chosen = (row < shape[-1]) & (column == row + as_int(offset))
    for index in middle:
        chosen = chosen & (index == row)
    return where(chosen, devices.freed(full_of((), value, x.dtype)), x)


def _spread(x: Tensor, offset: int, padding: Any) -> Tensor:
    *batch, length = x.meta.shape
    side = length + abs(as_int(offset))
    return set_diagonal(background((*batch, side, side), padding, x.dtype), x, offset, -2, -1)


@public
def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices over the axes `dim1` and `dim2`, with the last axis as a diagonal."""
    vectors = input if isinstance(input, Tensor) else copy_of(input)
    if not vectors.ndim:
        raise ValueError("diag_embed: input must have at least one axis")
    matrices = _spread(vectors, offset, 0)
    return matrices if (dim1, dim2) == (-2, -1) else moveaxis(matrices, (-2, -1), (dim1, dim2))


@public
def diag(x: Tensor, offset: int = 0, padding_value: Any = 0) -> Tensor:
    """Return a copy of a matrix's diagonal, or the matrix that has a vector as a diagonal."""
    if meta_of(x).rank > 2:
        raise ValueError(f"diag: x must have at most 2 axes, not {x.ndim}")
    if x.ndim == 2:
        return assign(diagonal(x, offset))
    return _spread(flatten(x), offset, padding_value)


@public
def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    """Return the matrix that has all elements of `x` as a diagonal."""
    return _spread(flatten(x), offset, 0)


@public
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum of a diagonal, in the dtype of `x`."""
    return sum(diagonal(x, offset, axis1, axis2), -1, x.dtype)


@public
def block_diag(inputs: Any) -> Tensor:
    """Return the matrix that has `inputs` along its diagonal. A vector counts as a row."""
    blocks = [atleast_2d(block) for block in tensor_list(inputs, "inputs")]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError("block_diag: each input must have at most 2 axes")
    edges = list(itertools.accumulate((block.meta.shape[1] for block in blocks), initial=0))
    bands = []
    for block, (start, end) in zip(blocks, itertools.pairwise(edges), strict=True):
        rows = block.meta.shape[0]
        left, right = (full((rows, n), 0, block.dtype) for n in (start, edges[-1] - end))
        bands.append(concat([left, block, right], 1))
    return concat(bands, 0)


def _triangle(x: Tensor, offset: Any, is_upper: bool) -> Tensor:
    if meta_of(x).rank < 2:
        raise ValueError(f"x must have at least 2 axes to have a triangle, not {x.ndim}")
    edge = as_size(offset)
    if state.tracer is None and x.meta.numel >= MIN_COPIED and not (gpu.loaded or x.meta.lod):
        # Of a long matrix, a triangle may leave only a small part that is not all zeros.
        reach = x.meta.shape[-1] - edge if is_upper else x.meta.shape[-2] + edge
        if 0 < reach < x.meta.shape[-1 - is_upper] // 4:
            return _masked_start(x.meta.numel, (edge, reach), x, is_upper)
    return _masked(x.meta.numel, (edge,), x, is_upper)


def _zeroed_outside(offset: tuple[Size], x: Tensor, is_upper: bool) -> Tensor:
    rows, columns = x.meta.shape[-2:]
    column, edge = iota(columns), reshape(iota(rows), (rows, 1)) + offset[0]
    return where(column >= edge if is_upper else column <= edge, x, False)


_masked = fused_with_sizes(_zeroed_outside)


@fused_with_sizes
def _masked_start(bounds: tuple[Size, Size], x: Tensor, is_upper: bool) -> Tensor:
    (offset, reach), axis = bounds, x.ndim - 1 - is_upper
    part = _zeroed_outside((offset,), slice_axis(x, axis, 0, reach), is_upper)
    return set_slice(full(x.meta.shape, 0, x.dtype), part, [axis], [0], [reach], [1])


@public
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the matrices of `x` with zeros above a diagonal."""
    return _triangle(x, diagonal, is_upper=False)


@public
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the matrices of `x` with zeros below a diagonal."""
    return _triangle(x, diagonal, is_upper=True)


@op(tags=Tag.HOST_KERNEL)
def triangle_indices(row: Size, col: Size, offset: int, is_upper: bool, dtype: DType) -> Meta:
    """Return the rows, and under them the columns, of a triangle's elements, row by row."""

    def staircase(steps: Size) -> Size:
        steps = sizes.maximum(steps, 0)
        return steps * (steps + 1) // 2

    check_lengths((row, col))
    if dtype not in dtypes.INTEGERS:
        raise DTypeError(f"indices cannot be {dtype.label}")
    edge = offset - is_upper
    lower = staircase(row + edge) - staircase(edge)
    lower -= staircase(row + edge - col) - staircase(edge - col)
    return Meta((2, row * col - lower if is_upper else lower), dtype)


@triangle_indices.reference
def _(row: int, col: int, offset: int, is_upper: bool, dtype: DType) -> Array:
    edges = np.clip(np.arange(row) + offset + (not is_upper), 0, col)
    counts = col - edges if is_upper else edges
    rows = np.repeat(np.arange(row), counts)
    shifts = edges * is_upper - (counts.cumsum() - counts)
    return np.stack([rows, np.arange(len(rows)) + shifts[rows]])


def tril_indices(row: Any, col: Any, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """Return the rows and the columns of the elements that `tril` keeps."""
    return triangle_indices(row, row if col is None else col, offset, False, dtype)


def triu_indices(row: Any, col: Any = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    """Return the rows and the columns of the elements that `triu` keeps."""
    return triangle_indices(row, row if col is None else col, offset, True, dtype)
