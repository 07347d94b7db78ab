"""Activations that draw random numbers."""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.dispatch import Tensor, devices, public
from piragua._src.dispatch.tracer import has_test_form
from piragua._src.ops.basic import as_type, detach, meta_of, widened
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.exponential import log
from piragua._src.ops.nn.activation import leaky_relu
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.random import rand, uniform
from piragua._src.ops.reduction import amax
from piragua._src.ops.scans import cumsum

__all__ = ["gumbel_softmax", "rrelu"]


def _checked(x: Tensor, user: str) -> Tensor:
    if meta_of(x, f"{user}: x").dtype not in dtypes.FLOATS:
        raise DTypeError(f"{user}: x is {x.dtype.label}, but must be a float")
    return widened(x)


@public
@has_test_form(training=False)
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    """Return `leaky_relu` with a slope from `lower` to `upper` drawn for each element.

    Outside training, every slope is the mean of the two.
    """
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu: 0 <= lower <= upper <= 1 does not hold for {lower} and {upper}")
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    wide = _checked(x, "rrelu")
    slopes = devices.beside(x, uniform, x.meta.shape, wide.dtype, lower, upper)
    return as_type(where(wide < 0, wide * slopes, wide), x.dtype)


@public
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Tensor:
    """Return a softened one-hot draw from the classes along `axis`, whose logits are `x`.

    With `hard` it is exactly one-hot, and still has the gradient of the softened draw.
    """
    if temperature <= 0:
        raise ValueError(f"gumbel_softmax: temperature is {temperature}, but must be positive")
    wide = _checked(x, "gumbel_softmax")
    unit = devices.beside(x, rand, x.meta.shape, wide.dtype)
    unit = clip(unit, 1e-30)  # a draw of 0 would give infinite noise
    soft = softmax((wide - log(-log(unit))) / temperature, axis)
    if not hard:
        return as_type(soft, x.dtype)
    fixed = detach(soft)
    is_best = fixed == amax(fixed, axis, True)
    is_first = is_best & (cumsum(as_type(is_best, dtypes.int32), axis) == 1)
    return as_type(as_type(is_first, soft.dtype) + (soft - fixed), x.dtype)
