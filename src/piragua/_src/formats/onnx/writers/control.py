"""Tensor arrays, which are ONNX's sequences, and checks. `graphs` writes loops and branches."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.control import branch, loop
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Sizes, Tensor, structure
from piragua._src.formats.onnx.element_types import ELEMENT_TYPES
from piragua._src.formats.onnx.nodes import node, plain, vector, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ir.program import UNWRITTEN
from piragua._src.ops import arrays, checks
from piragua._src.ops.basic import as_type, expand, full, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.linalg import covariance
from piragua._src.ops.nn import alignment
from piragua._src.ops.slicing import concat

writes = ONNX.writes

writes(arrays.array_length)(plain("SequenceLength"))


@writes(arrays.create_array)
def _(dtype: DType, shape: Sizes | None) -> Tensor:
    return node("SequenceEmpty", dtype=ELEMENT_TYPES[dtype])


@writes(arrays.array_read)
def _(array: Tensor, i: Size, shape: Sizes | None) -> Tensor:
    if shape is not None:
        raise NotImplementedError("of a gradient")
    return node("SequenceAt", array, i)


@writes(arrays.array_splice)
def _(array: Tensor, i: Size, growth: int) -> Tensor:
    if growth != -1:
        raise NotImplementedError("of a gradient")
    return node("SequenceErase", array, i)


@writes(arrays.array_write)
def _(array: Tensor, x: Tensor, i: Size) -> Tensor:
    """A sequence has no gaps, so those that a write past its end leaves are filled with `x`."""
    if arrays.is_array(x):
        raise NotImplementedError("of an array")
    meta = wanted()

    def inserted(into: Tensor, place: Tensor | None = None) -> Tensor:
        return node("SequenceInsert", into, x, place, out=meta)

    if array.meta.shape == UNWRITTEN:  # its dtype was a guess
        array = node("SequenceEmpty", out=meta, dtype=ELEMENT_TYPES[x.dtype])
        if i == 0:
            return inserted(array)
    length, index = arrays.array_length(array), full((), i, dtypes.int64)

    def grow(shorter: Tensor) -> list[Tensor]:
        return [arrays.array_length(shorter) < index, inserted(shorter)]

    def replaced() -> list[Tensor]:
        place = where(index < 0, index + length, index)
        (whole,) = loop(length <= place, [array], grow)
        return [inserted(node("SequenceErase", whole, place, out=meta), place)]

    return branch(index == length, lambda: [inserted(array)], replaced)[0]


@writes(arrays.array_to_tensor)
def _(array: Tensor, axis: int, use_stack: bool) -> tuple[Tensor, Tensor]:
    joined = node("ConcatFromSequence", array, axis=axis, new_axis=int(use_stack))
    count, start = arrays.array_length(array), full((), 0, dtypes.int64)

    def measure(index: Tensor, lengths: Tensor) -> list[Tensor]:
        shape = arrays.array_read(array, index).meta.shape
        length = shape[axis] if -len(shape) <= axis < len(shape) else 1
        return [index + 1 < count, index + 1, concat([lengths, vector([length])])]

    lengths = loop(start < count, [start, vector([])], measure)[1]
    return joined, as_type(lengths, dtypes.int32)


@writes(alignment.gather_tree)
def _(ids: Tensor, parents: Tensor) -> Tensor:
    """Follow each beam back from the last step."""
    steps, batch, width = shape = ids.meta.shape

    def step(time: Tensor, beams: Tensor, paths: Tensor) -> list[Tensor]:
        own, parent = (take_along(gather_slices(x, time), beams, 1) for x in (ids, parents))
        paths = reshape(where(positions(steps, 2) == time, own, paths), shape)
        return [time > 0, time - 1, reshape(as_type(parent, dtypes.int64), (batch, width)), paths]

    last = full((), steps - 1, dtypes.int64)
    return loop(last >= 0, [last, expand(positions(width), (batch, width)), ids], step)[2]


@writes(structure.set_parameter)
def _(value: Tensor, parameter_name: str) -> Any:
    raise NotImplementedError(f"(the model changes {parameter_name} when it runs)")


# ONNX has no assertion, so what would refuse bad data is left out.


@writes(checks.ensure)
def _(condition: Tensor, message: str) -> tuple[()]:
    return ()


@writes(checks.provided, checks.requiring)
def _(x: Tensor, *condition: Any) -> Tensor:
    return x


@writes(covariance.checked_weights)
def _(x: Tensor, count: Size, is_whole: bool) -> Tensor:
    return reshape(x, (count,))


@writes(checks.assuming)
def _(x: Tensor, slack: Size, message: str) -> Tensor:
    """Other sizes would give a wrong result, so they make an index go out of range."""
    if sizes.is_non_negative(slack):
        return x
    index = vector([sizes.above_zero(-slack)])
    zero = node("Gather", np.zeros(1, np.int64), index, out=Meta((1,), dtypes.int64))
    if not x.ndim:
        return node("Squeeze", reshape(x, (1,)), zero)
    return node("Reshape", x, vector(x.meta.shape) + zero, allowzero=1)
