"""Ops on sequences: runs of rows that a tensor's LoD marks out. Any sequence may be empty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tag, Tensor, op, public
from piragua._src.ops import ragged
from piragua._src.ops.basic import as_type, detach, from_data, meta_of, reshape
from piragua._src.ops.checks import provided
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_at, gather_slices, scatter_at, summed_at
from piragua._src.ops.joining import stack
from piragua._src.ops.lod import (
    levels_of,
    like_rows_of,
    lod_offsets,
    sequence_count,
    with_lod,
    without_lod,
)
from piragua._src.ops.matmul import matmul
from piragua._src.ops.ragged import POOLS, Spans, row_count
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.search import insertion_points, isin, nonzero_rows
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat


def _flat(x: Tensor) -> Tensor:
    return as_type(reshape(x, (meta_of(x).numel,)), dtypes.int64)


@op(name="pd_op.sequence_softmax", accepts=dtypes.FLOATS, tags=Tag.READS_LOD)
def sequence_softmax_op(x: Meta) -> Meta:
    """Return the softmax of each sequence of single numbers."""
    if not x.shape or not sizes.may_equal(sizes.product(x.shape[1:]), 1):
        raise ValueError(f"x must have one element in each row, not the shape {list(x.shape)}")
    return x


@sequence_softmax_op.decomposition
def _(x: Tensor) -> Tensor:
    return ragged.ragged_softmax(x, lod_offsets(x))


@sequence_softmax_op.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return ragged.softmax_gradient(without_lod(grad), without_lod(out), lod_offsets(out))


@public
def sequence_softmax(input: Tensor, use_cudnn: bool = False) -> Tensor:
    """Return the softmax of each sequence of single numbers."""
    return sequence_softmax_op(input)


@op(name="pd_op.sequence_pool", accepts=dtypes.FLOATS, tags=Tag.READS_LOD)
def sequence_pool_op(x: Meta, pooltype: str, pad_value: float) -> Meta:
    """Return one row for each sequence: `pad_value` for an empty one."""
    if pooltype not in POOLS:
        raise ValueError(f"pool_type must be one of {', '.join(POOLS)}, not {pooltype!r}")
    if not x.shape:
        raise ValueError("a tensor with no axes has no sequences")
    return Meta((sequence_count(x), *x.shape[1:]), x.dtype, lod=x.lod[:-1])


@sequence_pool_op.decomposition
def _(x: Tensor, pooltype: str, pad_value: float) -> Tensor:
    *outer, offsets = levels_of(x)
    pooled = ragged.pooled(x, offsets, pooltype, pad_value)
    return with_lod(pooled, outer) if outer else pooled


@sequence_pool_op.vjp("x")
def _(grad: Tensor, x: Tensor, pooltype: str) -> Tensor:
    return ragged.pool_gradient(without_lod(grad), without_lod(x), lod_offsets(x), pooltype)


def sequence_pool(
    input: Tensor, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Tensor:
    """Return one row for each sequence: its sum, average, sqrt, max, min, first or last.

    "sqrt" is the sum over the root of the length. An empty sequence gives `pad_value`.
    """
    return sequence_pool_op(input, str(pool_type).upper(), pad_value)


def sequence_first_step(input: Tensor) -> Tensor:
    """Return the first row of each sequence."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Tensor) -> Tensor:
    """Return the last row of each sequence."""
    return sequence_pool(input, "last")


@op(tags=Tag.READS_LOD)
def sequence_expand(x: Meta, y: Meta, ref_level: int = -1) -> Meta:
    """Return each sequence of `x`, or row if it has none, as often as that of `y` is long."""
    if len(x.lod) > 1 or not x.shape:
        raise ValueError("x must have rows, and at most one level of sequences")
    return Meta((sizes.unknown(), *x.shape[1:]), x.dtype, lod=(None,) * len(x.lod))


