"""The quarter turn of a rotary embedding."""

from __future__ import annotations

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors
from piragua._src.codegen.language import Expr, where
from piragua._src.core import dtypes, sizes
from piragua._src.kernels.expression import ExpressionRow, FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View


def turn(schedule: Schedule, x: View, is_interleaved: bool, epilogue: FusedExpression) -> None:
    """Put `quarter_turn` of `x` through the epilogue. Each row is a unit of work."""
    rank = max(x.rank, 2)
    epilogue = epilogue.map(lambda view: view.with_rank(rank))
    cycles = epilogue.cycles(schedule.target.lanes(x.dtype))
    args = x.with_rank(rank), is_interleaved, epilogue
    schedule.launch(_quarter_turn, *args, units=sizes.product(x.shape[:-1]), cycles=cycles)


def _quarter_turn(work: Work, x: MemRef, is_interleaved: bool, epilogue: KernelExpression) -> None:
    width = language.current().target.lanes(x.dtype)
    *outer, rows, columns = x.shape

    def signed(found: Expr, is_negated: language.Condition) -> Expr:
        wide = found.astype(dtypes.widened(x.dtype))
        return where(is_negated, -wide, wide).astype(x.dtype)

    for number, start, stop in spans(work.start, work.stop, rows):
        index = unravel(number, outer)
        for position in loop(start, stop):
            source, row = x.part(*index, position), ExpressionRow(epilogue, [*index, position], {})
            if is_interleaved:
                for column, lanes in vectors(columns, width):
                    found = source.at(column).load(lanes, source.strides[0])
                    swapped = found.shuffled([lane ^ 1 for lane in range(width)])
                    row.store(column, lanes, signed(swapped, lanes.numbers() & 1 == 0))
                continue
            half = columns // 2
            for first in loop(0, columns, half):
                for column, lanes in vectors(half, width):
                    found = source.at(half - first + column).load(lanes, source.strides[0])
                    row.store(first + column, lanes, signed(found, first == 0))
