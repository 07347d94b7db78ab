"""Attention, composed of matmuls, a bias and a softmax."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, float32
from piragua._src.core.errors import SettingError
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Amp, Tensor, devices, public
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.jit import jit
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import has_test_form
from piragua._src.ops.basic import as_type, assign, detach, expand, full, meta_of, widened
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import clip, minimum, where
from piragua._src.ops.composite import composite
from piragua._src.ops.exponential import log
from piragua._src.ops.gather import gather_at, gather_slices, grid, positions, scatter_at
from piragua._src.ops.generator import random_key
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.blocked_attention import (
    additive,
    blocked_attention,
    causal_bias,
    far_below,
    fits,
    repeated_heads,
    repeated_meta,
    scores_shape,
)
from piragua._src.ops.nn.dropout import checked_probability, dropout_op
from piragua._src.ops.nn.dropout import dropout as drop
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.reduction import logsumexp, reduce_any
from piragua._src.ops.search import searchsorted
from piragua._src.ops.shapes import squeeze, swap_axes, unsqueeze
from piragua._src.ops.slicing import slice_axis
from piragua._src.ops.trigonometry import tanh

__all__ = [
    "flash_attention_v3_varlen",
    "flashmask_attention",
    "scaled_dot_product_attention",
    "sparse_attention",
]

_MIN_FLOPS = 1 << 16  # for generated code to pay


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return the mixed values and their weights. The axes are batch, head, position and feature."""
    weights = _weights(query, key, bias, scale)
    weights = drop(weights, dropout) if dropout else weights
    return matmul(weights, value), weights


@has_test_form(dropout=0.0)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
    dropout: float,
    is_causal: bool = False,
    groups: Size = 1,
) -> Tensor:
    """Return the first result of `attend`. With `is_causal`, query `i` sees the keys up to `i`.

    `groups` heads in a row share a key and a value. Of a bool `bias`, false hides a key.
    """
    if not isinstance(groups, int):
        key, value, groups = repeated_heads(key, groups), repeated_heads(value, groups), 1
    seed, dropout = _drawn(dropout)
    return attention_op(query, key, value, bias, seed, scale, dropout, is_causal, groups)


def _drawn(dropout: float) -> tuple[Tensor | None, Any]:
    return (random_key(), checked_probability(dropout)) if dropout else (None, 0.0)


@composite(name="pd_op.attention", accepts=dtypes.FLOATS)
def attention_op(
    query: Meta,
    key: Meta,
    value: Meta,
    bias: Meta | None,
    seed: Meta | None,
    scale: float | None,
    dropout: float,
    is_causal: bool,
    groups: int,
) -> Meta:
    """Return `softmax(scale * query @ key.T + bias) @ value`.

    The axes are batch, head, position and feature. The default `scale` is one over the root of the
    features. `seed` is the random key of `dropout`.
    """
    if any(x.rank != 4 for x in (query, key, value)):
        raise ValueError("query, key and value must have 4 axes")
    if bias is not None and (bias.dtype not in (query.dtype, dtypes.bool_) or bias.rank > 4):
        raise ValueError(f"bias must be {query.dtype.label} or bool, with at most 4 axes")
    weights = query.with_shape(scores_shape(query, key, groups, bias))
    return matmul.meta_rule(weights, repeated_meta(value, groups))


@attention_op.decomposition
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    seed: Tensor | None,
    scale: float | None,
    dropout: float,
    is_causal: bool,
    groups: int,
) -> Tensor:
    options = bias, seed, scale, dropout, is_causal, groups
    if not _pays_in_blocks(query, key, value, bias, scale, position_axis=2):
        return _in_parts(query, key, value, *options)
    query, key, value = (swap_axes(x, 1, 2) for x in (query, key, value))
    return swap_axes(_run_in_blocks(query, key, value, *options), 1, 2)


