"""Chooses the kernel for a convolution or its transpose, on images [batch, *spatial, channels].

A weight is [groups, *kernel, in, out] here.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

from piragua._src.codegen.language import known
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu import col2im, depthwise, gemm, loops, winograd
from piragua._src.kernels.cpu.sources import MAX_WINDOW_BYTES, Im2col, Matrices
from piragua._src.kernels.expression import Fill, FusedExpression
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View, estimate
from piragua._src.kernels.windows import Window, is_pointwise

_MAX_PHASES = 16  # of a transposed convolution; each is a launch, and may be a kernel to compile


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Images correlated with a weight."""

    schedule: Schedule
    images: View
    weight: View
    windows: tuple[Window, ...]

    @property
    def is_depthwise(self) -> bool:
        """Whether it can be the source of a matmul."""
        return depthwise.fits(self.schedule.target, self.weight)

    def as_depthwise(self, epilogue: FusedExpression) -> depthwise.Depthwise:
        """Return that source."""
        return depthwise.Depthwise.of(
            self.schedule, self.images, self.weight, self.windows, epilogue
        )

    def __call__(self, epilogue: FusedExpression) -> None:
        """Put the results through `epilogue`."""
        schedule, images, weight, windows = self.schedule, self.images, self.weight, self.windows
        groups, inputs, outputs = weight.shape[0], *weight.shape[-2:]
        results = epilogue.shape[:-1]
        is_low_precision = images.dtype is not weight.dtype
        if self.is_depthwise:
            self.as_depthwise(epilogue).launch(schedule)
            return
        taps = known(sizes.product(weight.shape[1:-2]))
        if not is_low_precision and col2im.pays(schedule.target, images, weight, results, taps):
            loops.require_finite(schedule, weight)  # padding times infinity would be NaN
            col2im.convolution(schedule, images, weight, windows, epilogue, is_transposed=False)
            return
        is_thin = groups == 1 and inputs < 8 and not is_pointwise(windows) and not is_low_precision
        if is_thin and estimate(results[-1]) >= 24:
            self._by_lines(epilogue)
            return
        images = schedule.with_dense_rows(images).split(-1, groups, inputs).moved(-2, 0)
        epilogue = epilogue.map(lambda view: view.split(-1, groups, outputs).moved(-2, 0))
        if form := not is_low_precision and winograd.choose_form(weight, windows, results):
            winograd.convolution(schedule, images, weight, windows, form, epilogue)
            return
        flat = None
        if is_pointwise(windows) and images.shape[2:-1] == results[1:]:
            flat = images.reshaped((groups, sizes.product(images.shape[1:-1]), inputs))
        left = Matrices(flat, 1) if flat else Im2col(images, windows, results)
        gemm.gemm(schedule, left, weight, 1, epilogue)

    def _by_lines(self, epilogue: FusedExpression) -> None:
        """With few channels, copying windows costs more than multiplying. So read them in place."""
        schedule, images, weight, windows = self.schedule, self.images, self.weight, self.windows
        results = epilogue.shape[:-1]
        im2col = windowed(padded(schedule, images, windows, results[1:]), windows, results)
        left = Matrices(im2col, len(windows))
        right = weight.part(0).moved(-2, 0)
        for_each_line = right.with_rank(right.rank + len(windows))
        gemm.gemm(schedule, left, for_each_line, len(windows), epilogue)


def windowed(images: View, windows: Sequence[Window], results: Shape) -> View:
    """Return images that are `padded` as [*results, channels, *kernel]."""
    batch, *spatial, channel = images.strides
    steps = [stride * window.stride for stride, window in zip(spatial, windows, strict=True)]
    taps = [stride * window.dilation for stride, window in zip(spatial, windows, strict=True)]
    shape = (*results, images.shape[-1], *(window.size for window in windows))
    return View(images.base, shape, (batch, *steps, channel, *taps))


def padded(
    schedule: Schedule,
    images: View,
    windows: Sequence[Window],
    counts: Shape,
    dense_rows: bool = False,
) -> View:
    """Return images that start at the first window and hold all the others."""
    margins = []
    for axis, (window, count) in enumerate(zip(windows, counts, strict=True), 1):
        reach = window.start(count - 1) + (window.size - 1) * window.dilation + 1
        after = sizes.maximum(reach - images.shape[axis], 0)
        margins.append((sizes.maximum(window.before, 0), after))
    result, order = images, range(images.rank) if dense_rows else images.order()
    if any(margin != (0, 0) for margin in margins) or (dense_rows and not images.has_dense_rows()):
        lengths = (n + sum(margin) for n, margin in zip(images.shape[1:], margins, strict=False))
        shape = (images.shape[0], *lengths, images.shape[-1])
        inner = result = View.new(images.dtype, shape, order)
        for axis, (before, after) in enumerate(margins, 1):
            for start, count in ((0, before), (before + images.shape[axis], after)):
                border = inner.sliced(axis, start, count).transposed(order)
                if count != 0:
                    schedule.elementwise(FusedExpression.writing(border, Fill(0, images.dtype)))
            inner = inner.sliced(axis, before, images.shape[axis])
        schedule.copy(images, inner)
    skipped = (sizes.maximum(-window.before, 0) for window in windows)
    return result.based_at(result.at(0, *skipped))


