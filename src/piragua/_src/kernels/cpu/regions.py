"""Kernels that pool the part of an image under a box into cells, on channels-last images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import branches, loop, nested, spans, vectors, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    clamp,
    constant,
    fma,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import float64, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu.blending import channels_of
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View
from piragua._src.ops.detection.regions import MAX_SAMPLES

_VECTORS = 4  # of channels at a time, so that their sums do not wait for each other


class Sampling(NamedTuple):
    """The attributes that say where a box's samples lie."""

    scale: float
    ratio: int
    aligned: bool


def _box_offsets(schedule: Schedule, counts: View, images: Size, boxes: Size) -> View:
    """Return where each image's boxes start, and where the last end. Bad counts are a fault."""
    sizes.require_equal(sizes.product(counts.shape), images)
    offsets, counts = View.new(int64, (images + 1,)), schedule.reshaped(counts, (images,))
    schedule.launch(_add_counts, counts, boxes, offsets, schedule.fault, units=1, cycles=images)
    return offsets


def _add_counts(work: Work, counts: MemRef, boxes: Index, offsets: MemRef, fault: MemRef) -> None:
    total = Local(0)
    for image in loop(0, counts.shape[0]):
        offsets.at(image).store(total.value)
        count = counts.at(image).load().astype(int64)
        taken = clamp(count, 0, boxes - total.value)
        total.value += taken
        with when(taken != count):
            fault.base.release(1)
    offsets.at(counts.shape[0]).store(total.value)
    with when(total.value != boxes):
        fault.base.release(1)


def _boxes_of(work: Work, offsets: MemRef) -> Iterator[tuple[Index, Index]]:
    """Generate a loop over the boxes that are the units of work. Yield each one's image too."""
    for image in loop(0, offsets.shape[0] - 1):
        first, last = (offsets.at(image + n).load() for n in (0, 1))
        yield from (
            (image, box) for box in loop(maximum(first, work.start), minimum(last, work.stop))
        )


def _cycles(schedule: Schedule, cells: View) -> Size:
    count = ceil_divide(cells.shape[3], schedule.target.lanes(cells.dtype))
    return sizes.product(cells.shape[:3]) * (40 + 10 * count)


class _CellTaps(NamedTuple):
    """For each cell along one axis, the pixels that its samples read, and their weights.

    Bilinear weights are products, so a pixel that many samples read is loaded once.
    """

    counts: MemRef
    pixels: MemRef
    weights: MemRef

    def list_for(self, start: Expr, extent: Expr, ratio: int, fault: MemRef) -> None:
        """Fill it in for a box."""
        cells, length = self.pixels.shape
        side = extent / as_expr(cells, extent.dtype)
        is_sound = abs(extent) < as_expr(MAX_SAMPLES * cells, extent.dtype)
        with when(~is_sound):
            fault.base.release(1)
        wanted = as_expr(ratio, extent.dtype) if ratio > 0 else maximum(scalar.ceil(side), 0)
        samples = where(is_sound, wanted, 0).astype(int64)
        step = (side / samples.astype(side.dtype)).astype(float64)
        share, end = 1 / samples.astype(float64), as_expr(length, float64)
        for cell in loop(0, cells):
            self.counts.at(cell).store(0)
            for number in loop(0, samples):
                rising = where(extent < 0, samples - 1 - number, as_expr(number, int64))
                at = (
                    start.astype(float64) + ((cell * samples + rising).astype(float64) + 0.5) * step
                )
                with when((at >= -1) & (at <= end)):
                    at = clamp(at, 0, end - 1)
                    low = at.astype(int64)
                    rest = at - low.astype(float64)
                    self._add(cell, low, share * (1 - rest))
                    self._add(cell, minimum(low + 1, length - 1), share * rest)

    def _add(self, cell: Index, pixel: Index, weight: Expr) -> None:
        """Samples come in rising order, so a pixel is either new or one of the last two."""
        count = self.counts.at(cell).load()
        last = where(count > 0, self.pixels.at(cell, maximum(count - 1, 0)).load(), -1)
        for is_new in branches(last < pixel):
            if is_new:
                self.pixels.at(cell, count).store(pixel)
                self.weights.at(cell, count).store(weight)
                self.counts.at(cell).store(count + 1)
            else:
                known = self.weights.at(cell, maximum(count - 1 - (last - pixel), 0))
                known.store(known.load() + weight)

    def of(self, cell: Index) -> Iterator[tuple[Expr, Expr]]:
        """Generate a loop over a cell's pixels and weights."""
        for tap in loop(0, self.counts.at(cell).load()):
            yield self.pixels.at(cell, tap).load(), self.weights.at(cell, tap).load()


