"""The pooling functions, which bring Paddle's many forms of options to the primitives."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core import sizes
from piragua._src.dispatch import Ints, Sizes, Tensor, public
from piragua._src.dispatch.attributes import as_number
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, meta_of, widened
from piragua._src.ops.comparison import where
from piragua._src.ops.nn import pooling, spatial
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.reduction import reduce_mean

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

Windows = tuple[Ints, Ints, Sizes]  # the kernel size, the strides and the paddings


def windows_of(
    rank: int, x: Tensor, kernel_size: Any, stride: Any, padding: Any, channels_last: bool
) -> Windows:
    """Return a pool's options in the form that the primitives take."""
    lengths = spatial.split_shape(meta_of(x), rank, channels_last)[2]
    kernel = spatial.per_axis("kernel_size", kernel_size, rank)
    strides = kernel if stride is None else spatial.per_axis("stride", stride, rank)
    paddings = spatial.resolve_padding(padding, lengths, kernel, strides, channels_last)
    return kernel, strides, paddings


def output_sizes(rank: int, x: Tensor, output_size: Any, channels_last: bool = False) -> Sizes:
    """Return the size of the result on each axis. None keeps that of `x`."""
    lengths = spatial.split_shape(meta_of(x), rank, channels_last)[2]
    if isinstance(output_size, (list, tuple)) and len(output_size) == rank:
        pairs = zip(lengths, output_size, strict=True)
        output_size = [length if size is None else size for length, size in pairs]
    counts = spatial.sizes_per_axis("output_size", output_size, rank)
    spatial.check_option("output_size", counts, rank)
    return counts


def _pool(
    x: Tensor, kind: str, windows: Windows, ceil_mode: bool, exclusive: bool, channels_last: bool
) -> Tensor:
    kernel, strides, paddings = windows
    if len(kernel) > 1:
        return pooling.POOLS[len(kernel)](x, *windows, kind, ceil_mode, exclusive, channels_last)
    x = spatial.with_unit_height(x, channels_last)
    windows = ((1, *kernel), (1, *strides), (0, 0, *paddings))
    result = pooling.pool2d(x, *windows, kind, ceil_mode, exclusive, channels_last)
    return spatial.without_unit_height(result, channels_last)


def _prepare(
    rank: int, x: Tensor, options: tuple[Any, Any, Any], ceil_mode: bool, data_format: str
) -> tuple[Windows, bool]:
    """Return the windows for a kernel size, a stride and a padding, and if channels are last."""
    channels_last, padding = spatial.is_channels_last(data_format, rank), options[2]
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise ValueError('ceil_mode cannot be used with the padding "VALID"')
    return windows_of(rank, x, *options, channels_last), channels_last


def _max_pool(
    rank: int, x: Tensor, options: Any, return_mask: bool, ceil_mode: bool, data_format: str
) -> Any:
    windows, channels_last = _prepare(rank, x, options, ceil_mode, data_format)
    if return_mask and channels_last:
        raise ValueError(f"return_mask needs the channels first, not data_format {data_format}")
    result = _pool(x, "max", windows, ceil_mode, True, channels_last)
    if not return_mask:
        return result
    return result, pooling.peak_places(x, result.meta.shape[2:], windows)


def _avg_pool(
    rank: int, x: Tensor, options: Any, ceil_mode: bool, exclusive: bool, divisor: Any, layout: str
) -> Tensor:
    windows, channels_last = _prepare(rank, x, options, ceil_mode, layout)
    result = _pool(x, "avg", windows, ceil_mode, exclusive, channels_last)
    if divisor is None:
        return result
    if as_number(divisor) == 0:
        raise ValueError("divisor_override must not be 0")
    # As in Paddle, a window cut short by the border is scaled as if it were whole.
    return result * (math.prod(windows[0]) / as_number(divisor))


def _lp_pool(
    rank: int, x: Tensor, norm_type: float, options: Any, ceil_mode: Any, data_format: str
) -> Tensor:
    if isinstance(options[2], bool):  # PyTorch's order has no padding before `ceil_mode`
        options, ceil_mode = (*options[:2], 0), options[2]
    windows, channels_last = _prepare(rank, x, options, ceil_mode, data_format)
    (kernel, strides, paddings), power = windows, float(as_number(norm_type))
    if power == 0:
        raise ValueError("norm_type must not be 0")
    if power == math.inf:
        return _pool(x, "max", windows, ceil_mode, True, channels_last)
    pooling.pool2d.check_dtype("x", x.dtype)
    lengths = spatial.spatial_shape(x.meta, channels_last)
    powers = widened(x) ** power
    for n, count in enumerate(pooling.window_counts(lengths, *windows, ceil_mode)):
        after = (count - 1) * strides[n] + kernel[n] - lengths[n] - paddings[2 * n]
        axis = n + (1 if channels_last else 2)
        powers = pad_axis(powers, axis, paddings[2 * n], sizes.maximum(after, 0))
    means = _pool(powers, "avg", (kernel, strides, (0, 0) * rank), False, True, channels_last)
    sums = means * math.prod(kernel)
    if power < 0:
        return as_type(sums ** (1 / power), x.dtype)
    is_zero = (sums == 0) & (power != 1)  # where the root has no derivative, the gradient is 0
    return as_type(where(is_zero, 0, where(is_zero, 1, sums) ** (1 / power)), x.dtype)


