"""Methods that write to a diagonal."""

from __future__ import annotations

from piragua._src.dispatch import Tensor, public
from piragua._src.ops.diagonals import diagonal_scatter, fill_diagonal
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.in_place import in_place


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
