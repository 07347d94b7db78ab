"""The gradient of a convolution's weight, from channels-last images and their results' gradient.

The result is small and the sum is long, so parts of the pixels are summed apart and then together.
The parts depend on sizes alone, and so the result does not depend on the threads.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, nested, unravel, vectors
from piragua._src.codegen.language import Expr, Index, constant, fma, minimum
from piragua._src.codegen.memory import Lanes, Pointer, Variable, either, on_stack
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu import convolution, gemm, loops, tiles, transforms
from piragua._src.kernels.cpu.sources import Matrices
from piragua._src.kernels.cpu.tiles import Tile
from piragua._src.kernels.cpu.windows import Window
from piragua._src.kernels.formula import Fold, Formula, Load, binary
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View, estimate

_UNITS = 16  # of work, where the pixels are enough
_CHANNELS, _SQUARES = 64, 32  # that Winograd's method takes at a time; its sums stay in the cache
_SIDE = 4


def gradient(
    schedule: Schedule, images: View, grads: View, windows: Sequence[Window], groups: int
) -> View:
    """Return it as [groups, *kernel, out, in]."""
    images, grads = (loops.with_dense_rows(schedule, view) for view in (images, grads))
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    is_plain = [window[:2] for window in windows] == [(3, 1)] * 2 and groups == 1
    if inputs == outputs == 1 and windows[-1].size <= 12:
        parts = _by_channel(schedule, images, grads, tuple(windows)).moved(-1, 1)
        parts = parts.unsqueezed(-1).unsqueezed(-1)
    elif is_plain and images.dtype is float32 and min(inputs, outputs) >= 16 and _is_wide(grads):
        parts = _by_squares(schedule, images, grads, tuple(windows)).unsqueezed(1)
    else:
        parts = _by_products(schedule, images, grads, windows, groups)
    if parts.shape[0] == 1:
        return parts.part(0)
    order = (0, *(axis for axis in parts.order() if axis))
    total = View.new(parts.dtype, (1, *parts.shape[1:]), order)
    formula = Formula(parts.shape, (Load(parts),), ()).map(lambda view: view.transposed(order))
    fold = Fold(binary(operator.add, parts.dtype), (0,), 0)
    (finish,) = loops.fold_columns(schedule, formula, [fold], [0])
    finish(Formula.writing(total.transposed(order)))
    return total.part(0)


def _is_wide(grads: View) -> bool:
    return min(map(estimate, grads.shape[1:-1])) > 2


def _by_products(
    schedule: Schedule, images: View, grads: View, windows: Sequence[Window], groups: int
) -> View:
    """Return the parts as matrix products, for each tap or line of taps."""
    rank, kernel, pixels = len(windows), [window.size for window in windows], grads.shape[:-1]
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    padded = convolution.padded(schedule, images, windows, pixels[1:], dense_rows=True)
    patches = convolution.windowed(padded, windows, pixels).split(rank + 1, groups, inputs)
    rows = loops.reshaped(schedule, grads, (sizes.product(pixels), groups, outputs))
    if estimate(sizes.product(pixels[1:])) >= max(2 * math.prod(kernel) * min(inputs, outputs), 64):
        rows = rows.split(0, pixels[0], sizes.product(pixels[1:]))  # each image is a part
        patches = patches.unsqueezed(1)
    else:
        rows, patches = rows.unsqueezed(0), patches.unsqueezed(0)
    # [parts, groups, *kernel, *pixels, in]
    right = patches.transposed(
        [0, rank + 2, *range(rank + 4, 2 * rank + 4), *range(1, rank + 2), rank + 3]
    )
    # Where a line of taps lies in one piece, it makes wider rows, which waste fewer lanes.
    line = right.moved(rank + 1, -2)
    is_one_piece = line.strides[-2] == inputs and line.strides[-1] == 1
    if is_one_piece:
        right = View(line.base, (*line.shape[:-2], kernel[-1] * inputs), (*line.strides[:-2], 1))
    batch = right.shape[: rank + 2 - is_one_piece]
    depth = sizes.product(right.shape[len(batch) : -1])
    right = right.reshaped((*batch, depth, right.shape[-1])) or right
    left = rows.moved(1, -1)
    strides = (*left.strides[:2], *[0] * (len(batch) - 2), *left.strides[2:])
    left = View(left.base, (*batch, *left.shape[2:]), strides)
    result = View.new(images.dtype, (*batch, outputs, right.shape[-1]))
    gemm.gemm(schedule, Matrices(left, len(batch)), right, len(batch), Formula.writing(result))
    return result.split(-1, kernel[-1], inputs).moved(-2, -3) if is_one_piece else result


def _by_channel(schedule: Schedule, images: View, grads: View, windows: tuple[Window, ...]) -> View:
    """Return the parts [parts, *kernel, channels] of a depthwise convolution."""
    count = sizes.minimum(sizes.product(grads.shape[:-2]), _UNITS)
    parts = View.new(grads.dtype, (count, *(window.size for window in windows), grads.shape[-1]))
    cycles = sizes.product((*grads.shape, *parts.shape[1:-1])) // 16
    schedule.launch(_depthwise_weights, images, grads, windows, parts, units=count, cycles=cycles)
    return parts


def _depthwise_weights(
    work: Work, images: View, grads: View, windows: tuple[Window, ...], parts: View
) -> None:
    width, (*outer, across) = language.current().target.lanes(grads.dtype), windows
    lines, zeros = functools.reduce(operator.mul, grads.shape[:-2]), on_stack(grads.dtype, width)
    zeros.store(0, Lanes.full(width))
    reach = (across.size - 1) * across.dilation

    def add_line(source: View, grad: View, sums: View) -> None:
        for channel, lanes in vectors(grad.shape[-1], width):
            totals = [Variable(constant(0, grad.dtype, width)) for _ in range(across.size)]
            for column in loop(0, grad.shape[0]):
                value, start = (grad.at(column) + channel).load(lanes), across.start(column)
                for is_inside in branches((start >= 0) & (start + reach < source.shape[0])):
                    for tap, total in enumerate(totals):
                        at = start + tap * across.dilation
                        place = source.at(at) + channel
                        if not is_inside:
                            place = either((at >= 0) & (at < source.shape[0]), place, zeros)
                        total.value = fma(place.load(lanes), value, total.value)
            for tap, total in enumerate(totals):
                sums.at(tap, channel).store(sums.at(tap, channel).load(lanes) + total.value, lanes)

    for part in loop(work.start, work.stop):
        for offset, lanes in vectors(parts.strides[0], width):
            (parts.at(part) + offset).store(0, lanes)
        for line in loop(*(lines * n // parts.shape[0] for n in (part, part + 1))):
            image, *position = unravel(line, grads.shape[:-2])
            pairs = list(zip(outer, position, images.shape[1:], strict=False))
            for taps in nested([window.taps_inside(n, length) for window, n, length in pairs]):
                index = (
                    w.start(n) + t * w.dilation for (w, n, _), t in zip(pairs, taps, strict=True)
                )
                add_line(
                    images.part(image, *index),
                    grads.part(image, *position),
                    parts.part(part, *taps),
                )


class _Blocks(NamedTuple):
    counts: Shape  # of squares
    inputs: int  # channels in a block
    outputs: int
    tile: Tile


def _by_squares(schedule: Schedule, images: View, grads: View, windows: tuple[Window, ...]) -> View:
    """Return the parts [parts, 3, 3, out, in] by Winograd's method, with its steps transposed."""
    inputs, outputs = images.shape[-1], grads.shape[-1]
    counts = transforms.counts(grads.shape[:-1], windows, _SIDE)
    tile = tiles.choose_tile(
        schedule.target, float32, min(outputs, _CHANNELS), min(inputs, _CHANNELS)
    )
    width = ceil_divide(min(inputs, _CHANNELS), tile.width) * tile.width
    blocks, squares = _Blocks(counts, width, min(outputs, _CHANNELS), tile), sizes.product(counts)
    pairs = ceil_divide(inputs, blocks.inputs) * ceil_divide(outputs, blocks.outputs)
    count = sizes.minimum(ceil_divide(squares, 4 * _SQUARES), ceil_divide(_UNITS, pairs))
    parts = View.new(float32, (count, 3, 3, outputs, inputs))
    args, cycles = (images, grads, windows, blocks, parts), squares * inputs * outputs
    schedule.launch(_winograd_weights, *args, units=count * pairs, cycles=cycles)
    return parts


