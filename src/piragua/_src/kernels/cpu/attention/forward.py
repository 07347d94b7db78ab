"""Attention for many queries. Each keeps its largest score so far, and rescales when that grows."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from piragua._src.codegen.flow import loop, spans, unravel, vectors, when
from piragua._src.codegen.functions import softmax_exp
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    any_lane,
    as_expr,
    constant,
    fma,
    minimum,
    where,
)
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu.attention import blocks, matrices
from piragua._src.kernels.cpu.attention.blocks import (
    BlockWriter,
    Convert,
    KeyBlock,
    Magnitude,
    Records,
    Strip,
    Upcoming,
)
from piragua._src.kernels.cpu.attention.masks import Masks
from piragua._src.kernels.cpu.attention.operands import (
    Attention,
    Dropout,
    KernelAttention,
    KernelResults,
    Results,
    cycles_of,
    larger,
    scaled,
    shift_for,
)
from piragua._src.kernels.cpu.attention.routines import Routines
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef

_SLACK = 4.0  # by which a score may exceed the peak. Most blocks then need no rescaling.
_CHAINS = 4  # of maxima side by side, since each must wait for the one before it


class _Record(NamedTuple):
    queries: Pointer  # [feature, query], scaled
    mixed: Pointer  # [feature, query], not yet divided by the totals
    peaks: Pointer
    totals: Pointer
    reach: Pointer  # one number, for `Masks.leave_any`


def attend(schedule: Schedule, attention: Attention, results: Results, is_wanted: Size) -> None:
    """Compute the results, unless `is_wanted` is 0. Each strip of a head is a unit of work."""
    tile, heads = blocks.tile_for(schedule.target), sizes.product(attention.heads) * is_wanted
    units = heads * blocks.strip_count(attention.queries, tile)
    cycles = cycles_of(attention, heads * (attention.queries + tile.lanes), tile.lanes)
    routines = Routines.of(tile)
    if matrices.serve(schedule.target, attention):
        routines, cycles = dataclasses.replace(routines, product=None), cycles // 3
    schedule.launch(_attention, attention, results, routines, units=units, cycles=cycles)


def _attention(
    work: Work, attention: KernelAttention, results: KernelResults, routines: Routines
) -> None:
    writer = _ForwardWriter(work, attention, routines)
    strips = ceil_divide(attention.queries, writer.tile.width)
    for head, start, stop in spans(work.start, work.stop, strips):
        index = unravel(head, attention.heads)
        writer.block.forget_head()
        for first in loop(start, stop, writer.records.capacity):
            count = minimum(stop - first, writer.records.capacity)
            own, following = results.part(index), head * strips + first + count
            later = attention.part(unravel(following // strips, attention.heads))
            queries = later.query.sliced(0, *writer.rows_of(following % strips, count))
            upcoming = Upcoming(
                later, [own.mixed.sliced(0, *writer.rows_of(first, count)), queries]
            )
            writer.strips(attention.part(index), own, first, count, upcoming)
    writer.products.close()


class _Products:
    """Generates the two matmuls in float32. `matrices.Products` has the same methods."""

    def __init__(self, writer: BlockWriter) -> None:
        self._writer, self.block = writer, KeyBlock(writer)

    def read_queries(
        self, queries: MemRef, strip: Strip, target: Pointer, convert: Convert
    ) -> None:
        self._writer.read_transposed(queries, strip, target, convert)

    def score(self, queries: Pointer, strip: Strip, scores: Pointer) -> None:
        self._writer.multiply(self.block.keys, queries, strip.pitch, scores, False)

    def weigh(self, scores: MemRef, offset: Index, weight_of: Callable[[Index], Expr]) -> None:
        for key in loop(0, self.block.count):
            scores.at(key).store(weight_of(key), self._writer.lanes)

    def mix(self, scores: Pointer, strip: Strip, mixed: Pointer, adds: Condition) -> None:
        self._writer.multiply(
            self.block.values.transposed((1, 0)), scores, strip.pitch, mixed, adds
        )

    def close(self) -> None:
        pass


class _ForwardWriter(BlockWriter):
    def __init__(self, work: Work, attention: KernelAttention, routines: Routines) -> None:
        super().__init__(work, attention, routines)
        self.records = Records(self, attention.widths, statistics=3)
        self.products = matrices.Products(self) if routines.product is None else _Products(self)
        self.block, self.masks, self.dropout = self.products.block, Masks(self), Dropout(attention)
        self.scores = self.new_block()

    def strips(
        self,
        head: KernelAttention,
        results: KernelResults,
        first: Index,
        count: Index,
        upcoming: Upcoming,
    ) -> None:
        """Generate the results of some strips."""
        for n in loop(0, count):
            self.begin(head, self.strip(first + n), _Record(*self.records.fields(n)))
        stop = self.block.needed(head, sum(self.rows_of(first, count)), self.records.reach(count))
        for _ in self.block.each(head, stop, upcoming):
            for n in loop(0, count):
                self.step(head, self.strip(first + n), _Record(*self.records.fields(n)))
        for n in loop(0, count):
            self.finish(results, self.strip(first + n), _Record(*self.records.fields(n)))

    def begin(self, head: KernelAttention, strip: Strip, record: _Record) -> None:
        magnitude = Magnitude(self.tile.lanes)
        self.products.read_queries(
            head.query, strip, record.queries, lambda row, x: magnitude.note(scaled(head, x))
        )
        record.reach.store(magnitude.value * as_expr(head.widths[0], float32))
        self.clear(record.peaks, strip.pitch, -math.inf)
        self.clear(record.totals, strip.pitch)

    def step(self, head: KernelAttention, strip: Strip, record: _Record) -> None:
        """Generate the share of one block. No peak is known at the first, so it always matters."""
        block = self.block
        self.masks.survey(head, strip, block)
        with when(self.masks.leave_any(record.reach.load(), record.peaks)):
            self.products.score(record.queries, strip, self.scores)
            self.masks.apply(self.scores)
            for offset in self.offsets(strip):
                self.weigh(head, strip, record, offset)
            self.products.mix(self.scores, strip, record.mixed, block.first > 0)

    def weigh(self, head: KernelAttention, strip: Strip, record: _Record, offset: Index) -> None:
        """Generate the weights of one vector of queries."""
        block, lanes = self.block, self.lanes
        scores = MemRef(self.scores + offset, (block.count,), (strip.pitch,))
        earlier = (record.peaks + offset).load(lanes)
        peak = self.peak_of(scores, earlier)
        peak = where(peak > earlier + _SLACK, peak, earlier)
        shift, total = shift_for(peak), Local(constant(0, float32, lanes.width))
        is_kept = self.dropout.for_queries(head, strip.top + offset, lanes.width)

        def weight_of(key: Index) -> Expr:
            weight = softmax_exp(scores.at(key).load(lanes) - shift)
            total.value += weight
            return where(is_kept(block.first + key), weight, constant(0, float32))

        self.products.weigh(scores, offset, weight_of)
        decay, totals = softmax_exp(earlier - shift), record.totals + offset
        totals.store(fma(totals.load(lanes), decay, total.value), lanes)
        (record.peaks + offset).store(peak, lanes)
        with when(any_lane(decay != 1) & (block.first > 0)):
            for feature in loop(0, head.widths[1]):
                place = record.mixed + (feature * strip.pitch + offset)
                place.store(place.load(lanes) * decay, lanes)

    def peak_of(self, scores: MemRef, earlier: Expr) -> Expr:
        """Generate the largest scores. The rows after the last are left at minus infinity."""
        for spare in range(_CHAINS - 1):
            scores.at(scores.shape[0] + spare).store(-math.inf, self.lanes)
        peaks = [Local(earlier) for _ in range(_CHAINS)]
        for key in loop(0, scores.shape[0], _CHAINS):
            for n, peak in enumerate(peaks):
                peak.value = larger(peak.value, scores.at(key + n).load(self.lanes))
        return functools.reduce(larger, (peak.value for peak in peaks))

    def finish(self, results: KernelResults, strip: Strip, record: _Record) -> None:
        for offset, lanes in vectors(strip.height, self.tile.lanes):
            totals = (record.totals + offset).load(self.lanes)
            peaks = (record.peaks + offset).load(self.lanes)
            results.peaks.at(strip.top + offset).store(peaks, lanes)
            results.totals.at(strip.top + offset).store(totals, lanes)
            (record.totals + offset).store(1 / (totals * self.dropout.divisor), self.lanes)
        self.write_transposed(record.mixed, strip, results.mixed, lambda row: record.totals[row])
