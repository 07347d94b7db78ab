"""The fused parts of a transformer in `paddle.incubate.nn.functional`, written with ordinary ops.

Paddle has kernels for them on GPUs alone. Here the compiler fuses them, on any device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor, public
from piragua._src.ops.basic import as_type, reshape, transpose, widened
from piragua._src.ops.comparison import clip
from piragua._src.ops.joining import stack
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import gelu, relu, silu
from piragua._src.ops.nn.attention import as_bias, attend
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.nn.normalization import layer_norm, rms_norm
from piragua._src.ops.slicing import concat

Activation = Callable[[Tensor], Tensor]


def _plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + as_type(term, x.dtype)


def _chosen(option: str, name: str, choices: dict[str, Any]) -> Any:
    require(name in choices, option, name, f"one of {', '.join(choices)}")
    return choices[name]


def _refuse_ranks(ring_id: int) -> None:
    if ring_id != -1:
        raise NotImplementedError("ring_id is not supported: use the parallel layers of fleet")


def _normed(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    return layer_norm(x, x.meta.shape[-1:], scale, bias, epsilon)


@public
def fused_matmul_bias(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> Tensor:
    """Return `x @ y + bias`."""
    return _plus(matmul(x, y, transpose_x, transpose_y), bias)


def fused_linear_activation(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str | None = None,
) -> Tensor:
    """Return `x @ y + bias` after an activation. As in cuBLAS, GELU is the one with tanh."""
    choices = {"none": lambda x: x, "relu": relu, "gelu": functools.partial(gelu, approximate=True)}
    activate: Activation = _chosen("activation", activation or "none", choices)
    return activate(fused_matmul_bias(x, y, bias, trans_x, trans_y))


@public
def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train"
) -> Tensor:
    """Return `dropout(x) + y`."""
    return dropout(x, p, training=training, mode=mode) + y


@public
def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-05,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Return `layer_norm(residual + dropout(x + bias))`."""
    total = fused_dropout_add(_plus(x, bias), residual, dropout_rate, training, mode)
    return _normed(total, ln_scale, ln_bias, ln_epsilon)


def _quantized(x: Tensor, scale: float, round_type: int, top: float, bottom: float) -> Tensor:
    """Return `x` as int8 steps of `1 / (scale * top)`, or as it is if `scale` is not positive."""
    if scale <= 0:
        return x
    require(-128 <= bottom <= top <= 127, "the bounds", (bottom, top), "within those of int8")
    exact = widened(x) * (scale * top)
    nearest = exact.round() if round_type == 0 else exact.sign() * (exact.abs() + 0.5).floor()
    return as_type(clip(nearest, bottom, top), dtypes.int8)


