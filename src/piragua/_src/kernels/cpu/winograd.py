"""3×3 and 5×5 convolution by Winograd's method, which needs up to four times fewer products.

A tile of results is a product of polynomials. It is evaluated at 0, at pairs ±p and at infinity,
which turns the convolution into one matmul for each pair of points, and then interpolated.
A tile whose inputs or filters `ranges` finds unfit for that gets the plain sum instead.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Generic

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, nested, spans, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, known, minimum
from piragua._src.codegen.memory import Lanes, Pointer
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.cpu import packing, ranges, transforms
from piragua._src.kernels.cpu.codes import PackedCodes, Panel, pack_codes
from piragua._src.kernels.cpu.grids import Grid
from piragua._src.kernels.cpu.tiles import (
    Prefetcher,
    Tile,
    choose_tile,
    multiply,
    multiply_rows,
    next_panel,
    padded_row,
    panel_vectors,
)
from piragua._src.kernels.cpu.transforms import Form
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window

# To stream a vector of weights from memory, as a core of a server does at 10 GB/s, and to
# transform, store and fetch one that is not constant.
_CYCLES_A_VECTOR, _CYCLES_A_NEW_VECTOR = 16, 24
# Filters at the points take up to four times the room of their taps. A model keeps them only if
# its 3×3 and 5×5 filters are this small in all, as ResNet-50's are. Otherwise the kernel
# transforms them.
_MAX_KEPT_FILTER_BYTES = 48 << 20
_MAX_BLOCK_BYTES = 3 << 19  # of transformed inputs, so that scratch memory holds the rest too
# With this many tiles, a run transforms the filters once, into the arena, if they are small enough.
_MIN_TILES_TO_SHARE, _MAX_ARENA_FILTER_BYTES = 64, 16 << 20
_CYCLES_AN_INPUT = 8  # to transform a vector of inputs, for each point
_CYCLES_A_POINT = 2  # to transform a vector of filters in the kernel


@dataclasses.dataclass(frozen=True)
class _Tiling(Generic[Length]):
    form: Form
    counts: tuple[Length, ...]  # (batch, down, across)
    results: tuple[Length, ...]  # (height, width)
    grid: Grid[Length]  # whose rows are tiles


@dataclasses.dataclass(frozen=True)
class _Filters(Generic[Base, Length]):
    """The weights, as [groups, panels, rows, width]."""

    at_points: View[Base, Length] | None  # if kept; a row for each point and input channel
    taps: PackedCodes[Base, Length]  # a row for each tap and each input channel
    zeros: View[Base, Length]  # the rows add up to what `ranges` counts


def choose_form(weight: View, windows: Sequence[Window], results: Shape) -> Form | None:
    """Return the tiles that are fastest, or None if the plain sum is."""
    taps = known(windows[0].size) if windows else 0
    is_square = [(window.size, window.stride) for window in windows] == [(taps, 1)] * 2
    if not is_square or taps not in (3, 5) or weight.dtype is not float32:
        return None
    inputs, outputs = map(known, weight.shape[-2:])
    if not (16 <= inputs <= 1024 and outputs >= 16):
        return None
    plain = Form(1, taps)

    def cycles(form: Form) -> float:
        """For one input channel and one vector of outputs."""
        tiles = estimate(sizes.product(transforms.counts(results, windows, form.side)))
        fetch = _CYCLES_A_VECTOR if weight.is_constant() else _CYCLES_A_NEW_VECTOR
        moves = 0 if form == plain else 3 * tiles * (1 / inputs + 1 / outputs)
        if form != plain and _is_transformed_late(weight):
            transform = _CYCLES_A_POINT * max(tiles / 8, 1)  # each block of tiles repeats it
            return form.points * (max(tiles, 4) / 2 + transform + moves) + form.area * fetch / 4
        return form.points * (max(tiles / 2, fetch) + fetch / 4 + moves)

    best = min((plain, *Form.all_for(taps)), key=cycles)
    if best != plain and weight.is_constant():  # the plain sum has a better kernel than ours
        is_sparse = ranges.is_sparse(weight.derived(_zero_counts).array(), best.area * inputs)
        return None if is_sparse.mean() > 0.25 else best
    return None if best == plain else best


def _is_transformed_late(weight: View) -> bool:
    """Tell whether a weight is held only as taps, which each block of tiles transforms."""
    if not weight.is_constant():
        return False
    return weight.is_widened or weight.constant.store.filter_bytes > _MAX_KEPT_FILTER_BYTES


def convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    form: Form,
    epilogue: FusedExpression,
) -> None:
    """Put `images` [groups, ...] correlated with `weight` [groups, *taps, in, out] through it."""
    groups, _, _, inputs, outputs = map(known, weight.shape)
    target, threads, points = schedule.target, schedule.threads, form.points
    counts = transforms.counts(epilogue.shape[1:-1], windows, form.side)
    tiles = sizes.product(counts)
    # Each Winograd tile is a row of the matmuls, and `micro` is their tile of accumulators.
    micro = _micro_tile(target, weight, tiles)
    tile_bytes = points * (inputs + micro.width) * 4
    micro = micro._replace(rows=min(micro.rows, _MAX_BLOCK_BYTES // tile_bytes))
    filters = _filters(schedule, weight, form, micro.width)
    point_bytes = points * inputs * outputs * 4
    is_shared = estimate(tiles) >= _MIN_TILES_TO_SHARE
    if filters.at_points is None and is_shared and groups * point_bytes <= _MAX_ARENA_FILTER_BYTES:
        filters = _transformed_by_each_run(schedule, filters, form)
    panels = ceil_divide(outputs, micro.width)
    is_streamed = point_bytes > target.cache_budget or filters.at_points is None
    block_bytes = 2 * target.cache_budget if is_streamed else target.cache_budget // 2
    max_tiles = max(block_bytes // (tile_bytes * micro.rows), 1) * micro.rows
    is_fine = filters.at_points is not None and estimate(groups * tiles) < 4 * micro.rows * threads
    steps = (1 if is_fine else micro.rows), micro.rows
    grid = Grid(groups, tiles, panels, *steps, max_tiles, _CYCLES_AN_INPUT, micro.width)
    tiling = _Tiling(form, counts, epilogue.shape[2:4], grid.for_threads(threads))
    cycles = groups * tiles * points * inputs * panels * micro.vectors // 2
    args = images, filters, tuple(windows), tiling, micro, epilogue.as_rows()
    schedule.launch(_winograd, *args, units=tiling.grid.units, cycles=cycles)


def _micro_tile(target: Target, weight: View, tiles: Size) -> Tile:
    outputs = known(weight.shape[-1])
    vectors = packing.packed_vectors(weight, 1, target.lanes(float32))
    fastest = choose_tile(target, float32, tiles, outputs, vectors)
    if vectors is not None or not _is_transformed_late(weight) or outputs % fastest.width == 0:
        return fastest
    # Where memory counts, panels that need no padding are worth a slightly narrower tile.
    power_of_two = 1 << (fastest.vectors.bit_length() - 1)
    narrower = choose_tile(target, float32, tiles, outputs, power_of_two)
    return narrower if outputs % narrower.width == 0 else fastest


def _filters(schedule: Schedule, weight: View, form: Form, width: int) -> _Filters:
    groups, _, _, inputs, outputs = weight.shape
    if weight.is_constant():
        at_points = None
        if not _is_transformed_late(weight):
            at_points = weight.derived(_panels_at_points, form, width)
        zeros = packing.pack(schedule, weight.derived(_zero_counts), 1, width)
        codes = pack_codes(weight, 1, width) if weight.is_widened else None
        taps = codes or PackedCodes(packing.pack(schedule, weight, 1, width))
        return _Filters(at_points, taps, zeros)
    count = ceil_divide(outputs, width)
    shapes = ((groups, count, rows * inputs, width) for rows in (form.points, form.area, 1))
    at_points, plain, zeros = (View.new(float32, shape) for shape in shapes)
    filters = _Filters(at_points, PackedCodes(plain), zeros)
    units = groups * count * inputs
    schedule.launch(_evaluate, weight, form, filters, units=units, cycles=units * 30 * width)
    return filters


def _transformed_by_each_run(schedule: Schedule, filters: _Filters, form: Form) -> _Filters:
    groups, panels, rows, width = filters.taps.panels.shape
    inputs = rows // form.area
    at_points = View.new(float32, (groups, panels, form.points * inputs, width))
    args, units = (filters.taps, form, at_points), groups * panels
    schedule.launch(_transform_filters, *args, units=units, cycles=units * inputs * 10 * width)
    return _Filters(at_points, filters.taps, filters.zeros)


def _transform_filters(
    work: Work, taps: PackedCodes[Pointer, Index], form: Form, at_points: MemRef
) -> None:
    points = form.points
    for unit in loop(work.start, work.stop):
        group, panel = unravel(unit, at_points.shape[:2])
        target = at_points.part(group, panel).split(0, points, at_points.shape[2] // points)
        _transform_panel(taps.panel(group, panel), 0, form, target)


def _transform_panel(taps: Panel, first: Index, form: Form, target: MemRef) -> None:
    """Generate `target` [points, channels, width] from the taps of the channels from `first` on."""
    whole = Lanes.full(language.current().target.lanes(float32))
    inputs, (_, channels, width) = taps.values.shape[0] // form.area, target.shape
    for channel in loop(0, channels):
        for column in loop(0, width, whole.width):
            flat = [taps.load(tap * inputs + first + channel, column) for tap in range(form.area)]
            for point, value in enumerate(transforms.filter_at_points(flat, form)):
                target.at(point, channel, column).store(value, whole)


def _zero_counts(weight: Array) -> Array:
    return ranges.zeros_in_array(weight)[:, None]


def _panels_at_points(weight: Array, form: Form, width: int) -> Array:
    groups, _, _, inputs, outputs = weight.shape
    matrix = np.kron(*[transforms.at_points(form)] * 2).astype(np.float32)
    with np.errstate(all="ignore"):  # what is not finite is never used
        values = matrix @ weight.reshape(groups, form.area, -1)
    return packing.as_panels(values.reshape(groups, -1, inputs, outputs), 1, width)


def _evaluate(work: Work, weight: MemRef, form: Form, filters: _Filters[Pointer, Index]) -> None:
    panels = filters.at_points
    assert panels is not None
    (_, _, _, inputs, outputs), width = weight.shape, panels.shape[-1]
    whole = Lanes.full(language.current().target.lanes(float32))
    for number, first, last in spans(work.start, work.stop, inputs):
        group, panel = unravel(number, panels.shape[:2])
        for channel, offset in nested([(first, last), (0, width // whole.width)]):
            column = panel * width + offset * whole.width
            count = language.clamp(outputs - column, 0, whole.width)
            used = whole if outputs % width == 0 else Lanes(whole.width, count)
            square = np.ndindex(form.taps, form.taps)
            places = (weight.at(group, i, j, channel, column) for i, j in square)
            taps = [place.load(used, weight.strides[-1]) for place in places]
            left = offset * whole.width
            for n, tap in enumerate(taps):
                filters.taps.panels.at(group, panel, n * inputs + channel, left).store(tap, whole)
            filters.zeros.at(group, panel, channel, left).store(ranges.zeros_in(taps), whole)
            for point, value in enumerate(transforms.filter_at_points(taps, form)):
                panels.at(group, panel, point * inputs + channel, left).store(value, whole)


def _winograd(
    work: Work,
    images: MemRef,
    filters: _Filters[Pointer, Index],
    windows: tuple[KernelWindow, ...],
    tiling: _Tiling[Index],
    micro: Tile,
    epilogue: KernelExpression,
) -> None:
    copies_filters = filters.at_points is None or filters.taps.panels.dtype is not float32
    writer = _WinogradWriter(work, images, windows, tiling, micro, copies_filters)
    form, panels = tiling.form, filters.zeros.shape[1]
    for group, top, count, own_panels in tiling.grid.blocks(work):
        writer.read(group, top, count)
        edges = (_prefetch_address(images.part(group), top + n * count, tiling) for n in (0, 1))
        steps, budget = writer.size**2 * panels, language.current().target.cache_budget
        prefetcher = Prefetcher([(next(edges), next(edges))], steps, budget)
        for panel in loop(*own_panels):
            taps, zeros = filters.taps.panel(group, panel), filters.zeros.part(group, panel)
            is_dense = ~ranges.has_sparse_filter(zeros, form.area * known(images.shape[-1]))
            with when(is_dense):
                if filters.at_points is None:
                    writer.transform_and_multiply(taps, count)
                else:
                    writer.multiply(filters.at_points.part(group, panel), count, prefetcher)
            for n in loop(0, count):
                image, *corner = transforms.corner(top + n, tiling.counts, form.side, windows)
                for is_fit in branches(is_dense & writer.is_even[n]):
                    if is_fit:
                        writer.interpolate(n)
                    else:
                        writer.sum_plainly(images.part(group, image), corner, taps)
                writer.write(group * tiling.counts[0] + image, corner, panel, epilogue)


def _prefetch_address(images: MemRef, number: Index, tiling: _Tiling[Index]) -> Pointer:
    """Return a place that moves through the lines below a row of tiles as that row is done."""
    image, down, across = unravel(number, tiling.counts)
    side = tiling.form.side
    return images.at(image, (down + 1) * side + 1, across * side**2)


class _WinogradWriter:
    """The steps that a block of tiles goes through, and the memory between them."""

    def __init__(
        self,
        work: Work,
        images: MemRef,
        windows: Sequence[KernelWindow],
        tiling: _Tiling[Index],
        micro: Tile,
        copies_filters: bool,
    ) -> None:
        self.images, self.windows, self.tiling, self.micro = images, windows, tiling, micro
        self.size = size = tiling.form.size
        max_tiles = tiling.grid.max_rows
        self.whole = Lanes.full(micro.lanes)
        inputs, side = known(images.shape[-1]), tiling.form.side

        def buffer(count: int, stride: int) -> MemRef:
            step = padded_row(max_tiles * stride, float32)
            memory = work.scratch(float32, size * size * step)
            return MemRef(memory, (size * size, max_tiles, count), (step, stride, 1))

        def pixels(side: int, count: int) -> MemRef:
            memory = work.scratch(float32, side * side * count + micro.lanes)
            return MemRef(memory, (side, side), (side * count, count))

        padded_inputs = ceil_divide(inputs, micro.lanes) * micro.lanes
        self.data = buffer(inputs, padded_inputs)
        self.accumulators = buffer(micro.width, micro.width)
        self.inputs, self.results = pixels(size, inputs), pixels(side, micro.width)
        self.is_even = work.scratch(bool_, max_tiles)
        self.spare = work.scratch(float32, transforms.SPARE * micro.lanes)
        self.zeros = work.scratch(float32, padded_inputs)
        for offset, lanes in vectors(padded_inputs, micro.lanes):
            (self.zeros + offset).store(0, lanes)
        if copies_filters:  # to transform them, or to widen them for the plain sum
            room = language.current().target.cache_budget // 2
            self.k_block = min(max(room // (size * size * micro.width * 4), 16), inputs)
            step = padded_row(self.k_block * micro.width, float32)
            memory = work.scratch(float32, size * size * step)
            shape = size * size, self.k_block, micro.width
            self.filters = MemRef(memory, shape, (step, micro.width, 1))

    def read(self, group: Index, top: Index, count: Index) -> None:
        """Generate the inputs at the points, and the test of their range."""
        form, counts, results = self.tiling.form, self.tiling.counts, self.tiling.results
        windows = self.windows
        for n in loop(0, count):
            number, *corner = transforms.corner(top + n, counts, form.side, windows)
            image, memory = self.images.part(group, number), (self.zeros, self.spare)
            transforms.read(image, corner, windows, self.data.moved(1, 0).part(n), *memory)
            self.is_even[n] = ranges.is_even(image, corner, form, windows, results, *memory)

    def multiply(self, panel: MemRef, count: Index, prefetcher: Prefetcher) -> None:
        """Generate the matmuls at each pair of points."""
        micro, weights = self.micro, panel.split(0, self.size**2, self.images.shape[-1])
        for point in loop(0, self.size**2):
            prefetcher.step()
            for row in loop(0, count, micro.rows):
                a, b = self.data.part(point).sliced(0, row, micro.rows), weights.part(point)
                share = next_panel(b, row // micro.rows, ceil_divide(count, micro.rows))
                multiply_rows(a, b, self.accumulators.at(point, row), micro, count - row, share)

    def transform_and_multiply(self, taps: Panel, count: Index) -> None:
        """Generate the same from a panel of taps, which is transformed a K block at a time."""
        micro, form, inputs = self.micro, self.tiling.form, self.images.shape[-1]
        for first in loop(0, inputs, self.k_block):
            channels = minimum(inputs - first, self.k_block)
            _transform_panel(taps, first, form, self.filters.sliced(1, 0, channels))
            for point in loop(0, self.size**2):
                data, b = self.data.part(point).sliced(1, first, channels), self.filters.part(point)
                # The next K block of each tap is fetched during the matmuls of one point.
                tap = minimum(point, form.area - 1)
                following = taps.values.part(tap * inputs + first + self.k_block)
                prefetch = MemRef(following.base, (channels,), (micro.width,))
                for row in loop(0, count, micro.rows):
                    a = data.sliced(0, row, micro.rows)
                    multiply(a, b, self.accumulators.at(point, row), micro, first > 0, prefetch)

    def interpolate(self, number: Index) -> None:
        """Generate one tile's results from its products."""
        for offset in loop(0, self.micro.width, self.micro.lanes):

            def load(i: Index, j: int, offset: Index = offset) -> Expr:
                return self.accumulators.at(i * self.size + j, number, offset).load(self.whole)

            def store(i: int, j: Index, value: Expr, offset: Index = offset) -> None:
                (self.results.at(i, j) + offset).store(value, self.whole)

            transform = functools.partial(transforms.backward, self.tiling.form.side)
            transforms.both_ways(transform, self.size, load, store, self.spare, self.whole)

    def sum_plainly(self, image: MemRef, corner: list[Index], taps: Panel) -> None:
        """Generate one tile's results from its inputs, a line at a time."""
        (side, reach), channels = self.tiling.form, image.shape[-1]
        first = [window.start(n) for window, n in zip(self.windows, corner, strict=True)]
        for index in nested([(0, self.size)] * 2):
            source = transforms.pixel(image, first, index, self.windows, self.zeros)
            transforms.copy(source, self.inputs.at(*index), channels)
        strides = channels, self.size * channels, 1
        micro = self.micro._replace(rows=side)
        if taps.values.dtype is float32:
            for i in loop(0, side):
                im2col = MemRef(self.inputs.at(i), (side, reach, reach * channels), strides)
                multiply(im2col, taps.values, self.results.at(i), micro)
            return
        for y, x in nested([(0, reach)] * 2):
            for k in loop(0, channels, self.k_block):
                count = minimum(channels - k, self.k_block)
                widened = self.filters.part(0).sliced(0, 0, count)
                taps.widen((y * reach + x) * channels + k, widened)
                for i in loop(0, side):
                    pixels = MemRef(self.inputs.at(i + y, x) + k, (side, count), (channels, 1))
                    multiply(pixels, widened, self.results.at(i), micro, y + x + k > 0)

    def write(
        self, image: Index, corner: list[Index], panel: Index, epilogue: KernelExpression
    ) -> None:
        """Generate the epilogue for one tile's results."""
        side, micro = self.tiling.form.side, self.micro
        height, width = self.tiling.results
        for index, (y, x) in transforms.results(corner, side, self.windows, (height, width)):
            row = epilogue.row((image * height + y) * width + x)
            for offset, lanes in panel_vectors(epilogue.shape[-1], panel, micro):
                value = (self.results.at(*index) + offset).load(self.whole)
                row.store(panel * micro.width + offset, lanes, value)
