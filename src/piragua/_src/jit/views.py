"""Notices a write that eager code would see through shared memory, and a Program would not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import flatten_operands


class ViewTracer(Tracer):
    """Refuses the use of a tensor after a write to a view of it.

    Unless it `is_lenient`, it also refuses a view after any write to the memory that it shares.
    That is often another part of it, so it is allowed where running eagerly is not a choice.
    """

    def __init__(self, is_lenient: bool) -> None:
        super().__init__()
        self._is_lenient = is_lenient
        self._bases: dict[Tensor, Tensor] = {}
        self._views: dict[Tensor, list[Tensor]] = {}
        self._stale: set[Tensor] = set()

    def append(self, op: Any, operands: tuple[Any, ...], *rest: Any, **named: Any) -> list[Tensor]:
        """Add an operation, and note what its results are views of."""
        self.check_current(flatten_operands(operands))
        results = super().append(op, operands, *rest, **named)
        if op.is_view:
            base = self._bases.get(operands[0], operands[0])
            self._bases |= dict.fromkeys(results, base)
            self._views.setdefault(base, []).extend(results)
        return results

    def overwrite(self, target: Tensor, value: Tensor) -> None:
        """Make `target` mean `value`, and note which other tensors miss that."""
        handle, value = self.lift(target), self.lift(value)
        base = self._bases.get(handle, handle)
        super().overwrite(target, value)
        if self._bases.get(value, value) is not base:  # else it only gets another shape
            sharing: Sequence[Tensor] = () if self._is_lenient else self._views.pop(base, ())
            self._stale |= {base, *sharing} - {handle}

    def check_current(self, tensors: Iterable[Tensor]) -> None:
        """Refuse tensors that have missed a write."""
        if self._stale and any(self._lifted.get(x, x) in self._stale for x in tensors):
            raise ValueError(
                "a tensor shares memory with another that is changed in place: "
                "assign to its index, as in x[0] += 1, or clone() the view"
            )
