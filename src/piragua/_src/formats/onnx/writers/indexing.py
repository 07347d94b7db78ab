"""Gathers, scatters, searches and sorts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.onnx.nodes import node, nodes, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.writers.shapes import written_as_for_paddle
from piragua._src.formats.table.indexing import on_one_axis, shape_with
from piragua._src.ops import closeness, gather, repeating, search, sorting
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose
from piragua._src.ops.comparison import isnan
from piragua._src.ops.gather import positions, scatter_at
from piragua._src.ops.nn import embedding
from piragua._src.ops.reduction import reduce_all, reduce_any, reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis

writes = ONNX.writes
# Each way to combine, by ONNX's name and with the operator set that brought it.
_REDUCTIONS = {
    "add": ("add", 16),
    "multiply": ("mul", 16),
    "amax": ("max", 18),
    "amin": ("min", 18),
}

written_as_for_paddle(search.is_among, sorting.place_of_rank)


def _as_index(index: Tensor) -> Tensor:
    return index if index.dtype is dtypes.int32 else as_type(index, dtypes.int64)


@writes(gather.gather_slices)
def _(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return node("Gather", x, _as_index(index), axis=axis)


def _merged(x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[Tensor, Tensor]:
    return (x, _as_index(indices[0])) if len(indices) == 1 else on_one_axis(x, indices, axis)


@writes(gather.gather_at)
def _(x: Tensor, indices: Sequence[Tensor], axis: int) -> Tensor:
    return gather.gather_slices(*_merged(x, indices, axis), axis)


@writes(gather.take_along)
def _(x: Tensor, index: Tensor, axis: int) -> Tensor:
    shape = wanted().shape
    whole = expand(x, shape_with(shape, axis, x.meta.shape[axis]))
    return node("GatherElements", whole, expand(_as_index(index), shape), axis=axis)


@writes(gather.scatter_at, gather.fold_at)
def _(x: Tensor, indices: Sequence[Tensor], value: Tensor, axis: int, reduce: str) -> Tensor:
    """ScatterND would take less memory, but runtimes race on an index that repeats."""
    merged, index = _merged(x, indices, axis)
    value = expand(value, gather.selected_shape(merged.meta.shape, [index.meta.shape], axis))
    shape = shape_with(merged.meta.shape, axis, index.meta.numel)
    index = expand(reshape(index, shape_with((1,) * merged.ndim, axis, shape[axis])), shape)
    attrs: dict[str, Any] = {"axis": axis}
    if reduce != "assign":
        attrs["reduction"], attrs["since"] = _REDUCTIONS[reduce]
        merged, value = (as_type(each, dtypes.widened(x.dtype)) for each in (merged, value))
    result = node("ScatterElements", merged, index, reshape(value, shape), out=merged.meta, **attrs)
    return as_type(reshape(result, x.meta.shape), x.dtype)


@writes(embedding.indicator_rows)
def _(x: Tensor, num_classes: Size) -> Tensor:
    labels = unsqueeze(as_type(x, dtypes.int64), -1)
    return as_type(labels == positions(num_classes), dtypes.float32)


@writes(search.nonzero_rows)
def _(x: Tensor) -> Tensor:
    flags = reshape(as_type(x, dtypes.bool_), x.meta.shape or (1,))
    columns = node("NonZero", flags, out=Meta((flags.ndim, sizes.unknown()), dtypes.int64))
    return slice_axis(transpose(columns, (1, 0)), 1, 0, x.ndim)


def _place_of_extreme(kind: str, x: Tensor, axis: int, keepdim: bool, dtype: DType) -> Tensor:
    if not x.ndim:
        return full(wanted().shape, 0, dtype)
    meta = wanted().with_dtype(dtypes.int64)
    return as_type(node(kind, x, out=meta, axis=axis, keepdims=int(keepdim)), dtype)


writes(search.place_of_max)(functools.partial(_place_of_extreme, "ArgMax"))
writes(search.place_of_min)(functools.partial(_place_of_extreme, "ArgMin"))


@writes(search.insertion_points)
def _(sorted_sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    rows = unsqueeze(sorted_sequence, -2) if sorted_sequence.ndim > 1 else sorted_sequence
    dtype = dtypes.join(rows.dtype, values.dtype)
    rows, values = as_type(rows, dtype), unsqueeze(as_type(values, dtype), -1)
    passed = (
        (rows <= values) | isnan(values)
        if right
        else (rows < values) | (isnan(values) & ~isnan(rows))
    )
    return reduce_sum(as_type(passed, dtypes.int64), -1)


@writes(sorting.sorted_order)
def _(x: Tensor, axis: int, descending: bool) -> Tensor:
    return sorting.leading_order(x, x.meta.shape[axis], axis, descending)


@writes(sorting.leading_order)
def _(x: Tensor, k: Size, axis: int, descending: bool) -> Tensor:
    metas = [wanted().with_dtype(x.dtype), wanted()]
    return nodes("TopK", x, [k], out=metas, axis=axis, largest=int(descending))[1]


@writes(sorting.equal_slices)
def _(x: Tensor, axis: int, consecutive: bool) -> Any:
    length = x.meta.shape[axis]
    if not consecutive:
        metas = [wanted(n) for n in range(3)]
        values = x.meta.with_shape(shape_with(x.meta.shape, axis, metas[0].shape[0]))
        return nodes("Unique", x, out=[values, *metas], axis=axis)[1:]
    differs = x != gather.gather_slices(x, positions(length) - 1, axis)
    others = [each for each in range(x.ndim) if each != axis]
    is_first = (reduce_any(differs, others) if others else differs) | (positions(length) == 0)
    starts = reshape(search.nonzero_rows(is_first), (-1,))
    edges = concat([starts, full((1,), length, dtypes.int64)])
    counts = gather.gather_slices(edges, positions(starts.meta.shape[0]) + 1) - starts
    return starts, running_sum(as_type(is_first, dtypes.int64), 0) - 1, counts


@writes(repeating.repeated_indices)
def _(repeats: Tensor, length: Size) -> Tensor:
    """The index goes up by one wherever a run ends."""
    counts = expand(reshape(as_type(repeats, dtypes.int64), (repeats.meta.numel,)), (length,))
    total = sizes.maximum(as_size(reduce_sum(counts, 0)), 0)
    zeros, one = full((total + 1,), 0, dtypes.int64), full((), 1, dtypes.int64)
    steps = scatter_at(zeros, [running_sum(counts, 0)], one, 0, "add")
    return slice_axis(running_sum(steps, 0), 0, 0, total)


@writes(closeness.equal_all)
def _(x: Tensor, y: Tensor) -> Tensor:
    alike = full((), x.ndim == y.ndim, dtypes.bool_)
    if x.ndim != y.ndim:
        return alike
    for axis, (a, b) in enumerate(zip(x.meta.shape, y.meta.shape, strict=True)):
        alike = alike & (full((), a - b, dtypes.int64) == 0)
        x, y = (slice_axis(each, axis, 0, sizes.minimum(a, b)) for each in (x, y))
    return alike & reduce_all(x == y, tuple(range(x.ndim)))
