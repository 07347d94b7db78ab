"""The two primitives of all suppression. Their results have sizes that the data do not decide."""

from __future__ import annotations

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tag, op
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.detection import overlaps
from piragua._src.ops.detection.boxes import check_shape

POLYGON_WIDTHS = (8, 16, 24, 32)
_LOOP_COST = 64  # the reference kernels take a step of Python for each box
_RANKS_AT_ONCE = 128


def _has_many_boxes(call: Workload) -> bool:
    return call.device is None and call.counts[0] * _LOOP_COST >= work.MIN_REVISITED


_MANY_BOXES = Payoff(_has_many_boxes, lambda call: [x.shape[-1] for x in call.operands[1:]])


@op(accepts=dtypes.NATIVE_FLOATS, tags=Tag.HOST_KERNEL, payoff=_MANY_BOXES)
def survivors(
    scores: Meta,
    boxes: Meta | None,
    floor: float,
    background: int,
    most_tried: int,
    most_kept: int,
    measure: str = "corners",
    limit: float = 1.0,
    eta: float = 1.0,
) -> Meta:
    """Return for each image and class the boxes that no better survivor hides, best first.

    `scores` is [images, classes, boxes], and those above `floor` are tried. A box hides those that
    it overlaps by more than `limit`, which each survivor multiplies by `eta` while it is above 0.5.
    Without `boxes` none is hidden. A negative count is no bound, and rows are filled up with -1.
    """
    check_shape("scores", scores, (None,) * 3)
    images, classes, count = scores.shape
    if measure not in overlaps.MEASURES:
        raise ValueError(f"measure must be one of {list(overlaps.MEASURES)}, not {measure!r:.40}")
    if boxes is not None:
        width = boxes.shape[-1:] if measure == "polygons" else (4,)
        check_shape("boxes", boxes, (images, count, *width))
        if measure == "polygons" and width[0] not in POLYGON_WIDTHS:
            raise ValueError(f"a polygon must have one of {POLYGON_WIDTHS} numbers")
    for most in (most_tried, most_kept):
        count = count if most < 0 else sizes.minimum(count, most)
    return Meta((images, classes, count), dtypes.int64)


@survivors.reference
def _(
    scores: Array,
    boxes: Array | None,
    floor: float,
    background: int,
    most_tried: int,
    most_kept: int,
    measure: str,
    limit: float,
    eta: float,
    *,
    out_meta: Meta,
) -> Array:
    result = np.full(as_ints(out_meta.shape), -1)
    for image, label in np.ndindex(scores.shape[:2]):
        row, kept = scores[image, label], result[image, label]
        (order,) = np.nonzero((row > floor) & (label != background))
        order = order[np.argsort(-row[order], kind="stable")]
        order = order if most_tried < 0 else order[:most_tried]
        if boxes is not None:
            order = _unhidden(boxes[image], order, len(kept), measure, limit, eta)
        kept[: len(order)] = order[: len(kept)]
    return result


def _unhidden(
    boxes: Array, order: Array, most: int, measure: str, limit: float, eta: float
) -> Array:
    kept: list[int] = []
    worst = np.full(len(order), -np.inf, boxes.dtype)
    while len(order) and len(kept) < most:
        kept.append(order[0])
        overlap = overlaps.MEASURES[measure](boxes[order[0]], boxes[order[1:]])
        worst = np.maximum(worst[1:], overlap)
        limit *= eta if eta < 1 and limit > 0.5 else 1
        order, worst = order[1:][worst <= limit], worst[worst <= limit]
    return np.array(kept, np.int64)


@op(accepts=dtypes.INTEGERS, tags=Tag.HOST_KERNEL, payoff=_MANY_BOXES)
def decays(order: Meta, boxes: Meta, measure: str, sigma: float | None) -> Meta:
    """Return the factor by which better boxes lower each score, in matrix suppression.

    `order` is as `survivors` gives it. From the first entry of a row that is no box, factors are 0.
    They fall linearly with the overlap, or else as a Gaussian with `sigma`.
    """
    check_shape("order", order, (None,) * 3)
    check_shape("boxes", boxes, (order.shape[0], None, 4))
    if measure not in ("corners", "pixels"):
        raise ValueError(f'measure must be "corners" or "pixels", not {measure!r:.40}')
    return Meta(order.shape, boxes.dtype)


@decays.reference
def _(order: Array, boxes: Array, measure: str, sigma: float | None) -> Array:
    result = np.zeros(order.shape, boxes.dtype)
    for image, label in np.ndindex(order.shape[:2]):
        row = order[image, label]
        ranked = boxes[image, row[np.logical_and.accumulate((row >= 0) & (row < boxes.shape[1]))]]
        worst = np.zeros(len(ranked), boxes.dtype)
        for first in range(0, len(ranked), _RANKS_AT_ONCE):
            ranks = np.arange(first, end := min(first + _RANKS_AT_ONCE, len(ranked)))
            overlap = overlaps.MEASURES[measure](ranked[ranks, None], ranked[:end])
            overlap[ranks[:, None] <= np.arange(end)] = np.nan  # only better boxes count
            worst[ranks], hidden = np.fmax.reduce(overlap, 1, initial=0), worst[:end]
            if sigma is None:
                factors = (1 - overlap) / (1 - hidden)
            else:
                factors = np.exp((hidden**2 - overlap**2) * sigma)
            result[image, label, ranks] = np.fmin.reduce(factors, 1, initial=1)
    return result
