"""Matmuls, softmax, norms and dropout."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Axes, Symbolic, Tensor, structure
from piragua._src.formats.forms import number_in, reads, same, writes, written
from piragua._src.formats.kinds import F32, F64, I32, Bool, I32s, I64s, Text
from piragua._src.formats.rows import attr, first_present, fixed, legacy, slot
from piragua._src.formats.table.shapes import as_matrix
from piragua._src.formats.table.windows import layout_of, with_channels_first
from piragua._src.ops.basic import as_type, assign, full, reshape
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import normalization, patches, rearranging, softmax
from piragua._src.ops.nn.dropout import checked_probability, dropout, dropout_op
from piragua._src.ops.nn.linear import linear_op
from piragua._src.ops.nn.spatial import per_channel
from piragua._src.ops.random import key_for

same("matmul", matmul, "x", "y", transpose_x=Bool, transpose_y=Bool)
same("softmax", softmax.softmax_op, "x", axis=I32)
same("log_softmax", softmax.log_softmax_op, "x", axis=I32)


@reads("linear_v2")
def _linear(
    input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: Bool = False
) -> Tensor:
    if transpose_weight:
        return matmul(input, weight, False, True) + bias
    return linear_op(input, weight, bias)


@reads("legacy_matmul")
def _scaled_matmul(
    x: Tensor, y: Tensor, *, transpose_x: Bool = False, transpose_y: Bool = False, alpha: F32 = 1
) -> Tensor:
    product = matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


@reads("matmul_with_flatten")
def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: I32 = 1, y_num_col_dims: I32 = 1) -> Tensor:
    if (x.ndim - x_num_col_dims, y.ndim, y_num_col_dims) == (1, 2, 1):
        return matmul(x, y)  # a reshape keeps the LoD only if it can tell that the rows stay
    product = matmul(as_matrix(x, axis=x_num_col_dims), as_matrix(y, axis=y_num_col_dims))
    return reshape(product, x.meta.shape[:x_num_col_dims] + y.meta.shape[y_num_col_dims:])


@reads("layer_norm", results=3)
def _layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: F32 = 1e-5,
    begin_norm_axis: I32 = 1,
) -> Tensor:
    flat = [v if v is None or v.ndim == 1 else reshape(v, (-1,)) for v in (scale, bias)]
    return normalization.layer_norm_op(x, *flat, epsilon, begin_norm_axis)


@writes(normalization.layer_norm_op)
def _(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Any:
    shape = x.meta.shape
    # Paddle needs an axis of rows, and its predictor normalises only over the last axis.
    if begin_norm_axis == 0 or begin_norm_axis < x.ndim - 1:
        outer = shape[:begin_norm_axis] or (1,)
        rows = reshape(x, (*outer, sizes.product(shape[begin_norm_axis:])))
        normalized = normalization.layer_norm_op(rows, scale, bias, epsilon, len(outer))
        return reshape(normalized, shape)
    # Given only one of the two, that predictor ignores it.
    if scale is None and bias is not None:
        scale = full(bias.meta.shape, 1, bias.dtype)
    if bias is None and scale is not None:
        bias = full(scale.meta.shape, 0, scale.dtype)
    return written("layer_norm", x, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


@reads("batch_norm", "batch_norm_", "sync_batch_norm_", results=6)
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    is_test: Bool = True,
    momentum: F32 = 0.9,
    epsilon: F32 = 1e-5,
    data_format: Text = "NCHW",
    use_global_stats: Bool = False,
    trainable_statistics: Bool = False,
) -> Any:
    training = not (use_global_stats or (is_test and not trainable_statistics))
    # A loaded model never changes its own weights, so training moves copies of the statistics.
    statistics = (assign(mean), assign(variance)) if training else (mean, variance)
    layout = layout_of(data_format, 2)
    y = normalization.batch_norm(x, *statistics, scale, bias, training, momentum, epsilon, layout)
    return y, mean, variance


def _has_kernel(x: Tensor, *others: Tensor | None) -> bool:
    """Tell whether Paddle's norms take these operands on a CPU."""
    is_one_dtype = all(other is None or other.dtype is x.dtype for other in others)
    return is_one_dtype and x.dtype in (dtypes.float32, dtypes.float64) and x.ndim <= 5


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return both, since Paddle's predictor and paddle2onnx go wrong if one is left out."""
    channels = x.meta.shape[1:2]
    return (
        full(channels, 1, x.dtype) if scale is None else scale,
        full(channels, 0, x.dtype) if bias is None else bias,
    )


