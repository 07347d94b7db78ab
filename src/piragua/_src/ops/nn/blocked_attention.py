"""Attention as a back end computes it, a block of scores at a time, and its gradient.

Only the compiler and large eager calls make these ops, so no file holds them. Their
decompositions, which store every score, serve gradients of higher orders and calls that a plan
refuses.
"""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, float32
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor, op
from piragua._src.ops.basic import as_type, detach, expand, filled_like, full, reshape, widened
from piragua._src.ops.comparison import where
from piragua._src.ops.exponential import exp
from piragua._src.ops.gather import positions
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.dropout import dropout_op
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.shapes import unsqueeze

DTYPES = frozenset([float32, *dtypes.LOW_PRECISION])
MAX_WIDTH = 512  # features of a head; a block of wider ones would not fit in scratch memory


def fits(query: Meta, key: Meta, value: Meta) -> bool:
    """Tell whether `blocked_attention` serves these. A plan checks the widths that are unknown."""
    widths = (x.shape[-1] for x in (query, value))
    is_narrow = all(not isinstance(width, int) or width <= MAX_WIDTH for width in widths)
    is_plain = all(x.dtype in DTYPES and not (x.lod or 0 in x.shape) for x in (query, key, value))
    return is_narrow and is_plain and query.dtype is key.dtype


def far_below(dtype: DType) -> float:
    """Return a bias that hides a key. It is finite, so a query that sees nothing gets no NaN."""
    return float(dtype.numpy.type(-(2.0**15) if dtype is dtypes.float16 else -1e9))


def causal_bias(query: Tensor, key: Tensor) -> Tensor:
    """Return what hides from query `i` the keys after `i`."""
    is_seen = positions(key.meta.shape[-2]) <= positions(query.meta.shape[-2], 1)
    return (1 - as_type(is_seen, query.dtype)) * far_below(query.dtype)


def additive(bias: Tensor, dtype: DType) -> Tensor:
    """Return what to add to the scores. Of bools, false stands for minus infinity."""
    if bias.dtype is dtypes.bool_:
        return where(bias, full((), 0, dtype), -math.inf)
    return as_type(bias, dtype)


def repeated_heads(x: Tensor, groups: Size) -> Tensor:
    """Return [..., head, position, feature] with each head `groups` times in a row."""
    if groups == 1:
        return x
    *batch, heads, length, width = x.meta.shape
    copies = expand(unsqueeze(x, -3), (*batch, heads, groups, length, width))
    return reshape(copies, (*batch, heads * groups, length, width))


def repeated_meta(x: Meta, groups: int) -> Meta:
    """Return the Meta of `repeated_heads`."""
    return x.with_shape((*x.shape[:-3], x.shape[-3] * groups, *x.shape[-2:]))


def scores_shape(query: Meta, key: Meta, groups: int, *masks: Meta | None) -> Shape:
    """Return the shape of the scores, once the masks have been broadcast with them."""
    shape = matmul.meta_rule(query, repeated_meta(key, groups), False, True).shape
    for mask in filter(None, masks):
        shape = broadcast_shapes(shape, mask.shape)
    return shape


@op(name="piragua.blocked_attention", accepts=DTYPES)
def blocked_attention(
    query: Meta,
    key: Meta,
    value: Meta,
    scale: Meta,
    mask: Meta | None,
    bias: Meta | None,
    seed: Meta | None,
    dropout: Meta | None,
    fill: float,
    is_causal: bool,
    groups: int,
) -> tuple[Meta, Meta, Meta]:
    """Return `softmax(where(mask, scale * query @ key.T, fill) + bias) @ value`, peaks and totals.

    The last axes are head, position and feature, and `groups` heads in a row share a key and a
    value. `scale` and the probability `dropout` are single float32s, and `bias` is `additive`.

    A query's log-sum-exp is `peak + log(total)`. The two stay apart, since a huge bias would
    swallow the logarithm. A peak counts as a constant, so all of the gradient is the total's.
    """
    if any(x.rank < 3 for x in (query, key, value)):
        raise ValueError("query, key and value must have at least 3 axes")
    weights = value.with_shape(scores_shape(query, key, groups, mask, bias))
    mixed = matmul.meta_rule(weights, repeated_meta(value, groups))
    return mixed, Meta(mixed.shape[:-1], float32), Meta(mixed.shape[:-1], float32)


def _scores(
    query: Tensor,
    key: Tensor,
    scale: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    fill: float,
    is_causal: bool,
) -> Tensor:
    scores = widened(matmul(as_type(widened(query) * scale, query.dtype), key, False, True))
    if mask is not None:
        scores = where(mask, scores, fill)
    if bias is not None:
        scores = scores + additive(bias, float32)
    return scores + widened(causal_bias(query, key)) if is_causal else scores


def _dropped(x: Tensor, weights: Tensor, seed: Tensor | None, dropout: Tensor | None) -> Tensor:
    """Return `x` without the elements that dropout takes from `weights`."""
    if seed is None:
        return x
    factors = dropout_op(filled_like(weights, 1), seed, dropout, None, True)
    return where(factors != 0, x * factors, 0)


