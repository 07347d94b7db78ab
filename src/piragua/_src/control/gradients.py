"""The gradients of loops and branches. Each is another loop or branch, which repeats the block.

So a Program that is never differentiated pays nothing, and higher orders need nothing more.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from piragua._src.autograd.absent import FlagReadingNode, added, zeroed
from piragua._src.autograd.engine import gradients
from piragua._src.control.repeats import Kind, Repeat, add_logs
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.absence import absence_of, absent_if
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import edge_of
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.ops import arrays
from piragua._src.ops.basic import assign, detach, full


class _RegionNode(FlagReadingNode):
    """An operation with blocks. Its edges are those of its inputs, and then of its captures."""

    __slots__ = ("logs", "operation", "tensors")

    def __init__(self, operation: Operation, tensors: Sequence[Any]) -> None:
        super().__init__([*map(edge_of, tensors)], [result.meta for result in operation.results])
        self.operation = operation
        self.tensors: Sequence[Symbolic] = tensors
        self.logs: dict[Kind, Value] = {}

    def first_cursors(self) -> list[Tensor]:
        """Return the place of the first entry, for each log that a repeat reads."""
        self.logs = self.logs or add_logs(self.operation)
        return [full((), 0, dtypes.int64) for _ in self.logs]

    def repeat(
        self, block: Block, known: Mapping[Value, Tensor], args: Sequence[Tensor]
    ) -> list[Tensor]:
        """Trace `block` again. The cursors end both `args` and the answer."""
        count = len(args) - len(self.logs)
        cursors = [*map(assign, args[count:])]
        return [*Repeat(known, self.logs, cursors).block(block, *args[:count]), *cursors]

    def pull_through(
        self,
        block: Block,
        args: Sequence[Tensor],
        seeds: Mapping[int, Tensor],
        variables: Iterable[int],
        captured: Sequence[Symbolic],
    ) -> list[Any]:
        """Return the gradients of some arguments and captures, given those of some yields.

        Each comes as a pair from `_carried`.
        """
        create_graph, args = state.grad_enabled, list(args)

        def watched(tensor: Tensor) -> Tensor:
            with using(grad_enabled=create_graph):
                tensor = assign(tensor) if create_graph else detach(tensor)
            tensor.stop_gradient = False
            return tensor

        inputs = []
        for index in variables:
            args[index] = watched(args[index])
            inputs.append(args[index])
        own = {tensor._value: watched(tensor) for tensor in captured}
        inputs += own.values()
        with using(grad_enabled=True):
            outputs = self.repeat(block, self.captured() | own, args)
        found = gradients([outputs[n] for n in seeds], inputs, [*seeds.values()], create_graph)
        return [_carried(grad, x.meta) for x, grad in zip(inputs, found, strict=True)]

    def captured(self) -> dict[Value, Tensor]:
        """Return the outer tensors that are on the tape."""
        return {tensor._value: tensor for tensor in self.tensors}


class BranchNode(_RegionNode):
    """A `pd_op.if`. The gradient of what only the other branch uses is absent."""

    __slots__ = ()

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Differentiate the branch that was taken."""
        cursors = self.first_cursors()
        seeds = {index: grad for index, grad in enumerate(grads) if grad is not None}
        captured = [x for x, is_wanted in zip(self.tensors, wanted, strict=True) if is_wanted]

        def side(block: Block) -> list[Any]:
            return _flat(self.pull_through(block, cursors, seeds, (), captured))

        branches = [functools.partial(side, block) for block in self.operation.blocks]
        condition = symbolic(self.operation.operands[0])
        found = iter(_received(self.operation.definition.replay((condition,), (), branches)))
        return [next(found) if is_wanted else None for is_wanted in wanted]


