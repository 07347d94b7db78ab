"""The primitives of pooling, and their gradients."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array, Ints, Sizes, Tag, Tensor, op
from piragua._src.ops import work
from piragua._src.ops.basic import reshape, widened_array
from piragua._src.ops.creation import iota
from piragua._src.ops.nn import peaks, spatial, taps
from piragua._src.ops.nn.spatial import check_option, join_shape, spatial_shape, split_shape
from piragua._src.ops.slicing import slice_axis


def _with_size(rank: int, x: Meta, size: Sizes, channels_last: bool) -> Meta:
    batch, channels, lengths = split_shape(x, rank, channels_last)
    check_option("the size of x", lengths, rank)
    check_option("the size of the result", size, rank)
    return x.with_shape(join_shape(batch, channels, size, channels_last))


def _check_type(pooling_type: str) -> None:
    if pooling_type not in ("max", "avg"):
        raise ValueError(f'pooling_type must be "max" or "avg", not {pooling_type!r:.40}')


def _check_windows(rank: int, kernel_size: Ints, strides: Ints, paddings: Sizes) -> None:
    check_option("kernel_size", kernel_size, rank)
    check_option("strides", strides, rank)
    check_option("paddings", paddings, 2 * rank, lowest=0)


def window_counts(
    lengths: Shape, kernel_size: Ints, strides: Ints, paddings: Sizes, ceil_mode: bool
) -> Shape:
    """Return how many windows each axis has."""
    _check_windows(len(lengths), kernel_size, strides, paddings)
    counts: list[Size] = []
    for axis, (length, stride) in enumerate(zip(lengths, strides, strict=True)):
        margin = paddings[2 * axis] + paddings[2 * axis + 1] - kernel_size[axis]
        margin += stride - 1 if ceil_mode else 0
        # Paddle rounds towards zero, so an input less than a stride too short has one window.
        if not sizes.may_be_at_most(1 - stride, length + margin):
            given = f"{list(lengths)} with paddings {list(paddings)}"
            raise ValueError(f"a window of {list(kernel_size)} does not fit into {given}")
        always_fits = stride == 1 or sizes.is_non_negative(margin + 1)
        span = length + margin if always_fits else sizes.maximum(length + margin, 0)
        counts.append(span // stride + 1)
    return tuple(counts)


def _pooled(rank: int, x: Meta, pooling_type: str, channels_last: bool, *windows: Any) -> Meta:
    _check_type(pooling_type)
    counts = window_counts(split_shape(x, rank, channels_last)[2], *windows)
    return _with_size(rank, x, counts, channels_last)


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def pool2d(
    x: Meta,
    kernel_size: Ints,
    strides: Ints,
    paddings: Sizes,
    pooling_type: str,
    ceil_mode: bool,
    exclusive: bool,
    channels_last: bool,
) -> Meta:
    """Return the "max" or "avg" of each window. `paddings` holds (before, after) for each axis.

    A window may reach past the padding, and gives -inf or 0 if it holds no element. An `exclusive`
    average counts only elements. The other kind also counts padding, but as in Paddle no more of
    it after the data than there is before.
    """
    return _pooled(2, x, pooling_type, channels_last, kernel_size, strides, paddings, ceil_mode)


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def pool3d(
    x: Meta,
    kernel_size: Ints,
    strides: Ints,
    paddings: Sizes,
    pooling_type: str,
    ceil_mode: bool,
    exclusive: bool,
    channels_last: bool,
) -> Meta:
    """Return what `pool2d` does, for three spatial axes."""
    return _pooled(3, x, pooling_type, channels_last, kernel_size, strides, paddings, ceil_mode)


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def adaptive_pool2d(x: Meta, output_size: Sizes, pooling_type: str, channels_last: bool) -> Meta:
    """Return the "max" or "avg" of equal parts of each axis, widened to whole elements."""
    _check_type(pooling_type)
    return _with_size(2, x, output_size, channels_last)


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def adaptive_pool3d(x: Meta, output_size: Sizes, pooling_type: str, channels_last: bool) -> Meta:
    """Return what `adaptive_pool2d` does, for three spatial axes."""
    _check_type(pooling_type)
    return _with_size(3, x, output_size, channels_last)


POOLS = {2: pool2d, 3: pool3d}
ADAPTIVE_POOLS = {2: adaptive_pool2d, 3: adaptive_pool3d}
ADAPTIVE = ((), (), ())  # in the place of a kernel size, strides and paddings


def window_bounds(
    number: Any, axis: int, lengths: Shape, counts: Shape, windows: Sequence[Sizes]
) -> tuple[Any, Any]:
    """Return where the windows in `number`, an array or a tensor, start and end on one axis.

    `windows` holds the kernel size, the strides and the paddings, or is `ADAPTIVE`.
    """
    kernel_size, strides, paddings = windows
    if kernel_size:
        starts = number * strides[axis] - paddings[2 * axis]
        return starts, starts + kernel_size[axis]
    length, count = lengths[axis], counts[axis]
    return number * length // count, (number * length + (length + count - 1)) // count


def _window_taps(
    lengths: Any, counts: Any, windows: Sequence[Ints], exclusive: bool
) -> list[taps.Taps]:
    """Return the taps that average each window. `windows` is as for `window_bounds`."""
    found, paddings = [], windows[2]
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        starts, ends = window_bounds(np.arange(count), axis, lengths, counts, windows)
        ends = np.minimum(ends, length + (paddings[2 * axis] if paddings else 0))
        inner_starts, inner_ends = np.maximum(starts, 0), np.minimum(ends, length)
        index = taps.window_index(inner_starts, inner_ends)
        divisor = np.maximum(inner_ends - inner_starts if exclusive else ends - starts, 1)
        found.append(taps.Taps(index, np.broadcast_to(1 / divisor, index.shape)))
    return found


def _pool(x: Array, windows: Sequence[taps.Taps], pooling_type: str, channels_last: bool) -> Array:
    if pooling_type == "avg":
        return taps.weighted_sums(x, windows, channels_last)
    x = widened_array(x)
    for axis, (index, _) in enumerate(windows, 1 if channels_last else 2):
        parts = (values.max(axis) for _, values in taps.gathered(x, index, axis, -np.inf))
        x = functools.reduce(np.maximum, parts)
    return x


@pool2d.reference
@pool3d.reference
def _(x: Array, *options: Any, x_meta: Meta, out_meta: Meta) -> Array:
    *windows, pooling_type, _, exclusive, channels_last = options
    lengths, counts = (spatial_shape(meta, channels_last) for meta in (x_meta, out_meta))
    return _pool(x, _window_taps(lengths, counts, windows, exclusive), pooling_type, channels_last)


@adaptive_pool2d.reference
@adaptive_pool3d.reference
def _(x: Array, output_size: Ints, pooling_type: str, channels_last: bool) -> Array:
    lengths = spatial.array_channels_first(x, channels_last).shape[2:]
    return _pool(x, _window_taps(lengths, output_size, ADAPTIVE, True), pooling_type, channels_last)


# Gradients. An empty `kernel_size` stands for the windows of an adaptive pool.


def pooled(x: Tensor, counts: Sizes, pooling_type: str, *options: Any) -> Tensor:
    """Return `x` pooled by whichever primitive has the windows of these `avg_pool_grad` options."""
    *windows, ceil_mode, exclusive, channels_last = options
    if not windows[0]:
        return ADAPTIVE_POOLS[len(counts)](x, counts, pooling_type, channels_last)
    return POOLS[len(counts)](x, *windows, pooling_type, ceil_mode, exclusive, channels_last)


def _check_pair(x: Meta, y: Meta, channels_last: bool, kernel_size: Ints, *windows: Any) -> None:
    """Refuse a `y` that pooling `x` could not have given."""
    rank = 3 if x.rank > 4 else 2
    counts = split_shape(y, rank, channels_last)[2]
    if kernel_size:
        counts = window_counts(split_shape(x, rank, channels_last)[2], kernel_size, *windows)
    expected = _with_size(rank, x, counts, channels_last)
    if y.dtype is not x.dtype or not may_match(y.shape, expected.shape):
        found = f"{y.dtype.label} {list(y.shape)}"
        raise ValueError(f"y must be {x.dtype.label} {list(expected.shape)}, not {found}")


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS._replace(varying=["shape"]))
def avg_pool_grad(
    y: Meta,
    shape: Sizes,
    kernel_size: Ints,
    strides: Ints,
    paddings: Sizes,
    ceil_mode: bool,
    exclusive: bool,
    channels_last: bool,
) -> Meta:
    """Return the gradient of an input of `shape`, given that of its averages as `y`."""
    x = Meta(shape, y.dtype)
    _check_pair(x, y, channels_last, kernel_size, strides, paddings, ceil_mode)
    return x


@avg_pool_grad.reference
def _(y: Array, shape: Ints, *options: Any) -> Array:
    *windows, _, exclusive, channels_last = options
    lengths, counts = (s[1:-1] if channels_last else s[2:] for s in (shape, y.shape))
    found = _window_taps(lengths, counts, windows, exclusive)
    return taps.weighted_sums(y, list(map(taps.Taps.transposed, found, lengths)), channels_last)


@avg_pool_grad.vjp("y")
def _(grad: Tensor, y_meta: Meta, shape: Sizes, channels_last: bool, *options: Any) -> Tensor:
    return pooled(grad, spatial_shape(y_meta, channels_last), "avg", *options, channels_last)


@op(accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def max_pool_grad(
    x: Meta,
    y: Meta,
    kernel_size: Ints,
    strides: Ints,
    paddings: Sizes,
    ceil_mode: bool,
    channels_last: bool,
) -> Meta:
    """Return the gradient of `x`, given that of its maxima as `y`. The first of equals gets it."""
    _check_pair(x, y, channels_last, kernel_size, strides, paddings, ceil_mode)
    return x


@max_pool_grad.decomposition
def _(x: Tensor, y: Tensor, *options: Any) -> Tensor:
    *windows, _, channels_last = options
    x, y = (spatial.to_channels_first(tensor, channels_last) for tensor in (x, y))
    places = peak_places(x, y.meta.shape[2:], windows)
    # A window with no element has the place -1, which is this one element more.
    size = sizes.product(x.meta.shape[2:])
    spread = slice_axis(peaks.placed(y, places, size + 1, "add"), 2, 0, size)
    return spatial.from_channels_first(reshape(spread, x.meta.shape), channels_last)


def peak_places(x: Tensor, counts: Shape, windows: Sequence[Sizes]) -> Tensor:
    """Return where in its channel of `x`, counted flat, each window has its maximum."""
    bounds = [
        window_bounds(iota(count), axis, x.meta.shape[2:], counts, windows)
        for axis, count in enumerate(counts)
    ]
    return peaks.window_argmax(x, *zip(*bounds, strict=True))


@pool2d.vjp("x")
@pool3d.vjp("x")
def _(
    grad: Tensor, x: Tensor, pooling_type: str, exclusive: bool, channels_last: bool, *windows: Any
) -> Tensor:
    if pooling_type == "max":
        return max_pool_grad(x, grad, *windows, channels_last)
    return avg_pool_grad(grad, x.meta.shape, *windows, exclusive, channels_last)


@adaptive_pool2d.vjp("x")
@adaptive_pool3d.vjp("x")
def _(grad: Tensor, x: Tensor, pooling_type: str, channels_last: bool) -> Tensor:
    if pooling_type == "max":
        return max_pool_grad(x, grad, *ADAPTIVE, False, channels_last)
    return avg_pool_grad(grad, x.meta.shape, *ADAPTIVE, False, True, channels_last)
