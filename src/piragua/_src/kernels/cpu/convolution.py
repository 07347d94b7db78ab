"""Convolutions and their transposes, on images [batch, *spatial, channels]."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, vectors
from piragua._src.codegen.language import Index
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu import depthwise, gemm, loops
from piragua._src.kernels.cpu.windows import Window, lines, nested
from piragua._src.kernels.formula import Formula
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View


class Patches(NamedTuple):
    """The left operand of a convolution: a row for each result, with all that its window holds."""

    images: View  # [groups, batch, *spatial, channels]
    windows: tuple[Window, ...]
    results: Shape  # (batch, *spatial)

    @property
    def is_computed(self) -> bool:
        """Rows are copied out of the images."""
        return True

    def reader(self, work: Work, most_rows: int) -> Callable[[Index, Index, Index], View]:
        """See `gemm.Source`."""
        depth = math.prod(window.size for window in self.windows) * self.images.shape[-1]
        width = language.current().target.lanes(self.images.dtype)
        stride = (ceil_divide(depth, width) | 1) * width  # odd, so that rows use all cache sets
        rows = work.scratch(self.images.dtype, most_rows * stride + width)

        def read(group: Index, first: Index, count: Index) -> View:
            for (image, *line), base, start, stop in lines(first, first + count, self.results):
                for column in loop(start, stop):
                    row = rows + (base + column - first) * stride
                    self._copy(self.images.part(group, image), [*line, column], row, width)
            return View(rows, (count, depth), (stride, 1))

        return read

    def _copy(self, image: View, position: list[Index], row: Pointer, width: int) -> None:
        """Generate the copy of one window. Whole vectors are stored, and overwritten in order."""
        channels, last = image.shape[-1], self.windows[-1]
        starts = [window.start(at) for window, at in zip(self.windows, position, strict=True)]

        def run(source: Pointer | None, target: Pointer, count: int) -> None:
            for offset, lanes in vectors(count, width):
                value = 0 if source is None else (source + offset).load(lanes)
                (target + offset).store(value, Lanes.full(width))

        def holds(axis: int, first: Index, last: Index) -> Index:
            return (first >= 0) & (last < image.shape[axis])

        is_one_run = last.dilation == 1 and is_exactly(image.strides[-2], channels)
        for taps in nested([(0, window.size) for window in self.windows[:-1]]):
            index, number, is_inside = [], 0, True
            for axis, (tap, window) in enumerate(zip(taps, self.windows, strict=False)):
                index.append(starts[axis] + tap * window.dilation)
                number = (number + tap) * self.windows[axis + 1].size
                is_inside &= holds(axis, index[-1], index[-1])
            target = row + number * channels
            is_whole = is_inside & holds(-2, starts[-1], starts[-1] + last.size - 1)
            for at_once in branches(is_whole if is_one_run else False):
                if at_once:
                    run(image.at(*index, starts[-1]), target, last.size * channels)
                    continue
                for tap in loop(0, last.size):
                    column = starts[-1] + tap * last.dilation
                    for is_data in branches(is_inside & holds(-2, column, column)):
                        source = image.at(*index, column) if is_data else None
                        run(source, target + tap * channels, channels)


def convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    groups: int,
    formula: Formula,
) -> None:
    """Put `images` correlated with `weight` [groups, *kernel, in, out] through `formula`."""
    inputs, outputs = weight.shape[-2:]
    results = formula.shape[:-1]
    if inputs == outputs == 1 and groups > 1 and len(windows) == 2 and windows[1].size <= 32:
        taps = weight.moved(0, -1).moved(-2, 0).moved(-2, 0).part(0, 0)
        depthwise.depthwise(
            schedule, loops.with_dense_rows(schedule, images), taps, windows, formula
        )
        return
    images = loops.with_dense_rows(schedule, images).split(-1, groups, inputs).moved(-2, 0)
    formula = formula.map(lambda view: view.split(-1, groups, outputs).moved(-2, 0))
    is_pointwise = all(window == Window(1, 1, 0, window.dilation) for window in windows)
    flat = None
    if is_pointwise and images.shape[2:-1] == results[1:]:
        flat = images.reshaped((groups, sizes.product(images.shape[1:-1]), inputs))
    left = gemm.Matrices(flat) if flat else Patches(images, tuple(windows), results)
    gemm.gemm(schedule, left, weight, 1, formula)


def transposed_convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    groups: int,
    formula: Formula,
) -> None:
    """Do what `convolution` does, with each window placed in the result rather than the input.

    The results that lie a stride apart meet the same taps, so each such phase is a plain
    convolution with those taps reversed. An axis has no dilation or no stride, and no window
    that is shorter than its stride.
    """
    images = loops.with_dense_rows(schedule, images)
    for phase in itertools.product(*(range(window.stride) for window in windows)):
        taps, part, inner = weight, formula, []
        for axis, (first, window) in enumerate(zip(phase, windows, strict=True), 1):
            shift, first_tap = divmod(first + window.before, window.stride)
            count = ceil_divide(window.size - first_tap, window.stride)
            last_tap = first_tap + (count - 1) * window.stride
            taps = taps.sliced(axis, last_tap, count, -window.stride)
            inner.append(Window(count, 1, (count - 1) * window.dilation - shift, window.dilation))
            length = ceil_divide(formula.shape[axis] - first, window.stride)
            cut = functools.partial(
                View.sliced, axis=axis, first=first, count=length, step=window.stride
            )
            part = part.map(cut)
        if all(sizes.may_be_at_most(1, length) for length in part.shape):
            convolution(schedule, images, taps, inner, groups, part)
