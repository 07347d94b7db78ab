"""The schedule of a CPU, whose launches the thread pool shares."""

from __future__ import annotations

from piragua._src.kernels.cpu import column_reductions, loops, row_reductions
from piragua._src.kernels.schedule import Schedule


class CpuSchedule(Schedule):
    """A generator gets a `Work`, and writes what a thread does with that range of units."""

    follows_sizes = True
    elementwise = loops.elementwise
    copy = loops.copy
    count = loops.count
    require = loops.require
    reduce_rows = row_reductions.reduce_rows
    reduce_columns = column_reductions.reduce_columns
