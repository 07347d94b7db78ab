"""Memory with room to grow, for a result that begins with an input, as a decoder's cache does.

The axis that grows is outermost, so a longer array begins with the bytes of a shorter one, and the
two can share them. Such arrays are read-only. Their tensors are `frozen`, and so take a copy before
they are written to or viewed: no tensor ever sees that the memory is shared.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

_Array: TypeAlias = "np.ndarray[Any, Any]"
_ALIGNMENT = 64
_MIN_SPARE = 1 << 14  # bytes


class _Room(np.ndarray[Any, Any]):
    """The bytes of some arrays, each of which begins with the one before it.

    As an instance of a subclass, it is the base of those arrays, and not of their views.
    """

    __slots__ = ("ends",)
    ends: set[int]  # the bytes of the longest array, unless a thread is adding to that


def appended(
    start: _Array, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], size: int
) -> _Array:
    """Return an array of `size` bytes that begins with `start`. Native code must fill the rest.

    Only the first to append to an array gets its memory. Any other gets a copy.
    """
    room = start.base
    if not (type(room) is _Room and size <= len(room) and start.strides == strides):
        return _moved(start, shape, dtype, strides, size)
    try:
        room.ends.remove(start.nbytes)  # one step, so that no two threads succeed
    except KeyError:
        return _moved(start, shape, dtype, strides, size)
    room.ends.add(size)
    return np.ndarray(shape, dtype, room, 0, strides)


def _moved(
    start: _Array, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], size: int
) -> _Array:
    capacity = size + max(size // 2, _MIN_SPARE)
    memory = _Room(capacity + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    np.ndarray(start.shape, dtype, memory, offset, strides)[...] = start
    room = _Room(capacity, np.uint8, memory, offset)
    room.flags.writeable, room.ends = False, {size}
    return np.ndarray(shape, dtype, room, 0, strides)


def is_appended(array: object) -> bool:
    """Tell whether `appended` made an array. Nothing writes to one, so any tensor may hold it."""
    return type(getattr(array, "base", None)) is _Room
