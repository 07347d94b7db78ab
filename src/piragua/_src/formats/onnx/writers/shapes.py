"""Ops that make tensors, or move their elements without an index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta, normalize_axis
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Ints, Sizes, Tensor
from piragua._src.formats.onnx.nodes import constant, node, vector, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.table import WRITERS
from piragua._src.ops import basic, creation, diagonals, lod, slicing, views
from piragua._src.ops.basic import as_type, expand, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_at, positions, scatter_at
from piragua._src.ops.nn import alignment
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.slicing import resolve_slice, slice_axis, strided_slice

writes = ONNX.writes


def written_as_for_paddle(*ops: Any) -> None:
    """Share the rules by which Paddle's table writes these ops as others."""
    for op in ops:
        writes(op)(WRITERS[op])


written_as_for_paddle(views.unfold, views.strided_view, diagonals.triangle_indices)


@writes(basic.assign, basic.detach, alignment.with_scaled_gradient)
def _(x: Tensor, *unread: Any) -> Tensor:
    return x


@writes(lod.with_lod, lod.without_lod)
def _(x: Tensor, *levels: Any) -> Tensor:
    """The rows are written, and an op that reads the offsets is refused."""
    return node("Identity", x)


@writes(basic.full)
def _(shape: Sizes, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, sizes.Dim):
        return expand(as_type(reshape(vector([value]), ()), dtype), shape)
    return expand(constant(basic.number_as(value, dtype)), shape)


@writes(basic.full_int_array)
def _(value: Sizes, dtype: DType) -> Tensor:
    return as_type(vector(value), dtype)


@writes(creation.iota)
def _(length: Size, dtype: DType) -> Tensor:
    return as_type(node("Range", 0, length, 1, out=Meta((length,), dtypes.int64)), dtype)


def _is_read(length: Size) -> bool:
    """Tell whether it is a length of the result that the op's attributes do not tell."""
    return any(symbol.origin is None for symbol in sizes.symbols_in(length))


@writes(basic.reshape)
def _(x: Tensor, shape: Sizes) -> Tensor:
    old, new = x.meta.shape, wanted().shape
    if old == new:
        return x
    if any(map(_is_read, new)):  # a -1 or a 0 among the data means to ONNX what it does to us
        return node("Reshape", x, shape)
    unknown = [length for length in new if isinstance(length, sizes.Dim)]
    if 0 not in new and len(unknown) <= 1:  # this keeps the shape a constant
        return node("Reshape", x, [-1 if length in unknown else length for length in new])
    if added := _extra_ones(new, old):
        return node("Unsqueeze", x, added)
    if removed := _extra_ones(old, new):
        return node("Squeeze", x, removed)
    return node("Reshape", x, new, allowzero=1)


def _extra_ones(longer: Sizes, shorter: Sizes) -> list[int]:
    """Return the axes of length 1 by which alone two shapes differ, or else none."""
    extra: list[int] = []
    for axis, length in enumerate(longer):
        if shorter[axis - len(extra) :][:1] != (length,):
            extra.append(axis)
    fits = len(longer) - len(extra) == len(shorter) and all(longer[axis] == 1 for axis in extra)
    return extra if fits else []


@writes(basic.transpose)
def _(x: Tensor, perm: Ints) -> Tensor:
    order = [normalize_axis(axis, x.ndim) for axis in perm]
    return x if order == sorted(order) else node("Transpose", x, perm=order)


@writes(basic.expand)
def _(x: Tensor, shape: Sizes) -> Tensor:
    if x.meta.shape == wanted().shape:
        return x
    if 0 in wanted().shape and x.ndim:  # ONNX Runtime would take it for a step that does nothing
        return basic.full(wanted().shape, 0, x.dtype)
    olds = (1,) * (len(shape) - x.ndim) + x.meta.shape
    lengths = [
        sizes.maximum(given, -given) if _is_read(new) else 1 if new == old else new  # -1 keeps one
        for given, old, new in zip(shape, olds, wanted().shape, strict=True)
    ]
    return node("Expand", x, lengths)


