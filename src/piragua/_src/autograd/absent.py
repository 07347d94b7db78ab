"""How the backward walk over a Program treats gradients that may be absent (`dispatch.absence`).

The flag travels along with the gradient. What it holds is only replaced by zeros where it meets a
gradient with another flag, or leaves the walk, so most ops pay nothing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from piragua._src.dispatch import OPS, Tensor
from piragua._src.dispatch.absence import absence_of, absent_if, also_absent_if
from piragua._src.dispatch.tape import Node
from piragua._src.ops.absence import zeroed_if
from piragua._src.ops.arrays import accumulated, is_array, zeros_for


class FlagReadingNode(Node):
    """A step whose `pull` takes gradients with their flags, and None for those that never come."""

    __slots__ = ()
    takes_none = True


def zeroed(grad: Tensor) -> Tensor:
    """Return `grad` with zeros in the runs that it is absent from."""
    absence = absence_of(grad)
    if absence is None or absence.is_zero:
        return grad
    if is_array(grad):  # it needs no flag after this, since each gap counts as absent
        sides = [lambda: [zeros_for(grad.meta)], lambda: [grad]]
        return OPS["pd_op.if"].replay((absence.flag,), (), sides)[0]
    return absent_if(zeroed_if(grad, absence.flag), absence.flag, is_zero=True)


def with_flag_of(grad: Tensor, changed: Tensor) -> Tensor:
    """Return `changed`, which was made from `grad`, as absent in the same runs."""
    absence = absence_of(grad)
    return changed if absence is None or changed is grad else also_absent_if(changed, absence.flag)


def _with_one_flag(grads: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None, bool]:
    """Return gradients that can be used together, when all are absent, and if they are 0 then."""
    absences = [absence for absence in map(absence_of, grads) if absence]
    flags = list({absence.flag._value: absence.flag for absence in absences}.values())
    if len(absences) == len(grads) and len(flags) == 1:
        return list(grads), flags[0], all(absence.is_zero for absence in absences)
    flag = functools.reduce(operator.and_, flags) if len(absences) == len(grads) else None
    return [*map(zeroed, grads)], flag, True


def added(total: Tensor, grad: Tensor) -> Tensor:
    """Return the sum of two gradients."""
    terms, flag, is_zero = _with_one_flag([total, grad])
    result = accumulated(*terms)
    return result if flag is None else absent_if(result, flag, is_zero)


def pull(node: Node, grads: Sequence[Any], complete: Sequence[Any], wanted: Sequence[bool]) -> Any:
    """Return what `node` makes of `complete`, which is `grads` with zeros where it needs them."""
    if isinstance(node, FlagReadingNode) or not any(map(absence_of, grads)):
        return node.pull(complete, wanted)
    places = [index for index, grad in enumerate(grads) if grad is not None]
    usable, flag, _ = _with_one_flag([grads[index] for index in places])
    given = list(complete)
    for index, grad in zip(places, usable, strict=True):
        given[index] = absent_if(grad, None, is_zero=False)
    pulled = node.pull(given, wanted)
    if flag is None:
        return pulled
    return [None if grad is None else also_absent_if(grad, flag) for grad in pulled]
