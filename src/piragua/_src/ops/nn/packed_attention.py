"""Attention for sequences that lie end to end, and for queries, keys and values in one tensor."""

from __future__ import annotations

from piragua._src.core.dtypes import int64
from piragua._src.dispatch import Tensor, public
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.gather import scatter_at
from piragua._src.ops.nn.attention import flash_attention, flash_attention_v3_varlen
from piragua._src.ops.repeating import runs
from piragua._src.ops.statistics import diff

__all__ = ["flash_attn_qkvpacked", "flash_attn_varlen_qkvpacked"]


def _unpacked(qkv: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the parts of [..., groups + 2, key heads, feature], with the queries as they lie."""
    shape = meta_of(qkv, "qkv").shape
    if len(shape) != rank or (isinstance(shape[-3], int) and shape[-3] < 3):
        raise ValueError(f"qkv needs {rank} axes, the third last at least 3, not {list(shape)}")
    *leading, parts, heads, width = shape
    query = reshape(qkv[..., :-2, :, :], (*leading, heads * (parts - 2), width))
    return query, qkv[..., -2, :, :], qkv[..., -1, :, :]


@public
def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Return `flash_attention` of [batch, position, groups + 2, key heads, feature].

    The last two along the third axis are the keys and the values.
    """
    return flash_attention(
        *_unpacked(qkv, 5),
        dropout,
        causal,
        return_softmax,
        fixed_seed_offset=fixed_seed_offset,
        rng_name=rng_name,
        training=training,
    )


@public
def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
) -> tuple[Tensor, None]:
    """Return attention within sequences [token, head, feature], whose edges `cu_seqlens_*` hold."""
    if return_softmax or (dropout and training):
        option = "return_softmax" if return_softmax else "dropout"
        raise NotImplementedError(f"attention over packed sequences does not support {option}")
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    mixed, _ = flash_attention_v3_varlen(
        query, key, value, *lengths, softmax_scale=scale, causal=causal
    )
    return mixed, None


def _rows_in_use(edges: Tensor, longest: int) -> Tensor:
    """Return where the tokens lie when each sequence is padded to `longest`."""
    sequence, step = runs(diff(as_type(edges, int64)))
    return sequence * longest + step


@public
def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
) -> tuple[Tensor, None]:
    """Return `flash_attn_unpadded` of [token, groups + 2, key heads, feature].

    With `varlen_padded`, each sequence is padded to the greatest length. Padding gives zeros.
    """
    query, key, value = _unpacked(qkv, 4)
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    options = scale, dropout, causal, return_softmax, fixed_seed_offset, rng_name, training
    if not varlen_padded:
        return flash_attn_unpadded(query, key, value, *lengths, *options)
    rows = _rows_in_use(cu_seqlens_q, max_seqlen_q)
    columns = _rows_in_use(cu_seqlens_k, max_seqlen_k)
    mixed, _ = flash_attn_unpadded(query[rows], key[columns], value[columns], *lengths, *options)
    return scatter_at(full(query.meta.shape, 0, query.dtype), [rows], mixed), None
