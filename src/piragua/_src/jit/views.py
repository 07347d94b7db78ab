"""Writes that eager code would see through shared memory, which a Program does not have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import flatten_operands
from piragua._src.ops.basic import detach
from piragua._src.ops.comparison import where
from piragua._src.ops.indexing import with_part


class _Part(NamedTuple):
    """Where a view lies in the tensor that was indexed, and the Metas that both had then."""

    whole: Tensor
    steps: list[Any]
    metas: tuple[Meta, Meta]


def _keeping_gradient(target: Tensor, value: Tensor) -> Tensor:
    """A write under `no_grad` leaves a tensor its place on the tape. A Program says so in ops."""
    if state.grad_enabled or target.stop_gradient:
        return value
    if target.meta != value.meta or target.dtype.kind not in "fc":
        return value
    with using(grad_enabled=True):
        zeros = target - detach(target)
        return detach(value) + where(zeros == 0, zeros, 0)  # an infinity gave NaN


class ViewTracer(Tracer):
    """Refuses the use of a tensor after a write to a view of it.

    Unless it `is_lenient`, it also refuses a view after any write to the memory that it shares.
    That is often another part of it, so it is allowed where running eagerly is not a choice.
    There, too, a write to the result of an index is passed on to the tensor that was indexed.
    """

    def __init__(self, is_lenient: bool) -> None:
        super().__init__()
        self._is_lenient = is_lenient
        self._bases: dict[Tensor, Tensor] = {}
        self._views: dict[Tensor, list[Tensor]] = {}
        self._parts: dict[Tensor, _Part] = {}
        self._stale: set[Tensor] = set()

    def append(self, op: Any, operands: tuple[Any, ...], *rest: Any, **named: Any) -> list[Tensor]:
        """Add an operation, and note what its results are views of."""
        self.check_current(flatten_operands(operands))
        results = super().append(op, operands, *rest, **named)
        if op.is_view:
            self._note_views(results, operands[0])
        return results

    def _note_views(self, views: Sequence[Tensor], source: Tensor) -> None:
        base = self._bases.get(source, source)
        self._bases |= dict.fromkeys(views, base)
        self._views.setdefault(base, []).extend(views)

    def note_part(self, part: Tensor, whole: Tensor, steps: Sequence[Any]) -> None:
        """Learn that eager code would get `part` as a view, by these steps of an index."""
        self._note_views([part], self.lift(whole))
        if outer := self._place_of(whole, whole):
            whole, steps = outer.whole, [*outer.steps, *steps]
        self._parts[part] = _Part(whole, list(steps), (self.lift(whole).meta, part.meta))

    def _place_of(self, view: Tensor, value: Tensor) -> _Part | None:
        """Return the place of `view`, if `value` still fits there."""
        part = self._parts.get(view)
        return part if part and part.metas == (self.lift(part.whole).meta, value.meta) else None

    def write(self, target: Tensor, value: Tensor) -> None:
        """Write to `target`, and to the tensor that it is a part of."""
        if self._is_lenient and (part := self._place_of(target, value)):
            whole = with_part(part.whole, part.steps, value)
            self.overwrite(part.whole, _keeping_gradient(part.whole, whole))
            super().overwrite(target, _keeping_gradient(target, value))
        else:
            self.overwrite(target, _keeping_gradient(target, value))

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
