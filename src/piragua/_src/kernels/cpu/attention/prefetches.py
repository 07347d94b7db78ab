"""A list of memory that attention will need next. The matmuls fetch a little of it for each tile.

A head's rows are short and far apart, so the processor does not foresee them.
"""

from __future__ import annotations

from piragua._src.codegen.flow import loop
from piragua._src.codegen.language import Index, minimum
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.core.dtypes import int64, uint8
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.tiles import LINE
from piragua._src.kernels.views import MemRef

_PIECE = 2 * LINE  # bytes that one address in the list stands for
_PIECES_A_TILE = 10
_CAPACITY = 4096
_NEXT, _END, _FIRST = range(3)  # in the list's memory: two indices, and then the addresses
SIZE = _FIRST + _CAPACITY  # int64s


class Prefetches:
    """Generates the uses of a list."""

    def __init__(self, memory: Pointer) -> None:
        assert memory.dtype is int64
        self.memory = memory

    def clear(self) -> None:
        """Generate the start of a new list."""
        self.memory[_NEXT] = self.memory[_END] = _FIRST

    def add(self, rows: MemRef) -> None:
        """Generate the entries for a matrix, as far as there is room. Any address is allowed."""
        if not rows.has_dense_rows():
            return
        end, step = Local(self.memory[_END]), _PIECE // rows.dtype.itemsize
        room = (SIZE - end.value) // ceil_divide(rows.shape[1], step)
        for row in loop(0, minimum(room, rows.shape[0])):
            for column in loop(0, rows.shape[1], step):
                self.memory[end.value] = (rows.at(row) + column).address
                end.value += 1
        self.memory[_END] = end.value

    def fetch_some(self) -> None:
        """Generate the fetch of one tile's share."""
        first: Index = self.memory[_NEXT]
        self.memory[_NEXT] = last = minimum(first + _PIECES_A_TILE, self.memory[_END])
        for entry in loop(first, last):
            for offset in range(0, _PIECE, LINE):
                (Pointer.at(self.memory[entry], uint8) + offset).prefetch(level=2)
