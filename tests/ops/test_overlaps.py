"""Suppression of polygons, and of boxes without area."""

import numpy as np
import pytest

import piragua as paddle
from piragua._src.ops.detection import overlaps
from piragua._src.ops.detection.suppression import multiclass_nms

SQUARE = [0, 0, 2, 0, 2, 2, 0, 2]


def kept(boxes, limit):
    scores = paddle.linspace(0.9, 0.5, len(boxes)).reshape([1, 1, -1])
    boxes = paddle.to_tensor([boxes], "float32")
    return multiclass_nms(boxes, scores, 0.1, -1, -1, limit, True, 1, -1)[1].flatten().tolist()


@pytest.mark.parametrize(
    ("polygon", "share"),
    [
        (SQUARE, 1),
        ([1, 0, 0, 1, 1, 2, 2, 1], 1 / 2),  # a diamond inside it, in the other direction
        ([1, 1, 3, 1, 3, 3, 1, 3], 1 / 7),
        ([2, 0, 4, 0, 4, 2, 2, 2], 0),  # they share an edge
        ([0, 0, 4, 0, 1, 1, 0, 4], (10 / 3 - 2 / 3) / (8 - 8 / 3)),  # an arrowhead, not convex
        ([1, 1] * 4, 0),
    ],
)
def test_polygons_overlap_by_their_areas(polygon, share):
    with np.errstate(all="ignore"):
        found = overlaps.of_polygons(np.float32(SQUARE), np.float32([polygon]))
    np.testing.assert_allclose(found, [share], 1e-12)


def test_polygons_hide_each_other():
    diamond, far = [1, 0, 2, 1, 1, 2, 0, 1], [n + 5 for n in SQUARE]
    assert kept([SQUARE, diamond, far], 0.4) == [0, 2]
    assert kept([SQUARE, diamond, far], 0.6) == [0, 1, 2]


def test_boxes_without_area_are_treated_as_paddle_does():
    point, inverted = [1, 1, 1, 1], [3, 3, 1, 1]
    assert kept([point, point, [2, 2, 2, 2]], 0.5) == [0, 2]
    assert kept([[0, 0, 3, 3], inverted], 0.5) == [0]  # they have 4 in common, of 9 + 0 - 4
    assert paddle.vision.ops.nms(paddle.to_tensor([point, point], "float32")).tolist() == [0, 1]
