"""Suppression of boxes, regions, and deformable convolution."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.control import loop
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import Learned, MaybeLearned, Setting, choice, scalar
from piragua._src.formats.onnx.readers.windows import Ints, axes_of, kernel_of
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import gather, search
from piragua._src.ops.basic import as_type, full
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.creation import iota
from piragua._src.ops.detection.deformable import deform_conv2d
from piragua._src.ops.detection.greedy import survivors
from piragua._src.ops.detection.regions import aligned_regions
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import stack
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.reduction import reduce_any, reduce_prod, reduce_sum
from piragua._src.ops.slicing import concat
from piragua._src.ops.sorting import sorted_order

reads = ONNX.reads


@reads("NonMaxSuppression")
def _(
    boxes: Tensor,
    scores: Tensor,
    most: Setting,
    overlap: Setting,
    lowest: Setting,
    *,
    center_point_box: int,
) -> Tensor:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    boxes = concat([minimum(first, second), maximum(first, second)], -1)
    most, overlap = (0 if x is None else scalar(x) for x in (most, overlap))
    if lowest is not None:
        scores = where(scores > scalar(lowest), scores, -math.inf)
    if isinstance(overlap, Tensor):
        kept = _survivors_by_loop(scores, boxes, overlap)
    else:
        bound = min(max(most, 0), 2**31 - 1) if isinstance(most, int) else -1
        kept = survivors(scores, boxes, -math.inf, -1, -1, bound, "plain", float(overlap))
    places = search.nonzero_rows((kept >= 0) & (iota(kept.meta.shape[2]) < most))
    image, kind, _ = gather.columns(places)
    return stack([image, kind, gather.gather_nd(kept, places)], 1)


def _survivors_by_loop(scores: Tensor, boxes: Tensor, limit: Tensor) -> Tensor:
    """Do what `survivors` does, for a limit that only a run can tell."""
    images, classes, count = scores.meta.shape
    image, areas = gather.positions(images, 1), _areas(boxes[..., :2], boxes[..., 2:])

    def iteration(rank: Tensor, left: Tensor, kept: Tensor) -> list[Any]:
        best = search.argmax(left, 2)
        is_found = reduce_any(left > -math.inf, (2,), False)
        kept = where((iota(count) == rank) & is_found[..., None], best[..., None], kept)
        box = gather.select(boxes, [image, best])[:, :, None]
        others = boxes[:, None]
        low, high = maximum(box[..., :2], others[..., :2]), minimum(box[..., 2:], others[..., 2:])
        common = _areas(low, high)
        union = areas[:, None] + _areas(box[..., :2], box[..., 2:]) - common
        is_gone = ((common > 0) & (common / union > limit)) | (iota(count) == best[..., None])
        left = where(is_gone, -math.inf, left)
        return [reduce_any(left > -math.inf), rank + 1, left, kept]

    start = [full((), 0, dtypes.int64), scores, full((images, classes, count), -1, dtypes.int64)]
    return loop(reduce_any(scores > -math.inf), start, iteration)[2]


def _areas(low: Tensor, high: Tensor) -> Tensor:
    return reduce_prod(maximum(high - low, 0.0), (low.ndim - 1,), False)


@reads("RoiAlign")
def _(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    transform, batch = coordinate_transformation_mode, x.meta.shape[0]
    choice("mode", mode, ["avg"])
    choice("coordinate_transformation_mode", transform, ["half_pixel", "output_half_pixel"])
    images = within(images, 0, batch - 1, "batch_indices")
    order = sorted_order(images, 0)  # ours takes the boxes image by image
    counts = reduce_sum(as_type(gather.positions(batch, 1) == images, dtypes.int32), (1,), False)
    options = spatial_scale, sampling_ratio or -1, transform == "half_pixel"
    ordered = gather_slices(boxes, order)
    regions = aligned_regions(x, ordered, counts, output_height, output_width, *options)
    return gather_slices(regions, sorted_order(order, 0))


@reads("DeformConv")
def _(
    x: Tensor,
    weight: Learned,
    offset: Tensor,
    bias: MaybeLearned,
    mask: Tensor | None,
    *,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    offset_group: int,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    choice("the number of spatial axes", x.ndim - 2, [2])
    axes = axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    _, steps, gaps, before, after = zip(*axes, strict=True)
    if before != after:
        for place, widths in enumerate(zip(before, after, strict=True), 2):
            x = pad_axis(x, place, *widths)
        before = 0, 0
    return deform_conv2d(x, offset, weight, bias, steps, before, gaps, offset_group, group, mask)
