"""`fluid.nets`: layers that are often used together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.compat.fluid.calling import op, per_axis
from piragua._src.compat.fluid.images import dropout, pool2d
from piragua._src.compat.fluid.tensors import reshape, sequence_pool, split
from piragua._src.compat.fluid.weights import batch_norm, conv2d, fc, sequence_conv
from piragua._src.dispatch import Tensor

__all__ = [
    *("glu", "img_conv_group", "scaled_dot_product_attention", "sequence_conv_pool"),
    "simple_img_conv_pool",
]


def simple_img_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    pool_size: Any,
    pool_stride: Any,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Any = 1,
    conv_padding: Any = 0,
    conv_dilation: Any = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Tensor:
    """Return a convolution, pooled."""
    window = filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    maps = conv2d(input, num_filters, *window, param_attr, bias_attr, use_cudnn, act)
    return pool2d(maps, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Tensor,
    conv_num_filter: Sequence[int],
    pool_size: Any,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Any = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Tensor:
    """Return several convolutions in a row, pooled. A list gives a setting for each."""
    count, x = len(conv_num_filter), input
    settings = (
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    columns = [per_axis(each, count) or [None] * count for each in settings]
    for filters, size, padding, attr, has_norm, rate in zip(conv_num_filter, *columns, strict=True):
        act = None if has_norm else conv_act
        x = conv2d(x, filters, size, padding=padding, param_attr=attr, use_cudnn=use_cudnn, act=act)
        if has_norm:
            x = batch_norm(x, conv_act)
            x = dropout(x, rate) if rate else x
    return pool2d(x, pool_size, pool_type, pool_stride)


def sequence_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Tensor:
    """Return a convolution along each sequence, pooled to one row."""
    attrs = {"param_attr": param_attr, "bias_attr": bias_attr}
    return sequence_pool(
        sequence_conv(input, num_filters, filter_size, act=act, **attrs), pool_type
    )


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return one half of an axis, gated by the sigmoid of the other."""
    values, gates = split(input, 2, dim)
    return values * op("sigmoid", X=gates)


def scaled_dot_product_attention(
    queries: Tensor, keys: Tensor, values: Tensor, num_heads: int = 1, dropout_rate: float = 0.0
) -> Tensor:
    """Return attention over [batch, position, feature]. Several heads first get new linear maps."""

    def in_heads(x: Tensor) -> Tensor:
        width = x.shape[-1]
        if x.ndim != 3 or width % num_heads:
            raise ValueError(f"attention needs 3 axes, and features for {num_heads} equal heads")
        x = x if num_heads == 1 else fc(x, width, 2)
        return op(
            "transpose2", X=reshape(x, [0, 0, num_heads, width // num_heads]), axis=[0, 2, 1, 3]
        )

    q, k, v = map(in_heads, (queries, keys, values))
    weights = op("softmax", X=op("matmul", X=q, Y=k, transpose_Y=True, alpha=k.shape[-1] ** -0.5))
    mixed = op("matmul", X=dropout(weights, dropout_rate) if dropout_rate else weights, Y=v)
    return reshape(op("transpose2", X=mixed, axis=[0, 2, 1, 3]), [0, 0, values.shape[-1]])
