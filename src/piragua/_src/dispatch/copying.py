"""Copies of arrays. Large ones on the host run on generated code, in memory that is used again."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core import buffers, gpu

_Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
MIN_COPIED = 1 << 17  # elements; NumPy is done with fewer before other threads have joined in


@functools.cache
def _native() -> Callable[[_Array, _Array], bool]:
    """It lies above this package, and a script with only small tensors never loads it."""
    return importlib.import_module("piragua._src.runtime.copies").copy


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
    """Return uninitialised host memory in C order."""
    return buffers.empty(shape, dtype, None, math.prod(shape) * dtype.itemsize)


def copy_into(result: _Array, source: _Array, least: int = MIN_COPIED) -> None:
    """Do `result[...] = source`, natively if that writes at least `least` elements."""
    if result.size >= least and _are_plain(result, source):
        whole = source if source.shape == result.shape else np.broadcast_to(source, result.shape)
        if _native()(whole, result):
            return
    np.copyto(result, source, casting="unsafe")  # this finds a GPU array's own device


def _are_plain(result: _Array, source: _Array) -> bool:
    if not (type(result) is type(source) is np.ndarray and result.flags.writeable):
        return False
    has_same_bits = result.dtype == source.dtype and not result.dtype.hasobject
    return has_same_bits and not np.may_share_memory(result, source)


def copied(array: _Array) -> _Array:
    """Return a copy in C order, on the array's own device."""
    if type(array) is not np.ndarray or array.size < MIN_COPIED or array.dtype.hasobject:
        return gpu.copied(array)
    result = empty(array.shape, array.dtype)
    copy_into(result, array)
    return result


def copied_as_it_lies(array: _Array) -> _Array:
    """Return a copy without gaps, whose axes lie in memory in the same order."""
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
    return copied(array.transpose(order)).transpose(np.argsort(order))