def _pays_in_blocks(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: Any, position_axis: int
) -> bool:
    """Tell whether this is a large eager call on the host, of a form that has a kernel."""
    if state.tracer is not None or not state.tuned:
        return False
    if state.amp is not None and query.dtype is not state.amp.dtype:  # the parts would convert it
        return False
    if not query.ndim == key.ndim == value.ndim == 4 or (bias is not None and bias.ndim > 4):
        return False
    flops = 4 * query.meta.numel * key.meta.shape[position_axis]
    is_usual = value.dtype is query.dtype and isinstance(scale, float | int | None)
    if flops < _MIN_FLOPS or not is_usual or not fits(query.meta, key.meta, value.meta):
        return False
    return not devices.involve_gpu((query, key, value, bias))


def _run_in_blocks(
    query: Tensor, key: Tensor, value: Tensor, bias: Any, seed: Any, scale: Any, *options: Any
) -> Tensor:
    scale = _usual_scale(query) if scale is None else float(scale)
    args = query, key, value, bias, seed, scale, *options
    if state.amp is None:
        return _compiled(*args)
    with using(amp=None):
        return _compiled(*args)


def in_blocks(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    seed: Tensor | None,
    scale: float | None,
    dropout: float,
    is_causal: bool,
    groups: int,
) -> Tensor:
    """Return what `attention_op` does, by the op that stores no scores."""
    scale = _usual_scale(query) if scale is None else scale
    factor = as_type(scale, float32) if isinstance(scale, Tensor) else full((), scale, float32)
    probability = None if seed is None else full((), dropout, float32)
    operands = query, key, value, factor, None, bias, seed, probability
    return blocked_attention(*operands, 0.0, is_causal, groups)[0]


def _attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Any, seed: Tensor | None, *settings: Any
) -> Tensor:
    """Take and give [batch, position, head, feature], which the result and the gradients lie in."""
    query, key, value = (swap_axes(x, 1, 2) for x in (query, key, value))
    mixed = in_blocks(query, key, value, bias, seed, *settings)
    return assign(swap_axes(mixed, 1, 2))  # a call that returns a view takes a slower way


_compiled = jit(_attention, fixed=["seed"])


@fused("seed")
def _in_parts(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    seed: Tensor | None,
    scale: float | None,
    dropout: float,
    is_causal: bool,
    groups: int,
) -> Tensor:
    if bias is not None and bias.dtype is dtypes.bool_:
        bias = additive(bias, query.dtype)
    if is_causal:
        bias = causal_bias(query, key) if bias is None else bias + causal_bias(query, key)
    weights = _weights(query, repeated_heads(key, groups), bias, scale)
    if seed is not None:
        weights = dropout_op(weights, seed, dropout, None, True)
    return matmul(weights, repeated_heads(value, groups))


@attention_op.flops
def _(out: Meta, query: Meta, key: Meta, value: Meta, *rest: Any) -> Size:
    scores = sizes.product(out.shape[:-1]) * key.shape[2]
    return 2 * scores * (query.shape[3] + value.shape[3])