def _winograd_weights(
    work: Work, images: View, grads: View, windows: tuple[Window, ...], blocks: _Blocks, parts: View
) -> None:
    points, tile, whole = (_SIDE + 2) ** 2, blocks.tile, Lanes.full(blocks.tile.lanes)
    height = ceil_divide(blocks.outputs, tile.rows) * tile.rows

    def buffer(rows: int, columns: int) -> View:
        stride = ceil_divide(columns, tile.lanes) * tile.lanes
        step = tiles.padded_row(rows * stride, float32)
        return View(
            work.scratch(float32, points * step), (points, rows, columns), (step, stride, 1)
        )

    data, slopes = buffer(_SQUARES, blocks.inputs), buffer(_SQUARES, height)
    sums = buffer(blocks.inputs // tile.width * height, tile.width).split(1, -1, height)
    spare, zeros = (
        work.scratch(float32, transforms.SPARE * tile.lanes),
        buffer(1, 2 * _CHANNELS).base,
    )
    for offset in loop(0, 2 * _CHANNELS, tile.lanes):
        (zeros + offset).store(0, whole)
    total, (outputs, inputs) = functools.reduce(operator.mul, blocks.counts), parts.shape[-2:]
    grid = parts.shape[0], ceil_divide(outputs, blocks.outputs), ceil_divide(inputs, blocks.inputs)
    for unit in loop(work.start, work.stop):
        part, down, across = unravel(unit, grid)
        top, left = down * blocks.outputs, across * blocks.inputs
        rows = (
            minimum(outputs - top, blocks.outputs) if outputs % blocks.outputs else blocks.outputs
        )
        columns = minimum(inputs - left, blocks.inputs) if inputs % blocks.inputs else blocks.inputs
        start, stop = (total * n // parts.shape[0] for n in (part, part + 1))
        for first in loop(start, stop, _SQUARES):
            count = minimum(stop - first, _SQUARES)
            for n in loop(0, count):
                image, *corner = transforms.corner(first + n, blocks.counts, _SIDE, windows)
                x, y = (
                    images.part(image).sliced(2, left, columns),
                    grads.part(image).sliced(2, top, rows),
                )
                transforms.read(x, corner, windows, data.moved(1, 0).part(n), zeros, spare)
                transforms.read(y, corner, windows, slopes.moved(1, 0).part(n), zeros, spare, True)
            for point, panel in nested([(0, points), (0, ceil_divide(columns, tile.width))]):
                b = data.part(point).sliced(1, panel * tile.width, tile.width)
                for row in loop(0, rows, tile.rows):
                    a = slopes.part(point).sliced(0, 0, count).moved(0, 1).sliced(0, row, tile.rows)
                    tiles.multiply(a, b, sums.at(point, panel, row), tile, first > start)
        for row in loop(0, rows):
            for column, lanes in vectors(columns, tile.lanes):
                source = sums.moved(0, -1).part(column // tile.width, row, column % tile.width)
                target = parts.part(part).moved(0, -1).moved(0, -1).part(top + row, left + column)
                _write_taps(source, target, spare, lanes)


def _write_taps(sums: View, taps: View, spare: Pointer, lanes: Lanes) -> None:
    matrix, size, whole = transforms.at_points(_SIDE).T.tolist(), _SIDE + 2, Lanes.full(lanes.width)

    def load(i: Index, j: int) -> Expr:
        return sums.at(i * size + j).load(whole)

    def transform(values: Sequence[Expr]) -> list[Expr]:
        return [transforms.dot(factors, values) for factors in matrix]

    transforms.both_ways(
        transform, size, load, lambda i, j, x: taps.at(i, j).store(x, lanes), spare, whole
    )
