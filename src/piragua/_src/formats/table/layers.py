"""Matrix products, softmax, norms and dropout."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import number_in, reads, same, writes_as
from piragua._src.formats.kinds import F32, F64, I32, Bool, I32s, I64s, Text
from piragua._src.formats.rows import attr, first_present, fixed, legacy, slot
from piragua._src.formats.table.shapes import as_matrix
from piragua._src.formats.table.windows import layout_of
from piragua._src.ops.basic import as_type, assign, reshape
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import normalization, patches, rearranging, softmax
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.nn.spatial import per_channel

same("matmul", matmul, "x", "y", transpose_x=Bool, transpose_y=Bool)
same("softmax", softmax.softmax_op, "x", axis=I32)
same("log_softmax", softmax.log_softmax_op, "x", axis=I32)


@reads("linear_v2")
def _linear(
    input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: Bool = False
) -> Tensor:
    return matmul(input, weight, False, transpose_weight) + bias


@reads("legacy_matmul")
def _scaled_matmul(
    x: Tensor, y: Tensor, *, transpose_x: Bool = False, transpose_y: Bool = False, alpha: F32 = 1
) -> Tensor:
    product = matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


@reads("matmul_with_flatten")
def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: I32 = 1, y_num_col_dims: I32 = 1) -> Tensor:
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


writes_as(normalization.layer_norm_op, "layer_norm")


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


@reads("instance_norm", results=3)
def _instance_norm(x: Tensor, scale: Any, bias: Any, *, epsilon: F32 = 1e-5) -> Any:
    return normalization.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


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
    mode = mode if mode == "upscale_in_train" else "downscale_in_infer"
    if is_test:
        return x if mode == "upscale_in_train" else x * (1 - _like(x, number_in(p)))
    return dropout(x, number_in(p), mode=mode)


def _like(x: Tensor, factor: Any) -> Any:
    return as_type(reshape(factor, ()), x.dtype) if isinstance(factor, Tensor) else factor


LAYOUT = first_present(attr("data_layout"), attr("data_format"))

legacy("matmul_v2", "matmul", transpose_x=attr("trans_x"), transpose_y=attr("trans_y"))
legacy(
    "matmul",
    "legacy_matmul",
    transpose_x=attr("transpose_X"),
    transpose_y=attr("transpose_Y"),
    ignore=["head_number"],
)
legacy("mul", "matmul_with_flatten")
legacy("softmax", axis=first_present(attr("axis"), fixed(-1)), ignore=["data_format"])
legacy("log_softmax", axis=first_present(attr("axis"), fixed(-1)))
legacy("layer_norm", outputs=["Y"])
legacy("group_norm", data_format=LAYOUT, outputs=["Y"])
legacy("instance_norm", outputs=["Y"])
legacy("unfold", outputs=["Y"])
for _name in ("lrn", "affine_channel", "shuffle_channel", "channel_shuffle"):
    legacy(_name)
legacy("pixel_shuffle")
legacy("pixel_unshuffle")
for _name in ("batch_norm", "sync_batch_norm"):
    legacy(_name, "batch_norm", data_format=LAYOUT, outputs=["Y"], ignore=["MomentumTensor"])
legacy(
    "dropout",
    seed_tensor=slot("Seed"),
    seed=attr("seed"),
    p=attr("dropout_prob"),
    mode=attr("dropout_implementation"),
)
