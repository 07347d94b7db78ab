"""Matrix products. A convolution is one too, whose left rows come from another source.

Rows are cut into blocks that stay in the cache, blocks into tiles whose sums stay in registers, and
columns into panels as wide as a tile. A finished tile goes through the formula while it is hot.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from piragua._src.codegen.flow import branches, loop, spans, unravel, vectors, when
from piragua._src.codegen.language import Index, constant, fma, minimum
from piragua._src.codegen.memory import Lanes, Pointer, Variable, is_exactly
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import packing
from piragua._src.kernels.formula import Formula
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate


class Source(Protocol):
    """Gives the left operand, a block of rows at a time. It is a tuple, like all arguments."""

    @property
    def is_computed(self) -> bool:
        """Whether a block takes work and scratch memory, or is in memory already."""

    def reader(self, work: Work, most_rows: int) -> Callable[[Index, Index, Index], View]:
        """Return a function from (batch, first row, row count) to a view of those rows."""


class Matrices(NamedTuple):
    """A left operand [*batch, rows, depth] in memory."""

    view: View

    @property
    def is_computed(self) -> bool:
        """It is not."""
        return False

    def reader(self, work: Work, most_rows: int) -> Callable[[Index, Index, Index], View]:
        """See `Source`."""

        def read(batch: Index, first: Index, count: Index) -> View:
            return self.view.part(*unravel(batch, self.view.shape[:-2])).sliced(0, first, count)

        return read


class Tile(NamedTuple):
    """The sums that the inner loop keeps in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.vectors * self.lanes


