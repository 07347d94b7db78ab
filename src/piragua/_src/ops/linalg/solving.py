"""Linear systems, inverses, determinants and functions of matrices."""

from __future__ import annotations

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import assign, expand, filled_like, meta_of
from piragua._src.ops.checks import are_equal
from piragua._src.ops.complex import imag, real
from piragua._src.ops.diagonals import tril, triu
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import exp
from piragua._src.ops.joining import unbind
from piragua._src.ops.linalg.matrices import (
    LAPACK,
    adjoint,
    cut,
    identity_like,
    or_refuse,
    solution,
    split_squares,
    squares,
)
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.shapes import matrix_transpose, squeeze, unsqueeze
from piragua._src.ops.slicing import concat


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL)
def inverse(x: Meta) -> Meta:
    """Return the inverse of each matrix."""
    return squares(x)


@inverse.reference
def _(x: Array) -> Array:
    return or_refuse(np.linalg.inv, x, fault="inverse: a matrix is singular")


@inverse.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return -(adjoint(out) @ grad @ adjoint(out))


@op(name="pd_op.solve", accepts=LAPACK, tags=Tag.HOST_KERNEL)
def solve_columns(x: Meta, y: Meta) -> Meta:
    """Return the matrices `out` for which `x @ out` is `y`."""
    return solution(x, y)


@solve_columns.reference
def _(x: Array, y: Array) -> Array:
    return or_refuse(np.linalg.solve, x, y, fault="solve: a matrix is singular")


@solve_columns.vjp("x", "y")
def _(grad: Tensor, x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    pulled = solve_columns(adjoint(x), grad)
    return -(pulled @ adjoint(out)), pulled


def _holds_vectors(y: Tensor, x: Shape) -> tuple[Tensor, bool]:
    """Return `y` with any check of the answer. Matrices are likely if they are sure to fit."""
    shape = meta_of(y, "y").shape
    pairs = list(zip(shape, x[:-1], strict=False))
    if not 1 < len(shape) == len(x) - 1 or any(sizes.surely_differ(*pair) for pair in pairs):
        return y, len(shape) == 1
    gap = sum(sizes.maximum(a - b, b - a) for a, b in pairs)
    return are_equal(y, gap, 0, shape[-2:-1] != x[-1:], "how solve reads y")


@public_with(A="x", B="y")
def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """Return `out` for which `x @ out` is `y`, or without `left`, for which `out @ x` is.

    `y` holds vectors if it has one axis, or the shape of `x` without its last axis.
    """
    if not left:
        if meta_of(y, "y").rank < 2:
            raise ValueError("solve: with left=False, y must hold matrices")
        return matrix_transpose(solve_columns(matrix_transpose(x), matrix_transpose(y)))
    y, holds_vectors = _holds_vectors(y, meta_of(x).shape)
    if holds_vectors:
        return squeeze(solve_columns(x, unsqueeze(y, -1)), -1)
    return solve_columns(x, y)


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL)
def triangular_solve(
    x: Meta, y: Meta, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Meta:
    """Return `out` for which a triangle of `x`, or its transpose, times `out` is `y`.

    With `unitriangular` the diagonal is taken to hold ones.
    """
    return solution(x, y)


@triangular_solve.reference
def _(x: Array, y: Array, upper: bool, transpose: bool, unitriangular: bool) -> Array:
    from scipy.linalg import get_blas_funcs

    routine = get_blas_funcs("trsm", (x,))
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (np.broadcast_to(operand, batch + operand.shape[-2:]) for operand in (x, y))
    result = np.empty(y.shape, y.dtype)
    for at in np.ndindex(batch) if result.size else ():
        result[at] = routine(1, x[at], y[at], 0, not upper, transpose, unitriangular)
    return result


@triangular_solve.vjp("x", "y")
def _(
    grad: Tensor, x: Tensor, out: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    pulled = triangular_solve(conj_if_complex(x), grad, upper, not transpose, unitriangular)
    whole = -(pulled @ adjoint(out))
    whole = matrix_transpose(whole) if transpose else whole
    return triu(whole, int(unitriangular)) if upper else tril(whole, -int(unitriangular)), pulled


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL)
def det(x: Meta) -> Meta:
    """Return the determinant of each matrix."""
    return Meta(split_squares(x)[0], x.dtype)


@det.reference
def _(x: Array) -> Array:
    return np.linalg.det(x)


@det.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return unsqueeze(grad, (-1, -1)) * conj_if_complex(cofactors(x))


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL)
def cofactors(x: Meta) -> Meta:
    """Return the derivatives of the determinant, which singular matrices have too."""
    return squares(x)


@cofactors.reference
def _(x: Array) -> Array:
    determinants = np.linalg.det(x)[..., None, None]
    if (determinants != 0).all():
        return determinants * np.linalg.inv(x).mT
    u, values, vh = np.linalg.svd(np.nan_to_num(x))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    turn = np.where(np.isfinite(determinants), np.linalg.det(u @ vh)[..., None, None], np.nan)
    return turn * ((u * others[..., None, :]) @ vh).conj()


@cofactors.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    derivatives, back = conj_if_complex(out), adjoint(inverse(x))
    return (
        reduce_sum(grad * derivatives, (-2, -1), True) * back
        - back @ matrix_transpose(grad) @ derivatives
    )


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL)
def slogdet(x: Meta) -> Meta:
    """Return the determinants' signs, stacked on the logarithms of their magnitudes."""
    return Meta((2, *split_squares(x)[0]), x.dtype)


@slogdet.reference
def _(x: Array) -> Array:
    return np.stack(np.linalg.slogdet(x))


@slogdet.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    of_sign, weight = unbind(grad)
    if x.dtype.kind == "c":
        weight = real(weight) + 1j * imag(of_sign * conj_if_complex(unbind(out)[0]))
    return unsqueeze(weight, (-1, -1)) * adjoint(inverse(x))


@public
def matrix_power(x: Tensor, n: int) -> Tensor:
    """Return each matrix to the power of an integer, which may be negative."""
    shape, n = squares(meta_of(x)).shape, as_int(n)
    if n == 0:
        return expand(identity_like(x), shape)
    result = base = assign(x) if n > 0 else inverse(x)
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result if digit == "0" else result @ result @ base
    return result


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL)
def expm(x: Meta) -> Meta:
    """Return the exponential of each matrix."""
    return squares(x)


@expm.reference
def _(x: Array) -> Array:
    import scipy.linalg

    return scipy.linalg.expm(x) if x.size else x.copy()


@expm.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    # The exponential of [[A, E], [0, A]] has the derivative at A along E in its corner.
    top, bottom = concat([adjoint(x), grad], -1), concat([filled_like(x, 0), adjoint(x)], -1)
    side = x.meta.shape[-1]
    return cut(cut(expm(concat([top, bottom], -2)), -2, side)[0], -1, side)[1]


@public
def matrix_exp(x: Tensor) -> Tensor:
    """Return the exponential of each matrix, or of a 0-d tensor."""
    return expm(x) if meta_of(x).rank else exp(x)
