"""Softmax and its logarithm."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Amp, Array, Axis, Tag, Tensor, op
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops import work
from piragua._src.ops.basic import as_asked, widened_array
from piragua._src.ops.exponential import exp
from piragua._src.ops.reduction import reduce_sum

__all__ = ["log_softmax", "softmax"]


@op(
    name="pd_op.softmax",
    accepts=dtypes.FLOATS,
    amp=Amp.FLOAT32,
    tags=Tag.SIZE_FREE | Tag.ACCUMULATES,
    payoff=work.MANY_PASSES,
)
def softmax_op(x: Meta, axis: Axis) -> Meta:
    """Return `exp(x)`, scaled to sum to 1 along `axis`."""
    return x


@op(
    name="pd_op.log_softmax",
    accepts=dtypes.FLOATS,
    amp=Amp.FLOAT32,
    tags=Tag.SIZE_FREE | Tag.ACCUMULATES,
    payoff=work.MANY_PASSES,
)
def log_softmax_op(x: Meta, axis: Axis) -> Meta:
    """Return the logarithm of the softmax along `axis`."""
    return x


def _below_peak(x: Array, axis: Axis) -> Array:
    x = widened_array(x)
    return x - x.max(axis, keepdims=True) if x.size else x.copy()


@softmax_op.reference
def _(x: Array, axis: Axis) -> Array:
    powers = np.exp(_below_peak(x, axis))
    powers /= powers.sum(axis, keepdims=True)
    return powers


@log_softmax_op.reference
def _(x: Array, axis: Axis) -> Array:
    shifted = _below_peak(x, axis)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


@softmax_op.vjp("x")
@fused()
def _softmax_grad(grad: Tensor, out: Tensor, axis: Axis) -> Tensor:
    return out * (grad - reduce_sum(grad * out, axis, True))


@log_softmax_op.vjp("x")
@fused()
def _log_softmax_grad(grad: Tensor, out: Tensor, axis: Axis) -> Tensor:
    return grad - exp(out) * reduce_sum(grad, axis, True)


@cached
@public_with(amp=Amp.FLOAT32)
def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """Return `exp(x)`, scaled to sum to 1 along `axis`. `x` is first converted to `dtype`."""
    return softmax_op(as_asked(x, dtype), axis)


@cached
@public_with(amp=Amp.FLOAT32)
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """Return the logarithm of `softmax`, which keeps its digits where that underflows."""
    return log_softmax_op(as_asked(x, dtype), axis)
