"""Kernels on the sequences that offsets mark out. Each sequence is a unit of work."""

from __future__ import annotations

from collections.abc import Callable

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, spans, vectors, when
from piragua._src.codegen.language import Expr, Index, across, constant, minimum, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, is_exactly
from piragua._src.core import dtypes
from piragua._src.core.dtypes import int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels import ragged
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.ragged import Reducer, sequence_count, span
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_PIECE = 256  # columns in a unit of work, so that threads can share a few wide sequences


def _width(dtype: dtypes.DType) -> int:
    return language.current().target.lanes(dtypes.widened(dtype))


def check(schedule: Schedule, offsets: View, rows: Size) -> None:
    """Make the run fail unless `offsets` rise from 0 to `rows`."""
    count = sequence_count(offsets)
    schedule.launch(_check_offsets, offsets, rows, schedule.fault, units=count, cycles=4 * count)


def _check_offsets(work: Work, offsets: MemRef, rows: Index, fault: MemRef) -> None:
    for number in loop(work.start, work.stop):
        span(offsets, number, rows, fault)


def owners(schedule: Schedule, offsets: View, result: View) -> None:
    """Write the number of each row's sequence."""
    count = sequence_count(offsets)
    cycles = 20 * count + result.shape[0] // 2
    schedule.launch(_row_owners, offsets, result, schedule.fault, units=count, cycles=cycles)


def _row_owners(work: Work, offsets: MemRef, result: MemRef, fault: MemRef) -> None:
    for number in loop(work.start, work.stop):
        start, stop = span(offsets, number, result.shape[0], fault)
        for row, lanes in vectors(stop - start, _width(int64)):
            result.at(start + row).store(number, lanes, result.strides[0])


def pool(
    schedule: Schedule,
    x: View,
    offsets: View,
    kind: str,
    pad_value: float,
    epilogue: FusedExpression,
) -> None:
    """Put the pool of each sequence of the matrix `x` through `epilogue`."""
    (rows, columns), width = x.shape, schedule.target.lanes(dtypes.widened(x.dtype))
    units = sequence_count(offsets) * ceil_divide(columns, _PIECE)
    reads = 0 if kind in ("FIRST", "LAST") else rows * ceil_divide(columns, width)
    cycles = 20 * units + 4 * reads + epilogue.cycles(width)
    args = schedule.with_dense_rows(x), offsets, kind, pad_value, epilogue, schedule.fault
    schedule.launch(_sequence_pool, *args, units=units, cycles=cycles)


def _sequence_pool(
    work: Work,
    x: MemRef,
    offsets: MemRef,
    kind: str,
    pad_value: float,
    epilogue: KernelExpression,
    fault: MemRef,
) -> None:
    (rows, columns), width = x.shape, _width(x.dtype)
    for number, first, last in spans(work.start, work.stop, ceil_divide(columns, _PIECE)):
        start, stop = span(offsets, number, rows, fault)
        row, left = epilogue.row(number), first * _PIECE
        count = minimum(last * _PIECE, columns) - left
        parts = [(0, SCALAR)] if is_exactly(columns, 1) else vectors(count, width, columns % width)
        for column, lanes in parts:
            result = Local(constant(pad_value, x.dtype, lanes.width))
            with when(start < stop):
                part = x.sliced(1, left + column, lanes.count)
                result.value = _pooled(part, start, stop, lanes, kind)
            row.store(left + column, lanes, result.value)


def _pooled(x: MemRef, start: Expr, stop: Expr, lanes: Lanes, kind: str) -> Expr:
    """A single column is read in vectors along its rows."""
    if lanes.width > 1 or kind in ("FIRST", "LAST") or not is_exactly(x.strides[0], 1):
        return ragged.pooled(x, start, stop, lanes, kind)
    values = x.at(start)

    def read(row: Index, lanes: Lanes) -> Expr:
        return (values + row).load(lanes).astype(dtypes.widened(x.dtype))

    total = _folded(read, stop - start, x.dtype, ragged.fold_of(kind))
    return ragged.scaled(total, stop - start, kind)


def _folded(
    term: Callable[[Index, Lanes], Expr], count: Expr, dtype: dtypes.DType, fold: Reducer
) -> Expr:
    """Generate the fold of `count` terms, which `term` gives a vector at a time."""
    width = _width(dtype)
    identity = constant(fold.identity, dtypes.widened(dtype), width)
    total = Local(identity)
    for first in loop(0, count, ragged.BLOCK * width):
        part = Local(identity)
        for offset, lanes in vectors(minimum(count - first, ragged.BLOCK * width), width):
            terms = term(first + offset, lanes)
            terms = terms if lanes.is_known else where(lanes.mask(), terms, identity)
            part.value = fold.combine(part.value, terms)
        total.value = fold.combine(total.value, part.value)
    return across(total.value, fold.combine)


def softmax(schedule: Schedule, x: View, offsets: View, result: View) -> None:
    """Write the softmax of each sequence of the vector `x` to a dense one."""
    count = sequence_count(offsets)
    args = schedule.with_dense_rows(x), offsets, result, schedule.fault
    schedule.launch(_sequence_softmax, *args, units=count, cycles=100 * count + 2 * x.shape[0])


def _sequence_softmax(
    work: Work, x: MemRef, offsets: MemRef, result: MemRef, fault: MemRef
) -> None:
    for number in loop(work.start, work.stop):
        start, stop = span(offsets, number, x.shape[0], fault)
        _softmax(x.sliced(0, start, stop - start), result.sliced(0, start, stop - start))


def _softmax(x: MemRef, result: MemRef) -> None:
    count, dtype = language.as_expr(x.shape[0], int64), dtypes.widened(x.dtype)
    keeps_powers = dtype is x.dtype  # in low precision they are computed again

    def read(row: Index, lanes: Lanes) -> Expr:
        return (x.base + row).load(lanes).astype(dtype)

    def power(row: Index, lanes: Lanes) -> Expr:
        value: Expr = scalar.exp(read(row, lanes) - peak)
        if keeps_powers:
            (result.base + row).store(value, lanes)
        return value

    peak = _folded(read, count, dtype, ragged.MAX)
    total = _folded(power, count, dtype, ragged.SUM)
    for row, lanes in vectors(count, _width(dtype)):
        place = result.base + row
        place.store((place.load(lanes) if keeps_powers else power(row, lanes)) / total, lanes)
