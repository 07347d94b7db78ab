"""Quantizing, dequantizing, and products of integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import Codes, Fixed, Setting, axis_in, known, spread_along
from piragua._src.formats.onnx.readers.elementwise import saturated
from piragua._src.formats.onnx.readers.windows import Ints, conv
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import NARROW, dtype_of
from piragua._src.ops import rounding
from piragua._src.ops.basic import as_type, expand, reshape
from piragua._src.ops.comparison import clip, maximum, minimum, where
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import amax, amin
from piragua._src.ops.shapes import with_length
from piragua._src.ops.slicing import slice_axis

reads = ONNX.reads
_EXACT_TERMS = 256  # products of bytes whose sum float32 holds exactly
_MAX_PARTS = 16


def _fitted(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Return scales or zero points shaped to broadcast against `x`."""
    if values.meta.numel == 1:
        return reshape(values, ())
    axis = axis_in(axis, x.ndim)
    if not block_size:
        return spread_along(values, axis, x.ndim)
    blocks = values.meta.shape[axis]
    spaced = reshape(values, with_length(values, axis, blocks, 1))
    repeated = expand(spaced, with_length(values, axis, blocks, block_size))
    whole = reshape(repeated, with_length(values, axis, blocks * block_size))
    length = x.meta.shape[axis]
    return whole if length == blocks * block_size else slice_axis(whole, axis, 0, length)


def _codes(exact: Tensor, zero: Tensor | None, dtype: DType, saturate: int = 1) -> Tensor:
    """Return the nearest value of `dtype` to each number, moved by `zero`."""
    if dtype.kind == "f":
        return saturated(_moved(as_type(exact, dtypes.float32), zero), dtype, saturate)
    limits = np.iinfo(dtype.numpy)
    return _integers(exact, zero, dtype, limits.min, limits.max)


def _integers(exact: Tensor, zero: Tensor | None, dtype: DType, low: int, high: int) -> Tensor:
    whole = rounding.round(as_type(exact, dtypes.float32 if high < 1 << 24 else dtypes.float64))
    return as_type(clip(_moved(whole, zero), float(low), float(high)), dtype)


def _moved(x: Tensor, zero: Tensor | None) -> Tensor:
    return x if zero is None else x + as_type(zero, x.dtype)


@reads("QuantizeLinear")
def _(
    x: Tensor,
    scale: Fixed,
    zero: Codes,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    exact = dtype_of(precision) if precision else scale.dtype
    exact = exact if exact.kind == "f" else dtypes.float64
    steps = as_type(x, exact) / as_type(_fitted(scale, x, axis, block_size), exact)
    if zero is not None:
        zero = _fitted(zero, x, axis, block_size)
    if narrow := NARROW.get(output_dtype):
        return _integers(steps, zero, *narrow)
    dtype = dtype_of(output_dtype) if output_dtype else dtypes.uint8
    return _codes(steps, zero, dtype if zero is None else zero.dtype, saturate)


@reads("DequantizeLinear")
def _(
    x: Codes,
    scale: Fixed,
    zero: Codes,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = as_type(x, dtypes.float32)
    if zero is not None and not _is_zero(zero):
        steps = steps - _fitted(as_type(zero, steps.dtype), x, axis, block_size)
    values = steps * _fitted(as_type(scale, steps.dtype), x, axis, block_size)
    return as_type(values, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _is_zero(x: Tensor) -> bool:
    """Without a zero point, the compiler keeps a weight as its integers."""
    found = known(x)
    return found is not None and not any(found)


@reads("DynamicQuantizeLinear")
def _(x: Tensor) -> Any:
    low, high = minimum(amin(x), 0.0), maximum(amax(x), 0.0)
    scale = where(high == low, 1.0, (high - low) / 255)
    zero = _codes(-low / scale, None, dtypes.uint8)
    return _codes(x / scale, zero, dtypes.uint8), scale, zero


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: DType) -> Tensor:
    """Return codes as floats around their zero point, which may be a vector along `axis`."""
    if zero is None or _is_zero(zero):
        return as_type(x, dtype)
    return as_type(x, dtype) - as_type(_per_line(zero, x, axis), dtype)


def _per_line(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return _fitted(values, x, axis, 0) if values.ndim <= 1 else values


def _sums(x: Tensor, y: Tensor, x_zero: Any, y_zero: Any) -> Tensor:
    """Return the exact product of two matrices of codes."""
    terms = sizes.better_known(x.meta.shape[-1], y.meta.shape[max(y.ndim - 2, 0)])
    is_short = isinstance(terms, int) and 0 < terms <= _MAX_PARTS * _EXACT_TERMS
    if x.dtype.kind == "f" or not is_short:
        wide = dtypes.float64
        product = matmul(_centred(x, x_zero, -2, wide), _centred(y, y_zero, -1, wide))
        return product if x.dtype.kind == "f" else as_type(product, dtypes.int32)
    parts = []
    for start in range(0, int(terms), _EXACT_TERMS):
        left = slice_axis(x, x.ndim - 1, start, start + _EXACT_TERMS)
        right = slice_axis(y, max(y.ndim - 2, 0), start, start + _EXACT_TERMS)
        wide = dtypes.float32
        product = matmul(_centred(left, x_zero, -2, wide), _centred(right, y_zero, -1, wide))
        parts.append(as_type(product, dtypes.int32))
    return sum(parts[1:], parts[0])


@reads("MatMulInteger")
def _(x: Tensor, y: Tensor, x_zero: Setting, y_zero: Setting) -> Tensor:
    return _sums(x, y, x_zero, y_zero)


@reads("QLinearMatMul")
def _(
    x: Tensor,
    x_scale: Fixed,
    x_zero: Fixed,
    y: Tensor,
    y_scale: Fixed,
    y_zero: Fixed,
    scale: Fixed,
    zero: Fixed,
) -> Tensor:
    sums = as_type(_sums(x, y, x_zero, y_zero), dtypes.float32)
    left, right, own = (as_type(each, sums.dtype) for each in (x_scale, y_scale, scale))
    factor = _per_line(left, x, -2) * _per_line(right, y, -1) / _per_line(own, sums, -2)
    return _codes(sums * factor, _per_line(zero, sums, -2), zero.dtype)


@reads("ConvInteger")
def _integer_conv(
    x: Tensor,
    weight: Tensor,
    x_zero: Setting,
    weight_zero: Setting,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    terms = sizes.product(weight.meta.shape[1:])
    # Winograd's method, which larger kernels may get, is not exact in float32.
    is_exact = sizes.product(weight.meta.shape[2:]) == 1 or weight.meta.shape[1] == 1
    is_exact = is_exact and sizes.is_non_negative(_EXACT_TERMS - terms)
    wide = dtypes.float32 if is_exact else dtypes.float64
    sums = conv(
        _centred(x, x_zero, 1, wide),
        _centred(weight, weight_zero, 0, wide),
        None,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return as_type(rounding.round(sums), dtypes.int32)


@reads("QLinearConv")
def _(
    x: Tensor,
    x_scale: Fixed,
    x_zero: Fixed,
    weight: Tensor,
    weight_scale: Fixed,
    weight_zero: Fixed,
    scale: Fixed,
    zero: Fixed,
    bias: Setting,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    sums = _integer_conv(
        x,
        weight,
        x_zero,
        weight_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + spread_along(bias, 1, x.ndim)
    factor = reshape(x_scale, ()) * _fitted(weight_scale, sums, 1, 0) / reshape(scale, ())
    return _codes(as_type(sums, dtypes.float32) * factor, reshape(zero, ()), zero.dtype)
