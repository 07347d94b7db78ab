"""Decoding, choosing and pooling boxes."""

from __future__ import annotations

import itertools
import math
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import OpDef, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.forms import reads, writes, written
from piragua._src.formats.kinds import F32, I32, Bool, Hint, I32s
from piragua._src.formats.rows import attr, legacy, slot
from piragua._src.ops.basic import as_type, detach, full, reshape
from piragua._src.ops.beams import best_of_groups, sorted_by
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.detection import proposals, regions, sensitive, suppression, yolo
from piragua._src.ops.detection.deformable import deform_conv2d
from piragua._src.ops.gather import gather_slices, positions
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.lod import lod_offsets
from piragua._src.ops.ragged import Spans
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.rounding import floor
from piragua._src.ops.shapes import unsqueeze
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
    def suppress(boxes: Tensor, table: Tensor, most: int, background: int) -> Any:
        limits = score_threshold, nms_top_k, most, nms_threshold
        options = normalized, nms_eta, background
        return suppression.multiclass_nms(detach(boxes), detach(table), *limits, *options)

    if scores.ndim != 2:
        return suppress(bboxes, scores, keep_top_k, background_label)
    spans = Spans.with_lengths(as_type(counts_of(bboxes, rois_num), dtypes.int64))
    return _nms_by_class(suppress, bboxes, scores, spans, keep_top_k, background_label)


def _nms_by_class(
    suppress: Any, bboxes: Tensor, scores: Tensor, spans: Spans, most: int, background: int
) -> Any:
    """A region has a box and a score for every class, so each class counts as an image."""
    count, classes = scores.meta.shape
    steps, labels = positions(as_size(amax(spans.lengths, None))), positions(classes, 1)
    starts, lengths = (reshape(x, (spans.count, 1, 1)) for x in (spans.starts, spans.lengths))
    is_real = (steps < lengths) & (labels != background)
    places = where(is_real, (starts + steps) * classes + labels, 0)
    bboxes, scores = reshape(bboxes, (count * classes, 4)), reshape(scores, (count * classes,))
    groups, width = spans.count * classes, steps.meta.numel
    table = reshape(where(is_real, gather_slices(scores, places), -math.inf), (groups, 1, width))
    _, found, _ = suppress(gather_slices(bboxes, reshape(places, (groups, width))), table, -1, -1)
    found = as_type(reshape(found, (-1,)), dtypes.int64)
    kept, images = positions(found.meta.numel), found // (classes * width)
    if most >= 0:
        kept = best_of_groups(kept, gather_slices(reshape(table, (-1,)), found), images, most)
    chosen = gather_slices(reshape(places, (-1,)), gather_slices(found, sorted_by(kept, found)))
    head = stack([as_type(chosen % classes, scores.dtype), gather_slices(scores, chosen)], 1)
    is_own = gather_slices(images, kept) == positions(spans.count, 1)
    counts = as_type(reduce_sum(as_type(is_own, dtypes.int32), 1), dtypes.int32)
    index = as_type(unsqueeze(chosen, 1), dtypes.int32)
    return concat([head, gather_slices(bboxes, chosen)], 1), index, counts


def counts_of(boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    """Return the number of boxes of each image: as given, or else as the LoD has it."""
    if boxes_num is not None:
        return boxes_num
    offsets = lod_offsets(boxes)
    return slice_axis(offsets, 0, 1, OPEN) - slice_axis(offsets, 0, 0, -1)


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
    options = pooled_height, pooled_width, spatial_scale, sampling_ratio, aligned
    return regions.aligned_regions(x, boxes, counts_of(boxes, boxes_num), *options)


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
    first = anchors, class_num, conf_thresh, downsample_ratio, clip_bbox
    return yolo.yolo_box(x, img_size, *first, None, scale_x_y, iou_aware, iou_aware_factor)


@reads("nms")
def _plain_nms(x: Tensor, *, threshold: F32 = 1) -> Tensor:
    return suppression.unsuppressed(detach(x), threshold)


@reads("matrix_nms", results=3)
def _matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: F32,
    nms_top_k: I32,
    keep_top_k: I32,
    post_threshold: F32 = 0,
    use_gaussian: Bool = False,
    gaussian_sigma: F32 = 2,
    background_label: I32 = 0,
    normalized: Bool = True,
) -> Any:
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold
    options = use_gaussian, gaussian_sigma, background_label, normalized
    return suppression.decayed_detections(detach(bboxes), detach(scores), *limits, *options)


@reads("roi_pool", results=2)
def _roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    spatial_scale: F32 = 1,
) -> Any:
    options = pooled_height, pooled_width, spatial_scale
    return regions.region_peaks(x, boxes, counts_of(boxes, boxes_num), *options)


@reads("generate_proposals", results=3)
def _generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: I32,
    post_nms_top_n: I32,
    nms_thresh: F32,
    min_size: F32,
    eta: F32,
    pixel_offset: Bool = True,
) -> Any:
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    operands = map(detach, (scores, bbox_deltas, im_shape, anchors, variances))
    return proposals.proposed(*operands, *options)


@reads("psroi_pool")
def _psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    output_channels: Hint[I32] = 1,  # follows from the shape of x
    spatial_scale: F32 = 1,
) -> Tensor:
    grid = pooled_height, pooled_width
    return sensitive.psroi_pool(x, boxes, counts_of(boxes, boxes_num), grid, spatial_scale)


