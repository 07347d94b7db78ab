"""Ops that sort, count and repeat."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.sizes import Size, unknown
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads, same, writes, written
from piragua._src.formats.kinds import F32, I32, I64, Bool, Hint, I32s, IntArray, Text, Type
from piragua._src.formats.rows import attr, first_present, fixed, legacy, slot
from piragua._src.ops import gather, histograms, quantiles, repeating, sorting
from piragua._src.ops.basic import as_type, expand, reshape
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.scans import running_sum
from piragua._src.ops.shapes import with_length

same("kthvalue", sorting.kthvalue, "x", k=I64, axis=I32, keepdim=Bool)
same("mode", sorting.mode, "x", axis=I32, keepdim=Bool)
same("bincount", histograms.bincount, "x", "weights", "minlength")


@reads("topk", results=2)
def _topk(
    x: Tensor, k: Any, *, axis: I32 = -1, largest: Bool = True, sorted: Hint[Bool] = True
) -> Any:
    return sorting.topk(x, k, axis, largest)


@reads("argsort", results=2)
def _argsort(
    x: Tensor, *, axis: I32 = -1, descending: Bool = False, stable: Hint[Bool] = True
) -> Any:
    order = sorting.argsort(x, axis, descending)
    return gather.take_along(x, order, axis) if x.ndim else x, order


@reads("unique", results=4)
def _unique(
    x: Tensor,
    *,
    return_index: Hint[Bool] = False,
    return_inverse: Hint[Bool] = False,
    return_counts: Hint[Bool] = False,
    axis: I32s = (),
    dtype: Type = dtypes.int64,
    is_sorted: Bool = True,
) -> Any:
    along = axis[0] if axis else None
    values, firsts, inverse, counts = sorting.unique(x, True, True, True, along, dtype)
    if is_sorted:
        return values, firsts, inverse, counts
    order = sorting.sorted_order(firsts, 0)  # of first appearance
    values, firsts, counts = (gather_slices(each, order) for each in (values, firsts, counts))
    return (
        values,
        firsts,
        as_type(gather_slices(sorting.sorted_order(order, 0), inverse), dtype),
        counts,
    )


@reads("unique_consecutive", results=3)
def _unique_consecutive(
    x: Tensor,
    *,
    return_inverse: Hint[Bool] = False,
    return_counts: Hint[Bool] = False,
    axis: I32s = (),
    dtype: Type = dtypes.int64,
) -> Any:
    return tuple(sorting.unique_consecutive(x, True, True, axis[0] if axis else None, dtype))


@reads("repeat_interleave", repeats=I32)
@reads("repeat_interleave_with_tensor_index")
def _repeat(x: Tensor, repeats: Any, *, axis: I32 = 0, output_size: Hint[I64] = -1) -> Any:
    return repeating.repeat_interleave(x, repeats, axis)


@reads("histogram")
def _histogram(
    input: Tensor,
    weight: Tensor | None,
    *,
    bins: I64 = 100,
    min: F32 = 0,
    max: F32 = 0,
    density: Bool = False,
) -> Tensor:
    return histograms.histogram(input, bins, min, max, weight, density)


def _middle(function: Any) -> Any:
    def apply(x: Tensor, *, axis: IntArray = (), keepdim: Bool = True, mode: Text = "avg") -> Any:
        return function(x, axis[0] if len(axis) == 1 else list(axis) or None, keepdim, mode)

    return apply


reads("median", results=2)(_middle(quantiles.median))
reads("nanmedian", results=2)(_middle(quantiles.nanmedian))


@writes(sorting.sorted_order)
def _(x: Tensor, axis: int, descending: bool) -> Any:
    x = as_type(x, dtypes.int32) if x.dtype.kind == "b" else x
    both = written("argsort", x, axis=axis, descending=descending)
    return both.then(lambda values, order: order, x.meta, x.meta.with_dtype(dtypes.int64))


@writes(sorting.leading_order)
def _(x: Tensor, k: Size, axis: int, descending: bool) -> Any:
    meta = sorting.leading_order.meta_rule(x.meta, k, axis, descending)
    both = written("topk", x, k, axis=axis, largest=descending)
    return both.then(lambda values, order: order, meta.with_dtype(x.dtype), meta)


@writes(sorting.place_of_rank)
def _(x: Tensor, ranks: Tensor) -> Any:
    return gather.take_along(sorting.sorted_order(x, -1), ranks, -1)


@writes(sorting.equal_slices)
def _(x: Tensor, axis: int, consecutive: bool) -> Any:
    flags = {"return_inverse": True, "return_counts": True, "axis": [axis] * (x.ndim > 1)}
    values = x.meta.with_shape(with_length(x, axis, unknown()))
    _, inverse, counts = sorting.equal_slices.meta_rule(x.meta, axis, consecutive)
    if consecutive:
        runs = written("unique_consecutive", x, **flags)
        return runs.then(lambda _, i, n: (running_sum(n, 0) - n, i, n), values, inverse, counts)
    groups = written("unique", x, return_index=True, **flags)
    return groups.then(
        lambda _, *rest: rest, values, counts._replace(shape=(unknown(),)), inverse, counts
    )


@writes(repeating.repeated_indices)
def _(repeats: Tensor, length: Size) -> Any:
    counts = expand(reshape(repeats, (repeats.meta.numel,)), (length,))
    return written("repeat_interleave_with_tensor_index", gather.positions(length), counts)


legacy("top_k", "topk", outputs=["Out", "Indices"])
legacy("top_k_v2", "topk", outputs=["Out", "Indices"])
legacy("argsort", outputs=["Out", "Indices"])
legacy("kthvalue", axis=attr("axis", -1), outputs=["Out", "Indices"])
legacy("mode", outputs=["Out", "Indices"])
for _name, _counts in (("unique", "Counts"), ("unique_with_counts", "Count")):
    legacy(
        _name,
        "unique",
        is_sorted=first_present(attr("is_sorted"), fixed(False)),  # Paddle 1 never sorts
        outputs=["Out", "Indices", "Index", _counts],
    )
legacy("unique_consecutive", outputs=["Out", "Index", "Counts"])
legacy("bincount")
legacy(
    "repeat_interleave",
    "repeat_interleave_with_tensor_index",
    repeats=first_present(slot("RepeatsTensor"), attr("Repeats")),
    axis=attr("dim"),
)
legacy("histogram", input=slot("X"))
legacy("nanmedian")
legacy("median", outputs=["out", "medians"])
