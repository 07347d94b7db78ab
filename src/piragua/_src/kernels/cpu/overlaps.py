"""Lists of boxes or polygons in generated code, which one shape is compared with, many at a time.

The measures are those of `ops/detection/overlaps.py`, in the same arithmetic.
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, true_lanes, when, while_
from piragua._src.codegen.language import (
    Expr,
    Index,
    across,
    any_lane,
    constant,
    known,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core.dtypes import bool_, float64
from piragua._src.kernels.views import MemRef
from piragua._src.ops.detection.overlaps import MIN_SHARE

_EDGE_LANES = Lanes.full(4)  # the corners of every polygon are a multiple of this
_ROUNDING = 1.001  # more than float32 can lose in a bound


class Box(NamedTuple):
    """One box, or a vector of them."""

    left: Expr
    top: Expr
    right: Expr
    bottom: Expr
    area: Expr

    def common_sides(self, other: Box) -> tuple[Expr, Expr]:
        """Return the width and the height of an intersection. They are negative if it is empty."""
        width = minimum(other.right, self.right) - maximum(other.left, self.left)
        return width, minimum(other.bottom, self.bottom) - maximum(other.top, self.top)


class Boxes:
    """A list in `table`, which has a row for each field of a `Box` and a vector to spare in it."""

    def __init__(self, table: MemRef, measure: str) -> None:
        self._table, self._measure = table, measure
        self._margin = int(measure == "pixels")
        self.lanes = Lanes.full(language.current().target.lanes(table.dtype))

    def put(self, place: Index, numbers: MemRef) -> Box:
        """Store a shape in the list, and return it."""
        box = self._box(place, numbers)
        for field, value in enumerate(box):
            self._table.at(field, place).store(value)
        return box

    def _box(self, place: Index, numbers: MemRef) -> Box:
        left, top, right, bottom = (numbers.at(n).load() for n in range(4))
        width, height = right - left, bottom - top
        area = (width + self._margin) * (height + self._margin)
        if self._measure != "plain":
            area = where((width < 0) | (height < 0), 0, area)
        return Box(left, top, right, bottom, area)

    def vector(self, first: Index, count: Index) -> tuple[Box, Expr]:
        """Return the boxes from `first` on, and which of them come before `count`."""
        fields = (self._table.at(n, first).load(self.lanes) for n in range(len(Box._fields)))
        return Box(*fields), Lanes(self.lanes.width, count - first).mask()

    def overlap(self, box: Box, others: Box) -> Expr:
        """Return the intersections over the unions."""
        width, height = box.common_sides(others)
        if self._measure == "plain":
            common = maximum(width, 0) * maximum(height, 0)
            return where(common > 0, common / (box.area + others.area - common), 0)
        are_apart = (others.left > box.right) | (others.top > box.bottom)
        are_apart |= (others.right < box.left) | (others.bottom < box.top)
        common = (width + self._margin) * (height + self._margin)
        return where(are_apart, 0, common / (box.area + others.area - common))

    def hides(self, box: Box, count: Index, limit: Expr) -> Expr:
        """Tell whether one of the first `count` overlaps `box`, the next, by more than `limit`."""
        first, is_hidden = Local(0), Local(constant(False, bool_))
        with while_(lambda: (first.value < count) & ~is_hidden.value):
            is_hidden.value = self._vector_hides(box, first.value, count, limit)
            first.value += self.lanes.width
        return is_hidden.value

    def _vector_hides(self, box: Box, first: Index, count: Index, limit: Expr) -> Expr:
        others, are_there = self.vector(first, count)
        return any_lane(are_there & ~(self.overlap(box, others) <= limit.astype(box.area.dtype)))


class PolygonEdge(NamedTuple):
    """An edge of a polygon, or a vector of them. `x` and `y` are where it starts."""

    x: Expr
    y: Expr
    left: Expr
    right: Expr
    direction: Expr
    gradient: Expr

    def height(self, x: Expr) -> Expr:
        """Return where its line crosses a vertical one."""
        return self.y + self.gradient * (x - self.x)


class Polygons(Boxes):
    """A list of polygons and their bounding boxes, which rule out most pairs.

    `edges` is [polygon, field of an `PolygonEdge`, corner] and `areas` a vector, both of float64.
    """

    def __init__(self, table: MemRef, edges: MemRef, areas: Pointer) -> None:
        super().__init__(table, "polygons")
        self._edges, self._areas, self._corners = edges, areas, known(edges.shape[-1])

    def _box(self, place: Index, numbers: MemRef) -> Box:
        starts = (math.inf, math.inf, -math.inf, -math.inf, 0)
        left, top, right, bottom, twice = (Local(constant(x, float64)) for x in starts)
        for corner in loop(0, self._corners):
            ends = (2 * at + n for at in (corner, (corner + 1) % self._corners) for n in (0, 1))
            x, y, next_x, next_y = (numbers.at(n).load().astype(float64) for n in ends)
            span, run = (minimum(x, next_x), maximum(x, next_x)), next_x - x
            for field, value in enumerate(
                PolygonEdge(x, y, *span, scalar.sign(run), (next_y - y) / run)
            ):
                self._edges.at(place, field, corner).store(value)
            left.value, right.value = minimum(left.value, x), maximum(right.value, x)
            top.value, bottom.value = minimum(top.value, y), maximum(bottom.value, y)
            twice.value += x * next_y - y * next_x
        self._areas[place] = area = abs(twice.value) / 2
        fields = left.value, top.value, right.value, bottom.value, area
        return Box(*(x.astype(numbers.dtype) for x in fields))

    def _vector_hides(self, box: Box, first: Index, count: Index, limit: Expr) -> Expr:
        others, are_there = self.vector(first, count)
        width, height = box.common_sides(others)
        most, share = maximum(width, 0) * maximum(height, 0), limit.astype(box.area.dtype)
        are_clear = most * ((1 + share) * _ROUNDING) <= share * (box.area + others.area)
        is_hidden = Local(constant(False, bool_))
        for lane in true_lanes(are_there & ~(are_clear & (limit >= 0))):
            with when(~is_hidden.value):
                is_hidden.value = ~(self._exact_overlap(count, first + lane) <= limit)
        return is_hidden.value

    def _exact_overlap(self, first: Index, second: Index) -> Expr:
        fields = range(len(PolygonEdge._fields))
        total = Local(constant(0, float64, _EDGE_LANES.width))
        for corners in loop(0, self._corners, _EDGE_LANES.width):
            a = PolygonEdge(*(self._edges.at(second, n, corners).load(_EDGE_LANES) for n in fields))
            for corner in loop(0, self._corners):
                b = PolygonEdge(*(self._edges.at(first, n, corner).load() for n in fields))
                total.value += a.direction * b.direction * _area_between(a, b)
        common = abs(across(total.value, operator.add)) / 2
        areas = self._areas[first] + self._areas[second]
        return where(common > MIN_SHARE * areas, common / (areas - common), 0)


def _area_between(a: PolygonEdge, b: PolygonEdge) -> Expr:
    left, right = maximum(a.left, b.left), minimum(a.right, b.right)
    at_left, at_right = (a.height(x) - b.height(x) for x in (left, right))
    total = abs(at_left) + abs(at_right)
    crossed = (at_left * at_left + at_right * at_right) / total
    mean_distance = where(at_left * at_right < 0, crossed, total) / 2
    return where(right > left, (right - left) * mean_distance, 0)
