"""Eigenvalues and singular values, and what is computed from them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.dispatch import Array, Tag, Tensor, devices, op, public
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import as_type, detach, filled_like, full, meta_of
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.complex import abs, real
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.diagonals import diag_embed, tril
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.linalg.factoring import qr
from piragua._src.ops.linalg.matrices import (
    LAPACK,
    adjoint,
    cut,
    for_each_matrix,
    has_large_matrices,
    identity_like,
    main_diagonal,
    split_matrices,
    split_squares,
    squares,
)
from piragua._src.ops.linalg.solving import solve_columns
from piragua._src.ops.linalg.vector_norms import p_norm
from piragua._src.ops.random import randn
from piragua._src.ops.reduction import reduce_mean, reduce_sum, sum
from piragua._src.ops.shapes import unsqueeze

Results = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]


def _finite(x: Array) -> Array:
    """Refuse other values, on which LAPACK may not converge, or give finite nonsense."""
    if not np.isfinite(x).all():
        raise ValueError("cannot decompose a matrix that holds an infinity or NaN")
    return x


def _half(x: Array, UPLO: str) -> Array:
    return _finite(np.tril(x) if UPLO == "L" else np.triu(x))


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """Return `x / y`, with 0 for 0 / 0: equal values do no harm if their vectors are not used."""
    return x / where((x == 0) & (y == 0), 1, y)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Return `x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    gaps = unsqueeze(values, -2) - unsqueeze(values, -1)
    return _quotient(where(identity_like(x) == 0, x, 0), gaps)


def _or_zeros(grad: Tensor | None, result: Tensor) -> Tensor:
    return filled_like(result, 0) if grad is None else grad


def _recomposed(left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    return (left * unsqueeze(values, -2)) @ right


def _skew(x: Tensor) -> Tensor:
    return x - adjoint(x)


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL | Tag.SKIPS_UNUSED)
def eigh(x: Meta, UPLO: str = "L") -> tuple[Meta, Meta]:
    """Return ascending eigenvalues and eigenvectors of Hermitian matrices. It reads one half."""
    return hermitian_values.meta_rule(x, UPLO), squares(x)


@eigh.reference
def _(x: Array, UPLO: Any, *, out_meta: Any) -> tuple[Array, ...]:
    if not has_large_matrices(x):
        return np.linalg.eigh(_half(x, UPLO), UPLO)
    import scipy.linalg

    options = {"lower": UPLO == "L", "driver": "evd", "check_finite": False}
    return for_each_matrix(lambda a: scipy.linalg.eigh(a, **options), out_meta, _half(x, UPLO))


@eigh.vjp("x")
def _(grad: Gradients, out: Results) -> Tensor:
    (values, vectors), of_values = out, _or_zeros(grad[0], out[0])
    if grad[1] is None:
        return _recomposed(vectors, of_values, adjoint(vectors))
    inner = _over_gaps(_skew(adjoint(vectors) @ grad[1]) / 2, values) + diag_embed(of_values)
    return vectors @ inner @ adjoint(vectors)


@op(name="pd_op.eigvalsh", accepts=LAPACK, tags=Tag.HOST_KERNEL)
def hermitian_values(x: Meta, UPLO: str = "L") -> Meta:
    """Return the eigenvalues that `eigh` does."""
    if UPLO not in ("L", "U"):
        raise ValueError(f"UPLO must be L or U, not {UPLO!r}")
    batch, side = split_squares(x)
    return Meta((*batch, side), dtypes.real_of(x.dtype))


@hermitian_values.reference
def _(x: Array, UPLO: Any, *, out_meta: Meta) -> Array:
    if not has_large_matrices(x):
        return np.linalg.eigvalsh(_half(x, UPLO), UPLO)
    import scipy.linalg

    def values(a: Array) -> list[Array]:
        return [scipy.linalg.eigvalsh(a, lower=UPLO == "L", driver="evd", check_finite=False)]

    return for_each_matrix(values, [out_meta], _half(x, UPLO))[0]


@hermitian_values.vjp("x")
def _(grad: Tensor, x: Tensor, UPLO: str) -> Tensor:
    vectors = eigh(x, UPLO)[1]
    return _recomposed(vectors, grad, adjoint(vectors))


@public
def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues that `eigh` does."""
    meta_of(x)
    if state.tracer is None and state.grad_enabled and not x.stop_gradient:
        return eigh(x, UPLO)[0]  # the gradient needs the vectors, and would start again for them
    return hermitian_values(x, UPLO)


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL)
def eig(x: Meta) -> tuple[Meta, Meta]:
    """Return the complex eigenvalues, and eigenvectors of length 1 as columns."""
    vectors = squares(x).with_dtype(dtypes.complex_of(x.dtype))
    return Meta(vectors.shape[:-1], vectors.dtype), vectors


@eig.reference
def _(x: Array, *, out_meta: Any) -> tuple[Array, ...]:
    import scipy.linalg  # NumPy would work in float64, and so pick other signs than Paddle

    return for_each_matrix(lambda a: scipy.linalg.eig(a, check_finite=False), out_meta, _finite(x))


@eig.vjp("x")
def _(grad: Results, out: Results) -> Tensor:
    values, vectors = out
    back = adjoint(vectors)
    turns = back @ grad[1]
    turns = turns - back @ (vectors * unsqueeze(real(main_diagonal(turns)), -2))  # lengths stay 1
    inner = _over_gaps(turns, conj_if_complex(values)) + diag_embed(grad[0])
    return solve_columns(back, inner @ back)


@public
def eigvals(x: Tensor) -> Tensor:
    """Return the eigenvalues that `eig` does."""
    return eig(x)[0]


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL | Tag.SKIPS_UNUSED)
def svd(x: Meta, full_matrices: bool = False) -> tuple[Meta, Meta, Meta]:
    """Return `U`, descending singular values `S`, and `VH`, where `x` is `U @ diag(S) @ VH`."""
    batch, rows, columns = split_matrices(x)
    values = svdvals.meta_rule(x)
    left, right = (rows, columns) if full_matrices else values.shape[-1:] * 2
    return Meta((*batch, rows, left), x.dtype), values, Meta((*batch, right, columns), x.dtype)


@svd.reference
def _(x: Array, full_matrices: bool, *, out_meta: Any) -> tuple[Array, ...]:
    if not has_large_matrices(x):
        return np.linalg.svd(_finite(x), full_matrices)
    import scipy.linalg

    decompose = functools.partial(scipy.linalg.svd, full_matrices=full_matrices, check_finite=False)
    return for_each_matrix(decompose, out_meta, _finite(x))


@svd.vjp("x")
def _(grad: Gradients, out: Results) -> Tensor:
    values, of_values = out[1], _or_zeros(grad[1], out[1])
    count = values.meta.shape[-1]  # further vectors are not determined by x
    u, vh = cut(out[0], -1, count)[0], cut(out[2], -2, count)[0]
    if grad[0] is None and grad[2] is None:
        return _recomposed(u, of_values, vh)
    of_u = cut(_or_zeros(grad[0], out[0]), -1, count)[0]
    of_vh = cut(_or_zeros(grad[2], out[2]), -2, count)[0]
    across, down = unsqueeze(values, -2), unsqueeze(values, -1)
    left, right = adjoint(u) @ of_u, of_vh @ adjoint(vh)
    inner = _over_gaps(_skew(left) * across - down * _skew(right), values * values)
    inner = inner + diag_embed(of_values)
    if u.dtype.kind == "c":  # the phase that a pair of vectors shares
        inner = inner + diag_embed(_quotient(main_diagonal(_skew(left)), 2 * values))
    result = u @ inner @ vh
    if u.meta.shape[-2] != count:
        result = result + _quotient(of_u - u @ left, across) @ vh
    if vh.meta.shape[-1] != count:
        result = result + u @ _quotient(of_vh - right @ vh, down)
    return result


@op(accepts=LAPACK, aliases={"A": "x"}, tags=Tag.HOST_KERNEL)
def svdvals(x: Meta) -> Meta:
    """Return the singular values that `svd` does."""
    batch, rows, columns = split_matrices(x)
    return Meta((*batch, sizes.minimum(rows, columns)), dtypes.real_of(x.dtype))


@svdvals.reference
def _(x: Array, *, out_meta: Meta) -> Array:
    if not has_large_matrices(x):
        return np.linalg.svd(_finite(x), compute_uv=False)
    import scipy.linalg

    return for_each_matrix(lambda a: [scipy.linalg.svdvals(a)], [out_meta], _finite(x))[0]


@svdvals.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    u, _, vh = svd(x)
    return _recomposed(u, grad, vh)


@op(accepts=LAPACK, tags=Tag.HOST_KERNEL | Tag.OWN_GRADIENT)
def pseudo_inverse(x: Meta, rcond: Meta) -> Meta:
    """Return the pseudo-inverse, without singular values up to `rcond` times the largest."""
    batch, rows, columns = split_matrices(x)
    return Meta((*broadcast_shapes(batch, rcond.shape), columns, rows), x.dtype)


@pseudo_inverse.reference
def _(x: Array, rcond: Array) -> Array:
    u, values, vh = np.linalg.svd(_finite(x), full_matrices=False)
    reciprocals = np.where(values > rcond[..., None] * values[..., :1], 1 / values, 0)
    return ((u * reciprocals[..., None, :]) @ vh).conj().swapaxes(-1, -2)


@pseudo_inverse.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # The gradient of `svd` would not do: it fails where two singular values are equal.
    back = adjoint(out)
    left, right = adjoint(grad) @ (out @ back), (back @ out) @ adjoint(grad)
    return left - x @ (out @ left) + right - (right @ out) @ x - back @ grad @ back


