"""The kernels of LU and Cholesky factors, and of the triangular systems that they solve.

A matrix is factored in place by one thread, in rows that are padded to whole vectors. LU works on
the transpose, so that its search for a pivot runs along a row.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Generic, TypeAlias

import numpy as np

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, as_expr, constant, fma, minimum, where
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import float64, int32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.units import indices_of
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View, estimate

_PANEL = 16  # rows that are eliminated before the later ones are updated; whole vectors
_TILE_ROWS = 6
_Tile: TypeAlias = list[list[Local]]


def _lanes(matrix: MemRef) -> Lanes:
    return Lanes.full(language.current().target.lanes(matrix.dtype))


def _tile_rows(top: Index, end: Index) -> list[Index]:
    """Generate the rows of a tile. Any beyond the end are the last one again."""
    return [minimum(top + number, end - 1) for number in range(_TILE_ROWS)]


def _less_products(
    matrix: MemRef,
    factors: MemRef,
    rows: Sequence[Index],
    columns: Sequence[Index],
    terms: tuple[Index, Index],
) -> _Tile:
    """Generate vectors of `matrix[i] - sum(factors[i, k] * matrix[k])`, for a range of `k`."""
    lanes = _lanes(matrix)
    tile = [[Local(matrix.at(row, column).load(lanes)) for column in columns] for row in rows]
    for term in loop(*terms):
        values = [matrix.at(term, column).load(lanes) for column in columns]
        for row, totals in zip(rows, tile, strict=True):
            factor = -factors.at(row, term).load()
            for total, value in zip(totals, values, strict=True):
                total.value = fma(factor, value, total.value)
    return tile


# Factoring.


def _padded_copy(schedule: Schedule, x: View) -> View:
    """Return a copy whose rows are an odd number of panels apart, which spreads them in a cache."""
    side = x.shape[-1]
    pitch = (ceil_divide(side, _PANEL) // 2 * 2 + 1) * _PANEL
    copy = View.new(x.dtype, (*x.shape[:-1], pitch)).with_shape(x.shape)
    schedule.copy(x, copy)
    return copy


def _launch_sizes(x: View) -> dict[str, sizes.Size]:
    count, side = sizes.product(x.shape[:-2]), x.shape[-1]
    return {"units": count, "cycles": count * side * side * (8 + side // 32)}


def _matrices(work: Work, x: MemRef) -> Iterator[tuple[list[Index], MemRef]]:
    """Generate a loop over matrices. Their padding is cleared, since subnormals there are slow."""
    side, lanes = x.shape[-1], _lanes(x)
    for index in indices_of(work.start, work.stop, x.shape[:-2]):
        matrix = x.part(*index)
        for row in loop(0, side):
            for column, is_padding in _vectors_from(matrix, side):
                place = matrix.at(row, column)
                place.store(where(is_padding, 0, place.load(lanes)), lanes)
        yield index, matrix


def _vectors_from(matrix: MemRef, first: Index) -> Iterator[tuple[Index, Expr]]:
    """Generate a loop over the vectors of a row from a column on. Yield which lanes are from it."""
    lanes = _lanes(matrix)
    for column in loop(first - first % lanes.width, matrix.shape[1], lanes.width):
        yield column, lanes.numbers() >= as_expr(first - column, int32)


def _subtract_row(matrix: MemRef, row: Index, pivot_row: Index, factor: Expr) -> None:
    """Generate the subtraction of a multiple of a row, to the right of that row's pivot."""
    lanes = _lanes(matrix)
    for column, is_right in _vectors_from(matrix, pivot_row + 1):
        place = matrix.at(row, column)
        old = place.load(lanes)
        new = fma(-factor, matrix.at(pivot_row, column).load(lanes), old)
        place.store(where(is_right, new, old), lanes)


def _update_later_rows(matrix: MemRef, factors: MemRef, top: Index, is_symmetric: bool) -> None:
    """Generate the subtraction of a panel's rows from all that lies below and to the right."""
    lanes, side, end = _lanes(matrix), matrix.shape[0], top + _PANEL
    most = language.current().target.registers // 8
    for first in loop(end, side, _TILE_ROWS):
        rows = _tile_rows(first, side)
        start = first - first % lanes.width if is_symmetric else end
        count = ceil_divide(side - start, lanes.width)
        for low, high, step in ((0, count - count % most, most), (count - count % most, count, 1)):
            for number in loop(low, high, step):
                columns = [start + (number + n) * lanes.width for n in range(step)]
                tile = _less_products(matrix, factors, rows, columns, (top, end))
                for row, totals in zip(rows, tile, strict=True):
                    for column, total in zip(columns, totals, strict=True):
                        matrix.at(row, column).store(total.value, lanes)