@sequence_expand.decomposition
def _(x: Tensor, y: Tensor, ref_level: int) -> Tensor:
    levels = len(y.meta.lod)
    total = row_count(y) if ref_level in (-1, levels - 1) else None
    if not x.meta.lod:
        return Spans(lod_offsets(y, ref_level, row_count(x)), total).spread(x)
    own = Spans.of(x)
    copies = Spans(lod_offsets(y, ref_level, own.count), total)
    return Spans.with_lengths(copies.spread(own.lengths)).cut_from(x, copies.spread(own.starts))


@sequence_expand.vjp("x")
def _(grad: Tensor, x: Tensor, y: Tensor, ref_level: int) -> Tensor:
    sources = sequence_expand(like_rows_of(iota(row_count(x)), x), y, ref_level)
    return summed_at(x.meta.shape, [sources], grad)


@public
def sequence_expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Return each row of `x` repeated to make a sequence as long as that of `y`."""
    spans = Spans.of(y, row_count(x))
    return with_lod(spans.spread(x), [spans.offsets])


@public
def sequence_concat(input: Sequence[Tensor]) -> Tensor:
    """Return sequences that each join the corresponding ones of all the inputs."""
    rows = concat(input)
    count = row_count(lod_offsets(input[0])) - 1
    parts = [Spans.of(x, count) for x in input]
    bases = [sum(map(row_count, input[:number])) for number in range(len(input))]
    starts = [part.starts + base for part, base in zip(parts, bases, strict=True)]
    pieces = Spans.with_lengths(_flat(stack([part.lengths for part in parts], 1)), row_count(rows))
    offsets = reduce_sum(stack([part.offsets for part in parts]), 0)
    return with_lod(pieces.cut_from(rows, _flat(stack(starts, 1))), [offsets])


@public
def sequence_slice(input: Tensor, offset: Tensor, length: Tensor) -> Tensor:
    """Return `length` rows of each sequence, from its row `offset` on."""
    offset, length = _flat(offset), _flat(length)
    spans = Spans.of(input, row_count(offset))
    fits = (offset >= 0) & (offset + reshape(length, offset.meta.shape) <= spans.lengths)
    starts = provided(spans.starts + offset, fits, "sequence_slice: a slice leaves its sequence")
    return Spans.with_lengths(length).cut_from(input, starts)


@public
def sequence_pad(x: Tensor, pad_value: Tensor, maxlen: Any = None) -> tuple[Tensor, Tensor]:
    """Return the sequences padded to `maxlen` or to the longest, and their lengths."""
    spans = Spans.of(x)
    lengths, width = spans.lengths, maxlen
    if width is None or width == -1:
        width = spans.longest()
    else:
        x = provided(x, lengths <= width, "sequence_pad: a sequence exceeds maxlen")
    if meta_of(pad_value, "pad_value").numel == 1:
        pad_value = reshape(pad_value, ())
    return spans.padded(x, width, detach(pad_value)), lengths


@public
def sequence_unpad(x: Tensor, length: Tensor) -> Tensor:
    """Return sequences made of the first `length` steps of each row of a padded batch."""
    if meta_of(x).rank < 2:
        raise ValueError(f"sequence_unpad: x needs a batch and steps, not {list(x.meta.shape)}")
    length = reshape(_flat(length), x.meta.shape[:1])
    message = "sequence_unpad: a length exceeds the steps of x"
    spans = Spans.with_lengths(provided(length, length <= x.meta.shape[1], message))
    rows = gather_at(x, [spans.owners, spans.steps])
    return with_lod(rows if x.ndim > 2 else unsqueeze(rows, 1), [spans.offsets])


def sequence_reshape(input: Tensor, new_dim: int) -> Tensor:
    """Return the elements of each sequence in rows of `new_dim`."""
    if meta_of(input).rank != 2 or new_dim < 1:
        raise ValueError("sequence_reshape: input must have 2 axes, and new_dim be positive")
    ends = lod_offsets(input) * input.meta.shape[1]
    message = f"sequence_reshape: a sequence does not divide into rows of {new_dim}"
    # This is exact wherever it is whole, and generated code divides only floats.
    offsets = as_type(as_type(ends, dtypes.float64) / new_dim, dtypes.int64)
    offsets = provided(offsets, offsets * new_dim == ends, message)
    return with_lod(reshape(input, (-1, new_dim)), [offsets])


@public
def sequence_scatter(input: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Return `input` with each sequence of `updates` added to one row, at the columns `index`."""
    owners = Spans.of(index, row_count(input)).owners
    values = reshape(updates, (row_count(index), *input.meta.shape[2:]))
    return scatter_at(input, [owners, _flat(index)], values, 0, "add")


