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
    product,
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
    bands = grads.shape[1] if windows else 1  # adaptive windows may overlap without limit
    args = images, schedule.with_dense_rows(grads), windows, kind, result
    cycles = sizes.product(result.shape) // 2
    schedule.launch(_pool_gradient, *args, units=result.shape[0] * bands * strips, cycles=cycles)


def _pool_gradient(
    work: Work,
    images: MemRef | None,
    grads: MemRef,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
    result: MemRef,
) -> None:
    """A unit of work writes the rows that a line of windows is the first to reach."""
    width, (_, *lengths, channels) = language.current().target.lanes(result.dtype), result.shape
    strip, counts = _STRIP * width, grads.shape[1:-1]

    def rows_before(line: Index) -> Index:
        """Generate how many rows the windows before a line reach. The last ones get the rest."""
        ((_, reach),), _ = covered(windows, kind, lengths[:1], counts[:1], [maximum(line - 1, 0)])
        return where(line == 0, 0, where(line == counts[0], lengths[0], maximum(reach, 0)))

    def band(image: Index, left: Index, first: Index, last: Index) -> None:
        count, end = minimum(strip, channels - left), rows_before(last)
        overlap = (known(windows[0].size) - 1) // windows[0].stride if windows else 0  # in lines
        for line in loop(first, minimum(last + overlap, counts[0])):
            new_rows = rows_before(line), minimum(rows_before(line + 1), end)
            for index in nested([new_rows, *((0, length) for length in lengths[1:])]):
                for offset, lanes in unmasked_vectors(count, width, channels % width):
                    (result.at(image, *index) + left + offset).store(0, lanes)
            for rest in nested([(0, length) for length in counts[1:]]):
                ranges, share = covered(windows, kind, lengths, counts, (line, *rest))
                rows = maximum(ranges[0][0], rows_before(first)), minimum(ranges[0][1], end)
                for offset, lanes in unmasked_vectors(count, width, channels % width):
                    channel = left + offset
                    grad = (grads.at(image, line, *rest) + channel).load(lanes)
                    target = _from_channel(result.part(image), channel)
                    if images is None:
                        part = grad / as_expr(share, result.dtype)
                        _spread(part, target, [rows, *ranges[1:]], lanes)
                    else:
                        source = _from_channel(images.part(image), channel)
                        _send_to_peak(grad, source, target, ranges, rows, lanes)

    for number, first, last in spans(work.start, work.stop, counts[0] if windows else 1):
        image, place = unravel(number, (result.shape[0], ceil_divide(channels, strip)))
        band(image, place * strip, *((first, last) if windows else (0, counts[0])))


def _from_channel(image: MemRef, channel: Index) -> MemRef:
    return image.based_at(image.base + channel)


def _spread(part: Expr, target: MemRef, ranges: _Ranges, lanes: Lanes) -> None:
    for index in nested(ranges):
        place = target.at(*index)
        place.store(place.load(lanes) + part, lanes)


def _send_to_peak(
    grad: Expr,
    source: MemRef,
    target: MemRef,
    ranges: _Ranges,
    rows: tuple[Index, Index],
    lanes: Lanes,
) -> None:
    """Generate the addition of `grad` at a window's first largest element, or its first NaN.

    Only the `rows` of the window are written.
    """
    best, number = Local(constant(-math.inf, grad.dtype, lanes.width)), Local(0)
    chosen = Local(constant(0, int32, lanes.width))
    for index in nested(ranges):
        value = source.at(*index).load(lanes)
        wins = replaces(value, best.value)
        best.value = where(wins, value, best.value)
        chosen.value = where(wins, number.value.astype(int32), chosen.value)
        number.value += 1
    a_row = product(maximum(stop - start, 0) for start, stop in ranges[1:])
    turn = Local((rows[0] - ranges[0][0]) * a_row)
    for index in nested([rows, *ranges[1:]]):
        part, place = where(chosen.value == turn.value.astype(int32), grad, 0), target.at(*index)
        place.store(place.load(lanes) + part, lanes)
        turn.value += 1
