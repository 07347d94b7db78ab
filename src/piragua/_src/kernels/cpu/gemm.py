"""Matmuls. A convolution is one too, whose left rows come from another source.

Rows are cut into blocks that stay in the cache, blocks into tiles whose accumulators stay in
registers, columns into panels as wide as a tile, and K into blocks that stay in the cache. A
finished tile goes through the epilogue while it is hot.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeAlias

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, spans, when
from piragua._src.codegen.language import Condition, Expr, Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, bfloat16, float32, int32
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.kernels.cpu import amx, low_precision, packing, tiles
from piragua._src.kernels.cpu.codes import PackedCodes, pack_codes
from piragua._src.kernels.cpu.grids import Grid
from piragua._src.kernels.cpu.packing import Packed, Unpacked
from piragua._src.kernels.cpu.sources import KernelRows, Matrices, RowSource
from piragua._src.kernels.cpu.tiles import Prefetcher, Tile, indicator
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule, Subroutine, Work
from piragua._src.kernels.views import Base, Length, MemRef, View, estimate

_TALL, _SHORT = 264, 96  # rows in a block, where the panels do not stay in the cache, and do
_MIN_BLOCK_ROWS = 12
_MIN_COLUMNS_TO_COPY = 64  # with so many, a copy of the left rows costs little beside the matmul
_MIN_STEPS_A_THREAD = 4  # with fewer, even shares count for more than the source's own grain
_MIN_SHARED_STEPS = 64  # of the inner loop; then a call takes under 4% of a whole tile's time
_MAX_SHARED_ROWS = 8  # of a tile; with a stride that is not known, each row needs a register
_MAX_PACKERS = 2  # threads that may each pack the same panel
MAX_PACKED_BYTES = 256 << 20  # packing more at once would double a large part of a model

_Right: TypeAlias = Packed[Base, Length] | PackedCodes[Base, Length] | Unpacked[Base, Length]


@dataclasses.dataclass(frozen=True)
class _Problem(Generic[Base, Length]):
    right: _Right[Base, Length]
    offsets: View[Base, Length] | None  # what the accumulators of each column start from
    epilogue: FusedExpression[Base, Length]
    dtype: DType  # of the accumulators
    tile: Tile
    rows: Length  # in each batch
    k_size: Length  # steps of the inner loop
    k_block: int  # the most that are done at a time
    is_streamed: bool  # whether the panels are too large to stay in the cache
    is_wide: bool  # whether they are that, although K is short


@dataclasses.dataclass(frozen=True)
class _RowBlocks(Generic[Length]):
    """Rows that are in memory. Any thread can read them, so a unit of work is a few tiles."""

    in_batch: Length
    max_rows: int
    parts: Length  # units of work in each
    units: Length


class _Share(NamedTuple):
    """A range of the `parts` into which the tiles of a block are cut, panel by panel."""

    batch: Index
    top: Index
    height: Index
    range: tuple[Index, Index]
    parts: Index


def gemm(
    schedule: Schedule, left: RowSource, right: View, batch_rank: int, epilogue: FusedExpression
) -> None:
    """Put the matmul with `right` [*batch, *K, columns] through `epilogue`.

    The epilogue's axes are those of the batch, then any that make up the rows, then the columns.
    If `left` is in low precision, `right` is a constant that is converted to match. Beside
    float32, a `right` that is no constant may be in 16 bits.
    """
    target = schedule.target
    batch, columns = epilogue.shape[:batch_rank], right.shape[-1]
    rows, batches = sizes.product(epilogue.shape[batch_rank:-1]), sizes.product(batch)
    vectors = packing.packed_vectors(right, batch_rank, target.lanes(right.dtype))
    shape = rows, sizes.product(right.shape[batch_rank:-1]), columns
    on_amx = amx.choose_tile(target, left.dtype, shape, vectors) if _is_dense(left) else None
    tile = on_amx or tiles.choose_tile(target, right.dtype, rows, columns, vectors)
    right, offsets, dtype = low_precision.operand_for(target, left.dtype, right)
    k_size = sizes.product(right.shape[batch_rank:-1]) // tiles.together(left.dtype)
    size = estimate(k_size * columns) * dtype.itemsize
    is_streamed = size > target.cache_budget
    if right.is_constant() or right.base.storage in schedule.unchanging:
        packs_late = size > MAX_PACKED_BYTES
    else:
        packs_late = is_streamed or estimate(rows) <= _SHORT  # a panel would be used only once
    operand = _right_operand(schedule, left, right, batch, tile.width, packs_late)
    k_block = target.cache_budget // 2 // (tile.width * dtype.itemsize)
    if not _has_flat_rows(left):
        k_block = estimate(k_size)
    elif not isinstance(operand, Packed):
        k_block //= 4
    if isinstance(operand, Unpacked) and _would_pack_often(schedule, operand, rows, tile):
        operand = _right_operand(schedule, left, right, batch, tile.width, packs_late=False)
    epilogue = epilogue.as_rows()
    traits = is_streamed, is_streamed and estimate(k_size) <= packing.SHORT_K
    problem = _Problem(operand, offsets, epilogue, dtype, tile, rows, k_size, k_block, *traits)
    blocks = _choose_blocks(schedule, left, problem, batches)
    # Fetching a vector of the panels takes as long as using it for several rows.
    cycles = batches * (rows + 8) * ceil_divide(columns, tile.lanes) * k_size // 2
    cycles += epilogue.cycles(tile.lanes)
    shared = _shared_tile(left, problem)
    schedule.launch(_gemm, left, problem, blocks, shared, units=blocks.units, cycles=cycles)


def _shared_tile(left: RowSource, problem: _Problem) -> Subroutine | None:
    """Return the code of a tile that all matmuls like this one share, if it has a use for that."""
    is_packed = isinstance(problem.right, Packed)
    if problem.tile.rows == amx.ROWS:
        return amx.shared(problem.tile, left.dtype, problem.is_streamed and is_packed)
    if not (_is_dense(left) and is_packed):
        return None
    if left.dtype is not problem.dtype or left.dtype in low_precision.CODED:
        return None
    if is_exactly(problem.rows % problem.tile.rows, 0) and not _shares_whole_tiles(problem):
        return None
    return tiles.shared(problem.tile, problem.dtype, prefetches=problem.is_streamed)


def _shares_whole_tiles(problem: _Problem[Base, Length]) -> bool:
    if problem.tile.rows == amx.ROWS:
        return True
    is_long = isinstance(problem.k_size, int) and problem.k_size >= _MIN_SHARED_STEPS
    return is_long and problem.tile.rows <= _MAX_SHARED_ROWS


def _is_dense(left: RowSource) -> bool:
    """Tell whether each row lies in one piece."""
    has_no_gaps = not isinstance(left, Matrices) or is_exactly(left.view.strides[-1], 1)
    return has_no_gaps and _has_flat_rows(left)


def _has_flat_rows(left: RowSource) -> bool:
    """Tell whether K is one axis of the left operand, which can then be cut into blocks."""
    return not isinstance(left, Matrices) or left.view.rank == left.batch_rank + 2


def _would_pack_often(schedule: Schedule, right: Unpacked, rows: Size, tile: Tile) -> bool:
    """Tell whether so many threads share each panel that they had better pack it beforehand."""
    batch, columns = right.matrices.shape[: right.batch_rank], right.matrices.shape[-1]
    panels = estimate(sizes.product(batch) * ceil_divide(columns, tile.width))
    sharers = min(schedule.threads // panels, estimate(rows) // tile.rows)
    size = estimate(sizes.product(right.matrices.shape)) * right.matrices.dtype.itemsize
    return sharers > _MAX_PACKERS and size <= MAX_PACKED_BYTES


def _right_operand(
    schedule: Schedule, left: RowSource, right: View, batch: Shape, width: int, packs_late: bool
) -> _Right:
    """Return the panels. With `packs_late`, the kernel packs each as it goes, if it can."""
    rank, is_flat = len(batch), _has_flat_rows(left)
    stored_width = schedule.target.lanes(float32) if right.rank == 2 else width
    codes = pack_codes(right, rank, stored_width) if is_flat and right.is_widened else None
    if codes is not None:
        return codes.broadcast_to(batch)
    if left.dtype in low_precision.CODED:
        panels = packing.pack_words(right, rank, width)
    elif packs_late and is_flat and not left.grain:
        return Unpacked(right.broadcast_to((*batch, *right.shape[rank:])), rank)
    else:
        panels = packing.pack(schedule, right, rank, width)
    return Packed(panels.broadcast_to((*batch, *panels.shape[rank:])))


def _choose_blocks(
    schedule: Schedule, left: RowSource, problem: _Problem, batches: Size
) -> _RowBlocks | Grid:
    tile, rows, threads = problem.tile, problem.rows, schedule.threads
    budget = schedule.target.cache_budget
    k_size = max(estimate(problem.k_size), 1)  # a difference may come to 0
    row_bytes = k_size * problem.dtype.itemsize
    max_rows = _TALL if problem.is_streamed else min(_SHORT, budget // 4 // row_bytes)
    columns = problem.epilogue.shape[-1]
    panels = ceil_divide(columns, tile.width)
    if left.grain:
        # Each block streams all of the panels, which for large ones costs more than a full cache.
        room = 2 * budget if row_bytes * estimate(columns) > 4 * budget else budget
        step = math.lcm(tile.rows, left.grain)
        max_rows = _whole_grains(min(max_rows, room // row_bytes), step)
        is_tall = estimate(batches * rows) >= _MIN_STEPS_A_THREAD * step * threads
        grain = step if is_tall else tile.rows
        grid = Grid(batches, rows, panels, grain, step, max_rows, left.cycles, tile.width)
        return grid.for_threads(threads)
    max_rows = _whole_grains(max_rows, tile.rows)
    count = ceil_divide(rows, max_rows)
    if isinstance(problem.right, Packed):
        parts = panels * (max_rows // tile.rows)
    else:  # threads that share a panel would each pack it
        cells = sizes.maximum(batches * count * panels, 1)
        has_some, has_plenty = indicator(cells // threads), indicator(cells // (4 * threads))
        # With a few for each thread, those at the ends of its range are cut to even the shares.
        threads_a_panel = sizes.maximum(threads // cells, 1) + (has_some - has_plenty) * (
            threads - 1
        )
        parts = panels * threads_a_panel
    return _RowBlocks(count, max_rows, parts, batches * count * parts)


def _whole_grains(rows: int, grain: int) -> int:
    return grain * max(rows // grain, 2 if grain < _MIN_BLOCK_ROWS else 1)


def _gemm(
    work: Work,
    left: KernelRows,
    problem: _Problem[Pointer, Index],
    blocks: _RowBlocks[Index] | Grid[Index],
    shared_tile: Expr | None,
) -> None:
    _GemmWriter(work, left, problem, blocks, shared_tile).generate()


class _GemmWriter:
    def __init__(
        self,
        work: Work,
        left: KernelRows,
        problem: _Problem[Pointer, Index],
        blocks: _RowBlocks[Index] | Grid[Index],
        shared_tile: Expr | None,
    ) -> None:
        self.shared_tile = shared_tile
        self.work, self.left, self.problem, self.blocks = work, left, problem, blocks
        self.tile = tile = problem.tile
        self.read_left = left.reader(work, blocks.max_rows)
        self.read_right = problem.right.reader(work, problem.k_block, tile.width)
        self.accumulators = work.scratch(problem.dtype, (blocks.max_rows + tile.rows) * tile.width)

    def generate(self) -> None:
        height = self.tile.rows
        panels = ceil_divide(self.problem.epilogue.shape[-1], self.tile.width)
        for batch, top, count, share, parts in self.shares(panels):
            left = self.read_left(batch, top, count)
            in_panel = ceil_divide(count, height)  # tiles
            prefetcher = self.next_block(batch, top + count, count, in_panel * panels)
            first, last = (in_panel * panels * part // parts for part in share)
            for panel, start, stop in spans(first, last, in_panel):
                span = start * height, minimum(stop * height, count)
                self.panel(left, span, batch, top, panel, prefetcher)

    def shares(self, panels: Index) -> Iterator[_Share]:
        """Generate a loop over the blocks of rows that this call has a share in."""
        if isinstance(self.blocks, Grid):
            yield from (_Share(*block, panels) for block in self.blocks.blocks(self.work))
            return
        rows, height = self.problem.rows, self.tile.rows
        in_batch = ceil_divide(rows, height)  # tiles
        blocks, parts = self.blocks.in_batch, self.blocks.parts
        for number, first, last in spans(self.work.start, self.work.stop, parts):
            batch, block = number // blocks, number % blocks
            top, end = (in_batch * n // blocks * height for n in (block, block + 1))
            count = minimum(end, rows) - top
            with when(count > 0):
                yield _Share(batch, top, count, (first, last), parts)

    def next_block(self, batch: Index, top: Index, count: Index, steps: Index) -> Prefetcher:
        """Return the prefetch of the memory that the block from `top` on will read or write."""

        def addresses(row: Index) -> list[Pointer]:
            read = self.left.prefetch_addresses(batch, row)
            return read + self.problem.epilogue.prefetch_addresses(batch * self.problem.rows + row)

        starts, stops = [addresses(row) for row in (top, top + count)]
        ranges = [] if self.problem.is_streamed else list(zip(starts, stops, strict=True))
        return Prefetcher(ranges, steps, language.current().target.cache_budget)

    def panel(
        self,
        left: MemRef,
        span: tuple[Index, Index],
        batch: Index,
        first_row: Index,
        panel: Index,
        prefetcher: Prefetcher,
    ) -> None:
        """Generate the matmul of the rows of `left` in `span` and one panel."""
        problem, tile, (start, stop) = self.problem, self.tile, span
        together = tiles.together(left.dtype)
        k_blocks = ceil_divide(problem.k_size, problem.k_block)
        k_block = ceil_divide(problem.k_size, k_blocks)
        prefetches_panels = problem.is_streamed and isinstance(problem.right, Packed)
        for k in loop(0, problem.k_size, k_block):
            count = minimum(k_block, problem.k_size - k)
            a = left if left.rank > 2 else left.sliced(1, k * together, count * together)
            b = self.read_right(batch, panel, k, count)
            for top in loop(start, stop, tile.rows):
                height = minimum(tile.rows, stop - top)
                c = self.accumulators + (0 if is_exactly(k_blocks, 1) else top * tile.width)
                turn = (top - start) // tile.rows, ceil_divide(stop - start, tile.rows)
                prefetch = tiles.next_panel(b, *turn) if prefetches_panels else None
                prefetcher.step()
                self.multiply(a.sliced(0, top, height), b, c, k > 0, prefetch)
                with when(k + count == problem.k_size):
                    self.finish(c, batch * problem.rows + first_row + top, height, panel)

    def multiply(
        self, a: MemRef, b: MemRef, c: Pointer, adds: Condition, prefetch: MemRef | None
    ) -> None:
        """Generate one tile, which `a` may have too few rows for."""
        tile, shared = self.tile, self.shared_tile
        if shared is not None and _shares_whole_tiles(self.problem):
            tiles.call_shared(shared, a, b, c, adds, prefetch)
            return
        is_even = is_exactly(self.problem.rows % tile.rows, 0)
        for is_whole in branches(is_even or a.shape[0] == tile.rows):
            if is_whole:
                tiles.multiply(a, b, c, tile, adds, prefetch)
            elif shared is not None:
                tiles.call_shared(shared, a, b, c, adds, prefetch)
            else:
                tiles.multiply_part(a, b, c, tile, adds, prefetch)

    def finish(self, accumulators: Pointer, first_row: Index, height: Index, panel: Index) -> None:
        """Generate the epilogue for some rows of accumulators."""
        epilogue, offsets, tile = self.problem.epilogue, self.problem.offsets, self.tile
        for number, row in epilogue.rows(first_row, first_row + height):
            for start in epilogue.prefetch_addresses(number) if self.problem.is_wide else ():
                ahead = start + (panel + packing.PANELS_AHEAD) * tile.width
                for line in range(0, tile.width, tiles.LINE // start.dtype.itemsize):
                    (ahead + line).prefetch(level=2)
            for offset, lanes in tiles.panel_vectors(epilogue.shape[-1], panel, tile):
                column = panel * tile.width + offset
                place = accumulators + ((number - first_row) * tile.width + offset)
                total = place.load(Lanes.full(tile.lanes))
                if offsets is not None:
                    total = (total + offsets.at(column).load(lanes)).astype(float32)
                if self.left.dtype is int32:
                    total = total.astype(bfloat16)
                row.store(column, lanes, total)


def matmul(schedule: Schedule, left: View, right: View, epilogue: FusedExpression) -> None:
    """Put `left @ right` through `epilogue`. Axes before the last two broadcast."""
    batch = epilogue.shape[:-2]
    if left.dtype is bfloat16:
        if "bfloat16" not in schedule.target.precisions:
            raise NotImplementedError("a matmul of bfloat16s")
        sizes.require_equal(left.shape[-1], right.shape[-2])
        left = low_precision.paired(schedule, left)
        right = low_precision.paired(schedule, right.moved(-2, -1)).moved(-1, -2)
    if all(length == 1 for length in right.shape[:-2]):
        shape = sizes.product(left.shape[:-1]), left.shape[-1]
        is_short = estimate(left.shape[-2]) < _MIN_BLOCK_ROWS  # as in a sequence, time first
        pays_to_copy = is_short and estimate(right.shape[-1]) >= _MIN_COLUMNS_TO_COPY
        flat = schedule.reshaped(left, shape) if pays_to_copy else left.reshaped(shape)
        if flat is not None:  # every batch is just more rows
            matrix = right.part(*[0] * (right.rank - 2))
            gemm(schedule, Matrices(flat, 0), matrix, 0, epilogue)
            return
    left = left.broadcast_to((*batch, *left.shape[-2:]))
    gemm(schedule, Matrices(left, len(batch)), right.with_rank(left.rank), len(batch), epilogue)
