"""Memory for large results. Blocks are used again, since fresh pages cost more than most ops."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

SMALLEST = 1 << 16  # bytes; the C library keeps smaller blocks by itself
_MOST_IDLE = 1 << 30
_ALIGNMENT = 64


class _Stock:
    def __init__(self) -> None:
        self.idle: dict[int, list[Any]] = {}  # by size; the size that was used last comes last
        self.held = self.lent = self.peak = 0  # bytes

    def take(self, size: int) -> Any:
        """Return a block and its aligned address."""
        blocks = self.idle[size] = self.idle.pop(size, [])
        self.lent += size
        try:
            return blocks.pop()
        except IndexError:
            self.peak = max(self.peak, self.lent)
        # Sizes come and go, so a little more than the peak in use keeps a training step supplied.
        self.trim(min(self.peak * 9 // 8, self.lent + _MOST_IDLE) - size)
        try:
            block = np.empty(size + _ALIGNMENT, np.uint8)
        except MemoryError:
            self.lent -= size
            self.peak = self.lent
            raise
        self.held += size
        return block, block.ctypes.data + -block.ctypes.data % _ALIGNMENT

    def give(self, size: int, block: Any) -> None:
        self.lent -= size
        if self.held - self.lent > _MOST_IDLE:
            self.held -= size
        else:
            self.idle.setdefault(size, []).append(block)

    def trim(self, most: int) -> None:
        for size, blocks in self.idle.copy().items():  # a collection may give blocks back meanwhile
            while blocks and self.held > most:
                self.held -= size * len(blocks[:1])
                del blocks[:1]


_stock = _Stock()


class _Lease:
    """The base of an array. When the last view of it is gone, its block goes back."""

    __slots__ = ("__array_interface__", "_block", "_size", "_stock")

    def __init__(self, size: int, interface: dict[str, Any]) -> None:
        self._block = None
        self._block, self._size, self._stock = _stock.take(size), size, _stock
        self.__array_interface__ = interface | {"data": (self._block[1], False)}

    def __del__(self) -> None:
        if self._block is not None:
            self._stock.give(self._size, self._block)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any, size: int) -> Any:
    """Return an uninitialised array of `size` bytes, which its strides fill without gaps."""
    if size < SMALLEST:
        return np.ndarray(shape, dtype, None, 0, strides)
    step = 1 << (size.bit_length() - 4)
    # bfloat16 has no type string of its own, and NumPy 2.1.0 crashes on that of raw bytes.
    typestr = f"<u{dtype.itemsize}" if dtype.kind == "V" else dtype.str
    interface = {"shape": shape, "typestr": typestr, "strides": strides, "version": 3}
    array = np.asarray(_Lease(-(-size // step) * step, interface))
    return array if array.dtype is dtype else array.view(dtype)


def release() -> None:
    """Give the blocks that are not in use back to the system."""
    _stock.trim(0)
    _stock.peak = _stock.lent


def is_private(holder: Any) -> bool:
    """Tell whether nothing but `holder` can reach the memory of its `_array`."""
    return (
        sys.getrefcount(holder._array) == 2
        and type(holder._array) is np.ndarray
        and (holder._array.base is None or isinstance(holder._array.base, _Lease))
    )
