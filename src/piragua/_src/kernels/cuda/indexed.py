"""Kernels that read or write through index tensors. A bad index fails the run."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.codegen.flow import unravel, when
from piragua._src.codegen.language import Index, clamp, product, where
from piragua._src.codegen.memory import Pointer
from piragua._src.core import sizes
from piragua._src.core.dtypes import int64
from piragua._src.kernels.cuda import grid
from piragua._src.kernels.cuda.grid import Results
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.indexed import Indexed, KernelIndexed
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import MemRef, View


def _address(elements: KernelIndexed, position: Sequence[Index], fault: MemRef) -> Pointer:
    """Generate the address of a selected element, which is in bounds whatever the indices are."""
    address = elements.view.at(*position)
    for lookup in elements.lookups:
        index = lookup.index.at(*position).load().astype(int64)
        if lookup.wraps:
            index = where(index < 0, index + lookup.length, index)
        with when((index < 0) | (index >= lookup.length)):
            fault.base.store(1)
        address += clamp(index, 0, lookup.length - 1) * lookup.stride
    return address


def gather(schedule: Schedule, elements: Indexed, epilogue: FusedExpression) -> None:
    """Put the selected elements through an epilogue."""
    if not (elements.view.rank and elements.has_whole_rows()):  # each element is a row of one
        elements = elements.with_views([view.unsqueezed(-1) for view in elements.views()])
        epilogue = epilogue.map(lambda view: view.unsqueezed(-1))
    view, lookups = elements.view, elements.lookups
    # A vector's alignment depends on the steps of the axes that are indexed, too.
    shape = (*(lookup.length for lookup in lookups), *view.shape)
    reach = View(view.base, shape, (*(lookup.stride for lookup in lookups), *view.strides))
    grid.run_for_each(schedule, _gather, epilogue, [reach], elements, schedule.fault)


def _gather(
    results: Results[Pointer, Index], reach: MemRef, elements: KernelIndexed, fault: MemRef
) -> None:
    for position, column, lanes, row in results.each():
        source = _address(elements, (*position, column), fault)
        row.store(column, lanes, source.load(lanes, reach.strides[-1]))


def scatter(schedule: Schedule, target: Indexed, values: Indexed, reduce: str) -> None:
    """Do "add" or "assign" with `values` to the elements of `target`, in any order."""
    args = target, values, reduce, schedule.fault
    grid.run(schedule, _scatter, *args, threads=sizes.product(target.view.shape))


def _scatter(target: KernelIndexed, values: KernelIndexed, reduce: str, fault: MemRef) -> None:
    for number in grid.spread(product(target.view.shape)):
        position = unravel(number, target.view.shape)
        place, value = _address(target, position, fault), _address(values, position, fault).load()
        if reduce == "assign":
            place.store(value)
        else:
            place.atomic(reduce, value)
