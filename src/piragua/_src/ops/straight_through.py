"""The op that gives a tensor another value, and leaves its gradient as it is."""

from __future__ import annotations

from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, op
from piragua._src.ops.basic import detach
from piragua._src.ops.comparison import where


@op(name="piragua.with_value")
def with_value(x: Meta, value: Meta) -> Meta:
    """Return `value`, which has the shape and dtype of `x`, and pass the gradient on to `x`.

    That is what a write under `no_grad` does. Like such a write, it keeps nothing for the gradient.
    """
    return x


@with_value.decomposition
def _(x: Tensor, value: Tensor) -> Tensor:
    """These ops have that gradient too, so a file keeps it."""
    zeros = x - detach(x)
    return detach(value) + where(zeros == 0, zeros, 0)  # an infinity gave NaN


@with_value.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad
