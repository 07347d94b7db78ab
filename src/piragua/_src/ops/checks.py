"""Checks of a tensor's values. They are ops, so a Program makes them each time it runs."""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError, RangeError
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Dim
from piragua._src.dispatch import Array, Tensor, op


@op(is_view=True)
def provided(x: Meta, condition: Meta, message: str) -> Meta:
    """Return `x` if all of `condition` holds, and otherwise raise an error with `message`."""
    if condition.dtype is not dtypes.bool_:
        raise DTypeError(f"condition is {condition.dtype.label}, but must be bool")
    return x


@provided.reference
def _(x: Array, condition: Array, message: str) -> Array:
    if not condition.all():
        raise RangeError(message)
    return x


@provided.vjp("x")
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


def within(x: Tensor, low: float | Dim, high: float | Dim, what: str) -> Tensor:
    """Return `x`, and refuse it under the name `what` unless it lies from `low` to `high`."""
    is_known = not (isinstance(low, Dim) or isinstance(high, Dim))
    wanted = f"between {low} and {high}" if is_known else "in the range that the shapes allow"
    return provided(x, (x >= low) & (x <= high), f"{what} must lie {wanted}")
