"""The kernels whose data decide how much they write: they count first, and then list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, true_lanes, unravel, vectors, when
from piragua._src.codegen.language import Expr, Index, minimum
from piragua._src.codegen.memory import Local
from piragua._src.core import dtypes
from piragua._src.core.dtypes import int64
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_BLOCK = 4096  # elements in a unit of work
_MAX_COUNT = 1 << 31  # so that no total overflows


def run_starts(schedule: Schedule, counts: View) -> View:
    """Return where runs of these lengths start, and last their total. A bad count is a fault."""
    starts, length = View.new(int64, (counts.shape[0] + 1,)), counts.shape[0]
    schedule.launch(_run_starts, counts, starts, schedule.fault, units=1, cycles=2 * length)
    return starts


def _run_starts(work: Work, counts: MemRef, starts: MemRef, fault: MemRef) -> None:
    total = Local(0)
    for number in loop(0, counts.shape[0]):
        starts.base[number] = total.value
        count = Local(counts.at(number).load().astype(int64))
        with when(~language.is_position(count.value, _MAX_COUNT)):
            fault.base.release(1)
            count.value = 0
        total.value += count.value
    starts.base[counts.shape[0]] = total.value


def list_runs(schedule: Schedule, starts: View, result: View) -> None:
    """Fill each run of the vector `result` with its number."""
    units = starts.shape[0] - 1
    schedule.launch(_list_runs, starts, result, units=units, cycles=8 * units + result.shape[0])


def _list_runs(work: Work, starts: MemRef, result: MemRef) -> None:
    width = language.current().target.lanes(int64)
    for number in loop(work.start, work.stop):
        first = starts.base[number]
        for offset, lanes in vectors(starts.base[number + 1] - first, width):
            result.at(first + offset).store(number, lanes, result.strides[0])


def count_nonzero(schedule: Schedule, flat: View) -> View:
    """Return the `run_starts` of the elements that are not zero in each block of a dense vector."""
    counts = View.new(int64, (ceil_divide(flat.shape[0], _BLOCK),))
    schedule.launch(_count_nonzero, flat, counts, units=counts.shape[0], cycles=flat.shape[0] // 8)
    return run_starts(schedule, counts)


def _masks(flat: MemRef, block: Index) -> Iterator[tuple[Index, Expr]]:
    """Generate a loop over a block. Yield where each vector starts, and which lanes are not 0."""
    first, width = block * _BLOCK, language.current().target.vector_bytes
    for offset, lanes in vectors(minimum(flat.shape[0] - first, _BLOCK), width):
        elements = (flat.base + first + offset).load(lanes)
        yield first + offset, elements.astype(dtypes.widened(flat.dtype)).astype(dtypes.bool_)


def _count_nonzero(work: Work, flat: MemRef, counts: MemRef) -> None:
    for block in loop(work.start, work.stop):
        total = Local(0)
        for _, mask in _masks(flat, block):
            total.value += language.intrinsic("ctpop", language.lane_bits(mask))
        counts.base[block] = total.value


def list_nonzero(schedule: Schedule, flat: View, shape: Shape, starts: View, result: View) -> None:
    """Write a row of coordinates in `shape` for each element that `count_nonzero` has counted."""
    cycles = flat.shape[0] // 8 + 4 * result.shape[0] * len(shape)
    args = flat, shape, starts, result
    schedule.launch(_list_nonzero, *args, units=starts.shape[0] - 1, cycles=cycles)


def _list_nonzero(
    work: Work, flat: MemRef, shape: Sequence[Index], starts: MemRef, result: MemRef
) -> None:
    for block in loop(work.start, work.stop):
        row, end = Local(starts.base[block]), starts.base[block + 1]
        with when(row.value < end):
            for first, mask in _masks(flat, block):
                for lane in true_lanes(mask):
                    target = result.part(minimum(row.value, end - 1))  # a thread may write to x
                    for axis, coordinate in enumerate(unravel(first + lane, shape)):
                        target.at(axis).store(coordinate)
                    row.value += 1
