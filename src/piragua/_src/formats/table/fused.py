"""Ops that Paddle's passes make of several. We take them apart, and fuse for ourselves."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import FORMS, chained, reads
from piragua._src.formats.kinds import F32, F64, I32, Bool, Hint, I32s, Text
from piragua._src.formats.rows import ROWS, attr, legacy, slot, slots
from piragua._src.formats.table import recurrent  # noqa: F401  # its rows are built on here
from piragua._src.formats.table.anchors import with_lod_of
from piragua._src.formats.table.shapes import as_matrix
from piragua._src.ops import sequences
from piragua._src.ops.basic import full, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions
from piragua._src.ops.joining import unbind
from piragua._src.ops.lod import like_rows_of, with_lod
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import relu
from piragua._src.ops.nn.attention import scaled_dot_product_attention
from piragua._src.ops.nn.embedding import embedding
from piragua._src.ops.nn.normalization import layer_norm_op
from piragua._src.ops.nn.sequence_cells import activated
from piragua._src.ops.nn.softmax import softmax_op
from piragua._src.ops.slicing import concat, strided_slice

_WEIGHT_PADDING = 4  # rows and columns that Paddle may add to a weight, for speed


@reads("fc", "gemm_epilogue")
def _fc(
    input: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: I32 = 1,
    activation_type: Text = "",
    padding_weights: Bool = False,
) -> Tensor:
    if padding_weights:
        w = strided_slice(w, (0, 1), (0, 0), (-_WEIGHT_PADDING,) * 2, (1, 1))
    y = matmul(as_matrix(input, axis=in_num_col_dims), w)
    y = activated(y if bias is None else y + reshape(bias, (-1,)), activation_type)
    return with_lod_of(reshape(y, (*input.meta.shape[:in_num_col_dims], w.meta.shape[1])), input)


def _repeated_fc(x: Tensor, w: list[Tensor], bias: list[Tensor]) -> Tensor:
    for weights in zip(w, bias, strict=True):
        x = relu(_fc(x, *weights))
    return x


@reads("skip_layernorm")
def _skip_layernorm(
    x: Tensor, y: Tensor, scale: Any, bias: Any, *, epsilon: F32, begin_norm_axis: I32
) -> Tensor:
    return layer_norm_op(x + y, scale, bias, epsilon, begin_norm_axis)


@reads("fused_fc_elementwise_layernorm", results=3)
def _fc_layernorm(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias0: Any,
    scale: Any,
    bias1: Any,
    *,
    x_num_col_dims: I32 = 1,
    activation_type: Text = "",
    epsilon: F32 = 1e-5,
    begin_norm_axis: I32 = 1,
) -> Tensor:
    x = _fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type)
    return layer_norm_op(x + y, scale, bias1, epsilon, begin_norm_axis)


@reads("fused_embedding_eltwise_layernorm")
def _embeddings_layernorm(
    ids: list[Tensor], embs: list[Tensor], bias: Tensor, scale: Tensor, *, epsilon: F32 = 1e-5
) -> Tensor:
    rows = map(gather_slices, embs, [reshape(x, x.meta.shape[:2]) for x in ids])
    return layer_norm_op(functools.reduce(operator.add, rows), scale, bias, epsilon, 2)


@reads("multihead_matmul")
def _multihead_matmul(
    input: Tensor,
    w: Tensor,
    bias: Tensor,
    bias_qk: Tensor | None,
    *,
    transpose_q: Hint[Bool] = False,
    transpose_k: Hint[Bool] = True,
    transpose_v: Hint[Bool] = False,
    alpha: F32 = 1,
    head_number: I32 = 1,
) -> Tensor:
    """Self-attention. Paddle's kernel never reads the three flags."""
    batch, length, _ = input.meta.shape
    joined = _fc(input, as_matrix(w), bias, in_num_col_dims=2)
    width = joined.meta.shape[2] // 3
    heads = reshape(joined, (batch, length, 3, head_number, width // head_number))
    query, key, value = unbind(transpose(heads, (2, 0, 3, 1, 4)))
    scores = matmul(query, key, False, True) * alpha
    mixed = matmul(softmax_op(scores if bias_qk is None else scores + bias_qk, -1), value)
    return reshape(transpose(mixed, (0, 2, 1, 3)), (batch, length, width))


@reads("flash_attn", results=4)
def _flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Hint[Any],
    attn_mask: Tensor | None,
    *,
    dropout: F32 = 0,
    causal: Bool = False,
    return_softmax: Hint[Bool] = False,
    is_test: Bool = True,
    rng_name: Hint[Text] = "",
) -> Tensor:
    """Attention, as it is exported on a GPU. Causal queries are the last of the keys."""
    if causal:
        queries, keys = q.meta.shape[1], k.meta.shape[1]
        is_seen = positions(keys) <= positions(queries, 1) + (keys - queries)
        attn_mask = where(
            is_seen, full((), 0, q.dtype) if attn_mask is None else attn_mask, -math.inf
        )
    return scaled_dot_product_attention(q, k, v, attn_mask, dropout, False, not is_test)


@reads("memory_efficient_attention", results=3)
def _efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    causal_diagonal: Any,
    seqlen_k: Any,
    max_seqlen_q: Hint[Any],
    max_seqlen_k: Hint[Any],
    *,
    causal: Bool,
    dropout_p: F64,
    scale: F32,
    is_test: Bool,
) -> Tensor:
    """Attention, as it is exported on a GPU in float32. A negative scale asks for the usual one."""
    if any(x is not None for x in (cu_seqlens_q, cu_seqlens_k, causal_diagonal, seqlen_k)):
        raise NotImplementedError("no support for cu_seqlens, causal_diagonal or seqlen_k")
    options = dropout_p, causal, not is_test, None, None if scale < 0 else scale
    return scaled_dot_product_attention(query, key, value, bias, *options)


