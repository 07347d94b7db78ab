"""Puts the operations of a Program on a new tape, once an edit has outdated the old one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from piragua._src.autograd.engine import gradients
from piragua._src.control.gradients import BranchNode, LoopNode
from piragua._src.control.regions import if_, while_
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Symbolic, Tensor, opdef_of
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Edge, Leaf, Node, OpCall, OpNode, edge_of
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import snapshot
from piragua._src.ir.program import Block, Operation, Value, flatten_operands, map_operands
from piragua._src.ops.basic import assign
from piragua._src.ops.composite import CompositeNode, CompositeOp


def retape(block: Block, old: Mapping[Value, Edge]) -> dict[Value, Edge]:
    """Return the place of each value on a new tape. Leaves and hooks are taken from the old one."""
    tensors: dict[Value, Symbolic] = {}
    edges: dict[Value, Edge] = {}
    for op in block.ops:
        tensors |= {value: symbolic(value) for value in op.results}
        if op.differentiable:
            tape_operation(op, tensors)
        for value in op.results:
            tensor, before = tensors[value], old.get(value)
            if tensor._edge is None and before and isinstance(before[0], Leaf):
                tensor._edge = before
            if edge := edge_of(tensor):
                edges[value] = edge
                if before and (hooks := (before[0].hooks or {}).get(before[1])):
                    edge[0].hooks = (edge[0].hooks or {}) | {edge[1]: hooks}
    return edges


def has_gradient(op: Operation) -> bool:
    """Tell whether a gradient can pass through an operation."""
    definition = opdef_of(op)
    return definition in (while_, if_) or bool(definition.rules or definition.decompose)


def tape_operation(op: Operation, tensors: Mapping[Value, Symbolic]) -> None:
    """Give the tensors of the results their places on the tape, after those of the inputs."""
    operands = map_operands(tensors.__getitem__, op.operands)
    captured = [tensors[value] for value in op.captures() if edge_of(tensors[value])]
    if not (has_gradient(op) and (captured or any(map(edge_of, flatten_operands(operands))))):
        return
    definition, attrs = opdef_of(op), tuple(op.attrs.values())
    results = [tensors[value] for value in op.results]
    if definition is while_:
        LoopNode(op, [*operands[1], *captured]).attach(results)
    elif definition is if_:
        BranchNode(op, captured).attach(results)
    elif isinstance(definition, CompositeOp):
        CompositeNode(definition, operands, attrs, results[0].meta).attach(results[:1])
    elif definition.rules:
        metas = map_operands(lambda value: value.meta, op.operands)
        call = OpCall(definition, metas, attrs, definition.result_metas(metas, attrs)[1])
        OpNode(call, flatten_operands(operands), results, [x.meta for x in results])
    else:
        _DecomposedNode(op, operands).attach(results)


class _DecomposedNode(Node):
    """An operation that has its gradient from its decomposition."""

    __slots__ = ("op", "operands")

    def __init__(self, op: Operation, operands: Sequence[Any]) -> None:
        super().__init__([*map(edge_of, flatten_operands(operands))], [x.meta for x in op.results])
        self.op, self.operands = op, map_operands(snapshot, operands)

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        create_graph = state.grad_enabled
        with using(grad_enabled=True):
            operands = map_operands(assign, self.operands)
            results = as_list(opdef_of(self.op)(*operands, *self.op.attrs.values()))
        sources = list(itertools.compress(flatten_operands(operands), wanted))
        found = iter(gradients(results, sources, grads, create_graph))
        return [next(found) if is_wanted else None for is_wanted in wanted]
