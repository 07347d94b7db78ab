"""Kernels that are only a fused expression: elementwise chains, copies and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    constant,
    minimum,
    where,
)
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.expression import (
    Apply,
    FusedExpression,
    KernelExpression,
    Load,
    Node,
    Reduce,
    Store,
)
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, coalesced, estimate

_PIECE = 2048  # columns in a unit of work
# Sums are made in blocks of this many terms, which keeps their digits. Blocks do not depend on the
# number of threads, and so results do not.
_BLOCK = 256
_ROWS_TOGETHER = 16
_CHAINS = 4  # vectors in flight, to hide the latency of their instructions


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
    lanes = schedule.target.lanes(source.dtype)
    axis = source.strides.index(1) if 1 in source.strides else -1
    is_turned = source.strides[-1] not in (0, 1) and target.strides[-1] == 1 and axis >= 0
    if is_turned and min(estimate(source.shape[axis]), estimate(source.shape[-1])) > lanes // 4:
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
    (rows,) = coalesced([condition])
    units = sizes.product(rows.shape[:-1])
    schedule.launch(_require, rows, schedule.fault, units=units, cycles=units * rows.shape[-1])


def _require(work: Work, condition: MemRef, fault: MemRef) -> None:
    for number in loop(work.start, work.stop):
        row = condition.part(*unravel(number, condition.shape[:-1]))
        for column in loop(0, row.shape[0]):
            with when(row.at(column).load() == 0):
                fault.base.release(1)


def require_finite(schedule: Schedule, view: View) -> None:
    """Leave the run to the interpreter unless every element of `view` is finite."""
    if view.is_constant():
        view.check_finite()
        return
    (rows,) = coalesced([view.transposed(view.order())])
    units = sizes.product(rows.shape[:-1]) * ceil_divide(rows.shape[-1], _PIECE)
    cycles = sizes.product(rows.shape) // 8
    schedule.launch(_require_finite, rows, schedule.fault, units=units, cycles=cycles)


def _require_finite(work: Work, rows: MemRef, fault: MemRef) -> None:
    columns, stride, width = rows.shape[-1], rows.strides[-1], _width()
    holds = Local(constant(True, bool_, width))
    for number, first, last in spans(work.start, work.stop, ceil_divide(columns, _PIECE)):
        start = rows.at(*unravel(number, rows.shape[:-1]), first * _PIECE)
        count = minimum(last * _PIECE, columns) - first * _PIECE
        for column, lanes in vectors(count, width, columns % width):
            holds.value &= abs((start + column * stride).load(lanes, stride)) < math.inf
    with when(language.any_lane(~holds.value)):
        fault.base.release(1)


def reduce_rows(schedule: Schedule, expression: FusedExpression, first_reduced: int) -> None:
    """Compute a fused expression whose reductions run over the axes from `first_reduced` on.

    Nodes may use earlier reductions, so softmax and the norms are such expressions.
    """
    units = sizes.product(expression.shape[:first_reduced])
    reduced = expression.shape[first_reduced:]
    per_reduction = {x.node for x in expression.stores if _repeats(x.view, first_reduced)}
    expression = expression.as_rows(first_reduced)
    subrows = sizes.product(reduced) // expression.shape[-1]
    once = tuple(n for n, store in enumerate(expression.stores) if store.node in per_reduction)
    cycles = 2 * expression.cycles(schedule.target.lanes(float32))
    schedule.launch(_reduce_rows, expression, subrows, once, units=units, cycles=cycles)


def _repeats(view: View, first: int) -> bool:
    axes = zip(view.shape[first:], view.strides[first:], strict=True)
    return all(length == 1 or stride == 0 for length, stride in axes)


def _reduce_rows(
    work: Work, expression: KernelExpression, subrows: Index, once: tuple[int, ...]
) -> None:
    depths = expression.depths()
    rows = [store for n, store in enumerate(expression.stores) if n not in once]
    last = max(rows, key=lambda store: depths[store.node], default=None)
    for unit in loop(work.start, work.stop):
        known: dict[int, Expr] = {}
        nodes, is_free = list(expression.nodes), last is not None
        for depth, due in enumerate(expression.passes()):
            stores = [store for store in rows if depths[store.node] == depth]
            # What is costly, as the exponentials of softmax are, waits in the last result's memory.
            costly = [x.operands[0] for x in due.values() if _is_costly(nodes[x.operands[0]], last)]
            parked = []
            if last and is_free and costly and depth < depths[last.node] == max(depths):
                parked.append(Store(last.view, costly[0]))
            if due or stores:
                step = KernelExpression(expression.shape, tuple(nodes), (*stores, *parked))
                known |= _pass(step, unit * subrows, subrows, due, known)
            for store in parked:
                nodes[store.node] = Load(store.view)
                is_free = False
        ends = expression.storing(expression.stores[n] for n in once)
        ends.row(unit * subrows, known).store(0, SCALAR)


def _is_costly(node: Node[Pointer, Index], store: Store[Pointer, Index] | None) -> bool:
    if store is None or not isinstance(node, Apply):
        return False
    return node.functor.dtype is store.view.dtype and node.functor.cost > 16


class _PartialResults:
    """A vector of partial results."""

    def __init__(self, reduction: Reduce, width: int) -> None:
        self._reduction = reduction
        self._start = constant(reduction.start, reduction.functor.dtype, width)
        self.total = Local(self._start)

    def add(self, term: Expr, lanes: Lanes | None = None) -> None:
        if lanes and not is_exactly(lanes.count, lanes.width):
            term = where(lanes.mask(), term, self._start)
        self.total.value = self._reduction.functor(self.total.value, term)


def _pass(
    expression: KernelExpression,
    first: Index,
    count: Index,
    reductions: dict[int, Reduce],
    known: dict[int, Expr],
) -> dict[int, Expr]:
    """Generate a pass over some rows, which makes the stores and returns `reductions`."""
    columns, width = expression.shape[-1], _width()
    totals = {n: _PartialResults(reduction, width) for n, reduction in reductions.items()}
    for _, row in expression.rows(first, first + count, known):
        for left in loop(0, columns, _BLOCK * width):
            length = minimum(columns - left, _BLOCK * width)
            done: Index = 0
            for wide in (_CHAINS * width, width):
                partials = {
                    n: _PartialResults(reduction, wide) for n, reduction in reductions.items()
                }
                count = length - done if wide == width else length - length % wide
                for column, lanes in vectors(count, wide, columns % width if wide == width else 0):
                    value = row.at(left + done + column, lanes)
                    for number, reduction in reductions.items():
                        partials[number].add(value(reduction.operands[0]), lanes)
                    row.store_from(value, left + done + column, lanes)
                for number, reduction in reductions.items():
                    totals[number].add(
                        language.across(partials[number].total.value, reduction.functor, width)
                    )
                done = count
    return {
        n: language.across(totals[n].total.value, reduction.functor)
        for n, reduction in reductions.items()
    }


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
    blocks = ceil_divide(terms, _BLOCK)
    shape = sizes.product(expression.shape[axis] for axis in outer), blocks, columns
    partials = tuple(View.new(reduction.functor.dtype, shape) for reduction in reductions)
    expression = expression.map(lambda view: view.transposed(order)).as_rows(first_column)
    lanes = schedule.target.lanes(float32)
    units = shape[0] * blocks * ceil_divide(columns, _CHAINS * lanes)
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
    strip = _CHAINS * width

    def reduce_strip(
        rows: tuple[Index, Index], starts: list[Pointer], parts: list[tuple[Index, Lanes]]
    ) -> None:
        totals = [[_PartialResults(reduction, width) for reduction in reductions] for _ in parts]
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
        starts, top = [x.at(outer, block) for x in partials], outer * terms + block * _BLOCK
        bottom = minimum(top + _BLOCK, (outer + 1) * terms)
        left, right = first * strip, minimum(last * strip, columns)
        for column, lanes in vectors(right - left, width, columns % width):
            for start, reduction in zip(starts, reductions, strict=True):
                (start + left + column).store(reduction.start, lanes)
        whole = right - right % strip
        for row in loop(top, bottom, _ROWS_TOGETHER):
            rows = row, minimum(row + _ROWS_TOGETHER, bottom)
            for column in loop(left, whole, strip) if not is_exactly(columns // strip, 0) else ():
                parts = [(column + n * width, Lanes.full(width)) for n in range(_CHAINS)]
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
            total = _PartialResults(reduction, width)
            for top in loop(0, blocks, _BLOCK // 4):
                part = _PartialResults(reduction, width)
                for block in loop(top, minimum(top + _BLOCK // 4, blocks)):
                    part.add((partials.at(block, number) + left + column).load(lanes))
                total.add(part.total.value)
            row.store(left + column, lanes, total.total.value)
