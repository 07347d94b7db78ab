"""The kernel that reads elements through index tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, vectors, when
from piragua._src.codegen.language import Expr, Index, as_expr, constant, minimum, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import int64
from piragua._src.kernels.cpu.units import piece_count, row_pieces
from piragua._src.kernels.expression import ExpressionRow, FusedExpression, KernelExpression, Load
from piragua._src.kernels.indexed import Indexed, KernelIndexed, Lookup
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef

AHEAD = 8  # rows between a prefetch and its use
_PREFETCHED_LINES = 8


class IndexedRow:
    """One row of an `Indexed`, in a generator. A bad index sets `fault`, and is taken for 0."""

    def __init__(self, whole: KernelIndexed, row: Sequence[Index], fault: MemRef) -> None:
        self._fault, self._stride = fault, whole.view.strides[-1]
        self._varying: list[tuple[Lookup[Pointer, Index], Pointer]] = []
        self.offset: Index = 0  # of the indices that hold for the whole row
        for lookup in whole.lookups:
            indices = lookup.index.at(*row)
            if is_exactly(lookup.index.strides[-1], 0):
                self.offset += self._checked(indices.load(), lookup) * lookup.stride
            else:
                self._varying.append((lookup, indices))
        self.start = whole.view.at(*row) + self.offset

    def _checked(self, index: Expr, lookup: Lookup[Pointer, Index]) -> Expr:
        index = index.astype(int64)
        if lookup.wraps:
            index = where(index < 0, index + lookup.length, index)
        is_outside = ~language.is_position(index, lookup.length)
        checked = Local(index)
        with when(language.any_lane(is_outside) if index.lanes > 1 else is_outside):
            self._fault.base.release(1)
            checked.value = 0
        return checked.value

    def offsets(self, column: Index, lanes: Lanes = SCALAR) -> Index:
        """Generate the offsets from `start` that the indices at some columns stand for."""
        total: Index = 0
        for lookup, indices in self._varying:
            step = lookup.index.strides[-1]
            index = self._checked((indices + column * step).load(lanes, step), lookup)
            total += index if is_exactly(lookup.stride, 1) else index * lookup.stride
        return total

    def at(self, column: Index, offset: Index) -> Pointer:
        """Generate the address of an element, from what `offsets` gave."""
        return self.start + column * self._stride + offset

    def load(self, column: Index, lanes: Lanes = SCALAR) -> Expr:
        """Generate the elements at some columns."""
        first = self.at(column, 0)
        if not self._varying:
            if is_exactly(self._stride, 0):
                return first.load().repeated(lanes.width)
            return first.load(lanes, self._stride)
        offsets = as_expr(self.offsets(column, lanes), int64, lanes.width)
        if lanes.width == 1:
            return first.gather(offsets)
        offsets += lanes.offsets(self._stride)
        if not is_exactly(lanes.count, lanes.width):
            return first.gather(offsets)
        # Windows and borders are mostly runs of neighbours, which one load fetches.
        found, start = Local(constant(0, first.dtype, lanes.width)), offsets.lane(0)
        for is_scattered in branches(language.any_lane(offsets != start + lanes.offsets(1))):
            found.value = first.gather(offsets) if is_scattered else (first + start).load(lanes)
        return found.value


def prefetch(start: Pointer, count: Index) -> None:
    """Generate requests for the first lines of `count` elements. The hardware does the rest."""
    step = 64 // start.dtype.itemsize
    for offset in loop(0, minimum(count, _PREFETCHED_LINES * step), step):
        (start + offset).prefetch(1)


def _prefetch_row(table: KernelIndexed, row: Sequence[Index], shape: Sequence[Index]) -> None:
    """Generate requests for a later row. Its indices need no check for that."""
    if not (table.has_whole_rows() and table.view.has_dense_rows()) or is_exactly(shape[-2], 1):
        return
    later = [*row[:-1], minimum(row[-1] + AHEAD, shape[-2] - 1)]
    start = table.view.at(*later)
    for lookup in table.lookups:
        start += lookup.index.at(*later).load().astype(int64) * lookup.stride
    prefetch(start, shape[-1])


def gather(schedule: Schedule, table: Indexed, epilogue: FusedExpression) -> None:
    """Put the elements of `table` through `epilogue`."""
    count = len(epilogue.nodes)
    loads = map(Load, table.views())  # so that axes are merged only if they all allow it
    merged = dataclasses.replace(epilogue, nodes=(*epilogue.nodes, *loads)).as_rows(0)
    epilogue = dataclasses.replace(merged, nodes=merged.nodes[:count])
    table = table.with_views([node.view for node in merged.nodes[count:] if type(node) is Load])
    rows, columns = sizes.product(epilogue.shape[:-1]), epilogue.shape[-1]
    cycles = epilogue.cycles(schedule.target.lanes(table.view.dtype))
    cycles += 10 * rows + (0 if table.has_whole_rows() else 2 * rows * columns)
    units = piece_count(epilogue.shape)
    schedule.launch(_gather, table, epilogue, schedule.fault, units=units, cycles=cycles)


def _gather(work: Work, table: KernelIndexed, epilogue: KernelExpression, fault: MemRef) -> None:
    width = language.current().target.lanes(table.view.dtype)
    for index, left, count in row_pieces(work, epilogue.shape):
        source, row = IndexedRow(table, index, fault), ExpressionRow(epilogue, index, {})
        _prefetch_row(table, index, epilogue.shape)
        for column, lanes in vectors(count, width, epilogue.shape[-1] % width):
            row.store(left + column, lanes, source.load(left + column, lanes))
