"""The kernels of sorting and of searching in sorted rows.

Sorting works on pairs of an integer key and a position, which lie side by side. Every step is
stable. The first `k` of a long row are found by sorting a few, and then taking in only those
elements that beat the last one kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, true_lanes, vectors, when, while_
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    clamp,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, float32, int32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.units import indices_of, piece_count, row_pieces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, coalesced

_PAIR = Lanes.full(2)
_MIN_CANDIDATES = 32  # that gather before they are sorted again
_COUNTED_VECTORS = 12  # up to so many, comparing all with all is quicker than a radix sort
_SHORT_DIGIT, _LONG_DIGIT = 8, 11  # bits; a long one needs as many pairs as it has values


def integer_like(dtype: DType) -> DType:
    """Return the integers that are as wide as `dtype` is in a vector."""
    return int64 if dtype.itemsize == 8 else int32


def require_int32(length: sizes.Size) -> None:
    """Leave an axis to the interpreter if its positions do not fit in an int32."""
    if not sizes.may_be_at_most(length, 2**31 - 64):
        raise NotImplementedError("an axis is too long")


def sort_keys(x: Expr, descending: bool = False) -> Expr:
    """Return integers that rise in the wanted order. NaN is above all else, and -0.0 is 0.0."""
    kind = integer_like(x.dtype)
    if x.dtype.kind == "f":
        x = x.astype(dtypes.widened(x.dtype))
        bits = where(x == x, x + 0.0, math.nan).view(kind)
        x = where(bits < 0, bits ^ (2 ** (8 * kind.itemsize - 1) - 1), bits)
    return ~x.astype(kind) if descending else x.astype(kind)


def leading_order(schedule: Schedule, x: View, descending: bool, result: View) -> None:
    """Write the first positions, as many as `result` holds, that sort each dense row of `x`."""
    rows, length, count = sizes.product(x.shape[:-1]), x.shape[-1], result.shape[-1]
    capacity = sizes.minimum(sizes.maximum(2 * count, _MIN_CANDIDATES), length)
    buffers, cycles = _buffers(schedule, x, capacity), rows * (length + 30 * capacity)
    args = x, descending, capacity, buffers, result
    schedule.launch(_sort, *args, units=buffers.shape[0], cycles=cycles)


def _buffers(schedule: Schedule, x: View, capacity: sizes.Size) -> View:
    """Return two buffers of pairs for each unit of work, which is a share of the rows of `x`."""
    require_int32(x.shape[-1])
    kind = integer_like(x.dtype)
    room = capacity + 2 * schedule.target.lanes(kind)  # whole vectors reach beyond the last pair
    parts = sizes.minimum(sizes.product(x.shape[:-1]), 2 * schedule.threads)
    return View.new(kind, (parts, 2, 2 * room))


def _own_rows(work: Work, x: MemRef, buffers: MemRef) -> Iterator[list[Index]]:
    rows, parts = language.product(x.shape[:-1]), buffers.shape[0]
    return indices_of(rows * work.start // parts, rows * work.stop // parts, x.shape[:-1])


def _sort(
    work: Work, x: MemRef, descending: bool, capacity: Index, buffers: MemRef, result: MemRef
) -> None:
    length, wanted = x.shape[-1], result.shape[-1]
    width = language.current().target.lanes(buffers.dtype)
    pairs = _Pairs(work, buffers.part(work.start))
    for index in _own_rows(work, x, buffers):
        row, seen, is_done = x.at(*index), Local(capacity), Local(constant(False, dtypes.bool_))
        pairs.fill(row, capacity, descending)
        with while_(lambda: ~is_done.value):  # noqa: B023
            pairs.sort()
            is_done.value = seen.value >= length
            pairs.count.value, last = wanted, pairs.start[2 * wanted - 2]
            with while_(lambda: (seen.value < length) & (pairs.count.value < capacity)):  # noqa: B023
                _take_in(pairs, row, seen.value, length, last, descending)
                seen.value += width
        target, start = result.part(*index), pairs.start
        for column in loop(0, wanted):
            target.at(column).store(start[2 * column + 1])


def _take_in(
    pairs: _Pairs, row: Pointer, column: Index, length: Index, last: Expr, descending: bool
) -> None:
    """Append those of a vector of elements whose keys are below `last`."""
    width = language.current().target.lanes(last.dtype)
    for is_whole in branches(column + width <= length):
        lanes = Lanes(width, width if is_whole else length - column)
        beats = sort_keys((row + column).load(lanes), descending) < last
        for lane in true_lanes(beats if is_whole else beats & lanes.mask()):
            end = pairs.start + 2 * pairs.count.value
            end[0], end[1] = sort_keys(row[column + lane], descending), column + lane
            pairs.count.value += 1


class _Pairs:
    """Keys with their positions, in one of two buffers. Each pass moves them to the other."""

    def __init__(self, work: Work, buffers: MemRef) -> None:
        self._kind = buffers.dtype
        self._present, self._other = (Local(buffers.at(n).address) for n in range(2))
        self._counts = work.scratch(int32, 1 << _LONG_DIGIT)
        self.count = Local(0)

    @property
    def start(self) -> Pointer:
        """Where they lie here."""
        return Pointer.at(self._present.value, self._kind)

    def _swap(self) -> tuple[Pointer, Pointer]:
        """Generate the start of a pass. Return where the pairs are, and where it must put them."""
        source = self.start
        self._present.value, self._other.value = self._other.value, self._present.value
        return source, self.start

    def fill(self, row: Pointer, count: Index, descending: bool) -> None:
        """Generate the pairs of the first elements of a row."""
        width = language.current().target.lanes(self._kind)
        interleaved = [lane + half for lane in range(width) for half in (0, width)]
        for column, lanes in vectors(count, width):
            places = lanes.numbers().astype(self._kind) + as_expr(column, self._kind)
            both = sort_keys((row + column).load(lanes), descending).shuffled(interleaved, places)
            (self.start + 2 * column).store(both, Lanes.full(2 * width))
        self.count.value = count

    def sort(self) -> None:
        """Generate a stable sort by the keys."""
        most = _COUNTED_VECTORS * language.current().target.lanes(float32)
        for is_short in branches(self.count.value <= most):
            if is_short:
                self._sort_by_counting()
            else:
                self._sort_by_digits()

    def _sort_by_counting(self) -> None:
        """A pair's rank is the number of smaller keys, and of equal ones before it."""
        (source, target), count, kind = self._swap(), self.count.value, self._kind
        lanes = Lanes.full(language.current().target.lanes(kind))
        for first in loop(0, count, lanes.width):
            own, last = self._keys_at(source, first), minimum(first + lanes.width, count)
            ranks, numbers = Local(constant(0, kind, lanes.width)), lanes.numbers().astype(kind)
            for other in loop(0, first):
                ranks.value += (source[2 * other] <= own).astype(kind)
            for other in loop(first, last):
                key, is_earlier = source[2 * other], as_expr(other - first, kind) < numbers
                ranks.value += ((key < own) | ((key == own) & is_earlier)).astype(kind)
            for other in loop(last, count):
                ranks.value += (source[2 * other] < own).astype(kind)
            self._counts.store(ranks.value, lanes)
            for number in loop(first, last):
                rank = self._counts[number - first].astype(int64)
                (target + 2 * rank).store((source + 2 * number).load(_PAIR), _PAIR)

    def _span(self) -> tuple[Expr, Expr]:
        """Generate the lowest key, and the bits that the others need above it."""
        whole = Lanes.full(language.current().target.lanes(self._kind))
        lowest, highest = (Local(self.start[0].repeated(whole.width)) for _ in range(2))
        for first, lanes in vectors(self.count.value, whole.width):
            keys = where(lanes.mask(), self._keys_at(self.start, first), lowest.value)
            lowest.value, highest.value = minimum(lowest.value, keys), maximum(highest.value, keys)
        low = language.across(lowest.value, minimum).astype(int64)
        return low, language.bit_length(language.across(highest.value, maximum).astype(int64) - low)

    def _keys_at(self, start: Pointer, first: Index) -> Expr:
        both = Lanes.full(2 * language.current().target.lanes(self._kind))
        return (start + 2 * first).load(both).shuffled(range(0, both.width, 2))

    def _count(self, source: Pointer, digits: _Digits) -> None:
        """Generate the number of keys that have each digit."""
        for digit in loop(0, digits.mask + 1, 16):
            (self._counts + digit).store(0, Lanes.full(16))
        for number in loop(0, self.count.value):
            place = self._counts + digits.of(source[2 * number])
            place[0] += 1

    def _sort_by_digits(self) -> None:
        """Sort from the lowest digit on, by only as many bits as the keys span."""
        count, counts, (low, bits) = self.count.value, self._counts, self._span()
        longest = where(count < 1 << _LONG_DIGIT, _SHORT_DIGIT, _LONG_DIGIT)
        digit_bits = ceil_divide(bits, maximum(ceil_divide(bits, longest), 1))
        for shift in loop(0, bits, digit_bits):
            (source, target), digits = self._swap(), _Digits(low, shift, _ones(digit_bits))
            self._count(source, digits)
            total = Local(constant(0, int32))
            for digit in loop(0, digits.mask + 1):
                total.value, counts[digit] = total.value + counts[digit], total.value
            for number in loop(0, count):
                place = counts + digits.of(source[2 * number])
                rank = place[0]
                place[0] = rank + 1
                (target + 2 * rank.astype(int64)).store((source + 2 * number).load(_PAIR), _PAIR)

    def position_of(self, wanted: Expr) -> Expr:
        """Generate the position that has a rank. Each pass keeps the pairs with its first digit."""
        rank, is_mixed = Local(wanted), Local(constant(True, dtypes.bool_))
        width = language.current().target.lanes(self._kind)
        with while_(lambda: is_mixed.value & (self.count.value > _MIN_CANDIDATES)):
            count, (low, bits) = self.count.value, self._span()
            is_mixed.value = bits > 0
            digit_bits = clamp(language.bit_length(count) - 2, 1, _LONG_DIGIT)
            digits = _Digits(low, maximum(bits - digit_bits, 0), _ones(digit_bits))
            source, target = self._swap()
            self._count(source, digits)
            digit = Local(0)
            with while_(lambda: rank.value >= self._counts[digit.value]):
                rank.value -= self._counts[digit.value]
                digit.value += 1
            self.count.value = 0
            for first, lanes in vectors(count, width):
                is_kept = digits.of(self._keys_at(source, first)) == digit.value
                for lane in true_lanes(is_kept & lanes.mask()):
                    pair = (source + 2 * (first + lane)).load(_PAIR)
                    (target + 2 * self.count.value).store(pair, _PAIR)
                    self.count.value += 1
        with when(is_mixed.value):
            self._sort_by_counting()
        return self.start[2 * rank.value + 1]


