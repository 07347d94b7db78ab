"""Kernels that are only a fused expression. `GpuSchedule` has them as its methods."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

from piragua._src.codegen.flow import loop, unravel, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    across,
    constant,
    product,
    where,
)
from piragua._src.codegen.memory import SCALAR, Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Size, ceil_divide
from piragua._src.kernels.cuda import grid
from piragua._src.kernels.cuda.grid import (
    BLOCK,
    BLOCKS,
    THREAD,
    THREADS,
    Results,
    Team,
    Vectors,
)
from piragua._src.kernels.expression import (
    FusedExpression,
    KernelExpression,
    Load,
    Reduce,
    Store,
)
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import MemRef, View, estimate

_TILE = 32
# These fill the largest GPUs. They do not depend on which one it is, and so results do not.
_ENOUGH_BLOCKS, _ENOUGH_ACCUMULATORS = 1 << 11, 1 << 19
_PIECE = 4096  # the fewest elements of a row that are worth a block


def elementwise(schedule: Schedule, expression: FusedExpression) -> None:
    """Compute a fused expression without reductions. Its axes are in the order of memory."""
    grid.run_for_each(schedule, _elementwise, expression.as_rows(0), ())


def _elementwise(results: Results[Pointer, Index]) -> None:
    for _, column, lanes, row in results.each():
        row.store(column, lanes)


def copy(schedule: Schedule, source: View, target: View) -> None:
    """Write `source`, broadcast, to `target`."""
    expression = FusedExpression.writing(target, Load(source.broadcast_to(target.shape)))
    expression = expression.map(lambda view: view.transposed(target.order())).as_rows(0)
    source, target = expression.views()
    axis = source.strides.index(1) if 1 in source.strides[:-1] else -1
    is_turned = axis >= 0 and source.strides[-1] not in (0, 1) and target.strides[-1] == 1
    if is_turned and min(estimate(source.shape[axis]), estimate(source.shape[-1])) >= _TILE // 4:
        source, target = source.moved(axis, -2), target.moved(axis, -2)
        tiles = (*source.shape[:-2], *(ceil_divide(n, _TILE) for n in source.shape[-2:]))
        grid.run(
            schedule, _transpose, source, target, tiles, threads=sizes.product(tiles) * THREADS
        )
    else:
        elementwise(schedule, expression)


def _transpose(source: MemRef, target: MemRef, tiles: tuple[Index, ...]) -> None:
    """Copy squares through shared memory. The source is dense along the last axis but one."""
    pitch = _TILE + 1  # so that a column lies in different banks
    square, (rows, columns) = grid.shared(source.dtype, _TILE * pitch), source.shape[-2:]
    for number in loop(BLOCK, product(tiles), BLOCKS):
        *outer, down, right = unravel(number, tiles)
        for is_reading in (True, False):
            for step in range(0, _TILE, THREADS // _TILE):
                near, far = THREAD % _TILE, THREAD // _TILE + step
                i, j = (near, far) if is_reading else (far, near)
                row, column = down * _TILE + i, right * _TILE + j
                with when((row < rows) & (column < columns)):
                    if is_reading:
                        square[i * pitch + j] = source.at(*outer, row, column).load()
                    else:
                        target.at(*outer, row, column).store(square[i * pitch + j])
            grid.barrier()


def require(schedule: Schedule, condition: View) -> None:
    """Make the run fail unless every element of `condition` holds."""
    grid.run(schedule, _require, condition, schedule.fault, threads=sizes.product(condition.shape))


def _require(condition: MemRef, fault: MemRef) -> None:
    for number in grid.spread(product(condition.shape)):
        with when(condition.at(*unravel(number, condition.shape)).load() == 0):
            fault.base.store(1)


def count(schedule: Schedule, vector: View) -> None:
    """Write 0, 1, 2 and so on."""
    grid.run(schedule, _count, vector, threads=vector.shape[0])


def _count(vector: MemRef) -> None:
    for number in grid.spread(vector.shape[0]):
        vector.at(number).store(number)


def reduce_rows(schedule: Schedule, expression: FusedExpression, first_reduced: int) -> None:
    """Compute a fused expression whose reductions run over the axes from `first_reduced` on."""
    units, length = _extents(expression, first_reduced)
    is_long = isinstance(length, Dim) or length >= 2 * _PIECE
    if is_long and estimate(units) < _ENOUGH_BLOCKS // 8:
        _in_pieces(schedule, expression, first_reduced)
    else:
        _by_teams(schedule, expression, first_reduced)


def _extents(expression: FusedExpression, first_reduced: int) -> tuple[Size, Size]:
    kept, reduced = expression.shape[:first_reduced], expression.shape[first_reduced:]
    return sizes.product(kept), sizes.product(reduced)


def _repeating(expression: FusedExpression, first_reduced: int) -> list[bool]:
    """Tell for each store whether it has one result for a whole reduction."""
    axes = [axis for axis, n in enumerate(expression.shape) if axis >= first_reduced and n != 1]
    return [all(store.view.strides[axis] == 0 for axis in axes) for store in expression.stores]


def _by_teams(schedule: Schedule, expression: FusedExpression, first_reduced: int) -> None:
    """Give each reduction to a team, which makes all passes over it while it is in the cache."""
    (units, length), rows = _extents(expression, first_reduced), expression.as_rows(first_reduced)
    team, vectors = Team.for_length(length), Vectors.of(rows.shape[-1], rows.views())
    args = rows, units, length // rows.shape[-1], team, vectors
    once = tuple(_repeating(expression, first_reduced))
    grid.run(schedule, _reduce_rows, *args, once, threads=units * team.size)


def _reduce_rows(
    expression: KernelExpression,
    units: Index,
    subrows: Index,
    team: Team[Index],
    vectors: Vectors[Index],
    once: tuple[bool, ...],
) -> None:
    depths, pairs = expression.depths(), list(zip(expression.stores, once, strict=True))
    for unit, member in team.rows(units):
        start = where(unit < units, member, subrows * expression.shape[-1])
        known: dict[int, Expr] = {}
        for depth, due in enumerate(expression.passes()):
            stores = tuple(x for x, is_once in pairs if not is_once and depths[x.node] == depth)
            if due or stores:
                step = expression.storing(stores)
                parts = _pass(step, unit, subrows, start, team.size, vectors, due, known)
                known |= {
                    n: team.reduce(parts[n], reduction.functor) for n, reduction in due.items()
                }
        with when((unit < units) & (member == 0)):
            ends = expression.storing(x for x, is_once in pairs if is_once)
            ends.row(unit * subrows, known).store(0, SCALAR)


def _pass(
    expression: KernelExpression,
    unit: Index,
    subrows: Index,
    start: Index,
    step: Index,
    vectors: Vectors[Index],
    reductions: Mapping[int, Reduce],
    known: Mapping[int, Expr],
) -> dict[int, Expr]:
    """Generate a pass over every `step`-th vector of a unit. Return this thread's reductions."""
    totals = {
        n: Local(constant(reduction.start, reduction.functor.dtype))
        for n, reduction in reductions.items()
    }
    for lanes in vectors.forms():
        count = expression.shape[-1] // lanes.width
        for flat in loop(start, subrows * count, step):
            subrow, number = grid.divided(flat, subrows, count)
            row, column = expression.row(unit * subrows + subrow, known), number * lanes.width
            value = row.at(column, lanes)
            for n, reduction in reductions.items():
                term = across(value(reduction.operands[0]).repeated(lanes.width), reduction.functor)
                totals[n].value = reduction.functor(totals[n].value, term)
            row.store_from(value, column, lanes)
    return {n: total.value for n, total in totals.items()}


