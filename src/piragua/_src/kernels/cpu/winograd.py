"""3×3 convolution by Winograd's method, which needs up to four times fewer products.

A square of results is a product of polynomials. It is evaluated at 0, at pairs ±p and at infinity,
which turns the convolution into one matrix product for each pair of points, and then interpolated.
Rounding errors are a few times those of the plain sum, and a NaN spreads over its square.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, spans, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, fma, minimum
from piragua._src.codegen.memory import Lanes, Pointer, either
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.kernels.cpu import gemm, loops, packing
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

# For each side of a square, its positive points. Those near 1 keep the transforms accurate.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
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
        squares = estimate(sizes.product(_counts(results, windows, side)))
        fetch = _CYCLES_A_VECTOR * (1 if weight.is_constant() else 3)
        transforms = 0 if side == 1 else 3 * squares * (1 / inputs + 1 / outputs)
        return points * (max(squares / 2, fetch) + fetch / 4 + transforms)

    best = min((1, *_POINTS), key=cycles)
    return None if best == 1 else best


def _counts(results: Shape, windows: Sequence[Window], side: int) -> Shape:
    """With dilation, a square's results lie that far apart, and squares interleave."""
    pairs = zip(results[1:], windows, strict=True)
    return results[0], *(ceil_divide(n, side * w.dilation) * w.dilation for n, w in pairs)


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
    counts, points = _counts(formula.shape[1:-1], windows, side), (side + 2) ** 2
    total = sizes.product(counts)
    tile = choose_tile(schedule.target, float32, total, outputs)
    panels = packing.pack(schedule, _evaluated(schedule, weight, side), 1, tile.width)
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


def _evaluated(schedule: Schedule, weight: View, side: int) -> View:
    """Return the weights at each pair of points, as [groups, points, in, out]."""
    finite = [0.0, *(sign * p for p in _POINTS[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in finite if q != p]) for p in finite]
    matrix = np.kron(*[np.array([*rows, [0, 0, 1]])] * 2).astype(np.float32)
    groups, _, _, inputs, outputs = weight.shape
    taps = loops.reshaped(schedule, weight, (groups, 9, inputs * outputs))
    if taps.is_constant():
        result = View.of_array(matrix @ taps.array())
    else:
        result = View.new(float32, (groups, len(matrix), inputs * outputs))
        gemm.matmul(schedule, View.of_array(matrix), taps, Formula.writing(result))
    return result.split(2, inputs, outputs)


def _dot(factors: Sequence[float], values: Sequence[Expr]) -> Expr:
    terms = sorted(zip(factors, values, strict=True), key=lambda term: term[0] != 1)
    (factor, value), *rest = terms
    total = value if factor == 1 else value * factor
    for factor, value in rest:
        total = total + value if factor == 1 else fma(value, factor, total)
    return total


def _forward(data: Sequence[Expr]) -> list[Expr]:
    points = _POINTS[len(data) - 2]

    def vanishing(roots: Sequence[float]) -> Any:
        return np.polynomial.polynomial.polyfromroots([p * p for p in roots]).tolist()

    results = [_dot(vanishing(points), data[::2])]
    for p in points:
        factors = vanishing([q for q in points if q != p])
        even, odd = _dot(factors, data[2::2]), _dot(factors, data[1:-1:2])
        results += [_dot((1, p), (even, odd)), _dot((1, -p), (even, odd))]
    return [*results, _dot(vanishing(points), data[1::2])]


def _backward(data: Sequence[Expr]) -> list[Expr]:
    side, pairs = len(data) - 2, list(zip(data[1:-1:2], data[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    results = []
    for n in range(side):
        end = {0: [data[0]], side - 1: [data[-1]]}.get(n, [])
        results.append(_dot([p**n for p in _POINTS[side]] + [1] * len(end), halves[n % 2] + end))
    return results


def _both_ways(
    transform: Callable[[Sequence[Expr]], list[Expr]],
    size: int,
    load: Callable[[Index, int], Expr],
    store: Callable[[int, Index, Expr], None],
    between: Pointer,
    lanes: Lanes,
) -> None:
    """Generate a transform of the rows of a square, and then of its columns."""
    for i in loop(0, size):
        row = transform([load(i, j) for j in range(size)])
        for j, value in enumerate(row):
            (between + (i * size + j) * lanes.width).store(value, lanes)
    for j in loop(0, len(row)):
        column = [(between + (i * size + j) * lanes.width).load(lanes) for i in range(size)]
        for i, value in enumerate(transform(column)):
            store(i, j, value)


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
    spare = work.scratch(float32, size * size * (tile.lanes + tile.width))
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
            image, *corner = _corner(top + n, squares, windows)
            _read(
                images.part(group, image),
                corner,
                windows,
                data.moved(1, 0).part(n),
                zeros,
                spare,
                tile,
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
                image, *corner = _corner(top + n, squares, windows)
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


def _corner(number: Index, squares: _Squares, windows: Sequence[Window]) -> list[Index]:
    """Return the image and the first result of a square."""
    image, *index = unravel(number, squares.counts)
    pairs = zip(index, (window.dilation for window in windows), strict=True)
    return [image, *(n // step * step * squares.side + n % step for n, step in pairs)]


def _frontier(images: View, number: Index, squares: _Squares) -> Pointer:
    """Return a place that moves through the lines below a row of squares as that row is done."""
    image, down, across = unravel(number, squares.counts)
    return images.at(image, (down + 1) * squares.side + 1, across * squares.side**2)


def _read(
    image: View,
    corner: list[Index],
    windows: Sequence[Window],
    data: View,
    zeros: Pointer,
    spare: Pointer,
    tile: Tile,
) -> None:
    """Generate the transform of the input of one square."""
    size, whole = round(data.shape[0] ** 0.5), Lanes.full(tile.lanes)
    (top, down), (left, across) = (
        (w.start(n), w.dilation) for w, n in zip(windows, corner, strict=True)
    )
    for channel, lanes in vectors(image.shape[-1], tile.lanes):

        def load(i: Index, j: int, channel: Index = channel, lanes: Lanes = lanes) -> Expr:
            y, x = top + i * down, left + j * across
            is_data = (y >= 0) & (y < image.shape[0]) & ((x >= 0) & (x < image.shape[1]))
            return (either(is_data, image.at(y, x), zeros) + channel).load(lanes)

        def store(i: int, j: Index, value: Expr, channel: Index = channel) -> None:
            data.at(i * size + j, channel).store(value, whole)

        _both_ways(_forward, size, load, store, spare, whole)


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
    results = View(spare + size * size * tile.lanes, (side, side), (side * tile.width, tile.width))
    for offset in loop(0, tile.width, tile.lanes):

        def load(i: Index, j: int, offset: Index = offset) -> Expr:
            return sums.at(i * size + j, offset).load(whole)

        def store(i: int, j: Index, value: Expr, offset: Index = offset) -> None:
            (results.at(i, j) + offset).store(value, whole)

        _both_ways(_backward, size, load, store, spare, whole)
    height, width = squares.results
    for i, j in nested([(0, side)] * 2):
        y, x = corner[0] + i * windows[0].dilation, corner[1] + j * windows[1].dilation
        with when((y < height) & (x < width)):
            row = formula.row((image * height + y) * width + x)
            for offset, lanes in panel_vectors(formula.shape[-1], panel, tile):
                row.store(
                    panel * tile.width + offset, lanes, (results.at(i, j) + offset).load(whole)
                )
