"""Kernels that choose what they read: pooling, and its gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from piragua._src.codegen.flow import nested
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import dtypes
from piragua._src.core.dtypes import int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cuda import grid
from piragua._src.kernels.cuda.grid import Results, read
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import MemRef, View
from piragua._src.kernels.windows import KernelWindow, Window, covered

Windows = tuple[Window, ...] | None  # without them, each result covers an equal part of the image
KernelWindows = tuple[KernelWindow, ...] | None


def pool(
    schedule: Schedule, images: View, windows: Windows, kind: str, epilogue: FusedExpression
) -> None:
    """Put the windows' "max", "exclusive" or "inclusive" average through an epilogue."""
    grid.run_for_each(schedule, _pool, epilogue, [schedule.with_dense_rows(images)], windows, kind)


def _pool(
    results: Results[Pointer, Index], images: MemRef, windows: KernelWindows, kind: str
) -> None:
    dtype = dtypes.widened(images.dtype)
    combine, start = (maximum, -math.inf) if kind == "max" else (operator.add, 0)
    for (image, *position), channel, lanes, row in results.each():
        ranges, count = covered(windows, kind, images.shape[1:-1], results.shape[1:-1], position)
        total = Local(constant(start, dtype, lanes.width))
        for index in nested(ranges):
            total.value = combine(total.value, read(images, (image, *index), channel, lanes))
        value = total.value if kind == "max" else total.value / as_expr(count, dtype)
        row.store(channel, lanes, value.astype(images.dtype))


def pool_gradient(
    schedule: Schedule,
    operands: Sequence[View],
    windows: Windows,
    kind: str,
    epilogue: FusedExpression,
) -> None:
    """Put the gradient of `pool` through an epilogue. Before its own, "max" takes the images."""
    reads = [schedule.with_dense_rows(view) for view in operands]
    grid.run_for_each(schedule, _pool_gradient, epilogue, (reads[0], reads[-1]), windows, kind)


def _pool_gradient(
    results: Results[Pointer, Index],
    images: MemRef,
    grads: MemRef,
    windows: KernelWindows,
    kind: str,
) -> None:
    """Each pixel collects from the windows that it is in, so no two threads write to one place."""
    dtype, lengths, counts = dtypes.widened(grads.dtype), results.shape[1:-1], grads.shape[1:-1]
    for (image, *pixel), channel, lanes, row in results.each():
        total = Local(constant(0, dtype, lanes.width))
        axes = zip(windows or [None] * len(pixel), pixel, lengths, counts, strict=True)
        for position in nested([_covering(*axis) for axis in axes]):
            ranges, count = covered(windows, kind, lengths, counts, position)
            grad = read(grads, (image, *position), channel, lanes)
            if kind == "max":
                wins = _is_first_largest(images.part(image), ranges, pixel, channel, lanes)
                total.value += where(wins, grad, 0)
            else:
                total.value += grad / as_expr(count, dtype)
        row.store(channel, lanes, total.value.astype(grads.dtype))


def _covering(
    window: KernelWindow | None, at: Index, length: Index, count: Index
) -> tuple[Index, Index]:
    """Return the range of the results of pooling that read an element."""
    if window is None:
        return at * count // length, ceil_divide((at + 1) * count, length)
    first = ceil_divide(maximum(at + window.before - window.size + 1, 0), window.stride)
    return first, minimum(maximum(at + window.before + window.stride, 0) // window.stride, count)


def _is_first_largest(
    image: MemRef,
    ranges: Sequence[tuple[Index, Index]],
    pixel: Sequence[Index],
    channel: Index,
    lanes: Lanes,
) -> Expr:
    """Generate whether a window's first largest, or its first NaN, is at `pixel`."""
    best = Local(constant(-math.inf, dtypes.widened(image.dtype), lanes.width))

    def is_pixel(index: Sequence[Index]) -> Expr:
        return as_expr(math.prod(map(operator.eq, index, pixel)), int32, lanes.width)

    found = Local(is_pixel([first for first, _ in ranges]))
    for index in nested(ranges):
        value = read(image, index, channel, lanes)
        wins = ~(value <= best.value) & (best.value == best.value)
        best.value = where(wins, value, best.value)
        found.value = where(wins, is_pixel(index), found.value)
    return found.value != 0
