"""Norms of matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Amp, Tensor, public
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops.basic import as_asked, full, meta_of
from piragua._src.ops.linalg.matrices import split_matrices
from piragua._src.ops.linalg.solving import inverse
from piragua._src.ops.linalg.spectra import svdvals
from piragua._src.ops.linalg.vector_norms import p_norm, vector_norm
from piragua._src.ops.reduction import aligned, amax, amin
from piragua._src.ops.shapes import axis_of, moveaxis

__all__ = ["inverse", "norm"]


@public_with(ord="p", A="x")
def matrix_norm(x: Tensor, p: Any = "fro", axis: Any = (-2, -1), keepdim: bool = False) -> Tensor:
    """Return a norm of the matrices over two axes.

    `p` is "fro", "nuc" (the sum of the singular values), 2 (the largest of them), 1 (the largest
    sum of a column's magnitudes) or inf (of a row's). A negative order takes the smallest.
    """
    axes = tuple(axis_of(x, n) for n in as_ints(axis))
    if not len(axes) == len(set(axes)) == 2:
        raise ValueError(f"matrix_norm: needs two distinct axes, not {list(axes)}")
    if p == "fro":
        return vector_norm(x, 2, axes, keepdim)
    if p in ("nuc", 2, -2):
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        result = p_norm(values, 1 if p == "nuc" else p * math.inf, -1)
        return aligned(result, x.meta, axes) if keepdim else result
    if p not in (1, -1, math.inf, -math.inf):
        raise ValueError(
            f"matrix_norm: p must be fro, nuc, 1, 2, inf or their negatives, not {p!r}"
        )
    sums = vector_norm(x, 1, axes[math.isinf(p)], True)
    return (amax if p > 0 else amin)(sums, axes, keepdim)


@public_with(ord="p", A="x", amp=Amp.FLOAT32)
def norm(
    x: Tensor,
    p: Any = None,
    axis: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: Any = None,
) -> Tensor:
    """Return `matrix_norm` if `axis` is a pair or `p` is "nuc", and otherwise `vector_norm`.

    `p` is 2 by default, which for a pair of axes means the largest singular value.
    """
    axes = () if axis is None else as_ints(axis)
    if len(axes) == 2 or (isinstance(p, str) and p != "fro"):
        x = as_asked(x, dtype)
        result = matrix_norm(x, 2 if p is None else p, axes or range(meta_of(x).rank), keepdim)
    else:
        result = vector_norm(x, 2 if p is None or p == "fro" else p, axes, keepdim, dtype=dtype)
    return result if out is None else overwrite(out, result)


@public
def cond(x: Tensor, p: Any = None) -> Tensor:
    """Return the condition number in a `matrix_norm`. With 2 or -2, `x` need not be square."""
    batch, rows, columns = split_matrices(meta_of(x))
    if 0 in (rows, columns):
        return full(batch, 0, dtypes.real_of(x.dtype))
    if p not in (None, 2, -2):
        return matrix_norm(x, p) * matrix_norm(inverse(x), p)
    values, order = svdvals(x), -math.inf if p == -2 else math.inf
    return p_norm(values, order, -1) / p_norm(values, -order, -1)