def _in_pieces(schedule: Schedule, expression: FusedExpression, first_reduced: int) -> None:
    """Give each reduction to many blocks. A pass is a launch, since blocks cannot wait."""
    (units, length), depths = _extents(expression, first_reduced), expression.depths()
    pieces = sizes.maximum(sizes.minimum(length // _PIECE, _ENOUGH_BLOCKS // units), 1)
    kept, ones = expression.shape[:first_reduced], (1,) * (len(expression.shape) - first_reduced)
    pairs = list(zip(expression.stores, _repeating(expression, first_reduced), strict=True))
    for depth, due in enumerate(expression.passes()):
        stores = tuple(x for x, is_once in pairs if not is_once and depths[x.node] == depth)
        if not due:
            _store(schedule, expression, stores)
            continue
        rows = expression.storing(stores).as_rows(first_reduced)
        partials = {
            n: View.new(reduction.functor.dtype, (*kept, pieces)) for n, reduction in due.items()
        }
        args = rows, units, length // rows.shape[-1], Vectors.of(rows.shape[-1], rows.views())
        threads = units * pieces * THREADS
        grid.run(schedule, _reduce_pieces, *args, pieces, tuple(partials.items()), threads=threads)
        nodes = list(expression.nodes)
        for n, reduction in due.items():
            totals = _totals(schedule, partials[n], reduction, kept + ones)
            nodes[n] = Load(totals.broadcast_to(expression.shape))
        expression = dataclasses.replace(expression, nodes=tuple(nodes))
    ends = expression.storing(x for x, is_once in pairs if is_once)
    ends = ends.map(lambda view: view.with_shape(kept + ones))
    _store(schedule, ends, ends.stores)


def _store(schedule: Schedule, expression: FusedExpression, stores: tuple[Store, ...]) -> None:
    if stores:
        elementwise(schedule, expression.storing(stores))


def _reduce_pieces(
    expression: KernelExpression,
    units: Index,
    subrows: Index,
    vectors: Vectors[Index],
    pieces: Index,
    partials: tuple[tuple[int, MemRef], ...],
) -> None:
    reductions = {
        n: reduction for n, _ in partials if isinstance(reduction := expression.nodes[n], Reduce)
    }
    for number in loop(BLOCK, units * pieces, BLOCKS):
        unit, piece = grid.divided(number, units, pieces)
        start, step = piece * THREADS + THREAD, pieces * THREADS
        parts = _pass(expression, unit, subrows, start, step, vectors, reductions, {})
        for n, view in partials:
            total = Team[Index](THREADS).reduce(parts[n], reductions[n].functor)
            with when(THREAD == 0):
                view.base[number] = total


def _totals(schedule: Schedule, partials: View, reduction: Reduce, shape: sizes.Shape) -> View:
    """Return `partials`, reduced over their last axis, in `shape`."""
    totals = partials
    if partials.shape[-1] != 1:
        totals = View.new(partials.dtype, (*partials.shape[:-1], 1))
        nodes = Load(partials), reduction._replace(operands=(0,))
        stores = (Store(totals.broadcast_to(partials.shape), 1),)
        _by_teams(schedule, FusedExpression(partials.shape, nodes, stores), partials.rank - 1)
    return schedule.reshaped(totals, shape)


def reduce_columns(
    schedule: Schedule,
    expression: FusedExpression,
    reductions: Sequence[Reduce],
    axes: Collection[int],
) -> list[Callable[[FusedExpression], None]]:
    """Do what the CPU's function does, with a pass for each reduction. The first also stores."""
    passes = [expression, *[expression.storing(())] * (len(reductions) - 1)]
    return [_reduce_one(schedule, *pair, axes) for pair in zip(passes, reductions, strict=True)]


def _reduce_one(
    schedule: Schedule, expression: FusedExpression, reduction: Reduce, axes: Collection[int]
) -> Callable[[FusedExpression], None]:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(expression.shape))
    order = sorted(range(len(shape)), key=lambda axis: axis not in axes)
    expression = expression.map(lambda view: view.transposed(order))
    (terms, count), rows = _extents(expression, len(axes)), expression.as_rows(len(axes))
    pieces = sizes.maximum(sizes.minimum(terms // 8, _ENOUGH_ACCUMULATORS // count), 1)
    partials = View.new(reduction.functor.dtype, (pieces, count))
    vectors = Vectors.of(rows.shape[-1], rows.views())
    threads = ceil_divide(pieces * count, vectors.width)
    args = rows, reduction, terms, count // rows.shape[-1], vectors, partials
    grid.run(schedule, _reduce_columns, *args, threads=threads)
    totals = _totals(schedule, partials.moved(0, 1), reduction, shape)
    return lambda result: elementwise(schedule, result.given(Load(totals)))


def _reduce_columns(
    expression: KernelExpression,
    reduction: Reduce,
    terms: Index,
    lines: Index,
    vectors: Vectors[Index],
    partials: MemRef,
) -> None:
    """Each term has `lines` rows. The pieces take turns, so neighbours read neighbours."""
    pieces, columns = partials.shape[0], expression.shape[-1]
    for number, column, lanes in vectors.over(pieces * lines, columns):
        piece, line = grid.divided(number, pieces, lines)
        total = Local(constant(reduction.start, reduction.functor.dtype, lanes.width))
        for term in loop(piece, terms, pieces):
            row = expression.row(term * lines + line)
            value = row.at(column, lanes)
            total.value = reduction.functor(total.value, value(reduction.operands[0]))
            row.store_from(value, column, lanes)
        (partials.base + (number * columns + column)).store(total.value, lanes)
