"""Triangular factors: Cholesky, QR and LU, and the systems that they solve."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import cast, full, meta_of
from piragua._src.ops.creation import iota
from piragua._src.ops.diagonals import tril, triu
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.linalg.matrices import (
    FACTORING,
    LAPACK,
    adjoint,
    cut,
    for_each_matrix,
    has_huge_matrices,
    has_large_matrices,
    identity_like,
    or_refuse,
    split_matrices,
    squares,
)
from piragua._src.ops.linalg.solving import triangular_solve
from piragua._src.ops.matmul import matmul
from piragua._src.ops.shapes import matrix_transpose, unsqueeze
from piragua._src.ops.slicing import concat

_QR_BLOCK = 32  # reflections that are applied as one


def _over(y: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Return `y` times the inverse of the adjoint of the triangle `x`."""
    return adjoint(triangular_solve(x, adjoint(y), upper))


def _mirrored(x: Tensor) -> Tensor:
    """Return the Hermitian matrices that have the lower triangle of `x`."""
    half = tril(x) - x * identity_like(x) / 2
    return half + adjoint(half)


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL, payoff=FACTORING)
def cholesky(x: Meta, upper: bool = False) -> Meta:
    """Return the lower triangle `L` with `L @ L.T == x`, or its transpose. It reads that half."""
    return squares(x)


@cholesky.reference
def _(x: Array, upper: bool, *, out_meta: Meta) -> Array:
    fault = "cholesky: a matrix is not positive definite"
    if has_huge_matrices(x):
        from scipy.linalg import cholesky as routine

        def factor(matrix: Array) -> list[Array]:
            return [or_refuse(routine, matrix, True, False, False, fault=fault)]

        (lower,) = for_each_matrix(factor, [out_meta], x.swapaxes(-1, -2) if upper else x)
    else:
        lower = or_refuse(np.linalg.cholesky, x.swapaxes(-1, -2) if upper else x, fault=fault)
    return lower.swapaxes(-1, -2).copy() if upper else lower


@cholesky.vjp("x")
def _(grad: Tensor, out: Tensor, upper: bool) -> Tensor:
    grad, factor = (adjoint(grad), out) if upper else (grad, adjoint(out))
    return _over(triangular_solve(factor, _mirrored(factor @ grad) / 2), factor, True)


@public
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    """Return `out` for which `A @ out` is `x`, where `y` is the Cholesky factor of `A`."""
    first, second = (adjoint(y), y) if upper else (y, adjoint(y))
    return triangular_solve(second, triangular_solve(first, x, False), True)


@public
def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is `x`."""
    return cholesky_solve(identity_like(x), x, upper)


@op(name="pd_op.qr", accepts=LAPACK, tags=Tag.HOST_KERNEL)
def factor_qr(x: Meta, mode: str) -> tuple[Meta, Meta]:
    """Return orthonormal columns and an upper triangle, whose product is `x`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be reduced, complete or r, not {mode!r}")
    batch, rows, columns = split_matrices(x)
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    return Meta((*batch, rows, inner), x.dtype), Meta((*batch, inner, columns), x.dtype)


@factor_qr.reference
def _(x: Array, mode: Any, *, out_meta: Any) -> tuple[Array, ...]:
    if not has_large_matrices(x):
        return np.linalg.qr(x, mode)
    from scipy.linalg import get_lapack_funcs

    reflect, apply = get_lapack_funcs(("geqrt", "gemqrt"), (x,))
    rows, inner = out_meta[0].shape[-2:]
    count = min(x.shape[-2:])

    def factors(matrix: Array) -> tuple[Array, Array]:
        packed, blocks, _ = reflect(_QR_BLOCK, matrix)
        identity = np.eye(rows, inner, dtype=x.dtype, order="F")
        return apply(packed[:, :count], blocks, identity, overwrite_c=1)[0], np.triu(packed[:inner])

    return for_each_matrix(factors, out_meta, x)


@factor_qr.vjp("x")
def _(grad: tuple[Tensor, Tensor], out: tuple[Tensor, Tensor], x_meta: Meta) -> Tensor:
    count = sizes.minimum(*x_meta.shape[-2:])  # further columns of Q are not determined by x
    q, of_q = (cut(pair[0], -1, count)[0] for pair in (out, grad))
    (r, rest), (of_r, of_rest) = (
        cut(cut(pair[1], -2, count)[0], -1, count) for pair in (out, grad)
    )
    of_q = of_q + q @ rest @ adjoint(of_rest)
    middle = _mirrored(r @ adjoint(of_r) - adjoint(of_q) @ q)
    return concat([_over(of_q + q @ middle, r, True), q @ of_rest], -1)


@public_with(A="x")
def qr(x: Tensor, mode: str = "reduced") -> Any:
    """Return `Q` and `R`. `mode` "complete" makes `Q` square, and "r" gives `R` alone."""
    return factor_qr(x, "reduced")[1] if mode == "r" else factor_qr(x, mode)


