"""The schedule of a CPU, whose launches the thread pool shares."""

from __future__ import annotations

from piragua._src.kernels.cpu import loops
from piragua._src.kernels.schedule import Schedule


class CpuSchedule(Schedule):
    """A generator gets a `Work`, and writes what a thread does with that range of units."""

    follows_sizes = True
    elementwise = loops.elementwise
    copy = loops.copy
    count = loops.count
    require = loops.require
    reduce_rows = loops.reduce_rows
    reduce_columns = loops.reduce_columns