def _rounding(matrix: MemRef) -> Expr:
    """Generate the share of an element that elimination may leave in place of a zero."""
    return as_expr(matrix.shape[0], matrix.dtype) * float(np.finfo(matrix.dtype.numpy).eps)


def cholesky(schedule: Schedule, x: View) -> View:
    """Return the upper factors of the upper halves. One not clearly definite is a fault."""
    factors = _padded_copy(schedule, x)
    schedule.launch(_cholesky, factors, x, schedule.fault, **_launch_sizes(x))
    return factors


def _cholesky(work: Work, factors: MemRef, x: MemRef, fault: MemRef) -> None:
    side, lanes = x.shape[-1], _lanes(x)
    for index, matrix in _matrices(work, factors):
        for top in loop(0, side, _PANEL):
            end = minimum(top + _PANEL, side)
            for step in loop(top, end):
                square = matrix.at(step, step).load()
                with when(~(square > abs(x.at(*index, step, step).load()) * _rounding(matrix))):
                    fault.base.release(1)
                for column in loop(0, step - step % lanes.width, lanes.width):
                    matrix.at(step, column).store(0, lanes)
                root = scalar.sqrt(square)
                for column, is_upper in _vectors_from(matrix, step):
                    place = matrix.at(step, column)
                    place.store(where(is_upper, place.load(lanes) / root, 0), lanes)
                for row in loop(step + 1, end):
                    _subtract_row(matrix, row, step, matrix.at(step, row).load())
            _update_later_rows(matrix, matrix.moved(0, 1), top, is_symmetric=True)


@dataclasses.dataclass(frozen=True)
class Factored(Generic[Base, Length]):
    """The LU factors of some matrices."""

    triangles: View[Base, Length]  # without the ones on the lower's diagonal
    order: View[Base, Length]  # which row of a matrix is at each place
    signs: View[Base, Length]  # of those permutations


def lu(schedule: Schedule, x: View, needs_regular: bool) -> Factored:
    """Return the factors. If it `needs_regular` matrices, one that may be singular is a fault."""
    turned = _padded_copy(schedule, x.moved(-1, -2))
    factored = Factored(turned, View.new(int64, x.shape[:-1]), View.new(x.dtype, x.shape[:-2]))
    fault = schedule.fault if needs_regular else None
    schedule.launch(_lu, factored, fault, **_launch_sizes(x))
    return dataclasses.replace(factored, triangles=turned.moved(-1, -2))


def _pivot_column(matrix: MemRef, step: Index) -> Index:
    """Generate where a row has its first largest magnitude, from its diagonal on."""
    lanes, side = _lanes(matrix), matrix.shape[0]
    largest = Local(constant(0, matrix.dtype, lanes.width))
    chosen = Local(as_expr(step, int32, lanes.width))
    for column, is_right in _vectors_from(matrix, step):
        size = abs(matrix.at(step, column).load(lanes))
        places = lanes.numbers() + as_expr(column, int32)
        wins = is_right & (size > largest.value) & (places < as_expr(side, int32))
        largest.value = where(wins, size, largest.value)
        chosen.value = where(wins, places, chosen.value)
    is_best = largest.value == language.across(largest.value, lambda a, b: where(a > b, a, b))
    return language.across(where(is_best, chosen.value, 2**31 - 1), minimum).astype(int64)


def _swap(a: Pointer, b: Pointer) -> None:
    a[0], b[0] = b[0], a[0]


def _eliminate(matrix: MemRef, step: Index, end: Index) -> None:
    """Generate the multipliers of a pivot, and their use in the rest of its panel."""
    lanes, pivot = _lanes(matrix), matrix.at(step, step).load()
    divisor = where(pivot == 0, 1, pivot)  # then all that it divides is zero too
    for column, is_right in _vectors_from(matrix, step + 1):
        place = matrix.at(step, column)
        old = place.load(lanes)
        place.store(where(is_right, old / divisor, old), lanes)
    for row in loop(step + 1, end):
        _subtract_row(matrix, row, step, matrix.at(row, step).load())


