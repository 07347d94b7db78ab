"""Matmuls with a weight."""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Amp, Tag, Tensor, public
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import meta_of, reshape
from piragua._src.ops.composite import composite
from piragua._src.ops.matmul import matmul

__all__ = ["bilinear", "linear"]


@composite(name="pd_op.linear", accepts=dtypes.FLOATS, tags=Tag.TOTAL | Tag.SIZE_FREE)
def linear_op(x: Meta, weight: Meta, bias: Meta | None) -> Meta:
    """Return `x @ weight + bias`, with `weight` [in, out] and `bias` [out]."""
    if weight.rank != 2:
        raise ValueError(f"weight must have 2 axes, but its shape is {list(weight.shape)}")
    if bias is not None and (bias.shape, bias.dtype) != (weight.shape[1:], x.dtype):
        raise ValueError(f"bias must be {x.dtype.label} {list(weight.shape[1:])}")
    return matmul.meta_rule(x, weight)


@linear_op.decomposition
@fused("weight")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, weight, False, False)
    return product if bias is None else product + bias


@linear_op.flops
def _(out: Meta, x: Meta, weight: Meta, bias: Meta | None) -> Size:
    return 2 * out.numel * weight.shape[0]


@cached
@public_with(amp=Amp.LOW, amp_names=["linear_v2", "matmul", "matmul_v2", "mul"])
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`, with `weight` [in, out]."""
    return linear_op(x, weight, bias)


@public
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x1[n] @ weight[k] @ x2[n] + bias[0, k]` for each row `n` and output `k`."""
    a, b, w = meta_of(x1, "x1").shape, meta_of(x2, "x2").shape, meta_of(weight, "weight").shape
    if len(a) != 2 or len(w) != 3 or not may_match((a[1], *b), (w[1], a[0], w[2])):
        found = f"{list(a)}, {list(b)} and {list(w)}"
        raise ValueError(f"bilinear: needs the shapes [n, a], [n, b] and [k, a, b], not {found}")
    if bias is not None and not may_match(meta_of(bias, "bias").shape, (1, w[0])):
        raise ValueError(f"bilinear: bias must be [1, {w[0]}], not {list(bias.meta.shape)}")
    contracted = matmul(x2, reshape(weight, (w[0] * w[1], w[2])), False, True)
    product = matmul(reshape(contracted, (a[0], w[0], w[1])), reshape(x1, (*a, 1)))
    product = reshape(product, (a[0], w[0]))
    return product if bias is None else product + bias
