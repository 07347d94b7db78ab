"""Matmuls of a few rows with a large matrix, which take as long as reading that matrix.

A core reads memory fastest from several places at once, since its prefetcher keeps only a few
lines of each in flight: eight streams gave 1.7 times the bandwidth of one. So each kernel here
walks `STREAMS` distant parts of the matrix side by side, and decodes them in registers.

| Kernel | The matrix | Its streams are |
|---|---|---|
| `_weighted_rows` | has dense rows, or is in panels of floats | stretches of K |
| `_dot_products` | has dense columns | columns |
| `_coded_panels` | is in panels of codes, one vector wide | panels |
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Iterator

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors, when
from piragua._src.codegen.language import Expr, Index, across, constant, fma, known, minimum
from piragua._src.codegen.memory import Lanes, Local, Pointer, is_exactly, on_stack
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, bfloat16, float32, widened
from piragua._src.core.sizes import Dim, Size, ceil_divide
from piragua._src.kernels.constants import MIN_GROUP
from piragua._src.kernels.cpu import amx, gemm, low_precision, packing, tiles
from piragua._src.kernels.cpu.codes import PackedCodes, Panel, pack_codes
from piragua._src.kernels.cpu.tiles import indicator
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate

STREAMS = 8
AHEAD = 512  # bytes that each stream prefetches
MIN_ELEMENTS = 1 << 16  # a smaller matrix may well be in the cache
_MIN_K = 128  # with fewer terms, storing and adding the partial sums takes most of the time
# From more rows on, tiles are quicker. They pay latest where each run would pack the matrix.
MAX_ROWS, _MAX_ROWS_IF_PACKED, _MAX_ROWS_IF_NARROW = 16, 8, 4
# A recurrent layer's weight stays in the cache, from which tiles are twice as quick at four rows.
_MAX_RECURRENT_BYTES, _MAX_ROWS_IF_RECURRENT = 1 << 22, 2
_STRIP = 2048  # columns whose accumulators stay in the cache
_BLOCK_BYTES, _MAX_K_BLOCKS = 1 << 16, 8
_BYTES_A_CYCLE = 4
_MANY_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of a matmul, for a kernel that takes up to `most`."""

    count: Size
    most: int

    @property
    def are_many(self) -> Size:
        """1 if they are too many, and else 0."""
        return indicator(self.count // (self.most + 1))

    @property
    def may_be_few(self) -> bool:
        """Whether the kernel is worth compiling."""
        is_foreseen = all(symbol.typical for symbol in sizes.symbols_in(self.count))
        return not is_foreseen or estimate(self.count) <= self.most

    def units(self, count: Size) -> Size:
        """Return the units of a launch that only runs if they are few."""
        return count * (1 - self.are_many)

    def if_many(self, schedule: Schedule) -> Iterator[None]:
        """Yield for the launches that serve all other rows, unless there can be none."""
        if not self.may_be_few:
            yield
        elif isinstance(self.are_many, Dim):
            with schedule.unless_zero(self.are_many):
                yield

    @property
    def held(self) -> Size:
        """For how many the kernel needs memory."""
        return sizes.minimum(self.count, self.most)


def matmul(schedule: Schedule, left: View, right: View, epilogue: FusedExpression) -> None:
    """Do what `gemm.matmul` does. If only a run tells how many rows there are, it chooses."""
    rows = _launch_for_few(schedule, left, right, epilogue)
    for _ in [None] if rows is None else rows.if_many(schedule):
        gemm.matmul(schedule, left, right, epilogue)


def _launch_for_few(
    schedule: Schedule, left: View, right: View, epilogue: FusedExpression
) -> Rows | None:
    """Launch the kernel that suits the matrix, if there is one."""
    is_float = widened(left.dtype) is float32 is widened(right.dtype)
    if not is_float or any(length != 1 for length in right.shape[:-2]):
        return None
    matrix = right.part(*[0] * (right.rank - 2))
    k_size, columns = matrix.shape
    rows = Rows(sizes.product(left.shape[:-1]), _max_rows(schedule, matrix))
    x = left.reshaped((rows.count, left.shape[-1]))
    if x is None or not rows.may_be_few or not _is_large(matrix):
        return None
    sizes.require_equal(x.shape[1], k_size)
    epilogue = epilogue.as_rows()
    if matrix.is_widened:
        return rows if _launch_coded(schedule, x, matrix, rows, epilogue) else None
    size = estimate(k_size * columns) * matrix.dtype.itemsize
    if matrix.is_constant() and size <= gemm.MAX_PACKED_BYTES:
        x, strips = _packed(schedule, x, matrix, rows)
        parts = _launch_weighted(schedule, x, strips, columns, rows)
    elif is_exactly(matrix.strides[1], 1):
        strips = _as_strips(matrix)
        parts = _launch_weighted(schedule, x, strips, columns, rows)
    elif is_exactly(matrix.strides[0], 1) and x.has_dense_rows():
        parts = _launch_dots(schedule, x, matrix.moved(1, 0), rows)
    else:
        return None
    launch_sum(schedule, parts, rows, left.dtype, epilogue)
    return rows


def _max_rows(schedule: Schedule, matrix: View) -> int:
    size = estimate(sizes.product(matrix.shape)) * matrix.dtype.itemsize
    is_narrow = matrix.is_widened or matrix.dtype is not float32
    is_packed_once = matrix.is_constant() or matrix.base.storage in schedule.unchanging
    if schedule.is_in_loop and is_packed_once and not is_narrow and size <= _MAX_RECURRENT_BYTES:
        return _MAX_ROWS_IF_RECURRENT
    if not matrix.is_constant():
        return MAX_ROWS
    return _MAX_ROWS_IF_NARROW if is_narrow else _MAX_ROWS_IF_PACKED


def _is_large(matrix: View) -> bool:
    """A matrix of unknown size is, unless an eager call says so, taken to be an activation."""
    is_foreseen = all(symbol.typical for symbol in sizes.symbols_in(matrix.shape))
    k_size, columns = map(estimate, matrix.shape)
    return is_foreseen and k_size >= _MIN_K and columns >= 16 and k_size * columns >= MIN_ELEMENTS


def _zero(lanes: int) -> Expr:
    return constant(0, float32, lanes)


def prefetch_ahead(place: Pointer) -> None:
    """Generate the fetch of what a stream will read soon."""
    (place + AHEAD // place.dtype.itemsize).prefetch(level=1)


# Dense rows. Threads share blocks of K, which sizes alone decide, and the parts are then added up.


def _packed(schedule: Schedule, x: View, matrix: View, rows: Rows) -> tuple[View, View]:
    """Return the operands as `gemm` has them, so that both share one packed form."""
    target = schedule.target
    if x.dtype is bfloat16:
        assert "bfloat16" in target.precisions
        x = low_precision.paired(schedule, x)
        matrix = low_precision.paired(schedule, matrix.moved(0, 1)).moved(1, 0)
    held = packing.packed_vectors(matrix, 0, target.lanes(matrix.dtype))
    tile = amx.choose_tile(target, x.dtype, (_MANY_ROWS, *matrix.shape), held)
    tile = tile or tiles.choose_tile(target, matrix.dtype, _MANY_ROWS, matrix.shape[1], held)
    return x, packing.pack(schedule, matrix, 0, tile.width)


def _as_strips(matrix: View) -> View:
    """Return a matrix as [strips, K, width]. The last strip may reach beyond its columns."""
    k_size, columns = matrix.shape
    width = sizes.minimum(columns, _STRIP)
    shape = ceil_divide(columns, _STRIP), k_size, width
    return View(matrix.base, shape, (_STRIP, *matrix.strides))


def _launch_weighted(schedule: Schedule, x: View, strips: View, columns: Size, rows: Rows) -> View:
    count, k_size, width = strips.shape
    size = k_size * width * strips.dtype.itemsize
    most = sizes.minimum(sizes.minimum(size // _BLOCK_BYTES, k_size // 64), _MAX_K_BLOCKS)
    blocks = sizes.maximum(most // 2 * 2, 1)
    lanes = schedule.target.lanes(float32)
    parts = View.new(float32, (blocks, rows.held, ceil_divide(columns, lanes) * lanes))
    units, cycles = rows.units(count * blocks), count * size // _BYTES_A_CYCLE
    schedule.launch(_weighted_rows, x, strips, columns, parts, units=units, cycles=cycles)
    return parts


def _weighted_rows(work: Work, x: MemRef, strips: MemRef, columns: Index, parts: MemRef) -> None:
    _, k_size, width = strips.shape
    blocks, whole = parts.shape[0], Lanes.full(language.current().target.lanes(float32))
    for unit in loop(work.start, work.stop):
        strip, block = unit // blocks, unit % blocks
        is_even = isinstance(width, int) and is_exactly(columns % width, 0)
        count = width if is_even else minimum(width, columns - strip * width)
        matrix = strips.part(strip).sliced(1, 0, count)
        sums = parts.part(block).sliced(1, strip * width, count)
        for row in loop(0, x.shape[0]):
            for column in loop(0, count, whole.width):
                sums.at(row, column).store(0, whole)
        start, stop = (k_size // STREAMS * edge // blocks for edge in (block, block + 1))
        first, length = start * STREAMS, stop - start
        for k in loop(first, first + length):
            steps = [k + stream * length for stream in range(STREAMS)]
            _add_rows(x, matrix, steps, sums, _leap(matrix, first + length - k, length))
        if not is_exactly(k_size % STREAMS, 0):
            with when(block == blocks - 1):
                for k in loop(stop * STREAMS, k_size):
                    _add_rows(x, matrix, [k], sums, 0)


def _leap(matrix: MemRef, left: Index, length: Index) -> Index:
    """Return how much further to prefetch, so that a stream's last rows fetch its next block's."""
    stride = matrix.strides[0]
    if not isinstance(stride, int) or stride * matrix.dtype.itemsize > AHEAD:
        return 0
    is_ending = left * stride * matrix.dtype.itemsize <= AHEAD
    return language.where(is_ending, (STREAMS - 1) * length * stride, 0)


def _add_rows(x: MemRef, matrix: MemRef, steps: list[Index], sums: MemRef, leap: Index) -> None:
    """Generate `sums += x[:, steps] @ matrix[steps]`. Rows of `sums` hold whole vectors."""
    whole = Lanes.full(language.current().target.lanes(float32))
    dtype = widened(x.dtype)  # or int32, which holds two bfloat16s
    factors = on_stack(dtype, MAX_ROWS * len(steps))
    for row in loop(0, x.shape[0]):
        for number, k in enumerate(steps):
            factors[row * len(steps) + number] = x.at(row, k).load()
    starts = [matrix.at(k) for k in steps]
    for column, lanes in vectors(matrix.shape[1], whole.width):
        loaded = [(start + column).load(lanes).astype(dtype) for start in starts]
        for start in starts:
            prefetch_ahead(start + (column + leap))
        for row in loop(0, x.shape[0]):
            total = sums.at(row, column).load(whole)
            for number, weights in enumerate(loaded):
                factor = factors[row * len(steps) + number]
                total = low_precision.accumulate(dtype, total, factor, weights)
            sums.at(row, column).store(total, whole)


def launch_sum(
    schedule: Schedule, parts: View, rows: Rows, dtype: DType, epilogue: FusedExpression
) -> None:
    """Add up `parts` [parts, rows, columns], and put that through the epilogue as `dtype`."""
    lanes = schedule.target.lanes(float32)
    count = ceil_divide(epilogue.shape[-1], lanes)
    cycles = epilogue.cycles(lanes) + 2 * parts.shape[0] * rows.count * count
    args = parts, rows.count, dtype, epilogue
    schedule.launch(_sum_of_parts, *args, units=rows.units(count), cycles=cycles)


def _sum_of_parts(
    work: Work, parts: MemRef, rows: Index, dtype: DType, epilogue: KernelExpression
) -> None:
    width, columns = language.current().target.lanes(float32), epilogue.shape[-1]
    first = work.start * width
    count = minimum(work.stop * width, columns) - first
    for number, row in epilogue.rows(0, rows):
        for offset, lanes in vectors(count, width, columns % width):
            if is_exactly(columns % width, 0) and not is_exactly(lanes.count, width):
                continue
            total = Local(parts.at(0, number, first + offset).load(lanes))
            for part in loop(1, parts.shape[0]):
                total.value += parts.at(part, number, first + offset).load(lanes)
            row.store(first + offset, lanes, total.value.astype(dtype))


# Dense columns.


def _launch_dots(schedule: Schedule, x: View, columns: View, rows: Rows) -> View:
    """`columns` is the transposed matrix."""
    count, k_size = columns.shape
    sums = View.new(float32, (rows.held, count))
    units = rows.units(ceil_divide(count, STREAMS))
    cycles = count * k_size * columns.dtype.itemsize // _BYTES_A_CYCLE
    schedule.launch(_dot_products, x, columns, sums, units=units, cycles=cycles)
    return sums.unsqueezed(0)


def _dot_products(work: Work, x: MemRef, columns: MemRef, sums: MemRef) -> None:
    (count, k_size), width = columns.shape, language.current().target.lanes(float32)
    units = ceil_divide(count, STREAMS)
    for unit in loop(work.start, work.stop):
        numbers = [stream * units + unit for stream in range(STREAMS)]
        starts = [columns.at(minimum(number, count - 1)) for number in numbers]
        for row in loop(0, x.shape[0]):
            totals = [Local(_zero(width)) for _ in starts]
            for k, lanes in vectors(k_size, width):
                factors = x.at(row, k).load(lanes).astype(float32)
                for start, total in zip(starts, totals, strict=True):
                    weights = (start + k).load(lanes).astype(float32)
                    total.value = fma(factors, weights, total.value)
                    prefetch_ahead(start + k)
            for number, total in zip(numbers, totals, strict=True):
                with when(number < count):
                    sums.at(row, number).store(across(total.value, operator.add))


# Codes.


def _launch_coded(
    schedule: Schedule, x: View, matrix: View, rows: Rows, epilogue: FusedExpression
) -> bool:
    lanes = schedule.target.lanes(float32)
    codes = pack_codes(matrix, 0, lanes)
    if codes is None or codes.group * codes.encoding.steps < MIN_GROUP:
        return False
    panels, threads = known(codes.panels.shape[0]), schedule.threads
    # Each column is summed in the same order, however many streams there are.
    choices = STREAMS, STREAMS + 1, STREAMS - 1, STREAMS - 2
    streams = min(choices, key=lambda n: n * ceil_divide(panels, n * threads))
    units = rows.units(ceil_divide(panels, streams))
    cycles = 2 * rows.count * panels * matrix.shape[0]
    schedule.launch(_coded_panels, x, codes, streams, epilogue, units=units, cycles=cycles)
    return True


def _coded_panels(
    work: Work,
    x: MemRef,
    codes: PackedCodes[Pointer, Index],
    streams: int,
    epilogue: KernelExpression,
) -> None:
    count, _, width = map(known, codes.panels.shape)
    units, whole = ceil_divide(count, streams), Lanes.full(width)
    sums, columns = on_stack(float32, streams * width), known(epilogue.shape[-1])
    for unit in loop(work.start, work.stop):
        panels = [codes.panel(0, minimum(n * units + unit, count - 1)) for n in range(streams)]
        for number, row in epilogue.rows(0, x.shape[0]):
            _multiply_panels(x.part(number), panels, sums)
            for stream in loop(0, streams):
                column = (stream * units + unit) * width
                total = (sums + stream * width).load(whole)
                with when(column + width <= columns):
                    row.store(column, whole, total)
                if rest := columns % width:
                    with when(column == columns - rest):
                        row.store(column, Lanes(width, rest), total)


def _multiply_panels(x: MemRef, panels: list[Panel], sums: Pointer) -> None:
    """Generate the product of a row with each panel, as a vector of `sums`."""
    values, _, encoding, group = panels[0]
    elements, width = map(known, values.shape)
    whole = Lanes.full(width)
    unrolled = math.gcd(4 // values.dtype.itemsize, group)  # to a vector's worth of bytes
    places = [sums + number * width for number in range(len(panels))]
    for place in places:
        place.store(0, whole)
    for number in loop(0, elements // group):
        totals = [Local(_zero(width)) for _ in panels]
        for first in loop(number * group, (number + 1) * group, unrolled):
            for element in (first + offset for offset in range(unrolled)):
                factors = [x.at(element * encoding.steps + n).load() for n in range(encoding.steps)]
                for panel, total in zip(panels, totals, strict=True):
                    for factor, weights in zip(factors, panel.decoded(element, 0), strict=True):
                        total.value = fma(factor, weights, total.value)
            for panel in panels:
                prefetch_ahead(panel.values.at(first))
        for panel, total, place in zip(panels, totals, places, strict=True):
            scale = panel.scale(number, 0)
            place.store(fma(total.value, 1 if scale is None else scale, place.load(whole)), whole)
            if panel.scales is not None:
                (panel.scales.at(number) + 4 * width).prefetch(level=1)
