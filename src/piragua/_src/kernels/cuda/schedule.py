"""The schedule of a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from piragua._src.core.sizes import Size
from piragua._src.kernels.cuda import loops
from piragua._src.kernels.schedule import Schedule


class GpuSchedule(Schedule):
    """`grid.run` adds its launches, and the `units` of each are its blocks."""

    elementwise = loops.elementwise
    copy = loops.copy
    count = loops.count
    require = loops.require
    reduce_rows = loops.reduce_rows
    reduce_columns = loops.reduce_columns

    def launch(self, generator: Callable[..., None], *args: object, **work: Size) -> NoReturn:
        """Refuse a kernel for the CPU."""
        raise NotImplementedError(f"{generator.__name__} on a GPU")
