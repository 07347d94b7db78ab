"""Kernels on the sequences that offsets mark out."""

from __future__ import annotations

from collections.abc import Callable

from piragua._src.codegen import scalar
from piragua._src.codegen.flow import loop, when, while_
from piragua._src.codegen.language import Expr, Index, constant, minimum, where
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.core import dtypes
from piragua._src.core.sizes import Size
from piragua._src.kernels import ragged
from piragua._src.kernels.cuda import grid
from piragua._src.kernels.cuda.grid import Results, Team
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.ragged import Reducer, sequence_count, span
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import MemRef, View


def check(schedule: Schedule, offsets: View, rows: Size) -> None:
    """Make the run fail unless `offsets` rise from 0 to `rows`."""
    count = sequence_count(offsets)
    grid.run(schedule, _check_offsets, offsets, rows, schedule.fault, threads=count)


def _check_offsets(offsets: MemRef, rows: Index, fault: MemRef) -> None:
    for number in grid.spread(offsets.shape[0] - 1):
        span(offsets, number, rows, fault)


def owners(schedule: Schedule, offsets: View, result: View) -> None:
    """Write the number of each row's sequence."""
    check(schedule, offsets, result.shape[0])
    grid.run(schedule, _row_owners, offsets, result, threads=result.shape[0])


def _row_owners(offsets: MemRef, result: MemRef) -> None:
    """Each thread bisects for the last sequence that starts at or before its row."""
    for row in grid.spread(result.shape[0]):
        low, high = Local(0), Local(offsets.shape[0] - 1)
        with while_(lambda: high.value - low.value > 1):  # noqa: B023
            middle = (low.value + high.value) // 2
            has_started = offsets.at(middle).load() <= row
            low.value = where(has_started, middle, low.value)
            high.value = where(has_started, high.value, middle)
        result.at(row).store(low.value)


def pool(
    schedule: Schedule,
    x: View,
    offsets: View,
    kind: str,
    pad_value: float,
    epilogue: FusedExpression,
) -> None:
    """Put the pool of each sequence of the matrix `x` through `epilogue`."""
    sequence_count(offsets)
    args = offsets, kind, pad_value, schedule.fault
    grid.run_for_each(schedule, _sequence_pool, epilogue, [schedule.with_dense_rows(x)], *args)


def _sequence_pool(
    results: Results[Pointer, Index],
    x: MemRef,
    offsets: MemRef,
    kind: str,
    pad_value: float,
    fault: MemRef,
) -> None:
    for (number,), column, lanes, row in results.each():
        start, stop = span(offsets, number, x.shape[0], fault)
        result = Local(constant(pad_value, dtypes.widened(x.dtype), lanes.width))
        with when(start < stop):
            result.value = ragged.pooled(x.sliced(1, column, lanes.count), start, stop, lanes, kind)
        row.store(column, lanes, result.value.astype(x.dtype))


def softmax(schedule: Schedule, x: View, offsets: View, result: View) -> None:
    """Write the softmax of each sequence of the vector `x` to a dense one."""
    count = sequence_count(offsets)
    team = Team.for_length(x.shape[0] // count)
    args = schedule.with_dense_rows(x), offsets, result, team, schedule.fault
    grid.run(schedule, _sequence_softmax, *args, threads=count * team.size)


def _sequence_softmax(
    x: MemRef, offsets: MemRef, result: MemRef, team: Team[Index], fault: MemRef
) -> None:
    count, dtype = offsets.shape[0] - 1, dtypes.widened(x.dtype)

    def folded(term: Callable[[Expr], Expr], fold: Reducer) -> Expr:
        total = Local(constant(fold.identity, dtype))
        for n in loop(start + member, stop, team.size):
            total.value = fold.combine(total.value, term(x.base[n].astype(dtype)))
        return team.reduce(total.value, fold.combine)

    for number, member in team.rows(count):
        start, stop = span(offsets, minimum(number, count - 1), x.shape[0], fault)
        stop = where(number < count, stop, start)  # a team past the last has nothing to do
        peak = folded(lambda value: value, ragged.MAX)
        total = folded(lambda value: scalar.exp(value - peak), ragged.SUM)  # noqa: B023
        for n in loop(start + member, stop, team.size):
            result.base[n] = scalar.exp(x.base[n].astype(dtype) - peak) / total
