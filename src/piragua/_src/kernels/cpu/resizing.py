"""Resizing images of float32, and its gradient. Vectors lie along the channels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, unmasked_vectors, unravel, when, while_
from piragua._src.codegen.language import Expr, Index, as_expr, clamp, constant, fma, where
from piragua._src.codegen.memory import Lanes, Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, float32, int64
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View
from piragua._src.kernels.windows import lines
from piragua._src.ops.nn.resize import cubic_pieces

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Resampling(NamedTuple):
    """How images are resampled."""

    mode: str  # "nearest", "linear" or "cubic"
    alignment: str  # they agree at their "corners", their "starts", or their pixels' "edges"
    scales: tuple[float, ...] | None


class _Tap(NamedTuple):
    place: Index
    weight: Expr


class AxisSampler:
    """Generates what each of `counts` results reads on an axis of `lengths`."""

    def __init__(self, method: Resampling, lengths: Sequence[Index], counts: Sequence[Index]):
        self._method, self._lengths = method, lengths
        pairs = list(zip(lengths, counts, strict=True))
        are_equal = (as_expr(length, int64) == count for length, count in pairs)
        self.is_copy: Expr = functools.reduce(operator.and_, are_equal)
        self.main = int(method.mode == "cubic")  # the tap that a copy takes
        self._steps = [self._step(axis, *pair) for axis, pair in enumerate(pairs)]

    def _step(self, axis: int, length: Index, count: Index) -> Expr:
        _, alignment, scales = self._method
        if alignment == "corners":
            step = as_expr(length - 1, float32) / as_expr(count - 1, float32)
        elif scales:
            step = constant(1 / scales[axis], float32)
        else:
            step = as_expr(length, float32) / as_expr(count, float32)
        if alignment == "corners" or len(self._lengths) == 2:
            step = where(count == 1, constant(0, float32), step)
        return where(self.is_copy, constant(1, float32), step)

    def taps(self, axis: int, index: Index) -> list[_Tap]:
        """Generate the elements around a result, which all lie inside, and their weights."""
        mode, alignment, _ = self._method
        at, last = as_expr(index, float32), self._lengths[axis] - 1
        if alignment == "edges":
            at = self._steps[axis] * (at + 0.5) - 0.5
        else:
            at = self._steps[axis] * at + (
                0.5 if (mode, alignment) == ("nearest", "corners") else 0
            )
        if mode != "cubic":
            at = clamp(at, 0, as_expr(last, float32))
        floor = scalar.floor(at) if mode == "cubic" else at.astype(int64).astype(float32)
        far, lower = at - floor, floor.astype(int64)
        if mode == "cubic":
            inner = [cubic_pieces(distance)[0] for distance in (far, 1 - far)]
            weights = [cubic_pieces(far + 1)[1], *inner, cubic_pieces(2 - far)[1]]
        else:
            weights = [1 - far, far] if mode == "linear" else [constant(1, float32)]
        return [
            _Tap(clamp(lower + (number - self.main), 0, last), weight)
            for number, weight in enumerate(weights)
        ]

    def spreading(self, axis: int, index: Index) -> list[tuple[_Tap, Expr | bool]]:
        """Generate the taps, and whether each passes a gradient. A copy has just one that does."""
        taps = enumerate(self.taps(axis, index))
        return [(tap, True if number == self.main else ~self.is_copy) for number, tap in taps]

    def readers(self, axis: int, place: Index, count: Index) -> tuple[Expr, Expr]:
        """Generate the range of the `count` results whose taps lie around an element."""
        return self._reaching(axis, -1, place, count), self._reaching(axis, 0, place + 1, count)

    def _reaching(self, axis: int, tap: int, place: Index, count: Index) -> Expr:
        """Generate a binary search for the first result in which a tap has come to `place`."""
        low, high = Local(0), Local(as_expr(count, int64))
        with while_(lambda: low.value < high.value):
            middle = (low.value + high.value) // 2
            is_before = as_expr(self.taps(axis, middle)[tap].place, int64) < place
            low.value = where(is_before, middle + 1, low.value)
            high.value = where(is_before, high.value, middle)
        return low.value


def _channels(images: MemRef) -> Iterator[tuple[Index, Lanes]]:
    channels, width = images.shape[-1], language.current().target.lanes(float32)
    return unmasked_vectors(channels, width, channels % width)


def _cycles(schedule: Schedule, shape: sizes.Shape, method: Resampling) -> sizes.Size:
    count = ceil_divide(shape[-1], schedule.target.lanes(float32))
    return sizes.product(shape[:-1]) * (8 + count * 2 * TAPS[method.mode] ** (len(shape) - 2))


def resize(schedule: Schedule, images: View, method: Resampling, epilogue: FusedExpression) -> None:
    """Put `images`, resampled, through `epilogue`."""
    rows, results = epilogue.as_rows(), epilogue.shape[:-1]
    cycles = rows.cycles(schedule.target.lanes(float32)) + _cycles(schedule, epilogue.shape, method)
    args = schedule.with_dense_rows(images), results, rows, method
    schedule.launch(_resize, *args, units=sizes.product(results), cycles=cycles)


def _resize(
    work: Work,
    images: MemRef,
    results: Sequence[Index],
    epilogue: KernelExpression,
    method: Resampling,
) -> None:
    sampler = AxisSampler(method, images.shape[1:-1], results[1:])

    def sample(view: MemRef, axes: Sequence[list[_Tap]], channel: Index, lanes: Lanes) -> Expr:
        if not axes:
            return (view.base + channel).load(lanes)
        values = [sample(view.part(tap.place), axes[1:], channel, lanes) for tap in axes[0]]
        if len(values) == 1:
            return values[0]
        first, *terms = (x * tap.weight for x, tap in zip(values, axes[0], strict=True))
        return scalar.where(sampler.is_copy, values[sampler.main], sum(terms, first))

    for (image, *line), base, first, last in lines(work.start, work.stop, results):
        outer = [sampler.taps(axis, index) for axis, index in enumerate(line)]
        for number, row in epilogue.rows(base + first, base + last):
            axes = [*outer, sampler.taps(len(line), number - base)]
            for channel, lanes in _channels(images):
                row.store(channel, lanes, sample(images.part(image), axes, channel, lanes))


def resize_gradient(schedule: Schedule, grads: View, method: Resampling, result: View) -> None:
    """Write the gradient of the images whose `resize` has `grads`. A unit of work is one line."""
    args = schedule.with_dense_rows(grads), method, result
    units, cycles = sizes.product(result.shape[:-2]), _cycles(schedule, grads.shape, method)
    schedule.launch(_resize_gradient, *args, units=units, cycles=cycles)


def _resize_gradient(work: Work, grads: MemRef, method: Resampling, result: MemRef) -> None:
    sampler = AxisSampler(method, result.shape[1:-1], grads.shape[1:-1])

    def readers(
        view: MemRef, line: Sequence[Index], weight: Expr, axis: int = 0
    ) -> Iterator[tuple[MemRef, Expr]]:
        """Generate a search for the lines of `grads` that have read a line, and their weights."""
        if axis == len(line):
            yield view, weight
            return
        for index in loop(*sampler.readers(axis, line[axis], view.shape[0])):
            is_read, total = constant(False, bool_), constant(0, float32)
            for tap, passes in sampler.spreading(axis, index):
                hits = (as_expr(tap.place, int64) == line[axis]) & passes
                is_read, total = is_read | hits, total + where(hits, tap.weight, 0)
            with when(is_read):
                yield from readers(view.part(index), line, weight * total, axis + 1)

    for number in loop(work.start, work.stop):
        image, *line = unravel(number, result.shape[:-2])
        target = result.part(image, *line)
        for pixel in loop(0, target.shape[0]):
            for channel, lanes in _channels(target):
                (target.at(pixel) + channel).store(0, lanes)
        for source, weight in readers(grads.part(image), line, constant(1, float32)):
            for pixel in loop(0, source.shape[0]):
                taps = sampler.spreading(len(line), pixel)
                for channel, lanes in _channels(source):
                    grad = (source.at(pixel) + channel).load(lanes) * weight
                    for tap, passes in taps:
                        place = target.at(tap.place) + channel
                        part = grad if passes is True else scalar.where(passes, grad, 0)
                        place.store(fma(part, tap.weight, place.load(lanes)), lanes)
