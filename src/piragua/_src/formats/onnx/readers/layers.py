"""Products, norms and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.formats.kinds import Hint
from piragua._src.formats.onnx.operands import (
    Fixed,
    Learned,
    MaybeLearned,
    axis_in,
    choice,
    spread_along,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import search
from piragua._src.ops.basic import as_type, reshape, widened
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import abs as absolute
from piragua._src.ops.creation import iota
from piragua._src.ops.exponential import rsqrt, sqrt
from piragua._src.ops.linalg import solving
from piragua._src.ops.linalg.einsum import einsum
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import normalization, softmax
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.pooling import pool2d
from piragua._src.ops.reduction import reduce_mean, reduce_sum

reads = ONNX.reads


@reads("MatMul")
def _(x: Tensor, y: Tensor) -> Tensor:
    return matmul(x, y)


@reads("Gemm")
def _(
    x: Tensor,
    y: Learned,
    bias: MaybeLearned,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    product = matmul(x, y, bool(transA), bool(transB))
    result = product if alpha == 1 else product * alpha
    if bias is not None and beta != 0:
        result = result + (bias if beta == 1 else bias * beta)
    return as_type(result, x.dtype)


@reads("Einsum")
def _(inputs: list[Tensor], *, equation: str) -> Tensor:
    return einsum(equation.replace(" ", ""), *inputs)


@reads("Det")
def _(x: Tensor) -> Tensor:
    return solving.det(x)


def _reads_over_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @reads(name)
    def _(x: Tensor, *, axis: int, version: int) -> Tensor:
        axis, shape = axis_in(axis, x.ndim), x.meta.shape
        if version >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        rows = reshape(x, (*shape[:axis], sizes.product(shape[axis:])))  # all later axes count
        return reshape(function(rows, axis), shape)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = spread_along(iota(x.meta.shape[axis]), axis, x.ndim)
    return as_type(places == search.argmax(x, axis, True), x.dtype)


_reads_over_axis("Softmax", softmax.softmax_op)
_reads_over_axis("LogSoftmax", softmax.log_softmax_op)
_reads_over_axis("Hardmax", _hardmax)


@reads("BatchNormalization")
def _(
    x: Tensor,
    scale: Learned,
    bias: Learned,
    mean: Fixed,
    variance: Fixed,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> Any:
    wide = dtypes.widened(x.dtype)
    scale, bias, *running = (as_type(each, wide) for each in (scale, bias, mean, variance))
    if not training_mode:
        return normalization.batch_norm_op(x, *running, scale, bias, epsilon, False)
    axes = (0, *range(2, x.ndim))
    own_mean = reduce_mean(widened(x), axes, False)
    centred = widened(x) - spread_along(own_mean, 1, x.ndim)
    own_variance = reduce_mean(centred * centred, axes, False)
    factor = spread_along(scale * rsqrt(own_variance + epsilon), 1, x.ndim)
    pairs = zip(running, (own_mean, own_variance), strict=True)
    updated = (as_type(old * momentum + new * (1 - momentum), mean.dtype) for old, new in pairs)
    return as_type(centred * factor + spread_along(bias, 1, x.ndim), x.dtype), *updated


@reads("InstanceNormalization")
def _(x: Tensor, scale: Learned, bias: Learned, *, epsilon: float) -> Tensor:
    return normalization.instance_norm_op(x, scale, bias, epsilon, False)


# Statistics are always made in at least float32, which is all that `stash_type` may ask for.


@reads("GroupNormalization")
def _(
    x: Tensor,
    scale: Learned,
    bias: Learned,
    *,
    epsilon: float,
    num_groups: int,
    version: int,
    stash_type: Hint[int] = 1,
) -> Tensor:
    if version < 21:  # it had a scale and a bias for each group
        group = iota(x.meta.shape[1]) // (x.meta.shape[1] // num_groups)
        scale, bias = scale[group], bias[group]
    return normalization.group_norm_op(x, scale, bias, epsilon, num_groups, False)


@reads("LayerNormalization")
def _(
    x: Tensor,
    scale: Learned,
    bias: MaybeLearned,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> Any:
    choice("stash_type", stash_type, [1] if outputs > 1 else [stash_type])
    axis = axis_in(axis, x.ndim)
    shape = x.meta.shape[axis:]
    if all(each is None or _fills(each, shape) for each in (scale, bias)):
        flat = (None if each is None else _flat(each) for each in (scale, bias))
        result = normalization.layer_norm_op(x, *flat, epsilon, axis)
    else:
        result = normalization.layer_norm_op(x, None, None, epsilon, axis) * scale
        result = result if bias is None else result + bias
    if outputs == 1:
        return result
    axes, wide = tuple(range(axis, x.ndim)), as_type(x, dtypes.float32)
    mean = reduce_mean(wide, axes, True)
    return result, mean, rsqrt(reduce_mean((wide - mean) * (wide - mean), axes, True) + epsilon)


def _fills(weight: Tensor, shape: sizes.Shape) -> bool:
    """Tell whether a weight has an element for each of `shape`, and so is not broadcast."""
    pairs = zip(weight.meta.shape, shape, strict=False)
    return weight.ndim == len(shape) and all(own == length or own != 1 for own, length in pairs)


def _flat(weight: Tensor) -> Tensor:
    return weight if weight.ndim == 1 else reshape(weight, (weight.meta.numel,))


@reads("RMSNormalization")
def _(x: Tensor, scale: Learned, *, axis: int, epsilon: float, stash_type: Hint[int]) -> Tensor:
    axis = axis_in(axis, x.ndim)
    if x.dtype is scale.dtype and _fills(scale, x.meta.shape[axis:]) and scale.ndim == 1:
        return normalization.rms_norm_op(x, scale, epsilon, axis)
    return as_type(normalization.rms_norm_op(x, None, epsilon, axis), scale.dtype) * scale


@reads("LpNormalization")
def _(x: Tensor, *, axis: int, p: int) -> Tensor:
    choice("p", p, [1, 2])
    wide, axes = widened(x), (axis_in(axis, x.ndim),)
    total = reduce_sum(absolute(wide) if p == 1 else wide * wide, axes, True)
    total = where(total == 0, 1, total)
    return as_type(wide / (total if p == 1 else sqrt(total)), x.dtype)


@reads("LRN")
def _(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    (batch, channels, *lengths), wide = x.meta.shape, widened(x)
    squares = reshape(wide * wide, (batch, 1, channels, sizes.product(lengths)))
    squares = pad_axis(squares, 2, (size - 1) // 2, size // 2)
    means = pool2d(squares, (size, 1), (1, 1), (0, 0, 0, 0), "avg", False, True, False)
    return as_type(wide / (reshape(means, x.meta.shape) * alpha + bias) ** beta, x.dtype)
