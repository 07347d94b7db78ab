"""Reduces a large eager tensor block by block, so that no converted copy of it is ever made.

A Program needs none of this, since the compiler fuses a conversion into the reduction after it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Array, Axes, Tensor
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import meta_of
from piragua._src.ops.slicing import concat, slice_axis

Data = TypeVar("Data", Tensor, Array)
MAX_BLOCK = 1 << 18  # elements; its widened copy then stays in the cache


def needs_blocks(x: Tensor, dtype: DType) -> bool:
    """Tell whether converting `x` to `dtype` would make a large copy."""
    meta = meta_of(x)
    return dtype is not meta.dtype and state.tracer is None and math.prod(meta.shape) > MAX_BLOCK


def blockwise(
    reduce: Callable[..., Data],
    combine: Callable[[Data, Data], Data],
    axes: Axes,
    x: Data,
    *beside: Data,
) -> Data:
    """Return `reduce(x, *beside)`, which keeps `axes` with a length of 1, for tensors or arrays.

    `combine` merges the results of two halves of such an axis. That is done pairwise, so a sum
    keeps its digits. Each of `beside` has the shape of the result.
    """
    shape = _shape(x)
    if math.prod(shape) <= MAX_BLOCK:
        return reduce(x, *beside)
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    middle, results = shape[axis] // 2, []
    for start, end in ((0, middle), (middle, shape[axis])):
        others = beside if axis in axes else [_part(y, axis, start, end) for y in beside]
        results.append(blockwise(reduce, combine, axes, _part(x, axis, start, end), *others))
    if axis in axes:
        return combine(*results)
    return concat(results, axis) if isinstance(x, Tensor) else np.concatenate(results, axis)


def _shape(x: Any) -> Sequence[int]:
    return x.meta.shape if isinstance(x, Tensor) else x.shape  # type: ignore[return-value]


def _part(x: Data, axis: int, start: int, end: int) -> Data:
    if isinstance(x, Tensor):
        return slice_axis(x, axis, start, end)
    return x[(slice(None),) * axis + (slice(start, end),)]