@reads("fused_softmax_mask_upper_triangle")
def _causal_softmax(x: Tensor) -> Tensor:
    is_seen = positions(x.meta.shape[-1]) <= positions(x.meta.shape[-2], 1)
    return softmax_op(where(is_seen, x, -math.inf), -1)


@reads("fused_softmax_mask")
def _masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return softmax_op(x + mask, -1)


@reads("fused_gemm_epilogue", results=2)
def _gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, *, trans_x: Bool, trans_y: Bool, activation: Text
) -> Tensor:
    return activated(matmul(x, y, trans_x, trans_y) + bias, activation)


def _binary_and_unary(
    x: Tensor,
    y: Tensor,
    *,
    functor_list: Sequence[str],
    axis: I32 = -1,
    scale: F32 = 0,
    save_intermediate_out: Hint[Bool] = False,
) -> Tensor:
    """The list names the outer function first: `binary(x, unary(y))` or `unary(binary(x, y))`."""
    is_outer = functor_list[0].startswith("elementwise_")
    binary, unary = functor_list if is_outer else functor_list[::-1]
    if binary not in ("elementwise_add", "elementwise_mul"):
        raise NotImplementedError(f"no support for {binary!r:.40} in a fused op")
    combine = functools.partial(ROWS[binary].form.function, axis=axis)

    def act(value: Tensor) -> Tensor:
        return value * scale if unary == "scale" else activated(value, name=unary)

    return combine(x, act(y)) if is_outer else act(combine(x, y))


def _squared_mat_sub(x: Tensor, y: Tensor, *, scalar: F32 = 1) -> Tensor:
    product = matmul(x, y)
    return scalar * (product * product - matmul(x * x, y * y))


def _transpose_flatten_concat(
    x: list[Tensor], *, trans_axis: I32s, flatten_axis: I32, concat_axis: I32
) -> Tensor:
    return concat([as_matrix(transpose(v, trans_axis), axis=flatten_axis) for v in x], concat_axis)


def _seqpool_concat(x: list[Tensor], *, pooltype: Text = "SUM", axis: I32 = 1) -> Tensor:
    pooled = concat([sequences.sequence_pool(each, pooltype) for each in x], axis)
    return with_lod(pooled, [positions(pooled.meta.shape[0] + 1)])


def _seqpool_cvm_concat(
    x: list[Tensor], cvm: Tensor, *, pooltype: Text = "SUM", use_cvm: Bool = True, axis: I32 = 1
) -> Tensor:
    pools = [sequences.sequence_pool(each, pooltype) for each in x]
    joined = concat([FORMS["cvm"].function(each, cvm, use_cvm=use_cvm) for each in pools], axis)
    return with_lod(joined, [positions(joined.meta.shape[0] + 1)])


def _seqconv_relu(
    x: Tensor,
    filter: Tensor,
    bias: Tensor,
    *,
    context_length: I32,
    context_start: I32 = 0,
    context_stride: I32 = 1,
) -> Tensor:
    window = {"context_length": context_length, "context_start": context_start}
    window["context_stride"] = context_stride
    return relu(FORMS["sequence_conv"].function(x, None, filter, **window) + bias)


def _embedding_seq_pool(w: Tensor, ids: Tensor, *, padding_idx: I32 = -1) -> Tensor:
    flat = reshape(ids, ids.meta.shape[:-1])
    rows = embedding(flat, w, None if padding_idx == -1 else padding_idx)
    return sequences.sequence_pool(like_rows_of(as_matrix(rows), ids), "SUM")


def _projected(x: Tensor, weight_x: Tensor, *, use_seq: Hint[Bool] = True) -> Tensor:
    """The first stage of a fused recurrent op."""
    return like_rows_of(matmul(x, weight_x), x)


legacy("flash_attn", outputs=["out"])
legacy("memory_efficient_attention", outputs=["output"])
legacy("gemm_epilogue", outputs=["out"])
legacy("fused_softmax_mask_upper_triangle")
legacy("fusion_seqpool_cvm_concat", _seqpool_cvm_concat, x=slots("X"), cvm=slot("CVM"))
legacy("skip_layernorm")
legacy("fused_fc_elementwise_layernorm")
legacy("fused_softmax_mask")
legacy("fused_embedding_eltwise_layernorm", ids=slots("Ids"), embs=slots("Embs"))
legacy(
    "multihead_matmul", bias_qk=slot("BiasQK"), ignore=["transpose_Q", "transpose_K", "transpose_V"]
)
legacy("fusion_repeated_fc_relu", _repeated_fc, w=slots("W"), bias=slots("Bias"))
legacy("fusion_squared_mat_sub", _squared_mat_sub)
legacy("fusion_transpose_flatten_concat", _transpose_flatten_concat, x=slots("X"))
legacy("fusion_seqpool_concat", _seqpool_concat, x=slots("X"))
legacy(
    "fusion_seqconv_eltadd_relu",
    _seqconv_relu,
    context_length=attr("contextLength"),
    context_start=attr("contextStart"),
    context_stride=attr("contextStride"),
)
legacy("fused_embedding_seq_pool", _embedding_seq_pool, only={"combiner": "sum"})
for _name in ("fused_elemwise_activation", "fused_elemwise_add_activation"):
    legacy(_name, _binary_and_unary)
for _name in ("gru", "lstm"):
    legacy(
        f"fusion_{_name}",
        chained(_projected, ROWS[_name].form.function),
        weight=slot("WeightH"),
        outputs=ROWS[_name].outputs,
    )
