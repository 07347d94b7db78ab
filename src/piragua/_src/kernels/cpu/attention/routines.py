"""The matmul and the transpose of blocks. They are compiled once, for all kernels of attention."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from piragua._src.codegen.flow import branches, loop, when
from piragua._src.codegen.language import Condition, Expr, constant, fma, transposed
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core.dtypes import float32, int64
from piragua._src.kernels.cpu import tiles
from piragua._src.kernels.cpu.attention.prefetches import Prefetches
from piragua._src.kernels.cpu.tiles import Tile
from piragua._src.kernels.schedule import Subroutine
from piragua._src.kernels.views import MemRef

MAX_ROWS = 8  # of a tile, since each needs a register for its address
_STEPS = 4  # between two prefetches. Closer ones would hold up the loads of the operands.


@dataclasses.dataclass(frozen=True)
class Routines:
    """The code that all kernels of attention share, or in a generator its addresses."""

    product: Subroutine | Expr | None  # None for a kernel that multiplies on AMX
    transposition: Subroutine | Expr

    @classmethod
    def of(cls, tile: Tile) -> Routines:
        """Return those for a tile."""
        return cls(Subroutine(_product, (tile,), 10), Subroutine(_transposition, (tile.lanes,), 4))


def _product(tile: Tile, *parameters: Expr) -> None:
    left, rows, k_size, row_stride, k_stride, right, pitch, result, adds, listed = parameters
    a = MemRef(Pointer.at(left, float32), (rows, k_size), (row_stride, k_stride))
    c = Pointer.at(result, float32)
    with Prefetches(Pointer.at(listed, int64)).fetching() as fetch:
        for count in range(1, tile.vectors + 1):
            part = Tile(min(tile.rows * tile.vectors // count, MAX_ROWS), count, tile.lanes)
            b = MemRef(Pointer.at(right, float32), (k_size, part.width), (part.width, 1))
            with when(pitch == part.width):
                whole = rows - rows % part.rows
                for top in loop(0, whole, part.rows):
                    _tile(a.sliced(0, top, part.rows), b, c + top * pitch, part, adds != 0, fetch)
                rest = a.sliced(0, whole, rows - whole)
                tiles.multiply_part(rest, b, c + whole * pitch, part, adds != 0, None)


def _tile(
    a: MemRef, b: MemRef, c: Pointer, tile: Tile, adds: Condition, fetch: Callable[[], None]
) -> None:
    """Generate what `tiles.multiply` does, with a call of `fetch` every few steps."""
    lanes, k_size = Lanes.full(tile.lanes), a.shape[1]
    starts, columns = [a.at(row) for row in range(tile.rows)], range(0, tile.width, tile.lanes)
    zero, offset = constant(0, float32, tile.lanes), Local(0)
    totals = {(row, column): Local(zero) for row in range(tile.rows) for column in columns}

    def step(right: Pointer) -> None:
        vectors = {column: (right + column).load(lanes) for column in columns}
        elements = [start + offset.value for start in starts]
        for row, place in enumerate(elements):
            element = place.load()
            for column in columns:
                total = totals[row, column]
                total.value = fma(element, vectors[column], total.value)
        offset.value += a.strides[1]

    whole = k_size - k_size % _STEPS
    for first in loop(0, whole * tile.width, _STEPS * tile.width):
        fetch()
        for number in range(_STEPS):
            step(b.base + first + number * tile.width)
    for k in loop(whole, k_size):
        step(b.at(k))
    for is_added in branches(adds):
        for (row, column), total in totals.items():
            place = c + (row * tile.width + column)
            place.store(total.value + place.load(lanes) if is_added else total.value, lanes)


def _transposition(width: int, source: Expr, rows: Expr, columns: Expr, target: Expr) -> None:
    lanes = Lanes.full(width)
    for row in loop(0, rows, width):
        for column in loop(0, columns, width):
            start = Pointer.at(source, float32) + (row * columns + column)
            end = Pointer.at(target, float32) + (column * rows + row)
            square = transposed([(start + n * columns).load(lanes) for n in range(width)])
            for n, line in enumerate(square):
                (end + n * rows).store(line, lanes)
