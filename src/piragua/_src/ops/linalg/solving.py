"""Linear systems, inverses, determinants and functions of matrices."""

from __future__ import annotations

import math

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.primitive import Payoff
from piragua._src.ops import work
from piragua._src.ops.basic import assign, expand, filled_like, meta_of
from piragua._src.ops.checks import are_equal
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import imag, real
from piragua._src.ops.diagonals import tril, triu
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import exp
from piragua._src.ops.joining import unbind
from piragua._src.ops.linalg.matrices import (
    FACTORING,
    LAPACK,
    adjoint,
    cut,
    for_each_matrix,
    has_huge_matrices,
    identity_like,
    or_refuse,
    solution,
    split_squares,
    squares,
)
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.shapes import matrix_transpose, squeeze, unsqueeze
from piragua._src.ops.slicing import concat

# By the bits of a float, the norm up to which 17 terms of the exponential's series are enough.
_SERIES_LIMITS = {32: 2.0, 64: 0.75}
_MIN_REACH = 2**-24  # the fourth power of a smaller one may have underflowed


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL, payoff=FACTORING)
def inverse(x: Meta) -> Meta:
    """Return the inverse of each matrix."""
    return squares(x)


@inverse.reference
def _(x: Array, *, out_meta: Meta) -> Array:
    identity = np.eye(x.shape[-1], dtype=x.dtype)
    return _solved(x, identity, out_meta, "inverse: a matrix is singular")


def _solved(x: Array, y: Array, out_meta: Meta, fault: str) -> Array:
    if not has_huge_matrices(x):
        y = y[None] if y.ndim == x.ndim - 1 else y  # NumPy 1 would take it for a stack of vectors
        return or_refuse(np.linalg.solve, x, y, fault=fault)
    from scipy.linalg import get_lapack_funcs

    def solved(matrix: Array, right_side: Array) -> list[Array]:
        *_, result, zero_pivot = get_lapack_funcs("gesv", (x,))(matrix, right_side)
        if zero_pivot:
            raise ValueError(fault)
        return [result]

    return for_each_matrix(solved, [out_meta], x, y)[0]


@inverse.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return -(adjoint(out) @ grad @ adjoint(out))


@op(name="pd_op.solve", accepts=LAPACK, tags=Tag.HOST_KERNEL, payoff=FACTORING)
def solve_columns(x: Meta, y: Meta) -> Meta:
    """Return the matrices `out` for which `x @ out` is `y`."""
    return solution(x, y)


@solve_columns.reference
def _(x: Array, y: Array, *, out_meta: Meta) -> Array:
    return _solved(x, y, out_meta, "solve: a matrix is singular")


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


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL, payoff=Payoff(work.revisits_on_host))
def triangular_solve(
    x: Meta, y: Meta, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Meta:
    """Return `out` for which a triangle of `x`, or its transpose, times `out` is `y`.

    With `unitriangular` the diagonal is taken to hold ones.
    """
    return solution(x, y)


@triangular_solve.reference
def _(
    x: Array, y: Array, upper: bool, transpose: bool, unitriangular: bool, *, out_meta: Meta
) -> Array:
    from scipy.linalg import get_blas_funcs

    routine = get_blas_funcs("trsm", (x,))

    def solved(a: Array, b: Array) -> list[Array]:
        return [routine(1, a, b, 0, not upper, transpose, unitriangular)]

    return for_each_matrix(solved, [out_meta], x, y)[0]


@triangular_solve.vjp("x", "y")
def _(
    grad: Tensor, x: Tensor, out: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    pulled = triangular_solve(conj_if_complex(x), grad, upper, not transpose, unitriangular)
    whole = -(pulled @ adjoint(out))
    whole = matrix_transpose(whole) if transpose else whole
    return triu(whole, int(unitriangular)) if upper else tril(whole, -int(unitriangular)), pulled


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL, payoff=FACTORING)
def det(x: Meta) -> Meta:
    """Return the determinant of each matrix."""
    return Meta(split_squares(x)[0], x.dtype)


@det.reference
def _(x: Array) -> Array:
    return np.linalg.det(x)


@det.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return unsqueeze(grad, (-1, -1)) * conj_if_complex(cofactors(x))


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL, payoff=FACTORING)
def cofactors(x: Meta) -> Meta:
    """Return the derivatives of the determinant, which singular matrices have too."""
    return squares(x)


@cofactors.reference
def _(x: Array) -> Array:
    determinants = np.linalg.det(x)[..., None, None]
    if (determinants != 0).all():
        return determinants * np.linalg.inv(x).swapaxes(-1, -2)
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


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL, payoff=FACTORING)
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
    return unsqueeze(weight, (-1, -1)) * inverse(adjoint(x))


@public
def matrix_power(x: Tensor, n: int) -> Tensor:
    """Return each matrix to the power of an integer, which may be negative."""
    shape, n = squares(meta_of(x)).shape, as_int(n)
    if n == 0:
        identity = expand(identity_like(x), shape)
        return identity if x.stop_gradient else where(False, x, identity)  # the gradient is 0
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
    """Sum 17 terms of Taylor's series for a small multiple of `x`, and square that."""
    if not x.size:
        return x.copy()
    # The norm halves a matrix often enough, and the norms of its powers tell how far to go back.
    halvings = np.maximum(np.frexp(_norms(x))[1], 0)
    first = x * _power_of_two(-halvings, x)
    second = first @ first
    powers = [first, second, second @ first, second @ second]
    reach = np.maximum(_norms(powers[2]) ** (1 / 3), _norms(powers[3]) ** (1 / 4))
    limit = _SERIES_LIMITS[np.finfo(x.dtype).bits]
    needed = np.maximum(halvings + np.frexp(np.maximum(reach, _MIN_REACH) / limit)[1], 0)
    for number, power in enumerate(powers, 1):
        power *= _power_of_two(number * (halvings - needed), x)
    result = powers[3] / math.factorial(16)
    for start in (12, 8, 4, 0):
        result = result if start == 12 else result @ powers[3]
        for number, power in enumerate(powers[:3], start + 1):
            result += power * (1 / math.factorial(number))
        np.einsum("...ii->...i", result)[...] += 1 / math.factorial(start)
    for turn in range(needed.max()):
        is_due = turn < needed
        result = result @ result if is_due.all() else np.where(is_due, result @ result, result)
    return result


def _norms(x: Array) -> Array:
    """Return each matrix's largest sum of a row's magnitudes, with both axes kept."""
    return np.einsum("...ij->...i", np.abs(x)).max(-1)[..., None, None]


def _power_of_two(exponents: Array, x: Array) -> Array:
    return np.ldexp(np.ones((), x.real.dtype), exponents)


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
