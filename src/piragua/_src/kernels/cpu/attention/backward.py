"""The gradient of attention. It makes each block of weights again, from the peaks and the totals.

One thread adds up all that a key's gradient gets from some queries, in a fixed order. Where there
are few heads, their queries are cut into parts, and the parts' gradients are added afterwards.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, spans, unravel, vectors, when
from piragua._src.codegen.functions import softmax_exp
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    across,
    as_expr,
    constant,
    fma,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, either
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.attention import blocks
from piragua._src.kernels.cpu.attention.blocks import (
    KEYS,
    SPARE_ROWS,
    BlockWriter,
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
    Results,
    cycles_of,
    floats,
    in_use,
    number,
    scaled,
    shift_for,
)
from piragua._src.kernels.cpu.attention.routines import Routines
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Address, Base, Length, MemRef, Storage, View
from piragua._src.ops.nn.blocked_attention import MAX_WIDTH

_MIN_UNITS = 8  # of work; each part beyond one takes the memory of the keys and the values


@dataclasses.dataclass(frozen=True)
class ByQuery(Generic[Base, Length]):
    """What has the leading axes of the query: the results, and the gradients in and out."""

    results: Results[Base, Length]
    mixed_grad: View[Base, Length]
    totals_grad: View[Base, Length]
    query_grad: View[Base, Length]
    bias_grad: View[Base, Length] | None

    def part(self, index: list[Length]) -> ByQuery[Base, Length]:
        """Return what lies at an index on the leading axes."""
        return ByQuery(
            self.results.part(index),
            self.mixed_grad.part(*index),
            self.totals_grad.part(*index),
            self.query_grad.part(*index),
            None if self.bias_grad is None else self.bias_grad.part(*index),
        )


@dataclasses.dataclass(frozen=True)
class _Parts(Generic[Base, Length]):
    """A gradient that is a sum over the queries, and what the parts after the first add to it."""

    first: View[Base, Length]
    others: Base  # they follow each other, and each lies as the first does
    size: Length


class _Record(NamedTuple):
    queries: Pointer  # [feature, query], scaled
    query_panels: Pointer  # the same, as panels of [query, feature]
    query_grads: Pointer
    grads: Pointer  # of the mixed values, over the totals
    grad_panels: Pointer
    shifts: Pointer
    means: Pointer  # of the weights' gradients, as softmax's gradient subtracts them
    factors: Pointer
    reach: Pointer  # one number, for `Masks.leave_any`


def differentiate(
    schedule: Schedule, attention: Attention, by_query: ByQuery, by_key: Sequence[View]
) -> None:
    """Compute the gradients. `by_key` are sums over the queries, each all of its memory.

    They are for the keys and the values, which have no groups, and maybe for a bias of one row.
    """
    tile = blocks.tile_for(schedule.target)
    shared, groups = sizes.product(attention.heads[:-1]), attention.heads[-1]
    strips = groups * blocks.strip_count(attention.queries, tile)
    parts = sizes.minimum(ceil_divide(_MIN_UNITS, sizes.maximum(shared, 1)), strips)
    sums = []
    for grad in by_key:
        size = sizes.product(grad.shape)
        others = grad.base if parts == 1 else Address(Storage(float32, (parts - 1) * size))
        sums.append(_Parts(grad, others, size))
    cycles = 3 * cycles_of(attention, shared * groups * attention.queries, tile.lanes)
    args = attention, by_query, tuple(sums), parts, Routines.of(tile)
    schedule.launch(_attention_gradient, *args, units=shared * parts, cycles=cycles)
    for own in sums if parts != 1 else ():
        units = ceil_divide(own.size, tile.lanes) * sizes.minimum(parts - 1, 1)
        terms = own.first.base, own.others, own.size, parts - 1
        schedule.launch(_add_parts, *terms, units=units, cycles=units * parts * 2)


def _add_parts(work: Work, total: Pointer, parts: Pointer, size: Index, count: Index) -> None:
    width = language.current().target.lanes(float32)
    start = work.start * width
    for offset, lanes in vectors(minimum(work.stop * width, size) - start, width):
        place = total + (start + offset)
        found = Local(place.load(lanes))
        for part in loop(0, count):
            found.value += (parts + (part * size + start + offset)).load(lanes)
        place.store(found.value, lanes)


def _attention_gradient(
    work: Work,
    attention: KernelAttention,
    by_query: ByQuery[Pointer, Index],
    sums: tuple[_Parts[Pointer, Index], ...],
    parts: Index,
    routines: Routines,
) -> None:
    writer = _BackwardWriter(work, attention, routines)
    *shared, groups = attention.heads
    strips = ceil_divide(attention.queries, writer.tile.width)
    for unit in loop(work.start, work.stop):
        *index, part = unravel(unit, (*shared, parts))
        grads = []
        for own in sums:
            base = either(part == 0, own.first.base, own.others + (part - 1) * own.size)
            grads.append(own.first.based_at(base).part(*index))
        for of_bias in grads[2:]:
            for group, key in nested([(0, groups), (0, attention.keys)]):
                of_bias.at(group, 0, key).store(0)
        writer.block.forget_head()
        begin, end = (groups * strips * edge // parts for edge in (part, part + 1))
        for group, start, stop in spans(begin, end, strips):
            head, rows = attention.part([*index, group]), by_query.part([*index, group])
            for first in loop(start, stop, writer.records.capacity):
                count = minimum(stop - first, writer.records.capacity)
                following = (unit // parts * groups + group) * strips + first + count
                later = unravel(following // strips, attention.heads)
                read = by_query.part(later).mixed_grad, by_query.results.mixed.part(*later)
                span = writer.rows_of(following % strips, count)
                listed = [x.sliced(0, *span) for x in (attention.query.part(*later), *read)]
                listed.append(rows.query_grad.sliced(0, *writer.rows_of(first, count)))
                upcoming, adds = (
                    Upcoming(attention.part(later), listed),
                    group * strips + first > begin,
                )
                totals = [*grads[:2], *(of_bias.part(group, 0) for of_bias in grads[2:])]
                writer.strips(head, rows, totals, first, count, adds, upcoming)


class _BackwardWriter(BlockWriter):
    def __init__(self, work: Work, attention: KernelAttention, routines: Routines) -> None:
        super().__init__(work, attention, routines)
        key_width, value_width = attention.widths
        self.records = Records(self, [*[key_width] * 3, *[value_width] * 2], statistics=4)
        self.block, self.masks, self.dropout = KeyBlock(self), Masks(self), Dropout(attention)
        self.weights, self.score_grads = self.new_block(), self.new_block()
        # The gradients of a block's keys and values, as panels. They are zero between blocks.
        self.sums = [work.scratch(float32, (KEYS + SPARE_ROWS) * MAX_WIDTH) for _ in range(2)]
        for sums, width in zip(self.sums, attention.widths, strict=True):
            self.clear(sums, (KEYS + SPARE_ROWS) * self.padded(width))

    def strips(
        self,
        head: KernelAttention,
        rows: ByQuery[Pointer, Index],
        grads: list[MemRef],
        first: Index,
        count: Index,
        adds: Condition,
        upcoming: Upcoming,
    ) -> None:
        """Generate the gradient of some strips. Their share goes to `grads`, or `adds` to them."""
        for n in loop(0, count):
            self.begin(head, rows, self.strip(first + n), _Record(*self.records.fields(n)))
        stop = self.block.needed(head, sum(self.rows_of(first, count)), self.records.reach(count))
        for _ in self.block.each(head, stop, upcoming):
            for grad in grads[:2]:
                self.prefetches.add(grad.sliced(0, self.block.first, self.block.count))
            must_write = Local(~as_expr(adds, bool_))
            for n in loop(0, count):
                strip, record = self.strip(first + n), _Record(*self.records.fields(n))
                self.masks.survey(head, strip, self.block)
                matters = self.masks.leave_any(record.reach.load(), record.shifts)
                with when(matters if rows.bias_grad is None else True):
                    self.step(head, rows, strip, record, *grads[2:])
                    must_write.value = True
            with when(must_write.value):
                for sums, grad in zip(self.sums, grads[:2], strict=True):
                    self.write_sums(sums, grad, adds)
        scale = number(head.scale)
        for n in loop(0, count):
            strip, record = self.strip(first + n), _Record(*self.records.fields(n))
            self.write_transposed(record.query_grads, strip, rows.query_grad, lambda row: scale)

    def begin(
        self, head: KernelAttention, rows: ByQuery[Pointer, Index], strip: Strip, record: _Record
    ) -> None:
        magnitude = Magnitude(self.tile.lanes)
        for row in loop(0, strip.pitch):
            query = strip.top + minimum(row, strip.height - 1)
            inverse = 1 / rows.results.totals.at(query).load()
            mean = self.dot(rows.mixed_grad.part(query), rows.results.mixed.part(query)) * inverse
            record.means[row] = magnitude.note(mean - rows.totals_grad.at(query).load())
            record.shifts[row] = shift_for(rows.results.peaks.at(query).load())
            record.factors[row] = inverse / self.dropout.divisor

        def prepared(row: Index, x: Expr) -> Expr:
            return magnitude.note(scaled(head, x))

        def normalised(row: Index, x: Expr) -> Expr:
            return magnitude.note(x * record.factors[row])

        self.read_transposed(head.query, strip, record.queries, prepared, record.query_panels)
        self.read_transposed(rows.mixed_grad, strip, record.grads, normalised, record.grad_panels)
        record.reach.store(magnitude.value * as_expr(sum(head.widths), float32))
        self.clear(record.query_grads, (head.widths[0] + SPARE_ROWS) * strip.pitch)

    def dot(self, a: MemRef, b: MemRef) -> Expr:
        total = Local(constant(0, float32, self.tile.lanes))
        for column, lanes in vectors(a.shape[0], self.tile.lanes):
            left, right = (in_use(floats(x, (column,), lanes), lanes, 0) for x in (a, b))
            total.value = fma(left, right, total.value)
        return across(total.value, Expr.__add__)

    def step(
        self,
        head: KernelAttention,
        rows: ByQuery[Pointer, Index],
        strip: Strip,
        record: _Record,
        summed_bias_grad: MemRef | None = None,
    ) -> None:
        """Generate the five matmuls of a strip and a block."""
        block, pitch = self.block, strip.pitch
        self.multiply(block.keys, record.queries, pitch, self.weights, False)
        self.masks.apply(self.weights)
        self.multiply(block.values, record.grads, pitch, self.score_grads, False)
        for offset in self.offsets(strip):
            self.weigh(head, strip, record, offset)
        if rows.bias_grad is not None:
            target = rows.bias_grad.sliced(1, block.first, block.count)
            self.write_transposed(self.score_grads, strip, target, lambda row: constant(1, float32))
        if summed_bias_grad is not None:
            self.add_over_queries(strip, summed_bias_grad)
        self.masks.fill(self.score_grads, 0)
        self.add_product(self.weights, strip, record.grad_panels, self.sums[1], head.widths[1])
        keys = block.keys.transposed((1, 0))
        self.multiply(keys, self.score_grads, pitch, record.query_grads, True)
        self.add_product(self.score_grads, strip, record.query_panels, self.sums[0], head.widths[0])

    def weigh(self, head: KernelAttention, strip: Strip, record: _Record, offset: Index) -> None:
        """Generate the weights of a vector of queries, and the gradient of their scores."""
        block, lanes = self.block, self.lanes
        shift, mean = ((x + offset).load(lanes) for x in (record.shifts, record.means))
        is_kept = self.dropout.for_queries(head, strip.top + offset, lanes.width)
        for key in loop(0, block.count):
            score, grad = (
                x + (key * strip.pitch + offset) for x in (self.weights, self.score_grads)
            )
            weight, kept = softmax_exp(score.load(lanes) - shift), is_kept(block.first + key)
            score.store(where(kept, weight, 0), lanes)
            grad.store(weight * (where(kept, grad.load(lanes), 0) - mean), lanes)

    def add_over_queries(self, strip: Strip, target: MemRef) -> None:
        for key in loop(0, self.block.count):
            total = Local(constant(0, float32, self.tile.lanes))
            for offset, lanes in vectors(strip.height, self.tile.lanes):
                total.value += (self.score_grads + (key * strip.pitch + offset)).load(lanes)
            place = target.at(self.block.first + key)
            place.store(place.load() + across(total.value, Expr.__add__))

    def add_product(
        self, by_key: Pointer, strip: Strip, panels: Pointer, sums: Pointer, width: Index
    ) -> None:
        left = MemRef(by_key, (self.block.count, strip.height), (strip.pitch, 1))
        for first, count in self.panels(width):
            target = sums + first * (KEYS + SPARE_ROWS)
            self.multiply(left, panels + first * strip.pitch, self.padded(count), target, True)

    def write_sums(self, sums: Pointer, grad: MemRef, adds: Condition) -> None:
        block = self.block
        for first, count in self.panels(grad.shape[1]):
            panel, pitch = sums + first * (KEYS + SPARE_ROWS), self.padded(count)
            with when(adds):
                for place, own, lanes in self.places(panel, pitch, grad, first, count):
                    own.store(own.load(self.lanes) + place.load(lanes), self.lanes)
            for place, own, lanes in self.places(panel, pitch, grad, first, count):
                place.store(own.load(self.lanes), lanes)
            self.clear(panel, (block.count + SPARE_ROWS) * pitch)

    def places(
        self, panel: Pointer, pitch: Index, grad: MemRef, first: Index, count: Index
    ) -> Iterator[tuple[Pointer, Pointer, Lanes]]:
        """Generate a loop over the vectors of a panel, beside their places in the gradient."""
        for key in loop(0, self.block.count):
            for column, lanes in vectors(count, self.tile.lanes):
                place = grad.at(self.block.first + key, first + column)
                yield place, panel + (key * pitch + column), lanes
