"""Finds the rotation in a rotary embedding, which scripts spell as slices and a concatenation.

As the op `quarter_turn` it is one kernel, whose epilogue takes the sines and the cosines.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from piragua._src.compiler.constants import is_ours, number_of
from piragua._src.compiler.forms import quarter_turn
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir.program import Operation, Value
from piragua._src.ops.arithmetic import add, multiply, neg, subtract
from piragua._src.ops.basic import assign, reshape
from piragua._src.ops.repeating import repeat_interleave
from piragua._src.ops.shapes import tile
from piragua._src.ops.slicing import concat, resolve_slice, strided_slice


class Rotation(NamedTuple):
    """A quarter turn of the pairs in `source`, or a turn by some angles."""

    last: Operation
    source: Value
    half: Value  # the first of each pair
    is_interleaved: bool
    angles: tuple[Value, Value] | None  # the cosines and the sines

    @classmethod
    def ending_in(cls, last: Operation) -> Rotation | None:
        """Return the rotation whose last operation is `last`, if there is one."""
        if last.definition not in (concat, reshape) or last.result.symbols:
            return None
        is_interleaved = last.definition is reshape
        finder = _Finder(last, is_interleaved)
        joined = finder.maker(last.operands[0], concat) if is_interleaved else last
        if joined is None or len(joined.operands[0]) != 2:
            return None
        first, second = joined.operands[0]
        *_, width = shape = joined.result.meta.shape
        if joined.attrs["axis"] != len(shape) - 1 or first.meta.shape != second.meta.shape:
            return None
        if last.result.meta.dtype.kind != "f" or is_interleaved != (width == 2):
            return None
        first, second = map(finder.without_views, (first, second))
        return finder.by_quarter(first, second) or finder.by_angles(first, second)

    def build(self) -> Tensor:
        """Return its result."""
        *rows, count = self.half.meta.shape
        x = reshape(symbolic(self.source), (*rows, 2 * count))
        if self.angles is None and self.is_interleaved:  # the last reshape must not end a fusion
            *_, width = shape = self.last.result.meta.shape or (1,)
            x = reshape(x, shape) if isinstance(width, int) and width % 2 == 0 else x
        turned = quarter_turn(x, self.is_interleaved)
        if self.angles is not None:
            cosines, sines = (self._for_both(symbolic(value)) for value in self.angles)
            turned = x * cosines + turned * sines
        if self.is_interleaved:
            return reshape(turned, self.last.result.meta.shape)
        return turned

    def _for_both(self, x: Tensor) -> Tensor:
        return repeat_interleave(x, 2, -1) if self.is_interleaved else tile(x, [2])


class _Finder(NamedTuple):
    last: Operation
    is_interleaved: bool

    def maker(self, value: Value, *kinds: object) -> Operation | None:
        op = value.producer
        if op is None or op.definition not in kinds or value.meta.lod or value.symbols:
            return None
        return op if op.differentiable == self.last.differentiable and is_ours(op) else None

    def without_views(self, value: Value) -> Value:
        """Elements in a row stay so in any shape, and so neighbours may be reshaped freely."""
        views = (assign, reshape) if self.is_interleaved else (assign,)
        while op := self.maker(value, *views):
            value = op.operands[0]
        return value

    def source_of(self, first: Value, second: Value) -> Value | None:
        """Return the value that has these as the first and the second of its pairs."""
        slices = [self.maker(self.without_views(x), strided_slice) for x in (first, second)]
        if not (slices[0] and slices[1]) or slices[0].operands != slices[1].operands:
            return None
        source: Value = slices[0].operands[0]
        width = source.meta.shape[-1]
        if not isinstance(width, int) or width % 2 or not width:
            return None
        count = width // 2
        step = 2 if self.is_interleaved and count > 1 else 1
        wanted = [(0, count, step), (1 if self.is_interleaved else count, count, step)]
        return source if [_columns(slices[0]), _columns(slices[1])] == wanted else None

    def by_quarter(self, first: Value, second: Value) -> Rotation | None:
        """Match `-b` and `a`."""
        op = self.maker(first, neg, multiply)
        if op is None or op.result.meta.shape != op.operands[0].meta.shape:
            return None
        if op.definition is multiply and number_of(op.operands[1]) != -1:
            return None
        source = self.source_of(second, op.operands[0])
        if source is None:
            return None
        return Rotation(self.last, source, second, self.is_interleaved, None)

    def by_angles(self, first: Value, second: Value) -> Rotation | None:
        """Match `a * cos - b * sin` and `b * cos + a * sin`, with any order of factors."""
        difference, total = self.maker(first, subtract), self.maker(second, add)
        if difference is None or total is None:
            return None
        products = [self.maker(x, multiply) for x in (*difference.operands, *total.operands)]
        factors = [op.operands for op in products if op is not None]
        if len(factors) != 4:
            return None
        orders = itertools.product(*map(itertools.permutations, factors[:2]))
        for (a, cosines), (b, sines) in orders:
            found = {frozenset(map(self._identity, pair)) for pair in factors[2:]}
            wanted = {frozenset(map(self._identity, pair)) for pair in [(b, cosines), (a, sines)]}
            source = self.source_of(a, b) if found == wanted else None
            has_columns = (
                cosines.meta.shape[-1:] == sines.meta.shape[-1:] == a.meta.shape[-1:] != ()
            )
            if source is not None and a.meta.shape == b.meta.shape and has_columns:
                return Rotation(self.last, source, a, self.is_interleaved, (cosines, sines))
        return None

    def _identity(self, value: Value) -> object:
        """Scripts slice again for each use."""
        op = self.maker(value, strided_slice, reshape, assign)
        if op is None:
            return value
        return op.definition, self._identity(op.operands[0]), tuple(op.attrs.values())


def _columns(op: Operation) -> tuple[object, ...] | None:
    """Return the first, the count and the step of a slice, if it takes all rows."""
    shape = op.operands[0].meta.shape
    found = None
    for axis, start, end, step in zip(*op.attrs.values(), strict=True):
        first, count = resolve_slice(shape[axis], start, end, step)
        if normalize_axis(axis, len(shape)) == len(shape) - 1:
            found = first, count, 1 if count == 1 else step
        elif (first, count, step) != (0, shape[axis], 1):
            return None
    return found
