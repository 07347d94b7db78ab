"""Matrix products with a sparse factor or a sparse result."""

from __future__ import annotations

from typing import Any

from piragua._src.core import sizes
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Amp, Tensor, public
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import meta_of
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.gather import gather_slices, select
from piragua._src.ops.linalg.factoring import qr
from piragua._src.ops.linalg.spectra import subspace_size, svd
from piragua._src.ops.random import randn
from piragua._src.ops.reduction import reduce_mean, reduce_sum
from piragua._src.ops.repeating import runs
from piragua._src.ops.search import searchsorted
from piragua._src.ops.shapes import matrix_transpose, squeeze, unsqueeze
from piragua._src.sparse.functions import add, multiply, transpose
from piragua._src.sparse.tensor import SparseTensor, added_at, flat_places, sparse_of

__all__ = ["addmm", "masked_matmul", "matmul", "mv", "pca_lowrank"]


def _product_shape(x: Tensor, y: Tensor) -> Shape:
    left, right = meta_of(x).shape, meta_of(y, "y").shape
    if len(left) < 2 or not may_match((*left[:-2], left[-1]), right[:-1]):
        raise ValueError(f"cannot multiply matrices of the shapes {list(left)} and {list(right)}")
    return (*left[:-1], right[-1])


@public_with(amp=Amp.LOW, amp_names=["matmul_v2"])
def matmul(x: Tensor, y: Tensor) -> Tensor:
    """Return the product of sparse matrices `x` and `y`, which is dense or sparse as `y` is."""
    x, shape = sparse_of(x).by_element(), _product_shape(x, y)
    *batch, row, inner = x.coordinates()
    if not isinstance(y, SparseTensor):
        terms = unsqueeze(x.values(), -1) * select(y, [*batch, inner], 0)
        return added_at([*batch, row], terms, shape[:-1])
    # Each entry of x meets a run of the sorted entries of y.
    y = y.by_element().coalesce()
    *leading, column = y.coordinates()
    rows, wanted = (flat_places(each, y.meta.shape[:-1]) for each in (leading, [*batch, inner]))
    starts = searchsorted(rows, wanted)
    left, step = runs(searchsorted(rows, wanted, right=True) - starts)
    right = gather_slices(starts, left) + step
    at = [*(gather_slices(each, left) for each in (*batch, row)), gather_slices(column, right)]
    terms = gather_slices(x.values(), left) * gather_slices(y.values(), right)
    return x.rebuilt(at, terms, shape).coalesce()


@public
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """Return the product of a sparse matrix and a dense vector."""
    return squeeze(matmul(x, unsqueeze(vec, -1)), -1)


@public
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * matmul(x, y)`. `input` is dense or sparse as `y` is."""
    product = matmul(x, y)
    if isinstance(product, SparseTensor):
        return add(multiply(input, beta), multiply(product, alpha))
    return beta * input + alpha * product


@public
def masked_matmul(x: Tensor, y: Tensor, mask: Tensor) -> SparseTensor:
    """Return the product of dense matrices, computed only where `mask` has entries."""
    mask, shape = sparse_of(mask, "mask").by_element(), _product_shape(x, y)
    if not may_match(shape, mask.meta.shape):
        raise ValueError(f"mask must have the shape {list(shape)}, not {list(mask.meta.shape)}")
    *batch, row, column = mask.coordinates()
    terms = select(x, [*batch, row], 0) * select(matrix_transpose(y), [*batch, column], 0)
    return mask.with_values(reduce_sum(terms, -1, False))


@public
def pca_lowrank(
    x: Tensor, q: Any = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """Do `linalg.pca_lowrank` on a sparse matrix, without ever storing it less its mean."""
    x = sparse_of(x)
    if x.ndim < 2:
        raise ValueError(f"x must have at least two axes, not {x.ndim}")
    *batch, rows, columns = x.meta.shape
    q = subspace_size(q, sizes.minimum(rows, columns), niter)
    adjoint = transpose(x.with_values(conj_if_complex(x.values())), [*range(len(batch)), -1, -2])

    def centered(block: Tensor) -> Tensor:
        return block - reduce_mean(block, -2, True) if center else block

    basis = qr(centered(matmul(x, randn((*batch, columns, q), x.dtype))))[0]
    for _ in range(niter):
        basis = qr(centered(matmul(x, qr(matmul(adjoint, centered(basis)))[0])))[0]
    v, values, uh = svd(matmul(adjoint, centered(basis)))
    return basis @ conj_if_complex(matrix_transpose(uh)), values, v
