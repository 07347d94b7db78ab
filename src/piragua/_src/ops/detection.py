"""The ops with which saved detection models end. The two primitives here have no gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Array, op


@op(name="pd_op.multiclass_nms3", accepts=dtypes.FLOATS)
def multiclass_nms(
    bboxes: Meta,
    scores: Meta,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Meta, Meta, Meta]:
    """Keep, for each image and class, the best boxes that overlap no better one by much.

    Return rows of label, score and corners; the flat index of each box; and each image's count.
    """
    if scores.rank != 3 or not may_match(bboxes.shape, (scores.shape[0], scores.shape[2], 4)):
        shapes = f"{list(bboxes.shape)} and {list(scores.shape)}"
        raise ValueError(f"boxes must be [N, M, 4] and scores [N, C, M], not {shapes}")
    count = sizes.unknown()
    rows = Meta((count, 6), bboxes.dtype)
    return rows, Meta((count, 1), dtypes.int32), Meta(scores.shape[:1], dtypes.int32)


def _overlaps(box: Array, others: Array, margin: int) -> Array:
    def area(corners: Array) -> Array:
        sides = corners[..., 2:] - corners[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + margin).prod(-1))

    common = area(np.hstack([np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])]))
    return np.where(common == 0, 0, common / (area(box) + area(others) - common))


def _survivors(boxes: Array, order: Array, limit: float, eta: float, margin: int) -> list[int]:
    kept, worst = [], np.zeros(len(order), boxes.dtype)
    while len(order):
        kept.append(order[0])
        worst = np.maximum(worst[1:], _overlaps(boxes[order[0]], boxes[order[1:]], margin))
        limit *= eta if eta < 1 and limit > 0.5 else 1
        order, worst = order[1:][worst <= limit], worst[worst <= limit]
    return kept


@multiclass_nms.reference
def _(
    bboxes: Array,
    scores: Array,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Any, Any, Any]:
    found = []
    for image, (boxes, table) in enumerate(zip(bboxes, scores, strict=True)):
        chosen = []
        for label, row in enumerate(table):
            (order,) = np.nonzero((row > score_threshold) & (label != background_label))
            order = order[np.argsort(-row[order], kind="stable")][: _or_all(nms_top_k)]
            kept = _survivors(boxes, order, nms_threshold, nms_eta, int(not normalized))
            chosen += [(image, label, box) for box in kept]
        found += sorted(sorted(chosen, key=lambda at: -scores[at])[: _or_all(keep_top_k)], key=lambda at: at[1])
    images, labels, places = np.array(found, np.int64).reshape(-1, 3).T
    rows = np.column_stack([labels, scores[images, labels, places], bboxes[images, places]])
    index = images * bboxes.shape[1] + places
    return rows, index[:, None], np.bincount(images, minlength=len(bboxes))


def _or_all(count: int) -> int | None:
    return None if count < 0 else count


@op(name="pd_op.roi_align", accepts=dtypes.FLOATS)
def aligned_regions(
    x: Meta,
    boxes: Meta,
    boxes_num: Meta,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Meta:
    """Return each box of the images `x` as a grid of cells, each a mean of bilinear samples."""
    if x.rank != 4 or boxes.rank != 2 or not sizes.may_equal(boxes.shape[1], 4):
        shapes = f"{list(x.shape)} and {list(boxes.shape)}"
        raise ValueError(f"x must be [N, C, H, W] and boxes [M, 4], not {shapes}")
    if min(pooled_height, pooled_width) < 1:
        raise ValueError(f"the grid cannot be {pooled_height} by {pooled_width}")
    return Meta((boxes.shape[0], x.shape[1], pooled_height, pooled_width), x.dtype)


_MOST_SAMPLES = 1 << 16  # in a cell, along one axis


def _cell_weights(start: Any, extent: Any, cells: int, samples: int, length: int) -> Array:
    """Return the share that each position of an axis has in each cell."""
    if not abs(extent) < _MOST_SAMPLES * cells or samples > _MOST_SAMPLES:
        raise ValueError(f"roi_align: cannot sample a box with a side of {extent}")
    samples = samples if samples > 0 else max(math.ceil(extent / cells), 0)
    cell = np.repeat(np.arange(cells), samples)
    at = start + (np.arange(cells * samples) + 0.5) * (extent / cells / max(samples, 1))
    share, at = ((at >= -1) & (at <= length)) / max(samples, 1), np.clip(at, 0, length - 1)
    low, weights = at.astype(np.int64), np.zeros((cells, length))
    np.add.at(weights, (cell, low), share * (1 - (at - low)))
    np.add.at(weights, (cell, np.minimum(low + 1, length - 1)), share * (at - low))
    return weights


@aligned_regions.reference
def _(
    x: Array,
    boxes: Array,
    boxes_num: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Array:
    if boxes_num.size != len(x) or boxes_num.sum() != len(boxes):
        raise ValueError(f"roi_align: boxes_num must share {len(boxes)} boxes among {len(x)} images")
    result = np.zeros((len(boxes), x.shape[1], pooled_height, pooled_width), x.dtype)
    images = np.repeat(np.arange(len(x)), boxes_num.ravel())
    for cells, image, box in zip(result, images, boxes * spatial_scale - 0.5 * aligned, strict=True):
        width, height = box[2:] - box[:2] if aligned else np.maximum(box[2:] - box[:2], 1)
        down = _cell_weights(box[1], height, pooled_height, sampling_ratio, x.shape[2])
        across = _cell_weights(box[0], width, pooled_width, sampling_ratio, x.shape[3])
        rows, columns = np.flatnonzero(down.any(0)), np.flatnonzero(across.any(0))
        cells[...] = down[:, rows] @ x[image][:, rows[:, None], columns] @ across[:, columns].T
    return result
