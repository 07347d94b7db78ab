"""The parts that the forward and the backward kernel share.

Queries are cut into strips as wide as a matmul's tile, and keys into blocks. The scores of a strip
and a block are held transposed, with a query in each lane. So softmax needs no reduction across
lanes, and a head of any width wastes none. Several strips meet each block while it is in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import call_address, loop, vectors
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    across,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, either, is_exactly
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import float32, int32, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import tiles
from piragua._src.kernels.cpu.attention import prefetches
from piragua._src.kernels.cpu.attention.operands import KernelAttention, floats
from piragua._src.kernels.cpu.attention.prefetches import Prefetches
from piragua._src.kernels.cpu.attention.routines import MAX_ROWS, Routines
from piragua._src.kernels.cpu.tiles import Tile
from piragua._src.kernels.schedule import Work
from piragua._src.kernels.views import MemRef
from piragua._src.ops.nn.blocked_attention import MAX_WIDTH

KEYS = 64  # in a block; its scores and one operand then stay in the first cache
SPARE_ROWS = MAX_ROWS  # what a tile may write after the last row
_RECORD_BYTES = 768 << 10  # for all strips that meet a block; enough for one of the widest

Convert = Callable[[Index, Expr], Expr]  # of a row's number and one of its vectors


def tile_for(target: Target) -> Tile:
    """Return the tile of all the matmuls."""
    rows = 4 if target.name == "sse2" else 6  # without FMA, a product needs a register
    return Tile(rows, target.registers // 8, target.lanes(float32))


def strip_count(queries: Size, tile: Tile) -> Size:
    """Return into how many strips the queries of a head are cut."""
    return ceil_divide(queries, tile.width)


class Strip(NamedTuple):
    """Some queries. Lanes after the last hold copies of it."""

    top: Index
    height: Index
    pitch: Index  # the height in whole vectors, and so the distance between transposed rows


class Magnitude:
    """The largest magnitude among some vectors. It is NaN if one of them holds a NaN."""

    def __init__(self, lanes: int) -> None:
        self._bits = Local(constant(0, int32, lanes))

    def note(self, x: Expr) -> Expr:
        """Take `x` into account, and return it."""
        self._bits.value = maximum(self._bits.value, x.view(int32) & 0x7FFFFFFF)
        return x

    @property
    def value(self) -> Expr:
        """What it is so far."""
        return across(self._bits.value, maximum).view(float32)


class BlockWriter:
    """Generates the moves and the matmuls of blocks in scratch memory, which hold float32."""

    def __init__(self, work: Work, attention: KernelAttention, routines: Routines) -> None:
        self.work, self.attention, self._routines = work, attention, routines
        self.tile = tile_for(language.current().target)
        self.lanes = Lanes.full(self.tile.lanes)
        self.staging = self.new_block()
        self.prefetches = Prefetches(work.scratch(int64, prefetches.SIZE))

    def new_block(self) -> Pointer:
        """Return room for the scores of a strip and a block of keys."""
        return self.work.scratch(float32, (KEYS + SPARE_ROWS) * self.tile.width)

    def padded(self, count: Index) -> Index:
        """Return `count`, rounded up to whole vectors."""
        return ceil_divide(count, self.tile.lanes) * self.tile.lanes

    def strip(self, number: Index) -> Strip:
        """Return a strip. They differ by one vector at most, so that none is slow and narrow."""
        queries, lanes = self.attention.queries, self.tile.lanes
        count, strips = ceil_divide(queries, lanes), ceil_divide(queries, self.tile.width)
        top, end = (count * edge // strips * lanes for edge in (number, number + 1))
        return Strip(top, minimum(end, queries) - top, end - top)

    def rows_of(self, first: Index, count: Index) -> tuple[Index, Index]:
        """Return the first query of some strips, and how many they have. There may be fewer."""
        top = self.strip(first).top
        return top, minimum(self.strip(first + count).top, self.attention.queries) - top

    def offsets(self, strip: Strip) -> Iterator[Index]:
        """Generate a loop over the vectors of a strip."""
        return loop(0, strip.pitch, self.tile.lanes)

    def panels(self, width: Index) -> Iterator[tuple[Index, Index]]:
        """Generate a loop over features, a tile's width at a time. Yield the first and how many."""
        for first in loop(0, width, self.tile.width):
            is_even = is_exactly(width % self.tile.width, 0)
            yield first, self.tile.width if is_even else minimum(width - first, self.tile.width)

    def multiply(
        self, left: MemRef, right: Pointer, pitch: Index, result: Pointer, adds: Condition
    ) -> None:
        """Generate `result = left @ right`, or `+=`. The rows of both are `pitch` long."""
        assert isinstance(self._routines.product, Expr)
        operands = left.base.address, *left.shape, *left.strides, right.address
        rest = pitch, result.address, adds, self.prefetches.memory.address
        call_address(self._routines.product, *operands, *rest)

    def transpose(self, source: Pointer, rows: Index, columns: Index, target: Pointer) -> None:
        """Generate the transpose of a dense matrix, whose sides are whole vectors."""
        assert isinstance(self._routines.transposition, Expr)
        call_address(self._routines.transposition, source.address, rows, columns, target.address)

    def read(
        self, source: MemRef, target: Pointer, rows: Index, pitch: Index, convert: Convert
    ) -> None:
        """Generate a copy of a matrix, in whole vectors. Its last row fills any further `rows`."""
        for row in loop(0, rows):
            number = minimum(row, source.shape[0] - 1)
            for column, lanes in vectors(source.shape[1], self.tile.lanes):
                found = convert(number, floats(source, (number, column), lanes))
                (target + (row * pitch + column)).store(found, self.lanes)

    def read_transposed(
        self,
        source: MemRef,
        strip: Strip,
        target: Pointer,
        convert: Convert,
        panels: Pointer | None = None,
    ) -> None:
        """Generate a strip's rows of `source` as [feature, query], and as `panels` of features."""
        for first, count in self.panels(source.shape[1]):
            rows = source.sliced(0, strip.top, strip.height).sliced(1, first, count)
            panel = self.staging if panels is None else panels + first * strip.pitch
            self.read(rows, panel, strip.pitch, self.padded(count), convert)
            self.transpose(panel, strip.pitch, self.padded(count), target + first * strip.pitch)

    def write_transposed(
        self, source: Pointer, strip: Strip, target: MemRef, factor: Callable[[Index], Expr]
    ) -> None:
        """Generate the inverse of `read_transposed`, with a factor for each of the strip's rows."""
        for first, count in self.panels(target.shape[1]):
            pitch = self.padded(count)
            self.transpose(source + first * strip.pitch, pitch, strip.pitch, self.staging)
            for row in loop(0, strip.height):
                scale = factor(row)
                for column, lanes in vectors(count, self.tile.lanes):
                    found = (self.staging + (row * pitch + column)).load(self.lanes)
                    place = target.at(strip.top + row, first + column)
                    place.store(found * scale, lanes, target.strides[1])

    def clear(self, target: Pointer, count: Index, number: float = 0) -> None:
        """Generate the fill of whole vectors."""
        for offset in loop(0, count, self.tile.lanes):
            (target + offset).store(number, self.lanes)


