"""Gradients that only some runs of a Program have.

Eager code sends no gradient to what only the untaken branch uses. A Program must send a tensor, and
zeros would not do: they turn an infinite derivative into NaN. So the tensor comes with a flag.
"""

from __future__ import annotations

from typing import NamedTuple

from piragua._src.dispatch.tensor import Symbolic, Tensor
from piragua._src.dispatch.tracer import current_tracer, snapshot
from piragua._src.ir.program import Value


class Absence(NamedTuple):
    """When a gradient stands for none."""

    flag: Symbolic  # a bool with no axes, which is true in those runs
    is_zero: bool  # whether it holds zeros then, and not whatever its ops made of zeros
    value: Value  # the gradient, so that a write to its handle ends the claim


def absence_of(grad: Tensor | None) -> Absence | None:
    """Return when `grad` is absent, or None if it never is."""
    if not isinstance(grad, Symbolic):
        return None
    absence: Absence | None = vars(grad).get("_absence")
    return absence if absence and absence.value is grad._value else None


def absent_if(grad: Tensor, flag: Tensor | None, is_zero: bool) -> Tensor:
    """Return a new handle on a gradient of a Program, which is absent where `flag` holds."""
    handle = snapshot(current_tracer().lift(grad))
    if flag is not None:
        vars(handle)["_absence"] = Absence(current_tracer().lift(flag), is_zero, handle._value)
    return handle


def also_absent_if(grad: Tensor, flag: Tensor) -> Tensor:
    """Return a new handle that is absent where `grad` is, and where `flag` holds."""
    own = absence_of(grad)
    return absent_if(grad, flag if own is None else own.flag | flag, is_zero=False)
