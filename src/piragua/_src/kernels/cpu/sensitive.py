"""Kernels for the ops of `ops/detection/sensitive.py`.

A unit is one channel of one cell. It goes through all boxes, while its planes stay in the cache.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, unravel, vectors
from piragua._src.codegen.language import Expr, Index, across, clamp, constant, maximum
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import int64
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_CYCLES_A_CELL = 30


def _width(planes: MemRef) -> int:
    return language.current().target.lanes(planes.dtype)


def _pixels(
    planes: MemRef, bounds: tuple[MemRef, ...], box: Index, unit: list[Index]
) -> Iterator[tuple[Pointer, Lanes]]:
    """Generate a loop over the vectors of a cell's pixels."""

    def span(table: MemRef, cell: Index, length: Index) -> tuple[Expr, Expr]:
        start, end = (clamp(table.at(n, box, cell).load().astype(int64), 0, length) for n in (0, 1))
        return start, maximum(start, end)

    images, rows, columns = bounds
    plane = planes.part(clamp(images.at(box).load().astype(int64), 0, planes.shape[0] - 1), *unit)
    left, right = span(columns, unit[2], plane.shape[1])
    for row in loop(*span(rows, unit[1], plane.shape[0])):
        for offset, lanes in vectors(right - left, _width(planes)):
            yield plane.at(row, left + offset), lanes


def sums(schedule: Schedule, planes: View, bounds: tuple[View, ...], cells: View) -> None:
    """Write what `cell_sums` gives."""
    units, cycles = sizes.product(cells.shape[1:]), _CYCLES_A_CELL * sizes.product(cells.shape)
    planes = schedule.with_dense_rows(planes)
    schedule.launch(_cell_sums, planes, bounds, cells, units=units, cycles=cycles)


def _cell_sums(work: Work, planes: MemRef, bounds: tuple[MemRef, ...], cells: MemRef) -> None:
    for number in loop(work.start, work.stop):
        unit = unravel(number, cells.shape[1:])
        for box in loop(0, cells.shape[0]):
            total = Local(constant(0, planes.dtype, _width(planes)))
            for pixels, lanes in _pixels(planes, bounds, box, unit):
                total.value += pixels.load(lanes)
            cells.at(box, *unit).store(across(total.value, operator.add))


def spread(schedule: Schedule, cells: View, bounds: tuple[View, ...], planes: View) -> None:
    """Write what `spread_cells` gives to `planes`, whose rows are dense."""
    cycles = _CYCLES_A_CELL * sizes.product(cells.shape) + sizes.product(planes.shape) // 8
    units = sizes.product(cells.shape[1:])
    schedule.launch(_spread_cells, cells, bounds, planes, units=units, cycles=cycles)


def _spread_cells(work: Work, cells: MemRef, bounds: tuple[MemRef, ...], planes: MemRef) -> None:
    for number in loop(work.start, work.stop):
        unit = unravel(number, cells.shape[1:])
        for image, row in nested([(0, planes.shape[0]), (0, planes.shape[4])]):
            for column, lanes in vectors(planes.shape[5], _width(planes)):
                planes.at(image, *unit, row, column).store(0, lanes)
        for box in loop(0, cells.shape[0]):
            value = cells.at(box, *unit).load()
            for pixels, lanes in _pixels(planes, bounds, box, unit):
                pixels.store(pixels.load(lanes) + value, lanes)
