"""Prior boxes, and arithmetic on boxes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads
from piragua._src.formats.kinds import F32, I32, Bool, F32s, I32s, Text
from piragua._src.formats.rows import legacy
from piragua._src.ops.basic import expand, from_data, reshape, transpose
from piragua._src.ops.comparison import clip as clip_to
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.detection import boxes
from piragua._src.ops.detection.boxes import cells, halves, pair
from piragua._src.ops.exponential import exp
from piragua._src.ops.gather import gather_at, gather_slices, positions
from piragua._src.ops.lod import like_rows_of
from piragua._src.ops.ragged import Spans
from piragua._src.ops.reduction import reduce_mean, reduce_prod
from piragua._src.ops.rounding import floor
from piragua._src.ops.search import argmax
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import OPEN, concat, slice_axis

_MAX_PRIORS = 1 << 12  # around one cell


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
    _check_count(len(min_sizes) * (1 + len(aspect_ratios)))
    shapes, order = (min_sizes, max_sizes, aspect_ratios), min_max_aspect_ratios_order
    steps = step_w, step_h
    return boxes.prior_box(input, image, *shapes, variances, flip, clip, steps, offset, order)


def _check_count(count: int) -> None:
    if not 0 < count <= _MAX_PRIORS:
        raise ValueError(f"a cell can have 1 to {_MAX_PRIORS} boxes, not {count}")


def _with_variances(corners: Tensor, variances: Sequence[float]) -> tuple[Tensor, Tensor]:
    return corners, expand(from_data(variances, corners.dtype), corners.meta.shape)


def _density_prior_box(
    input: Tensor,
    image: Tensor,
    *,
    variances: F32s,
    clip: Bool = True,
    flatten_to_2d: Bool = False,
    step_w: F32 = 0,
    step_h: F32 = 0,
    offset: F32 = 0.5,
    fixed_sizes: F32s,
    fixed_ratios: F32s,
    densities: I32s,
) -> Any:
    """Each size of box is repeated on a small grid of its own within each cell."""
    _check_count(len(fixed_ratios) * sum(density**2 for density in densities))
    priors = [
        (density, column + 0.5, row + 0.5, size * ratio**0.5 / 2, size / ratio**0.5 / 2)
        for size, density in zip(fixed_sizes, densities, strict=True)
        for ratio, row, column in itertools.product(fixed_ratios, range(density), range(density))
    ]
    (height, width), dtype = input.meta.shape[2:], input.dtype
    density, place, half = (from_data(x, dtype) for x in np.split(np.array(priors), [1, 3], 1))
    whole = pair(image.meta.shape[3], image.meta.shape[2], dtype)
    step = pair(step_w, step_h, dtype) if step_w and step_h else whole / pair(width, height, dtype)
    span = floor(reduce_mean(step, None))
    centre = unsqueeze((cells(height, width, dtype) + offset) * step, 2)
    centre = centre - span / 2 + place * floor(span / density)
    corners = concat([maximum((centre - half) / whole, 0), minimum((centre + half) / whole, 1)], 3)
    corners = clip_to(corners, 0, 1) if clip else corners
    return _with_variances(reshape(corners, (-1, 4)) if flatten_to_2d else corners, variances)


def _anchor_generator(
    input: Tensor,
    *,
    anchor_sizes: F32s,
    aspect_ratios: F32s,
    variances: F32s,
    stride: F32s = (16, 16),
    offset: F32 = 0.5,
) -> Any:
    _check_count(len(anchor_sizes) * len(aspect_ratios))
    sides = []
    for ratio, size in itertools.product(aspect_ratios, anchor_sizes):
        base = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        sides.append((size / stride[0] * base, size / stride[1] * math.floor(base * ratio + 0.5)))
    half, step = from_data((np.array(sides) - 1) / 2, input.dtype), from_data(stride, input.dtype)
    height, width = input.meta.shape[2:]
    centre = unsqueeze(cells(height, width, input.dtype) * step + offset * (step - 1), 2)
    return _with_variances(concat([centre - half, centre + half], 3), variances)


def with_lod_of(x: Tensor, source: Tensor) -> Tensor:
    """Return `x` with the sequences of `source`, if that is declared to have any."""
    return like_rows_of(x, source) if source.meta.lod else x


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
    variances = (variance or None) if prior_box_var is None else prior_box_var
    coded = boxes.box_coder(prior_box, variances, target_box, code_type, box_normalized, axis)
    return with_lod_of(coded, prior_box if axis and code_type.startswith("decode") else target_box)


@reads("box_clip")
def _box_clip(input: Tensor, im_info: Tensor) -> Tensor:
    """`im_info` has each resized image's height, width and scale. Boxes are on the original."""
    limits = floor(gather_slices(im_info, from_data([1, 0, 1, 0]), 1) / _column(im_info, 2) + 0.5)
    if input.meta.lod or im_info.meta.shape[0] != 1:
        limits = Spans.of(input).spread(limits)
    limits = reshape(limits, (limits.meta.shape[0], *[1] * (input.ndim - 2), 4))
    return with_lod_of(maximum(minimum(input, limits - 1), 0), input)


