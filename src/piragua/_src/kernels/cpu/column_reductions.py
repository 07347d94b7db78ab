"""Reductions that leave out the innermost axis: blocks of rows, and then their partial results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors
from piragua._src.codegen.language import Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.row_reductions import BLOCK, CHAINS, Accumulator
from piragua._src.kernels.expression import FusedExpression, KernelExpression, Reduce
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_ROWS_TOGETHER = 16


def _width() -> int:
    return language.current().target.lanes(float32)


def reduce_columns(
    schedule: Schedule,
    expression: FusedExpression,
    reductions: Sequence[Reduce],
    axes: Collection[int],
) -> list[Callable[[FusedExpression], None]]:
    """Compute a fused expression and reduce some nodes over `axes`, which leave out the last axis.

    For each reduction, return a function that takes its epilogue, where `axes` have length 1.
    """
    rank = len(expression.shape)
    columns_from = max(axes) + 1
    columns = expression.as_rows(columns_from).shape[-1]
    first_column = next(n for n in range(rank) if sizes.product(expression.shape[n:]) == columns)
    first_column = max(first_column, columns_from)
    outer = [axis for axis in range(first_column) if axis not in axes]
    order = [*outer, *sorted(axes), *range(first_column, rank)]
    terms = sizes.product(expression.shape[axis] for axis in axes)
    blocks = ceil_divide(terms, BLOCK)
    shape = sizes.product(expression.shape[axis] for axis in outer), blocks, columns
    partials = tuple(View.new(reduction.functor.dtype, shape) for reduction in reductions)
    expression = expression.map(lambda view: view.transposed(order)).as_rows(first_column)
    lanes = schedule.target.lanes(float32)
    units = shape[0] * blocks * ceil_divide(columns, CHAINS * lanes)
    args = expression, tuple(reductions), terms, partials
    schedule.launch(_reduce_blocks, *args, units=units, cycles=expression.cycles(lanes))

    def finish(reduction: Reduce, flat: View, result: FusedExpression) -> None:
        result = result.map(lambda view: view.transposed(order)).as_rows(first_column)
        rows = sizes.product(result.shape[:-1])
        source = schedule.reshaped(flat.moved(1, 0), (blocks, rows, result.shape[-1]))
        units = rows * ceil_divide(result.shape[-1], lanes)
        cycles = result.cycles(lanes) + 4 * units * blocks
        reduction = reduction._replace(operands=(0,))  # so that all sums share this kernel
        schedule.launch(_reduce_partials, source, reduction, result, units=units, cycles=cycles)

    return [functools.partial(finish, *pair) for pair in zip(reductions, partials, strict=True)]


def _reduce_blocks(
    work: Work,
    expression: KernelExpression,
    reductions: tuple[Reduce, ...],
    terms: Index,
    partials: tuple[MemRef, ...],
) -> None:
    """Reduce each block of rows. Few rows are read at a time, in memory's order."""
    width, (*blocks, columns) = _width(), partials[0].shape
    strip = CHAINS * width

    def reduce_strip(
        rows: tuple[Index, Index], starts: list[Pointer], parts: list[tuple[Index, Lanes]]
    ) -> None:
        totals = [[Accumulator(reduction, width) for reduction in reductions] for _ in parts]
        for _, row in expression.rows(*rows):
            for accumulators, (column, lanes) in zip(totals, parts, strict=True):
                value = row.at(column, lanes)
                for total, reduction in zip(accumulators, reductions, strict=True):
                    total.add(value(reduction.operands[0]))
                row.store_from(value, column, lanes)
        for accumulators, (column, lanes) in zip(totals, parts, strict=True):
            for total, start in zip(accumulators, starts, strict=True):
                total.add((start + column).load(lanes))
                (start + column).store(total.total.value, lanes)

    for number, first, last in spans(work.start, work.stop, ceil_divide(columns, strip)):
        outer, block = unravel(number, blocks)
        starts, top = [x.at(outer, block) for x in partials], outer * terms + block * BLOCK
        bottom = minimum(top + BLOCK, (outer + 1) * terms)
        left, right = first * strip, minimum(last * strip, columns)
        for column, lanes in vectors(right - left, width, columns % width):
            for start, reduction in zip(starts, reductions, strict=True):
                (start + left + column).store(reduction.start, lanes)
        whole = right - right % strip
        for row in loop(top, bottom, _ROWS_TOGETHER):
            rows = row, minimum(row + _ROWS_TOGETHER, bottom)
            for column in loop(left, whole, strip) if not is_exactly(columns // strip, 0) else ():
                parts = [(column + n * width, Lanes.full(width)) for n in range(CHAINS)]
                reduce_strip(rows, starts, parts)
            if not is_exactly(columns % strip, 0):
                for column, lanes in vectors(right - whole, width, columns % width):
                    reduce_strip(rows, starts, [(whole + column, lanes)])


def _reduce_partials(
    work: Work, partials: MemRef, reduction: Reduce, expression: KernelExpression
) -> None:
    width, (blocks, _, columns) = _width(), partials.shape
    for number, first, last in spans(work.start, work.stop, ceil_divide(columns, width)):
        row, left = expression.row(number), first * width
        for column, lanes in vectors(minimum(last * width, columns) - left, width, columns % width):
            total = Accumulator(reduction, width)
            for top in loop(0, blocks, BLOCK // 4):
                part = Accumulator(reduction, width)
                for block in loop(top, minimum(top + BLOCK // 4, blocks)):
                    part.add((partials.at(block, number) + left + column).load(lanes))
                total.add(part.total.value)
            row.store(left + column, lanes, total.total.value)