def _tap_memory(images: View, cells: View, units: Size) -> tuple[tuple[View, ...], ...]:
    """Each unit has room for the `_CellTaps` of both axes. A call uses only that of its first."""
    shapes = [(units, cells.shape[axis], images.shape[axis]) for axis in (1, 2)]
    return tuple(
        (View.new(int64, shape[:2]), View.new(int64, shape), View.new(images.dtype, shape))
        for shape in shapes
    )


def _taps_of(
    work: Work,
    box: MemRef,
    sampling: Sampling,
    memory: tuple[tuple[MemRef, ...], ...],
    fault: MemRef,
) -> list[_CellTaps]:
    """Return the taps of a box's rows and of its columns."""
    corners = [box.at(n).load() * sampling.scale - 0.5 * sampling.aligned for n in range(4)]
    found = []
    for views, start, end in zip(memory, corners[1::-1], corners[:1:-1], strict=True):
        found.append(_CellTaps(*(view.part(work.start) for view in views)))
        extent = end - start if sampling.aligned else maximum(end - start, 1)
        found[-1].list_for(start, extent, sampling.ratio, fault)
    return found


def align(
    schedule: Schedule, images: View, boxes: View, counts: View, sampling: Sampling, cells: View
) -> None:
    """Write to `cells` the means of their bilinear samples."""
    images, units = schedule.with_dense_rows(images), boxes.shape[0]
    offsets = _box_offsets(schedule, counts, images.shape[0], units)
    memory = _tap_memory(images, cells, units)
    arguments = images, boxes, offsets, sampling, memory, cells, schedule.fault
    schedule.launch(_align_regions, *arguments, units=units, cycles=_cycles(schedule, cells))


def _align_regions(
    work: Work,
    images: MemRef,
    boxes: MemRef,
    offsets: MemRef,
    sampling: Sampling,
    memory: tuple[tuple[MemRef, ...], ...],
    cells: MemRef,
    fault: MemRef,
) -> None:
    width = _VECTORS * language.current().target.lanes(images.dtype)
    for image, box in _boxes_of(work, offsets):
        down, across = _taps_of(work, boxes.part(box), sampling, memory, fault)
        for i, j in nested([(0, cells.shape[1]), (0, cells.shape[2])]):
            for channel, lanes in vectors(images.shape[3], width):
                total = Local(constant(0, images.dtype, width))
                for row, row_weight in down.of(i):
                    for column, weight in across.of(j):
                        value = images.at(image, row, column, channel).load(lanes)
                        total.value = fma(value, row_weight * weight, total.value)
                cells.at(box, i, j, channel).store(total.value, lanes, cells.strides[3])


def spread(
    schedule: Schedule, cells: View, boxes: View, counts: View, sampling: Sampling, images: View
) -> None:
    """Write the transpose of `align` to `images`, whose rows are dense.

    A unit owns some channels of an image, so each pixel gets its terms in the order of the boxes.
    """
    cells, parts = schedule.with_dense_rows(cells), schedule.threads
    offsets = _box_offsets(schedule, counts, images.shape[0], boxes.shape[0])
    units = images.shape[0] * parts
    cycles = _cycles(schedule, cells) + sizes.product(images.shape) // 8
    memory = _tap_memory(images, cells, units)
    arguments = cells, boxes, offsets, sampling, memory, images, parts, schedule.fault
    schedule.launch(_spread_regions, *arguments, units=units, cycles=cycles)


