"""The gradient of a 3×3 weight by Winograd's method, with its steps transposed.

The method's error follows the largest input times the largest gradient of each tile, even where
no tap brings the two together. So those products are summed too, for each pair of channels. A
result stands if it, or the sum of its own terms' magnitudes, is not far below that scale, or if its
scale is small beside that of another which stands. Any other is replaced by the plain sum.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from piragua._src.codegen.flow import loop, nested, unravel, vectors, when, while_
from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    across,
    any_lane,
    constant,
    known,
    maximum,
    minimum,
    product,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, is_exactly
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, float64
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.kernels.cpu import transforms
from piragua._src.kernels.cpu.tiles import Tile, choose_tile, multiply, padded_row
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Length, MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window

_UNITS = 16  # of work, where the pixels are enough
_CHANNELS, _TILES = 64, 32  # that are taken at a time, so that the accumulators stay cached
# Results are checked in squares of this many channels. Many threads take just such squares, which
# repeats more transforms, but changes no result.
_CHECKED = 32
_SIDE = 4
_POINTS = (_SIDE + 2) ** 2
# Two more planes follow the points': the peaks' products, and the largest of those so far.
_PEAKS, _SCALES = _POINTS, _POINTS + 1
# How far below its scale a result may be, or else the sum of its terms' magnitudes. On random data,
# one result in 400 fails the first test, and its first few terms pass the second.
_RESULT_RANGE, _TERMS_RANGE = 1024, 32
# Channels that are seldom active, as after a ReLU without a norm, give many results with hardly any
# terms. Their scales are this far below those of sound results, beside which their errors vanish.
_SCALE_RANGE = 4
_MAX_REDONE = 32  # past one result in this many, it is quicker to do a whole block again


@dataclasses.dataclass(frozen=True)
class _Blocking(Generic[Length]):
    counts: tuple[Length, ...]  # of tiles
    inputs: int  # channels in a block
    outputs: int
    micro: Tile

    @staticmethod
    def of(target: Target, counts: Shape, inputs: int, outputs: int, most: int) -> _Blocking[Size]:
        inputs, outputs = min(inputs, most), min(outputs, most)
        micro = choose_tile(target, float32, outputs, inputs)
        return _Blocking(counts, ceil_divide(inputs, micro.width) * micro.width, outputs, micro)

    def pairs(self, inputs: int, outputs: int) -> int:
        return ceil_divide(inputs, self.inputs) * ceil_divide(outputs, self.outputs)


def gradient(schedule: Schedule, images: View, grads: View, windows: tuple[Window, ...]) -> View:
    """Return the sums [parts, 3, 3, out, in] over parts of the pixels."""
    inputs, outputs = known(images.shape[-1]), known(grads.shape[-1])
    counts = transforms.counts(grads.shape[:-1], windows, _SIDE)
    blocks = _Blocking.of(schedule.target, counts, inputs, outputs, _CHANNELS)
    tiles, pairs = sizes.product(counts), blocks.pairs(inputs, outputs)
    count = sizes.minimum(ceil_divide(tiles, 4 * _TILES), ceil_divide(_UNITS, pairs))
    if 2 * estimate(count) * pairs <= schedule.threads and blocks.inputs == _CHANNELS:
        smaller = _Blocking.of(schedule.target, counts, inputs, outputs, _CHECKED)
        if smaller.inputs == _CHECKED:
            blocks, pairs = smaller, smaller.pairs(inputs, outputs)
    parts = View.new(float32, (count, 3, 3, outputs, inputs))
    args, cycles = (images, grads, windows, blocks, parts), tiles * inputs * outputs
    schedule.launch(_winograd_weights, *args, units=count * pairs, cycles=cycles)
    return parts


def _winograd_weights(
    work: Work,
    images: MemRef,
    grads: MemRef,
    windows: tuple[KernelWindow, ...],
    blocks: _Blocking[Index],
    parts: MemRef,
) -> None:
    total, (outputs, inputs) = product(blocks.counts), parts.shape[-2:]
    grid = parts.shape[0], ceil_divide(outputs, blocks.outputs), ceil_divide(inputs, blocks.inputs)
    buffers = _Buffers.of(work, blocks)
    for unit in loop(work.start, work.stop):
        part, down, right = unravel(unit, grid)
        top, left = down * blocks.outputs, right * blocks.inputs
        rows = _block_length(outputs, top, blocks.outputs)
        columns = _block_length(inputs, left, blocks.inputs)
        block = _ChannelBlock(
            images.sliced(3, left, columns),
            grads.sliced(3, top, rows),
            windows,
            blocks,
            buffers,
            total * part // parts.shape[0],
            total * (part + 1) // parts.shape[0],
            parts.part(part).sliced(2, top, rows).sliced(3, left, columns),
        )
        block.by_points()
        for square in block.squares():
            with when(square.correct()):
                square.by_taps()


def _block_length(channels: Index, first: Index, block: int) -> Index:
    return block if is_exactly(channels % block, 0) else minimum(channels - first, block)


class _Buffers(NamedTuple):
    data: MemRef  # [planes, tiles, in]
    gradients: MemRef  # [planes, tiles, out]
    accumulators: MemRef  # [planes, panels, out, a panel's columns]
    spare: Pointer
    zeros: Pointer

    @classmethod
    def of(cls, work: Work, blocks: _Blocking[Index]) -> _Buffers:
        micro, planes = blocks.micro, _SCALES + 1
        height = ceil_divide(blocks.outputs, micro.rows) * micro.rows

        def buffer(rows: int, columns: int) -> MemRef:
            stride = ceil_divide(columns, micro.lanes) * micro.lanes
            step = padded_row(rows * stride, float32)
            memory = work.scratch(float32, planes * step)
            return MemRef(memory, (planes, rows, columns), (step, stride, 1))

        zeros = work.scratch(float32, 2 * _CHANNELS)
        for offset in loop(0, 2 * _CHANNELS, micro.lanes):
            (zeros + offset).store(0, Lanes.full(micro.lanes))
        return cls(
            buffer(_TILES, blocks.inputs),
            buffer(_TILES, height),
            buffer(blocks.inputs // micro.width * height, micro.width).split(1, -1, height),
            work.scratch(float32, transforms.SPARE * micro.lanes),
            zeros,
        )


class _ChannelBlock(NamedTuple):
    """Some channels of the images and the gradients, over the tiles from `start` to `stop`."""

    images: MemRef
    grads: MemRef
    windows: tuple[KernelWindow, ...]
    blocks: _Blocking[Index]
    buffers: _Buffers
    start: Index
    stop: Index
    results: MemRef  # [3, 3, out, in]
    corner: tuple[Index, Index] = 0, 0  # where its scales start among the accumulators

    def squares(self) -> Iterator[_ChannelBlock]:
        """Generate a loop over the parts of it that are checked together."""
        rows, columns = self.results.shape[2:]
        for top in loop(0, rows, _CHECKED):
            for left in loop(0, columns, _CHECKED):
                height = _block_length(rows, top, _CHECKED)
                width = _block_length(columns, left, _CHECKED)
                yield self._replace(
                    images=self.images.sliced(3, left, width),
                    grads=self.grads.sliced(3, top, height),
                    results=self.results.sliced(2, top, height).sliced(3, left, width),
                    corner=(top, left),
                )

    def by_points(self) -> None:
        """Generate the results by Winograd's method, and their scales."""
        (data, gradients, _, spare, zeros), windows = self.buffers, self.windows
        for first in loop(self.start, self.stop, _TILES):
            count = minimum(self.stop - first, _TILES)
            for n in loop(0, count):
                image, *corner = transforms.corner(first + n, self.blocks.counts, _SIDE, windows)
                for source, target in ((self.images, data), (self.grads, gradients)):
                    points = target.sliced(0, 0, _POINTS).moved(1, 0).part(n)
                    args = source.part(image), corner, windows, points, zeros, spare
                    peaks = target.at(_PEAKS, n)
                    transforms.read(*args, as_results=target is gradients, peaks=peaks)
            for plane in loop(0, _PEAKS + 1):
                self._multiply(plane, plane, count, (first > self.start) & (plane < _PEAKS))
            for _, _, accumulators, lanes in self._vectors():
                before = where(first > self.start, accumulators.at(_SCALES).load(lanes), 0)
                scales = accumulators.at(_SCALES)
                scales.store(maximum(before, accumulators.at(_PEAKS).load(lanes)), lanes)
        for row, column, accumulators, lanes in self._vectors():
            _write_taps(accumulators, self._taps(row, column), spare, lanes)

    def correct(self) -> Expr:
        """Generate the plain sum for each doubtful result. Return whether they were too many."""
        rows, columns = self.results.shape[2:]
        budget = Local((self.stop - self.start) * rows * columns // _MAX_REDONE + 1)
        for tap in nested([(0, 3)] * 2):
            floor = self._largest_sound_scale(tap) / _SCALE_RANGE
            for row, column, accumulators, lanes in self._vectors(*self.corner):
                results, scales = self._taps(row, column).at(*tap), accumulators.at(_SCALES)
                with when(any_lane(_is_doubtful(results.load(lanes), scales.load(lanes), floor))):
                    for n in loop(0, lanes.count):
                        with when(_is_doubtful(results[n], scales[n], floor) & (budget.value > 0)):
                            budget.value -= self._redo(results + n, scales[n], tap, row, column + n)
        return budget.value <= 0

    def by_taps(self) -> None:
        """Generate the results as plain sums, a tile at a time."""
        data, gradients, _, _, zeros = self.buffers
        rows, columns = self.results.shape[2:]
        for number in loop(self.start, self.stop):
            count = Local(0)
            for image, position in self._pixels(number):
                transforms.copy(self.grads.at(image, *position), gradients.at(0, count.value), rows)
                for i, j in nested([(0, 3)] * 2):
                    source = self._input(image, position, (i, j), zeros)
                    transforms.copy(source, data.at(3 * i + j, count.value), columns)
                count.value += 1
            for plane in loop(0, 9):
                self._multiply(0, plane, count.value, number > self.start)
        for row, column, accumulators, lanes in self._vectors():
            for i, j in nested([(0, 3)] * 2):
                result = self._taps(row, column).at(i, j)
                result.store(accumulators.at(3 * i + j).load(lanes), lanes)

    def _largest_sound_scale(self, tap: Sequence[Index]) -> Expr:
        largest = Local(constant(0, float32, self.blocks.micro.lanes))
        for row, column, accumulators, lanes in self._vectors(*self.corner):
            result = self._taps(row, column).at(*tap).load(lanes)
            scale = accumulators.at(_SCALES).load(lanes)
            sound = where(_is_doubtful(result, scale, 0), 0, scale)
            largest.value = where(sound > largest.value, sound, largest.value)
        return across(largest.value, maximum)

    def _redo(
        self, result: Pointer, scale: Expr, tap: Sequence[Index], row: Index, column: Index
    ) -> Expr:
        """Generate one plain sum, which ends early if it clears `result`. Return its tiles."""
        is_finite = (abs(result.load()) < math.inf) & (scale < math.inf)
        enough = where(is_finite, scale / _TERMS_RANGE, math.nan)
        total, magnitude = (Local(constant(0, float64)) for _ in range(2))
        number = Local(self.start)
        with while_(lambda: (number.value < self.stop) & ~(magnitude.value >= enough)):
            for image, position in self._pixels(number.value):
                value = self._input(image, position, tap, self.buffers.zeros)[column]
                term = (value * self.grads.at(image, *position)[row]).astype(float64)
                total.value += term
                magnitude.value += abs(term)
            number.value += 1
        with when(number.value == self.stop):
            result.store(total.value)
        return number.value - self.start

    def _multiply(self, left: Index, plane: Index, count: Index, adds: Condition) -> None:
        """Generate a plane of accumulators from that of the data, and the gradients' `left`."""
        (data, gradients, accumulators, *_), micro = self.buffers, self.blocks.micro
        rows, columns = self.results.shape[2:]
        for panel in loop(0, ceil_divide(columns, micro.width)):
            b = data.part(plane).sliced(1, panel * micro.width, micro.width)
            for row in loop(0, rows, micro.rows):
                by_output = gradients.part(left).sliced(0, 0, count).moved(0, 1)
                a = by_output.sliced(0, row, micro.rows)
                multiply(a, b, accumulators.at(plane, panel, row), micro, adds)

    def _vectors(
        self, top: Index = 0, left: Index = 0
    ) -> Iterator[tuple[Index, Index, MemRef, Lanes]]:
        """Generate a loop over the vectors of pairs of channels. Yield each one's planes too."""
        (rows, columns), micro = self.results.shape[2:], self.blocks.micro
        planes = self.buffers.accumulators.moved(0, -1)
        for row in loop(0, rows):
            for column, lanes in vectors(columns, micro.lanes):
                panel, offset = (left + column) // micro.width, (left + column) % micro.width
                accumulators = planes.part(panel, top + row, offset)
                yield row, column, accumulators, lanes

    def _taps(self, row: Index, column: Index) -> MemRef:
        return self.results.transposed((2, 3, 0, 1)).part(row, column)

    def _pixels(self, number: Index) -> Iterator[tuple[Index, list[Index]]]:
        image, *corner = transforms.corner(number, self.blocks.counts, _SIDE, self.windows)
        for _, position in transforms.results(corner, _SIDE, self.windows, self.grads.shape[1:3]):
            yield image, position

    def _input(
        self, image: Index, position: Sequence[Index], tap: Sequence[Index], zeros: Pointer
    ) -> Pointer:
        first = [window.start(n) for window, n in zip(self.windows, position, strict=True)]
        return transforms.pixel(self.images.part(image), first, tap, self.windows, zeros)


def _is_doubtful(result: Expr, scale: Expr, floor: Expr | int) -> Expr:
    is_sound = (abs(result) >= scale / _RESULT_RANGE) | (scale <= floor)
    return ~(is_sound & (abs(result) < math.inf))


def _write_taps(accumulators: MemRef, taps: MemRef, spare: Pointer, lanes: Lanes) -> None:
    matrix = transforms.at_points(transforms.Form(_SIDE, 3)).T.tolist()
    size, whole = _SIDE + 2, Lanes.full(lanes.width)

    def load(i: Index, j: int) -> Expr:
        return accumulators.at(i * size + j).load(whole)

    def transform(values: Sequence[Expr]) -> list[Expr]:
        return [transforms.dot(factors, values) for factors in matrix]

    transforms.both_ways(
        transform, size, load, lambda i, j, x: taps.at(i, j).store(x, lanes), spare, whole
    )
