"""Tensor arrays as users see them: changed in place, and plain lists in eager mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import RangeError, require_type
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.ops import arrays
from piragua._src.ops.basic import meta_of


def create_array(dtype: Any, initialized_list: Sequence[Tensor] | None = None) -> Any:
    """Return a tensor array that starts with the tensors of `initialized_list`."""
    require_type(
        initialized_list, list | tuple | None, "create_array: initialized_list must be a list"
    )
    array: Any = arrays.create_array(dtype) if state.tracer else []
    for index, x in enumerate(initialized_list or ()):
        array_write(x, index, array)
    return array


def array_write(x: Tensor, i: Any, array: Any = None) -> Any:
    """Put `x` at index `i` of `array`, or of a new array, and return the array."""
    dtype = meta_of(x).dtype
    array = create_array(dtype) if array is None else array
    if not isinstance(array, list):
        return overwrite(array, arrays.array_write(array, x, i))
    if (index := as_int(i)) == len(array):
        array.append(x)
    else:
        array[_within(array, index)] = x
    return array


def array_append(array: Any, x: Tensor) -> None:
    """Put `x` at the end of `array`."""
    array_write(x, array_length(array), array)


def array_read(array: Any, i: Any) -> Tensor:
    """Return the tensor at index `i` of `array`. A negative index counts from the end."""
    return array[_within(array, i)] if isinstance(array, list) else arrays.array_read(array, i)


def array_pop(array: Any, i: Any = -1) -> Tensor:
    """Remove the tensor at index `i` of `array`, and return it."""
    if isinstance(array, list):
        return array.pop(_within(array, i))
    element = arrays.array_read(array, i)
    overwrite(array, arrays.array_splice(array, i, -1))
    return element


def array_length(array: Any) -> Any:
    """Return the number of tensors in `array`."""
    return len(array) if isinstance(array, list) else arrays.array_length(array)


def tensor_array_to_tensor(
    input: Any, axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Tensor, ...]:
    """Return the tensors of an array joined or stacked along `axis`, and their lengths along it."""
    if isinstance(input, list):
        parts, input = input, arrays.create_array(dtypes.default_float())
        for index, part in enumerate(parts):
            input = arrays.array_write(input, part, index)
    return arrays.array_to_tensor(input, axis, use_stack)


def _within(array: list[Tensor], i: Any) -> int:
    index = as_int(i)
    if not -len(array) <= index < len(array):
        raise RangeError(f"index {index} is out of range for an array of {len(array)}")
    return index
