"""What the readers of ONNX's ops ask about their operands, and declare about them."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from piragua._src.control import branch
from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.errors import RangeError
from piragua._src.dispatch import Array, Symbolic, Tensor, structure
from piragua._src.dispatch.attributes import MAX_SIZES, as_ints, as_size, as_sizes
from piragua._src.formats.forms import Form
from piragua._src.ir.program import Operation
from piragua._src.ops import basic
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import where

MAX_SMALL = 64  # elements of a tensor that is computed while the model is traced


class Role(enum.Enum):
    """What an op makes of a stored tensor. ONNX itself does not say which ones are trained."""

    LEARNED = enum.auto()  # a parameter, even if it is one number
    FIXED = enum.auto()  # never trained
    CODES = enum.auto()  # quantized values, which may be of an integer type that we lack


Learned: TypeAlias = Annotated[Tensor, Role.LEARNED]
MaybeLearned: TypeAlias = Annotated[Tensor | None, Role.LEARNED]
Fixed: TypeAlias = Annotated[Tensor, Role.FIXED]
# An input that is optional, or is an attribute in some opsets: a tensor, numbers or None.
Setting: TypeAlias = Annotated[Any, Role.FIXED]
Codes: TypeAlias = Annotated[Any, Role.CODES]
Graph: TypeAlias = Callable[..., list[Any]]  # an attribute that holds one


@functools.cache
def roles_of(form: Form) -> tuple[Role | None, ...]:
    """Return the role of each operand."""
    if form.by_position:
        return ()
    parameters = inspect.signature(form.function, eval_str=True).parameters
    notes = (getattr(parameters[name].annotation, "__metadata__", ()) for name in form.operands)
    return tuple(next((x for x in note if isinstance(x, Role)), None) for note in notes)


def is_small(x: Tensor) -> bool:
    """Tell whether a tensor has few elements, and their number is known."""
    return sizes.is_known(x.meta.shape) and sizes.product(as_ints(x.meta.shape)) <= MAX_SMALL


def constant_in(x: Any) -> Array | None:
    """Return the elements of a small tensor that no run and no training can change."""
    if not isinstance(x, Symbolic) or not is_small(x):
        return None
    shape, content = as_ints(x.meta.shape), x._value.content
    if content is not None and sizes.is_known(content):
        return np.array(content, x.dtype.numpy).reshape(shape)
    match x._value.producer:
        case Operation(structure.constant, _, {"value": literal}):
            return np.asarray(literal.array)
        case Operation(basic.full, _, {"value": value}) if not isinstance(value, sizes.Dim):
            return np.full(shape, basic.number_as(value, x.dtype))
    return None


def known(x: Any) -> list[Any] | None:
    """Return the elements of a setting, or None if only a run can tell them."""
    if isinstance(x, Symbolic):
        array = constant_in(x)
    else:
        array = gpu.to_host(x._array) if isinstance(x, Tensor) else np.asarray(x)
    return None if array is None else array.ravel().tolist()


def constant(x: Any, what: str) -> list[Any]:
    """Return the elements of a setting that must be known."""
    if (found := known(x)) is None:
        raise NotImplementedError(f"no support for a computed {what}")
    return found


def scalar(x: Any) -> Any:
    """Return a setting of one element as a number or, if it is computed, a tensor without axes."""
    found = known(x)
    if found is not None and len(found) != 1:
        raise ValueError(f"expected one number, not {len(found)}")
    return basic.reshape(x, ()) if found is None else found[0]


def tracked(x: Tensor) -> Array | None:
    """Return the elements of an integer tensor as sizes, if they have formulas."""
    if not isinstance(x, Symbolic) or x._value.content is None:
        return None
    return np.array(x._value.content, object).reshape(as_ints(x.meta.shape))


def of_sizes(array: Any, dtype: dtypes.DType = dtypes.int64) -> Tensor:
    """Return the tensor of an array or a list of sizes."""
    array = np.array(array, object)
    return basic.reshape(basic.full_int_array(tuple(array.ravel()), dtype), array.shape)


def axis_in(axis: int, rank: int) -> int:
    """Return an axis counted from the front."""
    if not -rank <= axis < rank:
        raise RangeError(f"axis {axis} is out of range for a tensor with {rank} axes")
    return axis % rank


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    """Return distinct axes, counted from the front."""
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {list(axes)} name one twice")
    return found


def computed_axes(axes: Tensor, rank: int) -> Tensor:
    """Return axes that only a run can tell, counted from the front."""
    axes = within(basic.as_type(basic.reshape(axes, (-1,)), dtypes.int64), -rank, rank - 1, "axes")
    return where(axes < 0, axes + rank, axes)


def along(axis: Any, rank: int, function: Callable[[int], Tensor]) -> Tensor:
    """Return `function(axis)`. An axis that only a run can tell gets a branch for each value."""
    if isinstance(chosen := scalar(axis), int):
        return function(axis_in(chosen, rank))
    chosen = computed_axes(chosen, rank)

    def from_on(first: int) -> list[Tensor]:
        if first >= rank - 1:
            return [function(first)]
        return branch(chosen == first, lambda: [function(first)], lambda: from_on(first + 1))

    return from_on(0)[0]


def size_in(x: Any) -> sizes.Size:
    """Return a setting of one number, of any dtype, as a size."""
    number = scalar(x)
    return as_size(
        basic.as_type(number, dtypes.int64) if isinstance(number, Tensor) else int(number)
    )


def count_of(x: Tensor) -> int:
    """Return how many numbers a setting holds. That decides a rank, or a number of parts."""
    count = x.meta.numel
    if isinstance(count, sizes.Dim):
        raise NotImplementedError("no support for a shape or a list whose length is not fixed")
    if count > MAX_SIZES:
        raise ValueError(f"a shape or a list has more than {MAX_SIZES} entries")
    return count


def sizes_in(x: Any) -> tuple[sizes.Size, ...]:
    """Return a setting as sizes. None has none."""
    if x is None or (isinstance(x, Tensor) and count_of(x) == 0):
        return ()
    return as_sizes(x)


def spread_along(values: Tensor, axis: int, rank: int) -> Tensor:
    """Return a vector shaped to broadcast along one axis of a tensor."""
    return basic.reshape(values, (values.meta.numel, *[1] * (rank - 1 - axis)))


def choice(name: str, value: Any, allowed: Sequence[Any]) -> None:
    """Refuse a value of an attribute that is not one of those `allowed`."""
    if value not in allowed:
        raise NotImplementedError(f"no support for {name}={value!r:.60}")
