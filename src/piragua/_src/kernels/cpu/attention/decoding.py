"""Attention for a few queries, as a decoder has for each token.

It reads the keys and the values once, where they lie, for all heads that share them. Each block of
keys gives a partial result, so threads can share one long head. A second kernel adds those up.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Generic

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, unravel, vectors
from piragua._src.codegen.functions import softmax_exp
from piragua._src.codegen.language import (
    Expr,
    Index,
    across,
    as_expr,
    clamp,
    constant,
    fma,
    minimum,
    product,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, either, is_exactly
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, int32
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu.attention.operands import (
    Attention,
    KernelAttention,
    KernelResults,
    Results,
    cycles_of,
    floats,
    in_use,
    larger,
    scaled,
    shift_for,
)
from piragua._src.kernels.cpu.tiles import LINE
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View, estimate
from piragua._src.ops.nn.blocked_attention import MAX_WIDTH

_KEYS = 64  # in a block
_STREAMS = 4  # a core reads memory half as fast again from several places at once
_MAX_UNROLLED = 8
_MAX_ROWS = 4  # queries that meet a key while it is in a register


@dataclasses.dataclass(frozen=True)
class _Row(Generic[Base, Length]):
    """One query of the heads that share some keys."""

    head: Attention[Base, Length]
    position: Length
    partials: Results[Base, Length]


def max_queries(target: Target) -> int:
    """Return up to how many queries of a head this is faster than a query in each lane."""
    return target.lanes(float32) // 2


def attend(schedule: Schedule, attention: Attention, results: Results, is_wanted: Size) -> None:
    """Compute the results, unless `is_wanted` is 0. There is no dropout."""
    lanes, blocks = schedule.target.lanes(float32), ceil_divide(attention.keys, _KEYS)
    shape = (*attention.heads, attention.queries * is_wanted, blocks)
    mixed = View.new(float32, (*shape, ceil_divide(attention.widths[1], lanes) * lanes))
    partials = Results(mixed, View.new(float32, shape), View.new(float32, shape))
    shared, rows = sizes.product(attention.heads[:-1]) * is_wanted, sizes.product(shape[:-1])
    in_group = estimate(attention.heads[-1] * attention.queries)
    together = ceil_divide(in_group, ceil_divide(in_group, _MAX_ROWS))
    # Fetching a key takes as long as using it for a dozen queries.
    cycles = cycles_of(attention, rows + 12 * shared, lanes)
    args = attention, partials, together, _axes_inside_keys(attention)
    schedule.launch(_attention_by_keys, *args, units=shared * blocks, cycles=cycles)
    cycles = sizes.product(mixed.shape) // lanes * 2
    schedule.launch(_combine_attention, partials, results, units=rows, cycles=cycles)


def _axes_inside_keys(attention: Attention) -> int:
    """Return how many of the last axes of heads lie densely within each position, as in a cache."""
    count, views = 0, (attention.key.moved(-3, 0).part(0), attention.value.moved(-3, 0).part(0))
    for inner in range(1, len(attention.heads)):
        parts = (view.part(*[0] * (view.rank - 2 - inner)) for view in views)
        if all(part.moved(-2, 0).is_dense() for part in parts):
            count = inner
    return count


def _attention_by_keys(
    work: Work, attention: KernelAttention, partials: KernelResults, together: int, inside: int
) -> None:
    """The units follow the order of memory: `inside` axes of heads come after that of blocks."""
    writer = _BlockWriter(work, together)
    *shared, groups = attention.heads
    outer, inner = shared[: len(shared) - inside], shared[len(shared) - inside :]
    grid, count = (*outer, partials.peaks.shape[-1], *inner), groups * attention.queries

    in_block = product(inner)  # units

    def shares(unit: Index) -> list[MemRef]:
        """Return a dense run of rows. Those of a block's units make up that block."""
        *index, block, number = unravel(unit, (*grid[: len(outer) + 1], in_block))
        rows = (attention.keys - block * _KEYS) * in_block - number * _KEYS
        rows = where(unit - number < work.stop, clamp(rows, 0, _KEYS), 0)
        found = []
        for view in attention.key, attention.value:
            pitch = view.shape[-1] if inside else view.strides[-2]
            start = view.at(*index, *[0] * (inside + 1), block * _KEYS) + number * _KEYS * pitch
            start = either(
                rows > 0, start, view.base
            )  # a page that is not mapped is slow to ask for
            found.append(MemRef(start, (rows, view.shape[-1]), (pitch, 1)))
        return found

    for unit in loop(work.start - work.start % in_block, work.start + in_block):
        keys, values = shares(unit)  # no earlier unit has fetched these
        for row in loop(0, keys.shape[0]):
            for view in keys, values:
                for column in loop(0, view.shape[1], LINE // view.dtype.itemsize):
                    view.at(row, column).prefetch(level=1)
    for unit in loop(work.start, work.stop):
        index = unravel(unit, grid)
        block = index.pop(len(outer))
        writer.next_keys, writer.next_values = shares(unit + in_block)
        for top in loop(0, count, together):
            rows = []
            for n in range(together):  # the last stands in for any that are missing
                group, position = unravel(minimum(top + n, count - 1), (groups, attention.queries))
                partial = partials.part([*index, group, position, block])
                rows.append(_Row(attention.part([*index, group]), position, partial))
            writer.block(rows, block * _KEYS)


def _prefetch(rows: MemRef, turn: Index, column: Index) -> None:
    row = turn % _STREAMS * (_KEYS // _STREAMS) + turn // _STREAMS
    rows.at(where(row < rows.shape[0], row, 0), column).prefetch(level=1)


class _BlockWriter:
    next_keys: MemRef  # this unit's share of the next block, which it fetches meanwhile
    next_values: MemRef

    def __init__(self, work: Work, together: int) -> None:
        self.target = language.current().target
        self.lanes = Lanes.full(self.target.lanes(float32))
        self.queries = [work.scratch(float32, MAX_WIDTH) for _ in range(together)]
        self.scores = [work.scratch(float32, _KEYS) for _ in range(together)]

    def block(self, rows: Sequence[_Row[Pointer, Index]], first: Index) -> None:
        """Generate the partial results of some queries, for the block of keys from `first` on."""
        head = rows[0].head
        count = minimum(head.keys - first, _KEYS)
        keys, values = head.key.sliced(0, first, count), head.value.sliced(0, first, count)
        for column, lanes in vectors(head.widths[0], self.lanes.width):
            for row, place in zip(rows, self.queries, strict=True):
                query = scaled(head, floats(row.head.query, (row.position, column), lanes))
                (place + column).store(in_use(query, lanes, 0), self.lanes)
        if keys.has_dense_rows() or not is_exactly(keys.strides[0], 1):
            self.score_along_features(keys)
        else:
            self.score_along_keys(keys)
        for row, scores in zip(rows, self.scores, strict=True):
            self.weigh(row, scores, first, count)
        self.mix(values, [row.partials.mixed.base for row in rows])

    def zeros(self, count: int) -> list[Local]:
        return [Local(constant(0, float32, self.lanes.width)) for _ in range(count)]

    def score_along_features(self, keys: MemRef) -> None:
        """Generate as many dot products at a time as there are lanes, to reduce them together."""
        count, width = keys.shape[0], self.lanes.width
        step = width >> (len(self.queries) - 1).bit_length()
        for top in loop(0, count, step):
            totals = self.zeros(width)
            numbers = [minimum(top + n, count - 1) for n in range(step)]
            for column, lanes in _features(keys.shape[1], width):
                queries = [(place + column).load(self.lanes) for place in self.queries]
                for n, key in enumerate(numbers):
                    found = in_use(floats(keys, (key, column), lanes), lanes, 0)
                    _prefetch(self.next_keys, top + n, column)
                    for total, query in zip(totals[n::step], queries, strict=False):
                        total.value = fma(query, found, total.value)
            sums = _sums([total.value for total in totals])
            for row, scores in enumerate(self.scores):
                picks = range(row * step, (row + 1) * step)
                own = sums.lane(row) if step == 1 else sums.shuffled(picks)
                (scores + top).store(own, Lanes.full(step))

    def score_along_keys(self, keys: MemRef) -> None:
        """Generate the scores of keys that lie transposed."""
        for top, lanes in vectors(keys.shape[0], self.lanes.width):
            totals = self.zeros(len(self.queries))
            for feature in loop(0, keys.shape[1]):
                found = floats(keys.transposed((1, 0)), (feature, top), lanes)
                for total, query in zip(totals, self.queries, strict=True):
                    total.value = fma(query[feature], found, total.value)
            for total, scores in zip(totals, self.scores, strict=True):
                (scores + top).store(total.value, self.lanes)

    def weigh(self, row: _Row[Pointer, Index], scores: Pointer, first: Index, count: Index) -> None:
        """Generate the weights of one query, in the place of its scores."""
        head, width = row.head, self.lanes.width
        peaks = Local(constant(-math.inf, float32, width))
        for top in loop(0, count, width):
            lanes, at = Lanes(width, minimum(count - top, width)), (row.position, first + top)
            found = (scores + top).load(self.lanes)
            if head.mask is not None:
                found = where(floats(head.mask, at, lanes) == 0, found, head.fill)
            if head.bias is not None:
                found += floats(head.bias, at, lanes)
            if head.causal_bias is not None:
                own = as_expr(clamp(row.position - first - top, -1, width), int32)
                found = where(lanes.numbers() > own, found + head.causal_bias, found)
            found = in_use(found, lanes, -math.inf)
            (scores + top).store(found, self.lanes)
            peaks.value = larger(peaks.value, found)
        peak, (totals,) = across(peaks.value, larger), self.zeros(1)
        for top in loop(0, count, width):
            weights = softmax_exp((scores + top).load(self.lanes) - shift_for(peak))
            (scores + top).store(weights, self.lanes)
            totals.value += weights
        row.partials.peaks.base.store(peak)
        row.partials.totals.base.store(across(totals.value, Expr.__add__))

    def mix(self, values: MemRef, targets: Sequence[Pointer]) -> None:
        """Generate the weighted sums of the values, for as many features as registers hold."""
        features, width = values.shape[1], self.lanes.width
        step = self.target.registers // 8 * width
        whole = features - features % step
        for column in loop(0, whole, step):
            self.mix_vectors(
                values, targets, [(column + n, self.lanes) for n in range(0, step, width)]
            )
        for column, lanes in vectors(features - whole, width):
            self.mix_vectors(values, targets, [(whole + column, lanes)])

    def mix_vectors(
        self, values: MemRef, targets: Sequence[Pointer], columns: Sequence[tuple[Index, Lanes]]
    ) -> None:
        totals = [self.zeros(len(columns)) for _ in targets]
        in_line = max(LINE // (self.lanes.width * values.dtype.itemsize), 1)
        for key in loop(0, values.shape[0]):
            found = [floats(values, (key, column), lanes) for column, lanes in columns]
            for column, _ in columns[::in_line]:
                _prefetch(self.next_values, key, column)
            for own, weights in zip(totals, self.scores, strict=True):
                weight = weights[key]
                for total, value in zip(own, found, strict=True):
                    total.value = fma(weight, value, total.value)
        for own, target in zip(totals, targets, strict=True):
            for total, (column, _) in zip(own, columns, strict=True):
                (target + column).store(total.value, self.lanes)


def _features(count: Index, width: int) -> Iterable[tuple[Index, Lanes]]:
    """Do as `vectors` does, but without a loop for a few whole vectors."""
    if isinstance(count, int) and count % width == 0 and count <= _MAX_UNROLLED * width:
        return [(column, Lanes.full(width)) for column in range(0, count, width)]
    return vectors(count, width)


def _sums(parts: Sequence[Expr]) -> Expr:
    """Return the sum of the lanes of each of as many vectors as they have lanes."""
    even, odd = (range(first, 2 * len(parts), 2) for first in range(2))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.shuffled(even, b) + a.shuffled(odd, b) for a, b in pairs]
    return parts[0]


def _combine_attention(work: Work, partials: KernelResults, results: KernelResults) -> None:
    width = language.current().target.lanes(float32)
    for unit in loop(work.start, work.stop):
        index = unravel(unit, results.peaks.shape)
        own, result = partials.part(index), results.part(index)
        (blocks,) = own.peaks.shape
        peaks, totals = (Local(constant(x, float32, width)) for x in (-math.inf, 0))
        for block, lanes in vectors(blocks, width):
            found = in_use(own.peaks.at(block).load(lanes), lanes, -math.inf)
            peaks.value = larger(peaks.value, found)
        peak = across(peaks.value, larger)
        for block in loop(0, blocks, width):  # each block's factor takes the place of its peak
            lanes = Lanes(width, minimum(blocks - block, width))
            factors = softmax_exp(own.peaks.at(block).load(lanes) - shift_for(peak))
            own.peaks.at(block).store(factors, lanes)
            totals.value += in_use(factors * own.totals.at(block).load(lanes), lanes, 0)
        total = across(totals.value, Expr.__add__)
        result.peaks.base.store(peak)
        result.totals.base.store(total)
        for column, lanes in vectors(result.mixed.shape[0], width):
            mixed = Local(constant(0, float32, width))
            for block in loop(0, blocks):
                part = own.mixed.at(block, column).load(Lanes.full(width))
                mixed.value = fma(own.peaks.at(block).load(), part, mixed.value)
            result.mixed.at(column).store(mixed.value / total, lanes, result.mixed.strides[0])
