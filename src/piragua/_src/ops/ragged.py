"""Ragged tensors: rows, and a vector of the offsets at which their sequences start and end.

Here offsets are an operand like any other, so these are the ops that generated code has for
sequences. Each refuses offsets that do not rise from 0 to the number of rows.
"""

from __future__ import annotations

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tag, Tensor, op
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape, widened
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import iota
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.lod import check_offsets, lod_offsets, with_lod
from piragua._src.ops.reduction import amax
from piragua._src.ops.scans import running_sum
from piragua._src.ops.slicing import concat, slice_axis

POOLS = ("SUM", "AVERAGE", "SQRT", "MAX", "MIN", "FIRST", "LAST")


def row_count(x: Tensor) -> Size:
    """Return the length of the first axis."""
    if not meta_of(x).shape:
        raise ValueError("a tensor with no axes has no sequences")
    return x.meta.shape[0]


def per_row(values: Tensor, x: Tensor) -> Tensor:
    """Return `values` with trailing axes, to broadcast over the rows of `x`."""
    return reshape(values, values.meta.shape + (1,) * (x.ndim - 1))


def count_of(offsets: Meta) -> Size:
    """Return the number of sequences."""
    if offsets.dtype is not dtypes.int64:
        raise DTypeError(f"offsets is {offsets.dtype.label}, but must be int64")
    if offsets.rank != 1 or not sizes.may_be_at_most(1, offsets.shape[0]):
        raise ValueError(f"offsets must be a vector that is not empty, not {list(offsets.shape)}")
    return offsets.shape[0] - 1


def _pays(call: Workload) -> bool:
    """The reference kernels would bring a GPU's data to the host."""
    return work.revisits(call) if call.device is None else work.is_on_floats(call)


@op()
def checked_offsets(offsets: Meta, rows: Size, count: Size) -> Meta:
    """Return a copy of `offsets`, which must divide `rows` among `count` sequences."""
    if not sizes.may_equal(count_of(offsets), count):
        raise ValueError(f"expected {count} sequences, not {count_of(offsets)}")
    return Meta((count + 1,), offsets.dtype)


@checked_offsets.reference
def _(offsets: Array, rows: int, count: int) -> Array:
    check_offsets(offsets.tolist(), rows)
    return offsets.copy()


@op(tags=Tag.HOST_KERNEL)
def row_owners(offsets: Meta, rows: Size) -> Meta:
    """Return the number of each row's sequence."""
    count_of(offsets)
    return Meta((rows,), dtypes.int64)


@row_owners.reference
def _(offsets: Array, rows: int) -> Array:
    check_offsets(offsets.tolist(), rows)
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@op(accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL, payoff=Payoff(_pays))
def ragged_pool(x: Meta, offsets: Meta, kind: str, pad_value: float) -> Meta:
    """Return a row for each sequence of the matrix `x`, or `pad_value` for an empty one."""
    if kind not in POOLS:
        raise ValueError(f"kind must be one of {', '.join(POOLS)}, not {kind!r}")
    if x.rank != 2:
        raise ValueError(f"x must be a matrix, not of the shape {list(x.shape)}")
    return Meta((count_of(offsets), x.shape[1]), x.dtype)


@ragged_pool.reference
def _(x: Array, offsets: Array, kind: str, pad_value: float) -> Array:
    check_offsets(offsets.tolist(), len(x))
    lengths = np.diff(offsets)
    has_rows = lengths > 0
    result = np.full((len(lengths), x.shape[1]), pad_value, np.float64)
    if x.size:
        result[has_rows] = _pooled(x, offsets[:-1][has_rows], lengths[has_rows], kind)
    return result


def _pooled(x: Array, starts: Array, lengths: Array, kind: str) -> Array:
    """No sequence may be empty."""
    if kind in ("FIRST", "LAST"):
        return x[starts if kind == "FIRST" else starts + lengths - 1]
    if kind in ("MAX", "MIN"):
        return (np.maximum if kind == "MAX" else np.minimum).reduceat(x, starts)
    totals = np.add.reduceat(x.astype(np.float64), starts)
    if kind == "SUM":
        return totals
    return totals / (lengths if kind == "AVERAGE" else np.sqrt(lengths))[:, None]


@ragged_pool.vjp("x")
@fused()
def pool_gradient(grad: Tensor, x: Tensor, offsets: Tensor, kind: str) -> Tensor:
    """Return the gradient of pooling the sequences of `x`, which may have any rank."""
    spans = Spans(offsets, row_count(x))
    grad = widened(grad)
    if kind in ("AVERAGE", "SQRT"):
        lengths = per_row(as_type(where(spans.lengths > 0, spans.lengths, 1), grad.dtype), x)
        grad = grad / (lengths if kind == "AVERAGE" else sqrt(lengths))
    shares = spans.spread(grad)
    if kind in ("SUM", "AVERAGE", "SQRT"):
        return shares
    rows = per_row(spans.rows, x)
    if kind in ("FIRST", "LAST"):
        chosen = spans.starts if kind == "FIRST" else spans.ends - 1
        return where(rows == per_row(spans.spread(chosen), x), shares, 0)
    # As in Paddle, the first of equal extremes gets all the gradient.
    x, rows = detach(x), as_type(rows, dtypes.float64)
    is_extreme = (x == spans.spread(pooled(x, offsets, kind))) | (x != x)
    first = pooled(where(is_extreme, rows, np.inf), offsets, "MIN")
    return where(rows == spans.spread(first), shares, 0)


