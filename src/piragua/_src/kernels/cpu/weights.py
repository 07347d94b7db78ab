"""The gradient of a convolution's weight, from channels-last images and their results' gradient.

The result is small and the sum is long, so parts of the pixels are summed apart and then together.
The parts depend on sizes alone, and so the result does not depend on the threads.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, nested, unravel, vectors
from piragua._src.codegen.language import constant, fma, known, product
from piragua._src.codegen.memory import Lanes, Local, either, on_stack
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.kernels.cpu import convolution, gemm, winograd_weights
from piragua._src.kernels.cpu.sources import Matrices
from piragua._src.kernels.expression import FusedExpression, Load, Reduce, binary
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window, is_3x3

_UNITS = 16  # of work, where the pixels are enough


def gradient(
    schedule: Schedule, images: View, grads: View, windows: Sequence[Window], groups: int
) -> View:
    """Return it as [groups, *kernel, out, in]."""
    images, grads = (schedule.with_dense_rows(view) for view in (images, grads))
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    is_plain = is_3x3(windows) and groups == 1
    if inputs == outputs == 1 and windows[-1].size <= 12:
        parts = _by_channel(schedule, images, grads, tuple(windows)).moved(-1, 1)
        parts = parts.unsqueezed(-1).unsqueezed(-1)
    elif is_plain and images.dtype is float32 and min(inputs, outputs) >= 16 and _is_wide(grads):
        parts = winograd_weights.gradient(schedule, images, grads, tuple(windows)).unsqueezed(1)
    else:
        parts = _by_matmuls(schedule, images, grads, windows, groups)
    if parts.shape[0] == 1:
        return parts.part(0)
    order = (0, *(axis for axis in parts.order() if axis))
    total = View.new(parts.dtype, (1, *parts.shape[1:]), order)
    expression = FusedExpression(parts.shape, (Load(parts),), ()).map(
        lambda view: view.transposed(order)
    )
    reduction = Reduce(binary(operator.add, parts.dtype), (0,), 0)
    (finish,) = schedule.reduce_columns(expression, [reduction], [0])
    finish(FusedExpression.writing(total.transposed(order)))
    return total.part(0)


def _is_wide(grads: View) -> bool:
    return min(map(estimate, grads.shape[1:-1])) > 2


def _by_matmuls(
    schedule: Schedule, images: View, grads: View, windows: Sequence[Window], groups: int
) -> View:
    """Return the parts as matmuls, for each tap or line of taps."""
    rank, kernel, pixels = len(windows), [window.size for window in windows], grads.shape[:-1]
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    padded = convolution.padded(schedule, images, windows, pixels[1:], dense_rows=True)
    im2col = convolution.windowed(padded, windows, pixels).split(rank + 1, groups, inputs)
    rows = schedule.reshaped(grads, (sizes.product(pixels), groups, outputs))
    if estimate(sizes.product(pixels[1:])) >= max(2 * math.prod(kernel) * min(inputs, outputs), 64):
        rows = rows.split(0, pixels[0], sizes.product(pixels[1:]))  # each image is a part
        im2col = im2col.unsqueezed(1)
    else:
        rows, im2col = rows.unsqueezed(0), im2col.unsqueezed(0)
    # [parts, groups, *kernel, *pixels, in]
    right = im2col.transposed(
        [0, rank + 2, *range(rank + 4, 2 * rank + 4), *range(1, rank + 2), rank + 3]
    )
    # Where a line of taps lies in one piece, it makes wider rows, which waste fewer lanes.
    line = right.moved(rank + 1, -2)
    is_one_piece = line.strides[-2] == inputs and line.strides[-1] == 1
    if is_one_piece:
        right = View(line.base, (*line.shape[:-2], kernel[-1] * inputs), (*line.strides[:-2], 1))
    batch = right.shape[: rank + 2 - is_one_piece]
    k_size = sizes.product(right.shape[len(batch) : -1])
    right = right.reshaped((*batch, k_size, right.shape[-1])) or right
    left = rows.moved(1, -1)
    strides = (*left.strides[:2], *[0] * (len(batch) - 2), *left.strides[2:])
    left = View(left.base, (*batch, *left.shape[2:]), strides)
    result = View.new(images.dtype, (*batch, outputs, right.shape[-1]))
    gemm.gemm(
        schedule, Matrices(left, len(batch)), right, len(batch), FusedExpression.writing(result)
    )
    return result.split(-1, kernel[-1], inputs).moved(-2, -3) if is_one_piece else result


def _by_channel(schedule: Schedule, images: View, grads: View, windows: tuple[Window, ...]) -> View:
    """Return the parts [parts, *kernel, channels] of a depthwise convolution."""
    count = sizes.minimum(sizes.product(grads.shape[:-2]), _UNITS)
    parts = View.new(grads.dtype, (count, *(window.size for window in windows), grads.shape[-1]))
    cycles = sizes.product((*grads.shape, *parts.shape[1:-1])) // 16
    schedule.launch(_depthwise_weights, images, grads, windows, parts, units=count, cycles=cycles)
    return parts


def _depthwise_weights(
    work: Work, images: MemRef, grads: MemRef, windows: tuple[KernelWindow, ...], parts: MemRef
) -> None:
    width, (*outer, across) = language.current().target.lanes(grads.dtype), windows
    lines, zeros = product(grads.shape[:-2]), on_stack(grads.dtype, width)
    zeros.store(0, Lanes.full(width))
    reach = (across.size - 1) * across.dilation

    def add_line(source: MemRef, grad: MemRef, sums: MemRef) -> None:
        for channel, lanes in vectors(grad.shape[-1], width):
            totals = [Local(constant(0, grad.dtype, width)) for _ in range(known(across.size))]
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

    def add_padding(grad: MemRef, sums: MemRef) -> None:
        """It gives zero, or NaN where a gradient is not finite."""
        for channel, lanes in vectors(grad.shape[-1], width):
            total = Local(constant(0, grad.dtype, width))
            for column in loop(0, grad.shape[0]):
                total.value += (grad.at(column) + channel).load(lanes) * 0
            for tap in range(known(across.size)):
                sums.at(tap, channel).store(sums.at(tap, channel).load(lanes) + total.value, lanes)

    for part in loop(work.start, work.stop):
        for offset, lanes in vectors(parts.strides[0], width):
            (parts.at(part) + offset).store(0, lanes)
        for line in loop(*(lines * n // parts.shape[0] for n in (part, part + 1))):
            image, *position = unravel(line, grads.shape[:-2])
            grad = grads.part(image, *position)
            for taps in nested([(0, window.size) for window in outer]):
                triples = zip(outer, position, taps, strict=True)
                index = [window.start(n) + tap * window.dilation for window, n, tap in triples]
                bounds = zip(index, images.shape[1:], strict=False)
                is_data = functools.reduce(operator.and_, [(n >= 0) & (n < m) for n, m in bounds])
                for is_inside in branches(is_data):
                    if is_inside:
                        add_line(images.part(image, *index), grad, parts.part(part, *taps))
                    else:
                        add_padding(grad, parts.part(part, *taps))
