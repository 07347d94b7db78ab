"""Turns a closed group into a fusion operation."""

from __future__ import annotations

from collections.abc import Container, Sequence

from piragua._src.compiler.fusion.groups import FusionGroup
from piragua._src.compiler.fusion.operation import Order, combine_partials, fusion
from piragua._src.dispatch import structure
from piragua._src.ir.program import Block, Operation, Value, map_operands


def outline(
    group: FusionGroup, order: Order, results: Sequence[Value], rematerialised: Container[Value]
) -> Operation:
    """Return a fusion of copies of what `results` need, and make it their producer."""
    outer = results[0].block
    block = Block(outer=outer)
    copier = _Copier(group, rematerialised, block)
    copier.copy_head()
    yielded = tuple(map(copier.copy, results))
    block.append(structure.yield_, [yielded], {}, ())
    op = Operation(fusion, (), {"kind": group.kind.value, "order": order}, outer)
    op.blocks = (block,)
    op.location = block.ops[0].location
    _give(op, results)
    return op


def split_off_combination(reduction: Operation) -> Operation:
    """Return the `combine_partials` that now gives a reduction's result, from a new one."""
    result = reduction.result
    partials = Value(result.meta, result.block)
    partials.stop_gradient = result.stop_gradient
    _give(reduction, [partials])
    combination = Operation(combine_partials, [partials], {}, result.block)
    combination.location = reduction.location
    partials.users[combination] = None
    _give(combination, [result])
    return combination


def _give(op: Operation, results: Sequence[Value]) -> None:
    op.results = tuple(results)
    for result in results:
        result.producer = op


class _Copier:
    """Appends a group's members, and the rematerialised values that they use, to a block."""

    def __init__(self, group: FusionGroup, rematerialised: Container[Value], block: Block) -> None:
        self._group, self._rematerialised, self._block = group, rematerialised, block
        self._copies: dict[Value, Value] = {}

    def copy_head(self) -> None:
        """Copy the prologue and the tuned kernel. The epilogue shares no copy with them."""
        head, prologue = self._group.head, self._group.prologue
        if head is None:
            return
        before = _Copier(prologue or FusionGroup(()), self._rematerialised, self._block)
        before.copy_head()
        self._copies[head.op.result] = before._append(head.op)

    def copy(self, value: Value) -> Value:
        """Return what stands for `value` in the block."""
        if value not in self._group.members and value not in self._rematerialised:
            return value
        if value not in self._copies:
            assert value.producer is not None
            self._copies[value] = self._append(value.producer)
        return self._copies[value]

    def _append(self, op: Operation) -> Value:
        operands = map_operands(self.copy, op.operands)
        copy = self._block.append(op.definition, operands, op.attrs, [op.result.meta])
        copy.location = op.location
        copy.differentiable = op.differentiable
        copy.result.stop_gradient = op.result.stop_gradient
        return copy.result
