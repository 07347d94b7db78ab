"""Kernels that read images between their pixels. Vectors lie along many channels, or the points."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, spans, vectors, when
from piragua._src.codegen.language import Expr, Index, across, as_expr, constant, fma, known, where
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu.ordering import require_int32
from piragua._src.kernels.cpu.units import indices_of, piece_count, row_pieces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate

MAX_TAPS = 16  # the code has a copy of its loop's body for each
_MAX_GATHERED_CHANNELS = 4


def channels_of(view: MemRef) -> Iterator[tuple[Index, Lanes]]:
    """Generate a loop over the vectors of the last axis. Few channels get a narrow one."""
    count, width = view.shape[-1], language.current().target.lanes(view.dtype)
    if isinstance(count, int):
        width = min(width, 1 << (count - 1).bit_length())
    return vectors(count, width)


def _cycles(schedule: Schedule, table: View, index: View) -> Size:
    count = ceil_divide(table.shape[2], schedule.target.lanes(table.dtype))
    return sizes.product(index.shape) * (4 + 2 * count)


def _points(work: Work, index: MemRef) -> Iterator[tuple[Index, Index]]:
    for image, first, last in spans(work.start, work.stop, index.shape[2]):
        yield from ((image, point) for point in loop(first, last))


def _taps(table: MemRef, index: MemRef, image: Index, point: Index) -> list[tuple[Pointer, Expr]]:
    """Return for each tap a row that may be read, and whether it is the tap's own."""
    found = []
    for tap in range(known(index.shape[0])):
        row = index.at(tap, image, point).load().astype(int64)
        is_inside = (row >= 0) & (row < table.shape[1])
        found.append((table.at(image, where(is_inside, row, 0)), is_inside))
    return found


def has_few_channels(shape: sizes.Shape) -> bool:
    """Tell whether vectors had better lie along the points, and gather each channel."""
    return estimate(shape[2]) <= _MAX_GATHERED_CHANNELS


def _point_vectors(
    work: Work, table: MemRef, index: MemRef
) -> Iterator[tuple[Index, Index, Lanes, Callable[[Index], list[tuple[Expr, Expr]]]]]:
    """Generate a loop over vectors of points. Yield with each what reads its taps in a channel."""
    width = language.current().target.lanes(table.dtype)
    for (image,), left, count in row_pieces(work, index.shape[1:]):
        for offset, lanes in vectors(count, width, index.shape[2] % width):
            taps = []
            for tap in range(known(index.shape[0])):
                rows = index.at(tap, image, left + offset).load(lanes, index.strides[2])
                is_inside = language.is_position(rows.astype(int64), table.shape[1])
                taps.append((where(is_inside, rows.astype(int64), 0) * table.strides[1], is_inside))
            yield image, left + offset, lanes, functools.partial(_gathered, table, image, taps)


def _gathered(
    table: MemRef, image: Index, taps: list[tuple[Expr, Expr]], channel: Index
) -> list[tuple[Expr, Expr]]:
    plane = table.at(image, 0, channel)
    return [(plane.gather(offsets), is_inside) for offsets, is_inside in taps]


def _launch_on_points(schedule: Schedule, generator: Callable[..., None], *views: View) -> None:
    table, index, *_ = views
    cycles = sizes.product(index.shape) * (1 + table.shape[2])
    schedule.launch(generator, *views, units=piece_count(index.shape[1:]), cycles=cycles)


def blend(schedule: Schedule, table: View, index: View, weight: View, result: View) -> None:
    """Write what `blended_rows` gives to `result`. Its rows are dense, unless they are short."""
    if has_few_channels(result.shape):
        _launch_on_points(schedule, _blend_points, table, index, weight, result)
        return
    table, units = schedule.with_dense_rows(table), sizes.product(index.shape[1:])
    cycles = _cycles(schedule, table, index)
    schedule.launch(_blend, table, index, weight, result, units=units, cycles=cycles)


