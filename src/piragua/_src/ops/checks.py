"""Checks of a tensor's values. They are ops, so a Program makes them each time it runs."""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Number, Tensor, op


@op(accepts=dtypes.REALS, is_view=True)
def within(x: Meta, low: Number, high: Number, what: str) -> Meta:
    """Return `x`, and refuse it under the name `what` unless it lies from `low` to `high`."""
    return x


@within.reference
def _(x: Array, low: float, high: float, what: str) -> Array:
    for extreme in (x.min().item(), x.max().item()) if x.size else ():
        if not low <= extreme <= high:
            raise RangeError(f"{what} must lie between {low} and {high}, but one is {extreme}")
    return x


@within.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@op(effects=["output"])
def ensure(condition: Meta, message: str) -> tuple[()]:
    """Raise ValueError with `message` unless all of `condition` holds."""
    return ()


@ensure.reference
def _(condition: Array, message: str) -> tuple[()]:
    if not condition.all():
        raise ValueError(message)
    return ()
