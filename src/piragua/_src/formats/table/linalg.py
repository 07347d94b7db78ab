"""Diagonals, products and decompositions of matrices."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Axes, Sizes, Tensor
from piragua._src.formats.forms import numbers_in, reads, same, writes, written
from piragua._src.formats.kinds import F32, I32, I64, Bool, Hint, I64s, Place, Text, Type
from piragua._src.formats.rows import attr, first_present, legacy, slot, slots
from piragua._src.ops import diagonals, gather, reduction, search, views
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.complex import real
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.joining import unbind
from piragua._src.ops.linalg import factoring, products, solving, spectra, vector_norms
from piragua._src.ops.linalg.einsum import einsum
from piragua._src.ops.linalg.matrices import adjoint, identity_like
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import slice_axis

same("tril", diagonals.tril, "x", diagonal=I32)
same("triu", diagonals.triu, "x", diagonal=I32)
same("diag", diagonals.diag, "x", offset=I32, padding_value=F32)
same("diag_embed", diagonals.diag_embed, "input", offset=I32, dim1=I32, dim2=I32)
same("diagonal", diagonals.diagonal, "x", offset=I32, axis1=I32, axis2=I32)
same("trace", diagonals.trace, "x", offset=I32, axis1=I32, axis2=I32)
same("bmm", products.bmm, "x", "y")
same("mv", products.mv, "x", "vec")
same("dot", products.dot, "x", "y")
same("kron", products.kron, "x", "y")
same("cross", products.cross, "x", "y", axis=I32)
same("addmm", products.addmm, "input", "x", "y", beta=F32, alpha=F32)
same("baddbmm", products.baddbmm, "input", "x", "y", beta=F32, alpha=F32)
same("multi_dot", products.multi_dot, "x")
same("renorm", vector_norms.renorm, "x", p=F32, axis=I32, max_norm=F32)
same("dist", vector_norms.dist, "x", "y", p=F32)
same("inverse", solving.inverse, "x")
same("det", solving.det, "x")
same("slogdet", solving.slogdet, "x")
same("solve", solving.solve, "x", "y")
same("matrix_power", solving.matrix_power, "x", n=I32)
same(
    "triangular_solve",
    solving.triangular_solve,
    "x",
    "y",
    upper=Bool,
    transpose=Bool,
    unitriangular=Bool,
)
same("cholesky", factoring.cholesky, "x", upper=Bool)
same("cholesky_solve", factoring.cholesky_solve, "x", "y", upper=Bool)
same("lu_unpack", factoring.lu_unpack, "x", "y", unpack_ludata=Bool, unpack_pivots=Bool)
same("qr", factoring.factor_qr, "x", mode=Text)
same("eig", spectra.eig, "x")
same("eigh", spectra.eigh, "x", UPLO=Text)
same("svd", spectra.svd, "x", full_matrices=Bool)
same("view_dtype", views.view_dtype, "input", dtype=Type)
same("as_strided", views.as_strided, "input", dims=I64s, stride=I64s, offset=I64)
same("fill_diagonal", diagonals.fill_diagonal, "x", value=F32, offset=I32, wrap=Bool)
same("lu_solve", factoring.lu_solve, "b", "lu", "pivots", trans=Text)
same("eigvals", spectra.eigvals, "x")
same("svdvals", spectra.svdvals, "x")


@reads("einsum", results=3)
def _einsum(x: list[Tensor], *, equation: Text) -> Any:
    return einsum(equation, *x)


@reads("slogdet_v2", results=2)
def _sign_and_logdet(x: Tensor) -> Any:
    sign, logarithm = unbind(solving.slogdet(x))
    return sign, real(logarithm)


@reads("p_norm")
def _p_norm(
    x: Tensor,
    *,
    porder: F32 = 2,
    axis: I32 = -1,
    epsilon: Hint[F32] = 1e-12,
    keepdim: Bool = False,
    asvector: Bool = False,
) -> Any:
    return vector_norms.vector_norm(x, porder, None if asvector else axis, keepdim)


@reads("frobenius_norm")
def _frobenius_norm(
    x: Tensor, axis: Any, *, keep_dim: Bool = False, reduce_all: Bool = False
) -> Any:
    return vector_norms.p_norm(x, 2.0, None if reduce_all else axis, keep_dim)


@reads("clip_by_norm")
def _clip_by_norm(x: Tensor, *, max_norm: F32) -> Any:
    return x * (max_norm / maximum(vector_norms.vector_norm(x), max_norm))


@reads("matrix_rank")
def _rank(x: Tensor, *, tol: F32 = 0, use_default_tol: Bool = True, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None if use_default_tol else tol, hermitian)


@reads("matrix_rank_tol")
def _rank_tol(x: Tensor, tol: Any, *, use_default_tol: Bool = True, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None if use_default_tol else tol, hermitian)


@reads("matrix_rank_atol_rtol")
def _rank_atol_rtol(x: Tensor, atol: Any, rtol: Any, *, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None, hermitian, atol, rtol)


@reads("lstsq", results=4)
def _lstsq(x: Tensor, y: Tensor, rcond: Any, *, driver: Text = "gels") -> Any:
    return tuple(spectra.lstsq(x, y, numbers_in(rcond)[0], driver))


@reads("eigvalsh", results=2)
def _eigvalsh(x: Tensor, *, uplo: Text = "L", is_test: Hint[Bool] = True) -> Tensor:
    return spectra.eigvalsh(x, uplo)


@reads("tril_indices")
def _tril_indices(*, rows: I32, cols: I32, offset: I32, dtype: Type, place: Place = None) -> Any:
    return diagonals.tril_indices(rows, cols, offset, dtype)


@reads("triu_indices")
def _triu_indices(*, row: I32, col: I32, offset: I32, dtype: Type, place: Place = None) -> Any:
    return diagonals.triu_indices(row, col, offset, dtype)


@writes(vector_norms.p_norm)
def _(x: Tensor, porder: float, axis: Axes, keepdim: bool) -> Any:
    if len(axis) == 1:
        return written("p_norm", x, porder=porder, axis=axis[0], keepdim=keepdim)
    norms = vector_norms.p_norm(reduction.as_rows(x, axis), porder, -1, False)
    return reshape(norms, reduction.reduced_shape(x.meta.shape, axis, keepdim))


@writes(solving.solve_columns)
def _(x: Tensor, y: Tensor) -> Any:
    # Paddle would take a matrix `y` for a batch of vectors if it had one axis fewer than `x`.
    return written("solve", x, reshape(y, (1,) * (x.ndim - y.ndim) + y.meta.shape))


@writes(spectra.pseudo_inverse)
def _(x: Tensor, rcond: Tensor) -> Any:
    u, values, vh = spectra.svd(x, False)
    counts = values > unsqueeze(rcond, -1) * slice_axis(values, -1, 0, 1)
    reciprocals = as_type(where(counts, 1 / values, 0), x.dtype)
    return adjoint((u * unsqueeze(reciprocals, -2)) @ vh)


@reads("lu")
def _lu(x: Tensor, *, pivot: Bool = True) -> Any:
    return factoring.lu(x, pivot, True)


writes(factoring.factor_lu)(lambda x: written("lu", x))


@writes(solving.cofactors)
def _(x: Tensor) -> Any:
    u, values, vh = spectra.svd(x, False)
    is_own = as_type(identity_like(x), dtypes.bool_)
    others = as_type(reduction.reduce_prod(where(is_own, 1, unsqueeze(values, -2)), -1), x.dtype)
    turn = reshape(solving.det(u @ vh), (*x.meta.shape[:-2], 1, 1))
    return turn * conj_if_complex((u * unsqueeze(others, -2)) @ vh)


@writes(spectra.hermitian_values)
def _(x: Tensor, triangle: str) -> Any:
    return spectra.eigh(x, triangle)[0]


@reads("fill_diagonal_tensor")
def _fill_diagonal(x: Tensor, y: Tensor, *, offset: I64 = 0, dim1: I32 = 0, dim2: I32 = 1) -> Any:
    # Paddle gives the diagonal of one matrix as a row.
    y = reshape(y, (y.meta.numel,)) if x.ndim == y.ndim == 2 else y
    return diagonals.set_diagonal(x, y, offset, dim1, dim2)


@writes(diagonals.set_diagonal)
def _(x: Tensor, value: Tensor, offset: int, axis1: int, axis2: int) -> Any:
    value = expand(value, diagonals.diagonal.meta_rule(x.meta, offset, axis1, axis2).shape)
    return written("fill_diagonal_tensor", x, value, offset=offset, dim1=axis1, dim2=axis2)


@writes(diagonals.triangle_indices)
def _(row: Size, col: Size, offset: int, is_upper: bool, dtype: DType) -> Any:
    keep = diagonals.triu if is_upper else diagonals.tril
    places = search.nonzero_rows(keep(full((row, col), 1, dtypes.int32), offset))
    return as_type(transpose(places, (1, 0)), dtype)


@writes(views.strided_view)
def _(x: Tensor, shape: Sizes, stride: Sizes, first: Size) -> Any:
    index = full((), first, dtypes.int64)
    for axis, (length, step) in enumerate(zip(shape, stride, strict=True)):
        index = index + gather.positions(length, len(shape) - 1 - axis) * step
    return gather.gather_slices(reshape(x, (x.meta.numel,)), index)


@writes(views.unfold)
def _(x: Tensor, axis: int, size: Size, step: int) -> Any:
    count = (x.meta.shape[axis] - size) // step + 1
    windows = gather.gather_slices(
        x, gather.positions(count, 1) * step + gather.positions(size), axis
    )
    return transpose(windows, [*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])


def _triangle(x: Tensor, *, diagonal: I32 = 0, lower: Bool) -> Any:
    return (diagonals.tril if lower else diagonals.triu)(x, diagonal)


for _name in ("diag_embed", "bmm", "mv", "dot", "kron", "dist", "p_norm", "solve", "cholesky"):
    legacy(_name)
for _name in ("matrix_power", "triangular_solve", "cholesky_solve", "clip_by_norm", "renorm"):
    legacy(_name)
legacy("tril_triu", _triangle)
legacy("diag_v2", "diag")
legacy("diagonal", x=slot("Input"))
legacy(
    "trace",
    x=slot("Input"),
    axis1=first_present(attr("axis1"), attr("dim1")),
    axis2=first_present(attr("axis2"), attr("dim2")),
)
legacy("cross", axis=attr("dim"))
legacy("addmm", beta=attr("Beta"), alpha=attr("Alpha"))
legacy("einsum", x=slots("Operands"))
legacy("frobenius_norm", axis=attr("dim", (0,)), ignore=["in_dtype"], only={"out_dtype": -1})
legacy("inverse", x=slot("Input"), outputs=["Output"])
legacy("determinant", "det", x=slot("Input"))
legacy("svd", outputs=["U", "S", "VH"])
legacy("eigh", outputs=["Eigenvalues", "Eigenvectors"])
legacy("diag", x=slot("Diagonal"))
legacy("slogdeterminant", "slogdet", x=slot("Input"))
legacy("qr", outputs=["Q", "R"])
legacy("fill_diagonal_tensor")
legacy("multi_dot", x=slots("X"))
legacy("tril_indices", outputs=["out"])
legacy("triu_indices", outputs=["out"])
legacy("eigvalsh", uplo=attr("UPLO"), outputs=["Eigenvalues"])
legacy("eig", outputs=["Eigenvalues", "Eigenvectors"])
legacy("eigvals")
legacy("svdvals", outputs=["s"])
legacy("slogdet_v2", outputs=["sign", "logdet"])
legacy("baddbmm", beta=attr("Beta"), alpha=attr("Alpha"))
legacy("fill_diagonal", value=attr("value", 0.0))
legacy(
    "lstsq", rcond=attr("rcond", 0.0), outputs=["Solution", "Residuals", "Rank", "SingularValues"]
)
legacy("lu", pivot=attr("pivots"), outputs=["Out", "Pivots", "Infos"])
legacy("lu_unpack", y=slot("Pivots"), outputs=["Pmat", "L", "U"])
legacy("matrix_rank", "matrix_rank_tol", tol=first_present(slot("TolTensor"), attr("tol", 0.0)))
for _name in ("as_strided", "view_dtype", "lu_solve", "matrix_rank_atol_rtol"):
    legacy(_name, outputs=["out"])
