"""Intersection over union of one shape with many, on arrays, as each of Paddle's ops defines it.

They differ for shapes without area. Trained detectors do give such boxes, so that is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from piragua._src.dispatch import Array

# Below this share of the two areas, an intersection of polygons is rounding error.
MIN_SHARE = 1e-12


def of_detections(box: Array, others: Array, margin: int) -> Array:
    """An inverted box has no area. Two boxes without area that touch give NaN."""

    def area(corners: Array) -> Array:
        sides = corners[..., 2:] - corners[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + margin).prod(-1))

    are_apart = ((others[:, :2] > box[..., 2:]) | (others[:, 2:] < box[..., :2])).any(-1)
    common = (_common_sides(box, others) + margin).prod(-1)
    return np.where(are_apart, 0, common / (area(box) + area(others) - common))


def of_plain_boxes(box: Array, others: Array) -> Array:
    """As `nms` has it: an inverted box overlaps nothing."""
    common = np.maximum(_common_sides(box, others), 0).prod(-1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(-1)
    return np.where(common > 0, common / (areas - common), 0)


def _common_sides(box: Array, others: Array) -> Array:
    return np.minimum(box[..., 2:], others[:, 2:]) - np.maximum(box[..., :2], others[:, :2])


def of_polygons(polygon: Array, others: Array) -> Array:
    """A polygon is x and y of each corner in turn. It need not be convex, but must be simple."""
    corners = polygon.reshape(1, -1, 2).astype(np.float64)
    rivals = others.reshape(len(others), corners.shape[1], 2).astype(np.float64)
    areas = _area(corners) + _area(rivals)
    common = _common_area(corners, rivals)
    return np.where(common > MIN_SHARE * areas, common / (areas - common), 0)


def _area(corners: Array) -> Array:
    x, y = np.moveaxis(corners, -1, 0)
    return np.abs((x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(-1)) / 2


def _common_area(first: Array, second: Array) -> Array:
    """A polygon is the signed sum of the regions below its edges.

    So two have in common the signed sum, over pairs of edges, of what is below both. The lower of
    two edges is their mean less half of their distance, and the means cancel.
    """
    a, b = _Edges(first[:, :, None]), _Edges(second[:, None, :])
    left = np.maximum(a.left, b.left)
    right = np.minimum(a.right, b.right)
    at_left = a.height(left) - b.height(left)
    at_right = a.height(right) - b.height(right)
    total = np.abs(at_left) + np.abs(at_right)
    do_cross = at_left * at_right < 0
    mean_distance = np.where(do_cross, (at_left**2 + at_right**2) / total, total) / 2
    between = np.where(right > left, (right - left) * mean_distance, 0)
    return np.abs((a.direction * b.direction * between).sum((1, 2))) / 2


class _Edges:
    """The edges from each corner to the next. Corners follow each other along the long axis."""

    def __init__(self, corners: Array) -> None:
        axis = 1 if corners.shape[2] == 1 else 2
        self._x, self._y = np.moveaxis(corners, -1, 0)
        next_x, next_y = np.moveaxis(np.roll(corners, -1, axis), -1, 0)
        self.left, self.right = np.minimum(self._x, next_x), np.maximum(self._x, next_x)
        self.direction = np.sign(next_x - self._x)
        self._gradient = (next_y - self._y) / (next_x - self._x)

    def height(self, x: Array) -> Array:
        return self._y + self._gradient * (x - self._x)


MEASURES: dict[str, Callable[[Array, Array], Array]] = {
    "corners": functools.partial(of_detections, margin=0),
    "pixels": functools.partial(of_detections, margin=1),  # a box includes its last row and column
    "plain": of_plain_boxes,
    "polygons": of_polygons,
}
