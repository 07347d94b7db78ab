"""Ops that make tensors, and that rearrange them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import broadcast_shapes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size, as_sizes
from piragua._src.formats.kinds import Hint
from piragua._src.formats.onnx.operands import (
    Setting,
    axes_in,
    axis_in,
    choice,
    computed_axes,
    count_of,
    known,
    of_sizes,
    scalar,
    size_in,
    sizes_in,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import MAX_RANK, dtype_of
from piragua._src.ops import shapes
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.creation import arange, iota
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.reduction import reduce_any, reduce_sum
from piragua._src.ops.rounding import ceil
from piragua._src.ops.scans import running_sum
from piragua._src.ops.slicing import concat, from_front, strided_slice
from piragua._src.ops.sorting import sorted_order

reads = ONNX.reads
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _shape_in(shape: Any) -> tuple[Size, ...]:
    if len(lengths := sizes_in(shape)) > MAX_RANK:
        raise ValueError(f"a shape has more than {MAX_RANK} axes")
    return lengths


@reads("Identity")
def _(x: Any) -> Any:
    return x


@reads("Shape")
def _(x: Tensor, *, start: int = 0, end: int | None) -> Tensor:
    return of_sizes(x.meta.shape[start:end])


@reads("Size")
def _(x: Tensor) -> Tensor:
    return full((), x.meta.numel, dtypes.int64)


@reads("ConstantOfShape")
def _(shape: Tensor, *, value: Any) -> Tensor:
    if value is None:
        return full(_shape_in(shape), 0, dtypes.float32)
    return full(_shape_in(shape), value.item(), dtypes.as_dtype(value.dtype))


@reads("EyeLike")
def _(x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    rows, columns = x.meta.shape
    return as_type(_offsets(rows, columns) == k, dtype_of(dtype) if dtype else x.dtype)


def _offsets(rows: Size, columns: Size) -> Tensor:
    """Return how far above the diagonal each element of a matrix is."""
    return iota(columns) - reshape(iota(rows), (rows, 1))


@reads("Trilu")
def _(x: Tensor, k: Setting, *, upper: int) -> Tensor:
    offsets, bound = _offsets(*x.meta.shape[-2:]), 0 if k is None else scalar(k)
    return where(offsets >= bound if upper else offsets <= bound, x, full((), 0, x.dtype))


@reads("Range")
def _(start: Setting, limit: Setting, delta: Setting, *, stash_type: Hint[int] = 1) -> Tensor:
    dtype, step = start.dtype, scalar(delta)
    if dtype.kind != "f" and isinstance(step, int):
        return arange(size_in(start), size_in(limit), step, dtype)
    first, end, step = (as_type(reshape(x, ()), dtypes.float64) for x in (start, limit, delta))
    step = provided(step, step != 0, "Range: delta must not be 0")
    count = sizes.maximum(as_size(as_type(ceil((end - first) / step), dtypes.int64)), 0)
    if dtype.kind != "f":
        return iota(count, dtype) * reshape(delta, ()) + reshape(start, ())
    return as_type(iota(count, dtypes.float64) * step + first, dtype)


@reads("Reshape")
def _(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    lengths = _shape_in(shape)
    if allowzero and 0 in lengths:
        sizes.require_equal(x.meta.numel, 0)
        return full(lengths, 0, x.dtype)
    if not allowzero and x.meta.numel == 0 and known(shape) is None:
        own = of_sizes([*x.meta.shape, *[0] * len(lengths)][: len(lengths)])
        lengths = as_sizes(where(shape == 0, own, shape))
    kept = (x.meta.shape[axis] if length == 0 else length for axis, length in enumerate(lengths))
    return reshape(x, tuple(kept))


@reads("Flatten")
def _(x: Tensor, *, axis: int) -> Tensor:
    cut = axis if axis == x.ndim else axis_in(axis, x.ndim)
    return reshape(x, (sizes.product(x.meta.shape[:cut]), sizes.product(x.meta.shape[cut:])))


def named_axes(axes: Tensor, rank: int) -> Tensor:
    """Return for each axis whether it is among some that only a run can tell."""
    return reduce_any(reshape(iota(rank), (rank, 1)) == computed_axes(axes, rank), (1,), False)


def without_axes(x: Tensor, axes: Tensor) -> Tensor:
    """Return `x` without some axes of length 1, which only a run can tell."""
    order = sorted_order(as_type(named_axes(axes, x.ndim), dtypes.int64), 0)
    kept = exact_slice(order, 0, 0, x.ndim - count_of(axes))
    return reshape(x, as_sizes(gather_slices(of_sizes(x.meta.shape), kept)))


@reads("Squeeze")
def _(x: Tensor, axes: Setting) -> Tensor:
    if axes is None or (listed := known(axes)) == []:
        return shapes.squeeze(x)
    if listed is None:
        return without_axes(x, axes)
    dropped = axes_in(listed, x.ndim)
    if not all(sizes.may_equal(x.meta.shape[axis], 1) for axis in dropped):
        raise ValueError(f"the axes {listed} of {list(x.meta.shape)} are not of length 1")
    return reshape(x, [length for axis, length in enumerate(x.meta.shape) if axis not in dropped])


@reads("Unsqueeze")
def _(x: Tensor, axes: Setting) -> Tensor:
    listed = known(axes)
    rank = x.ndim + (count_of(axes) if listed is None else len(listed))
    if rank > MAX_RANK:
        raise ValueError(f"a shape has more than {MAX_RANK} axes")
    if listed is None:
        is_old = as_type(~named_axes(axes, rank), dtypes.int64)
        places = running_sum(is_old, 0) * is_old
        return reshape(x, as_sizes(gather_slices(of_sizes([1, *x.meta.shape]), places)))
    added, lengths = axes_in(listed, rank), iter(x.meta.shape)
    return reshape(x, [1 if axis in added else next(lengths) for axis in range(rank)])


@reads("Transpose")
def _(x: Tensor, *, perm: list[int] | None) -> Tensor:
    return transpose(x, tuple(reversed(range(x.ndim))) if perm is None else perm)


@reads("Expand")
def _(x: Tensor, shape: Tensor) -> Tensor:
    lengths = _shape_in(shape)
    if not all(sizes.may_be_at_most(0, length) for length in lengths):
        raise ValueError(f"the shape {list(lengths)} has a negative length")
    lengths = broadcast_shapes(x.meta.shape, lengths)
    return x if lengths == x.meta.shape else expand(x, lengths)


@reads("Tile")
def _(x: Tensor, repeats: Tensor) -> Tensor:
    if len(counts := sizes_in(repeats)) != x.ndim:
        raise ValueError(f"{len(counts)} repeats do not fit {x.ndim} axes")
    return shapes.tile(x, counts)


@reads("Concat")
def _(inputs: list[Tensor], *, axis: int) -> Tensor:
    return inputs[0] if len(inputs) == 1 else concat(inputs, axis_in(axis, inputs[0].ndim))


def parts_of(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """Return `x` cut into parts that must make up the whole axis."""
    *starts, end = itertools.accumulate(lengths, initial=0)
    whole = x.meta.shape[axis]
    if not sizes.may_equal(end, whole):
        raise ValueError(f"parts of {list(lengths)} do not make up a length of {whole}")
    x = reshape(x, shapes.with_length(x, axis, sizes.better_known(whole, end)))
    return [exact_slice(x, axis, *bounds) for bounds in zip(starts, lengths, strict=True)]


@reads("Split")
def _(x: Tensor, split: Setting, *, axis: int, num_outputs: int | None, outputs: int) -> Any:
    axis = axis_in(axis, x.ndim)
    length, lengths = x.meta.shape[axis], sizes_in(split)
    if not lengths and num_outputs is None:
        lengths = (length // outputs,) * outputs
    elif not lengths:
        most = sizes.ceil_divide(length, outputs)
        ends = [sizes.minimum(most * part, length) for part in range(outputs)] + [length]
        lengths = tuple(end - start for start, end in itertools.pairwise(ends))
    if len(lengths) != outputs or num_outputs not in (None, outputs):
        raise ValueError(f"the number of parts is not that of the {outputs} outputs")
    return tuple(parts_of(x, axis, lengths))


@reads("Slice")
def _(x: Tensor, starts: Setting, ends: Setting, axes: Setting, steps: Setting) -> Tensor:
    firsts, lasts = list(sizes_in(starts)), sizes_in(ends)
    listed = list(range(len(firsts))) if axes is None else known(axes)
    strides = [1] * len(firsts) if steps is None else known(steps)
    if listed is None or strides is None:
        return _computed_slice(x, starts, ends, axes, steps)
    listed = axes_in(listed, x.ndim)
    for place, (axis, stride) in enumerate(zip(listed, strides, strict=True)):
        if stride < 0 and firsts[place] != -1:  # unlike Python, ONNX starts at 0 at the earliest
            firsts[place] = sizes.maximum(from_front(firsts[place], x.meta.shape[axis]), 0)
    return strided_slice(x, listed, firsts, lasts, strides)


def _for_each_axis(values: Tensor, axes: Tensor, rank: int, default: Any) -> Tensor:
    """Return a vector with `values` at axes that only a run can tell, and else `default`."""
    is_at = reshape(iota(rank), (rank, 1)) == computed_axes(axes, rank)
    chosen = reduce_sum(where(is_at, as_type(values, dtypes.int64), 0), (1,), False)
    return where(reduce_any(is_at, (1,), False), chosen, default)


def _computed_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any, steps: Any) -> Tensor:
    count, lengths = starts.meta.numel, of_sizes(x.meta.shape)
    axes = iota(count) if axes is None else axes
    steps = full((count,), 1, dtypes.int64) if steps is None else steps
    step = _for_each_axis(provided(steps, steps != 0, "a step must not be 0"), axes, x.ndim, 1)
    back = as_type(step < 0, dtypes.int64)
    first = _for_each_axis(starts, axes, x.ndim, 0)
    first = minimum(maximum(where(first < 0, first + lengths, first), 0), lengths - back)
    last = _for_each_axis(ends, axes, x.ndim, lengths)
    last = minimum(maximum(where(last < 0, last + lengths, last), -back), lengths - back)
    counts = maximum(-((first - last) // step), 0)
    for axis, length in enumerate(as_sizes(counts)):
        x = gather_slices(x, iota(length) * step[axis] + first[axis], axis)
    return x


@reads("Pad")
def _(
    x: Tensor, pads: Setting, fill: Setting, axes: Setting, *, mode: str, value: float = 0
) -> Tensor:
    choice("mode", mode, list(_PAD_MODES))
    listed = list(range(x.ndim)) if axes is None else known(axes)
    if listed is None:
        halves = reshape(pads, (2, -1))
        pads = concat([_for_each_axis(halves[side], axes, x.ndim, 0) for side in range(2)])
        listed = list(range(x.ndim))
    widths, count = sizes_in(pads), len(listed)
    if len(widths) != 2 * count:
        raise ValueError(f"{len(widths)} pads do not fit {count} axes")
    number = value if fill is None or fill.meta.numel == 0 else scalar(fill)
    for axis, before, after in zip(axes_in(listed, x.ndim), widths, widths[count:], strict=False):
        if (before, after) != (0, 0):
            x = _padded(x, axis, before, after, mode, number)
    return x


def _padded(x: Tensor, axis: int, before: Size, after: Size, mode: str, fill: Any) -> Tensor:
    length = x.meta.shape[axis]
    if mode == "constant":
        if not isinstance(fill, Tensor):
            return pad_axis(x, axis, before, after, mode, fill)
        is_inside = pad_axis(full(x.meta.shape, True, dtypes.bool_), axis, before, after)
        return where(is_inside, pad_axis(x, axis, before, after), fill)
    is_plain = all(isinstance(width, int) and width >= 0 for width in (before, after))
    fits = mode == "edge" or sizes.is_non_negative(length - 1 - sizes.maximum(before, after))
    if is_plain and fits:
        return pad_axis(x, axis, before, after, _PAD_MODES[mode])
    # What is cropped is gone first. The rest repeats as often as the padding needs.
    first = sizes.maximum(-before, 0)
    kept = length - first - sizes.maximum(-after, 0)
    places = iota(length + before + after) - sizes.maximum(before, 0)
    if mode == "edge":
        places = minimum(maximum(places, 0), full((), kept - 1, dtypes.int64))
    elif mode == "wrap":
        places = places % sizes.maximum(kept, 1)
    else:
        period = sizes.maximum(2 * kept - 2, 1)
        places = minimum(places % period, -places % period)
    return gather_slices(x, places + first, axis)


@reads("DepthToSpace")
def _(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    choice("mode", mode, ["DCR", "CRD"])
    batch, channels, height, width = x.meta.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        x = transpose(reshape(x, (batch, *block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        x = transpose(reshape(x, (batch, depth, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (batch, depth, height * blocksize, width * blocksize))


@reads("SpaceToDepth")
def _(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    choice("mode", mode, ["DCR", "CRD"])
    batch, channels, height, width = x.meta.shape
    rows, columns = height // blocksize, width // blocksize
    x = reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    x = transpose(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(x, (batch, channels * blocksize**2, rows, columns))
