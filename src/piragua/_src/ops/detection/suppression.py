"""Non-maximum suppression. What it returns has no gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Tensor, op, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, expand, full, meta_of, reshape
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.detection.boxes import check_shape
from piragua._src.ops.detection.greedy import POLYGON_WIDTHS, decays, survivors
from piragua._src.ops.gather import gather, gather_slices, positions, take_along
from piragua._src.ops.joining import stack
from piragua._src.ops.reduction import reduce_any, reduce_sum
from piragua._src.ops.search import masked_select
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import argsort, leading_order, sort, sorted_order

__all__ = ["matrix_nms", "nms"]

MIN_FUSED_NUMBERS = 1 << 7  # of the boxes or scores, for a function that is dozens of ops


def _detections(bboxes: Meta, scores: Meta, width: int = 4) -> tuple[Meta, Meta, Meta]:
    if scores.rank != 3 or not may_match(bboxes.shape, (scores.shape[0], scores.shape[2], width)):
        shapes = f"{list(bboxes.shape)} and {list(scores.shape)}"
        raise ValueError(f"boxes must be [N, M, {width}] and scores [N, C, M], not {shapes}")
    count = sizes.unknown()
    rows = Meta((count, 2 + width), bboxes.dtype)
    return rows, Meta((count, 1), dtypes.int32), Meta(scores.shape[:1], dtypes.int32)


def widened(x: Tensor) -> Tensor:
    """Return `x` off the tape, in a dtype that the primitives of suppression take."""
    return as_type(detach(x), dtypes.widened(x.dtype))


def _best(scores: Tensor, most: int) -> Tensor:
    """Return the places of each image's highest scores, best first."""
    if most < 0:
        return sorted_order(scores, 1, True)
    return leading_order(scores, sizes.minimum(most, scores.meta.shape[1]), 1, True)


def _trimmed(order: Tensor) -> Tensor:
    """Return survivors without the columns that no class fills. Often those are nearly all."""
    is_used = reduce_any(order >= 0, (0, 1))
    count = as_size(maximum(reduce_sum(as_type(is_used, dtypes.int64), 0), 1))
    return slice_axis(order, 2, 0, count)


def _by_image(x: Tensor) -> Tensor:
    return reshape(x, (x.meta.shape[0], sizes.product(x.meta.shape[1:])))


