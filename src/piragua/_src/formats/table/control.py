"""Tensor arrays, and the saving of loops and branches. The readers import those themselves."""

from __future__ import annotations

from typing import Any

from piragua._src.control import if_, loop, while_
from piragua._src.core import assumptions, dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.dispatch.attributes import as_size, as_sizes
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.formats.forms import (
    OWN_PREFIX,
    Form,
    Written,
    own,
    reads,
    same,
    writes,
    writes_as,
    written,
)
from piragua._src.formats.kinds import I32, I64, Bool, Hint, MaybeType, Text
from piragua._src.formats.rows import legacy, output, slot, slots
from piragua._src.ops import arrays, checks
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.reduction import all as all_of
from piragua._src.ops.slicing import resolve_slice


@writes(while_)
def _(cond: Tensor, inputs: tuple[Tensor, ...]) -> Any:
    return Written(Form("while", while_, (), {}, results=0), (cond, *inputs), {})


@writes(if_)
def _(cond: Tensor) -> Any:
    return Written(Form("if", if_, (), {}, results=0), (cond,), {})


@reads("create_array")
def _create_array(*, dtype: MaybeType = None) -> Tensor:
    return arrays.create_array(dtype or dtypes.float32)


@reads("array_length")
def _array_length(x: Tensor) -> Tensor:
    return reshape(arrays.array_length(x), (1,))


@reads("array_read")
def _array_read(array: Tensor, i: Any) -> Tensor:
    return arrays.array_read(array, i)


@reads("array_write")
def _array_write(array: Tensor, x: Tensor, i: Any) -> Tensor:
    return arrays.array_write(array, x, i)


@reads("array_pop", results=2)
def _array_pop(input: Tensor, *, index: I32 = -1) -> tuple[Tensor, Tensor]:
    return arrays.array_splice(input, index, -1), arrays.array_read(input, index)


@reads("array_to_tensor", results=2)
def _array_to_tensor(x: Tensor, *, axis: I32 = 0, use_stack: Bool = False) -> Any:
    return arrays.array_to_tensor(x, axis, use_stack)


@reads("slice_array_dense")
def _array_element(input: Tensor, starts: Any) -> Tensor:
    return arrays.array_read(input, as_sizes(starts)[0])


@reads("slice_array")
def _array_part(input: Tensor, starts: Any, ends: Any) -> Tensor:
    length = as_size(arrays.array_length(input))
    first, count = resolve_slice(length, as_sizes(starts)[0], as_sizes(ends)[0], 1)
    end = full((), count, dtypes.int64)

    def step(index: Tensor, part: Tensor) -> list[Tensor]:
        element = arrays.array_read(input, as_size(index) + first)
        return [index + 1 < end, index + 1, arrays.array_write(part, element, index)]

    start = full((), 0, dtypes.int64)
    return loop(start < end, [start, arrays.zeros_for(input.meta)], step)[1]


@reads("assign_array")
def _assign_array(x: Tensor) -> Tensor:
    return x


@reads("assert", results=0)
def _assert(
    cond: Tensor,
    data: Hint[Any],
    *,
    summarize: Hint[I64] = -1,
    message: Text = "an assertion in the model does not hold",  # ours, which Paddle passes over
) -> Any:
    return checks.ensure(cond, str(message))


@writes(checks.ensure)
def _(condition: Tensor, message: str) -> Any:
    holds = reshape(all_of(condition) if condition.ndim else condition, (1,))
    return written("assert", holds, [holds], message=message)


@writes(checks.provided)
def _(x: Tensor, condition: Tensor, message: str) -> Any:
    checks.ensure(condition, message)
    return x


@writes(checks.assuming)
def _(x: Tensor, slack: Size, message: str) -> Any:
    assumed = assumptions.current()
    if assumed is not None and assumed.covers(slack) and current_tracer().scope is None:
        assumed.require(slack)
    else:
        checks.ensure(full((), slack, dtypes.int64) >= 0, message)
    return x


def _from_front(array: Tensor, i: Size) -> Size:
    return i + as_size(arrays.array_length(array)) if isinstance(i, int) and i < 0 else i


# The gradient of an array has gaps, which Paddle's arrays cannot have.
_read_gaps, _splice = own(arrays.array_read), own(arrays.array_splice)
own(arrays.array_add)
own(arrays.array_has_gap)
own(arrays.array_read_array)
same(f"{OWN_PREFIX}tensor_to_array", arrays.tensor_to_array, "x", "like", axis=I32, use_stack=Bool)
writes_as(arrays.array_to_tensor, "array_to_tensor")


@writes(arrays.create_array)
def _(dtype: DType, shape: Sizes | None) -> Any:
    return written("create_array", dtype=dtype)


@writes(arrays.array_length)
def _(array: Tensor) -> Any:
    return written("array_length", array).then(lambda x: reshape(x, ()), Meta((1,), dtypes.int64))


@writes(arrays.array_read)
def _(array: Tensor, i: Size, shape: Sizes | None) -> Any:
    if shape is not None:
        return _read_gaps(array, i, shape)
    return written("array_read", array, _from_front(array, i))


@writes(arrays.array_write)
def _(array: Tensor, x: Tensor, i: Size) -> Any:
    return written("array_write_", array, x, _from_front(array, i))


@writes(arrays.array_splice)
def _(array: Tensor, i: Size, growth: int) -> Any:
    if growth != -1 or not isinstance(i, int):
        return _splice(array, i, growth)
    return written("array_pop", array, index=i)


legacy("write_to_array", "array_write", array=output("Out"))
legacy("read_from_array", "array_read", array=slot("X"), ignore=["X_W"])
legacy("assert", data=slots("Data"), outputs=[])
legacy("lod_array_length", "array_length")
legacy("tensor_array_to_tensor", "array_to_tensor", outputs=["Out", "OutIndex"])
