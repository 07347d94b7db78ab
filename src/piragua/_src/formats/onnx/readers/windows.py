"""Convolutions and pools."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_ints
from piragua._src.formats.onnx.operands import (
    Learned,
    MaybeLearned,
    choice,
    sizes_in,
    spread_along,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import gather
from piragua._src.ops.arithmetic import add
from piragua._src.ops.basic import as_type, full, reshape, transpose, widened
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import abs as absolute
from piragua._src.ops.creation import iota
from piragua._src.ops.nn import pooling, spatial
from piragua._src.ops.nn.conv import convolve
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.pool import adaptive_pool
from piragua._src.ops.reduction import amax, reduce_mean, reduce_sum
from piragua._src.ops.shapes import with_length
from piragua._src.ops.slicing import slice_axis, strided_slice

reads = ONNX.reads
Ints = list[int] | None
_LAYOUTS = {1: "NCL", 2: "NCHW", 3: "NCDHW"}
_MAX_TAPS = 1024  # on one axis of a pool that is spelled out


class Axis(NamedTuple):
    """How windows lie on one axis."""

    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> int:
        """The length from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    def windows(self, length: Size) -> Size:
        """Return how many windows fit."""
        return (length + self.before + self.after - self.span) // self.stride + 1

    def sharing(self, total: Size, auto_pad: str) -> Axis:
        """Return it with some padding shared between its ends."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def axes_of(kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints) -> list[Axis]:
    """Return the axes that a node's attributes describe."""
    rank = len(kernel)
    lists = kernel, strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * 2 * rank
    if any(len(each) != rank or min(each) < 1 for each in lists) or len(pads) != 2 * rank:
        raise ValueError(f"the strides, dilations or pads do not fit a kernel of {list(kernel)}")
    if min(pads) < 0:
        raise ValueError(f"the pads {pads} are negative")
    return list(map(Axis, *lists, pads[:rank], pads[rank:]))


