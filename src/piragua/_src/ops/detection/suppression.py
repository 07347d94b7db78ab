"""Non-maximum suppression. What it returns has no gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.ops.basic import meta_of
from piragua._src.ops.detection import overlaps
from piragua._src.ops.detection.boxes import check_shape
from piragua._src.ops.gather import gather, positions
from piragua._src.ops.search import masked_select
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import argsort, sort

__all__ = ["matrix_nms", "nms"]

_POLYGON_WIDTHS = (8, 16, 24, 32)


def _detections(bboxes: Meta, scores: Meta, width: int = 4) -> tuple[Meta, Meta, Meta]:
    if scores.rank != 3 or not may_match(bboxes.shape, (scores.shape[0], scores.shape[2], width)):
        shapes = f"{list(bboxes.shape)} and {list(scores.shape)}"
        raise ValueError(f"boxes must be [N, M, {width}] and scores [N, C, M], not {shapes}")
    count = sizes.unknown()
    rows = Meta((count, 2 + width), bboxes.dtype)
    return rows, Meta((count, 1), dtypes.int32), Meta(scores.shape[:1], dtypes.int32)


def _ranked(scores: Array, threshold: float, most: int) -> Array:
    (order,) = np.nonzero(scores > threshold)
    return order[np.argsort(-scores[order], kind="stable")][: _or_all(most)]


def _listed(bboxes: Array, found: Sequence[tuple[Any, ...]]) -> tuple[Any, Any, Any]:
    """Return the results of a kernel, given the image, label, box and score of each detection."""
    table = np.array(found, np.float64).reshape(-1, 4)
    images, labels, places = table[:, :3].astype(np.int64).T
    rows = np.column_stack([labels, table[:, 3], bboxes[images, places]])
    index = images * bboxes.shape[1] + places
    return rows, index[:, None], np.bincount(images, minlength=len(bboxes))


@op(name="pd_op.multiclass_nms3", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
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
    width = next((n for n in _POLYGON_WIDTHS if bboxes.shape[-1:] == (n,)), 4)
    return _detections(bboxes, scores, width)


def survivors(
    boxes: Array, order: Array, limit: float, eta: float, overlap: Callable[[Array, Array], Array]
) -> list[int]:
    """Return those of `order` that overlap every earlier survivor by at most `limit`."""
    kept, worst = [], np.zeros(len(order), boxes.dtype)
    while len(order):
        kept.append(order[0])
        worst = np.maximum(worst[1:], overlap(boxes[order[0]], boxes[order[1:]]))
        limit *= eta if eta < 1 and limit > 0.5 else 1
        order, worst = order[1:][worst <= limit], worst[worst <= limit]
    return kept


@multiclass_nms.reference
def _(bboxes: Array, scores: Array, *options: Any) -> tuple[Any, Any, Any]:
    score_threshold, nms_top_k, keep_top_k, limit, normalized, eta, background = options
    overlap: Callable[[Array, Array], Array] = overlaps.of_polygons
    if bboxes.shape[-1] == 4:
        overlap = functools.partial(overlaps.of_detections, margin=int(not normalized))
    found = []
    for image, (boxes, table) in enumerate(zip(bboxes, scores, strict=True)):
        chosen = []
        for label, row in enumerate(table):
            order = _ranked(row, score_threshold, 0 if label == background else nms_top_k)
            kept = survivors(boxes, order, limit, eta, overlap)
            chosen += [(image, label, box, row[box]) for box in kept]
        found += sorted(_best(chosen, keep_top_k), key=lambda item: item[1])
    return _listed(bboxes, found)


def _best(found: list[tuple[int, int, Any, Any]], count: int) -> list[tuple[int, int, Any, Any]]:
    return sorted(found, key=lambda item: -item[3])[: _or_all(count)]


def _or_all(count: int) -> int | None:
    return None if count < 0 else count


@op(name="pd_op.nms", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
def unsuppressed(x: Meta, threshold: float) -> Meta:
    """Return the places of the boxes that overlap no earlier kept one by more than `threshold`."""
    check_shape("boxes", x, (None, 4))
    return Meta((sizes.unknown(),), dtypes.int64)


@unsuppressed.reference
def _(x: Array, threshold: float) -> Array:
    return np.array(
        survivors(x, np.arange(len(x)), threshold, 1, overlaps.of_plain_boxes), np.int64
    )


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
    boxes = gather(boxes, order)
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


@op(name="pd_op.matrix_nms", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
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


def _decays(boxes: Array, sigma: float | None, margin: int) -> Array:
    decays, worst = np.ones(len(boxes), boxes.dtype), np.zeros(len(boxes), boxes.dtype)
    for rank in range(1, len(boxes)):
        overlap = overlaps.of_detections(boxes[rank], boxes[:rank], margin)
        hidden = worst[:rank]
        if sigma is None:
            factors = (1 - overlap) / (1 - hidden)
        else:
            factors = np.exp((hidden**2 - overlap**2) * sigma)
        decays[rank] = np.fmin.reduce(factors, initial=1)
        worst[rank] = np.fmax.reduce(overlap, initial=0)
    return decays


@decayed_detections.reference
def _(bboxes: Array, scores: Array, *options: Any) -> tuple[Any, Any, Any]:
    score_threshold, nms_top_k, keep_top_k, post_threshold = options[:4]
    use_gaussian, gaussian_sigma, background_label, normalized = options[4:]
    found, sigma = [], gaussian_sigma if use_gaussian else None
    for image, (boxes, table) in enumerate(zip(bboxes, scores, strict=True)):
        chosen = []
        for label, row in enumerate(table):
            order = _ranked(row, score_threshold, 0 if label == background_label else nms_top_k)
            lowered = row[order] * _decays(boxes[order], sigma, int(not normalized))
            pairs = zip(order, lowered, strict=True)
            chosen += [(image, label, box, score) for box, score in pairs if score > post_threshold]
        found += _best(chosen, keep_top_k)
    return _listed(bboxes, found)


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
    rows, index, counts = decayed_detections(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized
    )
    return rows, counts if return_rois_num else None, index if return_index else None
