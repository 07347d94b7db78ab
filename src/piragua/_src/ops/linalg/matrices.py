"""What the ops on matrices share: checks, small compositions, and the way to LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.ops.basic import meta_of
from piragua._src.ops.creation import eye
from piragua._src.ops.diagonals import diagonal
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.shapes import matrix_transpose

LAPACK = dtypes.COMPLEX | {dtypes.float32, dtypes.float64}


def split_matrices(x: Meta) -> tuple[Shape, Size, Size]:
    """Return the batch's shape and the numbers of rows and columns, or refuse a vector."""
    if x.rank < 2:
        raise ValueError(f"needs matrices, but got the shape {list(x.shape)}")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def split_squares(x: Meta) -> tuple[Shape, Size]:
    """Return the batch's shape and the length of a side, or refuse what is not square."""
    batch, rows, columns = split_matrices(x)
    if not sizes.may_equal(rows, columns):
        raise ValueError(f"needs square matrices, but got the shape {list(x.shape)}")
    return batch, sizes.better_known(rows, columns)


def squares(x: Meta) -> Meta:
    """Return the Meta of a result that has a square matrix for each in `x`."""
    batch, side = split_squares(x)
    return Meta((*batch, side, side), x.dtype)


def solution(x: Meta, y: Meta) -> Meta:
    """Return the Meta of the solution of the square systems `x` for the columns of `y`."""
    (batch, side), (others, rows, columns) = split_squares(x), split_matrices(y)
    if x.dtype is not y.dtype:
        raise DTypeError(f"the matrix is {x.dtype.label}, but the right side is {y.dtype.label}")
    if not sizes.may_equal(side, rows):
        raise ValueError(f"cannot solve {list(x.shape)} for the right side {list(y.shape)}")
    return Meta(
        (*broadcast_shapes(batch, others), sizes.better_known(side, rows), columns), x.dtype
    )


def adjoint(x: Tensor) -> Tensor:
    """Return the conjugate transposes."""
    return conj_if_complex(matrix_transpose(x))


def main_diagonal(x: Tensor) -> Tensor:
    """Return the diagonal of each matrix."""
    return diagonal(x, 0, -2, -1)


def identity_like(x: Tensor) -> Tensor:
    """Return one matrix of the size and dtype of those in `x`, with ones on its diagonal."""
    _, rows, columns = split_matrices(meta_of(x))
    return devices.beside(x, eye, rows, columns, x.dtype)


def cut(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor]:
    """Return the first `count` rows (`axis` is -2) or columns (-1), and the rest."""
    axis += x.ndim
    return exact_slice(x, axis, 0, count), exact_slice(x, axis, count, x.meta.shape[axis] - count)


def or_refuse(function: Callable[..., Array], *args: Any, fault: str) -> Array:
    """Call one of NumPy's routines, and say `fault` if it fails."""
    try:
        return function(*args)
    except np.linalg.LinAlgError:
        raise ValueError(fault) from None