class LoopNode(_RegionNode):
    """A `pd_op.while`."""

    __slots__ = ()

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        """Run the loop again, keeping what each iteration starts with, and go back over them."""
        count, (body,) = len(grads), self.operation.blocks
        iterations, histories, is_array = self._histories()
        needed = _feeding(body, [index for index, grad in enumerate(grads) if grad is not None])
        live = [index for index, arg in enumerate(body.args) if arg in needed]
        outer = [
            n for n in range(count, len(wanted)) if wanted[n] and self.tensors[n]._value in needed
        ]
        captured = [self.tensors[index] for index in outer]

        reached: list[bool] = []  # whether any iteration can give each capture a gradient

        def step_back(iteration: Tensor, *carried: Any) -> list[Any]:
            iteration = iteration - 1
            args = [
                (arrays.array_read_array if nested else arrays.array_read)(history, iteration)
                for history, nested in zip(histories, is_array, strict=True)
            ]
            later: list[Any] = _received(carried)
            seeds = {index + 1: grad for index, grad in zip(live, later, strict=False)}
            pairs = self.pull_through(body, args, seeds, live, captured)
            terms = _received(_flat(pairs[len(live) :]))
            reached[:] = [term is not None for term in terms]
            totals = [
                _carried(total if term is None else added(total, term), total.meta)
                for total, term in zip(later[len(live) :], terms, strict=True)
            ]
            return [iteration > 0, iteration, *_flat([*pairs[: len(live)], *totals])]

        start = [_carried(grads[index], self.result_metas[index]) for index in live]
        start += [_carried(None, x.meta) for x in captured]
        _, *ends = self._loop(iterations > 0, [iterations, *_flat(start)], step_back)
        edges = zip([*live, *outer], _received(ends), [True] * len(live) + reached, strict=True)
        by_edge = {index: grad for index, grad, is_reached in edges if is_reached}
        return [by_edge.get(index) for index in range(len(wanted))]

    def _histories(self) -> tuple[Tensor, list[Tensor], list[bool]]:
        """Return the number of iterations, an array for each variable, and which are arrays."""
        cursors, (body,) = self.first_cursors(), self.operation.blocks
        condition, inputs = self.operation.operands
        count = len(self.result_metas)
        start = [*self.tensors[:count], *map(symbolic, inputs[count:]), *cursors]

        def step(iteration: Tensor, *carried: Tensor) -> list[Tensor]:
            args, histories = carried[: len(start)], carried[len(start) :]
            again, *finals = self.repeat(body, self.captured(), args)
            longer = [
                arrays.array_write(*pair, iteration) for pair in zip(histories, args, strict=True)
            ]
            return [again, iteration + 1, *finals, *longer]

        empty = [arrays.create_array(tensor.dtype) for tensor in start]
        first = full((), 0, dtypes.int64)
        iterations, *ends = self._loop(symbolic(condition), [first, *start, *empty], step)
        return iterations, ends[len(start) :], [*map(arrays.is_array, start)]

    def _loop(self, condition: Tensor, inputs: list[Tensor], step: Any) -> Sequence[Tensor]:
        return self.operation.definition.replay((condition, inputs), (), [step])


def _carried(grad: Tensor | None, meta: Meta) -> tuple[Tensor, Tensor | bool | None]:
    """Return a gradient as a block yields it: a tensor, and whether it stands for none.

    None means that it never does. Only if paths differ in that does the Program get a flag.
    """
    if grad is None:
        return arrays.zeros_for(meta), True
    grad = zeroed(grad)
    absence = absence_of(grad)
    return grad, None if absence is None else absence.flag


def _flat(pairs: Iterable[Sequence[Any]]) -> list[Any]:
    return [item for pair in pairs for item in pair]


def _received(values: Sequence[Any]) -> list[Tensor | None]:
    """Return the gradients that the pairs of `_carried` stand for."""
    pairs = zip(values[::2], values[1::2], strict=True)
    return [None if flag is True else absent_if(grad, flag, is_zero=True) for grad, flag in pairs]


def _feeding(body: Block, seeded: Sequence[int]) -> set[Value]:
    """Return the values that the seeded loop variables depend on, in any iteration."""
    yielded = body.ops[-1].operands[0][1:]
    reached, stack = set[Value](), [body.args[index] for index in seeded]
    while stack:
        value = stack.pop()
        if value.meta.dtype.kind in "fc" and value not in reached:
            reached.add(value)
            maker = value.producer
            if value.block is not body:
                continue
            if maker is None:
                stack.append(yielded[body.args.index(value)])
            elif maker.differentiable:
                stack += (*maker.inputs(), *maker.captures())
    return reached
