"""The right operand of a product, cut into panels that the inner loop reads in order."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.codegen import language
from piragua._src.codegen.flow import branches, loop, unravel
from piragua._src.codegen.language import Index, maximum
from piragua._src.codegen.memory import Lanes
from piragua._src.codegen.pool import aligned_bytes
from piragua._src.core import sizes
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import View


def pack(schedule: Schedule, matrix: View, batch_rank: int, width: int) -> View:
    """Return [*batch, *depth, columns] as [*batch, panels, depth, width], padded with zeros.

    A constant is packed now, and anything else by each run.
    """
    batch, columns = matrix.shape[:batch_rank], matrix.shape[-1]
    depth = sizes.product(matrix.shape[batch_rank:-1])
    shape: Any = (*batch, ceil_divide(columns, width), depth, width)
    array = matrix.array()
    if array is None:
        panels = View.new(matrix.dtype, shape)
        units = sizes.product(shape[:-2])
        schedule.launch(_pack, matrix, panels, units=units, cycles=units * depth * width // 2)
        return panels
    packed = aligned_bytes(math.prod(shape) * array.itemsize).view(array.dtype).reshape(shape)
    packed[..., -1, :, :] = 0
    for panel in range(shape[-3]):
        part = array[..., panel * width : (panel + 1) * width]
        packed[..., panel, :, : part.shape[-1]] = part.reshape(*batch, depth, -1)
    return View.of_array(packed)


def _pack(work: Work, matrix: View, panels: View) -> None:
    lanes = language.current().target.lanes(matrix.dtype)
    columns, stride, width = matrix.shape[-1], matrix.strides[-1], panels.shape[-1]
    for unit in loop(work.start, work.stop):
        *batch, panel = unravel(unit, panels.shape[:-2])
        source, target = matrix.part(*batch), panels.part(*batch, panel)
        for k in loop(0, panels.shape[-2]):
            row = source.at(*unravel(k, source.shape[:-1]))
            for offset in loop(0, width, lanes):
                column: Index = panel * width + offset
                for is_whole in branches(column + lanes <= columns):
                    count = lanes if is_whole else maximum(columns - column, 0)
                    value = (row + column * stride).load(Lanes(lanes, count), stride)
                    (target.at(k) + offset).store(value, Lanes.full(lanes))
