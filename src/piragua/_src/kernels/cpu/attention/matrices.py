"""The matmuls of attention in bfloat16, on the matrix registers of Intel's AMX.

Their operands are words of two bfloat16s that follow each other in the sum. Every register is
whole, so the sums are padded with zeros.
"""

from __future__ import annotations

from collections.abc import Callable

from piragua._src.codegen.flow import branches, loop, vectors, when
from piragua._src.codegen.language import Condition, Expr, Index, call, constant, minimum, where
from piragua._src.codegen.memory import Pointer
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import bfloat16, float32, int16, int32
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu import amx
from piragua._src.kernels.cpu.attention.blocks import (
    KEYS,
    BlockWriter,
    Convert,
    KeyBlock,
    Magnitude,
    Strip,
)
from piragua._src.kernels.cpu.attention.operands import Attention, floats, in_use
from piragua._src.kernels.views import MemRef

_SIDE = 16  # rows of a register, and words in each
_LEFT, _RIGHT = 4, (5, 6, 7)  # the registers' numbers; the sums have the first four


def serve(target: Target, attention: Attention) -> bool:
    """Tell whether these registers can do the matmuls."""
    views = attention.query, attention.key, attention.value
    return "amx-bf16" in target.extras and all(view.dtype is bfloat16 for view in views)


def _words(count: Index) -> Index:
    """Return how many hold so many terms, in whole registers."""
    return ceil_divide(count, 2 * _SIDE) * _SIDE


def _word(low: Expr, high: Expr) -> Expr:
    """Return the upper halves of the bits of two float32s, as one."""
    return ((low >> 16) & 0xFFFF | high & -0x10000).view(float32)


def _read_words(
    writer: BlockWriter,
    source: MemRef,
    target: Pointer,
    rows: Index,
    pitch: Index,
    convert: Convert,
) -> None:
    """Do as `BlockWriter.read` does, into words of features. `convert` must leave bfloat16s."""
    for row in loop(0, rows):
        number, start = (
            minimum(row, source.shape[0] - 1),
            Pointer((target + row * pitch).name, int16),
        )
        (start + (2 * _words(source.shape[1]) - _SIDE)).store(0, writer.lanes)
        for column, lanes in vectors(source.shape[1], _SIDE):
            found = convert(number, floats(source, (number, column), lanes))
            bits = in_use(found, lanes, 0).view(int32) >> 16
            (start + column).store(bits.astype(int16), writer.lanes)


