"""Decoding and training the head of YOLOv3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import Array, Tensor, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, from_data, full, meta_of, reshape, transpose
from piragua._src.ops.comparison import clip, maximum, minimum, where
from piragua._src.ops.detection.boxes import cells, check_shape, halves, pair
from piragua._src.ops.exponential import exp, log, sigmoid
from piragua._src.ops.gather import gather_at, positions, scatter_at
from piragua._src.ops.joining import unbind
from piragua._src.ops.nn.losses import binary_cross_entropy_with_logits
from piragua._src.ops.reduction import reduce_any, reduce_prod, reduce_sum
from piragua._src.ops.search import argmax
from piragua._src.ops.slicing import OPEN, concat, slice_axis

__all__ = ["yolo_box", "yolo_loss"]


def _sides(anchors: Sequence[int]) -> Array:
    if len(anchors) == 0 or len(anchors) % 2:
        raise ValueError(f"anchors must be pairs of width and height, not {len(anchors)} numbers")
    return np.reshape(anchors, (-1, 2))


def _fields(x: Tensor, count: int, class_num: int, skipped: int = 0) -> Tensor:
    """Return [image, anchor, row, column, field]: the box, its confidence, and each class."""
    check_shape("x", meta_of(x, "x"), (None, skipped + count * (5 + class_num), None, None))
    batch, _, height, width = x.meta.shape
    split = reshape(slice_axis(x, 1, skipped, OPEN), (batch, count, 5 + class_num, height, width))
    return transpose(split, (0, 1, 3, 4, 2))


def _centres(fields: Tensor, scale: float) -> Tensor:
    offset = sigmoid(slice_axis(fields, 4, 0, 2)) * scale - (scale - 1) / 2
    return cells(fields.meta.shape[2], fields.meta.shape[3], fields.dtype) + offset


@public
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, ...]:
    """Return the corners and class scores of each box; zeros for those below `conf_thresh`."""
    first = tuple(anchors), class_num, conf_thresh, downsample_ratio, clip_bbox
    return _yolo_box(x, img_size, *first, scale_x_y, iou_aware, iou_aware_factor)


@fused(least=1 << 12)  # it is some forty ops
def _yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Tensor, ...]:
    count = len(_sides(anchors))
    fields = _fields(x, count, class_num, count * iou_aware)
    batch, _, height, width = x.meta.shape
    check_shape("yolo_box: img_size", meta_of(img_size, "yolo_box: img_size"), (batch, 2))
    confidence = sigmoid(slice_axis(fields, 4, 4, 5))
    if iou_aware:
        overlap = sigmoid(reshape(slice_axis(x, 1, 0, count), confidence.meta.shape))
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    # From here on, a last axis of 2 holds x and then y.
    image = concat([slice_axis(img_size, 1, 1, 2), slice_axis(img_size, 1, 0, 1)], 1)
    image = as_type(reshape(image, (batch, 1, 1, 1, 2)), x.dtype)
    grid = pair(width, height, x.dtype)
    centre = _centres(fields, scale_x_y) * image / grid
    priors = from_data(_sides(anchors)[:, None, None], x.dtype)
    half = exp(slice_axis(fields, 4, 2, 4)) * priors * image / (grid * (2 * downsample_ratio))
    low, high = centre - half, centre + half
    corners = [maximum(low, 0), minimum(high, image - 1)] if clip_bbox else [low, high]
    results = concat(corners, 4), confidence * sigmoid(slice_axis(fields, 4, 5, 5 + class_num))
    rows = (batch, count * height * width)
    return tuple(
        reshape(where(confidence < conf_thresh, 0, y), (*rows, y.meta.shape[-1])) for y in results
    )


def _overlap(common: Tensor, sides: Tensor, other_sides: Tensor) -> Tensor:
    shared, area, other = (reduce_prod(x, -1, False) for x in (common, sides, other_sides))
    return shared / (area + other - shared)


def _covers_any(centre: Tensor, sides: Tensor, truth: Tensor, threshold: float) -> Tensor:
    """Tell for each predicted box whether it overlaps any true one by more than `threshold`."""
    batch, count, _ = truth.meta.shape
    true_boxes = unbind(reshape(truth, (batch, count, 1, 4)), 3)
    boxes = [*unbind(centre, 3), *unbind(sides, 3)]  # so that loops run along the predictions
    common: Any = 1
    for n in (0, 1):
        low = maximum(*(box[n] - box[n + 2] / 2 for box in (boxes, true_boxes)))
        high = minimum(*(box[n] + box[n + 2] / 2 for box in (boxes, true_boxes)))
        common = maximum(high - low, 0) * common
    union = boxes[2] * boxes[3] + true_boxes[2] * true_boxes[3] - common
    return reduce_any(common / union > threshold, 1, False)


def _entropy(logit: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logit, target, None, "none")


@public
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Return each image's loss for places, classes and confidences. Only `x` gets a gradient.

    `gt_box` holds centres and sides as shares of the image; a box without area is padding.
    """
    head = tuple(anchors), tuple(anchor_mask), class_num, ignore_thresh, downsample_ratio
    return _yolo_loss(x, gt_box, gt_label, gt_score, *head, use_label_smooth, scale_x_y)


