"""Convolution in which each channel has its own filter."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from piragua._src.codegen.flow import branches, loop, vectors
from piragua._src.codegen.language import Index, constant, fma, minimum
from piragua._src.codegen.memory import Lanes, Pointer, Variable, either, on_stack
from piragua._src.core import sizes
from piragua._src.kernels.cpu import packing
from piragua._src.kernels.cpu.windows import Window, lines
from piragua._src.kernels.formula import Formula
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View

_PIXELS = 8  # neighbours on a line that are computed together, and share their loads


def depthwise(
    schedule: Schedule, images: View, taps: View, windows: Sequence[Window], formula: Formula
) -> None:
    """Put `images` correlated with `taps` [height, width, channels] through `formula`."""
    width = schedule.target.lanes(images.dtype)
    filters = packing.pack(schedule, taps, 0, width)
    results, formula = formula.shape[:-1], formula.as_rows()
    cycles = formula.cycles(width) + sizes.product((*results, *filters.shape[:2]))
    args = images, filters, tuple(windows), results, formula
    schedule.launch(_depthwise, *args, units=results[0] * results[1], cycles=cycles)


def _depthwise(
    work: Work,
    images: View,
    filters: View,
    windows: tuple[Window, Window],
    results: tuple[Index, ...],
    formula: Formula,
) -> None:
    channels, width = formula.shape[-1], filters.shape[-1]
    whole, stride = Lanes.full(width), filters.shape[0] * width
    sums = View(work.scratch(images.dtype, _PIXELS * stride), (_PIXELS, channels), (stride, 1))
    zeros = on_stack(images.dtype, width)
    zeros.store(0, whole)
    across = windows[1]
    reach = (_PIXELS - 1) * across.stride + (across.size - 1) * across.dilation
    first, last = work.start * results[-1], work.stop * results[-1]
    for (image, line), base, start, stop in lines(first, last, results):
        for left in loop(start, stop, _PIXELS):
            corner = across.start(left)
            for is_inside in branches((corner >= 0) & (corner + reach < images.shape[2])):
                padding = None if is_inside else zeros
                _tile(images.part(image), filters, windows, line, corner, padding, sums)
            top = base + left
            for number, row in formula.rows(top, base + minimum(left + _PIXELS, stop)):
                for channel, lanes in vectors(channels, width):
                    row.store(channel, lanes, sums.at(number - top, channel).load(whole))


def _tile(
    image: View,
    filters: View,
    windows: tuple[Window, Window],
    line: Index,
    corner: Index,
    padding: Pointer | None,
    sums: View,
) -> None:
    """Generate all channels of some pixels. With `padding`, columns may lie outside the image."""
    (down, across), width = windows, filters.shape[-1]
    whole = Lanes.full(width)
    uses = collections.defaultdict(list)  # for each column that is read, its (pixel, tap) pairs
    for pixel in range(_PIXELS):
        for tap in range(across.size):
            uses[pixel * across.stride + tap * across.dilation].append((pixel, tap))
    rows = down.taps_inside(line, image.shape[0])
    for channel, lanes in vectors(sums.shape[1], width):
        totals = [Variable(constant(0, image.dtype, width)) for _ in range(_PIXELS)]
        for row in loop(*rows):
            weights = filters.at(channel // width, row * across.size)
            taps = [(weights + tap * width).load(whole) for tap in range(across.size)]
            start = image.at(down.start(line) + row * down.dilation, corner) + channel
            for offset, pairs in sorted(uses.items()):
                source = start + offset * image.strides[1]
                if padding is not None:
                    is_data = (corner + offset >= 0) & (corner + offset < image.shape[1])
                    source = either(is_data, source, padding)
                value = source.load(lanes)
                for pixel, tap in pairs:
                    totals[pixel].value = fma(value, taps[tap], totals[pixel].value)
        for pixel, total in enumerate(totals):
            sums.at(pixel, channel).store(total.value, whole)
