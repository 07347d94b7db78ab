"""Choosing boxes as two-stage and older detectors do.

Paddle 1 tells which image a box belongs to by LoD, and later versions by a count for each image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import FORMS, reads
from piragua._src.formats.kinds import F32, I32, Bool
from piragua._src.formats.rows import attr, fixed, legacy, slot, slots
from piragua._src.formats.table.detection import counts_of
from piragua._src.ops.basic import as_type, detach, full, reshape
from piragua._src.ops.beams import sorted_by
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.detection import proposals, suppression
from piragua._src.ops.detection.boxes import image_of_each
from piragua._src.ops.exponential import exp
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.lod import with_lod
from piragua._src.ops.nn.cells import gates
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.rounding import floor
from piragua._src.ops.scans import running_sum
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis, strided_slice
from piragua._src.ops.sorting import leading_order, sorted_order


def _offsets(counts: Tensor) -> Tensor:
    return running_sum(concat([full((1,), 0, dtypes.int64), as_type(counts, dtypes.int64)]), 0)


def _as_sequences(rows: Tensor, counts: Tensor) -> Tensor:
    return with_lod(rows, [_offsets(counts)])


def _marking_none(rows: Tensor, counts: Tensor) -> Tensor:
    """Return rows as sequences. Where there are none, scripts expect one sequence of a lone -1.

    Sizes make the choice, since a branch that gives a LoD would need the interpreter.
    """
    (count, width), images = rows.meta.shape, counts.meta.shape[0]
    has_any = sizes.above_zero(count)
    marked = concat([rows, full((1, width), -1, rows.dtype)])
    ends = count + 1 - has_any, 1 + has_any * (width - 1)
    offsets = maximum(_offsets(counts), positions(images + 1) * (1 - has_any))
    offsets = slice_axis(offsets, 0, 0, 2 + has_any * (images - 1))
    return with_lod(strided_slice(marked, (0, 1), (0, 0), ends, (1, 1)), [offsets])


def _early_nms(marks_none: bool) -> Callable[..., Any]:
    suppress = FORMS["multiclass_nms3"].function

    @functools.wraps(suppress)
    def apply(*operands: Any, **attrs: Any) -> Any:
        rows, index, counts = suppress(*operands, **attrs)
        if marks_none:
            return _marking_none(rows, counts)
        return _as_sequences(rows, counts), _as_sequences(index, counts)

    return apply


def _early_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: I32,
    post_nms_top_n: I32,
    nms_thresh: F32,
    min_size: F32,
    eta: F32,
) -> Any:
    if min_size > 1:  # it is measured on the image before resizing, which matters only then
        raise NotImplementedError("no support for a min_size above 1 in generate_proposals")
    operands = map(detach, (scores, bbox_deltas, im_info, anchors, variances))
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, True
    rows, chances, counts = proposals.proposed(*operands, *options)
    return _as_sequences(rows, counts), _as_sequences(chances, counts), counts


def _retina_level(
    deltas: Tensor, scores: Tensor, anchors: Tensor, threshold: float, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the corners, scores and classes of the best detections at one level."""
    batch, count, classes = scores.meta.shape
    total, scores = count * classes, reshape(scores, (batch, count * classes))
    best = leading_order(scores, total if most < 0 else sizes.minimum(most, total), 1, True)
    starts = reshape(positions(batch), (batch, 1)) * count
    deltas = gather_slices(reshape(deltas, (batch * count, 4)), starts + best // classes)
    shift, growth = gates(deltas, 2)
    low, high = gates(gather_slices(reshape(anchors, (count, 4)), best // classes), 2)
    sides = high - low + 1
    centre, half = low + sides * (shift + 0.5), exp(growth) * sides / 2
    scores = take_along(scores, best, 1)
    corners = concat([centre - half, centre + half - 1], 2)
    return corners, where(scores > threshold, scores, -math.inf), best % classes


def _retina_detections(
    bboxes: list[Tensor],
    scores: list[Tensor],
    anchors: list[Tensor],
    im_info: Tensor,
    *,
    score_threshold: F32,
    nms_top_k: I32,
    keep_top_k: I32,
    nms_threshold: F32,
    nms_eta: F32,
) -> Tensor:
    """Return each image's detections, best first. Labels count from 1."""
    thresholds = [*[score_threshold] * (len(scores) - 1), 0]
    levels = zip(bboxes, scores, anchors, thresholds, strict=True)
    found = zip(*(_retina_level(*level, nms_top_k) for level in levels), strict=True)
    corners, chances, labels = (concat(list(parts), 1) for parts in found)
    height, width, scale = gates(unsqueeze(im_info, 1), 3)
    limits = floor(concat([width, height] * 2, 2) / scale + 0.5) - 1
    corners = maximum(minimum(corners / scale, limits), 0)
    is_own = unsqueeze(labels, 1) == positions(scores[0].meta.shape[2], 1)
    table = where(is_own, unsqueeze(chances, 1), -math.inf)
    options = -1, keep_top_k, nms_threshold, False, nms_eta, -1
    rows, _, counts = suppression.multiclass_nms(detach(corners), detach(table), 0.0, *options)
    order = sorted_order(reshape(slice_axis(rows, 1, 1, 2), (-1,)), 0, True)
    rows = gather_slices(rows, sorted_by(order, image_of_each(counts, rows)))
    return _as_sequences(rows + as_type(positions(6) == 0, rows.dtype), counts)


@reads("distribute_fpn_proposals", results=3)
def _distribute(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    *,
    min_level: I32,
    max_level: I32,
    refer_level: I32,
    refer_scale: I32,
    pixel_offset: Bool = True,
) -> Any:
    has_lod = rois_num is None and bool(fpn_rois.meta.lod)
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    rois_num = counts_of(fpn_rois, None) if has_lod else rois_num
    levels, restore, counts = proposals.distribute_fpn_proposals(fpn_rois, *options, rois_num)
    return list(map(_as_sequences, levels, counts or ())) if has_lod else levels, counts, restore


@reads("collect_fpn_proposals", results=2)
def _collect(
    multi_level_rois: list[Tensor],
    multi_level_scores: list[Tensor],
    multi_level_rois_num: list[Tensor] | None,
    *,
    post_nms_topn: I32,
) -> Any:
    """Return the best boxes of the whole batch, image by image."""
    counts = multi_level_rois_num or [counts_of(x, None) for x in multi_level_scores]
    images = concat(list(map(image_of_each, counts, multi_level_rois)))
    scores = reshape(concat(multi_level_scores), (-1,))
    best = leading_order(scores, sizes.minimum(post_nms_topn, scores.meta.numel), 0, True)
    images = gather_slices(images, best)
    rows = gather_slices(concat(multi_level_rois), gather_slices(best, sorted_order(images, 0)))
    is_own = images == positions(counts[0].meta.numel, 1)
    kept = as_type(reduce_sum(as_type(is_own, dtypes.int32), 1), dtypes.int32)
    return rows if multi_level_rois_num else _as_sequences(rows, kept), kept


_TOPS: dict[str, Any] = {
    "pre_nms_top_n": attr("pre_nms_topN"),
    "post_nms_top_n": attr("post_nms_topN"),
}
_BOXES: dict[str, Any] = {"bboxes": slot("BBoxes"), "rois_num": fixed(None)}
_PROPOSED = ["RpnRois", "RpnRoiProbs", "RpnRoisNum"]

legacy("multiclass_nms", _early_nms(True), **_BOXES)
legacy("multiclass_nms2", _early_nms(False), outputs=["Out", "Index"], **_BOXES)
legacy(
    "retinanet_detection_output",
    _retina_detections,
    bboxes=slots("BBoxes"),
    scores=slots("Scores"),
    anchors=slots("Anchors"),
)
legacy("generate_proposals", _early_proposals, outputs=_PROPOSED, **_TOPS)
legacy("generate_proposals_v2", "generate_proposals", outputs=_PROPOSED, **_TOPS)
legacy(
    "distribute_fpn_proposals", outputs=["MultiFpnRois[]", "MultiLevelRoIsNum[]", "RestoreIndex"]
)
legacy(
    "collect_fpn_proposals",
    multi_level_rois=slots("MultiLevelRois"),
    multi_level_scores=slots("MultiLevelScores"),
    multi_level_rois_num=slots("MultiLevelRoIsNum"),
    post_nms_topn=attr("post_nms_topN"),
    outputs=["FpnRois", "RoisNum"],
)
