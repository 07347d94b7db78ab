"""Convolution, pooling and resizing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import assumptions, dtypes, sizes
from piragua._src.dispatch import Ints, Sizes, Tensor
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.formats.forms import is_computed, numbers_in, reads, writes, written
from piragua._src.formats.kinds import I32, Bool, F64s, I32s, I64s, Text
from piragua._src.formats.rows import attr, first_present, legacy, slot, slots
from piragua._src.formats.table import scaled_resize
from piragua._src.ops.basic import full_int_array, reshape
from piragua._src.ops.nn import convolution, peaks, pool, pooling, spatial
from piragua._src.ops.nn.conv import convolve
from piragua._src.ops.nn.interpolation import interpolate
from piragua._src.ops.nn.resize import resize, scaled_size
from piragua._src.ops.reduction import reduce_mean
from piragua._src.ops.slicing import concat, slice_axis


def is_channels_last(data_format: str) -> bool:
    """Tell whether a layout, as a file gives it, has the channels last."""
    return data_format.upper().endswith("C")  # files also say "AnyLayout", or "NCHW" for any rank


def layout_of(data_format: str, rank: int) -> str:
    """Return the proper name, for `rank` spatial axes, of a layout as a file gives it."""
    axes = {1: "L", 2: "HW"}.get(rank, "DHW")
    return f"N{axes}C" if is_channels_last(data_format) else f"NC{axes}"


def _padding(algorithm: str, paddings: Sequence[int]) -> Any:
    return paddings if algorithm == "EXPLICIT" else algorithm


def with_channels_first(op: Callable[..., Tensor], x: Tensor, *rest: Any) -> Tensor:
    """Return an op on channels-last images as its channels-first form between two transposes.

    paddle2onnx refuses channels-last windows, and pays no heed to a norm's `data_format`. Paddle's
    oneDNN predictor fails where a transpose follows a channels-last convolution or pool.
    """
    result = op(spatial.to_channels_first(x, True), *rest, False)
    return spatial.from_channels_first(result, True)


def _placement(x: Tensor, kernel: Sizes, strides: Ints, paddings: Sizes) -> dict[str, Any]:
    """Return the attributes that say where the windows lie on channels-first images."""
    attrs = {"strides": strides, "data_format": layout_of("NCHW", len(strides))}
    if sizes.is_known(paddings):
        is_even = paddings[::2] == paddings[1::2]
        return attrs | {"paddings": paddings[::2] if is_even else paddings}
    if paddings != spatial.resolve_padding("SAME", x.meta.shape[2:], kernel, strides, False):
        raise NotImplementedError("with padding that depends on an unknown size")
    return attrs | {"paddings": (0,) * len(strides), "padding_algorithm": "SAME"}


# Convolution. The legacy ops are in `onednn`, since they may hold its fusions.


@reads("conv2d", "depthwise_conv2d", "conv3d")
def _conv(
    input: Tensor,
    filter: Tensor,
    *,
    strides: I32s = (1,),
    paddings: I32s = (0,),
    padding_algorithm: Text = "EXPLICIT",
    dilations: I32s = (1,),
    groups: I32 = 1,
    data_format: Text = "NCHW",
) -> Tensor:
    rank, padding = filter.ndim - 2, _padding(padding_algorithm, paddings)
    layout = layout_of(data_format, rank)
    return convolve(rank, input, filter, None, strides, padding, dilations, groups, layout)


@reads("conv3d_transpose", output_size=I32s)
@reads("conv2d_transpose", "depthwise_conv2d_transpose")
def _conv_transpose(
    x: Tensor,
    filter: Tensor,
    output_size: Any = (),
    *,
    strides: I32s = (1,),
    paddings: I32s = (0,),
    output_padding: I32s = (),
    padding_algorithm: Text = "EXPLICIT",
    groups: I32 = 1,
    dilations: I32s = (1,),
    data_format: Text = "NCHW",
) -> Tensor:
    rank, size = filter.ndim - 2, as_sizes(output_size) or None
    options = strides, _padding(padding_algorithm, paddings), dilations, groups
    extra = 0 if size else output_padding or 0
    return convolve(rank, x, filter, None, *options, layout_of(data_format, rank), extra, size)


@writes(
    convolution.convolution2d,
    convolution.convolution3d,
    convolution.convolution2d_transpose,
    convolution.convolution3d_transpose,
)
def _(
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
    output_padding: Sizes | None = None,
) -> Any:
    rank, operands = len(strides), (x, weight, strides, paddings, dilations, groups)
    if channels_last and output_padding is None:
        return with_channels_first(convolution.CONVOLUTIONS[rank], *operands)
    if channels_last:
        transposed = convolution.TRANSPOSES[rank]
        return with_channels_first(lambda *args: transposed(*args, output_padding), *operands)
    name = f"conv{rank}d"
    attrs = _placement(x, weight.meta.shape[2:], strides, paddings)
    attrs |= {"dilations": dilations, "groups": groups}
    if output_padding is None:
        return written(name, x, weight, **attrs)
    inputs = (x, weight, ()) if rank == 2 else (x, weight)
    return written(f"{name}_transpose", *inputs, output_padding=output_padding, **attrs)


# Pooling.

_POOLS = {2: pooling.pool2d, 3: pooling.pool3d}
_MAX_MEANS = 32  # along one axis, that are saved one by one
_ADAPTIVE_POOLS = {2: pooling.adaptive_pool2d, 3: pooling.adaptive_pool3d}


@reads("pool3d", kernel_size=I64s)
@reads("pool2d")
def _pool(
    x: Tensor,
    kernel_size: Any,
    *,
    strides: I64s = (1,),
    paddings: I64s = (0,),
    ceil_mode: Bool = False,
    exclusive: Bool = True,
    data_format: Text = "NCHW",
    pooling_type: Text,
    global_pooling: Bool = False,
    adaptive: Bool = False,
    padding_algorithm: Text = "EXPLICIT",
) -> Tensor:
    rank, last = 3 if x.ndim == 5 else 2, is_channels_last(data_format)
    if global_pooling or adaptive:
        size = (1,) * rank if global_pooling else kernel_size
        return _ADAPTIVE_POOLS[rank](x, size, pooling_type, last)
    kernel, strides = as_ints(kernel_size), spatial.per_axis("strides", strides, rank)
    lengths, padding = spatial.spatial_shape(x.meta, last), _padding(padding_algorithm, paddings)
    widths = spatial.resolve_padding(padding, lengths, kernel, strides, last)
    return _POOLS[rank](x, kernel, strides, widths, pooling_type, ceil_mode, exclusive, last)


def _written_pool(x: Tensor, kernel: Sizes, **attrs: Any) -> Any:
    if len(kernel) == 2:
        return written("pool2d", x, kernel, **attrs)
    return written("pool3d", x, kernel_size=kernel, **attrs)


@writes(*_POOLS.values())
def _(
    x: Tensor,
    kernel: Ints,
    strides: Ints,
    paddings: Sizes,
    pooling_type: str,
    ceil_mode: bool,
    exclusive: bool,
    channels_last: bool,
) -> Any:
    if channels_last:
        options = kernel, strides, paddings, pooling_type, ceil_mode, exclusive
        return with_channels_first(_POOLS[len(kernel)], x, *options)
    attrs = _placement(x, kernel, strides, paddings)
    attrs |= {"pooling_type": pooling_type, "ceil_mode": ceil_mode, "exclusive": exclusive}
    return _written_pool(x, kernel, **attrs)


@writes(*_ADAPTIVE_POOLS.values())
def _(x: Tensor, size: Sizes, pooling_type: str, channels_last: bool) -> Any:
    if channels_last:
        return with_channels_first(_ADAPTIVE_POOLS[len(size)], x, size, pooling_type)
    if pooling_type == "max":  # Paddle's plain pools adapt only for averages
        return _adaptive_maxima(x, size)
    lengths = x.meta.shape[2:]
    assumed = assumptions.current() or assumptions.Assumptions()
    declared = list(map(assumed.example, lengths))
    is_small = sizes.is_known(size) and all(0 < n <= _MAX_MEANS for n in size)
    if is_small and None not in declared and any(map(operator.mod, declared, size)):
        return _uneven_means(x, lengths, size)
    attrs = _placement(x, size, (1,) * len(size), (0, 0) * len(size))
    return _written_pool(x, size, pooling_type=pooling_type, adaptive=True, **attrs)


def _uneven_means(x: Tensor, lengths: Sizes, size: Sizes) -> Tensor:
    """paddle2onnx takes an adaptive pool for a plain one, which is wrong if its windows differ."""
    for n, count in enumerate(as_ints(size)):
        axis = n + 2
        bounds = [pooling.window_bounds(i, n, lengths, size, ((), (), ())) for i in range(count)]
        x = concat(
            [reduce_mean(slice_axis(x, axis, *pair), (axis,), True) for pair in bounds], axis
        )
    return x


def _adaptive_maxima(x: Tensor, size: Sizes) -> Any:
    rank = len(size)
    if not sizes.is_known(size):
        return peaks.picked(x, pooling.peak_places(x, size, ((), (), ())))
    meta = x.meta.with_shape((*x.meta.shape[:2], *size))
    windows = {"kernel_size": size, "strides": (1,) * rank, "paddings": (0,) * rank}
    return written(f"max_pool{rank}d_with_index", x, adaptive=True, **windows).then(
        lambda maxima, _: maxima, meta, meta.with_dtype(dtypes.int32)
    )


@reads("max_pool2d_with_index", "max_pool3d_with_index", results=2)
def _pool_with_index(
    x: Tensor,
    *,
    kernel_size: I32s,
    strides: I32s = (1,),
    paddings: I32s = (0,),
    global_pooling: Bool = False,
    adaptive: Bool = False,
    ceil_mode: Bool = False,
) -> Any:
    if global_pooling or adaptive:
        function: Any = pool.adaptive_max_pool3d if x.ndim == 5 else pool.adaptive_max_pool2d
        return function(x, 1 if global_pooling else kernel_size, True)
    function = pool.max_pool3d if x.ndim == 5 else pool.max_pool2d
    return function(x, kernel_size, strides, paddings, True, ceil_mode)


for _name in ("max_pool2d_with_index", "max_pool3d_with_index"):
    legacy(_name, kernel_size=attr("ksize"), outputs=["Out", "Mask"])
legacy("pool2d", kernel_size=attr("ksize"))
legacy("pool3d", kernel_size=attr("ksize"))

# Resizing.

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


def _as_written(scale: float) -> float:
    """Return the decimal that a float32 stands for, so that 10 times 0.7 is 7, as in Paddle."""
    single = np.float32(scale)
    return float(str(single)) if float(single) == scale else scale


@reads(*[f"{method}_interp" for method in _METHODS])
def _interpolate(
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: Any,
    scale_tensor: Tensor | None,
    *,
    data_format: Text = "NCHW",
    out_d: I32 = -1,
    out_h: I32 = -1,
    out_w: I32 = -1,
    scale: F64s = (),
    interp_method: Text,
    align_corners: Bool = True,
    align_mode: I32 = 1,
) -> Tensor:
    last = is_channels_last(data_format)
    lengths = spatial.spatial_shape(x.meta, last)
    scales, size = None, as_sizes((out_d, out_h, out_w)[-len(lengths) :])
    mode = interp_method.removeprefix("bi").removeprefix("tri")
    if size_tensor is not None:
        size = as_sizes(size_tensor)
    elif out_size is not None:  # its own length may be declared as unknown
        size = as_sizes(reshape(out_size, (len(lengths),)))
    elif scale_tensor is not None and is_computed(scale_tensor):
        return scaled_resize.resize_by(x, scale_tensor, mode, align_corners, align_mode, last)
    else:
        factors = np.ravel(scale).tolist() if scale_tensor is None else numbers_in(scale_tensor)
        if factors and min(factors) > 0:
            scales = tuple(map(_as_written, factors * len(lengths)))[: len(lengths)]
            size = tuple(map(scaled_size, lengths, scales))
    return resize(x, size, mode, align_corners, align_mode, scales, last)


@functools.wraps(_interpolate)
def _first_interpolate(x: Tensor, out_size: Any, size: Any, factor: Any, **attrs: Any) -> Tensor:
    """In the ops without `_v2`, a scale decides the size alone, and not the positions."""
    lengths = spatial.spatial_shape(x.meta, is_channels_last(attrs["data_format"]))
    if size is None and out_size is None and is_computed(factor):
        factors = scaled_resize.each_factor(factor, len(lengths))
        size = scaled_resize.scaled_lengths(lengths, factors)
    elif size is None and out_size is None:
        (scale, *_) = [attrs["scale"] or 0] if factor is None else numbers_in(factor)
        size = [scaled_size(n, _as_written(scale)) for n in lengths] if scale > 0 else None
    return _interpolate(x, out_size, size, None, **attrs)


@reads("interp_antialias")
@functools.wraps(_interpolate)
def _antialiased(x: Tensor, out_size: Any, size: Any, factor: Any, **attrs: Any) -> Tensor:
    given = out_size if size is None else size
    factors: Any = list(attrs["scale"]) if factor is None else numbers_in(factor)
    factors = (factors * 2)[:2] if factors and given is None else None
    size = (attrs["out_h"], attrs["out_w"]) if given is None else given
    options = operator.itemgetter("interp_method", "align_corners", "align_mode", "data_format")
    size = None if factors else as_sizes(size)
    return interpolate(x, size, factors, *options(attrs), antialias=True)


@writes(resize)
def _(
    x: Tensor,
    size: Sizes,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scales: tuple[float, ...] | None,
    channels_last: bool,
) -> Any:
    if channels_last:
        return with_channels_first(resize, x, size, mode, align_corners, align_mode, scales)
    method = mode if mode == "nearest" else ("", "bi", "tri")[len(size) - 1] + mode
    if mode == "nearest" and len(size) == 1:
        options = mode, align_corners, align_mode, scales and (1.0, *scales), False
        image = resize(spatial.with_unit_height(x), (1, *size), *options)
        return spatial.without_unit_height(image)
    if method in ("cubic", "tricubic"):
        raise NotImplementedError(f"in the mode {mode} over {len(size)} axes")
    attrs = {"interp_method": method, "align_corners": align_corners, "align_mode": align_mode}
    attrs["data_format"], out_size = "NCHW", None
    if scales:
        attrs["scale"] = scales
    elif sizes.is_known(size):
        attrs |= dict(zip(("out_w", "out_h", "out_d"), reversed(size), strict=False))
    else:
        out_size = full_int_array(size, dtypes.int32)
    return written(f"{method}_interp", x, out_size, **attrs)


for _method in _METHODS:
    for _suffix, _meaning in (("", _first_interpolate), ("_v2", _interpolate)):
        legacy(
            f"{_method}_interp{_suffix}",
            _meaning,
            size_tensor=slots("SizeTensor"),
            scale_tensor=slot("Scale"),
            scale=attr("scale"),
            data_format=first_present(attr("data_layout"), attr("data_format")),
        )
legacy("interp_antialias", size_tensor=slots("size_tensor"), outputs=["output"])
