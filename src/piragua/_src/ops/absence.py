"""The op that gives zeros for a gradient in the runs that it is absent from."""

from __future__ import annotations

from piragua._src.core.meta import Meta
from piragua._src.dispatch import Symbolic, Tensor, op
from piragua._src.dispatch.absence import also_absent_if
from piragua._src.ops.comparison import where


@op(name="piragua.zeroed_if")
def zeroed_if(x: Meta, flag: Meta) -> Meta:
    """Return zeros if the bool `flag` holds, and otherwise `x`.

    Unlike `where`, it then gives `x` no gradient at all, rather than zeros. It is an op so that
    this still holds when a block is traced again for a gradient of a higher order.
    """
    return x


@zeroed_if.decomposition
def _(x: Tensor, flag: Tensor) -> Tensor:
    return where(flag, 0, x)


@zeroed_if.vjp("x")
def _(grad: Tensor, flag: Tensor) -> Tensor | None:
    if isinstance(flag, Symbolic):
        return also_absent_if(grad, flag)
    return None if flag._array.item() else grad