class _WordBlock(KeyBlock):
    """Its keys are [key, words of features], and its values [feature, words of keys]."""

    def read(self, keys: MemRef, values: MemRef, magnitude: Magnitude) -> None:
        writer, (key_place, value_place) = self._writer, self._places
        words = _words(keys.shape[1])
        pitch = (words // _SIDE | 1) * _SIDE
        _read_words(writer, keys, key_place, self.count, pitch, lambda row, x: magnitude.note(x))
        self.keys = MemRef(key_place, (self.count, words), (pitch, 1))
        pairs = _words(self.count)
        for first, count in writer.panels(values.shape[1]):
            pitch = writer.padded(count)
            self._stage_pairs(values.sliced(1, first, count), pitch, magnitude)
            writer.transpose(writer.staging, pairs, pitch, value_place + first * pairs)
        self.values = MemRef(value_place, (values.shape[1], pairs), (pairs, 1))

    def _stage_pairs(self, values: MemRef, pitch: Index, magnitude: Magnitude) -> None:
        writer, filled = self._writer, ceil_divide(self.count, 2)
        for pair in loop(0, filled):
            keys = 2 * pair, minimum(2 * pair + 1, self.count - 1)
            for column, lanes in vectors(values.shape[1], _SIDE):
                low, high = (magnitude.note(floats(values, (key, column), lanes)) for key in keys)
                high = where(2 * pair + 1 < self.count, high, constant(0, float32, _SIDE))
                word = _word(low.view(int32), high.view(int32))
                (writer.staging + (pair * pitch + column)).store(word, writer.lanes)
        writer.clear(writer.staging + filled * pitch, (_words(self.count) - filled) * pitch)


class Products:
    """Generates the two matmuls of the forward pass. It holds the registers until it is closed."""

    def __init__(self, writer: BlockWriter) -> None:
        self._writer, self.block = writer, _WordBlock(writer)
        self._weights = writer.work.scratch(float32, KEYS // 2 * writer.tile.width)
        amx.configure((_SIDE, _SIDE), _SIDE)

    def read_queries(
        self, queries: MemRef, strip: Strip, target: Pointer, convert: Convert
    ) -> None:
        """Generate a strip's queries as [words of features, query]."""
        writer, rows = self._writer, queries.sliced(0, strip.top, strip.height)
        for first, count in writer.panels(queries.shape[1]):
            part, words = rows.sliced(1, first, count), _words(count)
            _read_words(writer, part, writer.staging, strip.pitch, words, convert)
            writer.transpose(writer.staging, strip.pitch, words, target + first // 2 * strip.pitch)

    def score(self, queries: Pointer, strip: Strip, scores: Pointer) -> None:
        """Generate the scores of the block."""
        self._multiply(self.block.keys, queries, strip.pitch, scores, False)

    def weigh(self, scores: MemRef, offset: Index, weight_of: Callable[[Index], Expr]) -> None:
        """Generate the weights of a vector of queries. That of a key after the last must be 0."""
        writer, count, (pitch,) = self._writer, self.block.count, scores.strides
        with writer.prefetches.fetching() as fetch:
            for pair in loop(0, ceil_divide(count, 2)):
                fetch()
                low, high = (weight_of(2 * pair + n).view(int32) + 0x8000 for n in range(2))
                (self._weights + (pair * pitch + offset)).store(_word(low, high), writer.lanes)
        for pair in loop(ceil_divide(count, 2), _words(count)):
            (self._weights + (pair * pitch + offset)).store(0, writer.lanes)

    def mix(self, scores: Pointer, strip: Strip, mixed: Pointer, adds: Condition) -> None:
        """Generate the weighted sums of the block's values."""
        self._multiply(self.block.values, self._weights, strip.pitch, mixed, adds)

    def close(self) -> None:
        """Generate the release of the registers."""
        call("llvm.x86.tilerelease", "void")

    def _multiply(
        self, left: MemRef, right: Pointer, pitch: Index, result: Pointer, adds: Condition
    ) -> None:
        for count in range(1, self._writer.tile.vectors + 1):
            with when(pitch == count * _SIDE):
                for top in loop(0, left.shape[0], _SIDE):
                    _rows(left.sliced(0, top, _SIDE), right, count, result + top * pitch, adds)


def _rows(left: MemRef, right: Pointer, count: int, result: Pointer, adds: Condition) -> None:
    """Generate one register's rows of a product that is `count` registers wide."""
    pitch = count * _SIDE
    sums = [(result + n * _SIDE).address for n in range(count)]
    for is_added in branches(adds):
        for register, address in enumerate(sums):
            if is_added:
                amx.move("tileloadd64", register, address, 4 * pitch)
            else:
                call("llvm.x86.tilezero", "void", f"i8 {register}")
    for k in loop(0, left.shape[1], _SIDE):
        amx.move("tileloadd64", _LEFT, left.at(0, k).address, 4 * left.strides[0])
        for n in range(count):
            register = _RIGHT[n % len(_RIGHT)]
            amx.move("tileloadd64", register, (right + (k * pitch + n * _SIDE)).address, 4 * pitch)
            call("llvm.x86.tdpbf16ps", "void", *(f"i8 {x}" for x in (n, _LEFT, register)))
    for register, address in enumerate(sums):
        amx.move("tilestored64", register, address, 4 * pitch)