class Records:
    """Scratch memory for each of the strips that meet a block of keys together."""

    def __init__(self, writer: BlockWriter, widths: Sequence[Index], statistics: int) -> None:
        """A record has a [feature, query] for each of `widths`, and then some rows by query."""
        rows = [*(writer.padded(width) + SPARE_ROWS for width in widths), *[1] * statistics]
        self._sizes = [count * writer.tile.width for count in rows]
        self._memory = writer.work.scratch(float32, _RECORD_BYTES // 4)
        budget = min(language.current().target.cache_budget * 3 // 2, _RECORD_BYTES)
        self.capacity = maximum(budget // 4 // sum(self._sizes), 1)

    def reach(self, count: Index) -> Expr:
        """Return the largest of the numbers that some records end in."""
        largest = Magnitude(1)
        for number in loop(0, count):
            largest.note(self.fields(number)[-1].load())
        return largest.value

    def fields(self, number: Index) -> list[Pointer]:
        """Return the parts of a record."""
        start = self._memory + number * sum(self._sizes)
        return [start + sum(self._sizes[:n]) for n in range(len(self._sizes))]


class Upcoming(NamedTuple):
    """What is needed after the last block of keys."""

    head: KernelAttention  # whose first block is next
    by_query: Sequence[MemRef]  # rows that are read or written then


class KeyBlock:
    """A block of keys and of their values, copied so that their rows share no set of the cache."""

    def __init__(self, writer: BlockWriter) -> None:
        self._writer = writer
        room = KEYS * tiles.padded_row(MAX_WIDTH, float32)
        self._places = [writer.work.scratch(float32, room) for _ in range(2)]
        self._of_head = Local(constant(math.nan, float32))  # the magnitude of all, once it is known

    def forget_head(self) -> None:
        """Generate the start of other keys."""
        self._of_head.value = math.nan

    def needed(self, head: KernelAttention, end: Index, reach: Expr) -> Index:
        """Return how many keys can matter to the queries before `end`; see `Masks.leave_any`."""
        if head.causal_bias is None or head.mask is not None or head.bias is not None:
            return head.keys
        is_hidden = 8 * reach * self._of_head.value < -head.causal_bias
        return where(is_hidden, minimum(end, head.keys), head.keys)

    def each(self, head: KernelAttention, stop: Index, upcoming: Upcoming) -> Iterator[None]:
        """Generate a loop over the blocks of a head that begin before `stop`, and copy each."""
        overall = Magnitude(1)
        for first in loop(0, stop, KEYS):
            self.first = first
            is_even = is_exactly(head.keys % KEYS, 0)
            self.count = KEYS if is_even else minimum(head.keys - first, KEYS)
            magnitude = Magnitude(self._writer.tile.lanes)
            keys, values = (x.sliced(0, first, self.count) for x in (head.key, head.value))
            self.read(keys, values, magnitude)
            self.magnitude = overall.note(magnitude.value)
            self._list_prefetches(head, stop, upcoming)
            yield
        self._of_head.value = where(stop == head.keys, overall.value, self._of_head.value)

    def _list_prefetches(self, head: KernelAttention, stop: Index, upcoming: Upcoming) -> None:
        listed, following = self._writer.prefetches, self.first + KEYS
        listed.clear()
        for own, later in (head.key, upcoming.head.key), (head.value, upcoming.head.value):
            base = either(following < stop, own.at(following), later.base)
            count = minimum(where(following < stop, head.keys - following, head.keys), KEYS)
            listed.add(own.based_at(base).sliced(0, 0, count))
        number, blocks = self.first // KEYS, ceil_divide(stop, KEYS)
        if head.causal_bias is not None:  # the last blocks have few matmuls
            blocks = ceil_divide(blocks, 2)
        for rows in upcoming.by_query:
            edges = (minimum(edge, blocks) for edge in (number, number + 1))
            top, end = (rows.shape[0] * edge // blocks for edge in edges)
            listed.add(rows.sliced(0, top, end - top))

    def read(self, keys: MemRef, values: MemRef, magnitude: Magnitude) -> None:
        """Generate the copies, and note their magnitude."""
        self.keys = self._copy(keys, self._places[0], magnitude)
        self.values = self._copy(values, self._places[1], magnitude)

    def _copy(self, rows: MemRef, place: Pointer, magnitude: Magnitude) -> MemRef:
        pitch = (ceil_divide(rows.shape[1], 16) | 1) * 16
        self._writer.read(rows, place, self.count, pitch, lambda row, x: magnitude.note(x))
        return MemRef(place, rows.shape, (pitch, 1))
