"""Normalising by statistics of a batch, a layer, a group of channels or a neighbourhood."""

from __future__ import annotations

import functools
import math
import typing
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match, normalize_axis
from piragua._src.dispatch import Amp, Array, Axes, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_axes, as_int, as_number, as_sizes
from piragua._src.dispatch.fusing import MIN_ELEMENTS, fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.opdef import Function
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import has_test_form
from piragua._src.ops import work
from piragua._src.ops.basic import (
    as_type,
    detach,
    expand,
    full,
    meta_of,
    reshape,
    transpose,
    widened,
    widened_array,
)
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.composite import composite
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.linalg.vector_norms import p_norm
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.pooling import pool2d
from piragua._src.ops.reduction import reduce_mean, reduce_sum, reduced

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]


def _centred(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean over `axes`, `x` less that mean, and the biased variance."""
    mean = reduce_mean(x, axes, True)
    centred = x - mean
    return mean, centred, reduce_mean(centred * centred, axes, True)


@op(name="piragua.moments", accepts=dtypes.FLOATS)
def moments(x: Meta, axes: Axes) -> tuple[Meta, Meta]:
    """Return the mean and the biased variance over `axes`, which stay with a length of 1."""
    return (reduced(x, axes, keepdim=True),) * 2


@moments.decomposition
def _(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    mean, _, variance = _centred(widened(x), axes)
    return as_type(mean, x.dtype), as_type(variance, x.dtype)


@moments.vjp("x")
def _(grad: tuple[Tensor, Tensor], x: Tensor, out: tuple[Tensor, Tensor], axes: Axes) -> Tensor:
    # The deviations sum to zero, which saves the variance a pass for its share of the mean's.
    count: Any = sizes.product(x.meta.shape[axis] for axis in axes)
    return (x - out[0]) * (2 * grad[1] / count) + grad[0] / count


def _standardized(x: Tensor, first_axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return `x` with mean 0 and variance 1 from `first_axis` on, and what scaled it."""
    _, centred, variance = _centred(widened(x), tuple(range(first_axis, x.ndim)))
    factor = 1 / sqrt(variance + epsilon)  # each pass over a row would divide again
    return centred * factor, factor


@op(
    name="pd_op.layer_norm",
    accepts=dtypes.FLOATS,
    amp=Amp.FLOAT32 | Amp.MIXED,
    tags=Tag.SIZE_FREE | Tag.ACCUMULATES,
    payoff=work.MANY_PASSES,
)
def layer_norm_op(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float, begin_norm_axis: int
) -> Meta:
    """Return `x` standardised over the axes from `begin_norm_axis`, times `scale`, plus `bias`.

    Those two are flat. They have the dtype of `x`, or the one in which `x` is computed.
    """
    if not 0 <= begin_norm_axis < x.rank:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is not an axis of {list(x.shape)}")
    count = sizes.product(x.shape[begin_norm_axis:])
    for name, meta in (("scale", scale), ("bias", bias)):
        if meta and meta.dtype not in (x.dtype, dtypes.widened(x.dtype)):
            raise DTypeError(f"x is {x.dtype.label}, but {name} is {meta.dtype.label}")
        if meta and not may_match(meta.shape, (count,)):
            raise ValueError(f"{name} must have the shape [{count}], not {list(meta.shape)}")
    return x


@layer_norm_op.reference
def _(x: Array, scale: Any, bias: Any, epsilon: float, begin_norm_axis: int) -> Array:
    count = math.prod(x.shape[begin_norm_axis:])
    rows = widened_array(x).reshape(math.prod(x.shape[:begin_norm_axis]), count)
    rows = rows - rows.sum(1, keepdims=True) / count
    rows /= np.sqrt((rows * rows).sum(1, keepdims=True) / count + epsilon)
    if scale is not None:
        rows *= scale
    if bias is not None:
        rows += bias
    return rows.reshape(x.shape)


@layer_norm_op.decomposition
def _(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Tensor:
    result, shape = _standardized(x, begin_norm_axis, epsilon)[0], x.meta.shape[begin_norm_axis:]
    if scale is not None:
        result = result * reshape(scale, shape)
    return as_type(result if bias is None else result + reshape(bias, shape), x.dtype)


def _summed_over_rows(x: Tensor, begin_norm_axis: int) -> Tensor:
    total = reduce_sum(widened(x), tuple(range(begin_norm_axis))) if begin_norm_axis else widened(x)
    return reshape(total, (total.meta.numel,))


@layer_norm_op.vjp("x")
def _(
    grad: Tensor, x: Tensor, scale: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Tensor:
    unit, factor = _standardized(x, begin_norm_axis, epsilon)
    axes, grad = tuple(range(begin_norm_axis, x.ndim)), widened(grad)
    if scale is not None:
        grad = grad * reshape(scale, x.meta.shape[begin_norm_axis:])
    explained = reduce_mean(grad, axes, True) + unit * reduce_mean(grad * unit, axes, True)
    return (grad - explained) * factor


@layer_norm_op.vjp("scale")
def _(grad: Tensor, x: Tensor, epsilon: float, begin_norm_axis: int) -> Tensor:
    unit = _standardized(x, begin_norm_axis, epsilon)[0]
    return _summed_over_rows(grad * unit, begin_norm_axis)


@layer_norm_op.vjp("bias")
def _(grad: Tensor, begin_norm_axis: int) -> Tensor:
    return _summed_over_rows(grad, begin_norm_axis)


def _first_normalized_axis(x: Tensor, normalized_shape: Any) -> int:
    shape = as_sizes(normalized_shape)
    if not shape or not may_match(meta_of(x).shape[-len(shape) :], shape):
        found = list(meta_of(x).shape)
        raise ValueError(f"the shape {found} does not end in normalized_shape {list(shape)}")
    return x.ndim - len(shape)


def _flat(x: Tensor | None, name: str) -> Tensor | None:
    return x if x is None or meta_of(x, name).rank == 1 else reshape(x, (x.meta.numel,))


@public_with(eps="epsilon", amp=Amp.FLOAT32 | Amp.MIXED)
def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Return `x` standardised over its last axes, times `weight`, plus `bias`."""
    axis = _first_normalized_axis(x, normalized_shape)
    scale, shift = _flat(weight, "weight"), _flat(bias, "bias")
    if x.dtype is dtypes.float32:  # at level O2, embeddings stay float32 while norms are bfloat16
        scale, shift = (None if part is None else widened(part) for part in (scale, shift))
    return _layer_norm(x, scale, shift, epsilon, axis)


@fused("scale")
def _layer_norm(x: Tensor, scale: Any, shift: Any, epsilon: float, axis: int) -> Tensor:
    return layer_norm_op(x, scale, shift, epsilon, axis)


@public_with(amp=Amp.MIXED | Amp.FIRST_ONLY)
@has_test_form(use_global_stats=True)
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    """Return each channel of `x` standardised, times `weight`, plus `bias`.

    Training uses the mean and the biased variance of the batch, and moves the running statistics
    towards them by `1 - momentum`. `use_global_stats`, if given, overrules `training`.
    """
    channels_last = spatial.is_channels_last(data_format)
    if meta_of(x).rank < 2:
        raise ValueError(f"batch_norm: x needs a batch and channels, not {list(x.meta.shape)}")
    args = x, running_mean, running_var, weight, bias, epsilon, channels_last
    if not training if use_global_stats is None else use_global_stats:
        return batch_norm_op(*args)
    result, *moved = batch_norm_training(*args, momentum)
    # As in Paddle, a channel of one element passes unchanged, and leaves the statistics alone.
    lengths = [x.meta.shape[axis] for axis in spatial.batch_axes(x, channels_last)]
    if not any(isinstance(length, int) and length > 1 for length in lengths):
        has_spread = full((), sizes.product(lengths), dtypes.int64) > 1
        result = where(has_spread, result, x)
        moved = [where(has_spread, *pair) for pair in zip(moved, args[1:], strict=False)]
    with using(grad_enabled=False):  # as in Paddle, graphs that read them can still be walked
        overwrite(running_mean, moved[0], is_update=True)
        overwrite(running_var, moved[1], is_update=True)
    return result


def _check_channels(x: Meta, channels_last: bool, **per_channel: Meta | None) -> Meta:
    """Refuse operands that are not one value for each channel. Return the result's Meta."""
    if x.rank < 2:
        raise ValueError(f"x needs a batch and channels, but its shape is {list(x.shape)}")
    shape, axis = list(x.shape), x.rank - 1 if channels_last else 1
    for name, meta in per_channel.items():
        if meta is None:
            continue
        if meta.dtype not in dtypes.FLOATS:
            raise DTypeError(f"{name} is {meta.dtype.label}, but must be a float")
        if not may_match(meta.shape, (shape[axis],)):
            raise ValueError(f"{name} must have the shape [{shape[axis]}], not {list(meta.shape)}")
        if isinstance(meta.shape[0], int):  # they may know the channels where `x` does not
            shape[axis] = meta.shape[0]
    return x.with_shape(tuple(shape))


_norm = functools.partial(composite, accepts=dtypes.FLOATS, tags=Tag.TOTAL | Tag.SIZE_FREE)


@_norm(name="pd_op.batch_norm", constant_operands=["mean", "variance"])
def batch_norm_op(
    x: Meta,
    mean: Meta,
    variance: Meta,
    scale: Meta | None,
    bias: Meta | None,
    epsilon: float,
    channels_last: bool,
) -> Meta:
    """Return each channel of `x` standardised by the running statistics, scaled and shifted."""
    return _check_channels(x, channels_last, mean=mean, variance=variance, scale=scale, bias=bias)


@_norm(constant_operands=["mean", "variance"])
def batch_norm_training(
    x: Meta,
    mean: Meta,
    variance: Meta,
    scale: Meta | None,
    bias: Meta | None,
    epsilon: float,
    channels_last: bool,
    momentum: float,
) -> tuple[Meta, Meta, Meta]:
    """Return the batch norm by the statistics of `x`, and the next running mean and variance."""
    result = batch_norm_op.meta_rule(x, mean, variance, scale, bias, epsilon, channels_last)
    return result, mean, variance


def _per_channel(
    x: Tensor,
    channels_last: bool,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor | int, Tensor | None]:
    """Return a batch norm's operands in the dtype of `x`, shaped to broadcast against it."""

    def shaped(values: Tensor, name: str) -> Tensor:
        return as_type(spatial.per_channel(values, x, channels_last, name), x.dtype)

    return (
        shaped(detach(mean), "running_mean"),
        shaped(detach(variance), "running_var"),
        1 if scale is None else shaped(scale, "weight"),
        None if bias is None else shaped(bias, "bias"),
    )


@batch_norm_op.decomposition
@fused("running_mean")
def _batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    channels_last: bool,
) -> Tensor:
    wide = widened(x)
    operands = running_mean, running_var, weight, bias
    mean, variance, scale, shift = _per_channel(wide, channels_last, *operands)
    gain = scale / sqrt(variance + epsilon)
    shift = -mean * gain if shift is None else shift - mean * gain
    return as_type(wide * gain + shift, x.dtype)  # this form folds into a convolution


@batch_norm_training.decomposition
@fused("running_mean")
def _batch_norm_training(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    channels_last: bool,
    momentum: float,
) -> tuple[Tensor, ...]:
    wide = widened(x)
    operands = running_mean, running_var, weight, bias
    mean, variance, scale, shift = _per_channel(wide, channels_last, *operands)
    seen = moments(wide, spatial.batch_axes(x, channels_last))
    result = (wide - seen[0]) * (scale / sqrt(seen[1] + epsilon))
    statistics = zip((mean, variance), seen, (running_mean, running_var), strict=True)
    with using(grad_enabled=False):
        moved = [
            as_type(reshape(old * momentum + new * (1 - momentum), kept.meta.shape), kept.dtype)
            for old, new, kept in statistics
        ]
    return as_type(result if shift is None else result + shift, x.dtype), *moved


def _channel_count(x: Tensor, channels_last: bool) -> sizes.Size:
    if meta_of(x).rank < 2:
        raise ValueError(f"x needs a batch and channels, but its shape is {list(x.meta.shape)}")
    return x.meta.shape[-1 if channels_last else 1]


def _scaled_channels(
    unit: Tensor, x: Tensor, weight: Any, bias: Any, channels_last: bool
) -> Tensor:
    if weight is not None:
        unit = unit * spatial.per_channel(weight, x, channels_last, "weight")
    if bias is not None:
        unit = unit + spatial.per_channel(bias, x, channels_last, "bias")
    return as_type(unit, x.dtype)


def _group_norm_by_rows(
    x: Tensor, scale: Any, bias: Any, epsilon: float, groups: Any, channels_last: bool
) -> Tensor:
    """A group of a sample is one row of a layer norm. That takes the fewest ops."""
    first = spatial.to_channels_first(widened(x), channels_last)
    shape = first.meta.shape
    rows = reshape(first, (shape[0], groups, sizes.product(shape[1:]) // groups))
    unit = reshape(layer_norm_op(rows, None, None, epsilon, 2), shape)
    unit = spatial.from_channels_first(unit, channels_last)
    return _scaled_channels(unit, x, scale, bias, channels_last)


def _group_norm_by_channels(
    x: Tensor, scale: Any, bias: Any, epsilon: float, groups: int | None, channels_last: bool
) -> Tensor:
    """A group's moments are made of its channels'. That suits any order of the axes in memory."""
    wide, first = widened(x), 1 if channels_last else 2
    mean, variance = moments(wide, tuple(range(first, first + x.ndim - 2)))
    if groups is not None:
        shape = mean.meta.shape
        grouped = shape[0], groups, _channel_count(x, channels_last) // groups
        centre, spread = moments(reshape(mean, grouped), (2,))
        spread = spread + reduce_mean(reshape(variance, grouped), (2,), True)
        mean, variance = (reshape(expand(part, grouped), shape) for part in (centre, spread))
    gain = 1 / sqrt(variance + epsilon)
    if scale is not None:
        gain = gain * spatial.per_channel(scale, x, channels_last, "weight")
    return _scaled_channels((wide - mean) * gain, x, None, bias, channels_last)


_fused_group_norm = fused("scale")(_group_norm_by_channels)


def _group_norm(
    x: Tensor, scale: Any, bias: Any, epsilon: float, groups: int | None, channels_last: bool
) -> Tensor:
    """Return a group norm. Without `groups`, each channel is one."""
    channels, count = _channel_count(x, channels_last), x.meta.numel
    if x.ndim > 2 and not (isinstance(count, int) and count < MIN_ELEMENTS):
        return _fused_group_norm(x, scale, bias, epsilon, groups, channels_last)
    return _group_norm_by_rows(x, scale, bias, epsilon, groups or channels, channels_last)


@_norm(name="pd_op.group_norm")
def group_norm_op(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float, groups: int, channels_last: bool
) -> Meta:
    """Return each sample's groups of channels standardised, times `scale`, plus `bias`."""
    result = _check_channels(x, channels_last, scale=scale, bias=bias)
    channels = result.shape[-1 if channels_last else 1]
    if groups < 1 or not sizes.may_equal(channels % groups, 0):
        raise ValueError(f"{groups} groups do not divide {channels} channels")
    return result


@group_norm_op.decomposition
def _(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _group_norm(x, scale, bias, epsilon, groups, channels_last)


@_norm(name="pd_op.instance_norm")
def instance_norm_op(
    x: Meta, scale: Meta | None, bias: Meta | None, epsilon: float, channels_last: bool
) -> Meta:
    """Return each channel of each sample standardised, times `scale`, plus `bias`."""
    return _check_channels(x, channels_last, scale=scale, bias=bias)


@instance_norm_op.decomposition
def _(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, channels_last: bool
) -> Tensor:
    return _group_norm(x, scale, bias, epsilon, None, channels_last)


@_norm(name="pd_op.rms_norm")
def rms_norm_op(x: Meta, scale: Meta | None, epsilon: float, begin_norm_axis: int) -> Meta:
    """Return `x` over its root mean square along the axes from `begin_norm_axis`, times `scale`."""
    if not 0 <= begin_norm_axis < x.rank:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is not an axis of {list(x.shape)}")
    shape = x.shape[begin_norm_axis:]
    if scale is not None and not (scale.dtype in dtypes.FLOATS and may_match(scale.shape, shape)):
        raise ValueError(f"scale must be floats of the shape {list(shape)}")
    return x


@rms_norm_op.decomposition
def _(x: Tensor, scale: Tensor | None, epsilon: float, begin_norm_axis: int) -> Tensor:
    wide, axes = widened(x), tuple(range(begin_norm_axis, x.ndim))
    result = wide / sqrt(reduce_mean(wide * wide, axes, True) + epsilon)
    if scale is not None:
        result = result * reshape(scale, x.meta.shape[begin_norm_axis:])
    return as_type(result, x.dtype)


def _or_weight_first(function: Function) -> Function:
    """Let `group_norm` also be called in PyTorch's order, with `weight, bias, eps`."""
    order = ("weight", "bias", "epsilon", "data_format", "name")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 2 and isinstance(args[2], Tensor | None):
            return function(*args[:2], **dict(zip(order, args[2:], strict=False)), **kwargs)
        return function(*args, **kwargs)

    return typing.cast(Function, call)


@_or_weight_first
@public_with(eps="epsilon", amp=Amp.FLOAT32 | Amp.MIXED)
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: Any = 1e-5,
    weight: Any = None,
    bias: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return each sample's groups of channels standardised, times `weight`, plus `bias`."""
    channels_last, groups = spatial.is_channels_last(data_format), as_int(num_groups)
    channels = _channel_count(x, channels_last)
    if groups < 1 or not sizes.may_equal(channels % groups, 0):
        raise ValueError(f"group_norm: {groups} groups do not divide {channels} channels")
    return group_norm_op(x, weight, bias, epsilon, groups, channels_last)


@public_with(amp=Amp.MIXED)
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    """Return each channel of each sample standardised, times `weight`, plus `bias`.

    As in Paddle, the running statistics and their options are obsolete and have no effect.
    """
    return instance_norm_op(x, weight, bias, eps, spatial.is_channels_last(data_format))


@public
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Return `input` divided by the root mean square over its last axes, times `weight`."""
    return rms_norm_op(input, weight, eps, _first_normalized_axis(input, normalized_shape))


@public
def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
) -> Tensor:
    """Return `x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    channels_last, wide, size = spatial.is_channels_last(data_format), widened(x), as_int(size)
    if x.ndim < 3 or size < 1:
        found = f"{list(x.meta.shape)} and {size}"
        raise ValueError(
            f"local_response_norm: needs 3 axes or more and a positive size, not {found}"
        )
    shape, axis = x.meta.shape, x.ndim - 1 if channels_last else 1
    columns = (sizes.product(shape[:axis]), 1, shape[axis], sizes.product(shape[axis + 1 :]))
    squares = pad_axis(reshape(wide * wide, columns), 2, size // 2, (size - 1) // 2)
    means = pool2d(squares, (size, 1), (1, 1), (0, 0, 0, 0), "avg", False, True, False)
    return as_type(wide / (reshape(means, shape) * alpha + k) ** beta, x.dtype)


@public_with(eps="epsilon")
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Return `x` divided by its norm of order `p` along `axis`, or by `epsilon` if that is more."""
    result = _normalize(x, as_number(p), as_axes(axis, meta_of(x).rank), epsilon)
    return result if out is None else overwrite(out, result)


@fused()
def _normalize(x: Tensor, p: float, axes: Axes, epsilon: float) -> Tensor:
    wide = widened(x)
    return as_type(wide / maximum(p_norm(wide, p, axes, True), epsilon), x.dtype)


def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iters: int, eps: float
) -> Tensor:
    """Return `weight` divided by its largest singular value, estimated starting from `u`, `v`.

    The weight counts as a matrix with a row for each index of `dim`.
    """
    if power_iters > 1000:  # each one adds ops to a Program
        raise ValueError(f"spectral_norm: power_iters must be at most 1000, not {power_iters}")
    dim = normalize_axis(dim, meta_of(weight, "weight").rank)
    rows = transpose(weight, (dim, *(n for n in range(weight.ndim) if n != dim)))
    matrix = reshape(rows, (rows.meta.shape[0], -1))
    u, v, fixed = detach(u), detach(v), detach(matrix)
    for _ in range(power_iters):
        v = matmul(u, fixed)
        v = v / (p_norm(v, 2) + eps)
        u = matmul(fixed, v)
        u = u / (p_norm(u, 2) + eps)
    return weight / matmul(u, matmul(matrix, v))
