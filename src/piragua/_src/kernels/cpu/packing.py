"""The right operand of a product, cut into panels that the inner loop reads in order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, spans, unravel, vectors, when
from piragua._src.codegen.language import Index, maximum, minimum
from piragua._src.codegen.memory import Lanes, is_exactly
from piragua._src.codegen.pool import aligned_bytes
from piragua._src.core import sizes
from piragua._src.core.sizes import ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View

# From (batch, panel, first step, steps) to that part of the panel.
Reader = Callable[[Index, Index, Index, Index], View]


class Packed(NamedTuple):
    """Panels in memory: [*batch, panels, depth, width]."""

    panels: View

    def reader(self, work: Work, most_steps: int, width: int) -> Reader:
        """Return the function that gives parts of them."""

        def read(batch: Index, panel: Index, first: Index, count: Index) -> View:
            index = unravel(batch, self.panels.shape[:-3])
            return self.panels.part(*index, panel).sliced(0, first, count)

        return read


class Unpacked(NamedTuple):
    """Matrices [*batch, *depth, columns], of which each part is packed just before its use."""

    matrices: View
    batch_rank: int

    def reader(self, work: Work, most_steps: int, width: int) -> Reader:
        """Return the function that gives those parts."""
        scratch = work.scratch(self.matrices.dtype, most_steps * width)

        def read(batch: Index, panel: Index, first: Index, count: Index) -> View:
            part = View(scratch, (count, width), (width, 1))
            index = unravel(batch, self.matrices.shape[: self.batch_rank])
            _pack_part(self.matrices.part(*index), panel, first, part)
            return part

        return read


def pack(schedule: Schedule, matrix: View, batch_rank: int, width: int) -> View:
    """Return [*batch, *depth, columns] as [*batch, panels, depth, width].

    A constant is packed now, and anything else by each run.
    """
    batch, columns = matrix.shape[:batch_rank], matrix.shape[-1]
    depth = sizes.product(matrix.shape[batch_rank:-1])
    shape: Any = (*batch, ceil_divide(columns, width), depth, width)
    if not matrix.is_constant():
        panels = View.new(matrix.dtype, shape)
        units = sizes.product(shape[:-2])
        schedule.launch(_pack, matrix, panels, units=units, cycles=units * depth * width // 4)
        if matrix.base.storage in schedule.unchanging:
            schedule.hoist()
        return panels
    constant, key = matrix.base.storage.constant, (matrix.base.offset, *matrix[1:], shape)
    if key not in constant.packed:
        packed = _packed_array(matrix.array(), shape)
        constant.packed[key] = View.of_array(packed)
        is_all = math.prod(matrix.shape) == math.prod(constant.shape)
        if is_all and all(n == 1 or step != 0 for n, step in zip(*matrix[1:], strict=True)):
            constant.memory = functools.partial(_unpacked_memory, packed, *key[:3])
    return constant.packed[key]


def _packed_array(matrix: Array, shape: tuple[int, ...]) -> Array:
    *batch, count, depth, width = shape
    packed = aligned_bytes(math.prod(shape) * matrix.itemsize).view(matrix.dtype).reshape(shape)
    packed[..., -1, :, :] = 0
    for panel in range(count):
        part = matrix[..., panel * width : (panel + 1) * width]
        packed[..., panel, :, : part.shape[-1]] = part.reshape(*batch, depth, -1)
    if matrix.itemsize >= 4:
        return packed
    # A dot product instruction takes the narrow values of a few steps as one word.
    together = 4 // matrix.itemsize
    words = packed.reshape(*batch, count, depth // together, together, width)
    packed.reshape(words.mT.shape)[...] = words.mT.copy()
    return packed.reshape(*batch, count, depth // together, -1).view(np.int32)


def _unpacked_memory(packed: Array, offset: int, shape: Any, strides: Any) -> Array:
    memory, width = np.empty(math.prod(shape), packed.dtype), packed.shape[-1]
    steps = [stride * memory.itemsize for stride in strides]
    matrix: Array = np.ndarray(shape, memory.dtype, memory, offset * memory.itemsize, steps)
    for panel in range(packed.shape[-3]):
        part = matrix[..., panel * width : (panel + 1) * width]
        part[...] = packed[..., panel, :, : part.shape[-1]].reshape(part.shape)
    return memory


def _pack(work: Work, matrices: View, panels: View) -> None:
    for unit in loop(work.start, work.stop):
        *batch, panel = unravel(unit, panels.shape[:-2])
        _pack_part(matrices.part(*batch), panel, 0, panels.part(*batch, panel))


def _pack_part(matrix: View, panel: Index, first: Index, part: View) -> None:
    """Generate the copy of some steps of a panel. Columns past the last get any value."""
    lanes = language.current().target.lanes(matrix.dtype)
    (count, width), columns, stride = part.shape, matrix.shape[-1], matrix.strides[-1]
    left, whole = panel * width, Lanes.full(lanes)
    if matrix.rank == 2 and is_exactly(matrix.strides[0], 1) and not is_exactly(stride, 1):
        for offset in loop(0, width, lanes):
            starts = [
                matrix.at(first, minimum(left + offset + n, columns - 1)) for n in range(lanes)
            ]
            for step, used in vectors(count, lanes):
                rows = language.transposed([(start + step).load(used) for start in starts])
                for number, row in enumerate(rows):
                    with when(number < used.count):
                        part.at(step + number, offset).store(row, whole)
        return
    for is_whole in branches(is_exactly(columns % width, 0) or left + width <= columns):
        for outer, start, stop in spans(first, first + count, matrix.shape[-2]):
            line = matrix.part(*unravel(outer, matrix.shape[:-2]))
            for step in loop(start, stop):
                for offset in range(0, width, lanes) if is_whole else loop(0, width, lanes):
                    used = (
                        whole
                        if is_whole
                        else Lanes(lanes, minimum(maximum(columns - left - offset, 0), lanes))
                    )
                    value = line.at(step, left + offset).load(used, stride)
                    line.at(step + 16, left + offset).prefetch(level=2)
                    part.at(outer * matrix.shape[-2] + step - first, offset).store(value, whole)
