"""Gradients of convolution's weights and of pooling, on channels-last images."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import nested, spans, vectors
from piragua._src.codegen.language import Index, as_expr, constant, minimum, where
from piragua._src.codegen.memory import Variable
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu import convolution, gemm, loops
from piragua._src.kernels.cpu.sources import Matrices
from piragua._src.kernels.cpu.windows import Window, covered
from piragua._src.kernels.formula import Apply, Fold, Formula, Load, binary
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View

_STRIP = 4  # vectors of channels in a unit of work


def weight_gradient(
    schedule: Schedule, images: View, grads: View, windows: Sequence[Window], groups: int
) -> View:
    """Return the gradient [groups, *kernel, out, in] of a convolution's weight."""
    rank, kernel, pixels = len(windows), [window.size for window in windows], grads.shape[:-1]
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    padded = convolution.padded(schedule, images, windows, pixels[1:], dense_rows=True)
    patches = convolution.windowed(padded, windows, pixels)  # [*pixels, channels, *kernel]
    patches = patches.transposed([*range(rank + 2, 2 * rank + 2), *range(rank + 2)])
    grads = loops.with_dense_rows(schedule, grads)
    if inputs == outputs == 1:
        result = View.new(images.dtype, (*kernel, groups))
        _sum_products(schedule, patches, grads.broadcast_to(patches.shape), rank, result)
        return result.moved(-1, 0).split(-1, kernel[-1], 1).split(-1, 1, 1)
    rows = loops.reshaped(schedule, grads, (sizes.product(pixels), groups, outputs))
    right = patches.split(-1, groups, inputs).moved(-2, 0)  # [groups, *kernel, *pixels, in]
    # Where a line of taps lies in one piece, it makes wider rows, which waste fewer lanes.
    line = right.moved(rank, -2)
    is_one_piece = line.strides[-2] == inputs and line.strides[-1] == 1
    if is_one_piece:
        right = View(line.base, (*line.shape[:-2], kernel[-1] * inputs), (*line.strides[:-2], 1))
    batch = right.shape[: rank + 1 - is_one_piece]
    left = rows.moved(0, -1)
    left = View(
        left.base,
        (*batch, *left.shape[1:]),
        (left.strides[0], *[0] * (len(batch) - 1), *left.strides[1:]),
    )
    result = View.new(images.dtype, (*batch, outputs, right.shape[-1]))
    gemm.gemm(schedule, Matrices(left, len(batch)), right, len(batch), Formula.writing(result))
    return result.split(-1, kernel[-1], inputs).moved(-2, -3) if is_one_piece else result


def _sum_products(schedule: Schedule, a: View, b: View, kept: int, result: View) -> None:
    """Write the sum of `a * b` over all axes but the first `kept` and the last."""
    times, plus = (binary(function, a.dtype) for function in (operator.mul, operator.add))
    formula = Formula(a.shape, (Load(a), Load(b), Apply(times, (0, 1))), ())
    axes = range(kept, a.rank - 1)
    finish = loops.fold_columns(schedule, formula, Fold(plus, (2,), 0), axes)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(a.shape))
    finish(Formula.writing(loops.reshaped(schedule, result, shape)))


def pool_gradient(
    schedule: Schedule,
    images: View | None,
    grads: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    result: View,
) -> None:
    """Add to `result` the gradient of what `sampling.pool` does. Only "max" needs the `images`."""
    images = None if images is None else loops.with_dense_rows(schedule, images)
    strips = ceil_divide(result.shape[-1], _STRIP * schedule.target.lanes(result.dtype))
    args = images, loops.with_dense_rows(schedule, grads), windows, kind, result
    cycles = sizes.product(result.shape) // 2
    schedule.launch(_pool_gradient, *args, units=result.shape[0] * strips, cycles=cycles)


def _pool_gradient(
    work: Work,
    images: View | None,
    grads: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    result: View,
) -> None:
    width, channels = language.current().target.lanes(result.dtype), result.shape[-1]
    strip = _STRIP * width
    for image, first, last in spans(work.start, work.stop, ceil_divide(channels, strip)):
        left, count = first * strip, minimum(last * strip, channels) - first * strip
        for position in nested([(0, length) for length in grads.shape[1:-1]]):
            ranges, share = covered(windows, kind, result.shape[1:-1], grads.shape[1:-1], position)
            for offset, lanes in vectors(count, width, channels % width):
                grad = (grads.at(image, *position) + left + offset).load(lanes)
                chosen = Variable(constant(0, int32, width))
                if images is not None:  # find the first largest, or the first NaN
                    best, number = Variable(constant(-math.inf, result.dtype, width)), Variable(0)
                    for index in nested(ranges):
                        value = (images.at(image, *index) + left + offset).load(lanes)
                        wins = ~(value <= best.value) & (best.value == best.value)
                        best.value = where(wins, value, best.value)
                        chosen.value = where(wins, number.value.astype(int32), chosen.value)
                        number.value += 1
                turn: Index = Variable(0)
                for index in nested(ranges):
                    if images is None:
                        part = grad / as_expr(share, result.dtype)
                    else:
                        part = where(chosen.value == turn.value.astype(int32), grad, 0)
                    place = result.at(image, *index) + left + offset
                    place.store(place.load(lanes) + part, lanes)
                    turn.value += 1