def pooled(x: Tensor, offsets: Tensor, kind: str, pad_value: float = 0.0) -> Tensor:
    """Return what `ragged_pool` does, for rows of any shape."""
    if x.ndim == 2:
        return ragged_pool(x, offsets, kind, pad_value)
    shape = x.meta.shape[1:]
    matrix = reshape(x, (row_count(x), sizes.product(shape)))
    result = ragged_pool(matrix, offsets, kind, pad_value)
    return reshape(result, (row_count(result), *shape))


@op(accepts=dtypes.FLOATS, tags=Tag.HOST_KERNEL, payoff=Payoff(_pays))
def ragged_softmax(x: Meta, offsets: Meta) -> Meta:
    """Return the softmax of each sequence of single numbers."""
    count_of(offsets)
    if not x.shape or not sizes.may_equal(sizes.product(x.shape[1:]), 1):
        raise ValueError(f"x must have one element in each row, not the shape {list(x.shape)}")
    return x


@ragged_softmax.reference
def _(x: Array, offsets: Array) -> Array:
    check_offsets(offsets.tolist(), len(x))
    if not x.size:
        return x.copy()
    lengths = np.diff(offsets)
    starts, lengths = offsets[:-1][lengths > 0], lengths[lengths > 0]
    wide = x.astype(np.float64).ravel()
    weights = np.exp(wide - np.repeat(np.maximum.reduceat(wide, starts), lengths))
    return (weights / np.repeat(np.add.reduceat(weights, starts), lengths)).reshape(x.shape)


@ragged_softmax.vjp("x")
@fused()
def softmax_gradient(grad: Tensor, out: Tensor, offsets: Tensor) -> Tensor:
    """Return the gradient of the softmax of sequences."""
    totals = pooled(grad * out, offsets, "SUM")
    return out * (grad - gather_slices(totals, row_owners(offsets, row_count(out))))


class Spans:
    """Consecutive sequences, and where each of their rows lies."""

    def __init__(self, offsets: Tensor, rows: Size | None = None) -> None:
        self.offsets, self.count = offsets, row_count(offsets) - 1
        self.starts = slice_axis(offsets, 0, 0, self.count)
        self.ends = slice_axis(offsets, 0, 1, self.count + 1)
        self.lengths = self.ends - self.starts
        rows = as_size(amax(offsets, None)) if rows is None else rows
        self.rows = iota(rows)
        self.owners = row_owners(offsets, rows)  # each row's sequence

    @classmethod
    def of(cls, x: Tensor, count: Size | None = None) -> Spans:
        """Return the innermost sequences of `x`, of which there must be `count` if given."""
        return cls(lod_offsets(x, -1, count), row_count(x))

    @classmethod
    def with_lengths(cls, lengths: Tensor, rows: Size | None = None) -> Spans:
        """Return sequences of these lengths. If their sum is known, it is `rows`."""
        lengths = provided(lengths, lengths >= 0, "a sequence cannot have a negative length")
        return cls(running_sum(concat([full((1,), 0, dtypes.int64), lengths]), 0), rows)

    @property
    def steps(self) -> Tensor:
        """Each row's place in its sequence."""
        return self.rows - self.spread(self.starts)

    def spread(self, values: Tensor) -> Tensor:
        """Return, for each row, its sequence's entry of `values`."""
        return gather_slices(values, self.owners)

    def cut_from(self, x: Tensor, starts: Tensor) -> Tensor:
        """Return sequences of these lengths, which begin at the rows `starts` of `x`."""
        places = self.spread(starts - self.starts) + self.rows
        return with_lod(gather_slices(x, places), [self.offsets])

    def longest(self) -> Size:
        """Return the greatest length, or 0 if there is no sequence."""
        return as_size(amax(concat([full((1,), 0, dtypes.int64), self.lengths]), None))

    def padded(self, x: Tensor, width: Size, padding: Tensor | float) -> Tensor:
        """Return the first `width` rows of each sequence, with an axis for the sequences."""
        places = reshape(self.starts, (self.count, 1)) + iota(width)
        return _rows_or(x, places, places < reshape(self.ends, (self.count, 1)), padding)

    def windows(self, x: Tensor, first: int, length: Size, padding: float) -> Tensor:
        """Return for each row `length` rows of its sequence, from `first` rows after it on."""
        column = row_count(self.rows), 1
        places = reshape(self.rows, column) + (iota(length) + first)
        starts, ends = (self.spread(reshape(x, (self.count, 1))) for x in (self.starts, self.ends))
        return _rows_or(x, places, (places >= starts) & (places < ends), padding)


def _rows_or(x: Tensor, places: Tensor, is_wanted: Tensor, padding: Tensor | float) -> Tensor:
    """Return the rows of `x` at `places`, and `padding` where none is wanted."""
    extra = full((1, *x.meta.shape[1:]), 0, x.dtype) + padding
    beyond = full((), row_count(x), dtypes.int64)
    return gather_slices(concat([x, as_type(extra, x.dtype)]), where(is_wanted, places, beyond))