def transposed(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    epilogue: FusedExpression,
) -> None:
    """Do what `Convolution` does, with each window placed in the result rather than the input.

    The results that lie a stride apart meet the same taps, so each such phase is a plain
    convolution with those taps reversed. Where that is slow or impossible, col2im does it.
    """
    if not _phases_pay(schedule, images, weight, windows, epilogue.shape[:-1]):
        col2im.convolution(schedule, images, weight, windows, epilogue, is_transposed=True)
        return
    images, last = schedule.with_dense_rows(images), windows[-1]
    if any(map(_may_read_padding, windows, images.shape[1:], epilogue.shape[1:])):
        loops.require_finite(schedule, weight)  # the transpose itself has no such terms
    is_tiling = last.is_tiling(last.stride) and weight.shape[0] == 1
    if is_tiling and epilogue.shape[-2] == images.shape[-2] * last.stride:
        wide = _as_channels(schedule, epilogue, images.shape[-2], last.stride)
        if wide is not None:
            shape = (*weight.shape[:-3], 1, weight.shape[-2], wide.shape[-1])
            weight = schedule.reshaped(weight.moved(-3, -2), shape)
            windows, epilogue = (*windows[:-1], Window(1, 1, 0)), wide
    for phase in itertools.product(*(range(window.stride) for window in windows)):
        taps, part, inner = weight, epilogue, []
        for axis, (first, window) in enumerate(zip(phase, windows, strict=True), 1):
            shift, first_tap = divmod(first + known(window.before), window.stride)
            count = ceil_divide(window.size - first_tap, window.stride)
            last_tap = first_tap + (count - 1) * window.stride
            taps = taps.sliced(axis, last_tap, count, -window.stride)
            inner.append(Window(count, 1, (count - 1) * window.dilation - shift, window.dilation))
            length = ceil_divide(epilogue.shape[axis] - first, window.stride)
            cut = functools.partial(
                View.sliced, axis=axis, first=first, count=length, step=window.stride
            )
            part = part.map(cut)
        if not all(sizes.may_be_at_most(1, length) for length in part.shape):
            continue
        if any(window.size == 0 for window in inner):  # windows are shorter than their stride
            schedule.elementwise(part.given(Fill(0, images.dtype)))
        else:
            Convolution(schedule, images, taps, tuple(inner))(part)


def _phases_pay(
    schedule: Schedule, images: View, weight: View, windows: Sequence[Window], results: Shape
) -> bool:
    for window in windows:
        if not isinstance(window.before, int) or 1 not in (window.stride, window.dilation):
            return False
    taps = math.prod(ceil_divide(known(window.size), window.stride) for window in windows)
    if taps * known(weight.shape[-2]) * weight.dtype.itemsize > MAX_WINDOW_BYTES:
        return False
    if math.prod(window.stride for window in windows) > _MAX_PHASES:
        return False
    return not col2im.pays(schedule.target, images, weight, results, taps)


def _may_read_padding(window: Window, length: sizes.Size, count: sizes.Size) -> bool:
    """Tell whether a phase of a transposed convolution may multiply a tap by padding."""
    if window.size == window.dilation == 1:
        return False
    overlaps = window.size > window.stride
    return overlaps or count + window.before != length * window.stride


def _as_channels(
    schedule: Schedule, epilogue: FusedExpression, count: sizes.Size, step: int
) -> FusedExpression | None:
    """Return the epilogue with each `step` neighbours on a line as one pixel, if views allow."""
    shape = (*epilogue.shape[:-2], count, step * epilogue.shape[-1])

    def merged(view: View) -> View | None:
        if view.strides[-2] == view.strides[-1] * view.shape[-1] or view.shape[-1] == 1:
            last = view.strides[-2 if view.shape[-1] == 1 else -1]
            return View(view.base, shape, (*view.strides[:-2], view.strides[-2] * step, last))
        if any(stride != 0 for stride in view.strides[:-1]):
            return None
        by_channel = view.part(*[0] * (view.rank - 2)).sliced(0, 0, step)
        return schedule.reshaped(by_channel, shape[-1:]).broadcast_to(shape)

    views = {view: merged(view) for view in epilogue.views()}
    if None in views.values():
        return None
    return epilogue.map(lambda view: views.get(view) or merged(view) or view)
