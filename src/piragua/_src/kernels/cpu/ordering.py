"""The kernels of sorting and of searching in sorted rows.

Sorting works on pairs of an integer key and a position, which lie side by side. Every step is
stable. The first `k` of a long row are found by sorting a few, and then taking in only those
elements that beat the last one kept.
"""

from __future__ import annotations

import math

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, true_lanes, unravel, vectors, while_
from piragua._src.codegen.language import Expr, Index, as_expr, constant, maximum, minimum, where
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, float32, int32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.units import piece_count, row_pieces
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


def _keys(x: Expr, descending: bool) -> Expr:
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
    require_int32(length)
    kind = integer_like(x.dtype)
    capacity = sizes.minimum(sizes.maximum(2 * count, _MIN_CANDIDATES), length)
    room = capacity + 2 * schedule.target.lanes(kind)  # whole vectors reach beyond the last pair
    parts = sizes.minimum(rows, 2 * schedule.threads)  # each has buffers of its own
    buffers = View.new(kind, (parts, 2, 2 * room))
    cycles = rows * (length + 30 * capacity)
    args = x, descending, capacity, buffers, result
    schedule.launch(_sort, *args, units=parts, cycles=cycles)


def _sort(
    work: Work, x: MemRef, descending: bool, capacity: Index, buffers: MemRef, result: MemRef
) -> None:
    (*shape, length), wanted, kind = x.shape, result.shape[-1], buffers.dtype
    rows, parts = language.product(shape), buffers.shape[0]
    width = language.current().target.lanes(kind)
    pairs = _Pairs(work, buffers.part(work.start))
    interleaved = [lane + half for lane in range(width) for half in (0, width)]
    for number in loop(rows * work.start // parts, rows * work.stop // parts):
        index = unravel(number, shape)
        row, is_done = x.at(*index), Local(constant(False, dtypes.bool_))
        for column, lanes in vectors(capacity, width):
            places = lanes.numbers().astype(kind) + as_expr(column, kind)
            both = _keys((row + column).load(lanes), descending).shuffled(interleaved, places)
            (pairs.start + 2 * column).store(both, Lanes.full(2 * width))
        pairs.count.value, seen = capacity, Local(capacity)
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
        beats = _keys((row + column).load(lanes), descending) < last
        for lane in true_lanes(beats if is_whole else beats & lanes.mask()):
            end = pairs.start + 2 * pairs.count.value
            end[0], end[1] = _keys(row[column + lane], descending), column + lane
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
            both = (source + 2 * first).load(Lanes.full(2 * lanes.width))
            own, last = both.shuffled(range(0, both.lanes, 2)), minimum(first + lanes.width, count)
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

    def _sort_by_digits(self) -> None:
        """Sort from the lowest digit on, by only as many bits as the keys span."""
        count, start, counts = self.count.value, self.start, self._counts
        lowest, highest = Local(start[0]), Local(start[0])
        for number in loop(1, count):
            lowest.value = minimum(lowest.value, start[2 * number])
            highest.value = maximum(highest.value, start[2 * number])
        low = lowest.value.astype(int64)
        bits = language.bit_length(highest.value.astype(int64) - low)
        longest = where(count < 1 << _LONG_DIGIT, _SHORT_DIGIT, _LONG_DIGIT)
        digit_bits = ceil_divide(bits, maximum(ceil_divide(bits, longest), 1))
        mask = language.shifted_down(
            constant((1 << _LONG_DIGIT) - 1, int64), _LONG_DIGIT - digit_bits
        )
        for shift in loop(0, bits, digit_bits):
            source, target = self._swap()

            def counter(number: Index, source: Pointer = source, shift: Index = shift) -> Pointer:
                key = source[2 * number].astype(int64) - low
                return counts + (language.shifted_down(key, shift) & mask)

            for digit in loop(0, mask + 1, 16):
                (counts + digit).store(0, Lanes.full(16))
            for number in loop(0, count):
                place = counter(number)
                place[0] += 1
            total = Local(constant(0, int32))
            for digit in loop(0, mask + 1):
                total.value, counts[digit] = total.value + counts[digit], total.value
            for number in loop(0, count):
                place = counter(number)
                rank = place[0]
                place[0] = rank + 1
                (target + 2 * rank.astype(int64)).store((source + 2 * number).load(_PAIR), _PAIR)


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
