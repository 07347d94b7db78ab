"""Masks, biases and causality in the blocks of `blocks`, and the proof that one can be skipped."""

from __future__ import annotations

import math
from collections.abc import Callable

from piragua._src.codegen.flow import loop, vectors, when
from piragua._src.codegen.language import (
    Condition,
    Expr,
    across,
    any_lane,
    as_expr,
    clamp,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Local, Pointer, is_exactly
from piragua._src.core.dtypes import bool_, float32, int32, uint8
from piragua._src.kernels.cpu.attention.blocks import BlockWriter, KeyBlock, Magnitude, Strip
from piragua._src.kernels.cpu.attention.operands import KernelAttention, floats, in_use, larger
from piragua._src.kernels.views import MemRef

_NEGLIGIBLE = -110.0  # a score so far below the peak has the weight 0 in float32


class _Term:
    """The part of a mask or a bias that a strip and a block have, as what it would add."""

    def __init__(self, writer: BlockWriter, whole: MemRef) -> None:
        self._writer = writer
        self._is_one_row = is_exactly(whole.strides[-2], 0)
        self._rows, self._columns = writer.new_block(), writer.new_block()

    def survey(self, view: MemRef, strip: Strip, block: KeyBlock) -> None:
        """Generate its `peak`, and whether it `has_effect`. Most blocks need no more of it."""
        rows = view.sliced(0, strip.top, 1 if self._is_one_row else strip.height)
        self._part = rows.sliced(1, block.first, block.count)
        if view.dtype is bool_ and is_exactly(view.strides[1], 1):
            self._survey_bools()
        else:
            self._survey_floats()

    def _survey_bools(self) -> None:
        width = 4 * self._writer.tile.lanes
        shown, hidden = (Local(constant(0, uint8, width)) for _ in range(2))
        for row in loop(0, self._part.shape[0]):
            start = Pointer(self._part.at(row).name, uint8)
            for column, lanes in vectors(self._part.shape[1], width):
                found = (start + column).load(lanes)
                shown.value |= found
                hidden.value |= in_use(found ^ 1, lanes, 0)
        self.peak = where(any_lane(shown.value != 0), constant(0, float32), -math.inf)
        self.has_effect = any_lane(hidden.value != 0)

    def _survey_floats(self) -> None:
        width = self._writer.tile.lanes
        peak, magnitude = Local(constant(-math.inf, float32, width)), Magnitude(width)
        for row in loop(0, self._part.shape[0]):
            for column, lanes in vectors(self._part.shape[1], width):
                found = floats(self._part, (row, column), lanes)
                peak.value = larger(peak.value, in_use(found, lanes, -math.inf))
                magnitude.note(in_use(found, lanes, 0))
        largest = magnitude.value
        self.peak = where(largest == largest, across(peak.value, larger), math.nan)
        self.has_effect = largest != 0

    def read(self, strip: Strip, block: KeyBlock) -> None:
        """Generate the copy that `apply` uses."""
        writer, columns = self._writer, self._writer.padded(block.count)
        rows = 1 if self._is_one_row else strip.pitch
        writer.read(self._part, self._rows, rows, columns, lambda row, x: x)
        if not self._is_one_row:
            writer.transpose(self._rows, strip.pitch, columns, self._columns)

    def apply(
        self, scores: Pointer, strip: Strip, block: KeyBlock, combine: Callable[[Expr, Expr], Expr]
    ) -> None:
        """Generate `scores = combine(scores, term)`."""
        lanes = self._writer.lanes
        for key in loop(0, block.count):
            for offset in self._writer.offsets(strip):
                at = key * strip.pitch + offset
                term = self._rows[key] if self._is_one_row else (self._columns + at).load(lanes)
                (scores + at).store(combine((scores + at).load(lanes), term), lanes)


class Masks:
    """Generates what hides keys: a mask, a bias and causality."""

    def __init__(self, writer: BlockWriter) -> None:
        self._writer, attention = writer, writer.attention
        self._mask = None if attention.mask is None else _Term(writer, attention.mask)
        self._bias = None if attention.bias is None else _Term(writer, attention.bias)

    def survey(self, head: KernelAttention, strip: Strip, block: KeyBlock) -> None:
        """Generate a look at those of a strip and a block. The other methods are about these."""
        self._head, self._strip, self._block = head, strip, block
        for term, view in (self._mask, head.mask), (self._bias, head.bias):
            if term is not None and view is not None:
                term.survey(view, strip, block)

    def leave_any(self, reach: Expr, peaks: Pointer) -> Condition:
        """Tell whether any weight may differ from 0, or any operand may not be finite.

        `reach` times the block's magnitude bounds the scores, so skipping changes no result.
        """
        head, strip, block = self._head, self._strip, self._block
        if self._mask is None and self._bias is None and head.causal_bias is None:
            return True
        bound = 2 * reach * block.magnitude
        if self._mask is not None:
            bound += maximum(self._mask.peak, head.fill)
        if self._bias is not None:
            bound += self._bias.peak
        if head.causal_bias is not None:
            bound = where(block.first >= strip.top + strip.height, bound + head.causal_bias, bound)
        matters = Local(constant(False, bool_))
        for offset in self._writer.offsets(strip):
            gap = bound - (peaks + offset).load(self._writer.lanes)
            matters.value |= any_lane(~(gap < _NEGLIGIBLE))
        return matters.value

    def apply(self, scores: Pointer) -> None:
        """Generate their effect on the scores."""
        head, strip, block = self._head, self._strip, self._block
        if self._mask is not None:
            with when(self._mask.has_effect):
                self._mask.read(strip, block)
            self.fill(scores, head.fill)
        if self._bias is not None:
            with when(self._bias.has_effect):
                self._bias.read(strip, block)
                self._bias.apply(scores, strip, block, lambda x, term: x + term)
        if head.causal_bias is not None:
            with when(block.first + block.count > strip.top + 1):
                self._hide_later_keys(scores, head.causal_bias)

    def fill(self, scores: Pointer, number: float) -> None:
        """Generate the store of a number wherever the mask is false, after `apply`."""
        if self._mask is not None:
            with when(self._mask.has_effect):
                place = scores, self._strip, self._block
                self._mask.apply(*place, lambda x, term: where(term == 0, x, number))

    def _hide_later_keys(self, scores: Pointer, bias: float) -> None:
        strip, block, lanes = self._strip, self._block, self._writer.lanes
        for offset in self._writer.offsets(strip):
            rows = minimum(
                lanes.numbers() + as_expr(offset, int32), as_expr(strip.height - 1, int32)
            )
            for key in loop(0, block.count):
                place = scores + (key * strip.pitch + offset)
                row_of_key = clamp(block.first + key - strip.top, 0, strip.pitch)
                found = place.load(lanes)
                place.store(where(rows < as_expr(row_of_key, int32), found + bias, found), lanes)