@fused(least=1 << 12)  # it is some two hundred ops
def _yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
) -> Tensor:
    table, mask = _sides(anchors), list(anchor_mask)
    if not all(0 <= number < len(table) for number in mask):
        raise ValueError(f"yolo_loss: anchor_mask must pick among {len(table)} anchors, not {mask}")
    fields, dtype = _fields(x, len(mask), class_num), x.dtype
    batch, _, length, _ = x.meta.shape
    check_shape("yolo_loss: x", x.meta, (batch, None, length, length))
    check_shape("yolo_loss: gt_box", meta_of(gt_box, "yolo_loss: gt_box"), (batch, None, 4))
    count, places = gt_box.meta.shape[1], len(mask) * length * length
    check_shape("yolo_loss: gt_label", meta_of(gt_label, "yolo_loss: gt_label"), (batch, count))
    priors = from_data(table, dtype) / (length * downsample_ratio)
    truth = reshape(as_type(detach(gt_box), dtype), (batch, count, 4))
    centre, sides = halves(truth)
    is_real = ~reduce_any(sides < 1e-6, 2, False)

    # Each true box falls to the anchor that is most like it, if this head has that anchor.
    each = reshape(sides, (batch, count, 1, 2))
    best = argmax(_overlap(minimum(each, priors), each, priors), 2)
    slots = [mask.index(number) if number in mask else -1 for number in range(len(table))]
    slot = gather_at(from_data(slots, dtypes.int64), [best], 0)
    is_ours = is_real & (slot >= 0)
    cell = minimum(as_type(clip(centre, 0, 1) * length, dtypes.int64), length - 1)
    column, row = unbind(cell, 2)
    place, image = (maximum(slot, 0) * length + row) * length + column, positions(batch, 1)
    score = full((batch, count), 1, dtype) if gt_score is None else as_type(detach(gt_score), dtype)

    flat = reshape(fields, (batch, places, 5 + class_num))
    chosen = gather_at(flat, [image, place], 0)
    offset, growth = halves(slice_axis(chosen, 2, 0, 4))
    box_loss = _entropy(offset, centre * length - as_type(cell, dtype))
    box_loss += abs(growth - log(maximum(sides, 1e-6) / gather_at(priors, [best], 0)))
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    is_class = as_type(reshape(gt_label, (batch, count, 1)), dtypes.int64) == positions(class_num)
    target = as_type(is_class, dtype) * (1 - 2 * smoothing) + smoothing
    class_loss = reduce_sum(_entropy(slice_axis(chosen, 2, 5, OPEN), target), 2, False)
    loss = reduce_sum(box_loss, 2, False) * (2 - reduce_prod(sides, 2, False)) + class_loss

    # A prediction's confidence aims at 1 if it was chosen, and at 0 unless it is nearly right.
    fixed, shape = detach(fields), (batch, 1, places, 2)
    own = from_data(table[mask][:, None, None], dtype) / (length * downsample_ratio)
    predicted = _centres(fixed, scale_x_y) / length, exp(slice_axis(fixed, 4, 2, 4)) * own
    is_near = _covers_any(
        reshape(predicted[0], shape), reshape(predicted[1], shape), truth, ignore_thresh
    )
    marks = concat([-as_type(is_near, dtype), full((batch, 1), 0, dtype)], 1)
    marks = scatter_at(marks, [image, where(is_ours, place, places)], score, 0, "assign")
    marks = slice_axis(marks, 1, 0, -1)
    is_object = marks > 1e-5
    confidence = reshape(slice_axis(flat, 2, 4, 5), (batch, places))
    weight = where(is_object, marks, as_type(marks > -0.5, dtype))
    doubt = _entropy(confidence, as_type(is_object, dtype)) * weight
    return reduce_sum(where(is_ours, loss * score, 0), 1, False) + reduce_sum(doubt, 1, False)