def _deformable_pool(
    input: Tensor,
    rois: Tensor,
    trans: Tensor,
    *,
    no_trans: Bool,
    spatial_scale: F32,
    output_dim: I32,
    group_size: I32s,
    pooled_height: I32,
    pooled_width: I32,
    part_size: I32s,
    sample_per_part: I32,
    trans_std: F32,
) -> Tensor:
    """Average samples of shifted bins. The axes are region, channel, bin (2) and sample (2)."""
    count, bins = rois.meta.shape[0], (pooled_height, pooled_width)
    corners = unbind(reshape(floor(rois + 0.5), (count, 4, 1, 1, 1, 1, 1)), 1)
    channel, steps = positions(output_dim, 4), [positions(bins[n], 3 - n) for n in (0, 1)]
    classes = 1 if no_trans else trans.meta.shape[1] // 2
    field = (positions(count, 5) * classes + channel // (output_dim // classes)) * 2
    row, column = (steps[n] * part_size[n] // bins[n] for n in (0, 1))
    is_inside: Any = True
    neighbours = []
    for n, length in enumerate(input.meta.shape[2:]):
        start = corners[1 - n] * spatial_scale - 0.5
        side = maximum((corners[3 - n] + 1) * spatial_scale - 0.5 - start, 0.1)
        if not no_trans:
            index = ((field + 1 - n) * part_size[0] + row) * part_size[1] + column
            start = start + gather_slices(reshape(trans, (-1,)), index) * trans_std * side
        sample = steps[n] * sample_per_part + positions(sample_per_part, 1 - n)
        place = start + as_type(sample, input.dtype) * side / (bins[n] * sample_per_part)
        last = full((), length - 1, input.dtype)
        is_inside = (place >= -0.5) & (place <= last + 0.5) & is_inside
        place = minimum(maximum(place, 0), last)
        low = floor(place)
        neighbours.append([(low, 1 - (place - low)), (minimum(low + 1, last), place - low)])
        channel = channel * group_size[n] + steps[n] * group_size[n] // bins[n]
    image = reshape(Spans.of(rois).owners, (count, 1, 1, 1, 1, 1))
    _, channels, height, width = input.meta.shape
    weight, total = as_type(is_inside, input.dtype), full((), 0, input.dtype)
    for (y, y_share), (x, x_share) in itertools.product(*neighbours):
        index = (image * channels + channel) * height + as_type(y, dtypes.int64)
        values = gather_slices(reshape(input, (-1,)), index * width + as_type(x, dtypes.int64))
        total = total + values * y_share * x_share
    return reduce_sum(total * weight, (4, 5)) / maximum(reduce_sum(weight, (4, 5)), 1)


@reads("deformable_conv")
def _deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    *,
    strides: I32s = (1, 1),
    paddings: I32s = (0, 0),
    dilations: I32s = (1, 1),
    deformable_groups: I32 = 1,
    groups: I32 = 1,
    im2col_step: Hint[I32] = 64,  # only a hint of how many images to take at once
) -> Tensor:
    options = strides, paddings, dilations, deformable_groups, groups
    return deform_conv2d(x, offset, filter, None, *options, mask)


@reads("yolo_loss", results=3)
def _yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None,
    *,
    anchors: I32s,
    anchor_mask: I32s,
    class_num: I32,
    ignore_thresh: F32 = 0.7,
    downsample_ratio: I32 = 32,
    use_label_smooth: Bool = True,
    scale_x_y: F32 = 1,
) -> Tensor:
    head = anchors, anchor_mask, class_num, ignore_thresh, downsample_ratio
    return yolo.yolo_loss(x, gt_box, gt_label, *head, gt_score, use_label_smooth, None, scale_x_y)


def _write_unchanged(definition: OpDef[Any]) -> None:
    """Write an op that has the parameters of its namesake in files, which count boxes in int32."""

    @writes(definition)
    def _(*args: Any) -> Any:
        count = len(definition.operand_names)
        pairs = zip(definition.operand_names, args, strict=False)
        operands = [as_type(x, dtypes.int32) if name == "boxes_num" else x for name, x in pairs]
        named = zip(definition.attribute_names, args[count:], strict=True)
        return written(definition.label, *operands, **dict(named))


_write_unchanged(suppression.multiclass_nms)
_write_unchanged(suppression.unsuppressed)
_write_unchanged(suppression.decayed_detections)
_write_unchanged(regions.aligned_regions)
_write_unchanged(regions.region_peaks)
_write_unchanged(proposals.proposed)


legacy("multiclass_nms3", bboxes=slot("BBoxes"), outputs=["Out", "Index", "NmsRoisNum"])
legacy("roi_align", boxes=slot("ROIs"), boxes_num=slot("RoisNum"))
legacy("yolo_box", outputs=["Boxes", "Scores"])
legacy("matrix_nms", bboxes=slot("BBoxes"), outputs=["Out", "Index", "RoisNum"])
legacy("roi_pool", boxes=slot("ROIs"), boxes_num=slot("RoisNum"), outputs=["Out", "Argmax"])
legacy("psroi_pool", boxes=slot("ROIs"), boxes_num=slot("RoisNum"))
legacy("deformable_psroi_pooling", _deformable_pool, rois=slot("ROIs"), outputs=["Output"])
legacy("nms", x=slot("Boxes"), threshold=attr("iou_threshold"), outputs=["KeepBoxesIdxs"])
legacy("deformable_conv", x=slot("Input"), outputs=["Output"])
legacy("deformable_conv_v1", "deformable_conv", x=slot("Input"), outputs=["Output"])
legacy(
    "yolov3_loss",
    "yolo_loss",
    gt_box=slot("GTBox"),
    gt_label=slot("GTLabel"),
    gt_score=slot("GTScore"),
    outputs=["Loss", "ObjectnessMask", "GTMatchMask"],
)