def _blend_points(work: Work, table: MemRef, index: MemRef, weight: MemRef, result: MemRef) -> None:
    for image, point, lanes, read in _point_vectors(work, table, index):
        taps = range(known(index.shape[0]))
        weights = [weight.at(tap, image, point).load(lanes, weight.strides[2]) for tap in taps]
        for channel in loop(0, table.shape[2]):
            terms = (
                where(is_inside, value * factor, 0)
                for (value, is_inside), factor in zip(read(channel), weights, strict=True)
            )
            total = functools.reduce(operator.add, terms)
            result.at(image, point, channel).store(total, lanes, result.strides[1])


def _blend(work: Work, table: MemRef, index: MemRef, weight: MemRef, result: MemRef) -> None:
    for image, point in _points(work, index):
        taps = _taps(table, index, image, point)
        weights = [weight.at(tap, image, point).load() for tap in range(len(taps))]
        for channel, lanes in channels_of(table):
            terms = (
                where(is_inside, (row + channel).load(lanes) * factor, 0)
                for (row, is_inside), factor in zip(taps, weights, strict=True)
            )
            total = functools.reduce(operator.add, terms)
            result.at(image, point, channel).store(total, lanes)


def products(schedule: Schedule, table: View, index: View, points: View, result: View) -> None:
    """Write what `row_products` gives."""
    if has_few_channels(table.shape):
        _launch_on_points(schedule, _point_products, table, index, points, result)
        return
    table, points = map(schedule.with_dense_rows, (table, points))
    units, cycles = sizes.product(index.shape[1:]), _cycles(schedule, table, index)
    schedule.launch(_row_products, table, index, points, result, units=units, cycles=cycles)


def _point_products(
    work: Work, table: MemRef, index: MemRef, points: MemRef, result: MemRef
) -> None:
    for image, point, lanes, read in _point_vectors(work, table, index):
        zeros = constant(0, table.dtype, lanes.width)
        totals = [Local(zeros) for _ in range(known(index.shape[0]))]
        for channel in loop(0, table.shape[2]):
            factor = points.at(image, point, channel).load(lanes, points.strides[1])
            for (value, is_inside), total in zip(read(channel), totals, strict=True):
                total.value = where(is_inside, fma(value, factor, total.value), 0)
        for tap, total in enumerate(totals):
            result.at(tap, image, point).store(total.value, lanes, result.strides[2])


def _row_products(work: Work, table: MemRef, index: MemRef, points: MemRef, result: MemRef) -> None:
    width = language.current().target.lanes(table.dtype)
    for image, point in _points(work, index):
        taps = _taps(table, index, image, point)
        totals = [Local(constant(0, table.dtype, width)) for _ in taps]
        for channel, lanes in vectors(table.shape[2], width):
            value = points.at(image, point, channel).load(lanes)
            for (row, _), total in zip(taps, totals, strict=True):
                total.value = fma((row + channel).load(lanes), value, total.value)
        for tap, ((_, is_inside), total) in enumerate(zip(taps, totals, strict=True)):
            product = where(is_inside, across(total.value, operator.add), 0)
            result.at(tap, image, point).store(product)


def spread(schedule: Schedule, points: View, index: View, weight: View, result: View) -> None:
    """Write what `spread_rows` gives to `result`, whose rows are dense.

    A unit owns some rows of an image, and goes through all of its taps. So each row gets its terms
    in one order, however the work is cut.
    """
    parts = ceil_divide(schedule.threads, result.shape[0])
    arguments = schedule.with_dense_rows(points), index, weight, result, parts
    units = result.shape[0] * parts
    cycles = _cycles(schedule, result, index) + sizes.product(result.shape) // 8
    schedule.launch(_spread_rows, *arguments, units=units, cycles=cycles)


