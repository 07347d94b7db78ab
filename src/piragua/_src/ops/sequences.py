"""Ops on sequences: runs of rows that a tensor's LoD marks out. Any sequence may be empty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, op, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, detach, from_data, full, meta_of, reshape, widened
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import iota
from piragua._src.ops.exponential import exp, sqrt
from piragua._src.ops.gather import fold_at, gather_at, gather_slices, scatter_at, summed_at
from piragua._src.ops.joining import stack
from piragua._src.ops.lod import levels_of, like_rows_of, lod_offsets, sequence_count, with_lod
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import insertion_points, isin, nonzero_rows
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis

_POOLS = ("SUM", "AVERAGE", "SQRT", "MAX", "MIN", "FIRST", "LAST")


def _rows(x: Tensor) -> Size:
    if not meta_of(x).shape:
        raise ValueError("a tensor with no axes has no sequences")
    return x.meta.shape[0]


def _flat(x: Tensor) -> Tensor:
    return as_type(reshape(x, (meta_of(x).numel,)), dtypes.int64)


def _per_row(values: Tensor, x: Tensor) -> Tensor:
    """Return `values` with trailing axes, to broadcast over the rows of `x`."""
    return reshape(values, values.meta.shape + (1,) * (x.ndim - 1))


class Spans:
    """Consecutive sequences, and where each of their rows lies."""

    def __init__(self, offsets: Tensor, rows: Size | None = None) -> None:
        self.offsets, self.count = offsets, _rows(offsets) - 1
        self.starts = slice_axis(offsets, 0, 0, -1)
        self.ends = slice_axis(offsets, 0, 1, self.count + 1)
        self.lengths = self.ends - self.starts
        self.rows = iota(as_size(amax(offsets, None)) if rows is None else rows)
        self.owners = insertion_points(self.ends, self.rows, True)  # each row's sequence
        self.steps = self.rows - self.spread(self.starts)  # each row's place in its sequence

    @classmethod
    def of(cls, x: Tensor, count: Size | None = None) -> Spans:
        """Return the innermost sequences of `x`, of which there must be `count` if given."""
        return cls(lod_offsets(x, -1, count), _rows(x))

    @classmethod
    def with_lengths(cls, lengths: Tensor) -> Spans:
        """Return sequences of these lengths."""
        lengths = provided(lengths, lengths >= 0, "a sequence cannot have a negative length")
        return cls(running_sum(concat([full((1,), 0, dtypes.int64), lengths]), 0))

    def spread(self, values: Tensor) -> Tensor:
        """Return, for each row, its sequence's entry of `values`."""
        return gather_slices(values, self.owners)

    def total(self, x: Tensor) -> Tensor:
        """Return the sum of each sequence of `x`."""
        return summed_at((self.count, *x.meta.shape[1:]), [self.owners], x)

    def largest(self, x: Tensor) -> Tensor:
        """Return the maximum of each sequence of `x`."""
        lowest = full((self.count, *x.meta.shape[1:]), -np.inf, x.dtype)
        return fold_at(lowest, [self.owners], x, 0, "amax")

    def cut_from(self, x: Tensor, starts: Tensor) -> Tensor:
        """Return sequences of these lengths, which begin at the rows `starts` of `x`."""
        return with_lod(gather_slices(x, self.spread(starts) + self.steps), [self.offsets])

    def windows(self, x: Tensor, first: int, length: Size, padding: Any) -> Tensor:
        """Return for each row `length` rows of its sequence, from `first` rows after it on."""
        places = unsqueeze(self.rows, 1) + (iota(length) + first)
        starts, ends = (unsqueeze(self.spread(x), 1) for x in (self.starts, self.ends))
        return _rows_or(x, places, (places >= starts) & (places < ends), padding)


def _rows_or(x: Tensor, places: Tensor, is_wanted: Tensor, padding: Any) -> Tensor:
    """Return the rows of `x` at `places`, and `padding` where none is wanted."""
    extra = full((1, *x.meta.shape[1:]), 0, x.dtype) + padding
    beyond = full((), _rows(x), dtypes.int64)
    return gather_slices(concat([x, as_type(extra, x.dtype)]), where(is_wanted, places, beyond))