def _first(result: Tensor, *others: Tensor) -> Tensor:
    """Return what we use of a norm's results. Paddle keeps the others for its gradient."""
    for other in others:
        other.stop_gradient = True
    return result


def _is_weight(x: Tensor) -> bool:
    producer = x._value.producer if isinstance(x, Symbolic) else None
    return producer is not None and producer.definition is structure.parameter


@writes(normalization.batch_norm_op)
def _(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    channels_last: bool,
) -> Any:
    norm, operands = normalization.batch_norm_op, (x, mean, variance, scale, bias)
    if not _has_kernel(*operands):
        return norm.decompose(*operands, epsilon, channels_last)
    if channels_last:
        return with_channels_first(norm, *operands, epsilon)
    # Paddle's layers write the form that could move the statistics in place.
    name = "batch_norm_" if _is_weight(mean) and _is_weight(variance) else "batch_norm"
    affine = _affine(x, scale, bias)
    op = written(name, x, mean, variance, *affine, epsilon=epsilon, use_global_stats=True)
    return op.then(_first, x.meta, *[mean.meta] * 4, Meta((-1,), dtypes.uint8))


@reads("group_norm", results=3)
def _group_norm(
    x: Tensor,
    scale: Any,
    bias: Any,
    *,
    epsilon: F64 = 1e-5,
    groups: I32,
    data_format: Text = "NCHW",
) -> Any:
    layout = layout_of(data_format, x.ndim - 2)
    return normalization.group_norm(x, groups, epsilon, scale, bias, layout)


@writes(normalization.group_norm_op)
def _(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    groups: int,
    channels_last: bool,
) -> Any:
    norm, shape = normalization.group_norm_op, x.meta.shape
    if not _has_kernel(x, scale, bias):
        return norm.decompose(x, scale, bias, epsilon, groups, channels_last)
    if channels_last:
        return with_channels_first(norm, x, scale, bias, epsilon, groups)
    if x.ndim != 4:  # paddle2onnx takes only images
        images = reshape(x, (*shape[:2], sizes.product(shape[2:]), 1))
        return reshape(norm(images, scale, bias, epsilon, groups, False), shape)
    op = written("group_norm", x, *_affine(x, scale, bias), epsilon=epsilon, groups=groups)
    statistics = Meta((shape[0], groups), x.dtype)
    return op.then(_first, x.meta, statistics, statistics)


@reads("instance_norm", results=3)
def _instance_norm(x: Tensor, scale: Any, bias: Any, *, epsilon: F32 = 1e-5) -> Any:
    return normalization.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@writes(normalization.instance_norm_op)
def _(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, channels_last: bool
) -> Any:
    norm, shape = normalization.instance_norm_op, x.meta.shape
    if not _has_kernel(x, scale, bias) or x.ndim < 3:
        return norm.decompose(x, scale, bias, epsilon, channels_last)
    if channels_last:
        return with_channels_first(norm, x, scale, bias, epsilon)
    op = written("instance_norm", x, *_affine(x, scale, bias), epsilon=epsilon)
    statistics = Meta((shape[0] * shape[1],), x.dtype)
    return op.then(_first, x.meta, statistics, statistics)


# Paddle has this op, and `flash_attn`, only on a GPU, so they are saved as their decompositions.
@reads("rms_norm", results=2)
def _rms_norm(x: Tensor, scale: Any, *, normalized_shape: I64s, epsilon: F64 = 1e-5) -> Any:
    return normalization.rms_norm(x, list(normalized_shape), scale, epsilon)


