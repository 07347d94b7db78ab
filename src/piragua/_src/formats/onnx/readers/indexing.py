"""Gathering, scattering and searching."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.kinds import Hint
from piragua._src.formats.onnx.operands import Setting, axis_in, choice, size_in, spread_along
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import gather, search, shapes, sorting
from piragua._src.ops.basic import as_type, reshape, transpose
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.scatter import combined

reads = ONNX.reads
_REDUCTIONS = {"none": "assign", "add": "add", "mul": "multiply", "max": "amax", "min": "amin"}


@reads("Gather")
def _(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return gather_slices(x, indices, axis_in(axis, x.ndim))


@reads("GatherElements")
def _(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_in(axis, x.ndim)
    return gather.take_along(gather.cropped(x, indices.meta.shape, axis), indices, axis)


@reads("GatherND")
def _(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not batch_dims:
        return gather.gather_nd(x, indices)
    lengths = indices.meta.shape[: axis_in(batch_dims, indices.ndim)]
    batch = [gather.positions(n, indices.ndim - 2 - axis) for axis, n in enumerate(lengths)]
    return gather.select(x, batch + gather.columns(indices))


def _scattered(x: Tensor, places: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    choice("reduction", reduction, list(_REDUCTIONS))
    return combined(x, places, updates, _REDUCTIONS[reduction], True)


@reads("Scatter", "ScatterElements")
def _(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    places = gather.grid(indices.meta.shape, indices, axis_in(axis, x.ndim))
    return _scattered(x, places, updates, reduction)


@reads("ScatterND")
def _(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, gather.columns(indices), updates, reduction)


@reads("TensorScatter")
def _(cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int, mode: str) -> Tensor:
    choice("mode", mode, ["linear", "circular"])
    axis = axis_in(axis, cache.ndim)
    length, shape = cache.meta.shape[axis], update.meta.shape[: axis + 1]
    places = iota(shape[axis])
    if starts is not None:
        places = places + spread_along(starts, 0, axis + 1)
    places = places % length if mode == "circular" else within(places, 0, length - 1, "a position")
    return gather.scatter_at(cache, gather.grid(shape, places, axis), update)


@reads("NonZero")
def _(x: Tensor) -> Tensor:
    return transpose(search.nonzero_rows(x if x.ndim else reshape(x, (1,))), (1, 0))


@reads("Compress")
def _(x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    places = search.nonzero_rows(reshape(condition, (condition.meta.numel,)))
    places = reshape(places, places.meta.shape[:1])
    if axis is None:
        return gather_slices(reshape(x, (x.meta.numel,)), places)
    return gather_slices(x, places, axis_in(axis, x.ndim))


@reads("OneHot")
def _(indices: Tensor, depth: Setting, values: Setting, *, axis: int) -> Tensor:
    rank, count = indices.ndim + 1, size_in(depth)
    axis, indices = axis_in(axis, rank), as_type(indices, dtypes.int64)
    indices = shapes.unsqueeze(where(indices < 0, indices + count, indices), axis)
    return where(indices == spread_along(iota(count), axis, rank), values[1], values[0])


@reads("ReverseSequence")
def _(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    choice("batch_axis and time_axis", (batch_axis, time_axis), [(0, 1), (1, 0)])
    steps = x.meta.shape[time_axis]
    ends = spread_along(within(lengths, 0, steps, "sequence_lens"), batch_axis, x.ndim)
    times = spread_along(iota(steps), time_axis, x.ndim)
    places = where(times < ends, ends - 1 - times, times)
    return gather.take_along(x, places, time_axis)


@reads("TopK")
def _(x: Tensor, k: Setting, *, axis: int, largest: int = 1, sorted: Hint[int] = 1) -> Any:
    return tuple(sorting.topk(x, size_in(k), axis_in(axis, x.ndim), bool(largest)))


@reads("Unique")
def _(x: Tensor, *, axis: int | None, sorted: int) -> Any:
    values, firsts, inverse, counts = sorting.unique(x, True, True, True, axis)
    inverse = reshape(inverse, (inverse.meta.numel,))
    if sorted:
        return values, firsts, inverse, counts
    order = sorting.sorted_order(firsts, 0)
    return (
        gather_slices(values, order, axis or 0),
        gather_slices(firsts, order),
        gather_slices(sorting.sorted_order(order, 0), inverse),
        gather_slices(counts, order),
    )
