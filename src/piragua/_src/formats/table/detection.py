"""Decoding, choosing and pooling boxes."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import OpDef, Tensor
from piragua._src.formats.forms import (
    F32,
    I32,
    Bool,
    F32s,
    I32s,
    Text,
    attr,
    legacy,
    reads,
    slot,
    writes,
    written,
)
from piragua._src.ops.basic import as_type
from piragua._src.ops.detection import proposals, regions, suppression, yolo
from piragua._src.ops.detection.boxes import box_coder, prior_box
from piragua._src.ops.detection.deformable import deform_conv2d
from piragua._src.ops.lod import lod_offsets
from piragua._src.ops.slicing import OPEN, slice_axis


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
    return suppression.multiclass_nms(
        bboxes, scores, *limits, normalized, nms_eta, background_label
    )


def _counts(boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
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
    return regions.aligned_regions(x, boxes, _counts(boxes, boxes_num), *options)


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
    return suppression.unsuppressed(x, threshold)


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
    return suppression.decayed_detections(bboxes, scores, *limits, *options)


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
    return regions.region_peaks(x, boxes, _counts(boxes, boxes_num), *options)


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
    return proposals.proposed(scores, bbox_deltas, im_shape, anchors, variances, *options)


@reads("psroi_pool")
def _psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    output_channels: I32 = 1,  # follows from the shape of x
    spatial_scale: F32 = 1,
) -> Tensor:
    grid = pooled_height, pooled_width
    return regions.psroi_pool(x, boxes, _counts(boxes, boxes_num), grid, spatial_scale)


@reads("deformable_conv")
def _deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    *,
    strides: I32s,
    paddings: I32s,
    dilations: I32s,
    deformable_groups: I32 = 1,
    groups: I32 = 1,
    im2col_step: I32 = 64,  # only a hint of how many images to take at once
) -> Tensor:
    options = strides, paddings, dilations, deformable_groups, groups
    return deform_conv2d(x, offset, filter, None, *options, mask)


@reads("prior_box", results=2)
def _prior_box(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: F32s,
    max_sizes: F32s = (),
    aspect_ratios: F32s = (),
    variances: F32s,
    flip: Bool = True,
    clip: Bool = True,
    step_w: F32 = 0,
    step_h: F32 = 0,
    offset: F32 = 0.5,
    min_max_aspect_ratios_order: Bool = False,
) -> Any:
    shapes = min_sizes, max_sizes, aspect_ratios
    options = variances, flip, clip, (step_w, step_h), offset, min_max_aspect_ratios_order
    return prior_box(input, image, *shapes, *options)


@reads("box_coder")
def _box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    *,
    code_type: Text = "encode_center_size",
    box_normalized: Bool = True,
    axis: I32 = 0,
    variance: F32s = (),
) -> Tensor:
    spread = (variance or None) if prior_box_var is None else prior_box_var
    return box_coder(prior_box, spread, target_box, code_type, box_normalized, axis)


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
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    given = _counts(fpn_rois, rois_num)
    levels, restore, counts = proposals.distribute_fpn_proposals(fpn_rois, *options, given)
    return levels, counts, restore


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
legacy("nms", x=slot("Boxes"), threshold=attr("iou_threshold"), outputs=["KeepBoxesIdxs"])
legacy("deformable_conv", x=slot("Input"), outputs=["Output"])
legacy("deformable_conv_v1", "deformable_conv", x=slot("Input"), outputs=["Output"])
legacy("prior_box", outputs=["Boxes", "Variances"])
legacy("box_coder", outputs=["OutputBox"])
legacy(
    "distribute_fpn_proposals", outputs=["MultiFpnRois[]", "MultiLevelRoIsNum[]", "RestoreIndex"]
)
legacy(
    "generate_proposals_v2",
    "generate_proposals",
    pre_nms_top_n=attr("pre_nms_topN"),
    post_nms_top_n=attr("post_nms_topN"),
    outputs=["RpnRois", "RpnRoiProbs", "RpnRoisNum"],
)
legacy(
    "yolov3_loss",
    "yolo_loss",
    gt_box=slot("GTBox"),
    gt_label=slot("GTLabel"),
    gt_score=slot("GTScore"),
    outputs=["Loss", "ObjectnessMask", "GTMatchMask"],
)
