"""Ops that read or write by index, search, and scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import broadcast_shapes, normalize_axis
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int, as_size
from piragua._src.formats.forms import number_in, reads, same, writes, writes_as, written
from piragua._src.formats.kinds import I32, I64, Bool, Hint, MaybeType, Text, Type
from piragua._src.formats.rows import attr, first_present, legacy, slot, slots
from piragua._src.ops import gather, scans, scatter, search
from piragua._src.ops.basic import as_type, expand, full, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.nn import alignment, embedding
from piragua._src.ops.rearranging import flip
from piragua._src.ops.reduction import reduce_any, reduced_shape

# Reading by index.

same("gather_nd", gather.gather_nd, "x", "index")
same("index_sample", gather.index_sample, "x", "index")
same("multiplex", gather.multiplex, "inputs", "index")
same("masked_select", search.masked_select, "x", "mask")
same("take_along_axis", gather.take_along, "arr", "indices", axis=I32)
same("one_hot", embedding.indicator_rows, "x", "num_classes")


@reads("index_select", axis=I32)
@reads("gather")
def _gather(x: Tensor, index: Tensor, axis: Any = 0) -> Tensor:
    return gather.gather_slices(x, gather.without_column(index), axis)


@reads("embedding", "sparse_weight_embedding")
def _embedding(
    x: Tensor, weight: Tensor, *, padding_idx: I64 = -1, sparse: Hint[Bool] = False
) -> Any:
    return embedding.embedding(x, weight, None if padding_idx == -1 else padding_idx)


@reads("embedding_with_scaled_gradient")
def _embedding_by_frequency(x: Tensor, weight: Tensor, *, padding_idx: I64 = -1) -> Any:
    padding = None if padding_idx == -1 else padding_idx
    return embedding.embedding(x, weight, padding, scale_grad_by_freq=True)


same("index_put", scatter.index_put, "x", "indices", "value", accumulate=Bool)
same("scatter", scatter.scatter, "x", "index", "updates", overwrite=Bool)
same("scatter_nd_add", scatter.scatter_nd_add, "x", "index", "updates")
same("masked_fill", scatter.masked_fill, "x", "mask", "value")
same("gather_tree", alignment.gather_tree, "ids", "parents")


@reads("sequence_mask")
def _sequence_mask(x: Tensor, max_len: Any = -1, *, out_dtype: Type = dtypes.int64) -> Any:
    longest = as_size(max_len)
    is_open = isinstance(longest, int) and longest < 0
    return alignment.sequence_mask(x, None if is_open else longest, out_dtype)


@reads("index_add")
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: I32 = 0) -> Tensor:
    return gather.scatter_at(x, [index], add_value, axis, "add")


@reads("put_along_axis")
def _put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: I32,
    reduce: Text = "assign",
    include_self: Bool = True,
) -> Tensor:
    return scatter.put_along_axis(arr, indices, values, axis, reduce, include_self, False)


@writes(gather.gather_slices)
def _(x: Tensor, index: Tensor, axis: int) -> Any:
    if index.ndim == 1:
        return written("gather", x, index, axis)
    picked = gather.gather_slices(x, reshape(index, (index.meta.numel,)), axis)
    return reshape(picked, gather.selected_shape(x.meta.shape, [index.meta.shape], axis))


@writes(gather.take_along)
def _(x: Tensor, index: Tensor, axis: int) -> Any:
    if x.dtype.kind == "b":  # Paddle's op takes no bools
        return as_type(gather.take_along(as_type(x, dtypes.int32), index, axis), x.dtype)
    shape = broadcast_shapes(shape_with(x.meta.shape, axis, 1), index.meta.shape)
    whole = _expanded(x, shape_with(shape, axis, x.meta.shape[axis]))
    return written("take_along_axis", whole, _expanded(index, shape), axis=axis)


def shape_with(shape: Shape, axis: int, length: Size) -> Shape:
    """Return `shape` with another length on one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def _expanded(x: Tensor, shape: Shape) -> Tensor:
    return x if x.meta.shape == shape else expand(x, shape)


