"""Methods that write to a diagonal."""

from __future__ import annotations

from typing import Any

from piragua._src.core import sizes
from piragua._src.dispatch import Tensor, devices, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import full
from piragua._src.ops.diagonals import diagonal_scatter
from piragua._src.ops.gather import positions
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.in_place import in_place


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
    return where(chosen, devices.freed(full((), value, x.dtype)), x)


@public
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Return a copy of `x` in which a diagonal of the axes `dim1` and `dim2` is `y`."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


@extends_tensor
class _Diagonals(Tensor):
    fill_diagonal_ = in_place(fill_diagonal, __name__)
    fill_diagonal_tensor = fill_diagonal_tensor
    fill_diagonal_tensor_ = in_place(fill_diagonal_tensor, __name__)
