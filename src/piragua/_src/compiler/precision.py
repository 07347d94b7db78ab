"""Patterns that move matmuls and convolutions to bfloat16 or int8, on request."""

from __future__ import annotations

import numpy as np

from piragua._src.compiler import forms
from piragua._src.compiler.constants import is_constant, tensor_of
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor, opdef_of
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.views import estimate
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import clip
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import convolution2d
from piragua._src.ops.quantized import (
    TIES_TO_EVEN,
    along,
    dequantize_linear,
    quantize_linear,
    steps_per_unit,
)

_WINOGRAD_PIXELS = 400  # from here on, Winograd's method in float32 beats the plain sum in bfloat16


def _axes(op: Operation) -> tuple[int, int] | None:
    """Return the axis of the outputs in the weight and in the result, if such a kernel fits."""
    x, weight = op.operands
    if x.meta.dtype is not dtypes.float32 or x.meta.lod or not sizes.is_known(weight.meta.shape):
        return None
    if op.definition is matmul:
        is_plain = weight.meta.rank == 2 and x.meta.rank > 1 and not op.attrs["transpose_x"]
        axes = int(not op.attrs["transpose_y"]), x.meta.rank - 1
    else:
        is_plain, axes = op.attrs["groups"] == 1, (0, 3 if op.attrs["channels_last"] else 1)
    inputs = weight.meta.shape[1 - axes[0]] if is_plain else 0
    is_new = x.producer is None or x.producer.definition not in forms.DECODERS
    return axes if inputs >= 16 and inputs % 4 == 0 and is_new else None


@pattern(matmul, convolution2d)
def round_to_bfloat16(op: Operation, build: Builder) -> Value | None:
    """The operands of a linear op with constant weights are rounded. Its sums stay float32."""
    x, weight = op.operands
    if not is_constant(weight) or _axes(op) is None:
        return None
    if weight.meta.shape[2:] == (3, 3) and op.attrs["strides"] == (1, 1):
        pixels = estimate(op.result.meta.numel) // weight.meta.shape[0]
        if pixels >= _WINOGRAD_PIXELS:
            return None
    rounded = build(forms.from_bfloat16, build(forms.to_bfloat16, x))
    return build(opdef_of(op), rounded, weight, *op.attrs.values())


def _made_by(value: Value, definition: object) -> Operation | None:
    op = value.producer
    return (
        op if op is not None and op.definition is definition and op.attrs["qmax"] <= 127 else None
    )


@pattern(matmul, convolution2d)
def multiply_integers(op: Operation, build: Builder) -> Value | None:
    """The product of dequantized values is that of the integers, scaled."""
    axes, (left, right) = _axes(op), (_made_by(x, dequantize_linear) for x in op.operands)
    if not (axes and left and right and _made_by(left.operands[0], quantize_linear)):
        return None
    if left.attrs["quant_axis"] >= 0 or right.attrs["quant_axis"] not in (-1, axes[0]):
        return None
    if not all(map(is_constant, (left.operands[1], *right.operands))):
        return None
    weights = tensor_of(right.operands[0])._array
    if not np.array_equal(weights, np.rint(weights).clip(-128, 127)):
        return None

    def product(x: Tensor, x_scale: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        codes, weight = forms.from_code(forms.to_code(x)), as_type(weight, x.dtype)
        sums = opdef_of(op)(codes, weight, *op.attrs.values())
        unit = reshape(as_type(x_scale, x.dtype), ()) / (left.attrs["qmax"] * right.attrs["qmax"])
        shape = (-1, *[1] * (sums.ndim - 1 - axes[1]))
        return sums * (reshape(as_type(scale, x.dtype), shape) * unit)

    return build(product, *left.operands, *right.operands)


@pattern(dequantize_linear)
def scale_once(op: Operation, build: Builder) -> Value | None:
    """Dequantizing needs no division for each element."""
    if (
        op.result.meta.dtype is not dtypes.float32
        or op.operands[0].meta.dtype is not dtypes.float32
    ):
        return None
    axis, top = op.attrs["quant_axis"], op.attrs["qmax"]
    return build(lambda x, scale: x * (along(as_type(scale, x.dtype), x, axis) / top), *op.operands)


@pattern(forms.to_code)
def skip_rounding(op: Operation, build: Builder) -> Value | None:
    """`to_code` rounds by itself, if what it gets is in range."""
    source = _made_by(op.operands[0], quantize_linear)
    if source is None or source.attrs["round_type"] != TIES_TO_EVEN:
        return None
    axis, top = source.attrs["quant_axis"], source.attrs["qmax"]

    def code(x: Tensor, scale: Tensor) -> Tensor:
        return forms.to_code(clip(x * steps_per_unit(scale, x, axis, top), -top - 1, top))

    return build(code, *source.operands)
