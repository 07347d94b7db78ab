"""Where the left operand of a matmul comes from, a block of rows at a time.

A source that computes its rows writes them to scratch memory, so they never leave the cache.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Generic, Protocol

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, nested, unravel, vectors
from piragua._src.codegen.language import Condition, Index, known, product
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core.dtypes import DType
from piragua._src.kernels.cpu import low_precision
from piragua._src.kernels.cpu.tiles import padded_row
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Work
from piragua._src.kernels.views import Base, Length, MemRef, View
from piragua._src.kernels.windows import Window, lines, prefetch_address

RowReader = Callable[[Index, Index, Index], MemRef]
MAX_WINDOW_BYTES = 1 << 16  # bytes; scratch memory must hold two dozen
_CYCLES_A_COPY = 10  # of a vector, from the cache of another core or to a full one


class RowSource(Protocol):
    """A left operand. It is a frozen dataclass, so that a generator can take it."""

    @property
    def dtype(self) -> DType:
        """The type of its elements."""

    @property
    def grain(self) -> int:
        """How many rows it likes to compute together, or 0 if they are in memory already."""

    @property
    def cycles(self) -> int:
        """What it takes to compute a vector of a row."""


class KernelRows(RowSource, Protocol):
    """A left operand as its generator gets it."""

    def reader(self, work: Work, max_rows: int) -> RowReader:
        """Return a function from (batch, first row, row count) to a view of those rows."""

    def prefetch_addresses(self, batch: Index, row: Index) -> list[Pointer]:
        """Return how far it has read in each operand when it gets to a row. This is only a hint."""


def row_buffer(work: Work, dtype: DType, rows: int, length: Index) -> MemRef:
    """Return scratch rows. A whole vector may be stored anywhere in one."""
    stride = padded_row(known(length), dtype)
    return MemRef(work.scratch(dtype, (rows + 1) * stride), (rows, length), (stride, 1))


@dataclasses.dataclass(frozen=True)
class Matrices(Generic[Base, Length]):
    """Rows in memory: [*batch, rows, *K]."""

    view: View[Base, Length]
    batch_rank: int
    grain: int = 0
    cycles: int = 0

    @property
    def dtype(self) -> DType:
        """See `RowSource`."""
        return self.view.dtype

    def reader(self: Matrices[Pointer, Index], work: Work, max_rows: int) -> RowReader:
        """See `KernelRows`."""

        def read(batch: Index, first: Index, count: Index) -> MemRef:
            matrix = self.view.part(*unravel(batch, self.view.shape[: self.batch_rank]))
            return matrix.sliced(0, first, count)

        return read

    def prefetch_addresses(
        self: Matrices[Pointer, Index], batch: Index, row: Index
    ) -> list[Pointer]:
        """See `KernelRows`."""
        index = unravel(batch, self.view.shape[: self.batch_rank])
        return [self.view.at(*index, row)] if self.view.rank == len(index) + 2 else []


@dataclasses.dataclass(frozen=True)
class ComputedRows(Generic[Base, Length]):
    """Rows that are the last node of a fused expression."""

    expression: FusedExpression[Base, Length]
    dtype: DType
    grain: int = 1
    cycles: int = _CYCLES_A_COPY

    def reader(self: ComputedRows[Pointer, Index], work: Work, max_rows: int) -> RowReader:
        """See `KernelRows`."""
        rows = row_buffer(work, self.dtype, max_rows, self.expression.shape[-1])
        width = language.current().target.lanes(self.dtype)

        def read(batch: Index, first: Index, count: Index) -> MemRef:
            for number, row in self.expression.rows(first, first + count):
                for column, lanes in vectors(rows.shape[1], width):
                    value = row.at(column, lanes)(len(self.expression.nodes) - 1)
                    rows.at(number - first, column).store(value, Lanes.full(width))
            return rows

        return read

    def prefetch_addresses(
        self: ComputedRows[Pointer, Index], batch: Index, row: Index
    ) -> list[Pointer]:
        """See `KernelRows`."""
        return self.expression.prefetch_addresses(row)


@dataclasses.dataclass(frozen=True)
class Im2col(Generic[Base, Length]):
    """For each result of a convolution, a row with all that its window holds."""

    images: View[Base, Length]  # [groups, batch, *spatial, channels]
    windows: tuple[Window[Length], ...]
    results: tuple[Length, ...]  # (batch, *spatial)
    grain: int = 1
    cycles: int = _CYCLES_A_COPY

    @property
    def dtype(self) -> DType:
        """See `RowSource`."""
        return self.images.dtype

    def reader(self: Im2col[Pointer, Index], work: Work, max_rows: int) -> RowReader:
        """See `KernelRows`."""
        k_size = product(window.size for window in self.windows) * self.images.shape[-1]
        rows = row_buffer(work, self.images.dtype, max_rows, k_size)

        def read(group: Index, first: Index, count: Index) -> MemRef:
            for (image, *line), base, start, stop in lines(first, first + count, self.results):
                for column in loop(start, stop):
                    row = rows.at(base + column - first)
                    self._copy(self.images.part(group, image), [*line, column], row)
            return rows

        return read

    def prefetch_addresses(self: Im2col[Pointer, Index], batch: Index, row: Index) -> list[Pointer]:
        """See `KernelRows`."""
        return [prefetch_address(self.images.part(batch), self.windows, self.results, row)]

    def _copy(
        self: Im2col[Pointer, Index], image: MemRef, position: list[Index], row: Pointer
    ) -> None:
        """Generate the copy of one window. Whole vectors are stored, and overwritten in order."""
        channels, last = image.shape[-1], self.windows[-1]
        starts = [window.start(at) for window, at in zip(self.windows, position, strict=True)]
        width = language.current().target.vector_bytes // image.dtype.itemsize

        def run(source: Pointer | None, target: Pointer, count: Index) -> None:
            zero = low_precision.zero_of(image.dtype)
            for offset, lanes in vectors(count, width):
                value = zero if source is None else (source + offset).load(lanes)
                (target + offset).store(value, Lanes.full(width))

        def holds(axis: int, first: Index, last: Index) -> Condition:
            return (first >= 0) & (last < image.shape[axis])

        is_one_run = last.dilation == 1 and is_exactly(image.strides[-2], channels)
        for taps in nested([(0, window.size) for window in self.windows[:-1]]):
            index: list[Index] = []
            number: Index = 0
            is_inside: Condition = True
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