def _pays_on_gpu(call: Workload) -> bool:
    return call.device is not None and bool(call.operands[0].lod) and work.revisits(call)


@op(name="pd_op.sequence_softmax", accepts=dtypes.FLOATS, payoff=Payoff(_pays_on_gpu))
def sequence_softmax_op(x: Meta) -> Meta:
    """Return the softmax of each sequence of single numbers."""
    if not x.shape or not sizes.may_equal(sizes.product(x.shape[1:]), 1):
        raise ValueError(f"x must have one element in each row, not the shape {list(x.shape)}")
    return x


@sequence_softmax_op.decomposition
def _(x: Tensor) -> Tensor:
    spans, wide = Spans.of(x), widened(x)
    weights = exp(wide - spans.spread(spans.largest(detach(wide))))
    return as_type(weights / spans.spread(spans.total(weights)), x.dtype)


@sequence_softmax_op.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    spans = Spans.of(out)
    return out * (grad - spans.spread(spans.total(grad * out)))


@public
def sequence_softmax(input: Tensor, use_cudnn: bool = False) -> Tensor:
    """Return the softmax of each sequence of single numbers."""
    return sequence_softmax_op(input)


@op(name="pd_op.sequence_pool", accepts=dtypes.FLOATS)
def sequence_pool_op(x: Meta, pooltype: str, pad_value: float) -> Meta:
    """Return one row for each sequence: `pad_value` for an empty one."""
    if pooltype not in _POOLS:
        raise ValueError(f"pool_type must be one of {', '.join(_POOLS)}, not {pooltype!r}")
    if not x.shape:
        raise ValueError("a tensor with no axes has no sequences")
    return Meta((sequence_count(x), *x.shape[1:]), x.dtype, lod=x.lod[:-1])


@sequence_pool_op.decomposition
def _(x: Tensor, pooltype: str, pad_value: float) -> Tensor:
    spans, wide = Spans.of(x), widened(x)
    pooled = as_type(spans.total(_shares(wide, spans, x, pooltype)), x.dtype)
    pooled = where(_per_row(spans.lengths > 0, x), pooled, full((), pad_value, x.dtype))
    return with_lod(pooled, levels_of(x)[:-1])


@sequence_pool_op.vjp("x")
def _(grad: Tensor, x: Tensor, pooltype: str) -> Tensor:
    spans = Spans.of(x)
    return _shares(spans.spread(as_type(grad, dtypes.widened(x.dtype))), spans, x, pooltype)


def _shares(values: Tensor, spans: Spans, x: Tensor, pooltype: str) -> Tensor:
    """Return `values` times the weight that each element of `x` has in its sequence's result."""
    if pooltype == "SUM":
        return values
    lengths = _per_row(spans.spread(spans.lengths), x)
    if pooltype in ("AVERAGE", "SQRT"):
        lengths = as_type(lengths, values.dtype)
        return values / (lengths if pooltype == "AVERAGE" else sqrt(lengths))
    steps = _per_row(spans.steps, x)
    if pooltype in ("FIRST", "LAST"):
        return where(steps == (0 if pooltype == "FIRST" else lengths - 1), values, 0)
    # As in Paddle, the first of equal extremes gets all the gradient.
    scores = detach(x if pooltype == "MAX" else -x)
    is_top = (scores == spans.spread(spans.largest(scores))) | (scores != scores)
    earliness = -as_type(steps, dtypes.float64)
    earliest = spans.largest(where(is_top, earliness, -np.inf))
    return where(earliness == spans.spread(earliest), values, 0)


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


@op()
def sequence_expand(x: Meta, y: Meta, ref_level: int = -1) -> Meta:
    """Return each sequence of `x`, or row if it has none, as often as that of `y` is long."""
    if len(x.lod) > 1 or not x.shape:
        raise ValueError("x must have rows, and at most one level of sequences")
    return Meta((sizes.unknown(), *x.shape[1:]), x.dtype, lod=(None,) * len(x.lod))


