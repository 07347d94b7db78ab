"""Convolutions, pools and resampling. ONNX has them only with the channels first."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Ints, OpDef, Sizes, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.onnx.nodes import inputs_of, node, opset, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.table.indexing import shape_with
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose, widened
from piragua._src.ops.comparison import clip, maximum, minimum, where
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import convolution, peaks, pooling, resize, sampling, spatial
from piragua._src.ops.reduction import amax
from piragua._src.ops.rounding import floor
from piragua._src.ops.search import place_of_max

Rule = Callable[..., Any]


def _channels_first(*ops: OpDef[Any]) -> Callable[[Rule], None]:
    """Declare a rule that takes the lengths of the result first, and has no `channels_last`."""

    def transposing(rule: Rule, position: int, x: Tensor, *args: Any) -> Tensor:
        rest = list(args)
        is_last = rest.pop(position)
        counts = spatial.spatial_shape(wanted(), is_last)
        result = rule(counts, spatial.to_channels_first(x, is_last), *rest)
        return spatial.from_channels_first(result, is_last)

    def declare(rule: Rule) -> None:
        for op in ops:
            position = (*op.operand_names, *op.attribute_names).index("channels_last") - 1
            ONNX.writes(op)(functools.partial(transposing, rule, position))

    return declare


def _images(x: Tensor, counts: Sequence[Size], channels: Size | None = None) -> Meta:
    batch, own = x.meta.shape[:2]
    return Meta((batch, own if channels is None else channels, *counts), x.dtype)


def _are_attributes(paddings: Sequence[Size]) -> bool:
    return all(isinstance(width, int) and width >= 0 for width in paddings)


def _pads(paddings: Sequence[Size]) -> list[Size]:
    return [*paddings[::2], *paddings[1::2]]


def _padded(x: Tensor, paddings: Sequence[Size], fill: float = 0) -> Tensor:
    """Return `x` with (before, after) added to each spatial axis. A negative width cuts."""
    before, after = paddings[::2], paddings[1::2]
    counts = list(map(sum, zip(x.meta.shape[2:], before, after, strict=True)))
    widths = (0, 0, *before, 0, 0, *after)
    return node("Pad", x, widths, full((), fill, x.dtype), out=_images(x, counts))


@_channels_first(*convolution.CONVOLUTIONS.values())
def _(
    counts: Shape,
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
) -> Tensor:
    kernel = weight.meta.shape[2:]
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": groups}
    attrs |= {"kernel_shape": kernel} if sizes.is_known(kernel) else {}
    same = spatial.resolve_padding("SAME", x.meta.shape[2:], kernel, strides, False)
    if _are_attributes(paddings):
        attrs["pads"] = _pads(paddings)
    elif paddings == same and set(dilations) == {1}:
        attrs["auto_pad"] = "SAME_UPPER"
    else:
        x = _padded(x, paddings)
    return node("Conv", x, weight, out=_images(x, counts, weight.meta.shape[0]), **attrs)


@_channels_first(*convolution.TRANSPOSES.values())
def _(counts: Shape, x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    strides, paddings, dilations, groups, extras = options
    channels, kernel = weight.meta.shape[1] * groups, weight.meta.shape[2:]
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": groups}
    attrs |= {"kernel_shape": kernel} if sizes.is_known(kernel) else {}
    if _are_attributes((*paddings, *extras)) and all(map(operator.lt, extras, strides)):
        attrs |= {"pads": _pads(paddings), "output_padding": extras}
        return node("ConvTranspose", x, weight, out=_images(x, counts, channels), **attrs)
    widths: list[Size] = []
    for before, after, extra in zip(paddings[::2], paddings[1::2], extras, strict=True):
        widths += [-before, extra - after]
    whole = [n - a - b for n, a, b in zip(counts, widths[::2], widths[1::2], strict=True)]
    spread = node("ConvTranspose", x, weight, out=_images(x, whole, channels), **attrs)
    return _padded(spread, widths)


def _pooled(x: Tensor, counts: Shape, kind: str, kernel: Shape, **attrs: Any) -> Tensor:
    name = "MaxPool" if kind == "max" else "AveragePool"
    return node(name, x, out=_images(x, counts), kernel_shape=kernel, **attrs)


@_channels_first(pooling.pool2d, pooling.pool3d)
def _(counts: Shape, x: Tensor, kernel: Ints, strides: Ints, paddings: Sizes, *options: Any) -> Any:
    """`ceil_mode` is written as padding, since ONNX's own would drop some windows."""
    kind, ceil_mode, exclusive = options
    lengths, widths = x.meta.shape[2:], list(paddings)
    reaches = [
        (count - 1) * stride + size - length - before  # how far the last window goes past the end
        for count, stride, size, length, before in zip(
            counts, strides, kernel, lengths, paddings[::2], strict=True
        )
    ]
    for axis, reach in enumerate(reaches):
        after = paddings[2 * axis + 1] + (strides[axis] - 1) * ceil_mode
        is_known = isinstance(reach, int) and isinstance(after, int)
        widths[2 * axis + 1] = max(reach, 0) if is_known and (ceil_mode or reach > after) else after
    counts_padding = kind == "avg" and not exclusive and any(n != 0 for n in paddings[::2])
    if _are_attributes(widths) and all(n < kernel[k // 2] for k, n in enumerate(widths)):
        attrs = {"strides": strides, "pads": _pads(widths)}
        if not counts_padding:
            return _pooled(x, counts, kind, kernel, **attrs)
        if all(map(operator.le, widths[1::2], widths[::2])):
            return _pooled(x, counts, kind, kernel, count_include_pad=1, **attrs)
    widths[1::2] = [sizes.maximum(reach, 0) for reach in reaches]
    whole = _padded(x, widths, -math.inf if kind == "max" else 0)
    result = _pooled(whole, counts, kind, kernel, strides=strides)
    for axis, length in enumerate(lengths if kind == "avg" else ()):
        number = positions(counts[axis], len(lengths) - 1 - axis)
        windows = kernel, strides, paddings
        starts, ends = pooling.window_bounds(number, axis, lengths, counts, windows)
        margin = 0 if exclusive else paddings[2 * axis]
        divisor = maximum(minimum(ends, length + margin) - maximum(starts, -margin), 1)
        result = result * (kernel[axis] / as_type(divisor, x.dtype))
    return result


@_channels_first(pooling.adaptive_pool2d, pooling.adaptive_pool3d)
def _(counts: Shape, x: Tensor, output_size: Sizes, kind: str) -> Tensor:
    lengths = x.meta.shape[2:]
    if set(counts) == {1}:
        name = "GlobalMaxPool" if kind == "max" else "GlobalAveragePool"
        return node(name, x, out=_images(x, counts))
    pairs = list(zip(lengths, counts, strict=True))
    if sizes.is_known((*lengths, *counts)) and all(a % b == 0 for a, b in pairs):
        kernel = tuple(a // b for a, b in pairs)
        return _pooled(x, counts, kind, kernel, strides=kernel)
    for axis, (length, count) in reversed(list(enumerate(pairs))):
        number = positions(count, 1)
        starts, ends = pooling.window_bounds(number, axis, lengths, counts, pooling.ADAPTIVE)
        if kind == "max":
            index = minimum(starts + positions(length // count + 2), ends - 1)
            x = amax(gather_slices(x, index, 2 + axis), 3 + axis)
        else:
            is_inside = (positions(length) >= starts) & (positions(length) < ends)
            shares = as_type(is_inside, x.dtype) / as_type(ends - starts, x.dtype)
            order = list(range(x.ndim))
            order[2 + axis], order[-1] = order[-1], order[2 + axis]
            x = transpose(matmul(transpose(x, order), shares, False, True), order)
    return x


@ONNX.writes(peaks.window_argmax)
def _(x: Tensor, starts: Sequence[Tensor], ends: Sequence[Tensor]) -> Tensor:
    """The last axis goes first, so that the first of equals is the first in memory."""
    lengths = x.meta.shape[2:]
    places = expand(reshape(positions(sizes.product(lengths)), lengths), x.meta.shape)
    for axis in reversed(range(2, x.ndim)):
        length, count = lengths[axis - 2], starts[axis - 2].meta.shape[0]
        first, last = (
            reshape(clip(as_type(bound[axis - 2], dtypes.int64), 0, length), (count, 1))
            for bound in (starts, ends)
        )
        width = sizes.maximum(as_size(amax(last - first, (0, 1))), 1)
        index = clip(minimum(first + positions(width), last - 1), 0, length - 1)
        shape = shape_with(x.meta.shape, axis, count)
        x, places = gather_slices(x, index, axis), gather_slices(places, index, axis)
        best = place_of_max(x, axis + 1, True, dtypes.int64)
        x, places = (reshape(take_along(each, best, axis + 1), shape) for each in (x, places))
        places = where(reshape(first < last, (count, *[1] * (x.ndim - 1 - axis))), places, -1)
    return as_type(places, dtypes.int32)


def _exact_factors(lengths: Shape, counts: Shape, scales: Any) -> list[float] | None:
    """Return constant factors from which a runtime gets both the lengths and the steps."""
    factors = []
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        factor = scales[axis] if scales else count // length
        if isinstance(factor, sizes.Dim) or (factor * 64) % 1:  # a product must not be rounded
            return None
        if count != length * int(factor * 64) // 64:
            return None
        factors.append(float(factor))
    return factors


def _rounds_alike(length: Size, count: Size, corners: bool) -> bool:
    """Tell whether "nearest" reads what it would if the positions were not rounded."""
    if not (isinstance(length, int) and isinstance(count, int)) or count == 1:
        return True
    ours = np.floor(resize.source_positions(length, count, "nearest", corners, 0, None, 1))
    index = np.arange(count, dtype=np.float32)
    if corners:
        return np.array_equal(ours, np.floor(index * (length - 1) / (count - 1) + 0.5))
    return np.array_equal(ours, np.floor(index / (np.float32(count) / np.float32(length))))


@_channels_first(resize.resize)
def _(counts: Shape, x: Tensor, size: Sizes, mode: str, *placing: Any) -> Tensor:
    corners, align_mode, scales = placing
    lengths = x.meta.shape[2:]
    if lengths == counts:
        return x
    factors = _exact_factors(lengths, counts, None if corners else scales)
    is_served = x.dtype.kind == "f" and x.dtype is not dtypes.float64
    is_served &= corners or not scales or (factors is not None and 1 not in counts)
    if mode == "cubic":
        is_served &= len(counts) == 2 and sizes.is_known(counts) and 1 not in counts
        is_served &= not inputs_of(x, "Transpose")  # ONNX Runtime moves that past it, and fails
    if mode == "nearest" and not factors:
        is_served &= all(map(_rounds_alike, lengths, counts, [corners] * len(counts)))
    if not is_served:
        return _resampled(x, counts, mode, *placing)
    if corners:
        placement = "align_corners"
    elif mode == "nearest" or (mode == "linear" and align_mode == 1):
        placement = "asymmetric"
    else:
        may_be_one = not factors or min(factors) <= 1
        placement = "pytorch_half_pixel" if len(counts) == 2 and may_be_one else "half_pixel"
    attrs = {"mode": mode, "coordinate_transformation_mode": placement}
    if mode == "nearest":
        attrs["nearest_mode"] = "round_prefer_ceil" if corners else "floor"
    meta = _images(x, counts)
    target = [np.array([1, 1, *factors], np.float32)] if factors else [None, meta.shape]
    return node("Resize", x, None, *target, out=meta, **attrs)


def _resampled(
    x: Tensor, counts: Shape, mode: str, corners: bool, align_mode: int, scales: Any
) -> Tensor:
    """Return what `resize` does, as a weighted sum of gathers along each axis."""
    real = dtypes.float64 if x.dtype is dtypes.float64 and mode != "nearest" else dtypes.float32
    result = x if mode == "nearest" else as_type(x, real if x.dtype.kind == "f" else dtypes.float64)
    for axis, count in enumerate(counts, 2):
        length = x.meta.shape[axis]
        old, new = full((), length, real), full((), count, real)
        if corners:
            step = (old - 1) / maximum(new - 1, 1)
        else:
            step = full((), 1 / scales[axis - 2], real) if scales else old / new
            step = where(new == 1, 0, step) if len(counts) == 2 else step
        index = iota(count, real)
        if mode == "nearest":
            at = step * index + 0.5 * corners
        elif corners or (mode == "linear" and align_mode == 1):
            at = step * index
        else:
            at = step * (index + 0.5) - 0.5
        result = _sampled(result, clip(at, 0, length - 1) if mode == "linear" else at, axis, mode)
    if x.dtype.kind != "f" and mode != "nearest":
        limits = np.iinfo(x.dtype.numpy)
        result = clip(result, float(limits.min), float(limits.max))
    return as_type(result, x.dtype)


def _sampled(x: Tensor, at: Tensor, axis: int, mode: str) -> Tensor:
    def read(cell: Tensor) -> Tensor:
        return gather_slices(x, clip(as_type(cell, dtypes.int64), 0, x.meta.shape[axis] - 1), axis)

    if mode == "nearest":
        return read(floor(at))
    terms = []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        distance = abs(floor(at) + offset - at)
        weight = (
            1 - distance if mode == "linear" else resize.cubic_pieces(distance)[offset in (-1, 2)]
        )
        shape = (*at.meta.shape, *[1] * (x.ndim - 1 - axis))
        terms.append(read(floor(at) + offset) * reshape(as_type(weight, x.dtype), shape))
    return functools.reduce(Tensor.__add__, terms)


@ONNX.writes(sampling.grid_sample_op)
def _(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Any:
    if opset() < (16 if x.ndim == 4 else 20) or x.dtype is dtypes.float64:
        return NotImplemented
    mode = "linear" if mode == "bilinear" and opset() >= 20 else mode
    wide = widened(x)
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(align_corners)}
    meta = wanted().with_dtype(wide.dtype)
    return as_type(node("GridSample", wide, as_type(grid, wide.dtype), out=meta, **attrs), x.dtype)