class _Digits(NamedTuple):
    """Some bits of how far each key is above the lowest."""

    low: Expr
    shift: Index
    mask: Expr

    def of(self, keys: Expr) -> Expr:
        """Generate the digit of each key."""
        return language.shifted_down(keys.astype(int64) - self.low, self.shift) & self.mask


def _ones(count: Expr) -> Expr:
    return language.shifted_down(constant((1 << _LONG_DIGIT) - 1, int64), _LONG_DIGIT - count)


def select(schedule: Schedule, x: View, ranks: View, result: View) -> None:
    """Write the position that has each rank in a dense row of `x`. The rows of all three match."""
    buffers = _buffers(schedule, x, x.shape[-1])
    cycles = sizes.product(result.shape) * (200 + 6 * x.shape[-1])
    args = x, ranks, buffers, result, schedule.fault
    schedule.launch(_select, *args, units=buffers.shape[0], cycles=cycles)


def _select(
    work: Work, x: MemRef, ranks: MemRef, buffers: MemRef, result: MemRef, fault: MemRef
) -> None:
    length, pairs = x.shape[-1], _Pairs(work, buffers.part(work.start))
    for index in _own_rows(work, x, buffers):
        for column in loop(0, result.shape[-1]):
            rank = ranks.at(*index, column).load().astype(int64)
            rank = where(rank < 0, rank + length, rank)
            with when(~language.is_position(rank, length)):
                fault.base.release(1)
            pairs.fill(x.at(*index), length, False)
            result.at(*index, column).store(pairs.position_of(clamp(rank, 0, length - 1)))


