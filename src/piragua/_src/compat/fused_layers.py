"""The fused transformer layers of `paddle.incubate.nn`, with Paddle's parameters."""

from __future__ import annotations

from typing import Any

from piragua._src.compat import fused_blocks
from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Constant
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.transformer import attr_for_each


class _FusedLayer(Layer):
    def __init__(self, name: str | None, nranks: int = 1, ring_id: int = -1) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        if (nranks, ring_id) != (1, -1):
            raise NotImplementedError("nranks and ring_id are not supported: use fleet's layers")
        self.name = name

    def _linear(self, shape: list[int], outputs: list[int], *attrs: Any) -> tuple[Any, Any]:
        weight = self.create_parameter(shape, attrs[0])
        return weight, self.create_parameter(outputs, attrs[1], is_bias=True)

    def _norm(self, width: int, *attrs: Any, is_used: bool = True) -> tuple[Any, Any]:
        if not is_used:
            return None, None
        scale = self.create_parameter([width], attrs[0], default_initializer=Constant(1.0))
        return scale, self.create_parameter([width], attrs[1], is_bias=True)


class FusedDropoutAdd(_FusedLayer):
    """Adds its second input to the dropout of its first."""

    def __init__(
        self, p: float = 0.5, mode: str = "upscale_in_train", name: str | None = None
    ) -> None:
        super().__init__(name)
        self.p, self.mode = p, mode

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `dropout(x) + y`."""
        return fused_blocks.fused_dropout_add(x, y, self.p, self.training, self.mode)


class FusedBiasDropoutResidualLayerNorm(_FusedLayer):
    """What follows a transformer's linear map: its bias, dropout, the residual and a norm."""

    def __init__(
        self,
        embed_dim: int,
        dropout_rate: float = 0.5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        epsilon: float = 1e-05,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.embed_dim, self.dropout_rate, self._epsilon = embed_dim, dropout_rate, epsilon
        self.linear_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.ln_scale, self.ln_bias = self._norm(embed_dim, weight_attr, bias_attr)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        """Return `layer_norm(residual + dropout(x + bias))`."""
        weights = self.linear_bias, self.ln_scale, self.ln_bias
        return fused_blocks.fused_bias_dropout_residual_layer_norm(
            x, residual, *weights, self.dropout_rate, self._epsilon, self.training
        )


class FusedMultiHeadAttention(_FusedLayer):
    """Self-attention with its residual, and a layer norm before or after."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout_rate: float = 0.5,
        attn_dropout_rate: float = 0.5,
        kdim: int | None = None,
        vdim: int | None = None,
        normalize_before: bool = False,
        need_weights: bool = False,
        qkv_weight_attr: Any = None,
        qkv_bias_attr: Any = None,
        linear_weight_attr: Any = None,
        linear_bias_attr: Any = None,
        pre_ln_scale_attr: Any = None,
        pre_ln_bias_attr: Any = None,
        ln_scale_attr: Any = None,
        ln_bias_attr: Any = None,
        epsilon: float = 1e-05,
        nranks: int = 1,
        ring_id: int = -1,
        transpose_qkv_wb: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, nranks, ring_id)
        divides = num_heads > 0 and embed_dim % num_heads == 0
        require(divides, "num_heads", num_heads, "a divisor of embed_dim")
        require(not need_weights, "need_weights", need_weights, "False")
        require({kdim, vdim} <= {None, embed_dim}, "kdim and vdim", (kdim, vdim), "embed_dim")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout_rate, self.attn_dropout_rate = dropout_rate, attn_dropout_rate
        self.normalize_before, self.transpose_qkv_wb = normalize_before, transpose_qkv_wb
        self._epsilon = epsilon
        outputs = [3 * embed_dim] if transpose_qkv_wb else [3, num_heads, self.head_dim]
        shape = [embed_dim, *outputs] if transpose_qkv_wb else [*outputs, embed_dim]
        self.qkv_weight, self.qkv_bias = self._linear(
            shape, outputs, qkv_weight_attr, qkv_bias_attr
        )
        self.linear_weight, self.linear_bias = self._linear(
            [embed_dim, embed_dim], [embed_dim], linear_weight_attr, linear_bias_attr
        )
        self.pre_ln_scale, self.pre_ln_bias = self._norm(
            embed_dim, pre_ln_scale_attr, pre_ln_bias_attr, is_used=normalize_before
        )
        self.ln_scale, self.ln_bias = self._norm(
            embed_dim, ln_scale_attr, ln_bias_attr, is_used=not normalize_before
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Tensor | None = None,
    ) -> Any:
        """Return the block's output. As in Paddle, `query` also stands for `key` and `value`."""
        return fused_blocks.fused_multi_head_attention(
            query,
            self.qkv_weight,
            self.linear_weight,
            pre_layer_norm=self.normalize_before,
            pre_ln_scale=self.pre_ln_scale,
            pre_ln_bias=self.pre_ln_bias,
            ln_scale=self.ln_scale,
            ln_bias=self.ln_bias,
            pre_ln_epsilon=self._epsilon,
            qkv_bias=self.qkv_bias,
            linear_bias=self.linear_bias,
            cache_kv=cache,
            attn_mask=attn_mask,
            dropout_rate=self.dropout_rate,
            attn_dropout_rate=self.attn_dropout_rate,
            ln_epsilon=self._epsilon,
            training=self.training,
            num_heads=self.num_heads,
            transpose_qkv_wb=self.transpose_qkv_wb,
        )


class FusedFeedForward(_FusedLayer):
    """Two linear maps with their residual, and a layer norm before or after."""

    def __init__(
        self,
        d_model: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        epsilon: float = 1e-05,
        activation: str = "relu",
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        linear1_weight_attr: Any = None,
        linear1_bias_attr: Any = None,
        linear2_weight_attr: Any = None,
        linear2_bias_attr: Any = None,
        ln1_scale_attr: Any = None,
        ln1_bias_attr: Any = None,
        ln2_scale_attr: Any = None,
        ln2_bias_attr: Any = None,
        nranks: int = 1,
        ring_id: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(name, nranks, ring_id)
        self._dropout_rate, self._epsilon, self._act_method = dropout_rate, epsilon, activation
        self._act_dropout_rate = dropout_rate if act_dropout_rate is None else act_dropout_rate
        self._normalize_before = normalize_before
        self._linear1_weight, self._linear1_bias = self._linear(
            [d_model, dim_feedforward], [dim_feedforward], linear1_weight_attr, linear1_bias_attr
        )
        self._linear2_weight, self._linear2_bias = self._linear(
            [dim_feedforward, d_model], [d_model], linear2_weight_attr, linear2_bias_attr
        )
        self._ln1_scale, self._ln1_bias = self._norm(
            d_model, ln1_scale_attr, ln1_bias_attr, is_used=normalize_before
        )
        self._ln2_scale, self._ln2_bias = self._norm(
            d_model, ln2_scale_attr, ln2_bias_attr, is_used=not normalize_before
        )

    def forward(self, src: Tensor, cache: object = None) -> Tensor:
        """Return the block's output. It has no use for a cache."""
        return fused_blocks.fused_feedforward(
            src,
            *(self._linear1_weight, self._linear2_weight, self._linear1_bias, self._linear2_bias),
            *(self._ln1_scale, self._ln1_bias, self._ln2_scale, self._ln2_bias),
            dropout1_rate=self._act_dropout_rate,
            dropout2_rate=self._dropout_rate,
            activation=self._act_method,
            ln1_epsilon=self._epsilon,
            ln2_epsilon=self._epsilon,
            pre_layer_norm=self._normalize_before,
            training=self.training,
        )


class FusedTransformerEncoderLayer(Layer):
    """A `FusedMultiHeadAttention` and then a `FusedFeedForward`."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        activation: str = "relu",
        attn_dropout_rate: float | None = None,
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        # `TransformerEncoder` makes its other layers from this.
        config = {name: x for name, x in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        self._config, self.normalize_before = config, normalize_before
        first, second = zip(attr_for_each(weight_attr, 2), attr_for_each(bias_attr, 2), strict=True)
        rates = dropout_rate, dropout_rate if attn_dropout_rate is None else attn_dropout_rate
        self.fused_attn = FusedMultiHeadAttention(
            d_model, nhead, *rates, None, None, normalize_before, False, *first * 4
        )
        self.ffn = FusedFeedForward(
            *(d_model, dim_feedforward, dropout_rate, 1e-05),
            *(activation, act_dropout_rate, normalize_before),
            *second * 2,
        )

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """Return the layer's output, and with `cache` the longer cache too."""
        attended = self.fused_attn(src, attn_mask=src_mask, cache=cache)
        return self.ffn(attended) if cache is None else (self.ffn(attended[0]), attended[1])
