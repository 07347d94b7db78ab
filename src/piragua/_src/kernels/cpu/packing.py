"""The right operand of a matmul, cut into panels that the inner loop reads in order."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Generic

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, spans, unravel, vectors, when
from piragua._src.codegen.language import Index, known, minimum, product, where
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.codegen.pool import aligned_bytes
from piragua._src.core import sizes
from piragua._src.core.dtypes import widened
from piragua._src.core.sizes import ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.cpu.tiles import MAX_VECTORS
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View

# With a K this short, the work moves across many rows at once, which no prefetcher follows.
SHORT_K, PANELS_AHEAD = 64, 2
_STEPS_AHEAD = 16
_PACKED_STEPS = 64  # of a panel, in a unit of work
_MIN_SHARED = 1 << 15  # elements; a smaller weight is packed to suit each of its uses

# From (batch, panel, first K, how many) to that part of the panel.
PanelReader = Callable[[Index, Index, Index, Index], MemRef]


@dataclasses.dataclass(frozen=True)
class Packed(Generic[Base, Length]):
    """Panels in memory: [*batch, panels, K, width]."""

    panels: View[Base, Length]

    def reader(self: Packed[Pointer, Index], work: Work, k_block: int, width: int) -> PanelReader:
        """Return the function that gives parts of them."""

        def read(batch: Index, panel: Index, first: Index, count: Index) -> MemRef:
            index = unravel(batch, self.panels.shape[:-3])
            return self.panels.part(*index, panel).sliced(0, first, count)

        return read


@dataclasses.dataclass(frozen=True)
class Unpacked(Generic[Base, Length]):
    """Matrices [*batch, *K, columns], of which each part is packed just before its use."""

    matrices: View[Base, Length]
    batch_rank: int

    def reader(self: Unpacked[Pointer, Index], work: Work, k_block: int, width: int) -> PanelReader:
        """Return the function that gives those parts."""
        scratch = work.scratch(widened(self.matrices.dtype), k_block * width)

        def read(batch: Index, panel: Index, first: Index, count: Index) -> MemRef:
            part = MemRef(scratch, (count, width), (width, 1))
            index = unravel(batch, self.matrices.shape[: self.batch_rank])
            _pack_part(self.matrices.part(*index), panel, first, part)
            return part

        return read


def pack(schedule: Schedule, matrix: View, batch_rank: int, width: int) -> View:
    """Return [*batch, *K, columns] as [*batch, panels, K, width].

    A constant is packed now. Anything else is packed by each run, which widens 16-bit floats.
    """
    batch, columns = matrix.shape[:batch_rank], matrix.shape[-1]
    k_size = sizes.product(matrix.shape[batch_rank:-1])
    shape = (*batch, ceil_divide(columns, width), k_size, width)
    if not matrix.is_constant():
        panels = View.new(widened(matrix.dtype), shape)
        count = sizes.product(shape[:-2])
        units = count * ceil_divide(k_size, _PACKED_STEPS)
        schedule.launch(_pack, matrix, panels, units=units, cycles=count * k_size * width // 4)
        if matrix.base.storage in schedule.unchanging:
            schedule.hoist()
        return panels
    return matrix.derived(as_panels, batch_rank, width, unpack=from_panels)


def pack_words(matrix: View, batch_rank: int, width: int) -> View:
    """Return the panels of a constant for a dot product instruction, whose words hold several K."""
    return matrix.derived(_as_words, batch_rank, width, unpack=_from_words)


def packed_vectors(matrix: View, batch_rank: int, lanes: int) -> int | None:
    """Return how many vectors wide the panels of a matrix are, if the model already holds some."""
    if not matrix.is_constant() or math.prod(matrix.region.shape) < _MIN_SHARED:
        return None
    if matrix.is_widened and matrix.rank == 2:
        return None  # `codes.pack` gives it panels that serve every width
    stored = matrix.codes() if matrix.is_widened else matrix
    counts = range(1, MAX_VECTORS + 1)
    return next((n for n in counts if stored.has_derived(as_panels, batch_rank, n * lanes)), None)


def as_panels(matrix: Array, batch_rank: int, width: int) -> Array:
    """Return what `pack` does, for an array."""
    batch, k_size = matrix.shape[:batch_rank], math.prod(matrix.shape[batch_rank:-1])
    count = ceil_divide(matrix.shape[-1], width)
    shape = (*batch, count, k_size, width)
    panels = aligned_bytes(math.prod(shape) * matrix.itemsize).view(matrix.dtype).reshape(shape)
    panels[..., -1, :, :] = 0
    for panel in range(count):
        part = matrix[..., panel * width : (panel + 1) * width]
        panels[..., panel, :, : part.shape[-1]] = part.reshape(*batch, k_size, -1)
    return panels


def from_panels(panels: Array, matrix: Array) -> None:
    """Undo `as_panels`, into `matrix`."""
    width = panels.shape[-1]
    for panel in range(panels.shape[-3]):
        part = matrix[..., panel * width : (panel + 1) * width]
        part[...] = panels[..., panel, :, : part.shape[-1]].reshape(part.shape)


def _as_words(matrix: Array, batch_rank: int, width: int) -> Array:
    panels = as_panels(matrix, batch_rank, width)
    *outer, k_size, _ = panels.shape
    together = 4 // matrix.itemsize
    words = panels.reshape(*outer, k_size // together, together, width)
    panels.reshape(words.swapaxes(-1, -2).shape)[...] = words.swapaxes(-1, -2).copy()
    return panels.reshape(*outer, k_size // together, -1).view(np.int32)


def _from_words(words: Array, matrix: Array) -> None:
    *outer, _, width = words.shape
    steps = np.ascontiguousarray(words).view(matrix.dtype).reshape(*words.shape, -1)
    from_panels(steps.swapaxes(-1, -2).reshape(*outer, -1, width), matrix)


def _pack(work: Work, matrices: MemRef, panels: MemRef) -> None:
    k_size = panels.shape[-2]
    for number, first, last in spans(work.start, work.stop, ceil_divide(k_size, _PACKED_STEPS)):
        *batch, panel = unravel(number, panels.shape[:-2])
        start, stop = first * _PACKED_STEPS, minimum(last * _PACKED_STEPS, k_size)
        part = panels.part(*batch, panel).sliced(0, start, stop - start)
        _pack_part(matrices.part(*batch), panel, start, part)


def _pack_part(matrix: MemRef, panel: Index, first: Index, part: MemRef) -> None:
    """Generate the copy of some steps of a panel. Columns past the last get any value."""
    lanes = language.current().target.lanes(matrix.dtype)
    count, width = part.shape[0], known(part.shape[1])
    columns, stride = matrix.shape[-1], matrix.strides[-1]
    left, whole = panel * width, Lanes.full(lanes)
    if matrix.rank == 2 and is_exactly(matrix.strides[0], 1) and not is_exactly(stride, 1):
        for offset in loop(0, width, lanes):
            chosen = (minimum(left + offset + n, columns - 1) for n in range(lanes))
            starts = [matrix.at(first, column) for column in chosen]
            for step, used in vectors(count, lanes):
                rows = language.transposed([(start + step).load(used) for start in starts])
                for number, row in enumerate(rows):
                    with when(number < used.count):
                        part.at(step + number, offset).store(row, whole)
        return
    is_short = product(matrix.shape[:-1]) <= SHORT_K
    ahead = where(is_short, PANELS_AHEAD * width * stride, _STEPS_AHEAD * matrix.strides[-2])
    for is_whole in branches(is_exactly(columns % width, 0) or left + width <= columns):
        for outer, start, stop in spans(first, first + count, matrix.shape[-2]):
            line = matrix.part(*unravel(outer, matrix.shape[:-2]))
            for step in loop(start, stop):
                for offset in range(0, width, lanes) if is_whole else loop(0, width, lanes):
                    used = whole
                    if not is_whole:
                        used = Lanes(lanes, language.clamp(columns - left - offset, 0, lanes))
                    value = line.at(step, left + offset).load(used, stride)
                    (line.at(step, left + offset) + ahead).prefetch(level=2)
                    part.at(outer * matrix.shape[-2] + step - first, offset).store(value, whole)
