"""Predicts the order of each value's axes in memory, so that a fusion can loop in that order.

A kernel such as a convolution decides the order of its result, and other ops keep that of their
operands. So channels-last spreads from the convolutions, and nothing is transposed for it. A wrong
prediction only costs time: kernels take the real strides.
"""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.compiler.forms import regrouped, squeezed, write_row
from piragua._src.compiler.fusion.operation import Order, fusion
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.views import View
from piragua._src.ops import basic, slicing
from piragua._src.ops.checks import assuming, provided, requiring
from piragua._src.ops.counting import flat_indices

_RESHAPES = basic.reshape, regrouped, squeezed, assuming, requiring
_LIKE_FIRST_OPERAND = slicing.strided_slice, provided, write_row


def c_order(value: Value) -> Order:
    """Return the order in which the last axis is the innermost."""
    return tuple(range(value.meta.rank))


class ValueLayouts:
    """The order of each value so far. It is None for one that repeats itself, as a fill does."""

    def __init__(self) -> None:
        self._orders: dict[Value, Order | None] = {}

    def of(self, value: Value) -> Order | None:
        """Return the order of a value. By default that is C order."""
        return self._orders[value] if value in self._orders else c_order(value)

    def assign(self, value: Value, order: Order | None) -> None:
        """Note the order of a value."""
        self._orders[value] = order

    def propagate(self, op: Operation) -> None:
        """Note the order of a view's or a copy's result."""
        if op.definition in (basic.full, flat_indices):
            order = None
        elif op.definition in _RESHAPES:
            order = self._reshaped(op.operands[0], op.result)
        elif op.definition is basic.expand:
            (x,) = op.operands
            repeats = x.meta.numel != op.result.meta.numel
            order = None if repeats else self._reshaped(x, op.result)
        elif op.definition is basic.transpose:
            order = self._transposed(op.operands[0], op.attrs["perm"])
        elif op.definition in _LIKE_FIRST_OPERAND:
            order = self.of(op.operands[0])
        elif op.definition is slicing.set_slice:
            order = self.of(op.operands[0]) or c_order(op.result)
        elif op.definition is slicing.concat:
            order = self._concatenated(op)
        else:
            return
        self.assign(op.result, order)

    def _reshaped(self, x: Value, result: Value) -> Order | None:
        order = self.of(x)
        if order is None:
            return None
        long_axes = [axis for axis in order if x.meta.shape[axis] != 1]
        if long_axes == sorted(long_axes):
            return c_order(result)
        view = View.new(x.meta.dtype, x.meta.shape, order).reshaped(result.meta.shape)
        return c_order(result) if view is None else view.order()

    def _transposed(self, x: Value, perm: Sequence[int]) -> Order | None:
        order = self.of(x)
        sources = [axis % x.meta.rank for axis in perm]
        return None if order is None else tuple(map(sources.index, order))

    def _concatenated(self, op: Operation) -> Order:
        """The parts that fusions compute are stored straight into the result, so they decide."""
        (parts,) = op.operands
        computed = [x for x in parts if x.producer and x.producer.definition is fusion]
        orders = map(self.of, [*computed, *parts])
        return next(filter(None, orders), c_order(op.result))
