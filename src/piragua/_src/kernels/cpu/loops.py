"""Kernels that are only a fused expression: elementwise chains and copies."""

from __future__ import annotations

import math
from collections.abc import Callable

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors, when
from piragua._src.codegen.language import (
    Expr,
    constant,
    minimum,
)
from piragua._src.codegen.memory import Local, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu import interleaving
from piragua._src.kernels.expression import (
    FusedExpression,
    KernelExpression,
    Load,
    Store,
)
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, coalesced, estimate

_PIECE = 2048  # columns in a unit of work


def _width() -> int:
    return language.current().target.lanes(float32)


def elementwise(schedule: Schedule, expression: FusedExpression) -> None:
    """Compute a fused expression without reductions. Its axes are in the order of memory."""
    expression = expression.as_rows(0)
    rows, columns = sizes.product(expression.shape[:-1]), expression.shape[-1]
    cycles = expression.cycles(schedule.target.lanes(float32))
    units = rows * ceil_divide(columns, _PIECE)
    schedule.launch(_elementwise, expression, units=units, cycles=cycles)


def _elementwise(work: Work, expression: KernelExpression) -> None:
    columns, width = expression.shape[-1], _width()
    pieces = ceil_divide(columns, _PIECE)
    if is_exactly(pieces, 1):
        for _, row in expression.rows(work.start, work.stop):
            for column, lanes in vectors(columns, width):
                row.store(column, lanes)
        return
    for number, first, last in spans(work.start, work.stop, pieces):
        row, left = expression.row(number), first * _PIECE
        count = minimum(last * _PIECE, columns) - left
        for column, lanes in vectors(count, width, columns % width):
            row.store(left + column, lanes)


def copy(schedule: Schedule, source: View, target: View) -> None:
    """Write `source`, broadcast, to `target`."""
    expression = FusedExpression.writing(target, Load(source.broadcast_to(target.shape)))
    expression = expression.map(lambda view: view.transposed(target.order())).as_rows(0)
    source, target = expression.views()
    if -1 in source.strides[:-1]:  # both are walked backwards, so that a transpose can load vectors
        axis = source.strides.index(-1)
        length = source.shape[axis]
        source, target = (view.sliced(axis, length - 1, length, -1) for view in (source, target))
    lanes = schedule.target.lanes(source.dtype)
    axis = source.strides.index(1) if 1 in source.strides else -1
    is_turned = source.strides[-1] not in (0, 1) and target.strides[-1] == 1 and axis >= 0
    if interleaving.is_interleaving(source, target):
        interleaving.interleave(schedule, source, target)
    elif is_turned and min(estimate(source.shape[axis]), estimate(source.shape[-1])) > lanes // 4:
        source, target = source.moved(axis, -2), target.moved(axis, -2)
        units = sizes.product(source.shape[:-2]) * ceil_divide(source.shape[-2], lanes)
        cycles = sizes.product(source.shape) // 2
        schedule.launch(_transpose, source, target, units=units, cycles=cycles)
    else:
        elementwise(schedule, expression)


def _transpose(work: Work, source: MemRef, target: MemRef) -> None:
    """Copy squares through registers. The source is dense along the last axis but one."""
    width = language.current().target.lanes(source.dtype)
    rows, columns = source.shape[-2:]
    for outer, first, last in spans(work.start, work.stop, ceil_divide(rows, width)):
        index, top = unravel(outer, source.shape[:-2]), first * width
        a, b = source.part(*index), target.part(*index)
        for left, across in vectors(columns, width):
            starts = [a.at(top, minimum(left + n, columns - 1)) for n in range(width)]
            for row, down in vectors(minimum(last * width, rows) - top, width, rows % width):
                square = language.transposed([(start + row).load(down) for start in starts])
                for number, value in enumerate(square):
                    with when(number < down.count):
                        b.at(top + row + number, left).store(value, across)


def count(schedule: Schedule, vector: View) -> None:
    """Write 0, 1, 2 and so on."""
    schedule.launch(_count, vector, units=vector.shape[0], cycles=vector.shape[0])


def _count(work: Work, vector: MemRef) -> None:
    for number in loop(work.start, work.stop):
        vector.at(number).store(number)


def write_row(schedule: Schedule, rows: View, index: View, row: View) -> None:
    """Write `row` to `rows[index]`, or to the nearest row that there is."""
    expression = FusedExpression.writing(
        rows.part(0), Load(row.broadcast_to(rows.shape[1:]))
    ).as_rows(0)
    units = sizes.product(expression.shape[:-1]) * ceil_divide(expression.shape[-1], _PIECE)
    cycles = expression.cycles(schedule.target.lanes(float32))
    schedule.launch(_write_row, expression, rows, index, units=units, cycles=cycles)


def _write_row(work: Work, expression: KernelExpression, rows: MemRef, index: MemRef) -> None:
    (store,), number = expression.stores, index.base.load().astype(int64)
    target = store.view.based_at(rows.at(language.clamp(number, 0, rows.shape[0] - 1)))
    _elementwise(work, expression.storing((Store(target, store.node),)))


def require(schedule: Schedule, condition: View) -> None:
    """Make the run fail unless every element of `condition` holds."""
    _launch_check(schedule, _require, condition)


def _require(work: Work, condition: MemRef, fault: MemRef) -> None:
    _check(work, condition, fault, lambda x: x.astype(bool_))


def require_finite(schedule: Schedule, view: View) -> None:
    """Leave the run to the interpreter unless every element of `view` is finite."""
    if view.is_constant():
        view.check_finite()
        return
    _launch_check(schedule, _require_finite, view)


def _require_finite(work: Work, rows: MemRef, fault: MemRef) -> None:
    _check(work, rows, fault, lambda x: abs(x) < math.inf)


def _launch_check(schedule: Schedule, generator: Callable[..., None], view: View) -> None:
    (rows,) = coalesced([view.transposed(view.order())])
    units = sizes.product(rows.shape[:-1]) * ceil_divide(rows.shape[-1], _PIECE)
    cycles = sizes.product(rows.shape) // 8
    schedule.launch(generator, rows, schedule.fault, units=units, cycles=cycles)


def _check(work: Work, rows: MemRef, fault: MemRef, test: Callable[[Expr], Expr]) -> None:
    columns, stride, width = rows.shape[-1], rows.strides[-1], _width()
    fails = Local(constant(False, bool_, width))
    for number, first, last in spans(work.start, work.stop, ceil_divide(columns, _PIECE)):
        start = rows.at(*unravel(number, rows.shape[:-1]), first * _PIECE)
        count = minimum(last * _PIECE, columns) - first * _PIECE
        for column, lanes in vectors(count, width, columns % width):
            fails.value |= lanes.mask() & ~test((start + column * stride).load(lanes, stride))
    with when(language.any_lane(fails.value)):
        fault.base.release(1)
