"""What ops on images share: data formats, options for each spatial axis, and padding forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import assumptions, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array, Ints, Sizes, Tensor
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.ops.basic import meta_of, reshape, transpose
from piragua._src.ops.checks import assuming

_MAX_OPTION = 2**31 - 1  # so that no product of two options overflows in generated code
_AXIS_LETTERS = {0: [""], 1: ["L", "W"], 2: ["HW"], 3: ["DHW"]}
CHANNELS_FIRST = {1: "NCL", 2: "NCHW", 3: "NCDHW"}  # for each number of spatial axes


def is_channels_last(data_format: Any, rank: int | None = None) -> bool:
    """Tell whether a format such as "NHWC" ends in channels. `rank` counts its spatial axes."""
    ranks = _AXIS_LETTERS if rank is None else [rank]
    names = [f for n in ranks for axes in _AXIS_LETTERS[n] for f in (f"NC{axes}", f"N{axes}C")]
    if not isinstance(data_format, str) or data_format.upper() not in names:
        raise ValueError(f"data_format must be one of {names}, not {data_format!r:.40}")
    return data_format.upper()[1] != "C"


def split_shape(x: Meta, rank: int, channels_last: bool) -> tuple[Size, Size, Shape]:
    """Return the batch size, the channel count and the `rank` spatial sizes of `x`."""
    if x.rank != rank + 2:
        raise ValueError(f"x must have {rank + 2} axes, but its shape is {list(x.shape)}")
    if channels_last:
        return x.shape[0], x.shape[-1], x.shape[1:-1]
    return x.shape[0], x.shape[1], x.shape[2:]


def join_shape(batch: Size, channels: Size, lengths: Sequence[Size], channels_last: bool) -> Shape:
    """Undo `split_shape`."""
    return (batch, *lengths, channels) if channels_last else (batch, channels, *lengths)


def spatial_shape(x: Meta, channels_last: bool) -> Shape:
    """Return the sizes of `x` other than its batch and its channels."""
    return x.shape[1:-1] if channels_last else x.shape[2:]


def batch_axes(x: Tensor, channels_last: bool) -> Ints:
    """Return all axes of `x` but that of its channels."""
    return tuple(axis for axis in range(x.ndim) if axis != (x.ndim - 1 if channels_last else 1))


def check_option(name: str, values: Sizes, count: int, lowest: int = 1) -> None:
    """Refuse an option unless it is `count` sizes, none of them below `lowest`."""
    if len(values) != count:
        raise ValueError(f"{name} must have {count} entries, but is {list(values)}")
    for value in values:
        if not (sizes.may_be_at_most(lowest, value) and sizes.may_be_at_most(value, _MAX_OPTION)):
            raise ValueError(f"{name} must lie between {lowest} and 2**31, but is {list(values)}")


def sizes_per_axis(name: str, value: Any, rank: int) -> Sizes:
    """Return an option, given once or for each of `rank` axes, as a size for each."""
    values = as_sizes(value)
    if len(values) not in (1, rank):
        raise ValueError(f"{name} must be one integer or {rank}, but is {list(values)}")
    return values * (rank // len(values))


def per_axis(name: str, value: Any, rank: int) -> Ints:
    """Return what `sizes_per_axis` does, for an option that is known and positive."""
    values = as_ints(sizes_per_axis(name, value, rank))
    check_option(name, values, rank)
    return values


def is_same_padding(padding: Any) -> bool:
    """Tell whether `padding` is the word "SAME"."""
    return isinstance(padding, str) and padding.upper() == "SAME"


def resolve_padding(
    padding: Any, lengths: Shape, kernel: Shape, strides: Ints, channels_last: bool
) -> Sizes:
    """Return any of Paddle's forms of padding as (before, after) for each axis, flat."""
    rank = len(lengths)
    if is_same_padding(padding):
        found: list[Size] = []
        for length, width, stride in zip(lengths, kernel, strides, strict=True):
            total = sizes.maximum(width - 1 - (length - 1) % stride, 0)
            found += [total // 2, total - total // 2]
        return tuple(found)
    if isinstance(padding, str):
        if padding.upper() != "VALID":
            raise ValueError(f'padding must be "SAME", "VALID" or integers, not {padding!r:.40}')
        return (0, 0) * rank
    flat = as_sizes(padding)
    if len(flat) == 2 * rank + 4 and isinstance(padding[0], (list, tuple)):
        channel = flat[-2:] if channels_last else flat[2:4]
        if flat[:2] + channel != (0, 0, 0, 0):
            raise ValueError(f"the batch and channel axes cannot be padded: {padding}")
        return flat[2:-2] if channels_last else flat[4:]
    if len(flat) == 2 * rank:
        return flat
    return tuple(size for size in sizes_per_axis("padding", flat, rank) for _ in range(2))


def to_channels_first(x: Tensor, channels_last: bool) -> Tensor:
    """Return `x` with its channels on axis 1."""
    return transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))) if channels_last else x


def from_channels_first(x: Tensor, channels_last: bool) -> Tensor:
    """Undo `to_channels_first`."""
    return transpose(x, (0, *range(2, x.ndim), 1)) if channels_last else x


def with_unit_height(x: Tensor, channels_last: bool = False) -> Tensor:
    """Return sequences as images of one row, which is how 1-D ops run."""
    batch, channels, lengths = split_shape(meta_of(x), 1, channels_last)
    return reshape(x, join_shape(batch, channels, (1, *lengths), channels_last))


def without_unit_height(x: Tensor, channels_last: bool = False) -> Tensor:
    """Undo `with_unit_height`."""
    batch, channels, lengths = split_shape(x.meta, 2, channels_last)
    return reshape(x, join_shape(batch, channels, lengths[1:], channels_last))


def per_channel(values: Tensor, x: Tensor, channels_last: bool, name: str) -> Tensor:
    """Return a value for each channel of `x`, shaped to broadcast against it."""
    channels = x.meta.shape[-1 if channels_last else 1]
    if not sizes.may_equal(meta_of(values, name).numel, channels):
        found = list(values.meta.shape)
        raise ValueError(f"{name} must have {channels} elements, but its shape is {found}")
    if values.meta.numel != channels:  # one of them is unknown, and must not broadcast if it is 1
        slack = assumptions.if_equal(values.meta.numel, channels)
        values = assuming(values, slack, f"{name} must have an element for each channel")
    return reshape(values, join_shape(1, values.meta.numel, (1,) * (x.ndim - 2), channels_last))


def array_channels_first(x: Array, channels_last: bool) -> Array:
    """Return a view of `x` with its channels on axis 1."""
    return np.moveaxis(x, -1, 1) if channels_last else x
