"""The sum of the squares of many tensors, which clipping by a norm needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.jit import jit
from piragua._src.dispatch.updates import Update
from piragua._src.ops.basic import as_type, full, widened
from piragua._src.ops.reduction import sum as total


def sum_of_squares(x: Tensor) -> Tensor:
    """Return the sum of the squares of all elements, in at least float32."""
    x = widened(x)
    return total(x * x)


def _add_squares(squares: Tensor, x: Tensor) -> tuple[Tensor]:
    return (squares + as_type(sum_of_squares(x), squares.dtype),)


def summing_squares(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Update]]:
    """Return a zero, and the updates that make it the sum of the squares of all the elements."""
    dtype = functools.reduce(dtypes.join, {dtypes.widened(x.dtype) for x in tensors})
    squares, add = devices.beside(tensors[0], full, (), 0, dtype), jit(_add_squares, donate=1)
    return squares, [Update(add, (squares, x)) for x in tensors]
