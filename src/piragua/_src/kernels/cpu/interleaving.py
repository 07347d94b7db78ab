"""Copies that weave several sources into each row: planes into pixels, or narrow matrices."""

from __future__ import annotations

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors
from piragua._src.codegen.language import clamp, known, minimum
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core import sizes
from piragua._src.kernels.cpu.units import piece_count, row_pieces
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

MAX_ROWS = 4
_ROWS_TOGETHER = 16  # of each part in turn, so that each is read in runs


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


def join_rows(schedule: Schedule, parts: View, result: View) -> None:
    """Put matrices side by side. Each has a row in `parts`: address, bytes between rows, width."""
    rows, columns = result.shape
    cycles = rows * (columns // 4 + 4 * parts.shape[0])
    schedule.launch(_join_rows, parts, result, units=rows, cycles=cycles)


def _join_rows(work: Work, parts: MemRef, result: MemRef) -> None:
    width = language.current().target.lanes(result.dtype)
    for top in loop(work.start, work.stop, _ROWS_TOGETHER):
        left = Local(0)
        for number in loop(0, parts.shape[0]):
            address, step, count = (parts.at(number, entry).load() for entry in range(3))
            for row in loop(top, minimum(top + _ROWS_TOGETHER, work.stop)):
                source = Pointer.at(address + row * step, result.dtype)
                for column, lanes in vectors(count, width):
                    result.at(row, left.value + column).store((source + column).load(lanes), lanes)
            left.value += count
