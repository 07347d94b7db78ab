"""Gradients of pooling, on channels-last images."""

from __future__ import annotations

import math

from piragua._src.codegen import language
from piragua._src.codegen.flow import nested, spans, vectors
from piragua._src.codegen.language import (
    as_expr,
    constant,
    minimum,
    where,
)
from piragua._src.codegen.memory import Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View
from piragua._src.kernels.windows import KernelWindow, Window, covered

_STRIP = 4  # vectors of channels in a unit of work


def pool_gradient(
    schedule: Schedule,
    images: View | None,
    grads: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    result: View,
) -> None:
    """Add to `result` the gradient of what `sampling.pool` does. Only "max" needs the `images`."""
    images = None if images is None else schedule.with_dense_rows(images)
    strips = ceil_divide(result.shape[-1], _STRIP * schedule.target.lanes(result.dtype))
    args = images, schedule.with_dense_rows(grads), windows, kind, result
    cycles = sizes.product(result.shape) // 2
    schedule.launch(_pool_gradient, *args, units=result.shape[0] * strips, cycles=cycles)


def _pool_gradient(
    work: Work,
    images: MemRef | None,
    grads: MemRef,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
    result: MemRef,
) -> None:
    width, channels = language.current().target.lanes(result.dtype), result.shape[-1]
    strip = _STRIP * width
    for image, first, last in spans(work.start, work.stop, ceil_divide(channels, strip)):
        left, count = first * strip, minimum(last * strip, channels) - first * strip
        for position in nested([(0, length) for length in grads.shape[1:-1]]):
            ranges, share = covered(windows, kind, result.shape[1:-1], grads.shape[1:-1], position)
            for offset, lanes in vectors(count, width, channels % width):
                grad = (grads.at(image, *position) + left + offset).load(lanes)
                chosen = Local(constant(0, int32, width))
                if images is not None:  # find the first largest, or the first NaN
                    best, number = Local(constant(-math.inf, result.dtype, width)), Local(0)
                    for index in nested(ranges):
                        value = (images.at(image, *index) + left + offset).load(lanes)
                        wins = ~(value <= best.value) & (best.value == best.value)
                        best.value = where(wins, value, best.value)
                        chosen.value = where(wins, number.value.astype(int32), chosen.value)
                        number.value += 1
                turn = Local(0)
                for index in nested(ranges):
                    if images is None:
                        part = grad / as_expr(share, result.dtype)
                    else:
                        part = where(chosen.value == turn.value.astype(int32), grad, 0)
                    place = result.at(image, *index) + left + offset
                    place.store(place.load(lanes) + part, lanes)
                    turn.value += 1
