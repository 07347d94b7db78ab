"""How the gradients of convolution, pooling and resizing are saved. Paddle infers without them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Ints, Sizes, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.forms import writes
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose
from piragua._src.ops.comparison import clip, isnan, maximum, minimum, where
from piragua._src.ops.creation import eye
from piragua._src.ops.detection import regions
from piragua._src.ops.detection.boxes import image_of_each
from piragua._src.ops.gather import gather_slices, positions, scatter_at, take_along
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import convolution, peaks, pooling, spatial
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.resize import resize, resize_grad
from piragua._src.ops.reduction import amax, reduce_any, reduce_sum
from piragua._src.ops.search import place_of_max
from piragua._src.ops.slicing import slice_axis


@writes(peaks.window_argmax)
def _(x: Tensor, starts: Sequence[Tensor], ends: Sequence[Tensor]) -> Any:
    lengths = x.meta.shape[2:]
    places = expand(reshape(positions(sizes.product(lengths)), lengths), x.meta.shape)
    for axis in reversed(range(2, x.ndim)):  # so that the first of equals is first in memory
        length, after = lengths[axis - 2], (1,) * (x.ndim - 1 - axis)
        first = reshape(clip(starts[axis - 2], 0, length), (-1, 1))
        last = reshape(minimum(ends[axis - 2], length), (-1, 1))
        # A short window reads its last element again, which cannot be the first maximum.
        taps = positions(as_size(maximum(amax(last - first), 1)))
        index = maximum(minimum(first + taps, last - 1), 0)
        values = gather_slices(x, index, axis)
        is_nan = isnan(values)  # NaN beats all here, and argmax passes over it
        ranks = where(reduce_any(is_nan, axis + 1, True), as_type(is_nan, x.dtype), values)
        winners = place_of_max(ranks, axis + 1, True, dtypes.int64)
        shape = (*values.meta.shape[: axis + 1], *values.meta.shape[axis + 2 :])
        x = reshape(take_along(values, winners, axis + 1), shape)
        places = reshape(take_along(gather_slices(places, index, axis), winners, axis + 1), shape)
        places = where(reshape(last > first, (shape[axis], *after)), places, -1)
    return as_type(places, dtypes.int32)


@writes(convolution.convolution_weight_grad)
def _(
    x: Tensor,
    y: Tensor,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
    shape: Sizes,
) -> Any:
    x, y = (spatial.to_channels_first(each, channels_last) for each in (x, y))
    (batch, _, *counts), rank = y.meta.shape, len(strides)
    for n in reversed(range(rank)):
        index = positions(shape[2 + n], 1) * dilations[n] + positions(counts[n]) * strides[n]
        x = gather_slices(pad_axis(x, 2 + n, paddings[2 * n], paddings[2 * n + 1]), index, 2 + n)
    taps_first = transpose(x, (0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)))
    columns = reshape(taps_first, (batch, groups, sizes.product(shape[1:]), sizes.product(counts)))
    rows = reshape(y, (batch, groups, shape[0] // groups, sizes.product(counts)))
    return reshape(reduce_sum(matmul(rows, columns, False, True), (0,)), shape)


def _only(axis: int, values: Sequence[Any], other: Any) -> tuple[Any, ...]:
    return tuple(value if n == axis else other for n, value in enumerate(values))


def _transposed(
    y: Tensor, lengths: Shape, channels_last: bool, along: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Apply the transpose of a map that is linear on each axis. Unit vectors give its matrices."""
    y = spatial.to_channels_first(y, channels_last)
    for axis, length in enumerate(lengths):
        units = reshape(eye(length, length, y.dtype), (length, 1, *_only(axis, lengths, 1)))
        matrix = reshape(along(units, axis), (length, y.meta.shape[2]))
        y = matmul(transpose(y, (0, 1, *range(3, y.ndim), 2)), matrix, False, True)
    return spatial.from_channels_first(y, channels_last)


@writes(pooling.avg_pool_grad)
def _(
    y: Tensor,
    shape: Sizes,
    kernel_size: Ints,
    strides: Ints,
    paddings: Sizes,
    ceil_mode: bool,
    exclusive: bool,
    channels_last: bool,
) -> Any:
    lengths = shape[1:-1] if channels_last else shape[2:]
    counts, options = spatial.spatial_shape(y.meta, channels_last), (ceil_mode, exclusive, False)

    def along(units: Tensor, axis: int) -> Tensor:
        widths = tuple(width if n // 2 == axis else 0 for n, width in enumerate(paddings))
        windows = _only(axis, kernel_size, 1), _only(axis, strides, 1), widths
        return pooling.pooled(units, _only(axis, counts, 1), "avg", *windows, *options)

    return _transposed(y, lengths, channels_last, along)


@writes(resize_grad)
def _(
    x: Tensor,
    size: Sizes,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scales: tuple[float, ...] | None,
    channels_last: bool,
) -> Any:
    counts = spatial.spatial_shape(x.meta, channels_last)

    def along(units: Tensor, axis: int) -> Tensor:
        # The other axes are doubled, since a resize to the same size ignores its scales.
        options = mode, align_corners, align_mode, scales and _only(axis, scales, 2.0)
        resized = resize(units, _only(axis, counts, 2), *options, False)
        for other in set(range(len(size))) - {axis}:
            resized = slice_axis(resized, 2 + other, 0, 1)
        return resized

    return x if counts == size else _transposed(x, size, channels_last, along)


@writes(regions.spread_regions)
def _(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    shape: Sizes,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    count, (left, top, right, bottom) = x.meta.shape[0], unbind(boxes, 1)
    zero, one = (full(left.meta.shape, n / spatial_scale, boxes.dtype) for n in (0, 1))

    def shares(start: Tensor, end: Tensor, length: Any, cells: Any) -> Tensor:
        units = reshape(eye(length, length, x.dtype), (1, length, length, 1))
        spans, total = stack([zero, start, one, end], 1), full((1,), count, dtypes.int32)
        options = spatial_scale, sampling_ratio, aligned
        pooled = regions.aligned_regions(units, spans, total, cells, 1, *options)
        return reshape(pooled, (count, 1, length, cells))

    down = shares(top, bottom, shape[2], x.meta.shape[2])
    across = shares(left, right, shape[3], x.meta.shape[3])
    spread = matmul(down @ x, across, False, True)
    return scatter_at(full(shape, 0, x.dtype), [image_of_each(boxes_num, boxes)], spread, 0, "add")
