"""Shares out a matmul whose left rows must first be computed, as those of a convolution must.

The work is a grid of rows by panels. Threads that take the same rows each compute them, and threads
that take the same panels each fetch them. The kernel weighs the two as it runs, when it knows the
sizes. Every result is summed by one thread in one order, so the choice changes no result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Generic, NamedTuple

from piragua._src.codegen.flow import loop, spans
from piragua._src.codegen.language import Index, maximum, minimum, where
from piragua._src.core import sizes
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.schedule import Work
from piragua._src.kernels.views import Length

_MAX_UNITS_A_THREAD = 8  # several, so that a thread that is held up can be helped
_CYCLES_A_FETCH = 8  # to get a vector of a panel from beyond the core's own cache


class Block(NamedTuple):
    """Some rows of one batch, and the panels to multiply them by."""

    batch: Index
    top: Index
    height: Index
    panels: tuple[Index, Index]  # the first, and the one after the last


@dataclasses.dataclass(frozen=True)
class Grid(Generic[Length]):
    """The rows and panels of a matmul, and what they cost."""

    batches: Length
    rows: Length  # in each batch
    panels: Length
    grain: int  # a thread's band of rows starts at a multiple of this
    step: int  # and the blocks in it at a multiple of this from there, which `grain` divides
    max_rows: int  # in a block, and a multiple of `step`
    row_cycles: int  # to compute a vector of a row
    panel_width: int  # in elements
    threads: int = 1
    units: Length | int = 1  # of work

    def for_threads(self: Grid[Size], threads: int) -> Grid[Size]:
        """Return it with as many units of work for each of `threads`."""
        blocks = self.batches * ceil_divide(self.rows, self.max_rows)
        a_thread = sizes.minimum(sizes.maximum(blocks // threads, 1), _MAX_UNITS_A_THREAD)
        return dataclasses.replace(self, threads=threads, units=threads * a_thread)

    def blocks(self: Grid[Index], work: Work) -> Iterator[Block]:
        """Generate a loop over the blocks of some of its units."""
        grains, units = ceil_divide(self.rows, self.grain), self.units
        parts = self._cheapest_parts(units)
        total, bands = self.batches * grains, units // parts
        for band, first_part, last_part in spans(work.start, work.stop, parts):
            panels = self.panels * first_part // parts, self.panels * last_part // parts
            edges = total * band // bands, total * (band + 1) // bands
            for batch, first, last in spans(*edges, maximum(grains, 1)):
                start, stop = first * self.grain, minimum(last * self.grain, self.rows)
                steps = ceil_divide(maximum(stop - start, 0), self.step)
                count = ceil_divide(steps, self.max_rows // self.step)
                for block in loop(0, where(panels[0] < panels[1], count, 0)):
                    top, end = (start + steps * n // count * self.step for n in (block, block + 1))
                    yield Block(batch, top, minimum(end, stop) - top, panels)

    def _cheapest_parts(self: Grid[Index], units: Index) -> Index:
        """Return among how many units each band of rows should share out the panels."""
        best: Index = 1
        least = self._cycles(units, 1)
        for parts in range(2, self.threads + 1):
            is_needless = isinstance(self.panels, int) and parts >= 2 * self.panels
            if self.threads % parts or is_needless:
                continue
            cycles = self._cycles(units // parts, parts)
            best, least = where(cycles < least, parts, best), minimum(cycles, least)
        return best

    def _cycles(self: Grid[Index], bands: Index, parts: int) -> Index:
        """Return what the longest unit takes for a vector's length of K."""
        grains = ceil_divide(self.batches * ceil_divide(self.rows, self.grain), bands)
        rows = minimum(grains * self.grain, self.batches * self.rows)
        fetching = _CYCLES_A_FETCH * ceil_divide(rows, self.max_rows)
        a_vector = maximum(rows // 2, fetching) + fetching // 4  # most of a fetch is hidden
        columns = ceil_divide(self.panels, parts) * self.panel_width
        return rows * self.row_cycles + columns * a_vector
