"""Pooling of wide windows in images whose rows are dense, and its gradient.

The views have the channels as their last axis, as for `sampling.pool`. Vectors lie along the rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, as_expr, constant, maximum, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape
from piragua._src.kernels.cpu.units import indices_of
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window, covered

_MIN_WIDTH = 8
_Ranges = Sequence[tuple[Index, Index]]


def has_wide_windows(images: Shape, pooled: Shape, windows: tuple[Window, ...] | None) -> bool:
    """Tell whether a row of a window fills enough of a vector."""
    width = windows[-1].size if windows else estimate(images[-2]) // estimate(pooled[-2])
    return estimate(width) >= _MIN_WIDTH


def _plane(images: MemRef, image: Index, channel: Index) -> MemRef:
    return images.moved(-1, 1).part(image, channel)


def _vectors(plane: MemRef, ranges: _Ranges) -> Iterator[tuple[list[Index], Lanes]]:
    """Generate a loop over the vectors of a window. Yield the index at which each starts."""
    *outer, (left, right) = ranges
    width = language.current().target.lanes(plane.dtype)
    for index in nested(outer):
        for column, lanes in vectors(maximum(right - left, 0), width):
            yield [*index, left + column], lanes


def _reduced(plane: MemRef, ranges: _Ranges, is_max: bool) -> Expr:
    """Generate a window's maximum or sum. Each line has a total, so that a sum keeps its digits."""
    combine, start = (maximum, -math.inf) if is_max else (operator.add, 0)
    starts = constant(start, plane.dtype, language.current().target.lanes(plane.dtype))
    total = Local(starts)
    for line in loop(*ranges[0]):
        part = Local(starts)
        for index, lanes in _vectors(plane, ranges[1:]):
            value = plane.at(line, *index).load(lanes)
            if not is_exactly(lanes.count, lanes.width):
                value = where(lanes.mask(), value, starts)
            part.value = combine(part.value, value)
        total.value = combine(total.value, part.value)
    return language.across(total.value, combine)


def pool(
    schedule: Schedule,
    images: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    epilogue: FusedExpression,
) -> None:
    """Do what `sampling.pool` does. A unit of work is a line of results in one channel."""
    batch, *counts, channels = epilogue.shape
    units = sizes.product((batch, channels, *counts[:-1]))
    cycles = sizes.product(images.shape) // 4 + 40 * sizes.product(epilogue.shape)
    args = images, tuple(counts), epilogue.as_rows(), windows, kind
    schedule.launch(_pool_planes, *args, units=units, cycles=cycles)


def _pool_planes(
    work: Work,
    images: MemRef,
    counts: Sequence[Index],
    epilogue: KernelExpression,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
) -> None:
    (batch, *lengths, channels), lines = images.shape, language.product(counts[:-1])
    for image, channel, line in indices_of(work.start, work.stop, (batch, channels, lines)):
        plane, outer = _plane(images, image, channel), unravel(line, counts[:-1])
        first = (image * lines + line) * counts[-1]
        for number, row in epilogue.rows(first, first + counts[-1]):
            ranges, count = covered(windows, kind, lengths, counts, [*outer, number - first])
            total = _reduced(plane, ranges, kind == "max")
            share = 1 / as_expr(count, images.dtype)
            row.store(channel, SCALAR, total if kind == "max" else total * share)


def pool_gradient(
    schedule: Schedule,
    images: View | None,
    grads: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    result: View,
) -> None:
    """Do what `backward.pool_gradient` does, for a result in C order. A unit is a plane."""
    if images is not None:
        images = schedule.with_dense_rows(images.moved(-1, 1)).moved(1, -1)
    units, cycles = result.shape[0] * result.shape[-1], sizes.product(result.shape) // 2
    args = images, grads, windows, kind, result
    schedule.launch(_pool_planes_gradient, *args, units=units, cycles=cycles)


def _pool_planes_gradient(
    work: Work,
    images: MemRef | None,
    grads: MemRef,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
    result: MemRef,
) -> None:
    (batch, *lengths, channels), counts = result.shape, grads.shape[1:-1]
    width = language.current().target.lanes(result.dtype)
    for image, channel in indices_of(work.start, work.stop, (batch, channels)):
        target = _plane(result, image, channel)
        for offset, lanes in vectors(language.product(lengths), width):
            (target.base + offset).store(0, lanes)
        for position in nested([(0, count) for count in counts]):
            ranges, share = covered(windows, kind, lengths, counts, position)
            grad = grads.at(image, *position, channel).load()
            if images is not None:
                _send_to_peak(grad, _plane(images, image, channel), target, ranges)
                continue
            part = grad / as_expr(share, result.dtype)
            for index, lanes in _vectors(target, ranges):
                _add(target.at(*index), part, lanes)


def _add(place: Pointer, term: Expr, lanes: Lanes) -> None:
    place.store(place.load(lanes) + term, lanes)


def _send_to_peak(grad: Expr, source: MemRef, target: MemRef, ranges: _Ranges) -> None:
    """Generate the addition of `grad` at a window's first largest element, or its first NaN."""
    peak, left = _reduced(source, ranges, is_max=True), Local(1)
    for index, lanes in _vectors(source, ranges):
        value = source.at(*index).load(lanes)
        bits = language.lane_bits(((value == peak) | (value != value)) & lanes.mask())
        with when(bits * left.value != 0):
            _add(target.at(*index) + language.lowest_bit(bits), grad, SCALAR)
            left.value = 0
