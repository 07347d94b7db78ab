"""A matmul's tile in low precision, on the matrix registers of Intel's AMX.

It reads the same panels as the dot products of `low_precision` do. Each call sets the registers'
shapes to what it needs, so nothing beyond the operands is read, and leaves them free.
"""

from __future__ import annotations

from typing import NamedTuple

from piragua._src.codegen.flow import branches, loop, when
from piragua._src.codegen.language import Expr, Index, as_expr, call, maximum, minimum, where
from piragua._src.codegen.memory import Lanes, Pointer, on_stack
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import DType, int16, int32, int64, uint8
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu.tiles import LINE, Tile, together
from piragua._src.kernels.schedule import Subroutine
from piragua._src.kernels.views import estimate

_SIDE = 16  # rows of a register, and words in each
ROWS = 2 * _SIDE  # of a tile, far more than vector registers hold
_MIN_ROWS = 5
_SUMS, _LEFT, _RIGHT = ((0, 1), (2, 3)), (4, 5), (6, 7)  # the registers' numbers


class _Product(NamedTuple):
    feature: str
    instruction: str
    min_words: int  # of a row. With fewer, setting up the registers costs more than they save.


_OF_BFLOAT16 = _Product("amx-bf16", "tdpbf16ps", 16)
# By the left operand's dtype.
_PRODUCTS = {int16: _OF_BFLOAT16, int32: _OF_BFLOAT16, uint8: _Product("amx-int8", "tdpbusd", 64)}


def choose_tile(target: Target, left: DType, shape: Shape, vectors: int | None) -> Tile | None:
    """Return the tile for (rows, K, columns), if these registers pay. `vectors` fixes its width."""
    if left not in _PRODUCTS or _PRODUCTS[left].feature not in target.extras:
        return None
    rows, k_size, columns = map(estimate, shape)
    if rows < _MIN_ROWS or columns < _SIDE or k_size // together(left) < _PRODUCTS[left].min_words:
        return None
    vectors = vectors or (2 if ceil_divide(columns, 2 * _SIDE) % 2 else 4)
    return None if vectors % 2 else Tile(ROWS, vectors, _SIDE)


def shared(tile: Tile, left: DType, prefetches: bool) -> Subroutine:
    """Return what `tiles.call_shared` calls."""
    return Subroutine(_multiply, (tile.width, left, prefetches), arity=9)


def _multiply(width: int, dtype: DType, prefetches: bool, *parameters: Expr) -> None:
    left, height, k_size, stride, right, accumulators, adds, fetched, fetched_stride = parameters
    words, row_bytes = k_size // together(dtype), stride * dtype.itemsize
    # With 16 rows or fewer, the lower registers repeat the first row, and their sums are unused.
    heights = minimum(height, _SIDE), maximum(height - _SIDE, 1)
    halves = left, left + where(height > _SIDE, _SIDE * row_bytes, 0)
    whole = words - words % _SIDE
    for is_rest in loop(0, 2):
        start, stop = where(is_rest == 0, 0, whole), where(is_rest == 0, whole, words)
        with when(start < stop):
            configure(heights, minimum(stop - start, _SIDE))
            for column in loop(0, width, 2 * _SIDE):
                sums = {
                    register: accumulators + 4 * (i * _SIDE * width + column + j * _SIDE)
                    for i, registers in enumerate(_SUMS)
                    for j, register in enumerate(registers)
                }
                for is_added in branches((adds != 0) | (start > 0)):
                    for register, address in sums.items():
                        if is_added:
                            move("tileloadd64", register, address, 4 * width)
                        else:
                            call("llvm.x86.tilezero", "void", f"i8 {register}")
                for k in loop(start, stop, _SIDE):
                    panel = right + 4 * (k * width + column)
                    _step(dtype, [half + 4 * k for half in halves], row_bytes, panel, 4 * width)
                    if prefetches:  # each pass over K takes its share of what these steps ask for
                        size = 4 * _SIDE * fetched_stride
                        first = fetched + 4 * k * fetched_stride
                        passes, number = width // (2 * _SIDE), column // (2 * _SIDE)
                        for offset in loop(number * LINE, size, passes * LINE):
                            Pointer.at(first + offset, uint8).prefetch(level=2)
                for register, address in sums.items():
                    move("tilestored64", register, address, 4 * width)
    call("llvm.x86.tilerelease", "void")


def _step(
    dtype: DType, halves: list[Expr], row_bytes: Index, panel: Expr, panel_bytes: int
) -> None:
    """Generate the products of two halves of the rows with two vectors of a panel."""
    for i, address in enumerate(halves):
        move("tileloaddt164", _LEFT[i], address, row_bytes)  # which leaves the panel in the cache
        for j, register in enumerate(_RIGHT):
            if i == 0:
                move("tileloadd64", register, panel + 4 * j * _SIDE, panel_bytes)
            operands = (f"i8 {number}" for number in (_SUMS[i][j], _LEFT[i], register))
            call(f"llvm.x86.{_PRODUCTS[dtype].instruction}", "void", *operands)


def move(instruction: str, register: int, address: Index, stride: Index) -> None:
    """Generate the load or the store of a register, whose rows lie `stride` bytes apart."""
    place = Pointer.at(address, uint8)
    call(f"llvm.x86.{instruction}", "void", f"i8 {register}", place, as_expr(stride, int64))


def configure(heights: tuple[Index, Index], words: Index) -> None:
    """Generate the shapes of the registers, for steps of so many words."""
    shapes: dict[int, tuple[Index, Index]] = dict.fromkeys(_RIGHT, (words, _SIDE))
    for height, left, sums in zip(heights, _LEFT, _SUMS, strict=True):
        shapes |= {left: (height, words)} | dict.fromkeys(sums, (height, _SIDE))
    record = on_stack(uint8, 64)
    record.store(0, Lanes.full(64))
    record[0] = 1  # the palette
    for register, (rows, columns) in shapes.items():
        record[16 + 2 * register], record[48 + register] = 4 * columns, rows
    call("llvm.x86.ldtilecfg", "void", record)
