"""3×3 convolution by Winograd's method, which needs up to four times fewer products.

A square of results is a product of polynomials. It is evaluated at 0, at pairs ±p and at infinity,
which turns the convolution into one matrix product for each pair of points, and then interpolated.
Rounding errors are a few times those of the plain sum, and a NaN spreads over its square.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, spans, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, minimum
from piragua._src.codegen.memory import Lanes, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.kernels.cpu import packing, transforms
from piragua._src.kernels.cpu.tiles import (
    Ahead,
    Tile,
    choose_tile,
    multiply,
    next_panel,
    padded_row,
    panel_vectors,
)
from piragua._src.kernels.cpu.windows import Window
from piragua._src.kernels.formula import Formula
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate

_CYCLES_A_VECTOR = 8  # to stream a vector of weights from memory


class _Squares(NamedTuple):
    side: int
    counts: Shape  # (batch, down, across)
    results: Shape  # (height, width)
    blocks: Size
    most: int  # squares in a block
    parts: Size  # units of work in a block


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
        return points * (max(squares / 2, fetch) + fetch / 4 + moves)

    best = min((1, *transforms.POINTS), key=cycles)
    return None if best == 1 else best


def convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    side: int,
    formula: Formula,
) -> None:
    """Put `images` [groups, ...] correlated with `weight` [groups, 3, 3, in, out] through it."""
    groups, _, _, inputs, outputs = weight.shape
    counts, points = transforms.counts(formula.shape[1:-1], windows, side), (side + 2) ** 2
    total = sizes.product(counts)
    tile = choose_tile(schedule.target, float32, total, outputs)
    panels = _panels(schedule, weight, side, tile.width)
    square_bytes = points * (inputs + tile.width) * 4
    budget = schedule.target.cache_budget
    is_streamed = points * inputs * outputs * 4 > budget
    most_tiles = max((2 * budget if is_streamed else budget // 2) // (square_bytes * tile.rows), 1)
    tiles = ceil_divide(total, tile.rows)
    blocks = ceil_divide(tiles, most_tiles)
    if not is_streamed or panels.shape[1] % schedule.threads:
        blocks += sizes.minimum(tiles // schedule.threads, 1) * (-blocks % schedule.threads)
    parts = 1 + sizes.minimum(groups * blocks % schedule.threads, 1) * (schedule.threads - 1)
    squares = _Squares(side, counts, formula.shape[2:4], blocks, most_tiles * tile.rows, parts)
    cycles = groups * total * points * inputs * panels.shape[1] * tile.vectors // 2
    args = images, panels, tuple(windows), squares, tile, formula.as_rows()
    schedule.launch(_winograd, *args, units=groups * blocks * parts, cycles=cycles)


def _panels(schedule: Schedule, weight: View, side: int, width: int) -> View:
    """Return the weights at each pair of points, as [groups, panels, points * in, width]."""
    groups, _, _, inputs, outputs = weight.shape
    if weight.is_constant():
        matrix = np.kron(*[transforms.at_points(side)] * 2).astype(np.float32)
        values = View.of_array(matrix @ weight.array().reshape(groups, 9, -1))
        return packing.pack(schedule, values.split(2, inputs, outputs), 1, width)
    shape = groups, ceil_divide(outputs, width), (side + 2) ** 2 * inputs, width
    panels, units = View.new(float32, shape), groups * shape[1] * inputs
    schedule.launch(_evaluate, weight, side, panels, units=units, cycles=units * 30 * width)
    return panels


def _evaluate(work: Work, weight: View, side: int, panels: View) -> None:
    (_, _, _, inputs, outputs), width, size = weight.shape, panels.shape[-1], side + 2
    whole = Lanes.full(language.current().target.lanes(float32))
    matrix = transforms.at_points(side).tolist()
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
            half = [[transforms.dot(factors, row) for row in taps] for factors in matrix]
            for i, j in np.ndindex(size, size):
                place = panels.at(
                    group, panel, (i * size + j) * inputs + channel, offset * whole.width
                )
                place.store(transforms.dot(matrix[i], half[j]), whole)


def _winograd(
    work: Work,
    images: View,
    panels: View,
    windows: tuple[Window, ...],
    squares: _Squares,
    tile: Tile,
    formula: Formula,
) -> None:
    size, inputs, most = squares.side + 2, images.shape[-1], squares.most

    def buffer(count: int, stride: int) -> View:
        step = padded_row(most * stride, float32)
        return View(
            work.scratch(float32, size * size * step), (size * size, most, count), (step, stride, 1)
        )

    data, sums = (
        buffer(inputs, ceil_divide(inputs, tile.lanes) * tile.lanes),
        buffer(tile.width, tile.width),
    )
    spare = work.scratch(float32, transforms.SPARE * (tile.lanes + tile.width))
    zeros = work.scratch(float32, data.strides[1])
    for offset, lanes in vectors(data.strides[1], tile.lanes):
        (zeros + offset).store(0, lanes)
    total = functools.reduce(lambda a, b: a * b, squares.counts)
    for number, first_part, last_part in spans(work.start, work.stop, squares.parts):
        group, block = number // squares.blocks, number % squares.blocks
        top, bottom = (
            ceil_divide(total, tile.rows) * n // squares.blocks * tile.rows
            for n in (block, block + 1)
        )
        count = minimum(bottom, total) - top
        for n in loop(0, count):
            image, *corner = transforms.corner(top + n, squares.counts, squares.side, windows)
            transforms.read(
                images.part(group, image),
                corner,
                windows,
                data.moved(1, 0).part(n),
                zeros,
                spare,
            )
        edges = (_frontier(images.part(group), top + n * count, squares) for n in (0, 1))
        ahead = Ahead(
            [(next(edges), next(edges))],
            size * size * panels.shape[1],
            language.current().target.cache_budget,
        )
        for panel in loop(*(panels.shape[1] * n // squares.parts for n in (first_part, last_part))):
            weights = panels.part(group, panel).split(0, size * size, inputs)
            for point in loop(0, size * size):
                ahead.step()
                for row in loop(0, count, tile.rows):
                    a, b = data.part(point).sliced(0, row, tile.rows), weights.part(point)
                    share = next_panel(b, row // tile.rows, ceil_divide(count, tile.rows))
                    multiply(a, b, sums.at(point, row), tile, ahead=share)
            for n in loop(0, count):
                image, *corner = transforms.corner(top + n, squares.counts, squares.side, windows)
                image += group * squares.counts[0]
                _write(
                    sums.moved(1, 0).part(n),
                    image,
                    corner,
                    windows,
                    squares,
                    panel,
                    spare,
                    tile,
                    formula,
                )


def _frontier(images: View, number: Index, squares: _Squares) -> Pointer:
    """Return a place that moves through the lines below a row of squares as that row is done."""
    image, down, across = unravel(number, squares.counts)
    return images.at(image, (down + 1) * squares.side + 1, across * squares.side**2)


def _write(
    sums: View,
    image: Index,
    corner: list[Index],
    windows: Sequence[Window],
    squares: _Squares,
    panel: Index,
    spare: Pointer,
    tile: Tile,
    formula: Formula,
) -> None:
    """Generate the results of one square, for one panel."""
    side, size, whole = squares.side, squares.side + 2, Lanes.full(tile.lanes)
    results = View(
        spare + transforms.SPARE * tile.lanes, (side, side), (side * tile.width, tile.width)
    )
    for offset in loop(0, tile.width, tile.lanes):

        def load(i: Index, j: int, offset: Index = offset) -> Expr:
            return sums.at(i * size + j, offset).load(whole)

        def store(i: int, j: Index, value: Expr, offset: Index = offset) -> None:
            (results.at(i, j) + offset).store(value, whole)

        transforms.both_ways(transforms.backward, size, load, store, spare, whole)
    height, width = squares.results
    for i, j in nested([(0, side)] * 2):
        y, x = corner[0] + i * windows[0].dilation, corner[1] + j * windows[1].dilation
        with when((y < height) & (x < width)):
            row = formula.row((image * height + y) * width + x)
            for offset, lanes in panel_vectors(formula.shape[-1], panel, tile):
                row.store(
                    panel * tile.width + offset, lanes, (results.at(i, j) + offset).load(whole)
                )
