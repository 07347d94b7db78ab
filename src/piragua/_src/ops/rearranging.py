"""Taking parts of a tensor, and changing the order of its elements."""

from __future__ import annotations

from typing import Any

from piragua._src.core import sizes
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Axis, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_axes, as_int, as_ints, as_size, as_sizes
from piragua._src.ops.basic import as_type, assign, meta_of, reshape
from piragua._src.ops.checks import checked_when_run
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.shapes import axis_of, flatten, transpose, unsqueeze, with_length
from piragua._src.ops.slicing import OPEN, concat, from_front, set_slice, slice_axis, strided_slice

__all__ = [
    "crop",
    "flip",
    "narrow",
    "reverse",
    "roll",
    "rot90",
    "select_scatter",
    "slice",
    "slice_scatter",
]


@public
def slice(input: Tensor, axes: Any, starts: Any, ends: Any) -> Tensor:
    """Return a view of `input[start:end]` along each of `axes`."""
    return strided_slice(input, axes, starts, ends, (1,) * len(as_ints(axes)))


def _inside(x: Tensor, axis: int, start: sizes.Size, length: sizes.Size) -> Tensor:
    whole = x.meta.shape[axis]
    slacks = start, length, whole - start - length
    if not all(sizes.may_be_at_most(0, slack) for slack in slacks):
        raise ValueError(f"{length} elements from index {start} do not fit in a length of {whole}")
    x = checked_when_run(x, slacks, "the part that is asked for does not fit in its axis")
    return exact_slice(x, axis, start, length)


@public
def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    """Return a view of `length` elements along the axis `dim`, from the index `start`."""
    axis = axis_of(input, dim)
    return _inside(input, axis, from_front(as_size(start), input.meta.shape[axis]), as_size(length))


@public
def crop(x: Tensor, shape: Any = None, offsets: Any = None) -> Tensor:
    """Return a copy of the block of `shape` at `offsets`. -1 takes the rest of an axis."""
    rank = meta_of(x).rank
    lengths = (-1,) * rank if shape is None else as_sizes(shape)
    starts = (0,) * rank if offsets is None else as_sizes(offsets)
    if not len(lengths) == len(starts) == rank:
        raise ValueError(f"crop: shape and offsets must each have {rank} entries")
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        takes_rest = sizes.above_zero(-length)  # a tensor may hold the -1
        x = _inside(x, axis, start, length + takes_rest * (x.meta.shape[axis] - start + 1))
    return assign(x)


@public
def slice_scatter(
    x: Tensor, value: Tensor, axes: Any, starts: Any, ends: Any, strides: Any
) -> Tensor:
    """Return a copy of `x` in which the slice that `strided_slice` would read is `value`."""
    return set_slice(x, value, axes, starts, ends, strides)


@public
def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    """Return a copy of `x` that has `values` at `index` along `axis`."""
    axis, index = axis_of(x, axis), as_int(index)
    length = x.meta.shape[axis]
    if not sizes.may_be_at_most(index + 1 if index >= 0 else -index, length):
        raise RangeError(f"select_scatter: index {index} is out of range for a length of {length}")
    wanted = with_length(x, axis)
    if not may_match(meta_of(values, "values").shape, wanted):
        shapes = f"{list(wanted)}, not {list(values.meta.shape)}"
        raise ValueError(f"select_scatter: values must have the shape {shapes}")
    part = unsqueeze(as_type(values, x.dtype), axis)
    return set_slice(x, part, (axis,), (index,), (index + 1 or OPEN,), (1,))


@public
def flip(x: Tensor, axis: Any) -> Tensor:
    """Return a copy of `x` with the order of its elements reversed along `axis`, or several."""
    axes = as_axes(axis, meta_of(x).rank) if as_ints(axis) else ()
    count = len(axes)
    return assign(strided_slice(x, axes, (OPEN,) * count, (-OPEN,) * count, (-1,) * count))


reverse = flip


@op(tags=Tag.TOTAL)
def rolled(x: Meta, shift: Size, axis: Axis) -> Meta:
    """Do `roll` along one axis. The gradients of its parts would each fill a whole tensor."""
    return x


@rolled.decomposition
def _(x: Tensor, shift: Size, axis: Axis) -> Tensor:
    cut = -shift % sizes.maximum(x.meta.shape[axis], 1)
    joined = concat([slice_axis(x, axis, cut, OPEN), slice_axis(x, axis, 0, cut)], axis)
    return joined if joined.meta.shape == x.meta.shape else reshape(joined, x.meta.shape)


@rolled.vjp("x")
def _(grad: Tensor, shift: Size, axis: Axis) -> Tensor:
    return rolled(grad, -shift, axis)


@public
def roll(x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    """Return `x` shifted along `axis`, or as if it were flat. What falls off one end comes back."""
    axes, steps = as_ints(() if axis is None else axis), as_sizes(shifts)
    if not axes:
        return reshape(roll(flatten(x), steps, 0), x.meta.shape)
    if len(axes) != len(steps):
        raise ValueError(f"roll: got {len(steps)} shifts for {len(axes)} axes")
    for number, step in zip(axes, steps, strict=True):
        x = rolled(x, step, axis_of(x, number))
    return x


@public
def rot90(x: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """Return `x` turned by `k` quarters, from the first of `axes` towards the second."""
    plane = [axis_of(x, axis) for axis in as_ints(axes)]
    if not len(plane) == len(set(plane)) == 2:
        raise ValueError(f"rot90: axes must be two distinct axes, not {list(axes)}")
    turns = as_int(k) % 4
    flipped = flip(x, [[], plane[1], plane, plane[0]][turns])
    return transpose(flipped, *plane) if turns % 2 else flipped
