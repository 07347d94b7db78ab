"""The order in which the fusion pass visits the operations of a block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from piragua._src.compiler.fusion.analysis import Analysis
from piragua._src.compiler.fusion.groups import Role
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.views import estimate


def in_fusing_order(ops: Sequence[Operation], analysis: Analysis) -> Iterator[Operation]:
    """Put off the small operations that use a reduction, so that others can share its pass."""
    waiting: dict[Operation, None] = {}
    small: dict[Value, int] = {}  # reductions and what is made of them, with their sizes
    for op in ops:
        member = analysis.member(op)
        reduced = [x for x in op.inputs() if x in small]
        if reduced and member.traits.role is not Role.OPAQUE:
            count = _count(op.result)
            if count <= max(map(small.__getitem__, reduced)):
                waiting[op] = None
                small[op.result] = count
                continue
        is_costly = member.traits.role in (Role.TUNED, Role.OPAQUE)
        if is_costly or any(x.producer in waiting for x in reduced):
            yield from waiting
            waiting.clear()
        if member.axes and (count := _count(op.result)) < _count(op.operands[0]):
            small[op.result] = count
        yield op
    yield from waiting


def _count(value: Value) -> int:
    return estimate(value.meta.numel)
