"""Resizing images by interpolation."""

from __future__ import annotations

import fractions
import functools
import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Ints, Sizes, Tensor, op
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import cast, full
from piragua._src.ops.nn import spatial, taps


def _resized(
    x: Meta, size: Sizes, mode: str, align_mode: int, scales: Any, channels_last: bool
) -> Meta:
    if not 3 <= x.rank <= 5:
        raise ValueError(f"x must have 3 to 5 axes, but its shape is {list(x.shape)}")
    rank = x.rank - 2
    batch, channels, lengths = spatial.split_shape(x, rank, channels_last)
    spatial.check_option("the size of x", lengths, rank)
    spatial.check_option("size", size, rank)
    if mode not in ("nearest", "linear", "cubic"):
        raise ValueError(f'mode must be "nearest", "linear" or "cubic", not {mode!r:.40}')
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, not {align_mode}")
    if scales is not None and (len(scales) != rank or not all(2**-31 < s < 2**31 for s in scales)):
        raise ValueError(f"scales must be {rank} positive numbers, not {list(scales)}")
    return x.with_shape(spatial.join_shape(batch, channels, size, channels_last))


def _with_size_as_data(is_gradient: bool, call: Workload) -> tuple[Any, list[Any]]:
    """The result's size varies too, so generated code reads it at run time.

    The code is specialised on the scales, unless the sizes give the same steps.
    """
    x, size, mode, corners, align_mode, scales, channels_last = call.args.values()
    lengths = spatial.spatial_shape(x, channels_last)
    triples = zip(
        *((size, lengths) if is_gradient else (lengths, size)), scales or (), strict=False
    )
    if all(np.float32(1 / scale) == np.float32(a) / np.float32(b) for a, b, scale in triples):
        scales = None
    options = mode, corners, align_mode, scales, channels_last
    return _resized_to, [x, np.array(size, np.int64), is_gradient, *options]


def _resized_to(x: Tensor, size: Tensor, is_gradient: bool, *options: Any) -> Tensor:
    *placing, scales, channels_last = options
    function = resize_grad if is_gradient else resize
    return function(x, size, *placing, scales and tuple(map(float, scales)), channels_last)


def _payoff(is_gradient: bool) -> Payoff:
    form = functools.partial(_with_size_as_data, is_gradient)
    return Payoff(work.revisits_on_host, work.channels_and_weight, form)


@op(accepts=dtypes.REALS, payoff=_payoff(is_gradient=False))
def resize(
    x: Meta,
    size: Sizes,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scales: tuple[float, ...] | None,
    channels_last: bool,
) -> Meta:
    """Return `x` resampled to `size` at `source_positions`, or copied if it has that size."""
    return _resized(x, size, mode, align_mode, scales, channels_last)


@op(accepts=dtypes.FLOATS, payoff=_payoff(is_gradient=True))
def resize_grad(
    x: Meta,
    size: Sizes,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scales: tuple[float, ...] | None,
    channels_last: bool,
) -> Meta:
    """Return the gradient of an input of `size`, given that of its `resize` as `x`."""
    return _resized(x, size, mode, align_mode, scales, channels_last)


def source_positions(
    length: int,
    count: int,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scale: float | None,
    rank: int,
    real: Any = np.float32,
) -> Array:
    """Return where each of `count` outputs lies on an axis of `length`, rounded as Paddle rounds.

    "nearest" reads the element at the floor of this. Reads beyond the ends are clamped.
    """
    if count == 1 and (align_corners or rank == 2):  # Paddle's 2-D kernels skip the division
        step = real(0)
    elif align_corners:
        step = real(length - 1) / real(count - 1)
    else:
        step = real(1 / scale) if scale else real(length) / real(count)
    index, half = np.arange(count).astype(real), real(0.5)
    if mode == "nearest":
        return step * index + half if align_corners else step * index
    if align_corners or (mode == "linear" and align_mode == 1):
        return step * index
    return step * (index + half) - half