def _spread_rows(
    work: Work, points: MemRef, index: MemRef, weight: MemRef, result: MemRef, parts: Index
) -> None:
    for image, *owned in spans(work.start, work.stop, parts):
        first, last = (result.shape[1] * part // parts for part in owned)
        for row in loop(first, last):
            for channel, lanes in channels_of(result):
                result.at(image, row, channel).store(0, lanes)
        for point in loop(0, index.shape[2]):
            for tap in range(known(index.shape[0])):
                row = index.at(tap, image, point).load().astype(int64)
                with when((row >= first) & (row < last)):
                    factor = weight.at(tap, image, point).load()
                    for channel, lanes in channels_of(result):
                        target = result.at(image, row, channel)
                        value = points.at(image, point, channel).load(lanes)
                        target.store(fma(value, factor, target.load(lanes)), lanes)


def sample_planes(
    schedule: Schedule, x: View, positions: tuple[View, ...], slopes: tuple[int, ...], result: View
) -> None:
    """Write what `sampled_planes` gives."""
    for length in x.shape[2:]:
        require_int32(length)
    units, cycles = piece_count(positions[0].shape), 6 * sizes.product(result.shape)
    schedule.launch(_sample_planes, x, positions, slopes, result, units=units, cycles=cycles)


def _around(
    position: Expr, length: Index, stride: Index, is_slope: bool
) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Generate the offset, the weight and the presence of the two neighbours along an axis."""
    lower = scalar.floor(position)
    far, one = position - lower, constant(1, position.dtype)
    weights = (-one, one) if is_slope else (1 - far, far)
    for cell, weight in zip((lower, lower + 1), weights, strict=True):
        is_inside = (cell >= 0) & (cell < as_expr(length, position.dtype))
        place = where(is_inside, cell, 0).astype(int32).astype(int64)
        yield language.minimum(place, length - 1) * stride, weight, is_inside  # a long one rounds


def _corners(
    x: MemRef,
    positions: Sequence[MemRef],
    slopes: Sequence[int],
    image: Index,
    point: Index,
    lanes: Lanes,
) -> list[tuple[Expr, Expr, Expr]]:
    """Generate what `_around` does, for the four pixels around some points."""
    axes = []
    for axis, given in enumerate(positions):
        position = given.at(image, point).load(lanes, given.strides[1])
        axes.append(list(_around(position, x.shape[2 + axis], x.strides[2 + axis], axis in slopes)))
    return [(a[0] + b[0], a[1] * b[1], a[2] & b[2]) for a, b in itertools.product(*axes)]


def _sample_planes(
    work: Work, x: MemRef, positions: Sequence[MemRef], slopes: Sequence[int], result: MemRef
) -> None:
    width, shape = language.current().target.lanes(x.dtype), positions[0].shape
    for (image,), left, count in row_pieces(work, shape):
        for offset, lanes in vectors(count, width, shape[1] % width):
            taps = _corners(x, positions, slopes, image, left + offset, lanes)
            for channel in loop(0, x.shape[1]):
                terms = (
                    where(is_inside, x.at(image, channel).gather(offsets) * weight, 0)
                    for offsets, weight, is_inside in taps
                )
                total = functools.reduce(operator.add, terms)
                result.at(image, channel, left + offset).store(total, lanes, result.strides[2])


def spread_planes(
    schedule: Schedule,
    points: View,
    positions: tuple[View, ...],
    slopes: tuple[int, ...],
    result: View,
) -> None:
    """Write what the op of this name gives, to a result in C order. A unit of work is a plane."""
    for length in result.shape[2:]:
        require_int32(length)
    args = points, positions, slopes, result
    cycles = 16 * sizes.product(points.shape) + sizes.product(result.shape) // 8
    schedule.launch(_spread_planes, *args, units=sizes.product(result.shape[:2]), cycles=cycles)


def _spread_planes(
    work: Work, points: MemRef, positions: Sequence[MemRef], slopes: Sequence[int], result: MemRef
) -> None:
    whole = Lanes.full(language.current().target.lanes(result.dtype))
    queues = [[work.scratch(kind, whole.width) for kind in (int64, result.dtype)] for _ in range(4)]
    for image, channel in indices_of(work.start, work.stop, result.shape[:2]):
        plane = result.at(image, channel)
        for offset, lanes in vectors(language.product(result.shape[2:]), whole.width):
            (plane + offset).store(0, lanes)
        for point, lanes in vectors(points.shape[2], whole.width):
            values = points.at(image, channel, point).load(lanes, points.strides[2])
            taps = _corners(result, positions, slopes, image, point, lanes)
            for (offsets, weight, is_inside), (places, terms) in zip(taps, queues, strict=True):
                places.store(offsets, whole)
                terms.store(where(is_inside, values * weight, 0), whole)
            for lane in loop(0, lanes.count):
                for places, terms in queues:
                    target = plane + places[lane]
                    target[0] += terms[lane]
