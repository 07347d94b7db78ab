"""Convolution whose groups are so small that a vector holds several: depthwise, if they are 1."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np

from piragua._src.codegen.flow import branches, loop, vectors
from piragua._src.codegen.language import (
    Expr,
    Index,
    constant,
    fma,
    known,
    minimum,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, either, on_stack
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.kernels.cpu import packing
from piragua._src.kernels.cpu.sources import RowReader, row_buffer
from piragua._src.kernels.expression import Apply, FusedExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View
from piragua._src.kernels.windows import Window, lines, prefetch_address

_PIXELS = 8  # neighbours on a line that are computed together, and share their loads
_MAX_UNROLLED = 32  # taps on a line, times the channels in a group


def fits(target: Target, weight: View) -> bool:
    """Tell whether this kernel is the one for `weight` [groups, height, width, in, out]."""
    groups, *kernel, inputs, outputs = weight.shape
    is_small = target.lanes(weight.dtype) % inputs == 0 and kernel[-1] * inputs <= _MAX_UNROLLED
    return groups > 1 and len(kernel) == 2 and inputs == outputs and is_small


@dataclasses.dataclass(frozen=True)
class Depthwise(Generic[Base, Length]):
    """A convolution and its epilogue. It can be launched, or be the source of a matmul."""

    images: View[Base, Length]
    filters: View[Base, Length]  # [vectors of channels, height * width * group, lanes]
    windows: tuple[Window[Length], ...]
    group: int
    results: tuple[Length, ...]  # (batch, height, width)
    epilogue: FusedExpression[Base, Length]
    is_finite: bool  # whether the filters are known to be
    grain: int = _PIXELS

    @staticmethod
    def of(
        schedule: Schedule,
        images: View,
        weight: View,
        windows: Sequence[Window],
        epilogue: FusedExpression,
    ) -> Depthwise:
        """Return it for a `weight` that `fits`."""
        groups, height, width, group, _ = map(known, weight.shape)
        taps = schedule.reshaped(weight.moved(0, -2), (height, width, group, groups * group))
        is_finite = taps.is_constant() and bool(np.isfinite(taps.array()).all())
        filters = packing.pack(schedule, taps, 0, schedule.target.lanes(images.dtype))
        images = schedule.with_dense_rows(images)
        results = epilogue.shape[:-1]
        return Depthwise(
            images, filters, tuple(windows), group, results, epilogue.as_rows(), is_finite
        )

    @property
    def dtype(self) -> DType:
        """See `RowSource`."""
        last = self.epilogue.nodes[-1]
        return last.functor.dtype if isinstance(last, Apply) else self.images.dtype

    @property
    def cycles(self) -> int:
        """See `RowSource`."""
        return known(self.filters.shape[1]) + 2 * len(self.epilogue.nodes)

    def launch(self: Depthwise, schedule: Schedule) -> None:
        """Make the epilogue's stores."""
        steps = sizes.product((*self.results, *self.filters.shape[:2]))
        cycles = self.epilogue.cycles(known(self.filters.shape[-1])) + steps
        schedule.launch(_depthwise, self, units=self.results[0] * self.results[1], cycles=cycles)

    def reader(self: Depthwise[Pointer, Index], work: Work, max_rows: int) -> RowReader:
        """See `KernelRows`. The rows are the epilogue's last node."""
        rows = row_buffer(work, self.dtype, max_rows + _PIXELS, self.epilogue.shape[-1])

        def read(batch: Index, first: Index, count: Index) -> MemRef:
            def keep(number: Index, channel: Index, value: Expr) -> None:
                rows.at(number - first, channel).store(value, Lanes.full(value.lanes))

            self.generate(first, first + count, keep)
            return rows

        return read

    def prefetch_addresses(
        self: Depthwise[Pointer, Index], batch: Index, row: Index
    ) -> list[Pointer]:
        """See `KernelRows`."""
        return [prefetch_address(self.images, self.windows, self.results, row)]

    def generate(
        self: Depthwise[Pointer, Index],
        first: Index,
        last: Index,
        keep: Callable[..., None] | None = None,
    ) -> None:
        """Generate a range of pixels. `keep` gets each one's last node, and some past the range."""
        width, epilogue = known(self.filters.shape[-1]), self.epilogue
        zeros = on_stack(self.images.dtype, width)
        zeros.store(0, Lanes.full(width))
        for (image, line), base, start, stop in lines(first, last, self.results):
            for left in loop(start, stop, _PIXELS):
                rows = [epilogue.row(base + minimum(left + n, stop - 1)) for n in range(_PIXELS)]
                for channel, lanes in vectors(epilogue.shape[-1], width):
                    totals = self._accumulate(
                        self.images.part(image), line, left, channel, lanes, zeros
                    )
                    values = [
                        row.at(channel, lanes, x) for row, x in zip(rows, totals, strict=True)
                    ]
                    ends = [value(len(epilogue.nodes) - 1) for value in values]
                    # Pixels past the line's end stand at its last one, whose own store comes after.
                    for n in reversed(range(_PIXELS)):
                        rows[n].store_from(values[n], channel, lanes)
                        if keep:
                            keep(base + left + n, channel, ends[n])

    def _accumulate(
        self: Depthwise[Pointer, Index],
        image: MemRef,
        line: Index,
        left: Index,
        channel: Index,
        lanes: Lanes,
        zeros: Pointer,
    ) -> list[Expr]:
        (down, across), width = self.windows, lanes.width
        uses = collections.defaultdict(list)  # for each column that is read, its (pixel, tap) pairs
        for pixel in range(_PIXELS):
            for tap in range(known(across.size)):
                uses[pixel * across.stride + tap * across.dilation].append((pixel, tap))
        corner = across.start(left)
        filters = self.filters.part(channel // width).split(0, down.size, across.size * self.group)

        def taps_of(row: Index) -> list[Expr]:
            count = known(filters.shape[1])
            return [filters.at(row, n).load(Lanes.full(width)) for n in range(count)]

        first, last = down.taps_inside(line, image.shape[0])
        padding = Local(constant(0, image.dtype, width))  # NaN, if a tap on it is not finite
        for rows in () if self.is_finite else ((0, minimum(first, down.size)), (last, down.size)):
            for row in loop(*rows):
                taps = taps_of(row)
                padding.value += functools.reduce(operator.add, [tap * 0 for tap in taps])
        totals = [Local(padding.value) for _ in range(_PIXELS)]
        for is_inside in branches((corner >= 0) & (corner + max(uses) < image.shape[1])):
            for row in loop(first, last):
                taps = taps_of(row)
                start = image.at(down.start(line) + row * down.dilation, corner) + channel
                for offset, pairs in sorted(uses.items()):
                    source = start + offset * image.strides[1]
                    if not is_inside:
                        is_data = (corner + offset >= 0) & (corner + offset < image.shape[1])
                        source = either(is_data, source, zeros)
                    loaded = source.load(lanes)
                    for member in range(self.group):
                        value = loaded.shuffled([n - n % self.group + member for n in range(width)])
                        for pixel, tap in pairs:
                            total = totals[pixel]
                            total.value = fma(value, taps[tap * self.group + member], total.value)
        return [total.value for total in totals]


def _depthwise(work: Work, convolution: Depthwise[Pointer, Index]) -> None:
    convolution.generate(work.start * convolution.results[-1], work.stop * convolution.results[-1])
