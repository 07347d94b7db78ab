"""Checks of values and sizes. They are ops, so a Program makes them each time it runs."""

from __future__ import annotations

from collections.abc import Iterable

from piragua._src.core import assumptions, dtypes, sizes
from piragua._src.core.errors import DTypeError, RangeError
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Dim, Size
from piragua._src.dispatch import Array, Effect, Tag, Tensor, op
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer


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


@op(effects=[Effect.OUTPUT])
def ensure(condition: Meta, message: str) -> tuple[()]:
    """Raise ValueError with `message` unless all of `condition` holds."""
    return ()


@ensure.reference
def _(condition: Array, message: str) -> tuple[()]:
    if not condition.all():
        raise ValueError(message)
    return ()


@op(is_view=True)
def assuming(x: Meta, slack: Size, message: str) -> Meta:
    """Return `x` if the size `slack` is at least 0, and otherwise raise an error with `message`."""
    if not sizes.may_be_at_most(0, slack):
        raise ValueError(message)
    return x


@op(is_view=True, tags=Tag.UNSAVED)
def requiring(x: Meta, slack: Size, message: str) -> Meta:
    """Do what `assuming` does, where eager code would raise too. No other Program would serve."""
    return assuming.meta_rule(x, slack, message)


@assuming.reference
@requiring.reference
def _(x: Array, slack: int, message: str) -> Array:
    return x


@assuming.vjp("x")
@requiring.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


def checked_when_run(x: Tensor, slacks: Iterable[Size], message: str) -> Tensor:
    """Return `x` with a check of each size that a tensor's data may make negative.

    `may_be_at_most` alone leaves those to the ops that follow, and a slice takes any bounds.
    """
    for slack in slacks:
        if is_from_data(slack) and not sizes.is_non_negative(slack):
            x = requiring(x, slack, message)
    return x


def is_from_data(size: Size) -> bool:
    """Tell whether a size depends on an element of a tensor."""
    return isinstance(size, Dim) and not all(x.is_length for x in sizes.symbols_in(size))


def are_equal(x: Tensor, a: Size, b: Size, likely: bool, user: str) -> tuple[Tensor, bool]:
    """Tell whether two sizes are equal, where that decides which ops `user` is made of.

    While one is unknown, the answer is a condition of the Program if its maker can trace again.
    Otherwise it is what is `likely`, and `x`, which comes back too, carries a check of that.
    """
    if not isinstance(a - b, Dim):
        return x, a == b
    slack = assumptions.if_equal(a, b)
    if sizes.surely_differ(a, b):
        return x, False
    if (assumed := assumptions.current()) is not None and assumed.covers(slack):
        if current_tracer().scope is None:
            return x, assumed.choose(slack, likely)
        if assumed.is_freed(slack):  # else the block may be one that such inputs never enter
            return x, bool(assumed.holds(slack))
    other = b if isinstance(b, int) else "equal to another"
    question = f"{user} depends on whether an unknown size is {other}"
    if state.convert is not None and not state.convert.is_strict:
        raise ValueError(question)
    message = f"{question}, and the Program was built for one that {'is' if likely else 'is not'}"
    return assuming(x, slack if likely else assumptions.opposite(slack), message), likely


def within(x: Tensor, low: float | Dim, high: float | Dim, what: str) -> Tensor:
    """Return `x`, and refuse it under the name `what` unless it lies from `low` to `high`."""
    is_known = not (isinstance(low, Dim) or isinstance(high, Dim))
    wanted = f"between {low} and {high}" if is_known else "in the range that the shapes allow"
    return provided(x, (x >= low) & (x <= high), f"{what} must lie {wanted}")