def cubic_pieces(distance: Any, slope: float = -0.75) -> tuple[Any, Any]:
    """Return Keys' cubic kernel, of an array or a tensor, for distances up to 1 and up to 2."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return near, slope * (((distance - 5) * distance + 8) * distance - 4)


def cubic_weight(distance: Array) -> Array:
    """Return Keys' cubic kernel at distances from 0 to 2."""
    return np.where(distance <= 1, *cubic_pieces(distance))


def _axis_taps(positions: Array, length: int, mode: str) -> taps.Taps:
    if mode == "linear":
        positions = np.clip(positions, 0, length - 1)
    offsets = np.array({"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode])
    index = np.floor(positions) + offsets[:, None]
    distance = np.abs(index - positions)
    if mode == "nearest":
        weight = np.ones_like(distance)
    else:
        weight = 1 - distance if mode == "linear" else cubic_weight(distance)
    return taps.Taps(np.clip(index, 0, length - 1).astype(np.int64), weight)


def _resize_taps(
    x: Array, lengths: Ints, counts: Ints, mode: str, corners: bool, align_mode: int, scales: Any
) -> list[taps.Taps]:
    real = np.float64 if x.dtype == np.float64 and mode != "nearest" else np.float32
    rank, found = len(lengths), []
    for length, count, scale in zip(lengths, counts, scales or [None] * rank, strict=True):
        positions = source_positions(length, count, mode, corners, align_mode, scale, rank, real)
        found.append(_axis_taps(positions, length, mode))
    return found


@resize.reference
def _(x: Array, size: Ints, mode: str, *options: Any) -> Array:
    *placing, channels_last = options
    lengths = spatial.array_channels_first(x, channels_last).shape[2:]
    if lengths == size:
        return x.copy()
    found = _resize_taps(x, lengths, size, mode, *placing)
    if mode == "nearest":
        for axis, (index, _) in reversed(list(enumerate(found, 1 if channels_last else 2))):
            x = np.take(x, np.asarray(index[0], like=x), axis)
        return x
    if x.dtype.kind not in "iu":
        return taps.weighted_sums(x, found, channels_last)
    limits = np.iinfo(x.dtype)
    return taps.weighted_sums(x.astype(float), found, channels_last).clip(limits.min, limits.max)


@resize_grad.reference
def _(x: Array, size: Ints, *options: Any) -> Array:
    *placing, channels_last = options
    counts = spatial.array_channels_first(x, channels_last).shape[2:]
    if counts == size:
        return x.copy()
    found = _resize_taps(x, size, counts, *placing)
    return taps.weighted_sums(x, list(map(taps.Taps.transposed, found, size)), channels_last)


@resize.vjp("x")
def _(grad: Tensor, x_meta: Meta, size: Sizes, channels_last: bool, *options: Any) -> Tensor:
    return resize_grad(grad, spatial.spatial_shape(x_meta, channels_last), *options, channels_last)


@resize_grad.vjp("x")
def _(grad: Tensor, x_meta: Meta, size: Sizes, channels_last: bool, *options: Any) -> Tensor:
    return resize(grad, spatial.spatial_shape(x_meta, channels_last), *options, channels_last)


def scaled_size(length: Size, scale: float) -> Size:
    """Return `length * scale`, rounded down. That is a formula wherever one is exact."""
    if not 2**-31 < scale < 2**31:
        raise ValueError(f"a scale factor must be positive, and below 2**31, not {scale}")
    if not isinstance(length, sizes.Dim):
        return math.floor(length * scale)
    ratio = fractions.Fraction(scale).limit_denominator(1 << 16)
    if ratio and -(2**-52) <= 1 - fractions.Fraction(scale) / ratio <= 2**-54:
        return length * ratio.numerator // ratio.denominator
    # The rounded product may fall short of a whole number, as 90 * 0.7 does, so it must be run.
    return as_size(cast(full((), length, dtypes.float64) * scale, dtypes.int64))
