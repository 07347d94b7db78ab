"""Reductions over segments, and messages along the edges of a graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.fusing import fused_with_sizes
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import maximum
from piragua._src.ops.gather import gather_slices, without_column
from piragua._src.ops.reduction import amax
from piragua._src.ops.rounding import trunc_divide
from piragua._src.ops.scatter import combined
from piragua._src.ops.slicing import concat

__all__ = [
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
]

_REDUCTIONS = {"sum": "add", "mean": "mean", "max": "amax", "min": "amin"}
_MESSAGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def as_ids(ids: Tensor, what: str) -> Tensor:
    """Return a vector, or a column, of integers that are not negative as a vector."""
    if meta_of(ids, what).dtype.kind not in "iu":
        raise DTypeError(f"{what} must hold integers, not {ids.dtype.label}")
    ids = without_column(ids)
    if ids.ndim != 1:
        raise ValueError(f"{what} must be a vector, not {list(ids.meta.shape)}")
    return within(ids, 0, math.inf, what)


def check_rows(x: Tensor, count: Size, what: str) -> None:
    """Refuse `x` unless it has `count` rows."""
    shape = meta_of(x, what).shape
    if not (shape and sizes.may_equal(shape[0], count)):
        raise ValueError(f"{what} must have {count} rows, but has the shape {list(shape)}")


def _with_rank(x: Tensor, rank: int) -> Tensor:
    rows, *features = x.meta.shape
    return reshape(x, (rows, *[1] * (rank - x.ndim), *features))


def _pooled(rows: Tensor, ids: Tensor, count: Size, reduce_op: str) -> Tensor:
    """Return `count` rows, each the reduction of those with its id, or zero if there are none."""
    if reduce_op not in _REDUCTIONS:
        raise ValueError(f"reduce_op must be sum, mean, max or min, not {reduce_op!r}")
    if reduce_op == "mean" and rows.dtype.kind in "iu":  # it rounds towards zero
        members = _pooled(full(ids.meta.shape, 1, dtypes.int64), ids, count, "sum")
        total = _pooled(as_type(rows, dtypes.int64), ids, count, "sum")
        return as_type(trunc_divide(total, _with_rank(maximum(members, 1), rows.ndim)), rows.dtype)
    zeros = full((count, *rows.meta.shape[1:]), 0, rows.dtype)
    return combined(zeros, [ids], rows, _REDUCTIONS[reduce_op], reduce_op == "sum")


@fused_with_sizes
def _received(
    count: tuple[Size], x: Tensor, sources: Tensor | None, targets: Tensor, reduce_op: str
) -> Tensor:
    """As one Program, the rows that are sent need never be in memory together."""
    return _pooled(x if sources is None else gather_slices(x, sources), targets, *count, reduce_op)


def _segment(reduce_op: str, result: str) -> Callable[..., Tensor]:
    def reduce(data: Tensor, segment_ids: Tensor) -> Tensor:
        ids = as_ids(segment_ids, "segment_ids")
        check_rows(data, ids.meta.shape[0], "data")
        count = amax(concat([ids + 1, full((1,), 0, ids.dtype)]))
        return _received(data.meta.numel, (as_size(count),), data, None, ids, reduce_op)

    reduce.__name__ = reduce.__qualname__ = f"segment_{reduce_op}"
    reduce.__doc__ = f"Return the {result} of the rows that have each id, or 0 for an unused id."
    return public(reduce)


segment_sum = _segment("sum", "sum")
segment_mean = _segment("mean", "mean")
segment_max = _segment("max", "maximum")
segment_min = _segment("min", "minimum")


def _message(x: Tensor, y: Tensor, message_op: str) -> Tensor:
    if message_op not in _MESSAGES:
        raise ValueError(f"message_op must be add, sub, mul or div, not {message_op!r}")
    rank = max(x.ndim, y.ndim, 2)
    return _MESSAGES[message_op](_with_rank(x, rank), _with_rank(y, rank))


def _edges(src_index: Tensor, dst_index: Tensor) -> tuple[Tensor, Tensor]:
    sources, targets = as_ids(src_index, "src_index"), as_ids(dst_index, "dst_index")
    check_rows(targets, sources.meta.shape[0], "dst_index")
    return sources, targets


def _node_count(x: Tensor, out_size: Any) -> Size:
    size = 0 if out_size is None else as_size(out_size)
    return size + (1 - sizes.above_zero(size)) * (x.meta.shape[0] - size)


@public
def send_u_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, reduce_op: str = "sum", out_size: Any = None
) -> Tensor:
    """Send the row of each edge's source to its target, which reduces what it receives.

    The result has `out_size` rows if that is positive, and otherwise as many as `x`.
    """
    sources, targets = _edges(src_index, dst_index)
    work = sizes.product((*sources.meta.shape, *meta_of(x).shape[1:]))
    return _received(work, (_node_count(x, out_size),), x, sources, targets, reduce_op)


@public
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Any = None,
) -> Tensor:
    """Do `send_u_recv`, and on the way combine each message with its edge's row of `y`."""
    sources, targets = _edges(src_index, dst_index)
    check_rows(y, sources.meta.shape[0], "y")
    messages = _message(gather_slices(x, sources), y, message_op)
    count = _node_count(x, out_size)
    return _received(messages.meta.numel, (count,), messages, None, targets, reduce_op)


@public
def send_uv(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add"
) -> Tensor:
    """Return for each edge its source's row of `x`, combined with its target's row of `y`."""
    sources, targets = _edges(src_index, dst_index)
    return _message(gather_slices(x, sources), gather_slices(y, targets), message_op)
