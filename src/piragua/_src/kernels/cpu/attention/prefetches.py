"""A list of memory that attention will need next. The matmuls fetch it bit by bit as they go.

A head's rows are short and far apart, so the processor does not foresee them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from piragua._src.codegen.flow import loop, when
from piragua._src.codegen.language import minimum
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.core.dtypes import int64, uint8
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu.tiles import LINE
from piragua._src.kernels.views import MemRef

_PIECE = 2 * LINE  # bytes that one address in the list stands for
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

    @contextlib.contextmanager
    def fetching(self) -> Iterator[Callable[[], None]]:
        """Give what generates the fetch of the next entry, if there is one."""
        entry, end = Local(self.memory[_NEXT]), self.memory[_END]

        def fetch() -> None:
            with when(entry.value < end):
                start = Pointer.at(self.memory[entry.value], uint8)
                for offset in range(0, _PIECE, LINE):
                    (start + offset).prefetch(level=2)
                entry.value += 1

        yield fetch
        self.memory[_NEXT] = entry.value