def search(schedule: Schedule, sequence: View, values: View, right: bool, result: View) -> None:
    """Write how many elements of a sorted row are below each value, or with `right` at most it."""
    length, step = sequence.shape[-1], sequence.strides[-1]
    starts = sequence.part(0) if sequence.rank == 1 else sequence.sliced(sequence.rank - 1, 0, 1)
    views = coalesced([result, values, starts.broadcast_to(values.shape)])
    result, values, starts = (view.with_shape(views[0].shape) for view in views)
    args = starts, length, step, values, right, result
    cycles = 16 * sizes.product(result.shape)
    schedule.launch(_search, *args, units=piece_count(result.shape), cycles=cycles)


def _search(
    work: Work,
    starts: MemRef,
    length: Index,
    step: Index,
    values: MemRef,
    right: bool,
    result: MemRef,
) -> None:
    """Halve the range in all lanes at once. Two vectors hide the latency of their gathers."""
    width = 2 * language.current().target.lanes(float32)
    for index, left, count in row_pieces(work, result.shape):
        for column, lanes in vectors(count, width, result.shape[-1] % width):
            at = *index, left + column
            value = values.at(*at).load(lanes, values.strides[-1])
            row, offsets = starts.at(*at), lanes.offsets(starts.strides[-1])
            found, size = Local(constant(0, int64, width)), Local(length)
            with while_(lambda: size.value > 0):  # noqa: B023
                half = maximum(size.value // 2, 1)
                probes = found.value + (half - 1)
                is_passed = _sorts_before(row.gather(offsets + probes * step), value, right)
                found.value = where(is_passed, found.value + half, found.value)
                size.value -= half
            result.at(*at).store(found.value, lanes, result.strides[-1])


def _sorts_before(met: Expr, value: Expr, if_equal: bool) -> Expr:
    met, value = (x.astype(dtypes.widened(x.dtype)) for x in (met, value))
    is_nan = value != value  # it sorts last
    return (met <= value) | is_nan if if_equal else (met < value) | (is_nan & (met == met))