def _listed(bboxes: Tensor, order: Tensor, scores: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """Return the results of an op, given the box and the score of each class's survivors.

    `places` picks among those of each image. A score of minus infinity marks where there is none.
    """
    (batch, count, width), (classes, depth) = bboxes.meta.shape, order.meta.shape[1:]
    is_found = take_along(scores, places, 1) > -math.inf
    counts = reduce_sum(as_type(is_found, dtypes.int32), 1)
    chosen = masked_select(places + positions(batch, 1) * (classes * depth), is_found)
    group = chosen // sizes.maximum(depth, 1)
    image, label = group // sizes.maximum(classes, 1), group % sizes.maximum(classes, 1)
    box, score = (gather_slices(reshape(x, (x.meta.numel,)), chosen) for x in (order, scores))
    index = image * count + box
    head = stack([as_type(label, bboxes.dtype), as_type(score, bboxes.dtype)], 1)
    corners = gather_slices(reshape(detach(bboxes), (batch * count, width)), index)
    index = reshape(as_type(index, dtypes.int32), (index.meta.numel, 1))
    return concat([head, corners], 1), index, as_type(counts, dtypes.int32)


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

    A box may also be a polygon of 4, 8, 12 or 16 corners.
    Return rows of label, score and corners; the flat index of each box; and each image's count.
    """
    width = next((n for n in POLYGON_WIDTHS if bboxes.shape[-1:] == (n,)), 4)
    return _detections(bboxes, scores, width)


@multiclass_nms.decomposition
def _(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Tensor, ...]:
    """No class can give an image more than `keep_top_k` boxes, so each stops there."""
    measure = "corners" if normalized else "pixels"
    measure = "polygons" if bboxes.meta.shape[-1] in POLYGON_WIDTHS else measure
    scores, limits = widened(scores), (score_threshold, background_label, nms_top_k, keep_top_k)
    order = survivors(scores, widened(bboxes), *limits, measure, nms_threshold, nms_eta)
    order = _trimmed(order) if keep_top_k < 0 else order
    kept = _by_image(where(order < 0, -math.inf, take_along(scores, maximum(order, 0), 2)))
    if keep_top_k < 0:
        places = expand(positions(kept.meta.shape[1]), kept.meta.shape)
    else:
        places = sort(_best(kept, keep_top_k), 1)  # class by class again
    return _listed(bboxes, order, kept, places)


@op(name="pd_op.nms", accepts=dtypes.FLOATS)
def unsuppressed(x: Meta, threshold: float) -> Meta:
    """Return the places of the boxes that overlap no earlier kept one by more than `threshold`."""
    check_shape("boxes", x, (None, 4))
    return Meta((sizes.unknown(),), dtypes.int64)


@unsuppressed.decomposition
def _(x: Tensor, threshold: float) -> Tensor:
    count = x.meta.shape[0]
    scores, boxes = full((1, 1, count), 1, dtypes.float32), reshape(widened(x), (1, count, 4))
    order = survivors(scores, boxes, 0.0, -1, -1, -1, "plain", threshold)
    return masked_select(order, order >= 0)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """Return the places of the boxes that no better box of their category hides, best first.

    Without `scores`, earlier boxes are better. Boxes outside `categories` are dropped.
    """
    check_shape("nms: boxes", meta_of(boxes, "nms: boxes"), (None, 4))
    count = boxes.meta.shape[0]
    for name, given in (("nms: scores", scores), ("nms: category_idxs", category_idxs)):
        if given is not None:
            check_shape(name, meta_of(given, name), (count,))
    order = positions(count) if scores is None else argsort(scores, 0, True, True)
    boxes = gather(detach(boxes), order)
    if category_idxs is None:
        kept = unsuppressed(boxes, iou_threshold)
    elif categories is None:
        raise AssertionError("nms: category_idxs needs categories, the list of those that occur")
    else:
        labels, ranks = gather(category_idxs, order), positions(count)
        groups = [
            masked_select(ranks, labels == label) for label in sorted({*map(int, categories)})
        ]
        found = [gather(at, unsuppressed(gather(boxes, at), iou_threshold)) for at in groups]
        kept = sort(concat([positions(0), *found], 0))
    return gather(order, kept if top_k is None else slice_axis(kept, 0, 0, top_k))


@op(name="pd_op.matrix_nms", accepts=dtypes.FLOATS)
def decayed_detections(
    bboxes: Meta,
    scores: Meta,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Meta, Meta, Meta]:
    """Return what `multiclass_nms` does, but let an overlap lower a score and hide no box."""
    return _detections(bboxes, scores)


@decayed_detections.decomposition
@fused(least=MIN_FUSED_NUMBERS)
def _decayed_detections(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor, ...]:
    scores, sigma = widened(scores), gaussian_sigma if use_gaussian else None
    order = _trimmed(survivors(scores, None, score_threshold, background_label, nms_top_k, -1))
    factors = decays(order, widened(bboxes), "corners" if normalized else "pixels", sigma)
    lowered = take_along(scores, maximum(order, 0), 2) * as_type(factors, scores.dtype)
    kept = _by_image(where((order >= 0) & (lowered > post_threshold), lowered, -math.inf))
    return _listed(bboxes, order, kept, _best(kept, keep_top_k))


@public
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower the score of each box by its overlap with better ones, and keep the best.

    Return rows of label, score and corners; each image's count; and the flat index of each box.
    """
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold
    options = use_gaussian, gaussian_sigma, background_label, normalized
    rows, index, counts = decayed_detections(detach(bboxes), detach(scores), *limits, *options)
    return rows, counts if return_rois_num else None, index if return_index else None