def _spread_regions(
    work: Work,
    cells: MemRef,
    boxes: MemRef,
    offsets: MemRef,
    sampling: Sampling,
    memory: tuple[tuple[MemRef, ...], ...],
    images: MemRef,
    parts: int,
    fault: MemRef,
) -> None:
    channels, width = images.shape[3], language.current().target.lanes(images.dtype)
    for image, *owned in spans(work.start, work.stop, parts):
        first, last = (
            minimum(ceil_divide(channels, width) * n // parts * width, channels) for n in owned
        )
        for row, column in nested([(0, images.shape[1]), (0, images.shape[2])]):
            for offset, lanes in vectors(last - first, width):
                images.at(image, row, column, first + offset).store(0, lanes)
        for box in loop(offsets.at(image).load(), offsets.at(image + 1).load()):
            down, across = _taps_of(work, boxes.part(box), sampling, memory, fault)
            for i, j in nested([(0, cells.shape[1]), (0, cells.shape[2])]):
                source = cells.at(box, i, j, first)
                for row, row_weight in down.of(i):
                    for column, weight in across.of(j):
                        target, factor = images.at(image, row, column, first), row_weight * weight
                        for offset, lanes in vectors(last - first, width):
                            value, total = ((x + offset).load(lanes) for x in (source, target))
                            (target + offset).store(fma(value, factor, total), lanes)


def peaks(
    schedule: Schedule,
    images: View,
    boxes: View,
    counts: View,
    scale: float,
    results: tuple[View, View],
) -> None:
    """Write to `results` each cell's largest value, and that one's flat place in the image."""
    images, units = schedule.with_dense_rows(images), boxes.shape[0]
    offsets = _box_offsets(schedule, counts, images.shape[0], units)
    cycles = 2 * _cycles(schedule, results[0])
    arguments = images, boxes, offsets, scale, *results
    schedule.launch(_region_peaks, *arguments, units=units, cycles=cycles)


def _cell_span(
    first: Expr, last: Expr, cell: Index, cells: Index, length: Index
) -> tuple[Expr, Expr]:
    def pixel(edge: Expr) -> Expr:
        at = (first + edge).astype(float64)
        return minimum(where(at > 0, at, 0), as_expr(length, float64)).astype(int64)

    side = maximum(last - first + 1, 1) / as_expr(cells, first.dtype)
    start, end = (as_expr(cell + n, first.dtype) * side for n in (0, 1))
    return pixel(scalar.floor(start)), pixel(scalar.ceil(end))


def _region_peaks(
    work: Work,
    images: MemRef,
    boxes: MemRef,
    offsets: MemRef,
    scale: float,
    values: MemRef,
    places: MemRef,
) -> None:
    (height, width), (rows, columns) = images.shape[1:3], values.shape[1:3]
    for image, box in _boxes_of(work, offsets):
        scaled = (boxes.at(box, n).load().astype(images.dtype) * scale for n in range(4))
        left, top, right, bottom = (scalar.trunc(x + scalar.copysign(0.5, x)) for x in scaled)
        for i, j in nested([(0, rows), (0, columns)]):
            down = _cell_span(top, bottom, i, rows, height)
            across = _cell_span(left, right, j, columns, width)
            is_filled = (down[0] < down[1]) & (across[0] < across[1])
            corner = where(is_filled, down[0] * width + across[0], -1)
            for channel, lanes in channels_of(images):
                best = Local(constant(-math.inf, images.dtype, lanes.width))
                place = Local(corner.repeated(lanes.width))
                for row, column in nested([down, across]):
                    value = images.at(image, row, column, channel).load(lanes)
                    wins = ~(value <= best.value) & (best.value == best.value)  # the first NaN does
                    best.value = where(wins, value, best.value)
                    place.value = where(wins, row * width + column, place.value)
                values.at(box, i, j, channel).store(where(is_filled, best.value, 0), lanes)
                places.at(box, i, j, channel).store(place.value, lanes)
