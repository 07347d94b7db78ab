"""The copy that weaves a few long rows into one, as when planes become pixels."""

from __future__ import annotations

from piragua._src.codegen import language
from piragua._src.codegen.flow import vectors
from piragua._src.codegen.language import clamp, known
from piragua._src.codegen.memory import Lanes
from piragua._src.core import sizes
from piragua._src.kernels.cpu.units import piece_count, row_pieces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

MAX_ROWS = 4


def is_interleaving(source: View, target: View) -> bool:
    """Tell whether a short last axis is dense in `target`, and the one before it in `source`."""
    count = target.shape[-1]
    is_short = isinstance(count, int) and 2 <= count <= MAX_ROWS
    return is_short and target.strides[-2:] == (count, 1) and source.strides[-2] == 1


def interleave(schedule: Schedule, source: View, target: View) -> None:
    """Make a copy that `is_interleaving`."""
    units, cycles = piece_count(target.shape[:-1]), sizes.product(target.shape) // 2
    schedule.launch(_interleave, source, target, units=units, cycles=cycles)


def _interleave(work: Work, source: MemRef, target: MemRef) -> None:
    width, count = language.current().target.lanes(target.dtype), known(target.shape[-1])
    for index, left, length in row_pieces(work, target.shape[:-1]):
        for column, lanes in vectors(length, width, target.shape[-2] % width):
            rows = [source.at(*index, left + column, n).load(lanes) for n in range(count)]
            rows += rows[:1] * (MAX_ROWS - count)
            low, high = (rows[n].shuffled(range(2 * width), rows[n + 1]) for n in (0, 2))
            for first in range(0, count * width, width):
                picks = [n % count * width + n // count for n in range(first, first + width)]
                used = clamp(lanes.count * count - first, 0, width)
                place = target.at(*index, left + column) + first
                place.store(low.shuffled(picks, high), Lanes(width, used))