def _solve_below_panel(matrix: MemRef, top: Index) -> None:
    """Generate the part of the upper factor that each later row has in a panel's columns."""
    lanes = Lanes.full(_PANEL)
    for row in loop(top + _PANEL, matrix.shape[0]):
        values = matrix.at(row, top).load(lanes)
        for number in range(_PANEL - 1):
            multipliers = matrix.at(top + number, top).load(lanes)
            new = fma(-values.lane(number), multipliers, values)
            values = where(lanes.numbers() > number, new, values)
        matrix.at(row, top).store(values, lanes)


def _lu(work: Work, factored: Factored[Pointer, Index], fault: MemRef | None) -> None:
    side, dtype = factored.order.shape[-1], factored.triangles.dtype
    pivots = work.scratch(int64, _PANEL)
    for index, matrix in _matrices(work, factored.triangles):
        order, sign = factored.order.part(*index), Local(constant(1, dtype))
        for place in loop(0, side):
            order.at(place).store(place)
        for top in loop(0, side, _PANEL):
            end = minimum(top + _PANEL, side)
            for step in loop(top, end):
                pivots[step - top] = other = _pivot_column(matrix, step)
                sign.value = where(other == step, sign.value, -sign.value)
                _swap(order.at(step), order.at(other))
                for row in loop(top, end):
                    _swap(matrix.at(row, step), matrix.at(row, other))
                _eliminate(matrix, step, end)
            for number in loop(0, side - (end - top)):
                row = where(number < top, number, number + _PANEL)
                for step in loop(top, end):
                    _swap(matrix.at(row, step), matrix.at(row, pivots[step - top]))
            _solve_below_panel(matrix, top)
            _update_later_rows(matrix, matrix, top, is_symmetric=False)
        factored.signs.at(*index).store(sign.value)
        if fault is not None:
            _require_regular(matrix, fault)


def _require_regular(matrix: MemRef, fault: MemRef) -> None:
    """A pivot may stand for a zero if it is lost in the rounding of the terms that made it."""
    lanes = _lanes(matrix)
    for step in loop(0, matrix.shape[0]):
        total = Local(constant(0, matrix.dtype, lanes.width))
        for column, part in vectors(step, lanes.width):
            total.value = language.maximum(total.value, abs(matrix.at(step, column).load(part)))
        limit = language.across(total.value, language.maximum) * _rounding(matrix)
        with when(~(abs(matrix.at(step, step).load()) > limit)):
            fault.base.release(1)


def determinants(schedule: Schedule, factored: Factored, result: View, as_logarithm: bool) -> None:
    """Write the determinants, or `as_logarithm` their signs and the logarithms of their sizes."""
    count = sizes.product(factored.signs.shape)
    cycles = 30 * count * factored.order.shape[-1]
    schedule.launch(_determinants, factored, result, as_logarithm, units=count, cycles=cycles)


def _determinants(
    work: Work, factored: Factored[Pointer, Index], result: MemRef, as_logarithm: bool
) -> None:
    for index in indices_of(work.start, work.stop, factored.signs.shape):
        sign, total = Local(factored.signs.at(*index).load()), Local(constant(0, float64))
        for step in loop(0, factored.order.shape[-1]):
            pivot = factored.triangles.at(*index, step, step).load()
            sign.value = where(pivot < 0, -sign.value, sign.value)
            total.value += scalar.log(abs(pivot.astype(float64)))
        sign.value = where(total.value == -math.inf, 0, sign.value)
        if as_logarithm:
            result.at(0, *index).store(sign.value)
            result.at(1, *index).store(total.value)
        else:
            result.at(*index).store(sign.value * scalar.exp(total.value))


# Solving.


@dataclasses.dataclass(frozen=True)
class Triangle(Generic[Base, Length]):
    """One half of each of some matrices."""

    matrices: View[Base, Length]
    is_upper: bool
    has_unit_diagonal: bool = False


