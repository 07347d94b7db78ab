"""Ops that only the compiler's own rewrites make."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.functions import ROUNDER
from piragua._src.codegen.language import Expr, fma
from piragua._src.codegen.scalar import Scalar
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import float32, int16, uint8
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Array, Axes, Ints, OpDef, Sizes, Tensor, op
from piragua._src.kernels.cpu.low_precision import CODE_OFFSET
from piragua._src.ops.basic import cast, reshape
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.gather import fold_at, gather_slices, scatter_at
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import reduced, reduced_shape, reduction
from piragua._src.ops.slicing import concat, slice_axis


@op(name="piragua.squeezed", is_view=True)
def squeezed(x: Meta, axes: Axes) -> Meta:
    """Return a reduction's result without the axes that it kept."""
    return Meta(reduced_shape(x.shape, axes, keepdim=False), x.dtype)


@squeezed.reference
def _(x: Array, axes: Axes) -> Array:
    return x.squeeze(axes)


@op(name="piragua.regrouped", is_view=True)
def regrouped(x: Meta, shape: Sizes) -> Meta:
    """Return what `reshape` does, for a shape in which no length stands for another."""
    sizes.require_equal(sizes.product(shape), x.numel)
    return Meta(shape, x.dtype)


@regrouped.reference
def _(x: Array, shape: Ints) -> Array:
    return x.reshape(shape)


@reduction(name="piragua.peak", accepts=dtypes.FLOATS, combine=scalar.maximum, start=-math.inf)
def peak(x: Meta, axis: Axes, keepdim: bool) -> Meta:
    """Return what `amax` does, but -inf for an empty axis, as softmax needs."""
    return reduced(x, axis, keepdim)


@peak.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    peaks = x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True) - np.inf
    return peaks if keepdim else peaks.squeeze(axis)


@op(name="piragua.write_row", is_view=True)
def write_row(rows: Meta, index: Meta, row: Meta) -> Meta:
    """Write one row in place. Only the loop that carries `rows` can see them."""
    if not may_match(rows.shape[1:], row.shape):
        raise ValueError(f"a row must have the shape {list(rows.shape[1:])}, not {list(row.shape)}")
    return rows


@write_row.reference
def _(rows: Array, index: Array, row: Array) -> Array:
    rows[index.item()] = row
    return rows


@op(name="piragua.scatter_gathered")
def scatter_gathered(
    x: Meta, indices: Sequence[Meta], table: Meta, sources: Meta, axis: int, reduce: str
) -> Meta:
    """Do `scatter_at` or `fold_at` with the slices that `gather_slices` would read from `table`."""
    values = gather_slices.meta_rule(table, sources, axis)
    return _scatter_with(reduce).meta_rule(x, indices, values, axis, reduce)


@scatter_gathered.decomposition
def _(
    x: Tensor, indices: Sequence[Tensor], table: Tensor, sources: Tensor, axis: int, reduce: str
) -> Tensor:
    return _scatter_with(reduce)(x, indices, gather_slices(table, sources, axis), axis, reduce)


def _scatter_with(reduce: str) -> OpDef[Tensor]:
    return scatter_at if reduce in ("assign", "add") else fold_at


@op(name="piragua.quarter_turn", accepts=dtypes.FLOATS)
def quarter_turn(x: Meta, is_interleaved: bool) -> Meta:
    """Return `(-b, a)` for each pair `(a, b)` on the last axis: of neighbours, or of its halves."""
    sizes.require_equal(x.shape[-1] % 2, 0)
    return x


@quarter_turn.decomposition
def _(x: Tensor, is_interleaved: bool) -> Tensor:
    *rows, width = x.meta.shape
    axis = len(rows) + is_interleaved
    pairs = reshape(x, (*rows, width // 2, 2) if is_interleaved else (*rows, 2, width // 2))
    first, second = (slice_axis(pairs, axis, n, n + 1) for n in range(2))
    return reshape(concat([-second, first], axis), x.meta.shape)


@quarter_turn.vjp("x")
def _(grad: Tensor, is_interleaved: bool) -> Tensor:
    return -quarter_turn(grad, is_interleaved)


@elementwise(name="piragua.multiply_add", accepts=dtypes.FLOATS)
def multiply_add(x: Scalar, factor: Scalar, term: Scalar) -> Scalar:
    """Return `x * factor + term`, in one instruction where there is one."""
    return fma(x, factor, term) if isinstance(x, Expr) else x * factor + term


@op(name="piragua.mixed_matmul")
def mixed_matmul(x: Meta, y: Meta, transpose_x: bool, transpose_y: bool) -> Meta:
    """Do `matmul` of float32 with 16-bit floats, which are widened as they are read."""
    return matmul.meta_rule(x, y.with_dtype(x.dtype), transpose_x, transpose_y)


@mixed_matmul.decomposition
def _(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return matmul(x, cast(y, x.dtype), transpose_x, transpose_y)


mixed_matmul.count_flops = matmul.count_flops


# The forms in which a matmul can read its left operand; see `kernels.cpu.low_precision`.


@elementwise(name="piragua.to_bfloat16", accepts={float32}, result=lambda dtype: int16)
def to_bfloat16(x: Scalar) -> Scalar:
    """Return the bits of the nearest bfloat16. Ties go away from zero, which is cheapest."""
    return ((x.view(np.int32) + 0x8000) >> 16).astype(np.int16)


@elementwise(name="piragua.from_bfloat16", accepts={int16}, result=lambda dtype: float32)
def from_bfloat16(x: Scalar) -> Scalar:
    """Undo `to_bfloat16`."""
    return (x.astype(np.int32) << 16).view(np.float32)


@elementwise(name="piragua.to_code", accepts={float32}, result=lambda dtype: uint8)
def to_code(x: Scalar) -> Scalar:
    """Return numbers from -128 to 127, rounded to even, as bytes without a sign."""
    return (x + (ROUNDER + CODE_OFFSET)).view(np.int32).astype(np.uint8)


@elementwise(name="piragua.from_code", accepts={uint8}, result=lambda dtype: float32)
def from_code(x: Scalar) -> Scalar:
    """Undo `to_code`."""
    return x.astype(np.float32) - CODE_OFFSET


DECODERS = (from_bfloat16, from_code)
