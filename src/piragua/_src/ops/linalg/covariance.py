"""Covariance and correlation."""

from __future__ import annotations

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tensor, op, public
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.checks import are_equal
from piragua._src.ops.comparison import clip, maximum
from piragua._src.ops.complex import complex, imag, real
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.joining import atleast_2d
from piragua._src.ops.linalg.matrices import adjoint, main_diagonal
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.scans import as_inexact
from piragua._src.ops.shapes import t, unsqueeze

BAD_WEIGHTS = "cov: weights cannot be negative, or all zero"
BAD_COUNTS = "cov: fweights must be whole numbers"


@op(accepts=dtypes.REALS)
def checked_weights(x: Meta, count: Size, is_whole: bool) -> Meta:
    """Return a copy of `count` weights, and refuse them if they cannot weigh observations."""
    if x.rank != 1 or not sizes.may_equal(x.shape[0], count):
        raise ValueError(f"needs {count} weights, not the shape {list(x.shape)}")
    return x


@checked_weights.reference
def _(x: Array, count: int, is_whole: bool) -> Array:
    if (x < 0).any() or not x.any():
        raise ValueError(BAD_WEIGHTS)
    if is_whole and (x % 1 != 0).any():
        raise ValueError(BAD_COUNTS)
    return x.copy()


@checked_weights.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@public
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Return the covariances of the rows of `x`, or without `rowvar`, of its columns.

    `fweights` says how often each observation was made, and `aweights` how much it matters.
    """
    if meta_of(x).rank not in (1, 2):
        raise ValueError(f"cov: x must have 1 or 2 axes, not {x.ndim}")
    x = atleast_2d(as_inexact(x))
    if not rowvar:
        x, is_row = are_equal(x, x.meta.shape[0], 1, False, "what cov takes for a variable")
        x = x if is_row else t(x)
    (variables, count), dtype = x.meta.shape, dtypes.widened(dtypes.real_of(x.dtype))
    frequency, importance = (
        full((count,), 1, dtype)
        if given is None
        else as_type(checked_weights(given, count, is_whole), dtype)
        for given, is_whole in ((fweights, True), (aweights, False))
    )
    weights = frequency * importance
    total = reduce_sum(weights)
    centered = x - reduce_sum(x * weights, 1, True) / total
    freedom = maximum(total - ddof * reduce_sum(weights * importance) / total, 0)
    result = as_type(centered @ adjoint(centered * weights) / freedom, x.dtype)
    result, is_single = are_equal(result, variables, 1, False, "the rank of cov's result")
    return reshape(result, ()) if is_single else result


@public
def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    """Return Pearson's correlations of the rows of `x`, or without `rowvar`, of its columns."""
    covariances = cov(x, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    spreads = sqrt(real(main_diagonal(covariances)))
    result = covariances / spreads / unsqueeze(spreads, 1)
    if result.dtype.kind != "c":
        return clip(result, -1, 1)
    return complex(clip(real(result), -1, 1), clip(imag(result), -1, 1))
