"""The convolution functions, which bring Paddle's many forms of options to the primitives."""

from __future__ import annotations

import operator
from typing import Any

from piragua._src.dispatch import Amp, Sizes, Tensor
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import meta_of
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_format: str,
    output_padding: Any = None,
    output_size: Any = None,
) -> Tensor:
    """Return a convolution over `rank` axes, or its transpose if `output_padding` is given."""
    channels_last = spatial.is_channels_last(data_format, rank)
    lengths = spatial.split_shape(meta_of(x), rank, channels_last)[2]
    if meta_of(weight, "weight").rank != x.ndim:
        raise ValueError(f"weight must have {x.ndim} axes, not the shape {list(weight.meta.shape)}")
    kernel = weight.meta.shape[2:]
    strides = spatial.per_axis("stride", stride, rank)
    paddings = spatial.resolve_padding(padding, lengths, kernel, strides, channels_last)
    # Paddle drops the dilation under "SAME", and models have been trained that way.
    dilation = 1 if spatial.is_same_padding(padding) else dilation
    dilations = spatial.per_axis("dilation", dilation, rank)
    extra: Sizes = ()
    if output_padding is not None:
        extra = spatial.sizes_per_axis("output_padding", output_padding, rank)
    if output_size is not None:
        if extra != (0,) * rank:
            raise ValueError("give output_size or output_padding, not both")
        wanted = spatial.sizes_per_axis("output_size", output_size, rank)
        span = ((lengths[n] - 1) * strides[n] + (kernel[n] - 1) * dilations[n] for n in range(rank))
        least = [size + 1 - sum(paddings[2 * n : 2 * n + 2]) for n, size in enumerate(span)]
        extra = tuple(map(operator.sub, wanted, least))
        if any(isinstance(e, int) and not 0 <= e < s for e, s in zip(extra, strides, strict=True)):
            raise ValueError(f"output_size {list(wanted)} must be less than a stride above {least}")
    if rank == 1:
        x, weight = spatial.with_unit_height(x, channels_last), spatial.with_unit_height(weight)
        strides, paddings, dilations = (1, *strides), (0, 0, *paddings), (1, *dilations)
        extra = (0, *extra)
    options = (strides, paddings, dilations, groups, channels_last)
    if output_padding is None:
        result = CONVOLUTIONS[len(strides)](x, weight, *options)
    else:
        result = TRANSPOSES[len(strides)](x, weight, *options, extra)
    if bias is not None:
        result = result + spatial.per_channel(bias, result, channels_last, "bias")
    return spatial.without_unit_height(result, channels_last) if rank == 1 else result


@public_with(amp=Amp.LOW, amp_names=["conv2d"])
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Tensor:
    """Return sequences correlated with `weight` [out, in / groups, *kernel], plus `bias`."""
    return convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format)


@public_with(amp=Amp.PROMOTE)
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCL",
) -> Tensor:
    """Return the transpose of `conv1d`, with `weight` [in, out / groups, *kernel], plus `bias`."""
    options = (stride, padding, dilation, groups, data_format, output_padding, output_size)
    return convolve(1, x, weight, bias, *options)


@public_with(amp=Amp.LOW, amp_names=["depthwise_conv2d"])
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Return images correlated with `weight` [out, in / groups, *kernel], plus `bias`."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


@public_with(amp=Amp.PROMOTE)
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return the transpose of `conv2d`, with `weight` [in, out / groups, *kernel], plus `bias`."""
    options = (stride, padding, dilation, groups, data_format, output_padding, output_size)
    return convolve(2, x, weight, bias, *options)


@public_with(amp=Amp.PROMOTE)
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Tensor:
    """Return volumes correlated with `weight` [out, in / groups, *kernel], plus `bias`."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format)


@public_with(amp=Amp.PROMOTE)
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """Return the transpose of `conv3d`, with `weight` [in, out / groups, *kernel], plus `bias`."""
    options = (stride, padding, dilation, groups, data_format, output_padding, output_size)
    return convolve(3, x, weight, bias, *options)
