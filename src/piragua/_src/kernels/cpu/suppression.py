"""Kernels of non-maximum suppression. Each class of each image is a unit of work.

Every unit has working memory in the arena, since it can be of any size. A call uses only that of
its first unit, which so stays in the cache.
"""

from __future__ import annotations

import dataclasses
import math

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, unravel, vectors, when, while_
from piragua._src.codegen.language import Expr, Index, across, any_lane, constant, known, where
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core.dtypes import bool_, float64, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu.overlaps import Box, Boxes, PolygonEdge, Polygons
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_BLOCK = 128  # scores; a multiple of every vector's lanes
_SPARE = 16  # elements after a list, so that a whole vector can be loaded at its end


@dataclasses.dataclass(frozen=True)
class Greedy:
    """The attributes of the op `survivors`."""

    floor: float
    background: int
    most_tried: int
    most_kept: int
    measure: str
    limit: float
    eta: float


def _larger(a: Expr, b: Expr) -> Expr:
    return where(b > a, b, a)  # it passes over a NaN in `b`


def _smaller(a: Expr, b: Expr) -> Expr:
    return where(b < a, b, a)


class _Ranking:
    """Scores from which the best is taken again and again, at a cost that suits few takings.

    A copy of them lies in blocks, and is followed by each block's peak. A score that is too low,
    or has been taken, is minus infinity there.
    """

    def __init__(self, scores: MemRef, floor: float, memory: Pointer) -> None:
        (count,), (stride,) = scores.shape, scores.strides
        self._lanes = Lanes.full(language.current().target.lanes(scores.dtype))
        self._blocks = ceil_divide(count, _BLOCK)
        self._values, self._peaks = memory, memory + self._blocks * _BLOCK
        for offset in loop((self._blocks - 1) * _BLOCK, self._blocks * _BLOCK, self._lanes.width):
            (memory + offset).store(-math.inf, self._lanes)
        for offset, lanes in vectors(count, self._lanes.width):
            value = scores.at(offset).load(lanes, stride)
            (memory + offset).store(where(value > floor, value, -math.inf), lanes)
        for block in loop(0, self._blocks):
            self._peaks[block] = self._peak(memory + block * _BLOCK, _BLOCK)
        (self._peaks + self._blocks).store(-math.inf, self._lanes)
        self._best = Local(self._peak(self._peaks, self._blocks))

    @staticmethod
    def memory(count: Size) -> Size:
        """Return how many elements the ranking of `count` scores takes."""
        return ceil_divide(count, _BLOCK) * (_BLOCK + 1) + _SPARE

    def has_more(self) -> Expr:
        """Tell whether a score is left."""
        return self._best.value > -math.inf

    def take(self) -> Index:
        """Remove the first of the best scores, and return its place."""
        block = self._first_best(self._peaks)
        values = self._values + block * _BLOCK
        place = self._first_best(values)
        values[place] = -math.inf
        self._peaks[block] = self._peak(values, _BLOCK)
        self._best.value = self._peak(self._peaks, self._blocks)
        return block * _BLOCK + place

    def _peak(self, values: Pointer, count: Index) -> Expr:
        peak = Local(constant(-math.inf, values.dtype, self._lanes.width))
        for offset in loop(0, count, self._lanes.width):
            peak.value = _larger(peak.value, (values + offset).load(self._lanes))
        return across(peak.value, _larger)

    def _first_best(self, values: Pointer) -> Expr:
        """The best score is always among them."""

        def matches() -> Expr:
            return (values + offset.value).load(self._lanes) == self._best.value

        offset = Local(0)
        with while_(lambda: ~any_lane(matches())):
            offset.value += self._lanes.width
        return offset.value + language.lowest_bit(language.lane_bits(matches()))


def _table(boxes: View, units: Size, length: Size, rows: int = len(Box._fields)) -> View:
    return View.new(boxes.dtype, (units, rows, length + _SPARE))