def choose_tile(target: Target, dtype: DType, columns: Size) -> Tile:
    """Return the tile that wastes least on padding and on loads."""
    lanes = target.lanes(dtype)
    needed = ceil_divide(estimate(columns), lanes)
    spare = 2 if target.name == "sse2" else 1  # for the left element, and a product without FMA

    def cost(tile: Tile) -> float:
        loads = (tile.rows + tile.vectors) / (tile.rows * tile.vectors)
        return ceil_divide(needed, tile.vectors) * tile.vectors * (1 + loads / 4)

    heights = {n: min((target.registers - spare - n) // n, 24 // n, 12) for n in range(1, 5)}
    return min((Tile(rows, n, lanes) for n, rows in heights.items()), key=cost)


class _Blocking(NamedTuple):
    rows: Size
    blocks: Size  # in each batch
    most_rows: int  # in a block
    parts: Size  # units of work in a block
    depth_step: int
    prefetches: bool


def gemm(schedule: Schedule, left: Source, right: View, batch_rank: int, formula: Formula) -> None:
    """Put the products with `right` [*batch, *depth, columns] through `formula`.

    The formula's axes are those of the batch, then any that make up the rows, then the columns.
    """
    tile = choose_tile(schedule.target, right.dtype, right.shape[-1])
    batch = formula.shape[:batch_rank]
    panels = packing.pack(schedule, right, batch_rank, tile.width)
    panels = panels.broadcast_to((*batch, *panels.shape[batch_rank:]))
    rows, batches = sizes.product(formula.shape[batch_rank:-1]), sizes.product(batch)
    blocking = _choose_blocking(schedule, left, panels, tile, rows, batches)
    formula = formula.as_rows()
    steps = batches * rows * panels.shape[-3] * panels.shape[-2] * tile.vectors
    cycles = steps // 2 + formula.cycles(tile.lanes)
    units = batches * blocking.blocks * blocking.parts
    schedule.launch(_gemm, left, panels, formula, tile, blocking, units=units, cycles=cycles)


def _choose_blocking(
    schedule: Schedule, left: Source, panels: View, tile: Tile, rows: Size, batches: Size
) -> _Blocking:
    count, depth = panels.shape[-3:-1]
    itemsize, budget = panels.dtype.itemsize, min(schedule.target.level2_bytes, 1 << 20) // 2
    row_bytes = estimate(depth) * itemsize
    is_streamed = estimate(count) * tile.width * row_bytes > budget
    # Each block reads all the panels, so blocks are tall if those do not stay in the cache.
    most_rows = 264 if is_streamed else 96
    if left.is_computed or not is_streamed:
        most_rows = min(most_rows, (budget if is_streamed else budget // 4) // row_bytes)
    most_tiles = max(most_rows // tile.rows, 2)
    tiles = ceil_divide(rows, tile.rows)
    blocks, parts = ceil_divide(tiles, most_tiles), count * most_tiles
    if left.is_computed:  # threads that share a block would each compute it
        is_plenty = sizes.minimum(tiles // (4 * schedule.threads), 1)
        blocks += is_plenty * (-blocks % schedule.threads)
        parts = ceil_divide(schedule.threads, batches * blocks)
    depth_step = budget // 2 // (tile.width * itemsize)
    return _Blocking(rows, blocks, most_tiles * tile.rows, parts, depth_step, is_streamed)


def _gemm(
    work: Work, left: Source, panels: View, formula: Formula, tile: Tile, blocking: _Blocking
) -> None:
    rows, blocks, parts = blocking.rows, blocking.blocks, blocking.parts
    read = left.reader(work, blocking.most_rows)
    sums = work.scratch(panels.dtype, blocking.most_rows * tile.width)
    all_tiles = ceil_divide(rows, tile.rows)
    for number, first_part, last_part in spans(work.start, work.stop, parts):
        batch, block = number // blocks, number % blocks
        top, bottom = (all_tiles * edge // blocks * tile.rows for edge in (block, block + 1))
        count = minimum(bottom, rows) - top
        a, b = read(batch, top, count), panels.part(*unravel(batch, panels.shape[:-3]))
        tiles = (bottom - top) // tile.rows
        first, last = (tiles * b.shape[0] * edge // parts for edge in (first_part, last_part))
        for panel, first_tile, last_tile in spans(first, last, tiles):
            span = first_tile * tile.rows, minimum(last_tile * tile.rows, count)
            finish = _finisher(formula, batch * rows + top, panel, tile)
            _panel(a, b.part(panel), span, tile, blocking, sums, finish)


def _panel(
    a: View,
    b: View,
    span: tuple[Index, Index],
    tile: Tile,
    blocking: _Blocking,
    scratch: Pointer,
    finish: Callable[[Pointer, Index, Index], None],
) -> None:
    """Generate the products of the rows of `a` in `span` and the panel `b`."""
    depth = b.shape[0]
    steps = ceil_divide(depth, blocking.depth_step)
    step = ceil_divide(depth, steps)
    for k in loop(0, depth, step):
        count = minimum(step, depth - k)
        part = b.sliced(0, k, count)
        for top in loop(*span, tile.rows):
            height = minimum(tile.rows, span[1] - top)
            sums = scratch if is_exactly(steps, 1) else scratch + top * tile.width
            # Each of the first tiles fetches a share of the panel that comes next.
            share = minimum((top - span[0]) // tile.rows, _lines(tile, b.dtype) - 1)
            ahead = part.at(count) + share * count * (64 // b.dtype.itemsize)
            for is_whole in branches(height == tile.rows):
                for row in [0] if is_whole else loop(0, height):
                    corner = View(
                        a.at(top + row, k), (tile.rows if is_whole else 1, count), a.strides
                    )
                    target = sums + row * tile.width
                    multiply(
                        corner, part, target, tile, k > 0, ahead if blocking.prefetches else None
                    )
            with when(k + count == depth):
                finish(sums, top, height)


def _lines(tile: Tile, dtype: DType) -> int:
    return ceil_divide(tile.width * dtype.itemsize, 64)


def multiply(
    a: View, b: View, sums: Pointer, tile: Tile, adds: Any = False, ahead: Pointer | None = None
) -> None:
    """Generate the inner loop: write `a @ b` to `sums`, or add it if `adds` holds."""
    lanes, rows = Lanes.full(tile.lanes), range(a.shape[0])
    columns = range(0, tile.width, tile.lanes)
    zero = constant(0, b.dtype, tile.lanes)
    totals = {(row, column): Variable(zero) for row in rows for column in columns}
    for k in loop(0, b.shape[0]):
        right = {column: (b.at(k) + column).load(lanes) for column in columns}
        for row in rows:
            element = (a.at(0, k) + row * a.strides[0]).load()
            for column in columns:
                totals[row, column].value = fma(element, right[column], totals[row, column].value)
        if ahead is not None:
            (ahead + k * (64 // b.dtype.itemsize)).prefetch(level=2)
    for is_added in branches(adds):
        for (row, column), total in totals.items():
            place = sums + (row * tile.width + column)
            place.store(total.value + place.load(lanes) if is_added else total.value, lanes)


def _finisher(
    formula: Formula, first_row: Index, panel: Index, tile: Tile
) -> Callable[[Pointer, Index, Index], None]:
    """Return a function that puts some rows of sums through the formula."""
    columns, left = formula.shape[-1], panel * tile.width
    if is_exactly(columns % tile.width, 0):
        count: Index = tile.width
    else:
        is_single = is_exactly(columns // tile.width, 0)
        count = columns if is_single else minimum(columns - left, tile.width)

    def finish(sums: Pointer, top: Index, height: Index) -> None:
        start = first_row + top
        for number, row in formula.rows(start, start + height):
            for column, lanes in vectors(count, tile.lanes, columns % tile.lanes):
                place = sums + ((number - start) * tile.width + column)
                row.store(left + column, lanes, place.load(Lanes.full(tile.lanes)))

    return finish


def matmul(schedule: Schedule, left: View, right: View, formula: Formula) -> None:
    """Put `left @ right` through `formula`. Axes before the last two broadcast."""
    batch = formula.shape[:-2]
    if all(length == 1 for length in right.shape[:-2]):
        flat = left.reshaped((sizes.product(left.shape[:-1]), left.shape[-1]))
        if flat is not None:  # every batch is just more rows
            gemm(schedule, Matrices(flat), right.part(*[0] * (right.rank - 2)), 0, formula)
            return
    left = left.broadcast_to((*batch, *left.shape[-2:]))
    right = right.broadcast_to((1,) * (len(batch) + 2 - right.rank) + right.shape)
    gemm(schedule, Matrices(left), right, len(batch), formula)
