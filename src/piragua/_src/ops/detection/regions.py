"""Pooling the part of an image that a box covers into a grid of cells."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Ints, Sizes, Tag, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import detach, reshape, transpose
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.detection.boxes import check_shape, image_of_each
from piragua._src.ops.gather import positions, summed_at
from piragua._src.ops.nn.spatial import check_option, per_axis

__all__ = ["roi_align", "roi_pool"]


def pooled_meta(x: Meta, boxes: Meta, rows: int, columns: int) -> Meta:
    """Return the Meta of each box's cells, with all the channels of `x`."""
    check_shape("x", x, (None,) * 4)
    check_shape("boxes", boxes, (None, 4))
    check_option("output_size", (rows, columns), 2)
    return Meta((boxes.shape[0], x.shape[1], rows, columns), x.dtype)


def _images(boxes_num: Array, images: int, boxes: int) -> Array:
    if boxes_num.size != images or boxes_num.sum() != boxes:
        raise ValueError(f"boxes_num must share {boxes} boxes among {images} images")
    return np.repeat(np.arange(images), boxes_num.ravel())


@op(name="pd_op.roi_align", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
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
    return pooled_meta(x, boxes, pooled_height, pooled_width)


@op(accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
def spread_regions(
    x: Meta,
    boxes: Meta,
    boxes_num: Meta,
    shape: Sizes,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Meta:
    """The transpose of `aligned_regions`: add the cells `x` into images of `shape`."""
    check_shape("x", x, (None,) * 4)
    check_shape("boxes", boxes, (x.shape[0], 4))
    result = Meta(shape, x.dtype)
    check_shape("the result", result, (None, x.shape[1], None, None))
    return result


MAX_SAMPLES = 1 << 16  # in a cell, along one axis


def _cell_weights(start: Any, extent: Any, cells: int, samples: int, length: int) -> Array:
    """Return the share that each position of an axis has in each cell."""
    if not abs(extent) < MAX_SAMPLES * cells or samples > MAX_SAMPLES:
        raise ValueError(f"roi_align: cannot sample a box with a side of {extent}")
    samples = samples if samples > 0 else max(math.ceil(extent / cells), 0)
    cell = np.repeat(np.arange(cells), samples)
    at = start + (np.arange(cells * samples) + 0.5) * (extent / cells / max(samples, 1))
    share, at = ((at >= -1) & (at <= length)) / max(samples, 1), np.clip(at, 0, length - 1)
    low, weights = at.astype(np.int64), np.zeros((cells, length))
    np.add.at(weights, (cell, low), share * (1 - (at - low)))
    np.add.at(weights, (cell, np.minimum(low + 1, length - 1)), share * (at - low))
    return weights


def _shares(
    boxes: Array, boxes_num: Array, shape: Any, grid: Any, scale: float, ratio: int, aligned: bool
) -> Iterator[tuple[Any, Array, Array]]:
    """Yield for each box the index of its pixels, and the weights of their rows and columns."""
    images = _images(boxes_num, shape[0], len(boxes))
    for image, box in zip(images, boxes * scale - 0.5 * aligned, strict=True):
        width, height = box[2:] - box[:2] if aligned else np.maximum(box[2:] - box[:2], 1)
        down = _cell_weights(box[1], height, grid[0], ratio, shape[2])
        across = _cell_weights(box[0], width, grid[1], ratio, shape[3])
        rows, columns = _span(down), _span(across)
        yield (image, slice(None), rows, columns), down[:, rows], across[:, columns]


def _span(weights: Array) -> slice:
    used = np.flatnonzero(weights.any(0))
    return slice(used[0], used[-1] + 1) if used.size else slice(0)


@aligned_regions.reference
def _(x: Array, boxes: Array, boxes_num: Array, rows: int, columns: int, *sampling: Any) -> Array:
    result = np.zeros((len(boxes), x.shape[1], rows, columns), x.dtype)
    shares = _shares(boxes, boxes_num, x.shape, (rows, columns), *sampling)
    for number, (pixels, down, across) in enumerate(shares):
        result[number] = down @ x[pixels] @ across.T
    return result


@spread_regions.reference
def _(x: Array, boxes: Array, boxes_num: Array, shape: Ints, *sampling: Any) -> Array:
    result = np.zeros(shape, np.promote_types(x.dtype, np.float32))
    shares = _shares(boxes, boxes_num, shape, x.shape[2:], *sampling)
    for cells, (pixels, down, across) in zip(x, shares, strict=True):
        result[pixels] += down.T @ cells @ across
    return result


@aligned_regions.vjp("x")
def _(grad: Tensor, x_meta: Meta, boxes: Tensor, boxes_num: Tensor, *options: Any) -> Tensor:
    _, _, *sampling = options
    return spread_regions(grad, boxes, boxes_num, x_meta.shape, *sampling)


@spread_regions.vjp("x")
def _(grad: Tensor, x_meta: Meta, boxes: Tensor, boxes_num: Tensor, *options: Any) -> Tensor:
    _, *sampling = options
    return aligned_regions(grad, boxes, boxes_num, *x_meta.shape[2:], *sampling)


@public
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    """Return each box as a grid of means of bilinear samples. Only `x` gets a gradient."""
    grid = per_axis("output_size", output_size, 2)
    return _roi_align(x, detach(boxes), boxes_num, *grid, spatial_scale, sampling_ratio, aligned)


@fused()
def _roi_align(x: Tensor, boxes: Tensor, boxes_num: Tensor, *options: Any) -> Tensor:
    return aligned_regions(x, boxes, boxes_num, *options)


@op(name="pd_op.roi_pool", accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL)
def region_peaks(
    x: Meta,
    boxes: Meta,
    boxes_num: Meta,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> tuple[Meta, Meta]:
    """Return the largest value of each cell, and its flat place in the image or -1 for none."""
    peaks = pooled_meta(x, boxes, pooled_height, pooled_width)
    return peaks, peaks.with_dtype(dtypes.int64)


def _cell_spans(first: Any, last: Any, cells: int, length: int) -> list[slice]:
    edges = np.arange(cells + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / cells)
    bounds = np.nan_to_num(first + np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], 1))
    return [slice(start, end) for start, end in bounds.clip(0, length).astype(int).tolist()]


@region_peaks.reference
def _(
    x: Array, boxes: Array, boxes_num: Array, pooled_height: int, pooled_width: int, scale: float
) -> tuple[Array, Array]:
    channels, height, width = x.shape[1:]
    shape = (len(boxes), channels, pooled_height, pooled_width)
    peaks, places = np.zeros(shape, x.dtype), np.full(shape, -1)
    scaled = boxes.astype(np.promote_types(x.dtype, np.float32)) * scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    for number, image in enumerate(_images(boxes_num, len(x), len(boxes))):
        left, top, right, bottom = corners[number]
        spans = _cell_spans(left, right, pooled_width, width)
        for i, rows in enumerate(_cell_spans(top, bottom, pooled_height, height)):
            for j, columns in enumerate(spans):
                cell = x[image, :, rows, columns]
                if cell.size:
                    flat = cell.reshape(channels, -1)
                    down, across = np.divmod(flat.argmax(1), cell.shape[2])
                    peaks[number, :, i, j] = flat.max(1)
                    places[number, :, i, j] = (rows.start + down) * width + columns.start + across
    return peaks, places


@region_peaks.vjp("x")
def _(
    grad: tuple[Tensor, Tensor],
    out: tuple[Tensor, Tensor],
    x_meta: Meta,
    boxes: Tensor,
    boxes_num: Tensor,
) -> Tensor:
    batch, channels, height, width = x_meta.shape
    places = transpose(out[1], (0, 2, 3, 1))
    image = reshape(image_of_each(boxes_num, boxes), (boxes.meta.shape[0], 1, 1, 1))
    index = (image * (height * width) + maximum(places, 0)) * channels + positions(channels)
    terms = where(places < 0, 0, transpose(grad[0], (0, 2, 3, 1)))
    pixels = summed_at((x_meta.numel,), [index], terms)
    return transpose(reshape(pixels, (batch, height, width, channels)), (0, 3, 1, 2))


@public
def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Any, spatial_scale: float = 1.0
) -> Tensor:
    """Return each box as a grid of the largest values of its cells; an empty cell gives 0."""
    grid = per_axis("output_size", output_size, 2)
    return _roi_pool(x, detach(boxes), boxes_num, *grid, spatial_scale)


@fused()
def _roi_pool(x: Tensor, boxes: Tensor, boxes_num: Tensor, *options: Any) -> Tensor:
    return region_peaks(x, boxes, boxes_num, *options)[0]