def survivors(
    schedule: Schedule, scores: View, boxes: View | None, options: Greedy, result: View
) -> None:
    """Write to `result` the boxes that the op of this name gives."""
    units, count, depth = scores.shape[0] * scores.shape[1], scores.shape[2], result.shape[2]
    ranking = View.new(scores.dtype, (units, _Ranking.memory(count)))
    lists = [] if boxes is None else [_table(boxes, units, depth)]
    if boxes is not None and options.measure == "polygons":
        shape = units, depth, len(PolygonEdge._fields), known(boxes.shape[2]) // 2
        lists += [View.new(float64, shape), View.new(float64, shape[:2])]
    arguments = scores, boxes, options, ranking, tuple(lists), result
    schedule.launch(_survivors, *arguments, units=units, cycles=units * (count + 200 * depth))


def _survivors(
    work: Work,
    scores: MemRef,
    boxes: MemRef | None,
    options: Greedy,
    memory: MemRef,
    lists: tuple[MemRef, ...],
    result: MemRef,
) -> None:
    depth = result.shape[2]
    most_tried = scores.shape[2] if options.most_tried < 0 else options.most_tried
    kept = _list_in([view.part(work.start) for view in lists], options.measure)
    for unit in loop(work.start, work.stop):
        image, label = unravel(unit, scores.shape[:2])
        count, tried, limit = Local(0), Local(0), Local(constant(options.limit, float64))
        with when(label != options.background):
            ranking = _Ranking(scores.part(image, label), options.floor, memory.at(work.start))
            with while_(
                lambda: ranking.has_more() & (tried.value < most_tried) & (count.value < depth)  # noqa: B023
            ):
                place, is_hidden = ranking.take(), constant(False, bool_)
                tried.value += 1
                if kept is not None and boxes is not None:
                    box = kept.put(count.value, boxes.part(image, place))
                    is_hidden = kept.hides(box, count.value, limit.value)
                with when(~is_hidden):
                    result.at(image, label, count.value).store(place)
                    count.value += 1
                    if options.eta < 1:
                        limit.value *= where(limit.value > 0.5, constant(options.eta, float64), 1)
        for rest in loop(count.value, depth):
            result.at(image, label, rest).store(-1)


def _list_in(memory: list[MemRef], measure: str) -> Boxes | None:
    match memory:
        case [table, edges, areas]:
            return Polygons(table, edges, areas.base)
        case [table]:
            return Boxes(table, measure)
    return None


def decays(
    schedule: Schedule, order: View, boxes: View, measure: str, sigma: float | None, result: View
) -> None:
    """Write to `result` the factors that the op of this name gives."""
    units, depth = order.shape[0] * order.shape[1], order.shape[2]
    table = _table(boxes, units, depth, len(Box._fields) + 1)
    arguments = order, boxes, measure, sigma, table, result
    schedule.launch(_decays, *arguments, units=units, cycles=units * depth * 100)


def _decays(
    work: Work,
    order: MemRef,
    boxes: MemRef,
    measure: str,
    sigma: float | None,
    table: MemRef,
    result: MemRef,
) -> None:
    better = Boxes(table.part(work.start), measure)
    worst = table.at(work.start, len(Box._fields))  # each box's largest overlap with a better one
    width = better.lanes.width
    for unit in loop(work.start, work.stop):
        image, label = unravel(unit, order.shape[:2])
        goes_on = Local(constant(True, bool_))
        for rank in loop(0, order.shape[2]):
            place = order.at(image, label, rank).load().astype(int64)
            goes_on.value &= (place >= 0) & (place < boxes.shape[1])
            result.at(image, label, rank).store(0)
            with when(goes_on.value):
                box = better.put(rank, boxes.part(image, place))
                # A Gaussian's least exponent gives its least factor.
                least = Local(constant(1 if sigma is None else 0, boxes.dtype, width))
                largest = Local(constant(0, boxes.dtype, width))
                for first in loop(0, rank, width):
                    others, are_there = better.vector(first, rank)
                    overlap = where(are_there, better.overlap(box, others), math.nan)
                    hidden = (worst + first).load(better.lanes)
                    if sigma is None:
                        term = (1 - overlap) / (1 - hidden)
                    else:
                        term = (hidden * hidden - overlap * overlap) * sigma
                    least.value = _smaller(least.value, term)
                    largest.value = _larger(largest.value, overlap)
                worst[rank] = across(largest.value, _larger)
                factor = across(least.value, _smaller)
                result.at(image, label, rank).store(factor if sigma is None else scalar.exp(factor))
