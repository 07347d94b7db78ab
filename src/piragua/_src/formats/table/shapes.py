"""Ops that reshape, slice, join, cut and pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.core import sizes
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Ints, Sizes, Tensor
from piragua._src.dispatch.attributes import as_int, as_ints, as_sizes
from piragua._src.formats.forms import FORMS, number_in, reads, same, writes, written
from piragua._src.formats.kinds import F64, I32, Bool, F64s, Hint, I32s, I64s, Text
from piragua._src.formats.rows import (
    attr,
    first_filled,
    first_present,
    legacy,
    slot,
    slots,
    written_before,
)
from piragua._src.formats.table.creation import LITERAL, literal
from piragua._src.ops import basic, joining, rearranging, shapes, slicing
from piragua._src.ops.comparison import where
from piragua._src.ops.nn import padding
from piragua._src.ops.reduction import reduce_sum

_MAX_PARTS = 1 << 16

# Reshaping.

same("transpose", basic.transpose, "x", perm=I32s)
same("reshape", basic.reshape, "x", "shape")
same("expand", basic.expand, "x", "shape")
same("squeeze", shapes.squeeze, "x", "axis")
same("unsqueeze", shapes.unsqueeze, "x", "axis")
same("tile", shapes.tile, "x", "repeat_times")
same("flatten", shapes.flatten, "x", start_axis=I32, stop_axis=I32)
same("flip", rearranging.flip, "x", axis=I32s)
same("broadcast_tensors", shapes.broadcast_tensors, "input")
same("reduce_as", shapes.reduce_as, "x", "target")


@reads("legacy_reshape")
def _legacy_reshape(x: Tensor, shape: Any) -> Tensor:
    return basic.reshape(x, shape)


@reads("view_shape")
def _view_shape(input: Tensor, *, dims: I64s = ()) -> Tensor:
    return basic.reshape(input, dims)


@reads("reverse")
def _reverse(x: Tensor, axis: Any) -> Tensor:
    return rearranging.flip(x, as_ints(axis))


@reads("trans_layout")
def _trans_layout(x: Tensor, *, perm: I32s) -> Tensor:
    return basic.transpose(x, perm)


@reads("expand_as")
def _expand_as(x: Tensor, y: Tensor | None, *, target_shape: I64s = ()) -> Tensor:
    return basic.expand(x, target_shape if y is None else y.meta.shape)


def _tile_as(x: Tensor, target: Tensor) -> Tensor:
    pairs = zip(x.meta.shape, target.meta.shape, strict=True)
    return FORMS["tile"].function(x, [wanted // length for length, wanted in pairs])


@reads("roll")
def _roll(x: Tensor, shifts: Any, *, axis: I64s = ()) -> Any:
    return rearranging.roll(x, as_sizes(shifts), axis or None)


def as_matrix(x: Tensor, *, axis: I32 = 1) -> Tensor:
    """Return `x` with the axes before `axis` merged, and the others too."""
    shape = x.meta.shape
    return basic.reshape(x, (sizes.product(shape[:axis]), sizes.product(shape[axis:])))


@writes(basic.reshape)
def _(x: Tensor, shape: Sizes) -> Any:
    unknown = [length for length in shape if isinstance(length, sizes.Dim)]
    if len(unknown) == 1 and not {0, -1} & set(shape):  # this keeps the shape a constant
        shape = tuple(-1 if length == unknown[0] else length for length in shape)
    elif unknown and (merged := _merged_axes(x.meta.shape, shape)):
        return written("flatten", x, start_axis=merged[0], stop_axis=merged[-1])
    elif unknown and (added := _added_axes(x.meta.shape, shape)):
        return written("unsqueeze", x, added)
    return written("reshape", x, shape)


def _merged_axes(old: Sizes, new: Sizes) -> range | None:
    """Return the run of axes that flattening `old` into `new` merges, if there is one."""
    count = len(old) - len(new) + 1
    for first in range(len(new) if count > 0 else 0):
        end = first + count
        if new == (*old[:first], sizes.product(old[first:end]), *old[end:]):
            return range(first, end)
    return None


def _added_axes(old: Sizes, new: Sizes) -> list[int]:
    """Return where `new` has axes of length 1 more than `old`, if it is otherwise the same."""
    added, rest = [], list(old)
    for axis, length in enumerate(new):
        if rest[:1] == [length]:
            del rest[0]
        elif length == 1:
            added.append(axis)
        else:
            return []
    return [] if rest else added


@writes(basic.expand)
def _(x: Tensor, shape: Sizes) -> Any:
    return written("expand", x, shape) if shape else x


@writes(basic.sum_to)
def _(x: Tensor, shape: Sizes) -> Any:
    pairs = list(zip((1,) * (x.ndim - len(shape)) + shape, x.meta.shape, strict=True))
    if any(wanted not in (1, length) for wanted, length in pairs):
        return written("reduce_as", x, basic.full(shape, 0, x.dtype))
    axes = [axis for axis, (wanted, length) in enumerate(pairs) if wanted != length]
    return basic.reshape(reduce_sum(x, axes) if axes else x, shape)


_NEW_SHAPE = first_present(slots("ShapeTensor"), slot("Shape"), attr("shape"))
_NEW_AXES = first_filled(attr("axes"), slots("AxesTensorList"), slot("AxesTensor"))
for _suffix in ("", "2"):
    legacy(f"reshape{_suffix}", "reshape", shape=_NEW_SHAPE)
    legacy(f"transpose{_suffix}", "transpose", perm=attr("axis"), ignore=["data_format"])
    legacy(f"squeeze{_suffix}", "squeeze", axis=attr("axes"))
    legacy(f"unsqueeze{_suffix}", "unsqueeze", axis=_NEW_AXES)
    legacy(f"flatten{_suffix}", as_matrix)
legacy("flatten_contiguous_range", "flatten")
legacy(
    "expand_v2",
    "expand",
    shape=first_present(slot("Shape"), slots("expand_shapes_tensor"), attr("shape")),
)
legacy("expand_as", _tile_as, target=slot("target_tensor"))
legacy("expand_as_v2", "expand_as", y=first_present(slot("Y"), slot("target_tensor")))
for _name, _slot, _attr in (("tile", "Repeat", "repeat"), ("expand", "Expand", "expand")):
    legacy(
        _name,
        "tile",
        repeat_times=first_present(
            slot(f"{_slot}Times"), slots(f"{_attr}_times_tensor"), attr(f"{_attr}_times")
        ),
    )
legacy("flip", axis=first_present(attr("axis"), attr("dims")))
legacy("reverse", "flip")
legacy(
    "roll",
    shifts=first_present(slot("ShiftsTensor"), attr("shifts")),
    axis=first_present(attr("axis"), attr("dims")),
)
legacy("broadcast_tensors", input=slots("X"), outputs=["Out[]"])
legacy("reduce_as", outputs=["out"])
legacy("view_shape", outputs=["out"])

# Slicing.


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    dropped = {normalize_axis(axis, x.ndim) for axis in axes}
    kept = [
        length
        for axis, length in enumerate(x.meta.shape)
        if axis not in dropped or (isinstance(length, int) and length != 1)
    ]
    return basic.reshape(x, kept) if axes else x


@reads("slice")
def _slice(
    input: Tensor,
    starts: Any,
    ends: Any,
    *,
    axes: I64s,
    infer_flags: Hint[I64s] = (),
    decrease_axis: I64s = (),
) -> Tensor:
    starts = as_sizes(starts)
    ends = _true_ends(input, axes, starts, ends, decrease_axis)
    return _without(rearranging.slice(input, axes, starts, ends), decrease_axis)


def _true_ends(x: Tensor, axes: Any, starts: Any, ends: Any, dropped: Any) -> list[sizes.Size]:
    """Mend the ends on the `dropped` axes: `x[i]` is stored as `x[i : i + 1]`, even if i is -1."""
    mended = list(as_sizes(ends))
    for position, (axis, start) in enumerate(zip(axes, as_sizes(starts), strict=True)):
        if axis in dropped and isinstance(start, int):
            mended[position] = start + 1 or slicing.OPEN
        elif axis in dropped:
            mended[position] = slicing.from_front(start, x.meta.shape[axis]) + 1
    return mended


@reads("strided_slice")
def _strided_slice(x: Tensor, starts: Any, ends: Any, strides: Any, *, axes: I32s) -> Tensor:
    return slicing.strided_slice(x, axes, starts, ends, strides)


@reads("set_value_with_tensor")
def _set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Any,
    ends: Any,
    steps: Any,
    *,
    axes: I64s,
    decrease_axes: I64s = (),
    none_axes: I64s = (),
) -> Tensor:
    ends = _true_ends(x, axes, starts, ends, decrease_axes)
    # The value is shaped for `x[index]`, in which integers drop axes and None adds some.
    places: list[int | None] = list(range(x.ndim))
    for axis in none_axes:
        places.insert(axis, None)
    kept = [axis for axis in places if axis not in decrease_axes]
    lengths = dict(zip(reversed(kept), reversed(values.meta.shape), strict=False))
    shaped = basic.reshape(values, [lengths.get(axis, 1) for axis in range(x.ndim)])
    return slicing.set_slice(x, basic.as_type(shaped, x.dtype), axes, starts, ends, steps)


@reads("set_value")
def _set_value(
    x: Tensor,
    starts: Any,
    ends: Any,
    steps: Any,
    *,
    axes: I64s,
    decrease_axes: I64s = (),
    none_axes: I64s = (),
    shape: I64s,
    values: F64s,
) -> Tensor:
    value = literal(values, shape, x.dtype)
    return _set_value_with_tensor(
        x, value, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@writes(slicing.strided_slice)
def _(x: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Any:
    if not axes:
        return x
    axes = tuple(normalize_axis(axis, x.ndim) for axis in axes)
    if set(strides) == {1}:
        flags = [1 if sizes.is_known((*starts, *ends)) else -1] * len(axes)
        return written("slice", x, starts, ends, axes=axes, infer_flags=flags)
    return written("strided_slice", x, starts, ends, strides, axes=axes)


@writes(slicing.set_slice)
def _(x: Tensor, value: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Any:
    if not axes:
        return where(basic.full(x.meta.shape, True, "bool"), value, x)
    axes = tuple(normalize_axis(axis, x.ndim) for axis in axes)
    part = slicing.strided_slice.meta_rule(x.meta, axes, starts, ends, strides)
    if 0 in part.shape:  # Paddle cannot broadcast a value to an empty part
        return x
    return written("set_value_with_tensor", x, value, starts, ends, strides, axes=axes)


def _ends_of_today(ends: Any, strides: Any, is_old: bool) -> Sizes:
    """Before 3.0, a backward slice that ends at -1 ran through index 0."""
    pairs = zip(as_sizes(ends), as_sizes(strides), strict=True)
    return tuple(
        -slicing.OPEN - 1 if is_old and end == -1 and as_int(step) < 0 else end
        for end, step in pairs
    )


def _legacy_strided_slice(
    input: Tensor,
    starts: Any,
    ends: Any,
    strides: Any,
    *,
    axes: I32s,
    decrease_axis: I32s = (),
    is_old: Bool,
) -> Tensor:
    ends = _true_ends(input, axes, starts, _ends_of_today(ends, strides, is_old), decrease_axis)
    return _without(slicing.strided_slice(input, axes, starts, ends, strides), decrease_axis)


def _legacy_set_value(
    input: Tensor,
    value_tensor: Tensor | None,
    starts: Any,
    ends: Any,
    steps: Any,
    *,
    axes: I64s,
    decrease_axes: I64s = (),
    none_axes: I64s = (),
    shape: I64s = (),
    values: F64s = (),
    is_old: Bool,
) -> Tensor:
    value = literal(values, shape, input.dtype) if value_tensor is None else value_tensor
    steps = (1,) * len(axes) if steps is None else steps
    bounds = starts, _ends_of_today(ends, steps, is_old), steps
    return _set_value_with_tensor(
        input, value, *bounds, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


def _bounds(*names: str) -> dict[str, Any]:
    return {
        name: first_present(
            slot(f"{name.title()}Tensor"), slots(f"{name.title()}TensorList"), attr(name)
        )
        for name in names
    }


legacy("slice", **_bounds("starts", "ends"))
legacy(
    "strided_slice",
    _legacy_strided_slice,
    is_old=written_before(3, 0),
    **_bounds("starts", "ends", "strides"),
)
legacy(
    "set_value",
    _legacy_set_value,
    values=LITERAL,
    is_old=written_before(3, 0),
    ignore=["dtype"],
    **_bounds("starts", "ends", "steps"),
)

# Joining and cutting.

same("concat", slicing.concat, "x", "axis")


def _check_parts(count: sizes.Size) -> None:
    if isinstance(count, int) and count > _MAX_PARTS:
        raise ValueError(f"a tensor can be cut into at most {_MAX_PARTS} parts, not {count}")


@reads("stack")
def _stack(x: list[Tensor], *, axis: I32 = 0) -> Any:
    if {each.meta.shape for each in x} == {(), (1,)}:  # sizes, in a model translated from 2.4
        x = [basic.reshape(each, (1,)) for each in x]
    return joining.stack(x, axis)


@reads("unbind")
def _unbind(x: Tensor, *, axis: I32 = 0) -> Any:
    return _unstack(x, axis=axis)


@reads("unstack")
def _unstack(x: Tensor, *, axis: I32 = 0, num: I32 = 0) -> Any:
    _check_parts(num or x.meta.shape[axis])
    return joining.unstack(x, axis, num or None)


@reads("split")
def _split(x: Tensor, sections: Any, axis: Any) -> Any:
    return joining.split(x, list(as_sizes(sections)), axis)


@reads("split_with_num")
def _split_with_num(x: Tensor, axis: Any, *, num: I32) -> Any:
    _check_parts(num)
    return joining.split(x, num, axis)


def _legacy_split(x: Tensor, sections: Any, axis: Any = 0, *, num: I32 = 0) -> Any:
    return _split_with_num(x, axis, num=num) if num else _split(x, sections, axis)


AXIS = first_present(slot("AxisTensor"), attr("axis"))
legacy("concat", x=slots("X"), axis=AXIS)
legacy("stack", x=slots("X"), outputs=["Y"])
legacy("unstack", outputs=["Y[]"])
legacy("unbind", outputs=["Out[]"])
legacy(
    "split",
    _legacy_split,
    sections=first_present(slots("SectionsTensorList"), attr("sections")),
    axis=AXIS,
    outputs=["Out[]"],
)

# Padding.


@reads("pad")
def _pad(x: Tensor, pad_value: Any = 0, *, paddings: I32s) -> Any:
    return padding.pad(x, paddings, "constant", number_in(pad_value))


@reads("pad3d")
def _pad3d(
    x: Tensor,
    paddings: Any,
    *,
    mode: Text = "constant",
    pad_value: F64 = 0,
    data_format: Text = "NCDHW",
) -> Any:
    return padding.pad(x, paddings, mode, pad_value, data_format)


def _pad2d(
    x: Tensor,
    paddings: Any,
    *,
    mode: Text = "constant",
    pad_value: F64 = 0,
    data_format: Text = "NCHW",
) -> Any:
    top, bottom, left, right = as_sizes(paddings)
    mode = "replicate" if mode == "edge" else mode
    return padding.pad(x, (left, right, top, bottom), mode, pad_value, data_format)


legacy("pad")
legacy("pad2d", _pad2d)
legacy("pad3d", pad_value=attr("value"))
