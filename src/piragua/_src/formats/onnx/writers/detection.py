"""Suppression of boxes, and pooling of regions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.control import branch, loop
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.onnx.nodes import constant, missing, node, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops.basic import as_type, cast, full, reshape
from piragua._src.ops.comparison import isnan, maximum, minimum, where
from piragua._src.ops.complex import sign
from piragua._src.ops.detection import greedy, regions
from piragua._src.ops.detection.overlaps import MIN_SHARE
from piragua._src.ops.exponential import exp
from piragua._src.ops.gather import gather_at, gather_slices, positions, scatter_at, take_along
from piragua._src.ops.joining import unbind
from piragua._src.ops.reduction import amax, amin, reduce_any, reduce_sum
from piragua._src.ops.repeating import repeated_indices
from piragua._src.ops.rounding import trunc_divide
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import nonzero_rows, place_of_max
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis, strided_slice
from piragua._src.ops.sorting import leading_order

writes = ONNX.writes


def _owners(x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
    """Return the image of each box."""
    images = repeated_indices(reshape(boxes_num, x.meta.shape[:1]), x.meta.shape[0])
    return reshape(images, boxes.meta.shape[:1])


@writes(regions.aligned_regions)
def _(x: Tensor, boxes: Tensor, boxes_num: Tensor, rows: int, columns: int, *options: Any) -> Any:
    scale, ratio, aligned = options
    return node(
        "RoiAlign",
        x,
        as_type(boxes, x.dtype),
        _owners(x, boxes, boxes_num),
        since=16,
        output_height=rows,
        output_width=columns,
        spatial_scale=float(scale),
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@writes(regions.region_peaks)
def _(x: Tensor, boxes: Tensor, boxes_num: Tensor, rows: int, columns: int, scale: float) -> Any:
    owners = unsqueeze(_owners(x, boxes, boxes_num), 1)
    listed = concat([as_type(owners, x.dtype), as_type(boxes, x.dtype)], 1)
    peaks = node("MaxRoiPool", x, listed, pooled_shape=[rows, columns], spatial_scale=float(scale))
    return peaks, missing("the places of roi_pool", wanted(1))


def _overlaps(a: Tensor, b: Tensor, measure: str) -> Tensor:
    """Return what `overlaps.MEASURES` does, for boxes that broadcast."""
    margin = int(measure == "pixels")

    def area(corners: list[Tensor]) -> Tensor:
        width, height = corners[2] - corners[0], corners[3] - corners[1]
        whole = (width + margin) * (height + margin)
        return whole if measure == "plain" else where((width < 0) | (height < 0), 0, whole)

    p, q = unbind(a, -1), unbind(b, -1)
    sides = [minimum(p[n + 2], q[n + 2]) - maximum(p[n], q[n]) for n in (0, 1)]
    if measure == "plain":
        common = maximum(sides[0], 0) * maximum(sides[1], 0)
        are_apart = ~(common > 0)
    else:
        common = (sides[0] + margin) * (sides[1] + margin)
        are_apart = (q[0] > p[2]) | (q[1] > p[3]) | (q[2] < p[0]) | (q[3] < p[1])
    return where(are_apart, 0, common / (area(p) + area(q) - common))


class _Edges:
    """The edges of polygons, along the last axis but one if `is_outer`, and else along the last."""

    def __init__(self, polygons: Tensor, is_outer: bool) -> None:
        width = int(polygons.meta.shape[-1])

        def coordinates(first: int) -> Tensor:
            index = constant((np.arange(0, width, 2) + first) % width, dtypes.int64)
            return unsqueeze(gather_slices(polygons, index, -1), -1 if is_outer else -2)

        self._x, self._y, next_x, next_y = map(coordinates, range(4))
        self.area = abs(reduce_sum(self._x * next_y - self._y * next_x, (-2, -1))) / 2
        self.left, self.right = minimum(self._x, next_x), maximum(self._x, next_x)
        self.direction = sign(next_x - self._x)
        self._gradient = (next_y - self._y) / (next_x - self._x)

    def height(self, x: Tensor) -> Tensor:
        return self._y + self._gradient * (x - self._x)


def _polygon_overlaps(first: Tensor, second: Tensor) -> Tensor:
    """`overlaps.of_polygons` explains the method."""
    a, b = _Edges(first, True), _Edges(second, False)
    left, right = maximum(a.left, b.left), minimum(a.right, b.right)
    at_left, at_right = (a.height(x) - b.height(x) for x in (left, right))
    total = abs(at_left) + abs(at_right)
    crossed = (at_left * at_left + at_right * at_right) / total
    mean_distance = where(at_left * at_right < 0, crossed, total) / 2
    between = where(right > left, (right - left) * mean_distance, 0)
    common = abs(reduce_sum(a.direction * b.direction * between, (-2, -1))) / 2
    areas = a.area + b.area
    return where(common > MIN_SHARE * areas, common / (areas - common), 0)


def _best_first(scores: Tensor, floor: float, count: Size) -> Tensor:
    order = leading_order(scores, count, 2, True)
    return where(take_along(scores, order, 2) > floor, order, -1)


def _ranked(boxes: Tensor, order: Tensor) -> Tensor:
    return gather_at(boxes, [positions(boxes.meta.shape[0], 2), maximum(order, 0)])


@writes(greedy.survivors)
def _(
    scores: Tensor,
    boxes: Tensor | None,
    floor: float,
    background: int,
    most_tried: int,
    most_kept: int,
    measure: str,
    limit: float,
    eta: float,
) -> Tensor:
    """NonMaxSuppression serves upright boxes and a fixed limit, unless a box tried has no area."""
    shape, (_, classes, count) = wanted().shape, scores.meta.shape
    if background >= 0:
        scores = where(positions(classes, 1) == background, -math.inf, scores)
    if boxes is None:
        return _best_first(scores, floor, shape[2])
    tried = count if most_tried < 0 else sizes.minimum(count, most_tried)

    def stepwise() -> list[Tensor]:
        passed = reduce_sum(as_type(scores > floor, dtypes.int64), 2)
        most = sizes.maximum(as_size(amax(passed, (0, 1))), 1)
        order = _best_first(scores, floor, sizes.minimum(tried, most))
        return [_stepwise(order, _ranked(boxes, order), shape, measure, limit, eta)]

    if measure == "polygons" or (eta < 1 and limit > 0.5) or not 0 <= limit <= 1:
        return stepwise()[0]
    low, high = slice_axis(boxes, 2, 0, 2), slice_axis(boxes, 2, 2, 4)
    is_odd = reduce_any(high < low if measure == "pixels" else high <= low, 2)

    def natively() -> list[Tensor]:
        corners = concat([low, high + 1], 2) if measure == "pixels" else boxes
        best = scores if most_tried < 0 else _only_best(scores, floor, tried)
        return [_suppressed(best, corners, shape, floor, limit)]

    needs_steps = reduce_any(is_odd & (amax(scores, 1) > floor), (0, 1))
    return reshape(branch(needs_steps, stepwise, natively)[0], shape)


def _only_best(scores: Tensor, floor: float, count: Size) -> Tensor:
    """Return scores of which at most `count` in a row are above `floor`. Mostly that is so."""

    def cut() -> list[Tensor]:
        order = leading_order(scores, count, 2, True)
        blank = full(scores.meta.shape, -math.inf, scores.dtype)
        kept = take_along(scores, order, 2)
        return [node("ScatterElements", blank, order, kept, out=scores.meta, axis=2)]

    is_crowded = reduce_sum(as_type(scores > floor, dtypes.float32), 2) > count
    return branch(reduce_any(is_crowded, (0, 1)), cut, lambda: [scores])[0]


def _suppressed(
    scores: Tensor, boxes: Tensor, shape: sizes.Shape, floor: float, limit: float
) -> Tensor:
    """NonMaxSuppression lists image, class and box, class by class. This puts them into rows."""
    images, classes, depth = shape
    operands = (as_type(x, dtypes.float32) for x in (boxes, scores))
    bounds = [depth], np.array([limit], np.float32), np.array([floor], np.float32)
    meta = Meta((sizes.unknown(), 3), dtypes.int64)
    image, label, box = unbind(node("NonMaxSuppression", *operands, *bounds, out=meta), 1)
    row, one = image * classes + label, full((), 1, dtypes.int64)
    counts = scatter_at(full((images * classes,), 0, dtypes.int64), [row], one, 0, "add")
    rank = positions(meta.shape[0]) - gather_at(running_sum(counts, 0) - counts, [row])
    blank = full((images * classes * depth,), -1, dtypes.int64)
    return reshape(scatter_at(blank, [row * depth + rank], box), shape)


Measure = Callable[[Tensor, Tensor], Tensor]  # takes a rank in each row, and which others matter


def _measure(ranked: Tensor, measure: str) -> Measure:
    return lambda best, _: _overlaps(take_along(ranked, unsqueeze(best, 3), 2), ranked, measure)


def _polygon_measure(ranked: Tensor) -> Measure:
    """Only polygons whose upright bounds meet are compared, as that takes hundreds of steps."""
    *rows, width = ranked.meta.shape
    count = sizes.product(rows)
    sides = [strided_slice(ranked, [3], [first], [width], [2]) for first in (0, 1)]
    bounds = [(amin(side, 3), amax(side, 3)) for side in sides]
    table = reshape(cast(ranked, dtypes.float64), (count, width))

    def overlaps_with(best: Tensor, is_near: Tensor) -> Tensor:
        for low, high in bounds:
            is_near = (
                is_near & (low < take_along(high, best, 2)) & (high > take_along(low, best, 2))
            )
        places = reshape(nonzero_rows(reshape(is_near, (count,))), (-1,))
        row = trunc_divide(places, rows[2])
        own = row * rows[2] + gather_slices(reshape(best, (rows[0] * rows[1],)), row)
        found = _polygon_overlaps(gather_slices(table, own), gather_slices(table, places))
        zeros = full((count,), 0, ranked.dtype)
        return reshape(scatter_at(zeros, [places], as_type(found, ranked.dtype)), rows)

    return overlaps_with


def _stepwise(
    order: Tensor, ranked: Tensor, shape: sizes.Shape, measure: str, limit: float, eta: float
) -> Tensor:
    """Keep the best box that is left in each row, until none is or the rows are full."""
    ranks, depth = positions(order.meta.shape[2]), shape[2]
    flags = order.meta.shape
    overlaps_with = _polygon_measure(ranked) if measure == "polygons" else _measure(ranked, measure)

    def step(number: Tensor, is_left: Tensor, worst: Tensor, bound: Tensor, kept: Tensor) -> Any:
        best = place_of_max(as_type(is_left, dtypes.int32), 2, True, dtypes.int64)
        chosen = where(take_along(is_left, best, 2), take_along(order, best, 2), -1)
        overlap = overlaps_with(best, is_left)
        worst = reshape(maximum(worst, where(isnan(overlap), math.inf, overlap)), flags)
        bound = where(bound > 0.5, bound * eta, bound) if eta < 1 else bound
        is_left = reshape(is_left & (ranks != best) & (worst <= bound), flags)
        kept = reshape(where(positions(depth) == number, chosen, kept), shape)
        goes_on = (number + 1 < depth) & reduce_any(is_left, (0, 1, 2))
        return goes_on, number + 1, is_left, worst, bound, kept

    first = full((), 0, dtypes.int64)
    start = [first, order >= 0, full(flags, -math.inf, ranked.dtype), full((), limit, ranked.dtype)]
    return reshape(loop(first < depth, [*start, full(shape, -1, dtypes.int64)], step)[-1], shape)


@writes(greedy.decays)
def _(order: Tensor, boxes: Tensor, measure: str, sigma: float | None) -> Tensor:
    ranked, count = _ranked(boxes, order), order.meta.shape[2]
    overlap = _overlaps(unsqueeze(ranked, 3), unsqueeze(ranked, 2), measure)
    counts = (positions(count, 1) > positions(count)) & ~isnan(overlap)  # only better boxes do
    hidden = unsqueeze(maximum(amax(where(counts, overlap, 0), 3), 0), 2)
    if sigma is None:
        factors = (1 - overlap) / (1 - hidden)
    else:
        factors = exp((hidden * hidden - overlap * overlap) * sigma)
    lowest = minimum(amin(where(counts & ~isnan(factors), factors, 1), 3), 1)
    is_no_box = (order < 0) | (order >= boxes.meta.shape[1])
    return where(running_sum(as_type(is_no_box, dtypes.int32), 2) > 0, 0, lowest)