def _padded(x: Tensor, axes: list[Axis], auto_pad: str) -> list[Axis]:
    choice("auto_pad", auto_pad, ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if x.ndim != len(axes) + 2:
        raise ValueError(f"a kernel of {len(axes)} axes does not fit {list(x.meta.shape)}")
    if auto_pad == "NOTSET":
        return axes
    if auto_pad == "VALID":
        return [axis.sharing(0, auto_pad) for axis in axes]
    pairs = zip(axes, x.meta.shape[2:], strict=True)
    totals = (sizes.maximum(axis.span - 1 - (n - 1) % axis.stride, 0) for axis, n in pairs)
    return [axis.sharing(total, auto_pad) for axis, total in zip(axes, totals, strict=True)]


def _paddings(axes: Sequence[Axis]) -> list[Size]:
    return [width for axis in axes for width in (axis.before, axis.after)]


def _convolved(x: Tensor, weight: Tensor, bias: Any, axes: Any, group: int, extra: Any) -> Tensor:
    choice("the number of spatial axes", rank := len(axes), list(_LAYOUTS))
    _, strides, dilations, *_ = zip(*axes, strict=True)
    options = strides, _paddings(axes), dilations, group, _LAYOUTS[rank]
    return convolve(rank, x, weight, bias, *options, extra)


@reads("Conv")
def conv(
    x: Tensor,
    weight: Learned,
    bias: MaybeLearned,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    """Return ONNX's convolution."""
    axes = axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    return _convolved(x, weight, bias, _padded(x, axes, auto_pad), group, None)


def kernel_of(weight: Tensor, declared: Ints) -> Sequence[int]:
    """Return the size of a convolution's kernel."""
    own = weight.meta.shape[2:]
    if declared and not (len(own) == len(declared) and all(map(sizes.may_equal, own, declared))):
        raise ValueError(f"kernel_shape is {declared}, but the weight has {list(own)}")
    return declared or as_ints(own)


@reads("ConvTranspose")
def _(
    x: Tensor,
    weight: Learned,
    bias: MaybeLearned,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    output_padding: Ints,
    output_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    given = _padded(x, axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads), auto_pad)
    axes, beyond = [], []
    for place, (axis, length) in enumerate(zip(given, x.meta.shape[2:], strict=True)):
        extra = output_padding[place] if output_padding else 0
        whole = (length - 1) * axis.stride + axis.span
        wanted = whole + extra - axis.before - axis.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[place - len(given)] if output_shape else length * axis.stride
            total = sizes.maximum(whole + extra - wanted, 0)
            axis = axis.sharing(total, auto_pad)
        after = whole - axis.before - wanted
        axes.append(axis._replace(after=sizes.maximum(after, 0)))
        beyond.append(sizes.maximum(-after, 0))
    if all(isinstance(n, int) and n < axis.stride for n, axis in zip(beyond, axes, strict=True)):
        return _convolved(x, weight, bias, axes, group, beyond)
    result = _convolved(x, weight, None, axes, group, 0)
    for place, width in enumerate(beyond, 2):
        result = pad_axis(result, place, 0, width)
    return result if bias is None else result + spread_along(bias, 1, x.ndim)


def _rounded_up(axes: list[Axis], ceil_mode: int) -> list[Axis]:
    """Return axes with room for a last partial window, if that starts before the data end."""
    if not ceil_mode:
        return axes
    return [x._replace(after=sizes.minimum(x.after + x.stride - 1, x.span - 1)) for x in axes]


def _has_kernel(x: Tensor, axes: Sequence[Axis]) -> bool:
    is_dense = all(axis.dilation == 1 for axis in axes)
    return is_dense and len(axes) <= 3 and x.dtype in dtypes.FLOATS


def _pooled(x: Tensor, axes: list[Axis], kind: str) -> Tensor:
    """Return the maximum or the mean of the elements, without padding, in each window."""
    if len(axes) == 1:
        flat = _pooled(spatial.with_unit_height(x), [Axis(1, 1, 1, 0, 0), *axes], kind)
        return spatial.without_unit_height(flat)
    kernel, strides, *_ = zip(*axes, strict=True)
    pool = pooling.pool2d if len(axes) == 2 else pooling.pool3d
    return pool(x, kernel, strides, _paddings(axes), kind, False, True, False)


def _taps(x: Tensor, place: int, axis: Axis, fill: Any) -> Iterator[Tensor]:
    """Yield for each tap on one axis what it reads in all windows."""
    if axis.kernel > _MAX_TAPS:
        raise NotImplementedError(f"no support for such a kernel_shape above {_MAX_TAPS}")
    count = axis.windows(x.meta.shape[place])
    padded = pad_axis(x, place, axis.before, axis.after, "constant", fill)
    for start in range(0, axis.span, axis.dilation):
        end = start + (count - 1) * axis.stride + 1
        part = strided_slice(padded, (place,), (start,), (end,), (axis.stride,))
        yield reshape(part, with_length(x, place, count))


def _sums(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    for place, axis in enumerate(axes, 2):
        x = functools.reduce(add, _taps(x, place, axis, 0))
    return x


def _peaks(x: Tensor, axes: list[Axis], is_column_major: bool) -> tuple[Tensor, Tensor]:
    """Return each window's first maximum, and its place in all of `x`."""
    shape, lowest = x.meta.shape, -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype.numpy).min
    if is_column_major:
        places = reshape(iota(x.meta.numel), (*shape[:2], *shape[:1:-1]))
        places = transpose(places, (0, 1, *range(x.ndim - 1, 1, -1)))
    else:
        places = reshape(iota(x.meta.numel), shape)
    for place, axis in reversed(list(enumerate(axes, 2))):
        taps = zip(_taps(x, place, axis, lowest), _taps(places, place, axis, -1), strict=True)
        (x, places), *others = taps
        for values, at in others:
            is_better = (values > x) | (places < 0)
            x, places = where(is_better, values, x), where(is_better, at, places)
    return x, places


@reads("MaxPool")
def _(
    x: Tensor,
    *,
    auto_pad: str,
    dilations: Ints,
    kernel_shape: list[int],
    pads: Ints,
    strides: Ints,
    outputs: int,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Any:
    axes = _padded(x, axes_of(kernel_shape, strides, dilations, pads), auto_pad)
    axes = _rounded_up(axes, ceil_mode)
    if outputs == 1 and _has_kernel(x, axes):
        return _pooled(x, axes, "max")
    return _peaks(x, axes, bool(storage_order))


@reads("AveragePool")
def _(
    x: Tensor,
    *,
    auto_pad: str,
    dilations: Ints,
    kernel_shape: list[int],
    pads: Ints,
    strides: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    given = _padded(x, axes_of(kernel_shape, strides, dilations, pads), auto_pad)
    axes = _rounded_up(given, ceil_mode)
    for place, axis in enumerate(given if count_include_pad else ()):
        counted = sizes.minimum(axis.after, axes[place].after)
        if (axis.before, counted) != (0, 0):
            x = pad_axis(x, place + 2, axis.before, counted)
            axes[place] = axis._replace(before=0, after=axes[place].after - counted)
    if _has_kernel(x, axes):
        return _pooled(x, axes, "avg")
    wide = widened(x)
    counts = _sums(full((1, 1, *x.meta.shape[2:]), 1, wide.dtype), axes)
    return as_type(_sums(wide, axes) / where(counts == 0, 1, counts), x.dtype)


@reads("LpPool")
def _(
    x: Tensor,
    *,
    auto_pad: str,
    dilations: Ints,
    kernel_shape: list[int],
    p: int,
    pads: Ints,
    strides: Ints,
    ceil_mode: int = 0,
) -> Tensor:
    axes = _padded(x, axes_of(kernel_shape, strides, dilations, pads), auto_pad)
    sums = _sums(absolute(widened(x)) ** p, _rounded_up(axes, ceil_mode))
    return as_type(sums ** (1 / p), x.dtype)


@reads("GlobalAveragePool")
def _(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return adaptive_pool(2, x, 1, "avg", False)
    return reduce_mean(x, tuple(range(2, x.ndim)), True) if x.ndim > 2 else x


@reads("GlobalMaxPool")
def _(x: Tensor) -> Tensor:
    return amax(x, tuple(range(2, x.ndim)), True) if x.ndim > 2 else x


@reads("GlobalLpPool")
def _(x: Tensor, *, p: int) -> Tensor:
    powers = absolute(widened(x)) ** p
    sums = reduce_sum(powers, tuple(range(2, x.ndim)), True) if x.ndim > 2 else powers
    return as_type(sums ** (1 / p), x.dtype)


@reads("MaxUnpool")
def _(
    x: Tensor,
    places: Tensor,
    output_shape: Tensor | None,
    *,
    kernel_shape: list[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    pairs = zip(axes_of(kernel_shape, strides, None, pads), x.meta.shape[2:], strict=True)
    lengths = [(n - 1) * axis.stride + axis.span - axis.before - axis.after for axis, n in pairs]
    shape = sizes_in(output_shape) or (*x.meta.shape[:2], *lengths)
    count = sizes.product(shape)
    places = within(places, 0, count - 1, "the indices")
    return reshape(gather.scatter_at(full((count,), 0, x.dtype), [places], x), shape)


@reads("Col2Im")
def _(
    x: Tensor, image: Tensor, block: Tensor, *, dilations: Ints, pads: Ints, strides: Ints
) -> Tensor:
    lengths = sizes_in(image)
    kernel: Sequence[Any] = sizes_in(block)  # only here may a run decide it
    axes = axes_of([1] * len(kernel), strides, dilations, pads)
    axes = [axis._replace(kernel=size) for axis, size in zip(axes, kernel, strict=True)]
    rank, places, padded = len(axes), full((), 0, dtypes.int64), []
    for place, (axis, length) in enumerate(zip(axes, lengths, strict=True)):
        taps = spread_along(iota(axis.kernel) * axis.dilation, place, 2 * rank)
        starts = spread_along(iota(axis.windows(length)) * axis.stride, rank + place, 2 * rank)
        padded.append(length + axis.before + axis.after)
        places = places * padded[-1] + taps + starts
    outer = x.meta.shape[0], x.meta.shape[1] // sizes.maximum(sizes.product(kernel), 1)
    columns = reshape(x, (*outer, *places.meta.shape))
    sums = gather.summed_at((*outer, sizes.product(padded)), [places], columns, 2)
    result = reshape(sums, (*outer, *padded))
    for place, (axis, length) in enumerate(zip(axes, lengths, strict=True), 2):
        result = slice_axis(result, place, axis.before, axis.before + length)
    return result
