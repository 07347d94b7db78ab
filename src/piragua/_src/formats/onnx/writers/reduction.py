"""Reductions and scans."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from piragua._src.control import loop
from piragua._src.core import dtypes
from piragua._src.dispatch import Axes, Tensor
from piragua._src.formats.onnx.nodes import node, opset, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import exponential, reduction, scans, search
from piragua._src.ops.basic import as_type, expand, full, reshape, widened
from piragua._src.ops.comparison import isnan, maximum, where
from piragua._src.ops.gather import gather_slices, positions
from piragua._src.ops.linalg import vector_norms
from piragua._src.ops.reduction import amax, amin, reduce_sum

writes = ONNX.writes
Tensors = Sequence[Tensor]


def _reduced(kind: str, x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    meta = wanted().with_dtype(x.dtype)
    if not x.ndim:
        return as_type(x, wanted().dtype)
    listed = list(axes or range(x.ndim))
    if kind == "ReduceSum" or opset() >= 18:
        result = node(kind, x, listed, out=meta, keepdims=int(keepdim))
    else:
        result = node(kind, x, out=meta, axes=listed, keepdims=int(keepdim))
    return as_type(result, wanted().dtype)


for _op, _kind in (
    (reduction.reduce_sum, "ReduceSum"),
    (reduction.reduce_mean, "ReduceMean"),
    (reduction.reduce_prod, "ReduceProd"),
    (reduction.amax, "ReduceMax"),
    (reduction.amin, "ReduceMin"),
):
    writes(_op)(functools.partial(_reduced, _kind))


@writes(reduction.reduce_any)
def _(x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    """A count serves an empty axis too, which has no maximum."""
    return reduce_sum(as_type(as_type(x, dtypes.bool_), dtypes.float32), axes, keepdim) > 0


@writes(reduction.reduce_all)
def _(x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    return ~reduction.reduce_any(~as_type(x, dtypes.bool_), axes, keepdim)


@writes(vector_norms.p_norm)
def _(x: Tensor, porder: float, axes: Axes, keepdim: bool) -> Tensor:
    wide = widened(x)
    if porder == 2:
        norm = exponential.sqrt(reduce_sum(wide * wide, axes, keepdim))
    elif porder == 0:
        norm = reduce_sum(as_type(wide != 0, wide.dtype), axes, keepdim)
    elif math.isinf(porder):
        norm = (amax if porder > 0 else amin)(abs(wide), axes, keepdim)
    else:
        norm = reduce_sum(abs(wide) ** porder, axes, keepdim) ** (1 / porder)
    return as_type(norm, x.dtype)


@writes(scans.running_sum)
def _(x: Tensor, axis: int) -> Tensor:
    wide = widened(x)
    return as_type(node("CumSum", wide, axis, out=wide.meta), x.dtype)


def _scanned(combine: Callable[[Tensors, Tensors], Tensors], start: Tensors, axis: int) -> Tensors:
    """Return the scan of an associative function of earlier and later elements, by doubling."""
    shape = start[0].meta.shape
    places, later_axes = positions(shape[axis]), (1,) * (len(shape) - 1 - axis)

    def step(distance: Tensor, *parts: Tensor) -> list[Tensor]:
        earlier = [gather_slices(x, maximum(places - distance, 0), axis) for x in parts]
        is_reached = reshape(places >= distance, (shape[axis], *later_axes))
        pairs = zip(combine(earlier, parts), parts, strict=True)
        joined = [reshape(where(is_reached, new, old), shape) for new, old in pairs]
        return [2 * distance < shape[axis], 2 * distance, *joined]

    distance = full((), 1, dtypes.int64)
    return loop(distance < shape[axis], [distance, *start], step)[1:]


@writes(scans.running_product)
def _(x: Tensor, axis: int) -> Tensor:
    return as_type(_scanned(lambda a, b: [a[0] * b[0]], [widened(x)], axis)[0], x.dtype)


@writes(scans.running_logsumexp)
def _(x: Tensor, axis: int) -> Tensor:
    (totals,) = _scanned(lambda a, b: [exponential.logaddexp(a[0], b[0])], [widened(x)], axis)
    return as_type(totals, x.dtype)


@writes(scans.recurrence)
def _(factors: Tensor, terms: Tensor, axis: int) -> Tensor:
    start = [widened(factors), widened(terms)]
    _, totals = _scanned(lambda a, b: [a[0] * b[0], a[1] * b[0] + b[1]], start, axis)
    return as_type(totals, terms.dtype)


@writes(search.running_place)
def _(x: Tensor, axis: int, largest: bool) -> Tensor:
    def later_wins(earlier: Tensors, later: Tensors) -> Tensors:
        wins = (later[0] >= earlier[0] if largest else later[0] <= earlier[0]) | isnan(later[0])
        return [where(wins, b, a) for a, b in zip(earlier, later, strict=True)]

    places = expand(positions(x.meta.shape[axis], x.ndim - 1 - axis), x.meta.shape)
    return _scanned(later_wins, [x, places], axis)[1]
