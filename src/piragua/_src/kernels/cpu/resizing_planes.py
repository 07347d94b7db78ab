"""Resizing [batch, channel, height, width] of float32, and its gradient, with vectors along rows.

The taps of both axes are listed first. A row is then blended from whole rows, and sampled.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, vectors, when
from piragua._src.codegen.language import Expr, Index, as_expr, constant, fma, known, where
from piragua._src.codegen.memory import Lanes, Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32, int64
from piragua._src.core.sizes import Shape
from piragua._src.kernels.cpu.resizing import TAPS, AxisSampler, Resampling
from piragua._src.kernels.cpu.units import indices_of
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_Taps = tuple[MemRef, MemRef]  # [tap, result] of places, and of weights


def _listed_taps(
    schedule: Schedule, method: Resampling, lengths: Shape, counts: Shape
) -> tuple[tuple[View, ...], ...]:
    shapes = [(TAPS[method.mode], count) for count in counts]
    axes = tuple((View.new(int64, shape), View.new(float32, shape)) for shape in shapes)
    schedule.launch(_list_taps, method, lengths, axes, units=1, cycles=20 * sum(counts))
    return axes


def _list_taps(
    work: Work, method: Resampling, lengths: Sequence[Index], axes: Sequence[_Taps]
) -> None:
    sampler = AxisSampler(method, lengths, [places.shape[1] for places, _ in axes])
    for axis, (places, weights) in enumerate(axes):
        for index in loop(0, places.shape[1]):
            for number, tap in enumerate(sampler.taps(axis, index)):
                places.at(number, index).store(tap.place)
                weights.at(number, index).store(tap.weight)


def _columns(count: Index) -> Iterator[tuple[Index, Lanes]]:
    return vectors(count, language.current().target.lanes(float32))


def _row_buffers(schedule: Schedule, shape: Shape, length: sizes.Size) -> View:
    """Return a row for each unit of work, which is a share of the rows of `shape`."""
    parts = sizes.minimum(sizes.product(shape[:3]), 4 * schedule.threads)
    return View.new(float32, (parts, length), gaps={0: 32})  # so that none share a cache line


def _own_rows(work: Work, shape: Sequence[Index], buffers: MemRef) -> Iterator[list[Index]]:
    rows, parts = language.product(shape[:3]), buffers.shape[0]
    return indices_of(rows * work.start // parts, rows * work.stop // parts, shape[:3])


def _is_copy(a: Sequence[Index], b: Sequence[Index]) -> Expr:
    return (as_expr(a[2], int64) == b[2]) & (as_expr(a[3], int64) == b[3])


def resize(schedule: Schedule, images: View, method: Resampling, epilogue: FusedExpression) -> None:
    """Put `images`, resampled, through `epilogue`."""
    shape, rows = epilogue.shape, epilogue.as_rows()
    axes = _listed_taps(schedule, method, images.shape[2:], shape[2:])
    buffers = _row_buffers(schedule, shape, images.shape[3])
    cycles = rows.cycles(schedule.target.lanes(float32))
    cycles += sizes.product(shape[:3]) * TAPS[method.mode] * (shape[3] + images.shape[3] // 4)
    args = schedule.with_dense_rows(images), axes, buffers, shape, rows
    schedule.launch(_resize_planes, *args, units=buffers.shape[0], cycles=cycles)


def _resize_planes(
    work: Work,
    images: MemRef,
    axes: Sequence[_Taps],
    buffers: MemRef,
    shape: Sequence[Index],
    epilogue: KernelExpression,
) -> None:
    down, across = axes
    for image, channel, line in _own_rows(work, shape, buffers):
        plane = images.part(image, channel)
        row = epilogue.row((image * shape[1] + channel) * shape[2] + line)
        for is_copy in branches(_is_copy(images.shape, shape)):
            source = (
                plane.at(line) if is_copy else _blended(plane, down, line, buffers.at(work.start))
            )
            for column, lanes in _columns(shape[3]):
                if is_copy:
                    row.store(column, lanes, (source + column).load(lanes))
                else:
                    row.store(column, lanes, _sampled(source, across, column, lanes))


def _weighted_sum(values: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.add, map(operator.mul, values, weights))


def _blended(plane: MemRef, taps: _Taps, line: Index, buffer: Pointer) -> Pointer:
    """Generate the row from which a line of results is sampled."""
    (places, weights), numbers = taps, range(known(taps[0].shape[0]))
    rows = [plane.at(places.at(number, line).load()) for number in numbers]
    if len(rows) == 1:
        return rows[0]
    factors = [weights.at(number, line).load() for number in numbers]
    for column, lanes in _columns(plane.shape[1]):
        values = [(row + column).load(lanes) for row in rows]
        (buffer + column).store(_weighted_sum(values, factors), lanes)
    return buffer


def _sampled(row: Pointer, taps: _Taps, column: Index, lanes: Lanes) -> Expr:
    (places, weights), numbers = taps, range(known(taps[0].shape[0]))
    values = [row.gather(places.at(number, column).load(lanes)) for number in numbers]
    if len(values) == 1:
        return values[0]
    return _weighted_sum(values, [weights.at(number, column).load(lanes) for number in numbers])


def resize_gradient(schedule: Schedule, grads: View, method: Resampling, result: View) -> None:
    """Write the gradient of the images whose `resize` has `grads`, to a result in C order."""
    lengths, counts = result.shape[2:], grads.shape[2:]
    axes, readers = (
        _listed_taps(schedule, method, lengths, counts),
        View.new(int64, (lengths[0], 2)),
    )
    schedule.launch(
        _list_readers, method, lengths, counts, readers, units=lengths[0], cycles=400 * lengths[0]
    )
    buffers = _row_buffers(schedule, result.shape, counts[1])
    cycles = sizes.product(result.shape) // 4 + TAPS[method.mode] * sizes.product(grads.shape)
    args = schedule.with_dense_rows(grads), axes, readers, buffers, result
    schedule.launch(_resize_planes_gradient, *args, units=buffers.shape[0], cycles=cycles)


def _list_readers(
    work: Work,
    method: Resampling,
    lengths: Sequence[Index],
    counts: Sequence[Index],
    readers: MemRef,
) -> None:
    sampler = AxisSampler(method, lengths, counts)
    for line in loop(work.start, work.stop):
        for end, number in enumerate(sampler.readers(0, line, counts[0])):
            readers.at(line, end).store(number)


def _resize_planes_gradient(
    work: Work,
    grads: MemRef,
    axes: Sequence[_Taps],
    readers: MemRef,
    buffers: MemRef,
    result: MemRef,
) -> None:
    (down, across), buffer = axes, buffers.at(work.start)
    for image, channel, line in _own_rows(work, result.shape, buffers):
        plane, target = grads.part(image, channel), result.at(image, channel, line)
        for is_copy in branches(_is_copy(grads.shape, result.shape)):
            for column, lanes in _columns(result.shape[3]):
                (target + column).store(plane.at(line, column).load(lanes) if is_copy else 0, lanes)
            if not is_copy:
                first, last = (readers.at(line, end).load() for end in range(2))
                with when(first < last):
                    _collect(plane, down, line, (first, last), buffer)
                    _spread(buffer, across, target)


def _collect(
    plane: MemRef, taps: _Taps, line: Index, readers: tuple[Index, Index], buffer: Pointer
) -> None:
    """Generate the weighted sum of the lines of gradients whose results have read a line."""
    places, weights = taps
    for column, lanes in _columns(plane.shape[1]):
        (buffer + column).store(0, lanes)
    for reader in loop(*readers):
        is_read, weight = constant(False, bool_), constant(0, float32)
        for number in range(known(places.shape[0])):
            hits = places.at(number, reader).load() == line
            is_read |= hits
            weight += where(hits, weights.at(number, reader).load(), 0)
        with when(is_read):
            for column, lanes in _columns(plane.shape[1]):
                grad, place = plane.at(reader, column).load(lanes), buffer + column
                place.store(fma(grad, weight, place.load(lanes)), lanes)


def _spread(grads: Pointer, taps: _Taps, target: Pointer) -> None:
    places, weights = taps
    for column in loop(0, places.shape[1]):
        grad = grads[column]
        for number in range(known(places.shape[0])):
            place = target + places.at(number, column).load()
            place[0] = fma(grad, weights.at(number, column).load(), place[0])