@dataclasses.dataclass(frozen=True)
class Systems(Generic[Base, Length]):
    """Products of triangles, and right sides whose rows are taken in an order."""

    triangles: tuple[Triangle[Base, Length], ...]
    right_sides: View[Base, Length] | None  # None stands for the identity
    order: View[Base, Length] | None = None
    scales: View[Base, Length] | None = None  # a factor for each solution


def factored_systems(factored: Factored, right_sides: View | None, batch: sizes.Shape) -> Systems:
    """Return the systems of LU factors, which are broadcast to a batch."""
    both = factored.triangles.broadcast_to((*batch, *factored.triangles.shape[-2:]))
    order = factored.order.broadcast_to((*batch, factored.order.shape[-1]))
    return Systems((Triangle(both, False, True), Triangle(both, True)), right_sides, order)


def solve(schedule: Schedule, systems: Systems, result: View) -> None:
    """Write the solutions. A thread takes a strip of columns at a time, into memory of its own."""
    (*batch, side, columns), lanes = result.shape, schedule.target.lanes(result.dtype)
    strip = lanes * min(ceil_divide(estimate(columns), lanes), schedule.target.registers // 8)
    count = sizes.product(batch) * ceil_divide(columns, strip)
    parts = sizes.minimum(count, 4 * schedule.threads)
    strips = View.new(result.dtype, (parts, side, strip))
    cycles = count * side * (30 + side * strip // lanes // 2)
    schedule.launch(_solve, systems, strips, result, units=parts, cycles=cycles)


def _solve(work: Work, systems: Systems[Pointer, Index], strips: MemRef, result: MemRef) -> None:
    (*batch, side, columns), lanes = result.shape, _lanes(result)
    strip, parts = strips.part(work.start), strips.shape[0]
    width = language.known(strip.shape[1])
    grid = *batch, ceil_divide(columns, width)
    count = language.product(grid)
    for unit in loop(count * work.start // parts, count * work.stop // parts):
        *index, number = unravel(unit, grid)
        left = number * width
        pieces = [
            (offset, Lanes(lanes.width, language.clamp(columns - left - offset, 0, lanes.width)))
            for offset in range(0, width, lanes.width)
        ]
        for row in loop(0, side):
            for offset, used in pieces:
                values = _right_side(systems, index, row, left + offset, used)
                strip.at(row, offset).store(values, lanes)
        for triangle in systems.triangles:
            matrix, rows = triangle.matrices.part(*index), strip
            if triangle.is_upper:
                matrix = matrix.sliced(0, side - 1, side, -1).sliced(1, side - 1, side, -1)
                rows = strip.sliced(0, side - 1, side, -1)
            _substitute(matrix, rows, triangle.has_unit_diagonal)
        for row in loop(0, side):
            for offset, used in pieces:
                values = strip.at(row, offset).load(lanes)
                if systems.scales is not None:
                    values *= systems.scales.at(*index).load()
                result.at(*index, row, left + offset).store(values, used, result.strides[-1])


def _right_side(
    systems: Systems[Pointer, Index], index: list[Index], row: Index, column: Index, lanes: Lanes
) -> Expr:
    source = row if systems.order is None else systems.order.at(*index, row).load()
    if systems.right_sides is None:
        return lanes.numbers() == as_expr(source - column, int32)
    given = systems.right_sides
    return given.at(*index, source, column).load(lanes, given.strides[-1])


def _substitute(lower: MemRef, strip: MemRef, has_unit_diagonal: bool) -> None:
    """Generate the solution of a lower triangle's system, over its right side."""
    side, lanes = strip.shape[0], _lanes(strip)
    columns = range(0, language.known(strip.shape[1]), lanes.width)
    for top in loop(0, side, _TILE_ROWS):
        rows = _tile_rows(top, side)
        tile = _less_products(strip, lower, rows, columns, (0, top))
        for number, (row, totals) in enumerate(zip(rows, tile, strict=True)):
            with when(top + number < side):
                for earlier, solved in zip(rows[:number], tile, strict=False):
                    factor = -lower.at(row, earlier).load()
                    for total, value in zip(totals, solved, strict=True):
                        total.value = fma(factor, value.value, total.value)
                for column, total in zip(columns, totals, strict=True):
                    if not has_unit_diagonal:
                        total.value /= lower.at(row, row).load()
                    strip.at(row, column).store(total.value, lanes)