def _column(x: Tensor, index: int) -> Tensor:
    return slice_axis(x, 1, index, index + 1)


def _iou_similarity(x: Tensor, y: Tensor, *, box_normalized: Bool = True) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return reduce_prod(maximum(high - low + int(not box_normalized), 0), -1, False)

    first, second = halves(unsqueeze(x, 1)), halves(y)
    common = area(maximum(first[0], second[0]), minimum(first[1], second[1]))
    return with_lod_of(common / (area(*first) + area(*second) - common + 1e-10), x)


def _polygon_box_transform(input: Tensor) -> Tensor:
    """Pairs of channels hold offsets from each cell, which stands for 4 by 4 pixels."""
    batch, channels, height, width = input.meta.shape
    pixels = 4 * transpose(cells(height, width, input.dtype), (2, 0, 1))
    points = pixels - reshape(input, (batch, channels // 2, 2, height, width))
    return reshape(points, input.meta.shape)


def _box_decoder_and_assign(
    prior_box: Tensor,
    prior_box_var: Tensor,
    target_box: Tensor,
    box_score: Tensor,
    *,
    box_clip: F32 = 4.135,
) -> Any:
    """Return each prior's box for every class, and that of its best class but the background."""
    count, classes = box_score.meta.shape
    variance = slice_axis(reshape(prior_box_var, (-1,)), 0, 0, 4)
    shift, growth = halves(reshape(target_box, (count, classes, 4)) * variance)
    low, high = halves(unsqueeze(prior_box, 1))
    sides = high - low + 1
    centre, half = low + sides * (shift + 0.5), exp(minimum(growth, box_clip)) * sides / 2
    decoded = concat([centre - half, centre + half - 1], 2)
    best = prior_box
    if classes != 1:
        scores = slice_axis(box_score, 1, 1, OPEN)
        chosen = [positions(count), argmax(scores, 1) + 1]
        is_scored = unsqueeze(gather_at(box_score, chosen) > -1, 1)
        best = where(is_scored, gather_at(decoded, chosen), prior_box)
    flat = reshape(decoded, (count, classes * 4))
    return with_lod_of(flat, prior_box), with_lod_of(best, prior_box)


legacy("prior_box", outputs=["Boxes", "Variances"])
legacy("density_prior_box", _density_prior_box, outputs=["Boxes", "Variances"])
legacy("anchor_generator", _anchor_generator, outputs=["Anchors", "Variances"])
legacy("box_coder", outputs=["OutputBox"])
legacy("box_clip", outputs=["Output"])
legacy("iou_similarity", _iou_similarity)
legacy("polygon_box_transform", _polygon_box_transform, outputs=["Output"])
legacy("box_decoder_and_assign", _box_decoder_and_assign, outputs=["DecodeBox", "OutputAssignBox"])
