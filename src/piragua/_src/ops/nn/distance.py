"""How alike two tensors are."""

from __future__ import annotations

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import broadcast_shapes
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, expand, meta_of
from piragua._src.ops.comparison import maximum
from piragua._src.ops.elementwise import common_dtype
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.linalg.vector_norms import p_norm
from piragua._src.ops.reduction import reduce_sum

__all__ = ["cosine_similarity", "pairwise_distance"]


@public
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between `x1` and `x2` along `axis`, after broadcasting."""
    return _cosine_similarity(x1, x2, as_int(axis), eps)


@fused()
def _cosine_similarity(x1: Tensor, x2: Tensor, axis: int, eps: float) -> Tensor:
    shape = broadcast_shapes(meta_of(x1, "x1").shape, meta_of(x2, "x2").shape)
    dtype = common_dtype([x1, x2])
    if dtype not in dtypes.FLOATS:
        raise DTypeError(f"cosine_similarity: x1 is {dtype.label}, but must be a float type")
    wide = dtypes.widened(dtype)
    a, b = (as_type(x if x.meta.shape == shape else expand(x, shape), wide) for x in (x1, x2))
    # Each norm has its own root, as their product overflows first. The floor keeps the gradient
    # of a zero vector finite.
    floor = float(np.finfo(wide.numpy).tiny)
    norm_a, norm_b = (sqrt(maximum(reduce_sum(x * x, axis), floor)) for x in (a, b))
    return as_type(reduce_sum(a * b, axis) / maximum(norm_a * norm_b, eps), dtype)


@public_with(x1="x", x2="y", eps="epsilon")
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return the norm of order `p` of `x - y + epsilon` along the last axis."""
    return p_norm(x - y + epsilon, p, -1, keepdim)
