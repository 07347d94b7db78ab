"""Moving elements between the channels, the pixels and the frames of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Ints, Tensor, public
from piragua._src.ops.basic import assign, meta_of, reshape, transpose
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.resize import scaled_size
from piragua._src.ops.slicing import concat, slice_axis

__all__ = ["channel_shuffle", "pixel_shuffle", "pixel_unshuffle", "temporal_shift"]


def check_factor(name: str, factor: Any) -> None:
    """Refuse what is not a positive integer."""
    if not isinstance(factor, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, not {type(factor).__name__}")
    if factor < 1:
        raise ValueError(f"{name} must be positive, not {factor}")


def _divided(length: Size, divisor: int, what: str) -> Size:
    if not sizes.may_equal(length % divisor, 0):
        raise ValueError(f"{what}, {length}, must be a multiple of {divisor}")
    return length // divisor


def _images(
    x: Tensor, name: str, factor: int, data_format: str
) -> tuple[bool, Size, Size, Size, Size]:
    check_factor(name, factor)
    channels_last = spatial.is_channels_last(data_format, 2)
    batch, channels, (height, width) = spatial.split_shape(meta_of(x), 2, channels_last)
    return channels_last, batch, channels, height, width


def _shuffled(x: Tensor, parts: Shape, perm: Ints, shape: Shape, channels_last: bool) -> Tensor:
    """Split the axes of images into `parts`, reorder those, and merge them into a new tensor."""
    split = reshape(spatial.to_channels_first(x, channels_last), parts)
    if channels_last:
        return assign(spatial.from_channels_first(reshape(transpose(split, perm), shape), True))
    return reshape(assign(transpose(split, perm)), shape)  # so that the reshape copies nothing


@public
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """Return images in which every `upscale_factor ** 2` channels have become a block of pixels."""
    step = upscale_factor
    is_last, batch, channels, height, width = _images(x, "upscale_factor", step, data_format)
    channels = _divided(channels, step * step, "pixel_shuffle: the number of channels")
    parts = (batch, channels, step, step, height, width)
    shape = (batch, channels, height * step, width * step)
    return _shuffled(x, parts, (0, 1, 4, 2, 5, 3), shape, is_last)


@public
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """Undo `pixel_shuffle`."""
    step = downscale_factor
    is_last, batch, channels, height, width = _images(x, "downscale_factor", step, data_format)
    height, width = (_divided(n, step, "pixel_unshuffle: each side") for n in (height, width))
    parts = (batch, channels, height, step, width, step)
    shape = (batch, channels * step * step, height, width)
    return _shuffled(x, parts, (0, 1, 3, 5, 2, 4), shape, is_last)


@public
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW") -> Tensor:
    """Return images with the first channel of each group, then the second of each, and so on."""
    is_last, batch, channels, height, width = _images(x, "groups", groups, data_format)
    members = _divided(channels, groups, "channel_shuffle: the number of channels")
    parts = (batch, groups, members, height, width)
    return _shuffled(x, parts, (0, 2, 1, 3, 4), (batch, channels, height, width), is_last)


@public
def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return clips of `seg_num` frames in which some channels come from a neighbouring frame.

    The first `shift_ratio` of the channels come from the one before, and as many from the next.
    """
    is_last, frames, channels, _, _ = _images(x, "seg_num", seg_num, data_format)
    if not 0 < shift_ratio < 0.5:
        raise ValueError(
            f"temporal_shift: shift_ratio must lie between 0 and 0.5, not {shift_ratio}"
        )
    clips = _divided(frames, seg_num, "temporal_shift: the number of frames")
    split, axis = reshape(x, (clips, seg_num, *x.meta.shape[1:])), 4 if is_last else 2
    first, second = (scaled_size(channels, n * shift_ratio) for n in (1, 2))
    parts = [
        pad_axis(slice_axis(split, axis, 0, first), 1, 1, -1),
        pad_axis(slice_axis(split, axis, first, second), 1, -1, 1),
        slice_axis(split, axis, second, channels),
    ]
    return reshape(concat(parts, axis), x.meta.shape)
