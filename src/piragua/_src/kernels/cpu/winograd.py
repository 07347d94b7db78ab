"""3×3 convolution by Winograd's method, which needs up to four times fewer products.

A square of results is a product of polynomials. It is evaluated at 0, at pairs ±p and at infinity,
which turns the convolution into one matrix product for each pair of points, and then interpolated.
A square whose inputs or filters `ranges` finds unfit for that gets the plain sum instead.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, nested, spans, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.cpu import packing, ranges, transforms
from piragua._src.kernels.cpu.packing import PackedCodes, Panel
from piragua._src.kernels.cpu.tiles import (
    Prefetcher,
    Tile,
    choose_tile,
    multiply,
    next_panel,
    padded_row,
    panel_vectors,
)
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate
from piragua._src.kernels.windows import Window

_CYCLES_A_VECTOR = 8  # to stream a vector of weights from memory
# Filters at the points take up to four times the room of their taps. A model keeps them only if
# its 3×3 filters are this small in all, as ResNet-50's are. Otherwise the kernel transforms them.
_MAX_KEPT_FILTER_BYTES = 48 << 20
_MAX_BLOCK_BYTES = 3 << 19  # of transformed inputs, so that scratch memory holds the rest too
_CYCLES_A_POINT = 2  # to transform a vector of filters in the kernel


class _Squares(NamedTuple):
    side: int
    counts: Shape  # (batch, down, across)
    results: Shape  # (height, width)
    blocks: Size
    most: int  # squares in a block
    parts: Size  # units of work in a block


class _Filters(NamedTuple):
    """The weights, as [groups, panels, rows, width]."""

    at_points: View | None  # a row for each pair of points and each input channel, if it is kept
    taps: PackedCodes  # a row for each tap and each input channel
    zeros: View  # the rows add up to what `ranges` counts


def choose_side(weight: View, windows: Sequence[Window], results: Shape) -> int | None:
    """Return the side of the squares that is fastest, or None if the plain sum is."""
    if [window[:2] for window in windows] != [(3, 1)] * 2 or weight.dtype is not float32:
        return None
    inputs, outputs = weight.shape[-2:]
    if not (16 <= inputs <= 1024 and outputs >= 16):
        return None

    def cycles(side: int) -> float:
        """For one input channel and one vector of outputs."""
        points = (side + 2) ** 2
        squares = estimate(sizes.product(transforms.counts(results, windows, side)))
        fetch = _CYCLES_A_VECTOR * (1 if weight.is_constant() else 3)
        moves = 0 if side == 1 else 3 * squares * (1 / inputs + 1 / outputs)
        if side != 1 and _is_transformed_late(weight):
            transform = _CYCLES_A_POINT * max(squares / 8, 1)  # each block of tiles repeats it
            return points * (max(squares, 4) / 2 + transform + moves) + 9 * fetch / 4
        return points * (max(squares / 2, fetch) + fetch / 4 + moves)

    best = min((1, *transforms.POINTS), key=cycles)
    if best != 1 and weight.is_constant():  # the plain sum has a better kernel than ours
        is_sparse = ranges.is_sparse(weight.derived(_zero_counts).array(), inputs)
        return None if is_sparse.mean() > 0.25 else best
    return None if best == 1 else best


def _is_transformed_late(weight: View) -> bool:
    """Tell whether a weight is held only as taps, which each block of tiles transforms."""
    if not weight.is_constant():
        return False
    return weight.is_widened or weight.constant.store.filter_bytes > _MAX_KEPT_FILTER_BYTES


def convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    side: int,
    epilogue: FusedExpression,
) -> None:
    """Put `images` [groups, ...] correlated with `weight` [groups, 3, 3, in, out] through it."""
    groups, _, _, inputs, outputs = weight.shape
    counts, points = transforms.counts(epilogue.shape[1:-1], windows, side), (side + 2) ** 2
    total = sizes.product(counts)
    vectors = packing.packed_vectors(weight, 1, schedule.target.lanes(float32))
    tile = choose_tile(schedule.target, float32, total, outputs, vectors)
    filters = _filters(schedule, weight, side, tile.width)
    panels = filters.zeros
    square_bytes = points * (inputs + tile.width) * 4
    tile = tile._replace(rows=min(tile.rows, _MAX_BLOCK_BYTES // square_bytes))
    budget = schedule.target.cache_budget
    is_streamed = points * inputs * outputs * 4 > budget or filters.at_points is None
    most_tiles = max((2 * budget if is_streamed else budget // 2) // (square_bytes * tile.rows), 1)
    tiles = ceil_divide(total, tile.rows)
    blocks = ceil_divide(tiles, most_tiles)
    if not is_streamed or panels.shape[1] % schedule.threads:
        blocks += sizes.minimum(tiles // schedule.threads, 1) * (-blocks % schedule.threads)
    parts = 1 + sizes.minimum(groups * blocks % schedule.threads, 1) * (schedule.threads - 1)
    squares = _Squares(side, counts, epilogue.shape[2:4], blocks, most_tiles * tile.rows, parts)
    cycles = groups * total * points * inputs * panels.shape[1] * tile.vectors // 2
    args = images, filters, tuple(windows), squares, tile, epilogue.as_rows()
    schedule.launch(_winograd, *args, units=groups * blocks * parts, cycles=cycles)


def _filters(schedule: Schedule, weight: View, side: int, width: int) -> _Filters:
    groups, _, _, inputs, outputs = weight.shape
    if weight.is_constant():
        at_points = None
        if not _is_transformed_late(weight):
            at_points = weight.derived(_panels_at_points, side, width)
        zeros = packing.pack(schedule, weight.derived(_zero_counts), 1, width)
        codes = packing.pack_codes(weight, 1, width) if weight.is_widened else None
        taps = codes or PackedCodes(packing.pack(schedule, weight, 1, width), None)
        return _Filters(at_points, taps, zeros)
    count = ceil_divide(outputs, width)
    shapes = ((groups, count, rows * inputs, width) for rows in ((side + 2) ** 2, 9, 1))
    at_points, plain, zeros = (View.new(float32, shape) for shape in shapes)
    filters = _Filters(at_points, PackedCodes(plain, None), zeros)
    units = groups * count * inputs
    schedule.launch(_evaluate, weight, side, filters, units=units, cycles=units * 30 * width)
    return filters


def _zero_counts(weight: Array) -> Array:
    return ranges.zeros_in_array(weight)[:, None]


def _panels_at_points(weight: Array, side: int, width: int) -> Array:
    groups, _, _, inputs, outputs = weight.shape
    matrix = np.kron(*[transforms.at_points(side)] * 2).astype(np.float32)
    with np.errstate(all="ignore"):  # what is not finite is never used
        values = matrix @ weight.reshape(groups, 9, -1)
    return packing.as_panels(values.reshape(groups, -1, inputs, outputs), 1, width)


def _evaluate(work: Work, weight: View, side: int, filters: _Filters) -> None:
    panels = filters.at_points
    assert panels is not None
    (_, _, _, inputs, outputs), width = weight.shape, panels.shape[-1]
    whole = Lanes.full(language.current().target.lanes(float32))
    for number, first, last in spans(work.start, work.stop, inputs):
        group, panel = unravel(number, panels.shape[:2])
        for channel, offset in nested([(first, last), (0, width // whole.width)]):
            column = panel * width + offset * whole.width
            count = language.clamp(outputs - column, 0, whole.width)
            used = whole if outputs % width == 0 else Lanes(whole.width, count)
            taps = [
                [
                    weight.at(group, i, j, channel, column).load(used, weight.strides[-1])
                    for j in range(3)
                ]
                for i in range(3)
            ]
            flat, left = [tap for row in taps for tap in row], offset * whole.width
            for n, tap in enumerate(flat):
                filters.taps.panels.at(group, panel, n * inputs + channel, left).store(tap, whole)
            filters.zeros.at(group, panel, channel, left).store(ranges.zeros_in(flat), whole)
            for point, value in enumerate(transforms.filter_at_points(taps, side)):
                panels.at(group, panel, point * inputs + channel, left).store(value, whole)


def _winograd(
    work: Work,
    images: View,
    filters: _Filters,
    windows: tuple[Window, ...],
    squares: _Squares,
    tile: Tile,
    epilogue: FusedExpression,
) -> None:
    writer = _WinogradWriter(work, images, windows, squares, tile, filters.at_points is None)
    total, panels = functools.reduce(operator.mul, squares.counts), filters.zeros.shape[1]
    for number, first_part, last_part in spans(work.start, work.stop, squares.parts):
        group, block = number // squares.blocks, number % squares.blocks
        top, bottom = (
            ceil_divide(total, tile.rows) * n // squares.blocks * tile.rows
            for n in (block, block + 1)
        )
        count = minimum(bottom, total) - top
        writer.read(group, top, count)
        edges = (_frontier(images.part(group), top + n * count, squares) for n in (0, 1))
        steps, budget = writer.size**2 * panels, language.current().target.cache_budget
        ahead = Prefetcher([(next(edges), next(edges))], steps, budget)
        for panel in loop(*(panels * n // squares.parts for n in (first_part, last_part))):
            taps, zeros = filters.taps.panel(group, panel), filters.zeros.part(group, panel)
            is_dense = ~ranges.has_sparse_filter(zeros, images.shape[-1])
            with when(is_dense):
                if filters.at_points is None:
                    writer.transform_and_multiply(taps, count)
                else:
                    writer.multiply(filters.at_points.part(group, panel), count, ahead)
            for n in loop(0, count):
                image, *corner = transforms.corner(top + n, squares.counts, squares.side, windows)
                for is_fit in branches(is_dense & writer.is_even[n]):
                    if is_fit:
                        writer.interpolate(n)
                    else:
                        writer.sum_plainly(images.part(group, image), corner, taps)
                writer.write(group * squares.counts[0] + image, corner, panel, epilogue)


def _frontier(images: View, number: Index, squares: _Squares) -> Pointer:
    """Return a place that moves through the lines below a row of squares as that row is done."""
    image, down, across = unravel(number, squares.counts)
    return images.at(image, (down + 1) * squares.side + 1, across * squares.side**2)


class _WinogradWriter:
    """The steps that a block of squares goes through, and the memory between them."""

    def __init__(
        self,
        work: Work,
        images: View,
        windows: Sequence[Window],
        squares: _Squares,
        tile: Tile,
        transforms_filters: bool,
    ) -> None:
        self.images, self.windows, self.squares, self.tile = images, windows, squares, tile
        self.size = size = squares.side + 2
        self.whole, inputs, side = Lanes.full(tile.lanes), images.shape[-1], squares.side

        def buffer(count: int, stride: int) -> View:
            step = padded_row(squares.most * stride, float32)
            memory = work.scratch(float32, size * size * step)
            return View(memory, (size * size, squares.most, count), (step, stride, 1))

        def square(side: int, count: int) -> View:
            memory = work.scratch(float32, side * side * count + tile.lanes)
            return View(memory, (side, side), (side * count, count))

        self.data = buffer(inputs, ceil_divide(inputs, tile.lanes) * tile.lanes)
        self.sums = buffer(tile.width, tile.width)
        self.inputs, self.results = square(size, inputs), square(side, tile.width)
        self.is_even = work.scratch(bool_, squares.most)
        self.spare = work.scratch(float32, transforms.SPARE * tile.lanes)
        self.zeros = work.scratch(float32, self.data.strides[1])
        for offset, lanes in vectors(self.data.strides[1], tile.lanes):
            (self.zeros + offset).store(0, lanes)
        if transforms_filters:
            room = language.current().target.cache_budget // 4
            self.k_block = min(max(room // (size * size * tile.width * 4), 16), inputs)
            step = padded_row(self.k_block * tile.width, float32)
            memory = work.scratch(float32, size * size * step)
            shape = size * size, self.k_block, tile.width
            self.filters = View(memory, shape, (step, tile.width, 1))

    def read(self, group: Index, top: Index, count: Index) -> None:
        """Generate the inputs at the points, and the test of their range."""
        (side, counts, results, *_), windows = self.squares, self.windows
        for n in loop(0, count):
            number, *corner = transforms.corner(top + n, counts, side, windows)
            image, memory = self.images.part(group, number), (self.zeros, self.spare)
            transforms.read(image, corner, windows, self.data.moved(1, 0).part(n), *memory)
            self.is_even[n] = ranges.is_even(image, corner, side, windows, results, *memory)

    def multiply(self, panel: View, count: Index, ahead: Prefetcher) -> None:
        """Generate the products at each pair of points."""
        tile, weights = self.tile, panel.split(0, self.size**2, self.images.shape[-1])
        for point in loop(0, self.size**2):
            ahead.step()
            for row in loop(0, count, tile.rows):
                a, b = self.data.part(point).sliced(0, row, tile.rows), weights.part(point)
                share = next_panel(b, row // tile.rows, ceil_divide(count, tile.rows))
                multiply(a, b, self.sums.at(point, row), tile, ahead=share)

    def transform_and_multiply(self, taps: Panel, count: Index) -> None:
        """Generate the same from a panel of taps, which is transformed a K block at a time."""
        tile, inputs = self.tile, self.images.shape[-1]
        for first in loop(0, inputs, self.k_block):
            channels = minimum(inputs - first, self.k_block)
            for channel, offset in nested([(0, channels), (0, tile.vectors)]):
                rows = [tap * inputs + first + channel for tap in range(9)]
                flat = [taps.load(row, offset * tile.lanes) for row in rows]
                square = [flat[:3], flat[3:6], flat[6:]]
                for point, value in enumerate(transforms.filter_at_points(square, self.size - 2)):
                    self.filters.at(point, channel, offset * tile.lanes).store(value, self.whole)
            for point in loop(0, self.size**2):
                data, b = self.data.part(point).sliced(1, first, channels), self.filters.part(point)
                # The next K block of each tap is fetched during the matmuls of one point.
                following = taps.values.part(minimum(point, 8) * inputs + first + self.k_block)
                ahead = View(following.base, (channels,), (tile.width,))
                for row in loop(0, count, tile.rows):
                    a = data.sliced(0, row, tile.rows)
                    multiply(a, b, self.sums.at(point, row), tile, first > 0, ahead)

    def interpolate(self, number: Index) -> None:
        """Generate one square's results from its products."""
        for offset in loop(0, self.tile.width, self.tile.lanes):

            def load(i: Index, j: int, offset: Index = offset) -> Expr:
                return self.sums.at(i * self.size + j, number, offset).load(self.whole)

            def store(i: int, j: Index, value: Expr, offset: Index = offset) -> None:
                (self.results.at(i, j) + offset).store(value, self.whole)

            transform = transforms.backward
            transforms.both_ways(transform, self.size, load, store, self.spare, self.whole)

    def sum_plainly(self, image: View, corner: list[Index], taps: Panel) -> None:
        """Generate one square's results from its inputs, a line at a time."""
        side, channels = self.squares.side, image.shape[-1]
        first = [window.start(n) for window, n in zip(self.windows, corner, strict=True)]
        for index in nested([(0, self.size)] * 2):
            source = transforms.pixel(image, first, index, self.windows, self.zeros)
            transforms.copy(source, self.inputs.at(*index), channels)
        strides = channels, self.size * channels, 1
        tile = self.tile._replace(rows=side)
        if taps.values.dtype is float32:
            for i in loop(0, side):
                im2col = View(self.inputs.at(i), (side, 3, 3 * channels), strides)
                multiply(im2col, taps.values, self.results.at(i), tile)
            return
        for y, x in nested([(0, 3)] * 2):
            for k in loop(0, channels, self.k_block):
                count = minimum(channels - k, self.k_block)
                widened = self.filters.part(0).sliced(0, 0, count)
                taps.widen((y * 3 + x) * channels + k, widened)
                for i in loop(0, side):
                    pixels = View(self.inputs.at(i + y, x) + k, (side, count), (channels, 1))
                    multiply(pixels, widened, self.results.at(i), tile, y + x + k > 0)

    def write(
        self, image: Index, corner: list[Index], panel: Index, epilogue: FusedExpression
    ) -> None:
        """Generate the epilogue for one square's results."""
        (side, _, (height, width), *_), tile = self.squares, self.tile
        for index, (y, x) in transforms.results(corner, side, self.windows, (height, width)):
            row = epilogue.row((image * height + y) * width + x)
            for offset, lanes in panel_vectors(epilogue.shape[-1], panel, tile):
                value = (self.results.at(*index) + offset).load(self.whole)
                row.store(panel * tile.width + offset, lanes, value)
