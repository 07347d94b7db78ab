"""The boxes that the first stage of a detector proposes to the second."""

from __future__ import annotations

import itertools
import math

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, op, public
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape, transpose
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.detection.boxes import check_shape, halves, image_of_each
from piragua._src.ops.detection.greedy import survivors
from piragua._src.ops.detection.suppression import MIN_FUSED_NUMBERS, widened
from piragua._src.ops.exponential import exp, log2, sqrt
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.joining import unbind
from piragua._src.ops.reduction import reduce_all, reduce_sum
from piragua._src.ops.rounding import floor
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import masked_select
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import argsort, leading_order

__all__ = ["distribute_fpn_proposals", "generate_proposals"]

_MAX_GROWTH = math.log(1000 / 16)  # trained models expect an anchor to grow no further


@op(name="pd_op.generate_proposals", accepts=dtypes.FLOATS)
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


def _moved(anchors: Tensor, deltas: Tensor, im_shape: Tensor, margin: int) -> list[Tensor]:
    """Return the first and the last corner of each image's boxes, within that image."""
    (low, high), (shift, growth) = halves(anchors), halves(deltas)
    sides = high - low + margin
    centre, half = low + sides / 2 + shift * sides, exp(minimum(growth, _MAX_GROWTH)) * sides / 2
    extent = concat([slice_axis(im_shape, 1, 1, 2), slice_axis(im_shape, 1, 0, 1)], 1)
    extent = reshape(as_type(extent, deltas.dtype), (deltas.meta.shape[0], 1, 2)) - margin
    return [maximum(minimum(x, extent), 0) for x in (centre - half, centre + half - margin)]


@proposed.decomposition
def _(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Tensor, ...]:
    batch, total = scores.meta.shape[0], sizes.product(scores.meta.shape[1:])
    table = reshape(transpose(widened(scores), (0, 2, 3, 1)), (batch, total))
    count = sizes.minimum(pre_nms_top_n, total) if pre_nms_top_n > 0 else total
    best, images = leading_order(table, count, 1, True), positions(batch, 1)

    def rows_of(x: Tensor, index: Tensor) -> Tensor:
        rows = gather_slices(reshape(detach(x), (x.meta.numel // 4, 4)), index)
        return as_type(rows, table.dtype)

    deltas = rows_of(transpose(bbox_deltas, (0, 2, 3, 1)), images * total + best)
    deltas, margin = deltas * rows_of(variances, best), int(pixel_offset)
    low, high = _moved(rows_of(anchors, best), deltas, detach(im_shape), margin)
    boxes, is_large = concat([low, high], 2), reduce_all(high - low + margin >= max(min_size, 1), 2)
    flags = reshape(as_type(is_large, table.dtype), (batch, 1, count))  # ties keep their order
    if nms_thresh > 0:
        most, measure = post_nms_top_n or -1, "pixels" if pixel_offset else "corners"
        order = survivors(flags, boxes, 0.0, -1, -1, most, measure, nms_thresh, eta)
    else:
        order = survivors(flags, None, 0.0, -1, -1, -1)
    depth = order.meta.shape[2]
    order = reshape(order, (batch, depth))
    is_listed = (order >= 0) | (positions(depth) == 0)  # later ops expect a box at least
    index = masked_select(where(order < 0, 0, images * count + order + 1), is_listed)

    def listed(x: Tensor, width: int) -> Tensor:
        rows = [full((1, width), 0, x.dtype), reshape(x, (batch * count, width))]
        return as_type(gather_slices(concat(rows), index), scores.dtype)

    counts = as_type(reduce_sum(as_type(is_listed, dtypes.int32), 1), dtypes.int32)
    return listed(boxes, 4), listed(take_along(table, best, 1), 1), counts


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
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    boxes, restore, ends, counts = _by_level(detach(fpn_rois), rois_num, *options)
    edges = itertools.pairwise((0, *as_sizes(ends)))
    levels = [slice_axis(boxes, 0, start, end) for start, end in edges]
    return levels, restore, None if rois_num is None else unbind(counts, 0)


@fused(least=MIN_FUSED_NUMBERS)
def _by_level(
    boxes: Tensor,
    boxes_num: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the boxes in order, where each went, each level's end, and its counts by image."""
    count, margin = boxes.meta.shape[0], int(pixel_offset)
    left, top, right, bottom = unbind(reshape(boxes, (count, 4)), 1)
    area = (right - left + margin) * (bottom - top + margin)
    scale = sqrt(where((right < left) | (bottom < top), 0, area))
    level = floor(log2(scale / refer_scale + 1e-6) + refer_level)
    level = where(level > min_level, minimum(level, max_level), min_level) - min_level
    is_own = as_type(level, dtypes.int64) == positions(max_level - min_level + 1, 1)
    order = argsort(level)
    restore = reshape(as_type(argsort(order), dtypes.int32), (count, 1))
    table = unsqueeze(is_own, 1)
    if boxes_num is not None:
        table = table & (image_of_each(boxes_num, boxes) == positions(boxes_num.meta.numel, 1))
    counts = reduce_sum(as_type(table, dtypes.int32), 2)
    return gather_slices(boxes, order), restore, running_sum(reduce_sum(counts, 1), 0), counts