def _weights(query: Tensor, key: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    scores = _scores(query, key, scale)
    return softmax(scores if bias is None else scores + bias)


def _usual_scale(query: Tensor) -> Any:
    width: Any = query.meta.shape[-1]
    return (max(width, 1) if isinstance(width, int) else full((), width, query.dtype)) ** -0.5


def _scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    return matmul(query * (_usual_scale(query) if scale is None else scale), key, False, True)


def as_bias(mask: Tensor | None, dtype: DType) -> Any:
    """Return a mask as what to add to the scores. Of bools and integers, 0 hides a key."""
    if mask is None:
        return None
    if meta_of(mask, "the mask").dtype.kind != "f":
        return (as_type(mask, dtype) - 1) * -far_below(dtype)
    return as_type(mask, dtype)


def _groups(query: Tensor, key: Tensor, value: Tensor, may_share: bool = True) -> Size:
    """Return how many heads of [batch, position, head, feature] share a key."""
    shapes = [list(meta_of(x, "query, key and value").shape) for x in (query, key, value)]
    if any(len(shape) != 4 for shape in shapes):
        raise ValueError(f"attention needs [batch, position, head, feature], not {shapes}")
    heads, shared, values = counts = [shape[2] for shape in shapes]
    groups = heads // shared if may_share and shared != 0 else 1
    if not (sizes.may_equal(shared, values) and sizes.may_equal(shared * groups, heads)):
        raise SettingError(f"query, key and value cannot have these numbers of heads: {counts}")
    return groups


def _heads_first(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """Return [batch, position, head, feature] as `attend` takes it, with as many heads in each."""
    groups = _groups(query, key, value)
    query, key, value = (swap_axes(x, 1, 2) for x in (query, key, value))
    return [query, repeated_heads(key, groups), repeated_heads(value, groups)]


def _by_position(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
    dropout: float,
    is_causal: bool,
    groups: Size,
) -> Tensor:
    """Return `attention` over [batch, position, head, feature]."""
    if not attention_op.kernels and _pays_in_blocks(query, key, value, bias, scale, 1):
        seed, dropout = _drawn(dropout)
        return _run_in_blocks(query, key, value, bias, seed, scale, dropout, is_causal, groups)
    query, key, value = (swap_axes(x, 1, 2) for x in (query, key, value))
    return swap_axes(attention(query, key, value, bias, scale, dropout, is_causal, groups), 1, 2)


@public_with(amp=Amp.LOW, amp_names=["flash_attn"])
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:
    """Return attention over [batch, position, head, feature]. The batch may be left out.

    A bool mask hides where it is false, and any other is added to the scores. With `is_causal`,
    query `i` sees the keys up to `i`. With `enable_gqa`, neighbouring heads may share a key.
    """
    if meta_of(query, "query").rank == 3:
        batched = [unsqueeze(x, 0) for x in (query, key, value)]
        options = attn_mask, dropout_p, is_causal, training, backend, scale, enable_gqa
        return squeeze(scaled_dot_product_attention(*batched, *options), 0)
    groups, bias = _groups(query, key, value, enable_gqa), attn_mask
    if bias is not None and meta_of(bias, "attn_mask").dtype is not dtypes.bool_:
        bias = as_type(bias, query.dtype)
    return _by_position(query, key, value, bias, scale, dropout_p * training, is_causal, groups)


@public_with(amp=Amp.LOW, amp_names=["flash_attn"])
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Return `scaled_dot_product_attention` and, with `return_softmax`, its weights."""
    if dropout and training and (fixed_seed_offset is not None or rng_name):
        raise NotImplementedError("flash_attention takes no fixed_seed_offset or rng_name")
    if not return_softmax:
        options = softmax_scale, dropout * training, causal, _groups(query, key, value)
        return _by_position(query, key, value, None, *options), None
    query, key, value = _heads_first(query, key, value)
    bias = causal_bias(query, key) if causal else None
    mixed, weights = attend(query, key, value, bias, softmax_scale, dropout * training)
    return swap_axes(mixed, 1, 2), weights


def _among_seen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sees: Tensor,
    scale: float | None,
    dropout: float = 0.0,
    softcap: float = 0.0,
    with_normalisers: bool = True,
) -> tuple[Tensor, Any]:
    """Return attention over [batch, position, head, feature], and the scores' log-sum-exp.

    `sees` is [..., query, key]. A query that sees nothing gives zeros.
    """
    groups = _groups(query, key, value)
    if not softcap and state.amp is None and _pays_in_blocks(query, key, value, sees, scale, 1):
        seed, dropout = _drawn(dropout)
        scale = _usual_scale(query) if scale is None else float(scale)
        return _compiled_among_seen(query, key, value, sees, seed, scale, dropout, groups)
    query, key, value = _heads_first(query, key, value)
    scores = _scores(query, key, scale)
    scores = (tanh(scores / softcap) * softcap if softcap else scores) + as_bias(sees, query.dtype)
    mixed = matmul(drop(softmax(scores), dropout), value)
    return _zeroed(mixed, sees), logsumexp(widened(scores), -1) if with_normalisers else None


def _zeroed(mixed: Tensor, sees: Tensor) -> Tensor:
    return swap_axes(where(reduce_any(sees, -1, True), mixed, 0), 1, 2)


def _masked_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sees: Tensor,
    seed: Tensor | None,
    scale: float,
    dropout: float,
    groups: int,
) -> tuple[Tensor, Tensor]:
    heads = (swap_axes(x, 1, 2) for x in (query, key, value))
    probability = None if seed is None else full((), dropout, float32)
    options = full((), scale, float32), sees, None, seed, probability, far_below(query.dtype)
    mixed, peaks, totals = blocked_attention(*heads, *options, False, groups)
    return assign(_zeroed(mixed, sees)), detach(peaks) + log(totals)


_compiled_among_seen = jit(_masked_attention, fixed=["seed"])


def _hidden_rows(limits: Tensor, query: Tensor, causal: bool) -> Tensor:
    """Return which queries each key is hidden from, given the limits of its runs of rows."""
    shape, heads = list(meta_of(limits, "startend_row_indices").shape), query.meta.shape[2]
    counts = (1, 2) if causal else (2, 4)
    if len(shape) != 4 or shape[3] not in counts:
        raise ValueError(f"startend_row_indices needs 4 axes, the last in {counts}, not {shape}")
    if shape[1] != 1:
        limits = gather_slices(limits, positions(heads) // (heads // shape[1]), 1)
    limits, row = as_type(swap_axes(limits, 2, 3), dtypes.int64), positions(query.meta.shape[1], 1)
    is_past = [row >= slice_axis(limits, 2, n, n + 1) for n in range(int(shape[3]))]
    if causal:
        return is_past[0] & ~is_past[1] if shape[3] == 2 else is_past[0]
    if shape[3] == 2:
        return is_past[0] | ~is_past[1]
    return (is_past[0] & ~is_past[1]) | (is_past[2] & ~is_past[3])


@public
def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: int | tuple[int, int] | None = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    softmax_scale: float | None = None,
    block_mask: None = None,
) -> Any:
    """Return attention over [batch, position, head, feature], each key hidden from runs of queries.

    `startend_row_indices` is [batch, head, key, n]. With `causal` it holds where a run starts, and
    maybe ends. Otherwise it holds where the last run starts and the first ends, or both ends of
    each. `window_size` limits the keys before and after.
    """
    if return_seed_offset or rng_name or fixed_seed_offset is not None or block_mask is not None:
        raise NotImplementedError("flashmask_attention takes no seed, rng_name or block_mask")
    if window_size is not None and startend_row_indices is not None:
        raise ValueError("flashmask_attention takes window_size or startend_row_indices, not both")
    _groups(query, key, value)
    rows, columns = query.meta.shape[1], key.meta.shape[1]
    column, own = positions(columns), positions(rows, 1) + (columns - rows)
    sees = column <= (own if causal else own + columns)
    if window_size is not None:
        reach = as_list(window_size)
        sees = sees & (column >= own - reach[0]) & (column <= own + reach[-1])
    if startend_row_indices is not None:
        sees = sees & ~_hidden_rows(startend_row_indices, query, causal)
    options = softmax_scale, dropout * training, 0.0, return_softmax_lse
    mixed, normalisers = _among_seen(query, key, value, sees, *options)
    return [mixed, normalisers] if return_softmax_lse else mixed


def _spans(edges: Tensor, longest: Any, used: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the starts and the lengths of packed sequences, as [batch, 1]."""
    edges = unsqueeze(as_type(edges, dtypes.int64), 1)
    starts = slice_axis(edges, 0, 0, -1)
    lengths = slice_axis(edges, 0, 1, edges.meta.shape[0]) - starts
    lengths = within(lengths, 0, longest, "the length of a sequence")
    return starts, lengths if used is None else unsqueeze(as_type(used, dtypes.int64), 1)


def _padded(x: Tensor, starts: Tensor, longest: Any) -> Tensor:
    """Return packed sequences as a batch."""
    last = full((), x.meta.shape[0] - 1, dtypes.int64)
    return gather_slices(x, minimum(starts + positions(longest), last))


def _seen_keys(
    row: Tensor, rows: Tensor, columns: Tensor, before: int, after: int
) -> tuple[Tensor, Tensor]:
    """Return the first and the end of the keys that a query sees, counted within its sequence."""
    own = row + columns - rows
    first = own * 0 if before < 0 else clip(own - before, 0)
    end = columns if after < 0 else minimum(columns, own + after + 1)
    return first, where(row < rows, end, 0)


def _is_smaller_packed(query: Tensor, key: Tensor, count: Size, *longest: Any) -> bool:
    """Tell whether all tokens make fewer pairs than `count` padded sequences do."""
    lengths = query.meta.shape[0], key.meta.shape[0], count, *longest
    known = [length for length in lengths if isinstance(length, int)]
    return len(known) == len(lengths) and 0 < math.prod(known[:2]) < math.prod(known[2:])


@public
def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: None = None,
    q_descale: None = None,
    k_descale: None = None,
    v_descale: None = None,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor]:
    """Return attention within packed sequences [token, head, feature], and its log-normalisers.

    `cu_seqlens_*` hold the sequences' edges. For `causal` and `window_size` (keys before, keys
    after), a sequence's last query stands at its last key. A query that sees nothing gives zeros.
    """
    if any(option is not None for option in (qv, q_descale, k_descale, v_descale)):
        raise NotImplementedError("flash_attention_v3_varlen: qv and *_descale are not supported")
    row_starts, rows = _spans(cu_seqlens_q, max_seqlen_q, seqused_q)
    column_starts, columns = _spans(cu_seqlens_k, max_seqlen_k, seqused_k)
    window = window_size[0], 0 if causal else window_size[1]
    edges, tokens = as_type(cu_seqlens_q, dtypes.int64), positions(query.meta.shape[0])
    sequence = searchsorted(edges, tokens, right=True) - 1
    row = tokens - gather_slices(edges, sequence)
    if _is_smaller_packed(query, key, rows.meta.shape[0], max_seqlen_q, max_seqlen_k):
        rows, columns, start = (gather_slices(x, sequence) for x in (rows, columns, column_starts))
        first, end = (start + x for x in _seen_keys(unsqueeze(row, 1), rows, columns, *window))
        queries, keys, values = (unsqueeze(x, 0) for x in (query, key, value))
        places = [sequence * 0, tokens]
    else:
        rows, columns = (unsqueeze(x, [2, 3]) for x in (rows, columns))
        first, end = _seen_keys(positions(max_seqlen_q, 1), rows, columns, *window)
        queries = _padded(query, row_starts, max_seqlen_q)
        keys, values = (_padded(x, column_starts, max_seqlen_k) for x in (key, value))
        places = [sequence, row]
    column = positions(keys.meta.shape[1])
    sees = (column >= first) & (column < end)
    mixed, normalisers = _among_seen(queries, keys, values, sees, softmax_scale, 0.0, softcap)
    normalisers = gather_at(swap_axes(as_type(normalisers, query.dtype), 1, 2), places)
    return gather_at(mixed, places), swap_axes(normalisers, 0, 1)


@public
def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
) -> Tensor:
    """Return attention over [batch, head, position, feature] for the pairs of a CSR pattern.

    A zero in `key_padding_mask` [batch, key] or `attn_mask` [query, key] hides a pair too. All
    scores are computed, so this takes the time and memory of dense attention.
    """
    shape = meta_of(sparse_csr_columns, "sparse_csr_columns").shape
    if (meta_of(query, "query").rank, len(shape), sparse_csr_offset.ndim) != (4, 3, 3):
        raise ValueError("sparse_attention: query needs 4 axes, and the offsets and columns 3")
    count, entries = query.meta.shape[2], expand(positions(shape[2]), shape)
    rows = searchsorted(as_type(sparse_csr_offset, dtypes.int64), entries, right=True) - 1
    # A head with fewer pairs than another has spare entries, which go to a spare row.
    nothing = full((*shape[:2], count + 1, key.meta.shape[2]), False, dtypes.bool_)
    places = [*grid(shape, rows, 2), sparse_csr_columns]
    sees = slice_axis(scatter_at(nothing, places, full((), True, dtypes.bool_)), 2, 0, count)
    if key_padding_mask is not None:
        sees = sees & (unsqueeze(key_padding_mask, [1, 2]) != 0)
    if attn_mask is not None:
        sees = sees & (attn_mask != 0)
    weights = softmax(_scores(query, key, None) + as_bias(sees, query.dtype))
    return matmul(where(sees, weights, 0), value)
