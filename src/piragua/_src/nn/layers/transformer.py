"""The Transformer, and its encoder and decoder."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import LayerList
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.attention import MultiHeadAttention, check_positive
from piragua._src.nn.layers.common import Dropout, Linear
from piragua._src.nn.layers.norm import LayerNorm
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.creation import full
from piragua._src.ops.diagonals import triu
from piragua._src.ops.nn import activation as activations
from piragua._src.ops.nn.attention import as_bias

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


def attr_for_each(attr: Any, count: int) -> list[Any]:
    """Return a ParamAttr, or False, for each of `count` parts, given one for all or a list."""
    attr = ParamAttr._to_attr(attr)
    if isinstance(attr, list):
        if len(attr) != count:
            raise SettingError(f"a list of parameter attributes needs {count}, not {len(attr)}")
        return attr
    attrs = [copy.copy(attr) for _ in range(count)]
    for place, own in enumerate(attrs if attr and attr.name else ()):
        own.name = f"{attr.name}_{place}"
    return attrs


class _TransformerBlock(Layer):
    """One or two attentions and then a feed-forward net, each with a residual path and a norm."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        # A stack makes its other layers from these.
        self._config = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__()
        check_positive(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        if activation not in activations.__all__:
            raise AttributeError(f"there is no activation function named {activation!r}")
        parts = len(self._attentions) + 1
        weights, biases = attr_for_each(weight_attr, parts), attr_for_each(bias_attr, parts)
        rate = dropout if attn_dropout is None else attn_dropout
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            attention = MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias)
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(1, parts + 1):
            self.add_sublayer(f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            self.add_sublayer(f"dropout{part}", Dropout(dropout))
        self.activation, self.normalize_before = getattr(activations, activation), normalize_before

    def _residual(self, part: int, x: Tensor, function: Callable[[Tensor], Any]) -> list[Any]:
        """Return `x` plus what `function` makes of it, and then that function's other results."""
        norm, dropout = getattr(self, f"norm{part}"), getattr(self, f"dropout{part}")
        given = function(norm(x) if self.normalize_before else x)
        change, *others = given if isinstance(given, tuple) else [given]
        x = x + dropout(change)
        return [x if self.normalize_before else norm(x), *others]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_TransformerBlock):
    """Self-attention and a feed-forward net. A list of attributes has one for each of the two."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """Return the encoded `src` and, if given a cache, the new one."""
        extra = () if cache is None else (cache,)
        x, *new = self._residual(1, src, lambda x: self.self_attn(x, x, x, src_mask, *extra))
        (x,) = self._residual(2, x, self._feed_forward)
        return x if cache is None else (x, new[-1])

    def gen_cache(self, src: Tensor) -> Any:
        """Return an empty cache for a batch like `src`."""
        return self.self_attn.gen_cache(src, type=self.self_attn.Cache)


class TransformerDecoderLayer(_TransformerBlock):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward net."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the decoded `tgt` and, if given a pair of caches, the new pair."""
        own, fixed = (None, None) if cache is None else cache
        x, *grown = self._residual(1, tgt, lambda x: self.self_attn(x, x, x, tgt_mask, own))
        x, *kept = self._residual(
            2, x, lambda x: self.cross_attn(x, memory, memory, memory_mask, fixed)
        )
        (x,) = self._residual(3, x, self._feed_forward)
        return x if cache is None else (x, (grown[-1], kept[-1]))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """Return an empty cache for the self-attention, and the projections of `memory`."""
        own = self.self_attn.gen_cache(memory, type=self.self_attn.Cache)
        return own, self.cross_attn.gen_cache(memory, memory, type=self.cross_attn.StaticCache)


class _Stack(Layer):
    """A given layer, more of its kind with weights of their own, and perhaps a last norm."""

    def __init__(self, first: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList(
            type(first)(**first._config) if place else first for place in range(num_layers)
        )
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, cache: Any, *memory: Tensor, **masks: Tensor | None) -> Any:
        biases, caches = {name: as_bias(mask, x.dtype) for name, mask in masks.items()}, []
        for place, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *memory, **biases)
            else:
                x, new = layer(x, *memory, **biases, cache=cache[place])
                caches.append(new)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """`num_layers` layers like `encoder_layer`, which is the first, and then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """Return the encoded `src` and, if given a list of caches, the new list."""
        return self._through(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Return a cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`num_layers` layers like `decoder_layer`, which is the first, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the decoded `tgt` and, if given a list of caches, the new list."""
        return self._through(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Return a pair of caches for each layer or, with `do_zip`, all firsts and all seconds."""
        pairs = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*pairs, strict=True)) if do_zip else pairs


def _for_both(attr: Any) -> tuple[Any, Any]:
    """Return the attributes of an encoder layer's two parts, and of a decoder layer's three."""
    if not isinstance(attr, (list, tuple)):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise SettingError(f"a list of parameter attributes needs 1, 2 or 3, not {len(attr)}")
    return [attr[0], attr[-1]], [attr[0], attr[len(attr) == 3], attr[-1]]


class Transformer(Layer):
    """An encoder and a decoder, each ending in a norm, over [batch, position, d_model]."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        check_positive(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        widths, rates = (d_model, nhead, dim_feedforward), (attn_dropout, act_dropout)
        options = *widths, dropout, activation, *rates, normalize_before
        weights, biases = _for_both(weight_attr), _for_both(bias_attr)
        if custom_encoder is None:
            encoding = TransformerEncoderLayer(*options, weights[0], biases[0])
            custom_encoder = TransformerEncoder(encoding, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            decoding = TransformerDecoderLayer(*options, weights[1], biases[1])
            custom_decoder = TransformerDecoder(decoding, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead = d_model, nhead

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        """Return `tgt`, decoded with attention to the encoded `src`."""
        memory = self.encoder(src, src_mask=as_bias(src_mask, src.dtype))
        tgt_mask, memory_mask = as_bias(tgt_mask, tgt.dtype), as_bias(memory_mask, memory.dtype)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Any) -> Tensor:
        """Return the float mask that hides each position's successors from it."""
        return triu(full([length, length], -math.inf, dtypes.default_float()), 1)
