"""Decoding, choosing and pooling boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import F32, I32, Bool, I32s, legacy, reads, slot, writes, written
from piragua._src.ops import detection
from piragua._src.ops.basic import as_type, from_data, full, reshape, transpose
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.exponential import exp, sigmoid
from piragua._src.ops.gather import positions
from piragua._src.ops.joining import stack
from piragua._src.ops.lod import lod_offsets
from piragua._src.ops.slicing import OPEN, concat, slice_axis


@reads("multiclass_nms3", results=3)
def _nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    *,
    score_threshold: F32,
    nms_top_k: I32,
    keep_top_k: I32,
    nms_threshold: F32 = 0.3,
    normalized: Bool = True,
    nms_eta: F32 = 1,
    background_label: I32 = 0,
) -> Any:
    if scores.ndim != 3:
        raise NotImplementedError("no support for NMS over boxes that differ from class to class")
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    return detection.multiclass_nms(bboxes, scores, *limits, normalized, nms_eta, background_label)


@writes(detection.multiclass_nms)
def _(bboxes: Tensor, scores: Tensor, *attrs: Any) -> Any:
    named = zip(detection.multiclass_nms.attribute_names, attrs, strict=True)
    return written("multiclass_nms3", bboxes, scores, **dict(named))


@reads("roi_align")
def _roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    spatial_scale: F32 = 1,
    sampling_ratio: I32 = -1,
    aligned: Bool = False,
) -> Tensor:
    if boxes_num is None:
        offsets = lod_offsets(boxes)
        boxes_num = slice_axis(offsets, 0, 1, OPEN) - slice_axis(offsets, 0, 0, -1)
    options = pooled_height, pooled_width, spatial_scale, sampling_ratio, aligned
    return detection.aligned_regions(x, boxes, boxes_num, *options)


@writes(detection.aligned_regions)
def _(x: Tensor, boxes: Tensor, boxes_num: Tensor, *attrs: Any) -> Any:
    named = zip(detection.aligned_regions.attribute_names, attrs, strict=True)
    return written("roi_align", x, boxes, as_type(boxes_num, dtypes.int32), **dict(named))


@reads("yolo_box", results=2)
def _yolo_box(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: I32s,
    class_num: I32,
    conf_thresh: F32 = 0.01,
    downsample_ratio: I32 = 32,
    clip_bbox: Bool = True,
    scale_x_y: F32 = 1,
    iou_aware: Bool = False,
    iou_aware_factor: F32 = 0.5,
) -> Any:
    (batch, channels, height, width), count = x.meta.shape, len(anchors) // 2
    rest = slice_axis(x, 1, count * iou_aware, channels)
    fields = transpose(reshape(rest, (batch, count, 5 + class_num, height, width)), (0, 1, 3, 4, 2))
    confidence = sigmoid(slice_axis(fields, 4, 4, 5))
    if iou_aware:
        overlap = sigmoid(reshape(slice_axis(x, 1, 0, count), confidence.meta.shape))
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    # From here on, a last axis of 2 holds x and then y.
    image = concat([slice_axis(img_size, 1, 1, 2), slice_axis(img_size, 1, 0, 1)], 1)
    image = as_type(reshape(image, (batch, 1, 1, 1, 2)), x.dtype)
    zeros = full((height, width), 0, dtypes.int64)
    cell = as_type(stack([zeros + positions(width), zeros + positions(height, 1)], -1), x.dtype)
    grid = stack([full((), length, x.dtype) for length in (width, height)])
    offset = sigmoid(slice_axis(fields, 4, 0, 2)) * scale_x_y - (scale_x_y - 1) / 2
    centre = (cell + offset) * image / grid
    priors = from_data(np.reshape(anchors, (count, 1, 1, 2)), x.dtype)
    half = exp(slice_axis(fields, 4, 2, 4)) * priors * image / (grid * (2 * downsample_ratio))
    low, high = centre - half, centre + half
    corners = [maximum(low, 0), minimum(high, image - 1)] if clip_bbox else [low, high]
    results = concat(corners, 4), confidence * sigmoid(slice_axis(fields, 4, 5, 5 + class_num))
    rows = (batch, count * height * width)
    return tuple(
        reshape(where(confidence < conf_thresh, 0, y), (*rows, y.meta.shape[-1])) for y in results
    )


legacy("multiclass_nms3", bboxes=slot("BBoxes"), outputs=["Out", "Index", "NmsRoisNum"])
legacy("roi_align", boxes=slot("ROIs"), boxes_num=slot("RoisNum"))
legacy("yolo_box", outputs=["Boxes", "Scores"])
