"""Activations and attention that work on the stored entries alone."""

from __future__ import annotations

import functools
import operator

from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Tensor, public
from piragua._src.ops.basic import detach, filled_like, full, meta_of, reshape
from piragua._src.ops.exponential import exp
from piragua._src.ops.gather import gather_slices, select
from piragua._src.ops.joining import stack
from piragua._src.ops.nn import activation
from piragua._src.ops.nn.softmax import softmax as dense_softmax
from piragua._src.ops.scatter import combined
from piragua._src.ops.search import nonzero
from piragua._src.ops.shapes import flatten, matrix_transpose
from piragua._src.ops.sorting import equal_slices
from piragua._src.sparse.products import masked_matmul, matmul
from piragua._src.sparse.tensor import SparseTensor, added_at, sparse_of

__all__ = ["attention", "leaky_relu", "relu", "relu6", "softmax"]


@public
def relu(x: Tensor) -> SparseTensor:
    """Return `relu` of each stored element."""
    return sparse_of(x).mapped(activation.relu)


@public
def relu6(x: Tensor) -> SparseTensor:
    """Return `relu6` of each stored element."""
    return sparse_of(x).mapped(activation.relu6)


@public
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> SparseTensor:
    """Return `leaky_relu` of each stored element."""
    return sparse_of(x).mapped(lambda values: activation.leaky_relu(values, negative_slope))


@public
def softmax(x: Tensor, axis: int = -1) -> SparseTensor:
    """Return the softmax of the stored elements along `axis`. The others count as -inf."""
    x = sparse_of(x).coalesce()
    axis, values = normalize_axis(axis, x.ndim), x.values()
    if axis >= x.sparse_dim():
        return x.with_values(dense_softmax(values, axis - x.sparse_dim() + 1))
    lines = x.coordinates()
    lines[axis] = filled_like(lines[axis], 0)
    first, line, _ = equal_slices(stack(lines), 1, False)
    zeros = full((*first.meta.shape, *values.meta.shape[1:]), 0, values.dtype)
    peaks = combined(zeros, [line], detach(values), "amax", False)
    powers = exp(values - gather_slices(peaks, line))
    return x.with_values(powers / gather_slices(added_at([line], powers, first.meta.shape), line))


@public
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
) -> Tensor:
    """Return attention over [batch, head, position, feature], computed for some pairs alone.

    They are the entries of `sparse_mask` [batch * head, query, key]. A zero in `key_padding_mask`
    [batch, key] or `attn_mask` [query, key] hides a pair too. A query that sees none gives zeros.
    """
    if any(meta_of(x, "query, key and value").rank != 4 for x in (query, key, value)):
        raise ValueError("attention: query, key and value must have 4 axes")
    batch, heads, rows, width = query.meta.shape
    query, key, value = (flatten(x, 0, 1) for x in (query, key, value))
    pairs = sparse_of(sparse_mask, "sparse_mask").by_element().coalesce()
    scores = masked_matmul(query * int(width) ** -0.5, matrix_transpose(key), pairs)
    head, row, column = scores.coordinates()
    masks = (key_padding_mask, [head // heads, column]), (attn_mask, [row, column])
    if seen := [select(mask, at, 0) != 0 for mask, at in masks if mask is not None]:
        (kept,) = nonzero(functools.reduce(operator.and_, seen), True)
        *at, values = (gather_slices(x, kept) for x in (head, row, column, scores.values()))
        scores = scores.rebuilt(at, values, scores.meta.shape)
    return reshape(matmul(softmax(scores), value), (batch, heads, rows, value.meta.shape[-1]))
