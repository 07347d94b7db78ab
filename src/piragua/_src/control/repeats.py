"""Tracing a block again for its gradient, without doing its effects a second time.

The first run logs the results of each operation that has an effect, such as a random key or what a
Python function gave. The repeat reads them from the logs.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from piragua._src.autograd.py_layer import pylayer
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.dispatch import OPS, Effect, OpDef, Tensor, opdef_of, structure
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import OpCall, OpNode
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir.program import Block, Operation, Value, flatten_operands, map_operands
from piragua._src.ops import arrays
from piragua._src.ops.basic import reshape


class Kind(NamedTuple):
    """What the entries of one log have in common. A length of -1 varies."""

    dtype: DType
    shape: tuple[int, ...]


def _kind_of(value: Value) -> Kind:
    return Kind(value.meta.dtype, tuple(n if isinstance(n, int) else -1 for n in value.meta.shape))


def _is_logged(op: Operation) -> bool:
    """An op whose only effect is output gives back its operands, and so needs no log."""
    return bool(set(op.definition.effects) - {Effect.OUTPUT})


def _kinds_in(operation: Operation) -> list[Kind]:
    inner = (op for block in operation.blocks for op in block.walk() if _is_logged(op))
    return list(dict.fromkeys(_kind_of(result) for op in inner for result in op.results))


def add_logs(operation: Operation) -> dict[Kind, Value]:
    """Make an operation with blocks give the logs that a repeat needs, and return them."""
    block, logs = operation.block, {}
    for kind in _kinds_in(operation):
        assert block is not None
        position = block.ops.index(operation)
        block.ops, later = block.ops[:position], block.ops[position:]
        empty = _append(block, arrays.create_array, [], *kind)
        block.ops += later
        logs[kind] = _log_to(operation, kind, empty)
    return logs


def _log_to(operation: Operation, kind: Kind, log: Value) -> Value:
    """Make an operation with blocks append the results of one kind to `log`, and give the array."""
    assert operation.block is not None
    for block in operation.blocks:
        current = log
        if operation.definition is OPS["pd_op.while"]:
            _add_operand(operation, log)
            current = Value(log.meta, block)
            block.args.append(current)
        operations, block.ops = block.ops, []
        for op in operations:
            block.ops.append(op)
            if op.definition is structure.yield_:
                _add_operand(op, current)
            elif kind in _kinds_in(op):
                current = _log_to(op, kind, current)
            elif _is_logged(op):
                for result in (x for x in op.results if _kind_of(x) == kind):
                    (end,) = _append(block, arrays.array_length, [current]).elements()
                    current = _append(block, arrays.array_write, [current, result], end)
    operation.results += (Value(log.meta, operation.block, operation),)
    return operation.results[-1]


def _append(block: Block, op: OpDef[Any], operands: Sequence[Value], *attrs: Any) -> Value:
    metas, _ = op.result_metas([value.meta for value in operands], attrs)
    named = dict(zip(op.attribute_names, attrs, strict=True))
    return block.append(op, operands, named, metas).result


def _add_operand(operation: Operation, value: Value) -> None:
    operation.operands = (*operation.operands[:-1], (*operation.operands[-1], value))
    value.users[operation] = None


class Repeat:
    """Traces a block again. Each log has a cursor, which moves on as its entries are read."""

    def __init__(
        self,
        known: Mapping[Value, Tensor],
        logs: Mapping[Kind, Value],
        cursors: Sequence[Tensor],
    ) -> None:
        self._tensors, self._logs = dict(known), logs
        self._cursors = dict(zip(logs, cursors, strict=True))

    def block(self, block: Block, *args: Tensor) -> list[Tensor]:
        """Return what the block yields."""
        self._tensors.update(zip(block.args, args, strict=True))
        for op in block.ops[:-1]:
            if op.results:
                self._tensors.update(zip(op.results, self._operation(op), strict=True))
        return [*map(self._tensor, block.ops[-1].operands[0])]

    def _tensor(self, value: Value) -> Tensor:
        return self._tensors[value] if value in self._tensors else symbolic(value)

    def _size(self, symbol: sizes.Symbol) -> sizes.Size:
        tensor = self._tensor(symbol.origin)
        return (tensor.meta.shape if symbol.is_length else as_sizes(tensor))[symbol.index]

    def _operation(self, op: Operation) -> Sequence[Tensor]:
        operands = map_operands(self._tensor, op.operands)
        attrs = sizes.Evaluator(self._size)(tuple(op.attrs.values()))
        blocks = [functools.partial(self.block, block) for block in op.blocks]
        with using(grad_enabled=state.grad_enabled and op.differentiable):
            if not op.definition.effects:
                return op.definition.replay(operands, attrs, blocks)
            if _is_logged(op):
                results = [self._next_entry(result) for result in op.results]
            else:
                results = flatten_operands(operands)
            return _as_results_of(opdef_of(op), operands, attrs, results)

    def _next_entry(self, result: Value) -> Tensor:
        kind = _kind_of(result)
        cursor = self._cursors[kind]
        entry = arrays.array_read(symbolic(self._logs[kind]), cursor)
        overwrite(cursor, cursor + 1)
        if -1 not in kind.shape:
            return entry
        self._tensors[result] = entry  # for the lengths that only the result itself tells
        return reshape(entry, sizes.Evaluator(self._size)(result.meta.shape))


def _as_results_of(
    op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...], results: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Return `results` with the gradient of a call of `op` that gave them."""
    if not op.rules:
        return results
    inputs = flatten_operands(operands)

    def backward(grads: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor | None]:
        given, outputs = saved[: len(inputs)], [x._alias() for x in saved[len(inputs) :]]
        metas = iter(x.meta for x in given)
        nested = map_operands(lambda _: next(metas), operands)
        call = OpCall(op, nested, attrs, op.result_metas(nested, attrs)[1])
        node = OpNode(call, given, outputs, [x.meta for x in outputs])
        pulled = node.pull(grads, [edge is not None for edge in node.edges])
        by_place = dict(zip(call.sources, pulled, strict=True))
        return [by_place.get(place) for place in range(len(given))]

    return pylayer(results, inputs, [*inputs, *results], backward)