@public
def sequence_enumerate(input: Tensor, win_size: int, pad_value: int = 0) -> Tensor:
    """Return for each id the `win_size` ids that start with it, padded at its sequence's end."""
    windows = Spans.of(input).windows(reshape(input, (row_count(input),)), 0, win_size, pad_value)
    return like_rows_of(windows, input)


@public
def sequence_reverse(x: Tensor) -> Tensor:
    """Return each sequence with its rows in reverse order."""
    spans = Spans.of(x)
    mirrored = spans.spread(spans.starts + spans.ends - 1) - spans.rows
    return like_rows_of(gather_slices(x, mirrored), x)


@public
def sequence_erase(input: Tensor, tokens: Sequence[int]) -> Tensor:
    """Return sequences of ids without those in `tokens`."""
    stays = ~isin(_flat(input), from_data(np.array(tokens, np.int64)))
    kept = _flat(nonzero_rows(stays))
    *outer, offsets = levels_of(input)
    return with_lod(gather_slices(input, kept), [*outer, insertion_points(kept, offsets, False)])


def sequence_conv(x: Tensor, filter: Tensor, context_length: int, context_start: int) -> Tensor:
    """Return, for each row, a window of its sequence, flattened and multiplied by `filter`."""
    if meta_of(x).rank != 2:
        raise ValueError(f"sequence_conv: x must have 2 axes, not the shape {list(x.meta.shape)}")
    windows = Spans.of(x).windows(x, context_start, context_length, 0)
    flat = reshape(windows, (row_count(x), context_length * x.meta.shape[1]))
    return like_rows_of(matmul(flat, filter), x)


def row_conv(x: Tensor, filter: Tensor) -> Tensor:
    """Return each row plus those after it, weighted by the rows of `filter`.

    `x` holds sequences, or has the axes batch, step and feature.
    """
    if meta_of(x).rank not in (2, 3):
        raise ValueError(f"row_conv: x must have 2 or 3 axes, not the shape {list(x.meta.shape)}")
    if x.ndim == 3:
        batch, steps, features = x.meta.shape
        rows = with_lod(reshape(x, (batch * steps, features)), [iota(batch + 1) * steps])
        return without_lod(reshape(row_conv(rows, filter), x.meta.shape))
    windows = Spans.of(x).windows(x, 0, row_count(filter), 0)
    return like_rows_of(reduce_sum(windows * filter, 1), x)


def _offsets(given: Any) -> Tensor:
    return given if isinstance(given, Tensor) else from_data(np.array(given, np.int64))


def lod_reset(x: Tensor, y: Tensor | None = None, target_lod: Any = None) -> Tensor:
    """Return `x` with the LoD of `y`, or with the offsets that `y` or `target_lod` holds."""
    if y is None and target_lod is None:
        raise ValueError("lod_reset: give y or target_lod")
    if y is not None and meta_of(y, "y").lod:
        return like_rows_of(x, y)
    return with_lod(x, [_offsets(target_lod if y is None else y)])


def lod_append(x: Tensor, level: Any) -> Tensor:
    """Return `x` with one more level of sequences, given as offsets, inside those that it has."""
    return with_lod(x, [*(levels_of(x) if meta_of(x).lod else ()), _offsets(level)])
