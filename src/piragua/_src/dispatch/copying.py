"""Copies of arrays. Large ones on the host run on generated code, in memory that is used again."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core import buffers, gpu
from piragua._src.core.numpy_versions import reshaped_view

_Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
MIN_COPIED = 1 << 17  # elements; NumPy is done with fewer before other threads have joined in
_MIN_TURNED = 1 << 15  # if the last axis is not dense, NumPy takes an element at a time
_MIN_JOINED, _MAX_JOINED = 4, 1024  # elements in the rows of a part, on average


@functools.cache
def _native() -> Any:
    """It lies above this package, and a script with only small tensors never loads it."""
    from piragua._src.codegen import machine

    return machine.imported("piragua._src.runtime.copies")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
    """Return uninitialised host memory in C order."""
    return buffers.empty(shape, dtype, None, math.prod(shape) * dtype.itemsize)


def copy_into(result: _Array, source: _Array, least: int = MIN_COPIED) -> None:
    """Do `result[...] = source`, natively if that writes at least `least` elements."""
    is_native = result.size >= least and _are_plain(result, source)
    if not (is_native and _native().copy(repeated(source, result.shape), result)):
        np.copyto(result, source, casting="unsafe")  # this finds a GPU array's own device


def repeated(array: _Array, shape: tuple[int, ...]) -> _Array:
    """Return a host array broadcast to `shape`, only to be read. It is quick for one element."""
    if array.shape == shape:
        return array
    if array.ndim or array.dtype.hasobject:
        return np.broadcast_to(array, shape)
    view: _Array = np.ndarray(
        shape, array.dtype, array.reshape(1).view(np.uint8), 0, [0] * len(shape)
    )
    view.flags.writeable = False
    return view


def join_rows(result: _Array, parts: Sequence[_Array], axis: int) -> bool:
    """Concatenate in one pass if `result` is in C order and the parts have short, dense rows."""
    rows = math.prod(result.shape[:axis])
    width = math.prod(result.shape[axis:]) // len(parts)
    if not (rows and result.flags.c_contiguous and _MIN_JOINED <= width <= _MAX_JOINED):
        return False
    try:
        tables = [reshaped_view(part, (rows, part.size // rows)) for part in parts]
    except ValueError:
        return False
    return _native().join(tables, result.reshape(rows, -1))


def _are_plain(result: _Array, source: _Array) -> bool:
    if not (type(result) is type(source) is np.ndarray and result.flags.writeable):
        return False
    has_same_bits = result.dtype == source.dtype and not result.dtype.hasobject
    return has_same_bits and not np.may_share_memory(result, source)


def copied(array: _Array) -> _Array:
    """Return a copy in C order, on the array's own device."""
    if type(array) is not np.ndarray or array.size < _MIN_TURNED or array.dtype.hasobject:
        return gpu.copied(array)
    result = empty(array.shape, array.dtype)
    copy_into(result, array, MIN_COPIED if array.strides[-1] == array.itemsize else _MIN_TURNED)
    return result


def copied_as_it_lies(array: _Array) -> _Array:
    """Return a copy without gaps, whose axes lie in memory in the same order."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    return copied(array.transpose(order)).transpose(np.argsort(order))
