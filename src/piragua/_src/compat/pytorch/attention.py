"""Attention as a layer, with PyTorch's options, axes and masks."""

from __future__ import annotations

import functools
import operator
from typing import Any

from piragua._src.compat.pytorch.functional import linear
from piragua._src.compat.pytorch.layers import Linear
from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.core.meta import may_match
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import XavierNormal, XavierUniform
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import expand, meta_of, reshape
from piragua._src.ops.nn.attention import as_bias, attend, attention
from piragua._src.ops.nn.blocked_attention import causal_bias
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.shapes import swap_axes
from piragua._src.ops.slicing import concat


class MultiheadAttention(Layer):
    """Attention over [position, batch, feature] or, with `batch_first`, [batch, position, feature].

    `add_bias_kv` appends a learned key and value, and `add_zero_attn` a pair of zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or dtypes.default_float().label)
        divides = num_heads > 0 and embed_dim % num_heads == 0
        require(divides, "num_heads", num_heads, f"a divisor of {embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = dropout, batch_first
        self.add_bias_kv, self.add_zero_attn = add_bias_kv, add_zero_attn

        def parameter(is_wanted: bool, shape: list[int], start: Any = None) -> Any:
            if not is_wanted:
                return None
            return self.create_parameter(shape, None, self._dtype, len(shape) != 2, start, device)

        is_joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(is_joint, [3 * embed_dim, embed_dim], XavierUniform())
        self.in_proj_bias = parameter(is_joint and bias, [3 * embed_dim])
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            parameter(not is_joint, [embed_dim, width], XavierUniform())
            for width in (embed_dim, self.kdim, self.vdim)
        )
        self.q_proj_bias, self.k_proj_bias, self.v_proj_bias = (
            parameter(bias and not is_joint, [embed_dim]) for _ in range(3)
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, self._dtype)
        self.bias_k, self.bias_v = (
            parameter(add_bias_kv, [1, 1, embed_dim], XavierNormal()) for _ in range(2)
        )

    def _projected(self, *inputs: Tensor) -> list[Tensor]:
        weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        biases = self.q_proj_bias, self.k_proj_bias, self.v_proj_bias
        if self.in_proj_weight is not None:
            weights = self.in_proj_weight.chunk(3)
        if self.in_proj_bias is not None:
            biases = self.in_proj_bias.chunk(3)
        return list(map(linear, inputs, weights, biases))

    def _in_heads(self, x: Tensor) -> Tensor:
        return swap_axes(reshape(x, (*x.meta.shape[:2], self.num_heads, self.head_dim)), 1, 2)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Return keys or values with those that the layer adds."""
        if learned is not None:
            x = concat([x, expand(learned.astype(x.dtype), (x.meta.shape[0], 1, -1))], 1)
        return pad_axis(x, 1, 0, 1) if self.add_zero_attn else x

    def _bias(
        self, query: Tensor, key: Tensor, padding: Tensor | None, mask: Tensor | None
    ) -> Tensor | None:
        """Return what to add to the scores of the given keys. In these masks, true hides a key."""
        batch, rows, columns = *query.meta.shape[:2], key.meta.shape[1]
        masks = []
        if mask is not None:
            is_by_head = meta_of(mask, "attn_mask").rank == 3
            masks.append(reshape(mask, (-1, self.num_heads, rows, columns)) if is_by_head else mask)
        if padding is not None:
            shape = meta_of(padding, "key_padding_mask").shape
            fits = may_match(shape, (batch, columns)) or may_match((1, *shape), (batch, columns))
            require(fits, "the shape of key_padding_mask", list(shape), str([batch, columns]))
            masks.append(reshape(padding, (batch, 1, 1, columns)))
        terms = [as_bias(~x if x.dtype is dtypes.bool_ else x, query.dtype) for x in masks]
        return functools.reduce(operator.add, terms) if terms else None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the mixed values and, with `need_weights`, their weights. A batch is optional.

        Beside an `attn_mask`, `is_causal` only says that this is the causal one.
        """
        is_batched = meta_of(query, "query").rank == 3
        inputs = [query, key, value]
        if not is_batched:
            inputs = [x.unsqueeze(0) for x in inputs]
        elif not self.batch_first:
            inputs = [swap_axes(x, 0, 1) for x in inputs]
        query, key, value = self._projected(*inputs)

        bias = self._bias(query, key, key_padding_mask, attn_mask)
        is_causal = is_causal and attn_mask is None
        added = self.add_bias_kv + self.add_zero_attn
        if is_causal and (need_weights or added):
            causal = causal_bias(query, key)
            bias, is_causal = causal if bias is None else bias + causal, False
        if bias is not None and added:
            bias = pad_axis(bias, bias.ndim - 1, 0, added)

        key, value = self._extended(key, self.bias_k), self._extended(value, self.bias_v)
        heads = self._in_heads(query), self._in_heads(key), self._in_heads(value)
        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            mixed, weights = attend(*heads, bias, None, dropout)
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = attention(*heads, bias, None, dropout, is_causal)
        mixed = self.out_proj(reshape(swap_axes(mixed, 1, 2), query.meta.shape))

        if not is_batched:
            return mixed.squeeze(0), None if weights is None else weights.squeeze(0)
        return mixed if self.batch_first else swap_axes(mixed, 0, 1), weights
