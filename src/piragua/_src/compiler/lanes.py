"""Patterns for matmuls and convolutions that would leave most lanes of a CPU's vectors idle."""

from __future__ import annotations

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.views import estimate
from piragua._src.ops.basic import expand, reshape, transpose
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import (
    convolution2d,
    convolution2d_transpose,
    convolution_weight_grad,
)
from piragua._src.ops.reduction import reduce_sum

_MIN_DOT_LENGTH = 8
_MAX_MULTIPLIER = 8


def wastes_lanes(op: Operation) -> bool:
    """Tell whether one of `PATTERNS` applies."""
    return _is_dot_products(op) or _is_outer_product(op) or _depth_multiplier(op) > 1


def _is_dot_products(op: Operation) -> bool:
    """Tell whether it is a matmul with one column, and rows of more than a few elements."""
    if op.definition is not matmul or op.result.meta.dtype not in dtypes.NATIVE_FLOATS:
        return False
    x, y = (operand.meta.shape for operand in op.operands)
    if len(x) < 2 or op.result.meta.lod:  # a reduction would drop the LoD
        return False
    length = x[-2 if op.attrs["transpose_x"] else -1]
    column = (1, length) if op.attrs["transpose_y"] else (length, 1)
    return (y == (length,) or y[-2:] == column) and estimate(length) >= _MIN_DOT_LENGTH


@pattern(matmul)
def reduce_dot_products(op: Operation, build: Builder) -> Value | None:
    """A matmul's vectors lie along its columns. With one column, a reduction fills them better."""
    if not _is_dot_products(op):
        return None

    def dot_products(x: Tensor, y: Tensor) -> Tensor:
        axis = -2 if op.attrs["transpose_x"] else -1
        length = x.meta.shape[axis]
        vector = reshape(y, (*y.meta.shape[:-2], *((length, 1) if axis == -2 else (1, length))))
        return reshape(reduce_sum(x * vector, axis, True), op.result.meta.shape)

    return build(dot_products, *op.operands)


def _is_outer_product(op: Operation) -> bool:
    """Tell whether it is a matmul of matrices in which each sum has one term."""
    if op.definition is not matmul or op.result.meta.dtype not in dtypes.NATIVE_FLOATS:
        return False
    x, y = (operand.meta.shape for operand in op.operands)
    if min(len(x), len(y)) < 2:
        return False
    lengths = x[-2 if op.attrs["transpose_x"] else -1], y[-1 if op.attrs["transpose_y"] else -2]
    return lengths == (1, 1)


@pattern(matmul)
def multiply_outer_products(op: Operation, build: Builder) -> Value | None:
    """A column times a row only streams its result, which a loop does best."""
    if not _is_outer_product(op):
        return None

    def product(x: Tensor, y: Tensor) -> Tensor:
        rows, columns = op.result.meta.shape[-2:]
        column = reshape(x, (*x.meta.shape[:-2], rows, 1))
        return column * reshape(y, (*y.meta.shape[:-2], 1, columns))

    return build(product, *op.operands)


_DEPTHWISE = convolution2d, convolution2d_transpose, convolution_weight_grad


def _depth_multiplier(op: Operation) -> int:
    """Return how many filters a depthwise op has for each channel if that is a few, and else 1."""
    if op.definition not in _DEPTHWISE or op.result.meta.rank != 4 or op.attrs["groups"] == 1:
        return 1
    weight = op.result if op.definition is convolution_weight_grad else op.operands[1]
    filters, inputs = weight.meta.shape[:2]
    channels = op.operands[0].meta.shape[-1 if op.attrs["channels_last"] else 1]
    if not isinstance(filters, int) or inputs != 1 or not sizes.is_known([channels]):
        return 1
    multiplier: int = filters // op.attrs["groups"]
    is_native = op.result.meta.dtype in dtypes.NATIVE_FLOATS
    return multiplier if is_native and multiplier <= _MAX_MULTIPLIER else 1


@pattern(*_DEPTHWISE)
def give_each_filter_a_channel(op: Operation, build: Builder) -> Value | None:
    """With each channel repeated for its filters, the depthwise kernels serve."""
    multiplier, groups = _depth_multiplier(op), op.attrs["groups"]
    if multiplier <= 1:
        return None
    attrs = op.attrs | {"groups": groups * multiplier, "channels_last": True}
    is_last = op.attrs["channels_last"]

    def depthwise(x: Tensor, other: Tensor) -> Tensor:
        x = x if is_last else transpose(x, (0, 2, 3, 1))
        if op.definition is convolution2d_transpose:
            parts = convolution2d_transpose(x, other, *attrs.values())
            result = reduce_sum(reshape(parts, (*parts.meta.shape[:-1], groups, multiplier)), -1)
        else:
            pixels = x.meta.shape[:-1]
            repeated = expand(reshape(x, (*pixels, groups, 1)), (*pixels, groups, multiplier))
            x = reshape(repeated, (*pixels, groups * multiplier))
            if op.definition is convolution_weight_grad:
                grad = other if is_last else transpose(other, (0, 2, 3, 1))
                return convolution_weight_grad(x, grad, *attrs.values())
            result = convolution2d(x, other, *attrs.values())
        return result if is_last else transpose(result, (0, 3, 1, 2))

    return build(depthwise, *op.operands)


PATTERNS = [reduce_dot_products, multiply_outer_products, give_each_filter_a_channel]