@sequence_expand.decomposition
def _(x: Tensor, y: Tensor, ref_level: int) -> Tensor:
    if not x.meta.lod:
        return with_lod(Spans(lod_offsets(y, ref_level, _rows(x))).spread(x), [])
    own = Spans.of(x)
    copies = Spans(lod_offsets(y, ref_level, own.count))
    return Spans.with_lengths(copies.spread(own.lengths)).cut_from(x, copies.spread(own.starts))


@sequence_expand.vjp("x")
def _(grad: Tensor, x: Tensor, y: Tensor, ref_level: int) -> Tensor:
    sources = sequence_expand(like_rows_of(iota(_rows(x)), x), y, ref_level)
    return summed_at(x.meta.shape, [sources], grad)


@public
def sequence_expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Return each row of `x` repeated to make a sequence as long as that of `y`."""
    spans = Spans.of(y, _rows(x))
    return with_lod(spans.spread(x), [spans.offsets])


@public
def sequence_concat(input: Sequence[Tensor]) -> Tensor:
    """Return sequences that each join the corresponding ones of all the inputs."""
    rows = concat(input)
    count = _rows(lod_offsets(input[0])) - 1
    parts = [Spans.of(x, count) for x in input]
    bases = [sum(map(_rows, input[:number])) for number in range(len(input))]
    starts = [part.starts + base for part, base in zip(parts, bases, strict=True)]
    pieces = Spans.with_lengths(_flat(stack([part.lengths for part in parts], 1)))
    offsets = reduce_sum(stack([part.offsets for part in parts]), 0)
    return with_lod(pieces.cut_from(rows, _flat(stack(starts, 1))), [offsets])


@public
def sequence_slice(input: Tensor, offset: Tensor, length: Tensor) -> Tensor:
    """Return `length` rows of each sequence, from its row `offset` on."""
    offset, length = _flat(offset), _flat(length)
    spans = Spans.of(input, _rows(offset))
    fits = (offset >= 0) & (offset + reshape(length, offset.meta.shape) <= spans.lengths)
    starts = provided(spans.starts + offset, fits, "sequence_slice: a slice leaves its sequence")
    return Spans.with_lengths(length).cut_from(input, starts)


@public
def sequence_pad(x: Tensor, pad_value: Tensor, maxlen: Any = None) -> tuple[Tensor, Tensor]:
    """Return the sequences padded to `maxlen` or to the longest, and their lengths."""
    spans = Spans.of(x)
    lengths, width = spans.lengths, maxlen
    if width is None or width == -1:
        width = as_size(amax(concat([full((1,), 0, dtypes.int64), lengths]), None))
    else:
        lengths = provided(lengths, lengths <= width, "sequence_pad: a sequence exceeds maxlen")
    if meta_of(pad_value, "pad_value").numel == 1:
        pad_value = reshape(pad_value, ())
    steps = iota(width)
    places = unsqueeze(spans.starts, 1) + steps
    padded = _rows_or(x, places, steps < unsqueeze(lengths, 1), detach(pad_value))
    return with_lod(padded, []), lengths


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
    offsets = provided(ends // new_dim, ends % new_dim == 0, message)
    return with_lod(reshape(input, (-1, new_dim)), [offsets])


@public
def sequence_scatter(input: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Return `input` with each sequence of `updates` added to one row, at the columns `index`."""
    owners = Spans.of(index, _rows(input)).owners
    values = reshape(updates, (_rows(index), *input.meta.shape[2:]))
    return scatter_at(input, [owners, _flat(index)], values, 0, "add")


@public
def sequence_enumerate(input: Tensor, win_size: int, pad_value: int = 0) -> Tensor:
    """Return for each id the `win_size` ids that start with it, padded at its sequence's end."""
    windows = Spans.of(input).windows(reshape(input, (_rows(input),)), 0, win_size, pad_value)
    return like_rows_of(windows, input)


@public
def sequence_reverse(x: Tensor) -> Tensor:
    """Return each sequence with its rows in reverse order."""
    spans = Spans.of(x)
    return like_rows_of(gather_slices(x, spans.spread(spans.ends) - 1 - spans.steps), x)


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
    flat = reshape(windows, (_rows(x), context_length * x.meta.shape[1]))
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
        return with_lod(reshape(row_conv(rows, filter), x.meta.shape), [])
    windows = Spans.of(x).windows(x, 0, _rows(filter), 0)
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
