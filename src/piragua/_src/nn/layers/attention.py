"""Attention with several heads."""

from __future__ import annotations

from typing import Any, NamedTuple

from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.common import Linear
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.nn.attention import as_bias, attend, attention
from piragua._src.ops.shapes import flatten, swap_axes
from piragua._src.ops.slicing import concat

__all__ = ["MultiHeadAttention"]


def check_positive(**sizes: int) -> None:
    """Refuse a size of 0 or less, by its name."""
    for name, size in sizes.items():
        if size <= 0:
            raise SettingError(f"{name} must be greater than 0, not {size}")


class MultiHeadAttention(Layer):
    """Attention over [batch, position, feature], between learned projections."""

    class Cache(NamedTuple):
        """The keys and values so far, as [batch, head, position, feature]. Each call adds more."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that stand in for those of each call."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        check_positive(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise SettingError(f"embed_dim {embed_dim} must be divisible by num_heads {num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _heads(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"attention needs [batch, position, feature], not {x.ndim} axes")
        return swap_axes(reshape(x, (*x.meta.shape[:2], self.num_heads, self.head_dim)), 1, 2)

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the projected keys and values, as a cache holds them."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Any = None, type: Any = Cache) -> Any:
        """Return a cache for `forward`.

        A `StaticCache` holds the projections of `key` and `value`. A `Cache` holds the two as they
        are or, without `value`, is empty and for a batch like that of `key`.
        """
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = (key.meta.shape[0], self.num_heads, 0, self.head_dim)
        return self.Cache(full(shape, 0, key.dtype), full(shape, 0, key.dtype))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> Any:
        """Return the three projections, and any cache. Subclasses in other packages call it."""
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(concat([cache.k, k], 2), concat([cache.v, v], 2))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the result, then the weights with `need_weights`, then any new cache.

        `key` and `value` default to `query`. A float mask is added to the scores; in any other, 0
        hides a key.
        """
        key, value = (query if x is None else x for x in (key, value))
        q, k, v, *caches = self._prepare_qkv(query, key, value, cache)
        args = q, k, v, as_bias(attn_mask, q.dtype), None, self.dropout * self.training
        mixed, *weights = attend(*args) if self.need_weights else [attention(*args)]
        output = self.out_proj(flatten(swap_axes(mixed, 1, 2), 2))
        extras = [*weights, *caches]
        return (output, *extras) if extras else output