def on_one_axis(x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[Tensor, Tensor]:
    """Return `x` with the indexed axes merged, and the index into that axis."""
    shape, flat = x.meta.shape, full((), 0, dtypes.int64)
    lengths = shape[axis : axis + len(indices)]
    for index, length in zip(indices, lengths, strict=True):
        index = as_type(index, dtypes.int64)
        flat = flat * length + where(index < 0, index + length, index)
    return reshape(x, (*shape[:axis], sizes.product(lengths), *shape[axis + len(indices) :])), flat


@writes(gather.gather_at)
def _(x: Tensor, indices: Sequence[Tensor], axis: int) -> Any:
    return gather.gather_slices(*on_one_axis(x, indices, axis), axis)


@writes(gather.scatter_at, gather.fold_at)
def _(x: Tensor, indices: Sequence[Tensor], value: Tensor, axis: int, reduce: str) -> Any:
    merged, index = on_one_axis(x, indices, axis)
    value = _expanded(value, gather.selected_shape(merged.meta.shape, [index.meta.shape], axis))
    shape = shape_with(merged.meta.shape, axis, index.meta.numel)
    index = _expanded(reshape(index, shape_with((1,) * merged.ndim, axis, shape[axis])), shape)
    dtype = dtypes.uint8 if x.dtype.kind == "b" else x.dtype  # Paddle's op takes no bools
    operands = as_type(merged, dtype), index, as_type(reshape(value, shape), dtype)
    put = written("put_along_axis", *operands, axis=axis, reduce=reduce)
    return put.then(lambda y: as_type(reshape(y, x.meta.shape), x.dtype), operands[0].meta)


def _without_unit_axis(ids: Tensor) -> Tensor:
    return reshape(ids, ids.meta.shape[:-1])


def _lookup_table(ids: Tensor, w: Tensor, *, padding_idx: I64 = -1) -> Tensor:
    return _embedding(_without_unit_axis(ids), w, padding_idx=padding_idx)


def _one_hot(
    x: Tensor, depth: Any, *, dtype: Type = dtypes.float32, allow_out_of_range: Bool = False
) -> Tensor:
    if allow_out_of_range:
        classes = as_type(gather.positions(as_int(depth)), x.dtype)
        return as_type(reshape(x, (*x.meta.shape, 1)) == classes, dtype)
    return as_type(embedding.indicator_rows(x, depth), dtype)


@functools.wraps(_one_hot)
def _first_one_hot(x: Tensor, depth: Any, **attrs: Any) -> Tensor:
    return _one_hot(_without_unit_axis(x), depth, **attrs)


_DEPTH = first_present(slot("depth_tensor"), attr("depth"))
legacy("gather", ignore=["overwrite"])
legacy("gather_nd")
legacy("index_sample")
legacy("index_select", axis=attr("dim"))
legacy("multiplex", inputs=slots("X"), index=slot("Ids"))
legacy("masked_select", outputs=["Y"])
legacy(
    "take_along_axis",
    arr=slot("Input"),
    indices=slot("Index"),
    axis=attr("Axis"),
    outputs=["Result"],
)
legacy(
    "put_along_axis",
    arr=slot("Input"),
    indices=slot("Index"),
    values=slot("Value"),
    axis=attr("Axis"),
    reduce=attr("Reduce"),
    include_self=attr("Include_self"),
    outputs=["Result"],
)
legacy("scatter", index=slot("Ids"))
legacy("scatter_nd_add")
legacy("gather_tree")
legacy("sequence_mask", max_len=first_present(slot("MaxLenTensor"), attr("maxlen")), outputs=["Y"])
legacy("index_add")
legacy("index_put", indices=slots("indices"), outputs=["out"])
legacy("masked_fill", outputs=["out"])
legacy("embedding_with_scaled_gradient", outputs=["out"])
legacy("lookup_table_v2", "embedding", x=slot("Ids"), weight=slot("W"))
legacy("lookup_table", _lookup_table)
legacy("one_hot_v2", _one_hot, depth=_DEPTH)
legacy("one_hot", _first_one_hot, depth=_DEPTH)

# Searching.

same("nonzero", search.nonzero_rows, "condition")


def _place_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        axis: Any,
        *,
        keepdims: Bool = False,
        flatten: Bool = False,
        dtype: MaybeType = None,
    ) -> Tensor:
        return function(x, None if flatten else axis, keepdims, dtype or dtypes.int64)

    return apply


