"""The inner loop of every matmul, and the shape of the tile that it keeps in registers."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from piragua._src.codegen.flow import branches, call_address, loop, nested, vectors
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    constant,
    known,
    minimum,
    product,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, is_exactly
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, uint8
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import low_precision
from piragua._src.kernels.schedule import Subroutine
from piragua._src.kernels.views import MemRef, estimate

_MIN_ACCUMULATORS = 8  # it takes this many to keep the multipliers busy
LINE = 64  # bytes in a cache line
MAX_VECTORS = 5  # in a row of a tile
# A shared tile adds up its rows' addresses, and those additions take the multipliers' ports.
_SHARED_UNROLLING = 4


class Tile(NamedTuple):
    """Rows by vectors of accumulators."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.vectors * self.lanes


def choose_tile(
    target: Target, dtype: DType, rows: Size, columns: Size, vectors: int | None = None
) -> Tile:
    """Return the tile that wastes least on padding, on loads and on waiting for its accumulators.

    `vectors` fixes its width, for a weight that has been packed for another use.
    """
    lanes = target.lanes(dtype)
    height, needed = estimate(rows), ceil_divide(estimate(columns), lanes)
    if not isinstance(rows, int):
        height = max(height, 12)
    spare = 2 if target.name == "sse2" else 1  # for the left element, and a product without FMA

    def cost(tile: Tile) -> float:
        count = ceil_divide(needed, tile.vectors) * ceil_divide(height, tile.rows)
        return count * (max(tile.rows * tile.vectors, 9) + tile.rows / 5 + tile.vectors * 0.6)

    widths = [vectors] if vectors else range(1, MAX_VECTORS + 1)
    max_rows = {n: min((target.registers - spare - n) // n, 25 // n, 12) for n in widths}
    # A size that varies may be anything, so only a known one gets a lower tile.
    min_rows = max_rows if not isinstance(rows, int) else dict.fromkeys(max_rows, 1)
    heights = {n: range(max_rows[n], min_rows[n] - 1, -1) for n in widths}
    return min((Tile(m, n, lanes) for n in widths for m in heights[n]), key=cost)


def indicator(size: Size) -> Size:
    """Return 1 where a size is positive, and else 0. A plan cannot branch on an unknown size."""
    return sizes.minimum(size, 1)


def together(dtype: DType) -> int:
    """Return how many elements of a row one step of the inner loop takes."""
    return max(4 // dtype.itemsize, 1)


def padded_row(count: int, dtype: DType) -> int:
    """Return a stride for rows of `count` elements: an odd number of lines, to use every set."""
    return (ceil_divide(count * dtype.itemsize, LINE) | 1) * LINE // dtype.itemsize


def multiply(
    a: MemRef,
    b: MemRef,
    accumulators: Pointer,
    tile: Tile,
    adds: Condition = False,
    prefetch: MemRef | None = None,
    is_short: bool = False,
    unrolled: int = 1,
) -> None:
    """Generate `accumulators = a @ b`, or `+=` if `adds` holds. `a` is [rows, *K].

    If `a` `is_short` of rows, its last stands in for the rest.
    Each step also has its element of `prefetch` fetched into the cache.
    The addresses of the rows are computed once for `unrolled` steps.
    """
    lanes, rows = Lanes.full(tile.lanes), range(tile.rows)
    starts = [a.at(minimum(row, a.shape[0] - 1) if is_short else row) for row in rows]
    columns = range(0, tile.width, tile.lanes)
    zero = constant(0, accumulators.dtype, tile.lanes)
    totals = {(row, column): Local(zero) for row in rows for column in columns}
    *outer, inner = a.shape[1:]
    inner //= together(a.dtype)

    def steps(index: tuple[Index, ...], k: Index, count: int) -> None:
        first: Index = sum(i * product(a.shape[2 + n :]) for n, i in enumerate(index))
        offset = sum(map(operator.mul, (*index, k * together(a.dtype)), a.strides[1:]))
        lefts, rights = [start + offset for start in starts], b.at(first + k)
        for step in range(count):
            right = {n: (rights + step * b.strides[0] + n).load(lanes) for n in columns}
            for row, left in enumerate(lefts):
                place = left + step * together(a.dtype) * a.strides[-1]
                element = Pointer(place.name, b.dtype).load()
                for column in columns:
                    total = totals[row, column]
                    total.value = low_precision.accumulate(
                        a.dtype, total.value, element, right[column]
                    )
            if prefetch is not None:
                prefetch.at(k + step).prefetch(level=2)

    for index in nested([(0, length) for length in outer]):
        whole = inner - inner % unrolled if unrolled > 1 else 0
        for k in loop(0, whole, unrolled):
            steps(index, k, unrolled)
        for k in range(known(inner)) if outer and known(inner) <= 3 else loop(whole, inner):
            steps(index, k, 1)
    for is_added in branches(adds):
        for (row, column), total in totals.items():
            place = accumulators + (row * tile.width + column)
            value = total.value
            place.store(value + place.load(lanes) if is_added else value, lanes)


def multiply_part(
    a: MemRef, b: MemRef, c: Pointer, tile: Tile, adds: Condition, prefetch: MemRef | None
) -> None:
    """Generate what `multiply` does, for an `a` with fewer rows than the tile."""
    height, short = a.shape[0], _shortened(tile)
    for top in loop(0, height, short.rows):
        rest = a.sliced(0, top, height - top)
        multiply(rest, b, c + top * tile.width, short, adds, prefetch, is_short=True)


def multiply_rows(
    a: MemRef, b: MemRef, c: Pointer, tile: Tile, height: Index, prefetch: MemRef
) -> None:
    """Generate at least the first `height` rows of a whole tile, whose other rows exist too."""
    step = _shortened(tile).rows
    most = (tile.rows - 1) // step * step  # that shorter tiles do with less work
    for is_part in branches(most > 0 and height <= most):
        if is_part:
            multiply_part(a.sliced(0, 0, height), b, c, tile, False, prefetch)
        else:
            multiply(a, b, c, tile, prefetch=prefetch)


def _shortened(tile: Tile) -> Tile:
    return tile._replace(rows=min(ceil_divide(_MIN_ACCUMULATORS, tile.vectors), tile.rows))


def shared(tile: Tile, dtype: DType, prefetches: bool) -> Subroutine:
    """Return a tile of floats, whole or in part, for any K and any distance between rows.

    A tile is half of a matmul's code, so sharing it saves much of the time of a first compilation.
    """
    return Subroutine(_shared_tile, (tile, dtype, prefetches), arity=9)


def call_shared(
    address: Expr, a: MemRef, b: MemRef, c: Pointer, adds: Condition, prefetch: MemRef | None
) -> None:
    """Generate the call of a `shared` tile. The rows of `a` are dense, and `b` is a panel."""
    left = a.base.address, a.shape[0], a.shape[1], a.strides[0]
    fetched = (0, 0) if prefetch is None else (prefetch.base.address, prefetch.strides[0])
    call_address(address, *left, b.base.address, c.address, adds, *fetched)


def _shared_tile(tile: Tile, dtype: DType, prefetches: bool, *parameters: Expr) -> None:
    left, height, k_size, stride, right, accumulators, adds, fetched, fetched_stride = parameters
    a = MemRef(Pointer.at(left, dtype), (height, k_size), (stride, 1))
    b = MemRef(Pointer.at(right, dtype), (k_size, tile.width), (tile.width, 1))
    c = Pointer.at(accumulators, dtype)
    prefetch = MemRef(Pointer.at(fetched, dtype), (k_size,), (fetched_stride,))
    operands = a, b, c, tile, adds != 0, prefetch if prefetches else None
    for is_whole in branches(height == tile.rows):
        if is_whole:
            multiply(*operands, unrolled=_SHARED_UNROLLING)
        else:
            multiply_part(*operands)


def next_panel(b: MemRef, number: Index, count: Index) -> MemRef:
    """Return the share of the panel after `b` that tile `number` of `count` on `b` should fetch."""
    k_size, width = b.shape
    step = minimum(ceil_divide(width, count), LINE // b.dtype.itemsize)
    return MemRef(b.at(k_size) + number * k_size * step, (k_size,), (step,))


class Prefetcher:
    """Fetches memory that will be needed next, a share for each of `steps`, beside a matmul."""

    def __init__(
        self, ranges: Sequence[tuple[Pointer, Pointer]], steps: Index, max_bytes: int
    ) -> None:
        self._streams = []
        for start, stop in ranges:
            size = stop.address - start.address
            lines = where((size > 0) & (size <= max_bytes), ceil_divide(size, LINE * steps), 0)
            self._streams.append((Local(start.address), lines))

    def step(self) -> None:
        """Generate the fetch of one share."""
        for position, lines in self._streams:
            start = Pointer.at(position.value, uint8)
            for offset in loop(0, lines * LINE, LINE):
                (start + offset).prefetch(level=2)
            position.value += lines * LINE


def panel_vectors(columns: Index, panel: Index, tile: Tile) -> Iterator[tuple[Index, Lanes]]:
    """Generate a loop over the vectors of a panel that hold some of `columns`."""
    if is_exactly(columns % tile.width, 0):
        count: Index = tile.width
    elif is_exactly(columns // tile.width, 0):
        count = columns
    else:
        count = minimum(columns - panel * tile.width, tile.width)
    return vectors(count, tile.lanes, columns % tile.lanes)
