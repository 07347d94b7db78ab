"""Gradients of pooling, on channels-last images."""

from __future__ import annotations

import math
from collections.abc import Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, spans, unmasked_vectors, unravel
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    constant,
    known,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.peaks import replaces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View
from piragua._src.kernels.windows import KernelWindow, Window, covered

_STRIP = 4  # vectors of channels in a unit of work
_Ranges = Sequence[tuple[Index, Index]]


def pool_gradient(
    schedule: Schedule,
    images: View | None,
    grads: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    result: View,
) -> None:
    """Write the gradient of what `sampling.pool` does. Only "max" needs the `images`."""
    images = None if images is None else schedule.with_dense_rows(images)
    strips = ceil_divide(result.shape[-1], _STRIP * schedule.target.lanes(result.dtype))
    # Windows that do not overlap on the first axis can be shared out along it.
    is_banded = windows is not None and known(windows[0].size) <= windows[0].stride
    bands = grads.shape[1] if is_banded else 1
    args = images, schedule.with_dense_rows(grads), windows, kind, result, is_banded
    cycles = sizes.product(result.shape) // 2
    schedule.launch(_pool_gradient, *args, units=result.shape[0] * bands * strips, cycles=cycles)


def _pool_gradient(
    work: Work,
    images: MemRef | None,
    grads: MemRef,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
    result: MemRef,
    is_banded: bool,
) -> None:
    width, (_, *lengths, channels) = language.current().target.lanes(result.dtype), result.shape
    strip, counts = _STRIP * width, grads.shape[1:-1]

    def rows_before(line: Index) -> Index:
        """Generate how many rows the windows before a line reach. The last ones get the rest."""
        ((_, reach),), _ = covered(windows, kind, lengths[:1], counts[:1], [maximum(line - 1, 0)])
        return where(line == 0, 0, where(line == counts[0], lengths[0], maximum(reach, 0)))

    for number, first, last in spans(work.start, work.stop, ceil_divide(channels, strip)):
        image, band = unravel(number, (result.shape[0], counts[0] if is_banded else 1))
        left, count = first * strip, minimum(last * strip, channels) - first * strip
        for line in [band] if is_banded else loop(0, counts[0]):
            new_rows = rows_before(line), rows_before(line + 1)
            for index in nested([new_rows, *((0, length) for length in lengths[1:])]):
                for offset, lanes in unmasked_vectors(count, width, channels % width):
                    (result.at(image, *index) + left + offset).store(0, lanes)
            for rest in nested([(0, length) for length in counts[1:]]):
                ranges, share = covered(windows, kind, lengths, counts, (line, *rest))
                for offset, lanes in unmasked_vectors(count, width, channels % width):
                    channel = left + offset
                    grad = (grads.at(image, line, *rest) + channel).load(lanes)
                    target = _from_channel(result.part(image), channel)
                    if images is None:
                        _spread(grad / as_expr(share, result.dtype), target, ranges, lanes)
                    else:
                        source = _from_channel(images.part(image), channel)
                        _send_to_peak(grad, source, target, ranges, lanes)


def _from_channel(image: MemRef, channel: Index) -> MemRef:
    return image.based_at(image.base + channel)


def _spread(part: Expr, target: MemRef, ranges: _Ranges, lanes: Lanes) -> None:
    for index in nested(ranges):
        place = target.at(*index)
        place.store(place.load(lanes) + part, lanes)


def _send_to_peak(
    grad: Expr, source: MemRef, target: MemRef, ranges: _Ranges, lanes: Lanes
) -> None:
    """Generate the addition of `grad` at a window's first largest element, or its first NaN."""
    best, number = Local(constant(-math.inf, grad.dtype, lanes.width)), Local(0)
    chosen = Local(constant(0, int32, lanes.width))
    for index in nested(ranges):
        value = source.at(*index).load(lanes)
        wins = replaces(value, best.value)
        best.value = where(wins, value, best.value)
        chosen.value = where(wins, number.value.astype(int32), chosen.value)
        number.value += 1
    turn = Local(0)
    for index in nested(ranges):
        part, place = where(chosen.value == turn.value.astype(int32), grad, 0), target.at(*index)
        place.store(place.load(lanes) + part, lanes)
        turn.value += 1