@public
def householder_product(x: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the reflections that LAPACK's `geqrf` stores."""
    batch, rows, columns = split_matrices(meta_of(x))
    weights = meta_of(tau, "tau").shape
    if not (weights and may_match(weights[:-1], batch)):
        raise ValueError(f"tau {list(weights)} must have a vector for each of {list(x.meta.shape)}")
    if not (sizes.may_be_at_most(weights[-1], columns) and sizes.may_be_at_most(columns, rows)):
        raise ValueError(f"needs rows >= columns >= len(tau), not {rows}, {columns}, {weights[-1]}")
    # All reflections together are I - V T V^H, where T solves one triangular system.
    vectors = cut(tril(x, -1) + identity_like(x), -1, weights[-1])[0]
    scaled = unsqueeze(tau, -1) * adjoint(vectors)
    first = cut(scaled, -1, columns)[0]
    return identity_like(x) - vectors @ triangular_solve(scaled @ vectors, first, True, False, True)


@public
def ormqr(x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Return `y` multiplied on one side by `householder_product(x, tau)`, or by its transpose."""
    q = householder_product(x, tau)
    return matmul(q, y, transpose, False) if left else matmul(y, q, False, transpose)


@op(name="pd_op.lu", accepts=LAPACK, tags=Tag.HOST_KERNEL)
def factor_lu(x: Meta) -> tuple[Meta, Meta, Meta]:
    """Return both triangles in one matrix, the row swaps, and where the first zero pivot is."""
    batch, rows, columns = split_matrices(x)
    pivots = Meta((*batch, sizes.minimum(rows, columns)), dtypes.int32)
    return Meta(x.shape, x.dtype), pivots, Meta(batch, dtypes.int32)


@factor_lu.reference
def _(x: Array, *, out_meta: Any) -> tuple[Array, Array, Array]:
    from scipy.linalg import get_lapack_funcs

    routine = get_lapack_funcs("getrf", (x,))
    packed, pivots, infos = (np.zeros(meta.shape, meta.dtype.numpy) for meta in out_meta)
    for at in np.ndindex(infos.shape) if x.size else ():
        packed[at], pivots[at], infos[at] = routine(x[at])
    return packed, pivots + 1, infos


@factor_lu.vjp("x")
def _(grad: tuple[Tensor, ...], out: tuple[Tensor, ...]) -> Tensor:
    batch, rows, columns = split_matrices(out[0].meta)
    count = sizes.minimum(rows, columns)

    def blocks(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        top, bottom = cut(x, -2, count)
        return *cut(top, -1, count), cut(bottom, -1, count)[0]

    def under_lower(x: Tensor) -> Tensor:
        return triangular_solve(adjoint(square), x, True, False, True)

    (square, beside, below), (of_square, of_beside, of_below) = blocks(out[0]), blocks(grad[0])
    of_beside, of_below = under_lower(of_beside), _over(of_below, square, True)
    of_lower = tril(of_square - of_beside @ adjoint(beside), -1)
    of_upper = triu(of_square - adjoint(below) @ of_below)
    lower, upper = tril(square, -1) + identity_like(square), triu(square)
    middle = tril(adjoint(lower) @ of_lower, -1) + triu(of_upper @ adjoint(upper))
    top = concat([_over(under_lower(middle), square, True), of_beside], -1)
    corner = full((*batch, rows - count, columns - count), 0, square.dtype)
    whole = concat([top, concat([of_below, corner], -1)], -2)
    return _permutation(out[1], rows, whole.dtype) @ whole


@public
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return `L` and `U` in one matrix, and the row swaps, counted from 1.

    `get_infos` adds the place of each matrix's first zero pivot, or 0 if it has none.
    """
    if not pivot:
        raise ValueError("lu: pivot=False is not supported")
    return factor_lu(x)[: 3 if get_infos else 2]


@op(accepts=dtypes.INTEGERS, tags=Tag.HOST_KERNEL)
def row_order(pivots: Meta, rows: Size) -> Meta:
    """Return which row is at each place after the swaps that `lu` gives."""
    if not pivots.rank or not sizes.may_be_at_most(pivots.shape[-1], rows):
        raise ValueError(f"pivots of the shape {list(pivots.shape)} do not suit {rows} rows")
    return Meta((*pivots.shape[:-1], rows), dtypes.int64)


@row_order.reference
def _(pivots: Array, rows: int) -> Array:
    if ((pivots < 1) | (pivots > rows)).any():
        raise ValueError(f"a pivot is not between 1 and {rows}")
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for row in range(pivots.shape[-1]):
        other = pivots[..., row, None] - 1
        taken = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., row, None].copy(), -1)
        order[..., row, None] = taken
    return order


def _permutation(pivots: Tensor, rows: Size, dtype: dtypes.DType) -> Tensor:
    return cast(unsqueeze(row_order(pivots, rows), -2) == unsqueeze(iota(rows), 1), dtype)


@public
def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `P`, `L` and `U` from the two results of `lu`. Those not asked for are empty."""
    _, rows, columns = split_matrices(meta_of(x))
    count = sizes.minimum(rows, columns)
    order = _permutation(y, rows, x.dtype) if unpack_pivots else full((0,), 0, x.dtype)
    if not unpack_ludata:
        return order, full((0,), 0, x.dtype), full((0,), 0, x.dtype)
    lower = cut(x, -1, count)[0]
    return order, tril(lower, -1) + identity_like(lower), triu(cut(x, -2, count)[0])


@public
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N") -> Tensor:
    """Return `out` for which `A @ out` is `b`, given `lu(A)`. "T" transposes `A`, and "C" too.

    "C" also conjugates it.
    """
    if trans not in ("N", "T", "C"):
        raise ValueError(f"lu_solve: trans must be N, T or C, not {trans!r}")
    order = _permutation(pivots, squares(meta_of(lu, "lu")).shape[-1], lu.dtype)
    if trans == "N":
        swapped = matrix_transpose(order) @ b
        return triangular_solve(lu, triangular_solve(lu, swapped, False, False, True))
    lu = conj_if_complex(lu) if trans == "C" else lu
    return order @ triangular_solve(lu, triangular_solve(lu, b, True, True), False, True, True)