@writes(basic.sum_to)
def _(x: Tensor, shape: Sizes) -> Tensor:
    pairs = zip((1,) * (x.ndim - len(shape)) + shape, x.meta.shape, strict=True)
    for axis, (kept, length) in enumerate(list(pairs)):
        if kept == 1 and length != 1:
            x = reduce_sum(x, axis, True)
        elif kept != length:  # only a run tells whether this axis was broadcast
            total = reduce_sum(x, axis, True)
            x = slice_axis(where(basic.full((), kept, dtypes.int64) == 1, total, x), axis, 0, kept)
    return reshape(x, shape)


@writes(slicing.concat)
def _(x: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in x if part.meta.shape[axis] != 0] or x[:1]
    return parts[0] if len(parts) == 1 else node("Concat", *parts, axis=axis)


def _bounds(length: Size, start: Size, end: Size, stride: Size) -> tuple[Size, Size]:
    """Going backwards, ONNX and Python differ for bounds outside the axis."""
    is_inside = start == -1 or sizes.is_non_negative(start)
    is_plain = is_inside and isinstance(end, int) and end < slicing.OPEN
    if sizes.is_non_negative(stride) or is_plain:
        lowest, highest = np.iinfo(np.int64).min, np.iinfo(np.int64).max
        start, end = (min(max(n, lowest), highest) if type(n) is int else n for n in (start, end))
        return start, end
    first, count = resolve_slice(length, start, end, stride)
    first = sizes.maximum(first, 0)
    return first, first + count * stride - length


@writes(slicing.strided_slice)
def _(x: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Sizes) -> Tensor:
    old, new = x.meta.shape, wanted().shape
    cuts = [
        (*_bounds(old[axis], start, end, stride), normalize_axis(axis, x.ndim), stride)
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True)
        if stride != 1 or old[axis] != new[axis]
    ]
    return node("Slice", x, *zip(*cuts, strict=True)) if cuts else x


@writes(slicing.set_slice)
def _(x: Tensor, value: Tensor, *bounds: Sizes) -> Tensor:
    """One axis at a time: a plain run of it is joined to what lies before and after."""
    if not bounds[0]:
        return expand(value, x.meta.shape)
    axis, start, end, stride = (each[0] for each in bounds)
    axis = normalize_axis(int(axis), x.ndim)
    part = strided_slice(x, *(each[:1] for each in bounds))
    part = slicing.set_slice(part, value, *(each[1:] for each in bounds))
    length = x.meta.shape[axis]
    first, count = resolve_slice(length, start, end, stride)
    if stride != 1:
        return scatter_at(x, [positions(count) * stride + first], part, axis)
    parts = [slice_axis(x, axis, 0, first), part, slice_axis(x, axis, first + count, length)]
    return node(
        "Concat", *(each for each in parts if each.meta.shape[axis] != 0 or each is part), axis=axis
    )


def _on_diagonal(x: Tensor, offset: int, axis1: int, axis2: int) -> tuple[list[int], list[Tensor]]:
    """Return the order that puts the two axes last, and the diagonal's indices into those."""
    order = [*(axis for axis in range(x.ndim) if axis not in (axis1, axis2)), axis1, axis2]
    steps = positions(diagonals.diagonal.meta_rule(x.meta, offset, axis1, axis2).shape[-1])
    return order, [steps + max(-offset, 0), steps + max(offset, 0)]


@writes(diagonals.diagonal)
def _(x: Tensor, *place: int) -> Tensor:
    order, indices = _on_diagonal(x, *place)
    return gather_at(basic.transpose(x, order), indices, x.ndim - 2)


@writes(diagonals.set_diagonal)
def _(x: Tensor, value: Tensor, *place: int) -> Tensor:
    order, indices = _on_diagonal(x, *place)
    changed = scatter_at(basic.transpose(x, order), indices, value, x.ndim - 2)
    return basic.transpose(changed, [order.index(axis) for axis in range(x.ndim)])