def _written_place(name: str) -> Callable[..., Any]:
    return lambda x, axis, keepdim, dtype: written(name, x, axis, keepdims=keepdim, dtype=dtype)


def _extreme_and_place(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(x: Tensor, *, dim: I64, keepdim: Bool = False, flatten: Bool = False) -> Any:
        line, axis = (reshape(x, (x.meta.numel,)), 0) if flatten or not x.ndim else (x, dim)
        places = function(line, axis, True)
        over = range(x.ndim) if line is not x else [normalize_axis(axis, x.ndim)]
        shape = reduced_shape(x.meta.shape, tuple(over), keepdim)
        return reshape(gather.take_along(line, places, axis), shape), reshape(places, shape)

    return apply


reads("max_with_index", results=2)(_extreme_and_place(search.argmax))
reads("min_with_index", results=2)(_extreme_and_place(search.argmin))
reads("argmax")(_place_of(search.argmax))
reads("argmin")(_place_of(search.argmin))
writes(search.place_of_max)(_written_place("argmax"))
writes(search.place_of_min)(_written_place("argmin"))


same("searchsorted", search.searchsorted, "sorted_sequence", "values", out_int32=Bool, right=Bool)


writes_as(search.insertion_points, "searchsorted")


@writes(search.is_among)
def _(x: Tensor, test_x: Tensor) -> Any:
    return reduce_any(reshape(x, (*x.meta.shape, 1)) == reshape(test_x, (test_x.meta.numel,)), -1)


legacy("where_index", "nonzero")
legacy("arg_max", "argmax")
legacy("arg_min", "argmin")
legacy("searchsorted")
legacy("max_with_index", outputs=["values", "indices"])
legacy("min_with_index", outputs=["values", "indices"])

# Scans.

same("cummax", search.cummax, "x", axis=I32, dtype=Type)
same("cummin", search.cummin, "x", axis=I32, dtype=Type)


def _scanned(scan: Any, start: float, x: Tensor, axis: Any, exclusive: bool, reverse: bool) -> Any:
    axis, shape = as_int(number_in(axis)), x.meta.shape
    x = reshape(x, shape or (1,))
    result = scan(flip(x, axis) if reverse else x, axis)
    result = scans.delayed(result, axis % x.ndim, start) if exclusive else result
    return reshape(flip(result, axis) if reverse else result, shape)


def _cumulative(scan: Any, start: float) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        axis: Any = -1,
        *,
        flatten: Bool = False,
        exclusive: Bool = False,
        reverse: Bool = False,
    ) -> Any:
        x, axis = (reshape(x, (x.meta.numel,)), 0) if flatten else (x, axis)
        return _scanned(scan, start, x, axis, exclusive, reverse)

    return apply


reads("cumsum")(_cumulative(scans.running_sum, 0))
reads("logcumsumexp", axis=I32)(_cumulative(scans.running_logsumexp, float("-inf")))


@reads("cumprod")
def _cumprod(x: Tensor, *, dim: I32, exclusive: Bool = False, reverse: Bool = False) -> Any:
    return _scanned(scans.running_product, 1, x, dim, exclusive, reverse)


writes_as(scans.running_sum, "cumsum")
writes(scans.running_product)(lambda x, axis: written("cumprod", x, dim=axis))
writes_as(scans.running_logsumexp, "logcumsumexp")


@writes(search.running_place)
def _(x: Tensor, axis: int, largest: bool) -> Any:
    index: DType = dtypes.int64
    both = written("cummax" if largest else "cummin", x, axis=axis, dtype=index)
    return both.then(lambda values, places: places, x.meta, x.meta.with_dtype(index))


legacy("cumsum")
legacy("cumprod")
legacy("logcumsumexp")
for _name in ("cummax", "cummin"):
    legacy(_name, axis=attr("axis", -1), outputs=["out", "indices"])
