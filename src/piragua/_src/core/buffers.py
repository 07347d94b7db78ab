"""Memory for large results. Blocks are used again, since fresh pages cost more than most ops."""

from __future__ import annotations

import ctypes
import sys
import weakref
from typing import Any

import numpy as np

MIN_BYTES = 1 << 16  # the C library keeps smaller blocks by itself
MAX_IDLE_BYTES = 1 << 30
_SPARE_BYTES = 1 << 25
_ALIGNMENT = 64


class _LentMemory(np.ndarray[Any, Any]):
    """Memory that is lent to one array at a time.

    NumPy never makes an instance of a subclass the base of a view of that array. So every view
    keeps the array alive, and the block is free when the array dies.
    """

    __slots__ = ("capacity", "loan", "offset", "stock")
    stock: _Stock
    capacity: int
    offset: int  # of its first aligned byte
    loan: weakref.ref[Any]

    def give_back(self, loan: object, /) -> None:
        stock, size = self.stock, self.capacity  # at exit, the module's names may be gone
        stock.lent -= size
        if stock.held - stock.lent > stock.max_idle:
            stock.held -= size
        else:
            stock.idle.setdefault(size, []).append(self)


class _Stock:
    def __init__(self) -> None:
        # By size. The size that was used last comes last.
        self.idle: dict[int, list[_LentMemory]] = {}
        self.held = self.lent = self.peak = 0  # bytes
        self.max_idle = MAX_IDLE_BYTES

    def new_block(self, size: int) -> _LentMemory:
        self.peak = max(self.peak, self.lent + size)
        # Sizes come and go, so a little more than the peak in use keeps a training step supplied.
        # A request has few blocks, and so needs a larger share.
        spare = max(self.peak // 8, min(self.peak // 2, _SPARE_BYTES))
        self.trim(min(self.peak + spare, self.lent + size + self.max_idle) - size)
        try:
            block = _LentMemory(size + _ALIGNMENT, np.uint8)
        except MemoryError:
            self.peak = self.lent
            raise
        block.capacity, block.offset = size, -block.ctypes.data % _ALIGNMENT
        block.stock = self
        self.held += size
        return block

    def trim(self, limit: int) -> None:
        for size, blocks in self.idle.copy().items():  # another thread may add a size meanwhile
            while blocks and self.held > limit:
                self.held -= size * len(blocks[:1])
                del blocks[:1]


_stock = _Stock()


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any, size: int) -> Any:
    """Return an uninitialised array of `size` bytes, which its strides fill without gaps."""
    if size < MIN_BYTES:
        return np.ndarray(shape, dtype, None, 0, strides)
    step = 1 << (size.bit_length() - 4)
    size = -(-size // step) * step
    blocks = _stock.idle[size] = _stock.idle.pop(size, [])
    try:
        block = blocks.pop()
    except IndexError:
        block = _stock.new_block(size)
    array: Any = np.ndarray(shape, dtype, block, block.offset, strides)
    _stock.lent += size
    block.loan = weakref.ref(array, block.give_back)
    return array


def release() -> None:
    """Give the blocks that are not in use back to the system."""
    _stock.trim(0)
    _stock.peak = _stock.lent


def trim_heap() -> None:
    """Have glibc give back the freed memory that lies between blocks in use, which it keeps."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(ctypes.c_size_t(0))


def is_private(holder: Any) -> bool:
    """Tell whether nothing but `holder` can reach the memory of its `_array`, which fills it."""
    if sys.getrefcount(holder._array) != 2 or type(holder._array) is not np.ndarray:
        return False
    return _owns_memory(holder._array) or _is_only_view(holder._array)


def thaw(holder: Any) -> bool:
    """Make an `_array` in C order writeable again if only `holder` has it, and tell whether so."""
    is_alone = is_private(holder) and holder._array.flags.c_contiguous
    if is_alone:
        holder._array.flags.writeable = True
    return bool(is_alone)


def _owns_memory(array: Any) -> bool:
    return array.base is None or isinstance(array.base, _LentMemory)


def _is_only_view(view: Any) -> bool:
    """Tell whether it is all that is left of an array, reshaped or transposed."""
    if sys.getrefcount(view.base) != 2 or type(view.base) is not np.ndarray:
        return False
    is_whole = view.nbytes == view.base.nbytes and view.flags.writeable
    return is_whole and _owns_memory(view.base) and all(n > 0 for n in view.strides)
