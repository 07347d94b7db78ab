"""The gradient of a 3×3 weight by Winograd's method, with its steps transposed.

The method's error follows the largest input times the largest gradient of each square, even where
no tap brings the two together. So those products are summed too, for each pair of channels. A
result stands if it, or the sum of its own terms' magnitudes, is not far below that scale, or if its
scale is small beside that of another which stands. Any other is replaced by the plain sum.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from piragua._src.codegen.flow import loop, nested, unravel, vectors, when, while_
from piragua._src.codegen.language import (
    Expr,
    Index,
    across,
    any_lane,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, float64
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu import tiles, transforms
from piragua._src.kernels.cpu.tiles import Tile
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View
from piragua._src.kernels.windows import Window

_UNITS = 16  # of work, where the pixels are enough
_CHANNELS, _SQUARES = 64, 32  # that are taken at a time, so that the sums stay in the cache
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


class _Blocking(NamedTuple):
    counts: Shape  # of squares
    inputs: int  # channels in a block
    outputs: int
    tile: Tile


def gradient(schedule: Schedule, images: View, grads: View, windows: tuple[Window, ...]) -> View:
    """Return the sums [parts, 3, 3, out, in] over parts of the pixels."""
    inputs, outputs = images.shape[-1], grads.shape[-1]
    counts = transforms.counts(grads.shape[:-1], windows, _SIDE)
    tile = tiles.choose_tile(
        schedule.target, float32, min(outputs, _CHANNELS), min(inputs, _CHANNELS)
    )
    width = ceil_divide(min(inputs, _CHANNELS), tile.width) * tile.width
    blocks, squares = _Blocking(counts, width, min(outputs, _CHANNELS), tile), sizes.product(counts)
    pairs = ceil_divide(inputs, blocks.inputs) * ceil_divide(outputs, blocks.outputs)
    count = sizes.minimum(ceil_divide(squares, 4 * _SQUARES), ceil_divide(_UNITS, pairs))
    parts = View.new(float32, (count, 3, 3, outputs, inputs))
    args, cycles = (images, grads, windows, blocks, parts), squares * inputs * outputs
    schedule.launch(_winograd_weights, *args, units=count * pairs, cycles=cycles)
    return parts


def _winograd_weights(
    work: Work,
    images: View,
    grads: View,
    windows: tuple[Window, ...],
    blocks: _Blocking,
    parts: View,
) -> None:
    total, (outputs, inputs) = functools.reduce(operator.mul, blocks.counts), parts.shape[-2:]
    grid = parts.shape[0], ceil_divide(outputs, blocks.outputs), ceil_divide(inputs, blocks.inputs)
    buffers = _Buffers.of(work, blocks)
    for unit in loop(work.start, work.stop):
        part, down, right = unravel(unit, grid)
        top, left = down * blocks.outputs, right * blocks.inputs
        rows = (
            minimum(outputs - top, blocks.outputs) if outputs % blocks.outputs else blocks.outputs
        )
        columns = minimum(inputs - left, blocks.inputs) if inputs % blocks.inputs else blocks.inputs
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
        with when(block.correct()):
            block.by_taps()


class _Buffers(NamedTuple):
    data: View  # [planes, squares, in]
    gradients: View  # [planes, squares, out]
    sums: View  # [planes, panels, out, a panel's columns]
    spare: Pointer
    zeros: Pointer

    @classmethod
    def of(cls, work: Work, blocks: _Blocking) -> _Buffers:
        tile, planes = blocks.tile, _SCALES + 1
        height = ceil_divide(blocks.outputs, tile.rows) * tile.rows

        def buffer(rows: int, columns: int) -> View:
            stride = ceil_divide(columns, tile.lanes) * tile.lanes
            step = tiles.padded_row(rows * stride, float32)
            memory = work.scratch(float32, planes * step)
            return View(memory, (planes, rows, columns), (step, stride, 1))

        zeros = work.scratch(float32, 2 * _CHANNELS)
        for offset in loop(0, 2 * _CHANNELS, tile.lanes):
            (zeros + offset).store(0, Lanes.full(tile.lanes))
        return cls(
            buffer(_SQUARES, blocks.inputs),
            buffer(_SQUARES, height),
            buffer(blocks.inputs // tile.width * height, tile.width).split(1, -1, height),
            work.scratch(float32, transforms.SPARE * tile.lanes),
            zeros,
        )


class _ChannelBlock(NamedTuple):
    """Some channels of the images and the gradients, over the squares from `start` to `stop`."""

    images: View
    grads: View
    windows: tuple[Window, ...]
    blocks: _Blocking
    buffers: _Buffers
    start: Index
    stop: Index
    results: View  # [3, 3, out, in]

    def by_points(self) -> None:
        """Generate the results by Winograd's method, and their scales."""
        (data, gradients, _, spare, zeros), windows = self.buffers, self.windows
        for first in loop(self.start, self.stop, _SQUARES):
            count = minimum(self.stop - first, _SQUARES)
            for n in loop(0, count):
                image, *corner = transforms.corner(first + n, self.blocks.counts, _SIDE, windows)
                for source, target in ((self.images, data), (self.grads, gradients)):
                    points = target.sliced(0, 0, _POINTS).moved(1, 0).part(n)
                    args = source.part(image), corner, windows, points, zeros, spare
                    transforms.read(
                        *args, as_results=target is gradients, peaks=target.at(_PEAKS, n)
                    )
            for plane in loop(0, _PEAKS + 1):
                self._multiply(plane, plane, count, (first > self.start) & (plane < _PEAKS))
            for _, _, sums, lanes in self._vectors():
                before = where(first > self.start, sums.at(_SCALES).load(lanes), 0)
                sums.at(_SCALES).store(maximum(before, sums.at(_PEAKS).load(lanes)), lanes)
        for row, column, sums, lanes in self._vectors():
            _write_taps(sums, self._taps(row, column), spare, lanes)

    def correct(self) -> Expr:
        """Generate the plain sum for each doubtful result. Return whether they were too many."""
        rows, columns = self.results.shape[2:]
        budget = Local((self.stop - self.start) * rows * columns // _MAX_REDONE + 1)
        for tap in nested([(0, 3)] * 2):
            floor = self._largest_sound_scale(tap) / _SCALE_RANGE
            for row, column, sums, lanes in self._vectors():
                results, scales = self._taps(row, column).at(*tap), sums.at(_SCALES)
                with when(any_lane(_is_doubtful(results.load(lanes), scales.load(lanes), floor))):
                    for n in loop(0, lanes.count):
                        with when(_is_doubtful(results[n], scales[n], floor) & (budget.value > 0)):
                            budget.value -= self._redo(results + n, scales[n], tap, row, column + n)
        return budget.value <= 0

    def by_taps(self) -> None:
        """Generate the results as plain sums, a square at a time."""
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
        for row, column, sums, lanes in self._vectors():
            for i, j in nested([(0, 3)] * 2):
                self._taps(row, column).at(i, j).store(sums.at(3 * i + j).load(lanes), lanes)

    def _largest_sound_scale(self, tap: Sequence[Index]) -> Expr:
        largest = Local(constant(0, float32, self.blocks.tile.lanes))
        for row, column, sums, lanes in self._vectors():
            result, scale = (
                self._taps(row, column).at(*tap).load(lanes),
                sums.at(_SCALES).load(lanes),
            )
            sound = where(_is_doubtful(result, scale, 0), 0, scale)
            largest.value = where(sound > largest.value, sound, largest.value)
        return across(largest.value, maximum)

    def _redo(
        self, result: Pointer, scale: Expr, tap: Sequence[Index], row: Index, column: Index
    ) -> Expr:
        """Generate one plain sum, which ends early if it clears `result`. Return its squares."""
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

    def _multiply(self, left: Index, plane: Index, count: Index, adds: Expr) -> None:
        """Generate a plane of sums, from that plane of the data and the gradients' plane `left`."""
        (data, gradients, sums, *_), tile = self.buffers, self.blocks.tile
        rows, columns = self.results.shape[2:]
        for panel in loop(0, ceil_divide(columns, tile.width)):
            b = data.part(plane).sliced(1, panel * tile.width, tile.width)
            for row in loop(0, rows, tile.rows):
                a = gradients.part(left).sliced(0, 0, count).moved(0, 1).sliced(0, row, tile.rows)
                tiles.multiply(a, b, sums.at(plane, panel, row), tile, adds)

    def _vectors(self) -> Iterator[tuple[Index, Index, View, Lanes]]:
        """Generate a loop over the vectors of pairs of channels. Yield each one's planes too."""
        (rows, columns), tile = self.results.shape[2:], self.blocks.tile
        planes = self.buffers.sums.moved(0, -1)
        for row in loop(0, rows):
            for column, lanes in vectors(columns, tile.lanes):
                sums = planes.part(column // tile.width, row, column % tile.width)
                yield row, column, sums, lanes

    def _taps(self, row: Index, column: Index) -> View:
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


def _write_taps(sums: View, taps: View, spare: Pointer, lanes: Lanes) -> None:
    matrix, size, whole = transforms.at_points(_SIDE).T.tolist(), _SIDE + 2, Lanes.full(lanes.width)

    def load(i: Index, j: int) -> Expr:
        return sums.at(i * size + j).load(whole)

    def transform(values: Sequence[Expr]) -> list[Expr]:
        return [transforms.dot(factors, values) for factors in matrix]

    transforms.both_ways(
        transform, size, load, lambda i, j, x: taps.at(i, j).store(x, lanes), spare, whole
    )
