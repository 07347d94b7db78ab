"""Matmul."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Amp, Array, OpDef, Tag, Tensor
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, from_data, reshape
from piragua._src.ops.elementwise import conj_if_complex

__all__ = ["matmul"]

MIN_FLOPS = 1 << 20  # for generated code to pay


def matrix_shapes(x: Shape, y: Shape, transpose_x: bool, transpose_y: bool) -> tuple[Shape, Shape]:
    """Return the shapes that are multiplied: transposed, with vectors as a row and a column."""
    left = (1, *x) if len(x) == 1 else (*x[:-2], x[-1], x[-2]) if transpose_x else x
    right = (*y, 1) if len(y) == 1 else (*y[:-2], y[-1], y[-2]) if transpose_y else y
    return left, right


class _Matmul(OpDef[Tensor]):
    def checked_operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return tensors. A real one beside a complex one is promoted, and no other is."""
        given = (from_data(x) if isinstance(x, np.ndarray) else x for x in operands)
        x, y = super().checked_operands(tuple(given))
        if x.dtype is y.dtype or "c" not in (x.dtype.kind, y.dtype.kind):
            return x, y
        return tuple(as_type(operand, dtypes.join(x.dtype, y.dtype)) for operand in (x, y))


def _pays(call: Workload) -> bool:
    if call.device is not None:
        # The reference kernel multiplies low precisions in float32, without the tensor cores.
        return call.result.dtype in dtypes.LOW_PRECISION and work.revisits(call)
    flops = _flops(call.result, *call.args.values())
    return work.streams(call) or (work.is_on_floats(call) and flops >= MIN_FLOPS)


@functools.partial(
    _Matmul,
    payoff=Payoff(_pays),
    accepts=dtypes.NUMBERS,
    amp=Amp.LOW,
    amp_names=["matmul_v2"],
    tags=Tag.TOTAL | Tag.SIZE_FREE,
)
def matmul(x: Meta, y: Meta, transpose_x: bool = False, transpose_y: bool = False) -> Meta:
    """Return the matrix product over the last two axes. The other axes broadcast."""
    if x.dtype is not y.dtype:
        raise DTypeError(f"x is {x.dtype.label}, but y is {y.dtype.label}")
    if not (x.rank and y.rank):
        raise ValueError("cannot multiply a 0-d tensor")
    left, right = matrix_shapes(x.shape, y.shape, transpose_x, transpose_y)
    if not sizes.may_equal(left[-1], right[-2]):
        shapes = f"{list(x.shape)} and {list(y.shape)}"
        raise ValueError(f"cannot multiply shapes {shapes}: {left[-1]} columns, {right[-2]} rows")
    rows, columns = left[-2:-1] if x.rank > 1 else (), right[-1:] if y.rank > 1 else ()
    return x.with_shape(broadcast_shapes(left[:-2], right[:-2]) + rows + columns)


@matmul.flops
def _flops(out: Meta, x: Meta, y: Meta, transpose_x: bool, transpose_y: bool) -> Size:
    return 2 * out.numel * x.shape[-2 if transpose_x and x.rank > 1 else -1]


@matmul.reference
def _(x: Array, y: Array, transpose_x: bool, transpose_y: bool, *, out_meta: Meta) -> Array:
    if out_meta.dtype is dtypes.float32 and x.ndim == 2 == y.ndim:
        return (x.T if transpose_x else x) @ (y.T if transpose_y else y)
    wide = dtypes.widened(out_meta.dtype).numpy
    left = (x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x).astype(wide, copy=False)
    right = (y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y).astype(wide, copy=False)
    if left.ndim > 2 and right.ndim == 2 and left.size:  # one large matmul beats many small ones
        return np.reshape(
            left.reshape(-1, left.shape[-1]) @ right, (*left.shape[:-1], right.shape[1])
        )
    return left @ right


def _as_matrices(grad: Tensor, x_meta: Meta, y_meta: Meta) -> Tensor:
    """Return `grad` with the axes put back that a vector operand took away."""
    shape = grad.meta.shape if y_meta.rank > 1 else (*grad.meta.shape, 1)
    shape = shape if x_meta.rank > 1 else (*shape[:-1], 1, shape[-1])
    return grad if shape == grad.meta.shape else reshape(grad, shape)


@matmul.vjp("x")
def _(grad: Tensor, y: Tensor, x_meta: Meta, transpose_x: bool, transpose_y: bool) -> Tensor:
    grad, y = _as_matrices(grad, x_meta, y.meta), conj_if_complex(y)
    if y.ndim == 1:
        y, transpose_y = reshape(y, (1, *y.meta.shape)), True
    if transpose_x and x_meta.rank > 1:
        return matmul(y, grad, transpose_y, True)
    return matmul(grad, y, False, not transpose_y)


@matmul.vjp("y")
def _(grad: Tensor, x: Tensor, y_meta: Meta, transpose_x: bool, transpose_y: bool) -> Tensor:
    grad, x = _as_matrices(grad, x.meta, y_meta), conj_if_complex(x)
    if x.ndim == 1:
        x, transpose_x = reshape(x, (1, *x.meta.shape)), False
    elif x.ndim > 2 and y_meta.rank <= 2 and not transpose_x:  # every batch is just more rows
        rows = sizes.product(x.meta.shape[:-1])
        x, grad = (reshape(t, (rows, t.meta.shape[-1])) for t in (x, grad))
    if transpose_y and y_meta.rank > 1:
        return matmul(grad, x, True, transpose_x)
    result = matmul(x, grad, not transpose_x, False)
    return result if y_meta.rank > 1 else reshape(result, result.meta.shape[:-1])