@reads("lrn", results=2)
def _lrn(
    x: Tensor,
    *,
    n: I32 = 5,
    k: F32 = 2,
    alpha: F32 = 1e-4,
    beta: F32 = 0.75,
    data_format: Text = "NCHW",
) -> Any:
    # This op scales the sum of the squares, and the function their mean.
    return normalization.local_response_norm(x, n, alpha * n, beta, k, layout_of(data_format, 2))


@reads("affine_channel")
def _affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Text = "NCHW") -> Any:
    is_last = data_layout == "NHWC"
    return x * per_channel(scale, x, is_last, "scale") + per_channel(bias, x, is_last, "bias")


same("pixel_shuffle", rearranging.pixel_shuffle, "x", upscale_factor=I32, data_format=Text)
same("pixel_unshuffle", rearranging.pixel_unshuffle, "x", downscale_factor=I32, data_format=Text)
same("channel_shuffle", rearranging.channel_shuffle, "x", groups=I32, data_format=Text)
same("shuffle_channel", rearranging.channel_shuffle, "x", group=I32)
same("unfold", patches.unfold, "x", kernel_sizes=I32s, strides=I32s, paddings=I32s, dilations=I32s)


@reads("dropout", results=2)
def _dropout(
    x: Tensor,
    seed_tensor: Tensor | None,
    p: Any = 0.5,
    *,
    is_test: Bool = True,
    mode: Text = "downgrade_in_infer",
    seed: I32 = 0,
    fix_seed: Bool = False,
) -> Any:
    if is_test and mode == "upscale_in_train":
        return x
    p = number_in(p)
    if is_test and isinstance(p, Tensor):
        return x * (1 - as_type(reshape(p, ()), x.dtype))
    if not is_test and seed_tensor is not None:
        raise NotImplementedError("no support for a seed tensor in dropout")
    if not is_test and fix_seed:
        key = key_for(seed % 2**32 + 1)  # here a seed of 0 is fixed too
        return dropout_op(x, key, checked_probability(p), None, mode == "upscale_in_train")
    mode = mode if mode == "upscale_in_train" else "downscale_in_infer"
    return dropout(x, p, training=not is_test, mode=mode)


@writes(dropout_op)
def _(x: Tensor, key: Tensor | None, p: float, axes: Axes, upscales: bool) -> Any:
    if len(axes) < x.ndim:  # Paddle's op has no axes, and Paddle spells this out too
        return dropout_op.decompose(x, key, p, axes, upscales)
    mode = "upscale_in_train" if upscales else "downgrade_in_infer"
    op = written("dropout", x, None, p, is_test=key is None, mode=mode)
    return op.then(_first, x.meta, Meta(x.meta.shape, dtypes.uint8))


LAYOUT = first_present(attr("data_layout"), attr("data_format"))

# The matmuls and batch norm are in `onednn`, since they may hold its fusions.
legacy("mul", "matmul_with_flatten")
legacy("softmax", axis=first_present(attr("axis"), fixed(-1)), ignore=["data_format"])
legacy("log_softmax", axis=first_present(attr("axis"), fixed(-1)))
legacy("layer_norm", outputs=["Y"])
legacy("group_norm", data_format=LAYOUT, outputs=["Y"])
legacy("instance_norm", outputs=["Y"])
legacy("unfold", outputs=["Y"])
for _name in ("lrn", "affine_channel", "shuffle_channel", "channel_shuffle"):
    legacy(_name)
legacy("linear_v2", outputs=["out"])
legacy("rms_norm", outputs=["y"])
legacy("pixel_shuffle")
legacy("pixel_unshuffle")
legacy(
    "dropout",
    seed_tensor=slot("Seed"),
    seed=attr("seed"),
    p=attr("dropout_prob"),
    mode=attr("dropout_implementation"),
)
