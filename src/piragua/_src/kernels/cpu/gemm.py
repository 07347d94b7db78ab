"""Matrix products. A convolution is one too, whose left rows come from another source.

Rows are cut into blocks that stay in the cache, blocks into tiles whose sums stay in registers, and
columns into panels as wide as a tile. A finished tile goes through the formula while it is hot.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, spans, unravel, when
from piragua._src.codegen.language import Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import packing
from piragua._src.kernels.cpu.sources import Matrices, Source
from piragua._src.kernels.cpu.tiles import (
    Ahead,
    Tile,
    choose_tile,
    multiply,
    next_panel,
    panel_vectors,
)
from piragua._src.kernels.formula import Formula
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate


class _Blocking(NamedTuple):
    rows: Size
    blocks: Size  # in each batch
    grain: int  # blocks start at multiples of this many rows
    most_rows: int  # in a block
    parts: Size  # units of work in a block
    depth_step: int
    is_streamed: bool  # whether the panels are too large to stay in the cache


def gemm(schedule: Schedule, left: Source, right: View, batch_rank: int, formula: Formula) -> None:
    """Put the products with `right` [*batch, *depth, columns] through `formula`.

    The formula's axes are those of the batch, then any that make up the rows, then the columns.
    """
    batch = formula.shape[:batch_rank]
    rows, batches = sizes.product(formula.shape[batch_rank:-1]), sizes.product(batch)
    tile = choose_tile(schedule.target, right.dtype, rows, right.shape[-1])
    panels = packing.pack(schedule, right, batch_rank, tile.width)
    panels = panels.broadcast_to((*batch, *panels.shape[batch_rank:]))
    blocking = _choose_blocking(schedule, left, panels, tile, rows, batches)
    formula = formula.as_rows()
    # Fetching a vector of the panels takes as long as using it for several rows.
    steps = batches * (rows + 8) * panels.shape[-3] * panels.shape[-2] * tile.vectors
    cycles = steps // 2 + formula.cycles(tile.lanes)
    units = batches * blocking.blocks * blocking.parts
    schedule.launch(_gemm, left, panels, formula, tile, blocking, units=units, cycles=cycles)


def _choose_blocking(
    schedule: Schedule, left: Source, panels: View, tile: Tile, rows: Size, batches: Size
) -> _Blocking:
    count, depth = panels.shape[-3:-1]
    itemsize, budget = panels.dtype.itemsize, schedule.target.cache_budget
    row_bytes = estimate(depth) * itemsize
    is_streamed = estimate(count) * tile.width * row_bytes > budget
    # Each block reads all the panels, so blocks are tall if those do not stay in the cache.
    most_rows = 264 if is_streamed else 96
    if left.grain or not is_streamed:
        most_rows = min(most_rows, (budget if is_streamed else budget // 4) // row_bytes)
    grain = math.lcm(tile.rows, left.grain or 1)
    most_grains = max(most_rows // grain, 1 + (grain < 12))
    grains = ceil_divide(rows, grain)
    blocks, parts = ceil_divide(grains, most_grains), count * most_grains
    if left.grain:  # threads that share a block would each compute it
        is_plenty = sizes.minimum(rows // (max(24, grain) * schedule.threads), 1)
        blocks += is_plenty * (-blocks % schedule.threads)
        parts = ceil_divide(schedule.threads, batches * blocks)
    is_one_axis = not isinstance(left, Matrices) or left.view.rank == left.batch_rank + 2
    depth_step = budget // 2 // (tile.width * itemsize) if is_one_axis else estimate(depth)
    return _Blocking(rows, blocks, grain, most_grains * grain, parts, depth_step, is_streamed)


def _gemm(
    work: Work, left: Source, panels: View, formula: Formula, tile: Tile, blocking: _Blocking
) -> None:
    rows, blocks, grain, most_rows, parts = blocking[:5]
    read = left.reader(work, most_rows)
    sums = work.scratch(panels.dtype, most_rows * tile.width)
    for number, first_part, last_part in spans(work.start, work.stop, parts):
        batch, block = number // blocks, number % blocks
        top, bottom = (ceil_divide(rows, grain) * n // blocks * grain for n in (block, block + 1))
        count = minimum(bottom, rows) - top
        with when(count > 0):
            a, b = read(batch, top, count), panels.part(*unravel(batch, panels.shape[:-3]))
            tiles = ceil_divide(count, tile.rows)
            first, last = (tiles * b.shape[0] * n // parts for n in (first_part, last_part))
            ranges = (
                []
                if blocking.is_streamed
                else _next_block(left, formula, batch, rows, top + count, count)
            )
            ahead = Ahead(ranges, tiles * b.shape[0], language.current().target.cache_budget)
            for panel, first_tile, last_tile in spans(first, last, tiles):
                span = first_tile * tile.rows, minimum(last_tile * tile.rows, count)
                finish = _finisher(formula, batch * rows + top, panel, tile)
                _panel(
                    a, b.part(panel), span, bool(left.grain), tile, blocking, sums, ahead, finish
                )


def _next_block(
    left: Source, formula: Formula, batch: Index, rows: Index, top: Index, count: Index
) -> list[tuple[Pointer, Pointer]]:
    """Return the memory that the block from `top` on will read or write."""
    edges = (
        [*left.frontiers(batch, n), *formula.frontiers(batch * rows + n)]
        for n in (top, top + count)
    )
    return list(zip(*edges, strict=True))


def _panel(
    a: View,
    b: View,
    span: tuple[Index, Index],
    has_spare_rows: bool,
    tile: Tile,
    blocking: _Blocking,
    scratch: Pointer,
    block_ahead: Ahead,
    finish: Callable[[Pointer, Index, Index], None],
) -> None:
    """Generate the products of the rows of `a` in `span` and the panel `b`."""
    depth = b.shape[0]
    steps = ceil_divide(depth, blocking.depth_step)
    step = ceil_divide(depth, steps)
    is_even = has_spare_rows or is_exactly(blocking.rows % tile.rows, 0)
    for k in loop(0, depth, step):
        count = minimum(step, depth - k)
        left, right = a if a.rank > 2 else a.sliced(1, k, count), b.sliced(0, k, count)
        for top in loop(*span, tile.rows):
            height = minimum(tile.rows, span[1] - top)
            sums = scratch if is_exactly(steps, 1) else scratch + top * tile.width
            turn = (top - span[0]) // tile.rows, ceil_divide(span[1] - span[0], tile.rows)
            ahead = next_panel(right, *turn) if blocking.is_streamed else None
            block_ahead.step()
            # A short last tile moves up over the one before it. If it cannot, its rows go singly.
            is_tile = is_even or (height == tile.rows) | ((top > 0) & (3 * height > tile.rows))
            shift = 0 if is_even else (tile.rows - height) * is_tile
            for at_once in branches(is_tile):
                for row in [0] if at_once else loop(0, height):
                    rows = left.sliced(0, top - shift + row, tile.rows if at_once else 1)
                    multiply(rows, right, sums + row * tile.width, tile, k > 0, ahead)
            with when(k + count == depth):
                finish(sums + shift * tile.width, top, height)


def _finisher(
    formula: Formula, first_row: Index, panel: Index, tile: Tile
) -> Callable[[Pointer, Index, Index], None]:
    """Return a function that puts some rows of sums through the formula."""

    def finish(sums: Pointer, top: Index, height: Index) -> None:
        start = first_row + top
        for number, row in formula.rows(start, start + height):
            for offset, lanes in panel_vectors(formula.shape[-1], panel, tile):
                place = sums + ((number - start) * tile.width + offset)
                row.store(panel * tile.width + offset, lanes, place.load(Lanes.full(tile.lanes)))

    return finish


def matmul(schedule: Schedule, left: View, right: View, formula: Formula) -> None:
    """Put `left @ right` through `formula`. Axes before the last two broadcast."""
    batch = formula.shape[:-2]
    if all(length == 1 for length in right.shape[:-2]):
        flat = left.reshaped((sizes.product(left.shape[:-1]), left.shape[-1]))
        if flat is not None:  # every batch is just more rows
            gemm(schedule, Matrices(flat, 0), right.part(*[0] * (right.rank - 2)), 0, formula)
            return
    left = left.broadcast_to((*batch, *left.shape[-2:]))
    gemm(schedule, Matrices(left, len(batch)), right.with_rank(left.rank), len(batch), formula)