def adaptive_pool(rank: int, x: Tensor, output_size: Any, kind: str, channels_last: bool) -> Tensor:
    """Return the "max" or "avg" of equal parts of each spatial axis."""
    counts = output_sizes(rank, x, output_size, channels_last)
    if kind == "avg" and counts == (1,) * rank:
        first = 1 if channels_last else 2
        return reduce_mean(x, tuple(range(first, first + rank)), True)
    if rank > 1:
        return pooling.ADAPTIVE_POOLS[rank](x, counts, kind, channels_last)
    x = spatial.with_unit_height(x, channels_last)
    result = pooling.adaptive_pool2d(x, (1, *counts), kind, channels_last)
    return spatial.without_unit_height(result, channels_last)


def _adaptive_max_pool(rank: int, x: Tensor, output_size: Any, return_mask: bool) -> Any:
    result = adaptive_pool(rank, x, output_size, "max", False)
    if not return_mask:
        return result
    return result, pooling.peak_places(x, result.meta.shape[2:], pooling.ADAPTIVE)


@public
def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """Return the maximum of each window of sequences, and with `return_mask` its flat place too."""
    return _max_pool(1, x, (kernel_size, stride, padding), return_mask, ceil_mode, "NCL")


@public
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    """Return the maximum of each window of images, and with `return_mask` its flat place too."""
    return _max_pool(2, x, (kernel_size, stride, padding), return_mask, ceil_mode, data_format)


@public
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
) -> Any:
    """Return the maximum of each window of volumes, and with `return_mask` its flat place too."""
    return _max_pool(3, x, (kernel_size, stride, padding), return_mask, ceil_mode, data_format)


@public
def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """Return the mean of each window of sequences. An `exclusive` mean does not count padding."""
    return _avg_pool(1, x, (kernel_size, stride, padding), ceil_mode, exclusive, None, "NCL")


@public
def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return the mean of each window of images. An `exclusive` mean does not count padding."""
    options = (kernel_size, stride, padding)
    return _avg_pool(2, x, options, ceil_mode, exclusive, divisor_override, data_format)


@public
def avg_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """Return the mean of each window of volumes. An `exclusive` mean does not count padding."""
    options = (kernel_size, stride, padding)
    return _avg_pool(3, x, options, ceil_mode, exclusive, divisor_override, data_format)


@public
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Tensor:
    """Return `sum(x ** norm_type) ** (1 / norm_type)` over each window of sequences."""
    return _lp_pool(1, x, norm_type, (kernel_size, stride, padding), ceil_mode, data_format)


@public
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """Return `sum(x ** norm_type) ** (1 / norm_type)` over each window of images."""
    return _lp_pool(2, x, norm_type, (kernel_size, stride, padding), ceil_mode, data_format)


@public
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    """Return sequences of `output_size`, each element the mean of an equal part of `x`."""
    return adaptive_pool(1, x, output_size, "avg", False)


@public
def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW") -> Tensor:
    """Return images of `output_size`, each element the mean of an equal part of `x`."""
    return adaptive_pool(2, x, output_size, "avg", spatial.is_channels_last(data_format, 2))


@public
def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW") -> Tensor:
    """Return volumes of `output_size`, each element the mean of an equal part of `x`."""
    return adaptive_pool(3, x, output_size, "avg", spatial.is_channels_last(data_format, 3))


@public_with(return_indices="return_mask")
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Return sequences of `output_size`, each element the maximum of an equal part of `x`."""
    return _adaptive_max_pool(1, x, output_size, return_mask)


@public_with(return_indices="return_mask")
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Return images of `output_size`, each element the maximum of an equal part of `x`."""
    return _adaptive_max_pool(2, x, output_size, return_mask)


@public_with(return_indices="return_mask")
def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Return volumes of `output_size`, each element the maximum of an equal part of `x`."""
    return _adaptive_max_pool(3, x, output_size, return_mask)
