"""Matmuls with a weight in the tiled layout of `ops.weight_only`, read where it lies.

The left rows are put in the order of the codes, which spares the codes any shuffle.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator
from typing import Generic

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, when
from piragua._src.codegen.language import Expr, Index, across, constant, fma, known, minimum
from piragua._src.codegen.memory import Lanes, Pointer, on_stack
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu import few_rows, gemm
from piragua._src.kernels.cpu.encodings import nibble
from piragua._src.kernels.cpu.few_rows import MAX_ROWS, STREAMS, Rows
from piragua._src.kernels.cpu.sources import Matrices
from piragua._src.kernels.cpu.tiles import LINE
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View
from piragua._src.ops.weight_only import TILE, tile_axes


@dataclasses.dataclass(frozen=True)
class _Weight(Generic[Base, Length]):
    codes: View[Base, Length]  # [bundles, tiles, columns in a bundle, bytes]
    scales: View[Base, Length]  # [groups, columns]
    group: int  # tiles that share a scale

    def decoded(
        self: _Weight[Pointer, Index], bundle: Index, tile: Index, member: Index
    ) -> Iterator[tuple[int, Expr]]:
        """Generate a tile's codes as vectors, each with its place: the low halves come first."""
        size, whole = known(self.codes.shape[-1]), _whole()
        for offset in range(0, size, whole.width):
            stored = self.codes.at(bundle, tile, member, offset).load(whole)
            if size == TILE:
                yield offset, (stored ^ constant(0x80, stored.dtype)).astype(float32)
            else:
                words = stored.astype(int32) ^ 0x88
                yield from ((half * size + offset, nibble(words, half)) for half in (0, 1))

    def scale(self: _Weight[Pointer, Index], bundle: Index, tile: Index, member: Index) -> Expr:
        """Generate a tile's scale."""
        column = bundle * self.codes.shape[2] + member
        return self.scales.at(tile // self.group, column).load().astype(float32)


def _whole() -> Lanes:
    return Lanes.full(language.current().target.lanes(float32))


def matmul(
    schedule: Schedule,
    x: View,
    stored: View,
    scales: View,
    group_size: int,
    epilogue: FusedExpression,
) -> None:
    """Put `x` times the matrix that `stored` and `scales` stand for through `epilogue`."""
    k_size, columns = known(stored.shape[1]), known(scales.shape[-1])
    bits, tiles = 8 * known(stored.shape[0]) // columns, k_size // TILE
    bundles = columns * bits // 16
    stored = stored if stored.is_dense() else schedule.dense(stored)
    codes = schedule.reshaped(stored, (bundles, tiles, 16 // bits, 8 * bits))
    weight = _Weight(codes, scales.with_rank(2), group_size // TILE if group_size > 0 else tiles)
    sizes.require_equal(x.shape[-1], k_size)
    rows = Rows(sizes.product(x.shape[:-1]), MAX_ROWS)
    x = _in_stored_order(schedule, schedule.reshaped(x, (rows.count, k_size)), bits)
    if rows.may_be_few:
        sums, units = View.new(float32, (rows.held, columns)), ceil_divide(bundles, STREAMS)
        cycles = rows.count * k_size * columns // 8
        schedule.launch(_tiled_products, x, weight, sums, units=rows.units(units), cycles=cycles)
        few_rows.launch_sum(schedule, sums.unsqueezed(0), rows, float32, epilogue.as_rows())
    for _ in rows.if_many(schedule):
        matrix = View.new(float32, (columns, k_size))
        schedule.launch(_widen_tiles, weight, matrix, units=bundles, cycles=k_size * columns // 4)
        gemm.gemm(schedule, Matrices(x, 0), matrix.moved(0, 1), 0, epilogue)


def _in_stored_order(schedule: Schedule, x: View, bits: int) -> View:
    blocks, words, *inner = tile_axes(bits)
    halves = 8 // bits
    cut = schedule.reshaped(
        x, (x.shape[0], x.shape[1] // TILE, blocks, words // halves, halves, *inner)
    )
    return schedule.reshaped(schedule.dense(cut.transposed((0, 1, 4, 2, 5, 6, 3))), x.shape)


def _tiled_products(work: Work, x: MemRef, weight: _Weight[Pointer, Index], sums: MemRef) -> None:
    """Each of the streams is a bundle of columns; see `few_rows`."""
    bundles, tiles, members, size = map(known, weight.codes.shape)
    units, whole = ceil_divide(bundles, STREAMS), _whole()
    count = STREAMS * members * whole.width
    totals = on_stack(float32, count)
    for unit in loop(work.start, work.stop):
        for row in loop(0, x.shape[0]):
            for offset in loop(0, count, whole.width):
                (totals + offset).store(0, whole)
            for tile in loop(0, tiles):
                places = range(0, TILE, whole.width)
                factors = {n: x.at(row, tile * TILE + n).load(whole) for n in places}
                for stream in loop(0, STREAMS):
                    bundle = minimum(stream * units + unit, bundles - 1)
                    for member in range(members):
                        partial = constant(0, float32, whole.width)
                        for place, codes in weight.decoded(bundle, tile, member):
                            partial = fma(factors[place], codes, partial)
                        total = totals + (stream * members + member) * whole.width
                        scale = weight.scale(bundle, tile, member)
                        total.store(fma(partial, scale, total.load(whole)), whole)
                        if member * size % LINE == 0:
                            few_rows.prefetch_ahead(weight.codes.at(bundle, tile, member))
            for number in loop(0, STREAMS * members):
                bundle = number // members * units + unit
                with when(bundle < bundles):
                    found = across((totals + number * whole.width).load(whole), operator.add)
                    sums.at(row, bundle * members + number % members).store(found)


def _widen_tiles(work: Work, weight: _Weight[Pointer, Index], matrix: MemRef) -> None:
    _, tiles, members, _ = weight.codes.shape
    for bundle in loop(work.start, work.stop):
        for tile in loop(0, tiles):
            for member in loop(0, members):
                scale = weight.scale(bundle, tile, member)
                target = matrix.at(bundle * members + member, tile * TILE)
                for place, codes in weight.decoded(bundle, tile, member):
                    (target + place).store(codes * scale, _whole())
