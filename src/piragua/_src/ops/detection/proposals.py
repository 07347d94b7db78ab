"""The boxes that the first stage of a detector proposes to the second."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.ops.basic import as_type, detach, meta_of, reshape
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.detection import overlaps
from piragua._src.ops.detection.boxes import check_shape, halves, image_of_each
from piragua._src.ops.detection.suppression import survivors
from piragua._src.ops.exponential import log2, sqrt
from piragua._src.ops.gather import gather, positions
from piragua._src.ops.reduction import reduce_any, reduce_prod, reduce_sum
from piragua._src.ops.rounding import floor
from piragua._src.ops.search import masked_select
from piragua._src.ops.slicing import concat
from piragua._src.ops.sorting import argsort

__all__ = ["distribute_fpn_proposals", "generate_proposals"]

_MAX_GROWTH = math.log(1000 / 16)  # trained models expect an anchor to grow no further


@op(name="pd_op.generate_proposals", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
def proposed(
    scores: Meta,
    bbox_deltas: Meta,
    im_shape: Meta,
    anchors: Meta,
    variances: Meta,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Meta, Meta, Meta]:
    """Return the best moved anchors of all images, their scores, and each image's count."""
    check_shape("scores", scores, (None,) * 4)
    batch, kinds, height, width = scores.shape
    check_shape("bbox_deltas", bbox_deltas, (batch, 4 * kinds, height, width))
    check_shape("img_size", im_shape, (batch, None))
    if not all(sizes.may_equal(x.numel, 4 * kinds * height * width) for x in (anchors, variances)):
        raise ValueError("anchors and variances need four numbers for each score of an image")
    count, dtype = sizes.unknown(), scores.dtype
    return Meta((count, 4), dtype), Meta((count, 1), dtype), Meta((batch,), dtypes.int32)


def _moved(anchors: Array, deltas: Array, margin: int) -> Array:
    sides = anchors[:, 2:] - anchors[:, :2] + margin
    centre = anchors[:, :2] + sides / 2 + deltas[:, :2] * sides
    half = np.exp(np.minimum(deltas[:, 2:], _MAX_GROWTH)) * sides / 2
    return np.hstack([centre - half, centre + half - margin])


@proposed.reference
def _(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *options: Any,
) -> tuple[Array, Array, Array]:
    pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset = options
    found, margin = [], int(pixel_offset)
    for table, deltas, size in zip(scores, bbox_deltas, im_shape, strict=True):
        table, deltas = table.transpose(1, 2, 0).ravel(), deltas.transpose(1, 2, 0).reshape(-1, 4)
        order = np.argsort(-table, kind="stable")[: pre_nms_top_n if pre_nms_top_n > 0 else None]
        deltas = deltas[order] * variances.reshape(-1, 4)[order]
        boxes = _moved(anchors.reshape(-1, 4)[order], deltas, margin)
        boxes = np.maximum(np.minimum(boxes, size[[1, 0, 1, 0]] - margin), 0)
        kept = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + margin >= max(min_size, 1)).all(1))
        if nms_thresh > 0:
            most = post_nms_top_n if post_nms_top_n > 0 else None
            overlap = functools.partial(overlaps.of_detections, margin=margin)
            kept = np.array(survivors(boxes, kept, nms_thresh, eta, overlap)[:most], np.int64)
        rows = np.column_stack([boxes[kept], table[order[kept]]])
        found.append(rows if len(rows) else np.zeros((1, 5)))  # later ops expect a box at least
    rows = np.concatenate([np.zeros((0, 5)), *found])
    return rows[:, :4].copy(), rows[:, 4:].copy(), np.array([len(part) for part in found])


@public
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Move the best anchors, clip them to the image, and drop the small and the hidden.

    Return the boxes, their scores and each image's count. An image with none gets one of zeros.
    """
    operands = map(detach, (scores, bbox_deltas, img_size, anchors, variances))
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    boxes, chances, counts = proposed(*operands, *options)
    return boxes, chances, counts if return_rois_num else None


@public
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Share boxes among the levels of a feature pyramid by their size.

    Return each level's boxes, where each box went in their concatenation, and each level's counts.
    """
    label = "distribute_fpn_proposals"
    if not 0 < min_level < max_level < min_level + 99:
        raise AssertionError(
            f"{label}: needs 2 to 99 levels above 0, not {min_level} to {max_level}"
        )
    check_shape(f"{label}: fpn_rois", meta_of(fpn_rois, f"{label}: fpn_rois"), (None, 4))
    boxes, count = detach(fpn_rois), fpn_rois.meta.shape[0]
    low, high = halves(boxes)
    area = reduce_prod(high - low + int(pixel_offset), 1, False)
    scale = sqrt(where(reduce_any(high < low, 1, False), 0, area))
    level = clip(floor(log2(scale / refer_scale + 1e-6) + refer_level), min_level, max_level)
    groups = [masked_select(positions(count), level == n) for n in range(min_level, max_level + 1)]
    restore = reshape(as_type(argsort(concat(groups, 0)), dtypes.int32), (count, 1))
    counts = None
    if rois_num is not None:
        image, images = image_of_each(rois_num, boxes), positions(rois_num.meta.numel, 1)
        owned = [as_type(gather(image, group) == images, dtypes.int32) for group in groups]
        counts = [as_type(reduce_sum(table, 1, False), dtypes.int32) for table in owned]
    return [gather(boxes, group) for group in groups], restore, counts
