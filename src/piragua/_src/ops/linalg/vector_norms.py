"""Norms of vectors, and distances between them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Amp, Array, Axes, Tensor, op, public
from piragua._src.dispatch.attributes import as_axes
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, cast, filled_like, meta_of, reshape
from piragua._src.ops.blockwise import blockwise, needs_blocks
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import abs, sign
from piragua._src.ops.diagonals import triu_indices
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import aligned, reduce_sum, reduced, reduced_shape
from piragua._src.ops.shapes import axis_of, unsqueeze
from piragua._src.ops.slicing import concat

__all__ = ["cdist", "dist", "pdist", "renorm"]

# The number of rows above which `cdist` uses a matmul, for each `compute_mode`.
_ROWS_FOR_MATMUL = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}
_MIN_FUSED_POINTS = 1 << 11  # elements of an operand, each of which meets every row of the other


@op(accepts=dtypes.FLOATS, payoff=work.STREAMING)
def p_norm(x: Meta, porder: float, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the norm of order `porder` over `axis`. Its gradient at 0 is 0."""
    return reduced(x, axis, keepdim)


@p_norm.reference
def _(x: Array, porder: float, axis: Axes, keepdim: bool, *, x_meta: Meta) -> Array:
    wide = dtypes.widened(x_meta.dtype).numpy
    if wide == x.dtype:
        return _norm(x, porder, axis, keepdim)

    def of_block(block: Array) -> Array:
        return _norm(block.astype(wide), porder, axis, True)

    def of_both(first: Array, second: Array) -> Array:
        both = np.concatenate([first, second], axis[0])
        return _norm(both, porder, axis, True) if porder else first + second

    kept = blockwise(of_block, of_both, axis, x)
    return kept if keepdim else kept.squeeze(axis)


def _norm(x: Array, porder: float, axis: Axes, keepdim: bool) -> Array:
    def extreme(keepdims: bool) -> Array:
        if not x.size:
            return x.sum(axis, keepdims=keepdims) + (0 if porder > 0 else np.inf)
        return (np.max if porder > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)

    if math.isinf(porder):
        return extreme(keepdim)
    if porder == 0:
        return (x != 0).sum(axis, keepdims=keepdim)
    total = (x * x if porder == 2 else np.abs(x) ** porder).sum(axis, keepdims=keepdim)
    limits = np.finfo(x.dtype)
    if ((total > limits.tiny / limits.eps) & (total < np.inf)).all():
        return total ** (1 / porder)
    unit = extreme(keepdims=True)  # the powers may have left the dtype's range
    unit = np.where((unit > 0) & (unit < np.inf), unit, 1)
    total = (np.abs(x / unit) ** porder).sum(axis, keepdims=keepdim)
    return total ** (1 / porder) * unit.reshape(total.shape)


@p_norm.vjp("x")
@fused(least=work.MIN_STREAMED)
def _p_norm_grad(grad: Tensor, x: Tensor, out: Tensor, porder: float, axis: Axes) -> Tensor:
    grad, out = aligned(grad, x.meta, axis), aligned(out, x.meta, axis)
    if porder == 0:
        return filled_like(x, 0)
    if porder == 1:
        return grad * sign(x)
    if math.isinf(porder):  # as in Paddle, each of several extremes gets the whole gradient
        return where(abs(x) == out, grad * sign(x), 0)
    share = x / where(out == 0, 1, out)
    if porder == 2:
        return grad * share
    return where(out == 0, 0, grad) * sign(x) * abs(where(x == 0, 1, share)) ** (porder - 1)


