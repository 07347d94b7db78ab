"""The kernels that write at indices.

All updates of one element are made by one thread, in their order, so results do not depend on the
threads. These share the leading axes that no index touches, and then either the columns or, by a
hash of the indices, the places that are written to.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors
from piragua._src.codegen.language import Expr, Index, as_expr, maximum, minimum
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, either, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, int64
from piragua._src.kernels.cpu.indexed import AHEAD, IndexedRow, prefetch
from piragua._src.kernels.cpu.units import column_share, indices_of
from piragua._src.kernels.indexed import Indexed, KernelIndexed
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, coalesced, estimate

_COMBINES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "amax": maximum,
    "amin": minimum,
}
_MIN_OWN_COLUMNS = 512  # for each thread; shorter pieces of rows defeat the prefetcher
_OWNED_BYTES = 512  # neighbouring places have one owner, or threads would share cache lines
_GOLDEN = 0x9E3779B1  # 2**32 divided by the golden ratio, which spreads any even spacing
_QUEUE = 256  # rows whose places are found before any is updated
_SPARES = 64  # places for the updates that others own, so that none waits for the one before


def scatter(schedule: Schedule, target: Indexed, values: Indexed, reduce: str) -> None:
    """Combine `values` with the elements of `target`, in C order.

    `reduce` is "assign", "add", "multiply", "amax" or "amin". The target's axes must not overlap.
    """
    views = coalesced([*target.views(), *values.views()])
    views = [view.with_shape(views[0].shape) for view in views]
    count = len(target.views())
    target, values = target.with_views(views[:count]), values.with_views(views[count:])
    shape, dtype = target.view.shape, target.view.dtype
    is_free = [stride != 0 for stride in target.view.strides]  # its steps never meet in an element
    batch_rank = [*is_free[:-1], False].index(False)
    has_rows = is_free[-1] and target.has_whole_rows() and values.has_whole_rows()
    rows, columns, parts = sizes.product(shape[:-1]), shape[-1], schedule.threads
    if has_rows:
        generator, cycles = _scatter_rows, rows * (20 + columns * dtype.itemsize // 8)
        by_owner = bool(target.lookups) and estimate(columns) < _MIN_OWN_COLUMNS * parts
    else:
        generator, cycles = _scatter_elements, 4 * rows * columns
        by_owner = not is_free[-1]
        size = estimate(target.view.base.storage.count) * dtype.itemsize
        if by_owner and (batch_rank or size <= schedule.target.level2_bytes):
            parts = 1  # each thread reads all indices, which only pays if it spares cache misses
    units = sizes.product(shape[:batch_rank]) * parts
    args = target, values, reduce, batch_rank, parts, by_owner, schedule.fault
    schedule.launch(generator, *args, units=units, cycles=cycles)


class _Share:
    """What one thread does of a batch: the parts from `first` to `last`."""

    def __init__(self, first: Index, last: Index, parts: int, by_owner: bool, columns: Index):
        self._first, self._last, self._parts = first, last, parts
        self.is_filtered = by_owner and parts > 1
        self.left, self.count = column_share(first, last, 1 if by_owner else parts, columns)

    def owns(self, offset: Index, dtype: DType) -> Expr:
        """Generate whether the place that some indices stand for belongs to these parts."""
        block = as_expr(offset, int64) // (_OWNED_BYTES // dtype.itemsize)
        owner = ((block * _GOLDEN) & 0xFFFFFFFF) * self._parts >> 32
        return language.is_position(owner - self._first, self._last - self._first)


def _update(place: Pointer, value: Expr, reduce: str, lanes: Lanes, stride: Index = 1) -> None:
    if reduce != "assign":
        value = _COMBINES[reduce](place.load(lanes, stride), value)
    place.store(value, lanes, stride)


def _scatter_elements(
    work: Work,
    target: KernelIndexed,
    values: KernelIndexed,
    reduce: str,
    batch_rank: int,
    parts: int,
    by_owner: bool,
    fault: MemRef,
) -> None:
    *shape, columns = target.view.shape
    batches, updates, dtype = shape[:batch_rank], shape[batch_rank:], target.view.dtype
    spares = work.scratch(dtype, _SPARES)
    for batch, first, last in spans(work.start, work.stop, parts):
        outer, share = unravel(batch, batches), _Share(first, last, parts, by_owner, columns)
        for inner in indices_of(0, language.product(updates), updates):
            row, source = (IndexedRow(x, [*outer, *inner], fault) for x in (target, values))
            for column in loop(share.left, share.left + share.count):
                offset = row.offsets(column)
                place = row.at(column, offset)
                if share.is_filtered:  # a branch would be mispredicted
                    is_own = share.owns(row.offset + offset, dtype)
                    place = either(is_own, place, spares + column % _SPARES)
                _update(place, source.load(column), reduce, SCALAR)


def _scatter_rows(
    work: Work,
    target: KernelIndexed,
    values: KernelIndexed,
    reduce: str,
    batch_rank: int,
    parts: int,
    by_owner: bool,
    fault: MemRef,
) -> None:
    """Queue the addresses of some rows, and then update them while the next ones are fetched."""
    *shape, columns = target.view.shape
    batches, updates, dtype = shape[:batch_rank], shape[batch_rank:], target.view.dtype
    width, total = language.current().target.lanes(dtype), language.product(updates)
    step, source_step = target.view.strides[-1], values.view.strides[-1]
    places, sources = (work.scratch(int64, _QUEUE + AHEAD) for _ in range(2))
    for batch, first, last in spans(work.start, work.stop, parts):
        outer, share = unravel(batch, batches), _Share(first, last, parts, by_owner, columns)
        for top in loop(0, total, _QUEUE):
            queued = Local(0)
            for inner in indices_of(top, minimum(top + _QUEUE, total), updates):
                row, source = (IndexedRow(x, [*outer, *inner], fault) for x in (target, values))
                places[queued.value] = row.at(share.left, 0).address
                sources[queued.value] = source.at(share.left, 0).address
                is_own = share.owns(row.offset, dtype).astype(int64) if share.is_filtered else 1
                queued.value += is_own
            for number in loop(0, queued.value):
                prefetch(Pointer.at(places[number + AHEAD], dtype), share.count)
                if values.lookups or share.is_filtered:
                    prefetch(Pointer.at(sources[number + AHEAD], dtype), share.count)
                place, given = Pointer.at(places[number], dtype), Pointer.at(sources[number], dtype)
                for column, lanes in vectors(share.count, width, columns % width):
                    if is_exactly(source_step, 0):
                        value = given.load().repeated(width)
                    else:
                        value = (given + column * source_step).load(lanes, source_step)
                    _update(place + column * step, value, reduce, lanes, step)