def _gated(activate: Activation, x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return activate(gate) * value


def fused_bias_act(
    x: Tensor,
    bias: Tensor | None = None,
    dequant_scales: Tensor | None = None,
    shift: Tensor | None = None,
    smooth: Tensor | None = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    """Return `(act(x * dequant_scales + bias) + shift) * smooth`, as int8 if `quant_scale` > 0."""
    gated = {"geglu": functools.partial(_gated, gelu), "swiglu": functools.partial(_gated, silu)}
    activate: Activation = _chosen("act_method", act_method, {"gelu": gelu, "relu": relu, **gated})
    if dequant_scales is not None:
        kinds = {"bf16": dtypes.bfloat16, "fp16": dtypes.float16, "fp32": dtypes.float32}
        dtype = _chosen("compute_dtype", compute_dtype, kinds)
        x = as_type(as_type(x, dtypes.float32) * dequant_scales, dtype)
    out = _plus(activate(_plus(x, bias)), shift)
    out = out if smooth is None else out * smooth
    return _quantized(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)


def _trailing(x: Tensor, axis: int) -> tuple[Any, ...]:
    require(-x.ndim <= axis < x.ndim, "begin_norm_axis", axis, f"an axis of {x.ndim}")
    return x.meta.shape[axis:]


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor | None]:
    """Return the RMS norm of `x + bias + residual`, and that sum if there is a residual."""
    total, shape = _plus(_plus(x, bias), residual), _trailing(x, begin_norm_axis)
    out = as_type(rms_norm(total, shape, reshape(norm_weight, shape), epsilon), x.dtype)
    out = _plus(out, None if norm_bias is None else reshape(norm_bias, shape))
    out = _quantized(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    return out, None if residual is None else total


def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Return the layer norm of `x + bias + residual_alpha * residual`, and more about that sum.

    That is the sum itself if there is a residual, and each row's mean and variance. With neither
    `norm_weight` nor `norm_bias`, the sum is not normalised.
    """
    total = _plus(_plus(x, bias), None if residual is None else residual * residual_alpha)
    shape, out = _trailing(x, begin_norm_axis), total
    if norm_weight is not None or norm_bias is not None:
        out = layer_norm(total, shape, norm_weight, norm_bias, epsilon)
    out = _quantized(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    rows = widened(total.detach()).flatten(begin_norm_axis)
    mean, variance = (reshape(x, (-1,)) for x in (rows.mean(-1), rows.var(-1, unbiased=False)))
    return out, None if residual is None else total, mean, variance


@public
def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Tensor | None = None,
    linear2_bias: Tensor | None = None,
    ln1_scale: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_scale: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-05,
    ln2_epsilon: float = 1e-05,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
) -> Tensor:
    """Return a transformer's feed-forward block: `ln1` comes before it, or `ln2` after it."""
    _refuse_ranks(ring_id)
    activate: Activation = _chosen("activation", activation, {"relu": relu, "gelu": gelu})
    hidden = _normed(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    hidden = activate(fused_matmul_bias(hidden, linear1_weight, linear1_bias))
    hidden = dropout(hidden, dropout1_rate, training=training, mode=mode)
    out = fused_matmul_bias(hidden, linear2_weight, linear2_bias)
    out = dropout(out, dropout2_rate, training=training, mode=mode)
    out = _plus(out, x if add_residual else None)
    return out if pre_layer_norm else _normed(out, ln2_scale, ln2_bias, ln2_epsilon)


@public
def fused_multi_head_attention(
    x: Tensor,
    qkv_weight: Tensor,
    linear_weight: Tensor,
    pre_layer_norm: bool = False,
    pre_ln_scale: Tensor | None = None,
    pre_ln_bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    pre_ln_epsilon: float = 1e-05,
    qkv_bias: Tensor | None = None,
    linear_bias: Tensor | None = None,
    cache_kv: Tensor | None = None,
    attn_mask: Tensor | None = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-05,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
) -> Any:
    """Return a transformer's self-attention block on `x`, and with `cache_kv` the longer cache.

    `qkv_weight` is [3, head, feature, width], or [width, 3 * width] with `transpose_qkv_wb`. The
    cache is [2, batch, head, position, feature].
    """
    _refuse_ranks(ring_id)
    require(x.ndim == 3, "x", x.shape, "[batch, position, width]")
    rank = 2 if transpose_qkv_wb else 4
    require(qkv_weight.ndim == rank, "qkv_weight", qkv_weight.shape, f"of {rank} axes")
    require(num_heads > 0 or rank == 4, "num_heads", num_heads, "given with transpose_qkv_wb")
    batch, length, width = x.meta.shape
    heads = num_heads if transpose_qkv_wb else qkv_weight.meta.shape[1]
    weight = qkv_weight if transpose_qkv_wb else reshape(qkv_weight, (-1, width))
    hidden = _normed(x, pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    bias = None if qkv_bias is None else reshape(qkv_bias, (-1,))
    packed = fused_matmul_bias(hidden, weight, bias, False, not transpose_qkv_wb)
    packed = reshape(packed, (batch, length, 3, heads, packed.meta.shape[-1] // (3 * heads)))
    query, key, value = transpose(packed, (2, 0, 3, 1, 4)).unbind(0)
    if cache_kv is not None:
        key, value = concat([cache_kv[0], key], 2), concat([cache_kv[1], value], 2)
    mask = as_bias(attn_mask, query.dtype)
    mixed, _ = attend(query, key, value, mask, None, attn_dropout_rate * training)
    if mode == "downscale_in_infer":  # `attend` has the other mode, which is larger either way
        mixed = mixed * (1 - attn_dropout_rate)
    out = fused_matmul_bias(transpose(mixed, (0, 2, 1, 3)).flatten(2), linear_weight, linear_bias)
    out = dropout(out, dropout_rate, training=training, mode=mode)
    out = _plus(out, x if add_residual else None)
    out = out if pre_layer_norm else _normed(out, ln_scale, ln_bias, ln_epsilon)
    return out if cache_kv is None else (out, stack([key, value]))