@public_with(ord="p")
def vector_norm(
    x: Tensor, p: float = 2.0, axis: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """Return the norm of order `p` over `axis`, or over all axes. Order 0 counts non-zeros."""
    asked = meta_of(x).dtype if dtype is None else dtypes.as_dtype(dtype)

    def norm_of(block: Tensor, axis: Any, keepdim: bool) -> Tensor:
        block = as_type(block, asked)
        return p_norm(abs(block) if asked.kind == "c" else block, p, axis, keepdim)

    # In low precision, the norm of each block would be rounded.
    if not needs_blocks(x, asked) or dtypes.widened(asked) is not asked:
        return norm_of(x, axis, keepdim)
    axes = as_axes(axis, x.ndim)

    def combine(first: Tensor, second: Tensor) -> Tensor:
        return p_norm(concat([first, second], axes[0]), p, axes[0], True) if p else first + second

    kept = blockwise(lambda block: norm_of(block, axes, True), combine, axes, x)
    return reshape(kept, reduced_shape(x.meta.shape, axes, keepdim))


@public_with(amp=Amp.FLOAT32)
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    """Return the norm of order `p` of all of `x - y`."""
    return _dist(x, y, p)


@fused(least=work.MIN_STREAMED)
def _dist(x: Tensor, y: Tensor, p: float) -> Tensor:
    return vector_norm(x - y, p)


@public_with(x1="x", x2="y")
def cdist(
    x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """Return the distance of order `p` from each row of `x` to each row of `y`."""
    if compute_mode not in _ROWS_FOR_MATMUL:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(_ROWS_FOR_MATMUL)}")
    left, right = meta_of(x).shape, meta_of(y, "y").shape
    if min(len(left), len(right)) < 2 or not sizes.may_equal(left[-1], right[-1]):
        raise ValueError(f"cdist: {list(left)} and {list(right)} are not rows of one length")
    if p < 0:
        raise ValueError(f"cdist: p cannot be negative, but is {p}")
    rows = max(n if isinstance(n, int) else 1 << 31 for n in (left[-2], right[-2]))
    if p != 2 or rows <= _ROWS_FOR_MATMUL[compute_mode] or x.dtype not in dtypes.FLOATS:
        return _distances(x, y, p)
    return distances_by_matmul(x, y)


@fused(least=_MIN_FUSED_POINTS)
def _distances(x: Tensor, y: Tensor, p: float) -> Tensor:
    gaps = unsqueeze(x, -2) - unsqueeze(y, -3)
    if p != 2 or gaps.dtype is not dtypes.float32:
        return vector_norm(gaps, p, -1)
    wide = cast(gaps, dtypes.float64)  # whose squares cannot overflow, so no pair needs a scale
    return cast(_root(reduce_sum(wide * wide, -1)), dtypes.float32)


def _root(squares: Tensor) -> Tensor:
    """Return the distances. Points that touch get no gradient."""
    touch = squares <= 0
    return where(touch, 0, sqrt(where(touch, 1, squares)))


@op(accepts=dtypes.FLOATS)
def distances_by_matmul(x: Meta, y: Meta) -> Meta:
    """Do `cdist` of order 2 by a matmul in float64. Its gradient cancels less, and needs none."""
    return matmul.meta_rule(x, y.with_dtype(x.dtype), False, True)


@distances_by_matmul.vjp("x", "y")
@fused(least=_MIN_FUSED_POINTS)
def _gradients(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    wide = dtypes.widened(dtypes.join(x.dtype, y.dtype))
    grad, x, y, out = (as_type(each, wide) for each in (grad, x, y, out))
    pulls = where(out == 0, 0, grad / where(out == 0, 1, out))
    of_x = x * reduce_sum(pulls, -1, True) - matmul(pulls, y)
    return of_x, y * unsqueeze(reduce_sum(pulls, -2), -1) - matmul(pulls, x, True)


@distances_by_matmul.decomposition
@fused(least=_MIN_FUSED_POINTS)
def _distances_by_matmul(x: Tensor, y: Tensor) -> Tensor:
    a, b = cast(x, dtypes.float64), cast(y, dtypes.float64)  # the terms below nearly cancel
    squares = reduce_sum(a * a, -1, True) + unsqueeze(reduce_sum(b * b, -1), -2)
    return as_type(_root(squares - 2 * matmul(a, b, False, True)), x.dtype)


@public
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """Return the distance of order `p` from each row of a matrix to each later row."""
    if meta_of(x).rank != 2:
        raise ValueError(f"pdist: x must have 2 axes, not {x.ndim}")
    first, second = unbind(triu_indices(x.meta.shape[0], None, 1))
    return vector_norm(gather_slices(x, first) - gather_slices(x, second), p, -1)


@public_with(maxnorm="max_norm", amp=Amp.FLOAT32)
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Return `x` with each slice along `axis` scaled down to a norm of at most `max_norm`."""
    axis = axis_of(x, axis)
    others = [n for n in range(x.ndim) if n != axis]
    norms = vector_norm(x, p, others, True) if others else vector_norm(unsqueeze(x, 1), p, 1)
    is_long = norms > max_norm
    return x * where(is_long, max_norm / where(is_long, norms, 1), 1)
