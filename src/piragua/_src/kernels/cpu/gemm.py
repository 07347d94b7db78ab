"""Matrix products. A convolution is one too, whose left rows come from another source.

Rows are cut into blocks that stay in the cache, blocks into tiles whose sums stay in registers, and
columns into panels as wide as a tile. A finished tile goes through the epilogue while it is hot.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, spans, when
from piragua._src.codegen.language import Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, bfloat16, float32, int16, int32
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import low_precision, packing, tiles
from piragua._src.kernels.cpu.packing import Packed, PackedCodes, Unpacked
from piragua._src.kernels.cpu.sources import Matrices, RowSource
from piragua._src.kernels.cpu.tiles import Prefetcher, Tile
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate

_TALL, _SHORT = 264, 96  # rows in a block, where the panels do not stay in the cache, and do
_MIN_ACCUMULATORS = 8  # it takes this many to keep the multipliers busy
_MAX_PACKED_BYTES = 256 << 20  # bytes; packing more at once would double a large part of a model


class _Product(NamedTuple):
    left: RowSource
    right: Packed | PackedCodes | Unpacked
    offsets: View | None  # what the sums of each column start from
    epilogue: FusedExpression
    dtype: DType  # of the sums
    tile: Tile
    rows: Size  # in each batch
    depth: Size  # steps of the inner loop
    k_block: int  # that are done in one go
    is_streamed: bool  # whether the panels are too large to stay in the cache


class _RowBlocks(NamedTuple):
    in_batch: Size
    grain: int  # they start at multiples of this many rows
    max_rows: int
    parts: Size  # units of work in each


def gemm(
    schedule: Schedule, left: RowSource, right: View, batch_rank: int, epilogue: FusedExpression
) -> None:
    """Put the products with `right` [*batch, *depth, columns] through `epilogue`.

    The epilogue's axes are those of the batch, then any that make up the rows, then the columns.
    If `left` has a narrow dtype, `right` is a constant that is converted to match.
    """
    batch, columns = epilogue.shape[:batch_rank], right.shape[-1]
    rows, batches = sizes.product(epilogue.shape[batch_rank:-1]), sizes.product(batch)
    vectors = packing.packed_vectors(right, batch_rank, schedule.target.lanes(right.dtype))
    tile = tiles.choose_tile(schedule.target, right.dtype, rows, columns, vectors)
    right, offsets, dtype = low_precision.operand_for(left.dtype, right)
    depth = sizes.product(right.shape[batch_rank:-1]) // tiles.together(right.dtype)
    size = estimate(depth * columns) * dtype.itemsize
    is_streamed = size > schedule.target.cache_budget
    is_used_once = is_streamed or estimate(rows) <= _SHORT
    is_kept = right.is_constant() or right.base.storage in schedule.unchanging
    is_plain = not isinstance(left, Matrices) or left.view.rank == left.batch_rank + 2
    may_pack_late = is_plain and not left.grain and left.dtype not in low_precision.FEATURES
    codes = None
    if is_plain and right.is_widened:
        codes = packing.pack_codes(right, batch_rank, tile.width)
    operand: Packed | PackedCodes | Unpacked
    if codes is not None:
        operand = codes.broadcast_to(batch)
    elif may_pack_late and (size > _MAX_PACKED_BYTES if is_kept else is_used_once):
        operand = Unpacked(right.broadcast_to((*batch, *right.shape[batch_rank:])), batch_rank)
    else:
        if left.dtype in low_precision.FEATURES:
            panels = packing.pack_words(right, batch_rank, tile.width)
        else:
            panels = packing.pack(schedule, right, batch_rank, tile.width)
        operand = Packed(panels.broadcast_to((*batch, *panels.shape[batch_rank:])))
    k_block = schedule.target.cache_budget // 2 // (tile.width * dtype.itemsize)
    if not isinstance(operand, Packed) or not is_plain:
        k_block = k_block // 4 if is_plain else estimate(depth)
    epilogue = epilogue.as_rows()
    product = _Product(
        left, operand, offsets, epilogue, dtype, tile, rows, depth, k_block, is_streamed
    )
    blocks = _choose_blocks(schedule, product, batches)
    # Fetching a vector of the panels takes as long as using it for several rows.
    cycles = batches * (rows + 8) * ceil_divide(columns, tile.lanes) * depth // 2
    units = batches * blocks.in_batch * blocks.parts
    schedule.launch(
        _gemm, product, blocks, units=units, cycles=cycles + epilogue.cycles(tile.lanes)
    )


def _choose_blocks(schedule: Schedule, product: _Product, batches: Size) -> _RowBlocks:
    left, tile, rows, threads = product.left, product.tile, product.rows, schedule.threads
    budget, row_bytes = (
        schedule.target.cache_budget,
        max(estimate(product.depth), 1) * product.dtype.itemsize,  # a difference may come to 0
    )
    max_rows = _TALL if product.is_streamed else min(_SHORT, budget // 4 // row_bytes)
    if left.grain:
        max_rows = min(max_rows, budget // row_bytes)
    grain = math.lcm(tile.rows, left.grain or 1)
    max_grains = max(max_rows // grain, 1 + (grain < 12))
    count = ceil_divide(ceil_divide(rows, grain), max_grains)
    panels = ceil_divide(product.epilogue.shape[-1], tile.width)
    if left.grain and product.is_streamed and estimate(panels) >= 2 * threads:
        parts = 1 + sizes.minimum(batches * count % threads, 1) * (
            threads - 1
        )  # each reads a share
    elif left.grain:  # threads that share a block would each compute it
        is_plenty = sizes.minimum(rows // (max(24, grain) * threads), 1)
        count += is_plenty * (-count % threads)
        parts = ceil_divide(threads, batches * count)
    elif not isinstance(product.right, Packed):  # and those that share a panel would each pack it
        is_plenty = sizes.minimum(batches * count * panels // (4 * threads), 1)
        parts = panels * (threads - is_plenty * (threads - 1))
    else:
        parts = panels * max_grains
    return _RowBlocks(count, grain, max_grains * grain, parts)


def _gemm(work: Work, product: _Product, blocks: _RowBlocks) -> None:
    _GemmWriter(work, product, blocks).generate()


class _GemmWriter:
    def __init__(self, work: Work, product: _Product, blocks: _RowBlocks) -> None:
        self.work, self.product, self.blocks, self.tile = work, product, blocks, product.tile
        self.read_left = product.left.reader(work, blocks.max_rows)
        self.read_right = product.right.reader(work, product.k_block, self.tile.width)
        self.sums = work.scratch(
            product.dtype, (blocks.max_rows + self.tile.rows) * self.tile.width
        )

    def generate(self) -> None:
        rows, height, (blocks, grain, _, parts) = self.product.rows, self.tile.rows, self.blocks
        panels = ceil_divide(self.product.epilogue.shape[-1], self.tile.width)
        for number, *part_range in spans(self.work.start, self.work.stop, parts):
            batch, block = number // blocks, number % blocks
            top, end = (ceil_divide(rows, grain) * n // blocks * grain for n in (block, block + 1))
            count = minimum(end, rows) - top
            with when(count > 0):
                left, in_panel = self.read_left(batch, top, count), ceil_divide(count, height)
                ahead = self.next_block(batch, top + count, count, in_panel * panels)
                first, last = (in_panel * panels * part // parts for part in part_range)
                for panel, start, stop in spans(first, last, in_panel):
                    span = start * height, minimum(stop * height, count)
                    self.panel(left, span, batch, top, panel, ahead)

    def next_block(self, batch: Index, top: Index, count: Index, steps: Index) -> Prefetcher:
        """Return the fetch of the memory that the block from `top` on will read or write."""
        left, epilogue, rows = self.product.left, self.product.epilogue, self.product.rows
        edges = [
            [*left.prefetch_addresses(batch, n), *epilogue.prefetch_addresses(batch * rows + n)]
            for n in (top, top + count)
        ]
        ranges = [] if self.product.is_streamed else list(zip(*edges, strict=True))
        return Prefetcher(ranges, steps, language.current().target.cache_budget)

    def panel(
        self,
        left: View,
        span: tuple[Index, Index],
        batch: Index,
        first_row: Index,
        panel: Index,
        ahead: Prefetcher,
    ) -> None:
        """Generate the products of the rows of `left` in `span` and one panel."""
        product, tile, together = self.product, self.tile, tiles.together(left.dtype)
        goes = ceil_divide(product.depth, product.k_block)
        steps = ceil_divide(product.depth, goes)
        for k in loop(0, product.depth, steps):
            count = minimum(steps, product.depth - k)
            a = left if left.rank > 2 else left.sliced(1, k * together, count * together)
            b = self.read_right(batch, panel, k, count)
            for top in loop(*span, tile.rows):
                height = minimum(tile.rows, span[1] - top)
                sums = self.sums + (0 if is_exactly(goes, 1) else top * tile.width)
                turn = (top - span[0]) // tile.rows, ceil_divide(span[1] - span[0], tile.rows)
                fetches = product.is_streamed and isinstance(product.right, Packed)
                share = tiles.next_panel(b, *turn) if fetches else None
                ahead.step()
                self.multiply(a.sliced(0, top, height), height, b, sums, k > 0, share)
                with when(k + count == product.depth):
                    self.finish(sums, batch * product.rows + first_row + top, height, panel)

    def multiply(
        self, a: View, height: Index, b: View, sums: Pointer, adds: Index, ahead: View | None
    ) -> None:
        """Generate one tile, of the first `height` rows of `a`."""
        tile = self.tile
        short = tile._replace(rows=min(ceil_divide(_MIN_ACCUMULATORS, tile.vectors), tile.rows))
        is_even = is_exactly(self.product.rows % tile.rows, 0)
        for is_whole in branches(is_even or height == tile.rows):
            if is_whole:
                tiles.multiply(a, b, sums, tile, adds, ahead)
                continue
            for top in loop(0, height, short.rows):
                rest = a.sliced(0, top, height - top)
                tiles.multiply(rest, b, sums + top * tile.width, short, adds, ahead, is_short=True)

    def finish(self, sums: Pointer, first_row: Index, height: Index, panel: Index) -> None:
        """Generate the epilogue for some rows of sums."""
        epilogue, offsets, tile = self.product.epilogue, self.product.offsets, self.tile
        for number, row in epilogue.rows(first_row, first_row + height):
            for offset, lanes in tiles.panel_vectors(epilogue.shape[-1], panel, tile):
                column = panel * tile.width + offset
                total = (sums + ((number - first_row) * tile.width + offset)).load(
                    Lanes.full(tile.lanes)
                )
                if offsets is not None:
                    total = (total + offsets.at(column).load(lanes)).astype(float32)
                if self.product.left.dtype is int32:
                    total = total.astype(bfloat16)
                row.store(column, lanes, total)


def matmul(schedule: Schedule, left: View, right: View, epilogue: FusedExpression) -> None:
    """Put `left @ right` through `epilogue`. Axes before the last two broadcast."""
    batch = epilogue.shape[:-2]
    if left.dtype is bfloat16:
        if low_precision.FEATURES[int16] not in schedule.target.extras:
            raise NotImplementedError("a product of bfloat16s")
        sizes.require_equal(left.shape[-1], right.shape[-2])
        left = low_precision.paired(schedule, left)
        right = low_precision.paired(schedule, right.moved(-2, -1)).moved(-1, -2)
    if all(length == 1 for length in right.shape[:-2]):
        flat = left.reshaped((sizes.product(left.shape[:-1]), left.shape[-1]))
        if flat is not None:  # every batch is just more rows
            gemm(schedule, Matrices(flat, 0), right.part(*[0] * (right.rank - 2)), 0, epilogue)
            return
    left = left.broadcast_to((*batch, *left.shape[-2:]))
    gemm(schedule, Matrices(left, len(batch)), right.with_rank(left.rank), len(batch), epilogue)
