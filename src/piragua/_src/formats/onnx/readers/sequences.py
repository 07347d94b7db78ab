"""Sequences and optional values.

A sequence is a Python list while its length is known, and else a tensor array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.control import loop
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.kinds import Hint
from piragua._src.formats.onnx.operands import Graph, Setting, axis_in, scalar, size_in, sizes_in
from piragua._src.formats.onnx.readers.shapes import parts_of
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import dtype_of
from piragua._src.ops import arrays
from piragua._src.ops.basic import full
from piragua._src.ops.checks import within
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import stack
from piragua._src.ops.slicing import concat, from_front, slice_axis

reads = ONNX.reads
NOTHING = object()  # an optional value that is not there
_MAX_LISTED = 256  # parts; more are cut in a loop


def as_carried(value: Any) -> Any:
    """Return a value as a loop or a branch can carry it."""
    if value is NOTHING:
        raise NotImplementedError("no support for an empty Optional in a loop or a branch")
    if not isinstance(value, list):
        return value
    array = arrays.create_array(value[0].dtype)
    for place, item in enumerate(value):
        array = arrays.array_write(array, item, place)
    return array


def _length(sequence: Any) -> sizes.Size:
    return len(sequence) if isinstance(sequence, list) else as_size(arrays.array_length(sequence))


def _place(sequence: Tensor, position: Tensor, past_end: int) -> sizes.Size:
    length = _length(sequence)
    checked = within(position, -length, length - 1 + past_end, "the position in a sequence")
    return from_front(size_in(checked), length)


def _listed_place(sequence: Any, position: Any, past_end: int = 0) -> int | None:
    """Return a position in a list, or None if it takes a tensor array."""
    if not isinstance(sequence, list):
        return None
    place = len(sequence) - 1 + past_end if position is None else scalar(position)
    if isinstance(place, int) and not -len(sequence) <= place < len(sequence) + past_end:
        raise IndexError(f"position {place} is out of range for a sequence of {len(sequence)}")
    return place + len(sequence) * (place < 0) if isinstance(place, int) else None


@reads("SequenceEmpty")
def _(*, dtype: int | None) -> Tensor:
    return arrays.create_array(dtype_of(dtype) if dtype else dtypes.float32)


@reads("SequenceConstruct")
def _(inputs: list[Tensor]) -> list[Tensor]:
    return inputs


@reads("SequenceLength")
def _(sequence: Any) -> Tensor:
    return full((), _length(sequence), dtypes.int64)


@reads("SequenceAt")
def _(sequence: Any, position: Setting) -> Tensor:
    if (place := _listed_place(sequence, position)) is not None:
        return sequence[place]
    array = as_carried(sequence)
    return arrays.array_read(array, _place(array, position, 0))


@reads("SequenceInsert")
def _(sequence: Any, x: Tensor, position: Setting) -> Any:
    if (place := _listed_place(sequence, position, 1)) is not None:
        return [*sequence[:place], x, *sequence[place:]]
    array = as_carried(sequence)
    if position is None:
        return arrays.array_write(array, x, _length(array))
    at = _place(array, position, 1)
    return arrays.array_write(arrays.array_splice(array, at, 1), x, at)


@reads("SequenceErase")
def _(sequence: Any, position: Setting) -> Any:
    if (place := _listed_place(sequence, position)) is not None:
        rest = sequence[:place] + sequence[place + 1 :]
        return rest or arrays.create_array(sequence[0].dtype)
    array = as_carried(sequence)
    return arrays.array_splice(array, -1 if position is None else _place(array, position, 0), -1)


@reads("ConcatFromSequence")
def _(sequence: Any, *, axis: int, new_axis: int) -> Tensor:
    if isinstance(sequence, list):
        return stack(sequence, axis) if new_axis else concat(sequence, axis)
    return arrays.array_to_tensor(sequence, axis, bool(new_axis))[0]


def _made(count: sizes.Size, make: Callable[[Tensor], list[Tensor]], kinds: int) -> list[Any]:
    """Return tensor arrays of `count` tensors. `make` gives one for each, for a position."""

    def iteration(index: Tensor, *logs: Any) -> list[Any]:
        return [index + 1 < count, index + 1, *map(logged, logs, make(index), [index] * kinds)]

    start = full((), 0, dtypes.int64)
    return loop(start < count, [start, *[None] * kinds], iteration)[1:]


def logged(log: Tensor | None, x: Tensor, index: Tensor) -> Tensor:
    """Return a tensor array with one more element. A loop starts with None for it."""
    return arrays.array_write(arrays.create_array(x.dtype) if log is None else log, x, index)


@reads("SplitToSequence")
def _(x: Tensor, split: Setting, *, axis: int, keepdims: int) -> Any:
    axis = axis_in(axis, x.ndim)
    if split is not None and split.ndim:
        return parts_of(x, axis, sizes_in(split))
    width = 1 if split is None else size_in(split)

    def part(index: Tensor) -> Tensor:
        if split is None and not keepdims:
            return gather_slices(x, index, axis)
        start = as_size(index) * width
        return slice_axis(x, axis, start, start + width)

    count = sizes.ceil_divide(x.meta.shape[axis], width)
    if isinstance(count, int) and 0 < count <= _MAX_LISTED:
        return [part(full((), place, dtypes.int64)) for place in range(count)]
    return _made(count, lambda index: [part(index)], 1)[0]


@reads("SequenceMap")
def _(sequence: Any, others: list[Any], *, body: Graph, outputs: int) -> Any:
    inputs = [*map(as_carried, (sequence, *others))]

    def item(value: Tensor, index: Tensor) -> Tensor:
        return arrays.array_read(value, index) if value.meta.layout is Layout.ARRAY else value

    def mapped(index: Tensor) -> list[Tensor]:
        return body(*[item(value, index) for value in inputs])

    return tuple(_made(_length(sequence), mapped, outputs))


@reads("Optional")
def _(x: Any, *, type: Hint[None]) -> Any:
    return NOTHING if x is None else x


@reads("OptionalHasElement")
def _(x: Any) -> Tensor:
    return full((), x is not None and x is not NOTHING, dtypes.bool_)


@reads("OptionalGetElement")
def _(x: Any) -> Any:
    if x is NOTHING:
        raise ValueError("the Optional is empty")
    return x