@blocked_attention.decomposition
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    seed: Tensor | None,
    dropout: Tensor | None,
    fill: float,
    is_causal: bool,
    groups: int,
) -> tuple[Tensor, Tensor, Tensor]:
    scores = _scores(query, repeated_heads(key, groups), scale, mask, bias, fill, is_causal)
    weights = softmax(scores)
    weights = as_type(_dropped(weights, weights, seed, dropout), value.dtype)
    mixed = matmul(weights, repeated_heads(value, groups))
    if scores.meta.shape[-1] == 0:
        peaks = full(scores.meta.shape[:-1], -math.inf, float32)
    else:
        peaks = amax(detach(scores), -1)
    totals = reduce_sum(exp(scores - unsqueeze(peaks, -1)), -1)
    return mixed, expand(peaks, mixed.meta.shape[:-1]), expand(totals, mixed.meta.shape[:-1])


@blocked_attention.flops
def _(out: Meta, query: Meta, key: Meta, value: Meta, *rest: Any) -> Size:
    scores = sizes.product(out.shape[:-1]) * key.shape[-2]
    return 2 * scores * (query.shape[-1] + value.shape[-1])


@blocked_attention.vjp("query", "key", "value", "bias")
def _(
    grad: tuple[Tensor, ...],
    out: tuple[Tensor, ...],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    seed: Tensor | None,
    dropout: Tensor | None,
    *options: Any,
) -> list[Tensor | None]:
    has_bias_grad = bias is not None and bias.dtype.kind == "f" and not bias.stop_gradient
    operands = query, key, value, scale, mask, bias, seed, dropout
    grads = blocked_attention_grad(grad[0], grad[2], *out, *operands, *options, has_bias_grad)
    return [*grads] if has_bias_grad else [*grads, None]


def _is_by_key(bias: Meta | None) -> bool:
    return bias is not None and bias.shape[-2:-1] in ((), (1,))


@op(name="piragua.blocked_attention_grad", accepts=DTYPES)
def blocked_attention_grad(
    mixed_grad: Meta,
    totals_grad: Meta,
    mixed: Meta,
    peaks: Meta,
    totals: Meta,
    query: Meta,
    key: Meta,
    value: Meta,
    scale: Meta,
    mask: Meta | None,
    bias: Meta | None,
    seed: Meta | None,
    dropout: Meta | None,
    fill: float,
    is_causal: bool,
    groups: int,
    has_bias_grad: bool,
) -> list[Meta]:
    """Return the gradients of the query, the key, the value and maybe the bias, as broadcast.

    Only a bias that is the same for all queries gets the sum over them.
    """
    *batch, heads, queries, _ = mixed.shape
    keys, width = value.shape[-2], query.shape[-1]
    shapes = [
        (*batch, heads, queries, width),
        (*batch, heads // groups, keys, width),
        (*batch, heads // groups, keys, value.shape[-1]),
        (*batch, heads, 1 if _is_by_key(bias) else queries, keys),
    ]
    return [Meta(shape, float32) for shape in shapes[: 3 + has_bias_grad]]


@blocked_attention_grad.decomposition
def _(
    mixed_grad: Tensor,
    totals_grad: Tensor,
    mixed: Tensor,
    peaks: Tensor,
    totals: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    seed: Tensor | None,
    dropout: Tensor | None,
    fill: float,
    is_causal: bool,
    groups: int,
    has_bias_grad: bool,
) -> list[Tensor]:
    def product(x: Tensor, y: Tensor, *transposes: bool) -> Tensor:
        return widened(matmul(as_type(x, y.dtype), y, *transposes))

    def with_rows(x: Tensor, count: Size) -> Tensor:  # a mask may have repeated a single one
        return expand(x, (*x.meta.shape[:-2], count, x.meta.shape[-1]))

    def over_groups(grad: Tensor) -> Tensor:
        *batch, heads, length, width = grad.meta.shape
        grouped = reshape(grad, (*batch, heads // groups, groups, length, width))
        return grad if groups == 1 else reduce_sum(grouped, -3)

    key, value = repeated_heads(key, groups), repeated_heads(value, groups)
    weights = softmax(_scores(query, key, scale, mask, bias, fill, is_causal))
    value_grad = product(_dropped(weights, weights, seed, dropout), mixed_grad, True, False)
    weights_grad = _dropped(product(mixed_grad, value, False, True), weights, seed, dropout)
    mean = reduce_sum(weights * weights_grad, -1) - totals * totals_grad
    bias_grad = weights * (weights_grad - unsqueeze(mean, -1))
    scores_grad = bias_grad if mask is None else where(mask, bias_grad, 0)
    *_, queries, keys = weights.meta.shape
    query_grad = product(scores_grad, with_rows(key, keys)) * scale
    key_grad = product(scores_grad, with_rows(query, queries), True, False) * scale
    if bias is not None and _is_by_key(bias.meta):
        bias_grad = reduce_sum(bias_grad, -2, True)
    grads = [query_grad, over_groups(key_grad), over_groups(value_grad), bias_grad]
    return grads[: 3 + has_bias_grad]