def _tolerance(value: Any, x: Tensor) -> Tensor:
    return devices.beside(x, to_tensor, value, dtypes.real_of(meta_of(x).dtype))


@public
def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse. With `hermitian` only the lower triangle is read."""
    if hermitian:
        split_squares(meta_of(x))
        x = tril(x) + adjoint(tril(x, -1))
        if x.dtype.kind == "c":  # only the real part of the diagonal counts
            x = (x + adjoint(x)) / 2
    return pseudo_inverse(x, _tolerance(rcond, x))


def _rounding(x: Tensor) -> Tensor:
    """Return the share of the largest singular value that is taken for rounding error."""
    _, rows, columns = split_matrices(x.meta)
    dtype = dtypes.real_of(x.dtype)
    return full((), sizes.maximum(rows, columns), dtype) * float(np.finfo(dtype.numpy).eps)


def _count_above(values: Tensor, atol: Tensor | float, rtol: Tensor | float) -> Tensor:
    limit = maximum(p_norm(values, np.inf, -1) * rtol, atol)
    return sum(values > unsqueeze(limit, -1), -1)


@public
def matrix_rank(
    x: Tensor, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None
) -> Tensor:
    """Return how many singular values exceed both `atol` and `rtol` times the largest.

    `tol` is `atol` with an `rtol` of 0. If all are left out, the limit is the rounding error.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise ValueError("matrix_rank: tol cannot be given with atol or rtol")
        atol, rtol = tol, 0
    values = abs(eigvalsh(detach(x))) if hermitian else svdvals(detach(x))
    atol = _tolerance(0 if atol is None else atol, x)
    rtol = where(atol > 0, 0, _rounding(x)) if rtol is None else _tolerance(rtol, x)
    return _count_above(values, atol, rtol)


@public
def lstsq(x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None) -> Results:
    """Return the least-squares solution of least norm, residuals, rank and singular values.

    `driver` says which of the last three are computed; the others are empty. "gelsy", the default,
    gives the rank, "gels" the residuals, "gelsd" and "gelss" all. Only a tall `x` has residuals.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be gels, gelsy, gelsd or gelss, not {driver!r}")
    _, rows, columns = split_matrices(meta_of(x))
    if not sizes.may_equal(rows, split_matrices(meta_of(y, "y"))[1]):
        raise ValueError(f"lstsq: x has {rows} rows, but y has {y.meta.shape[-2]}")
    values = svdvals(x)
    limit = _rounding(x) if rcond is None or rcond < 0 else _tolerance(rcond, x)
    answer = pseudo_inverse(x, limit) @ y
    rank = as_type(_count_above(values, 0, limit), dtypes.int32)
    residuals, nothing = (full((0,), 0, values.dtype) for _ in range(2))
    if driver in (None, "gelsy"):
        return answer, residuals, rank, nothing
    if not sizes.is_non_negative(columns - rows):
        residuals = reduce_sum(abs(x @ answer - y) ** 2, -2)
        if residuals.ndim == 1:  # unknown sizes may turn out not to be tall
            is_tall = sizes.above_zero(rows - columns)
            residuals = cut(residuals, -1, is_tall * residuals.meta.shape[0])[0]
    if driver == "gels":
        return answer, residuals, full((0,), 0, dtypes.int64), nothing
    return answer, residuals, rank, values


def subspace_size(q: Any, most: sizes.Size, niter: int) -> sizes.Size:
    """Return how many singular values a low-rank method looks for, and check its options."""
    q = sizes.minimum(most, 6) if q is None else q
    if not (sizes.may_be_at_most(0, q) and sizes.may_be_at_most(q, most) and niter >= 0):
        raise ValueError(f"q must be between 0 and {most}, and niter cannot be negative")
    return q


@public_with(A="x")
def svd_lowrank(x: Tensor, q: Any = None, niter: int = 2, M: Tensor | None = None) -> Results:
    """Return `U`, `S` and `V` for about the `q` largest singular values of `x - M`.

    It works in a random subspace, which `niter` rounds of multiplication refine.
    """
    _, rows, columns = split_matrices(meta_of(x))
    q = subspace_size(q, sizes.minimum(rows, columns), niter)
    x = x if M is None else x - M
    basis = qr(x @ devices.beside(x, randn, (columns, q), x.dtype))[0]
    for _ in range(niter):
        basis = qr(x @ qr(adjoint(x) @ basis)[0])[0]
    u, values, vh = svd(adjoint(basis) @ x)
    return basis @ u, values, adjoint(vh)


@public_with(A="x")
def pca_lowrank(x: Tensor, q: Any = None, center: bool = True, niter: int = 2) -> Results:
    """Return `svd_lowrank` of the rows of `x`, less their mean. `V` holds the principal axes."""
    return svd_lowrank(x, q, niter, reduce_mean(x, -2, True) if center else None)
