"""Pools that work from the places of maxima: fractional pooling, and unpooling."""

from __future__ import annotations

import operator
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.ops.basic import cast, full, meta_of, reshape
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.creation import iota
from piragua._src.ops.nn import peaks, spatial
from piragua._src.ops.nn.pool import output_sizes, windows_of
from piragua._src.ops.random import rand

__all__ = [
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]


def _uneven_windows(length: Size, count: Size, width: int, u: Tensor) -> tuple[Tensor, Tensor]:
    """Return Graham's pseudo-random starts and ends. With a `width` of 0 the windows abut."""
    if not sizes.may_be_at_most(count + max(width - 1, 0), length):
        raise ValueError(f"output_size {count} with kernel_size {width} does not fit into {length}")
    step = full((), length - width, dtypes.float32) / sizes.maximum(count - bool(width), 1)
    if not width:  # keep the first and the last window as wide as the others
        base = length // count
        u = u * minimum((base + 2) / step - 1, (length + 1 - base) / step - (count - 1))

    def edge(number: Tensor) -> Tensor:
        return cast((number + u) * step, dtypes.int64) - cast(u * step, dtypes.int64)

    number = iota(count, dtypes.float32)
    starts = edge(number)
    return starts, starts + width if width else edge(number + 1)


def _fractional_pool(
    rank: int,
    x: Tensor,
    output_size: Any,
    kernel_size: Any,
    random_u: float | None,
    return_mask: bool,
) -> Any:
    counts = output_sizes(rank, x, output_size)
    kernel = (0,) * rank
    if kernel_size is not None:
        kernel = spatial.per_axis("kernel_size", kernel_size, rank)
    if random_u is not None and not 0 < random_u < 1:
        raise ValueError(f"random_u must lie strictly between 0 and 1, not {random_u}")
    u = rand((), dtypes.float32) if random_u is None else full((), random_u, dtypes.float32)
    axes = zip(x.meta.shape[2:], counts, kernel, strict=True)
    bounds = [_uneven_windows(*axis, u) for axis in axes]
    places = peaks.window_argmax(x, *zip(*bounds, strict=True))
    return (peaks.picked(x, places), places) if return_mask else peaks.picked(x, places)


def _unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    options: tuple[Any, Any, Any],
    data_format: str,
    output_size: Any,
) -> Tensor:
    if spatial.is_channels_last(data_format, rank):
        raise ValueError(f"unpooling needs the channels first, not data_format {data_format}")
    kernel, strides, paddings = windows_of(rank, x, *options, False)
    if not may_match(meta_of(indices, "indices").shape, x.meta.shape):
        shapes = f"{list(x.meta.shape)}, not {list(indices.meta.shape)}"
        raise ValueError(f"indices must have the shape of x, {shapes}")
    usual = tuple(
        (length - 1) * strides[n] + kernel[n] - paddings[2 * n] - paddings[2 * n + 1]
        for n, length in enumerate(x.meta.shape[2:])
    )
    lengths = usual if output_size is None else as_sizes(output_size)
    lengths = lengths[2:] if len(lengths) == rank + 2 else lengths
    spatial.check_option("output_size", lengths, rank)
    for gap, stride in zip(map(operator.sub, lengths, usual), strides, strict=True):
        if not (sizes.may_be_at_most(gap, stride - 1) and sizes.may_be_at_most(-gap, stride - 1)):
            found = f"output_size {list(lengths)}"
            raise ValueError(f"{found} must be within a stride of {list(usual)}")
    size = sizes.product(lengths)
    try:  # a negative index would count from the end, so it is moved out of range
        flat = peaks.placed(x, where(indices < 0, indices - size, indices), size, "assign")
    except RangeError:
        raise RangeError(f"every one of indices must be at least 0 and below {size}") from None
    return reshape(flat, (*x.meta.shape[:2], *lengths))


@public
def fractional_max_pool2d(
    x: Tensor,
    output_size: Any,
    kernel_size: Any = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Any:
    """Return the maxima of uneven parts of images. `random_u` fixes where the parts lie."""
    return _fractional_pool(2, x, output_size, kernel_size, random_u, return_mask)


@public
def fractional_max_pool3d(
    x: Tensor,
    output_size: Any,
    kernel_size: Any = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Any:
    """Return the maxima of uneven parts of volumes. `random_u` fixes where the parts lie."""
    return _fractional_pool(3, x, output_size, kernel_size, random_u, return_mask)


@public
def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCL",
    output_size: Any = None,
) -> Tensor:
    """Return sequences of zeros, with `x` at the `indices` that `max_pool1d` gave."""
    return _unpool(1, x, indices, (kernel_size, stride, padding), data_format, output_size)


@public
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
) -> Tensor:
    """Return images of zeros, with `x` at the `indices` that `max_pool2d` gave."""
    return _unpool(2, x, indices, (kernel_size, stride, padding), data_format, output_size)


@public
def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCDHW",
    output_size: Any = None,
) -> Tensor:
    """Return volumes of zeros, with `x` at the `indices` that `max_pool3d` gave."""
    return _unpool(3, x, indices, (kernel_size, stride, padding), data_format, output_size)
