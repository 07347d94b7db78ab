"""Differentiates a Program into a forward one, and a backward one for each set of used results."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.autograd.engine import gradients
from piragua._src.compiler import partitioner
from piragua._src.compiler.attention import with_blocked_attention
from piragua._src.compiler.compiled import compile
from piragua._src.compiler.options import Options
from piragua._src.control.gradients import BranchNode, LoopNode
from piragua._src.control.regions import if_, while_
from piragua._src.core.locks import new_lock
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.absence import absence_of
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tape import Edge, Node, OpNode, edge_of
from piragua._src.dispatch.tracer import Tracer, declare_input, declare_inputs, snapshot
from piragua._src.ir.program import Operation, Program, Value, flatten_operands
from piragua._src.ops.basic import full
from piragua._src.runtime.executable import Executable
from piragua._src.runtime.interpreter import Interpreter

Used = tuple[int, ...]  # the results that have been given a gradient, by their place in `seeded`
_MAX_BACKWARDS = 16  # for one forward Program


def _excerpt(
    parameters: dict[str, Any],
    inputs: Sequence[Value],
    operations: Iterable[Operation],
    outputs: Sequence[Value],
) -> Program:
    """Return a view of some operations that `Interpreter` can replay. They stay where they are."""
    view = Program()
    view.parameters, block = parameters, view.block
    for number, value in enumerate(inputs):
        block.ops.append(Operation(structure.data, (), {"name": f"input_{number}"}, block))
        block.ops[-1].results = (value,)
    block.ops += (op for op in operations if op.definition is not structure.data)
    for number, value in enumerate(outputs):
        block.ops.append(Operation(structure.fetch, [value], {"name": f"output_{number}"}, block))
    return view


class _GradientValues(NamedTuple):
    """The sources that may get a gradient, and those of them that get none in some runs."""

    reached: list[int]
    flagged: list[int]
    values: list[Value]  # the gradients, and then whether each flagged one is absent


class BackwardProgram:
    """Gives the gradients of the sources, from the seeds and the kept values `read`."""

    def __init__(self, program: Program, read: list[int], gradients: _GradientValues) -> None:
        self._program, self.read = program, read
        self._reached, self._flagged = gradients.reached, gradients.flagged

    def __call__(self, *inputs: Tensor) -> dict[int, Tensor]:
        """Return the gradient of each source that has one."""
        results = self._compiled(*inputs)
        found = dict(zip(self._reached, results, strict=False))
        for number in itertools.compress(self._flagged, results[len(self._reached) :]):
            del found[number]
        return found

    @functools.cached_property
    def _compiled(self) -> Executable:
        with using(grad_enabled=False):
            return compile(self._program, options=Options(owned=0, checked=False))


class Split:
    """A forward Program that also gives what gradients need, and the backward ones.

    The sources are the inputs and then the parameters. A call keeps them, and then the extra
    results of `forward`. Making one raises `UnsplittableError` if only eager ops will do.
    """

    def __init__(self, program: Program, needs_grad: Sequence[bool], is_on_host: bool) -> None:
        interpreter = Interpreter(with_blocked_attention(program) if is_on_host else program)
        tracer = self._tracer = Tracer()
        self.program = tracer.program  # the forward operations, and then those of each gradient
        block = self.program.block
        tracer.keeps_composites = False  # what is best kept for the gradient lies inside them
        with using(tracer=tracer, grad_enabled=True):
            inputs = declare_inputs({name: value.meta for name, value in program.inputs().items()})
            for tensor, is_needed in zip(inputs, needs_grad, strict=False):
                tensor.stop_gradient = not is_needed
            given = (*inputs, *program.parameters.values())
            self._sources = [snapshot(tracer.lift(x)) for x in given]
            outputs = [snapshot(tracer.lift(x)) for x in interpreter(*inputs)]
            self.seeded = [number for number, output in enumerate(outputs) if edge_of(output)]
            self._outputs = [outputs[number] for number in self.seeded]
            self._seeds = [_seed_for(n, output) for n, output in enumerate(self._outputs)]
        everything = tuple(range(len(self.seeded)))
        boundary = block.ops[-1]
        found = self._differentiate(everything)
        self.reached, grads = found.reached, found.values
        cut = block.ops.index(boundary) + 1  # a gradient may add to the forward's operations too
        earlier, later = block.ops[:cut], block.ops[cut:]
        self._rematerialised = partitioner.rematerialised(grads, earlier, later)
        steps, read = partitioner.arranged(grads, later, self._rematerialised)
        if any(value.meta.layout is Layout.ARRAY for value in read):
            raise UnsplittableError("a tensor array would pass from one Program to the other")
        sources = [tensor._value for tensor in self._sources]
        at_hand = {*sources, *(seed._value for seed in self._seeds)}
        conditions = self._conditions_for_gradients(earlier, sources)
        extra = [*conditions, *(x for x in read if x not in at_hand and x not in conditions)]
        # The first extra results. If one is false, a result may turn out to have no gradient.
        self.condition_count = len(conditions)
        self._kept = {value: number for number, value in enumerate([*sources, *extra])}
        remade_from = _computed_from(op for op in steps if op in self._rematerialised or op.blocks)
        # Eager code would keep what is made of these, so an update of one must not show.
        self.frozen = [value in remade_from for value in sources]
        results = [*(output._value for output in outputs), *extra]
        forward = _excerpt(tracer.program.parameters, sources[: len(inputs)], earlier, results)
        with using(grad_enabled=False):
            self.forward = compile(forward, options=Options(owned=len(outputs), checked=False))
        self._study_tape()
        self._lock = new_lock()
        self._backwards = {everything: self._backward(everything, found, later)}

    def _differentiate(self, used: Used) -> _GradientValues:
        """Add the operations that give the gradients."""
        outputs, seeds = [self._outputs[n] for n in used], [self._seeds[n] for n in used]
        with using(tracer=self._tracer, grad_enabled=True):
            found = enumerate(gradients(outputs, self._sources, seeds))
            grads = {number: grad for number, grad in found if grad is not None}
            flags = {n: absence.flag for n, x in grads.items() if (absence := absence_of(x))}
            values = [self._tracer.lift(x)._value for x in (*grads.values(), *flags.values())]
        return _GradientValues(list(grads), list(flags), values)

    def _conditions_for_gradients(
        self, forward: Sequence[Operation], sources: Sequence[Value]
    ) -> list[Value]:
        """Return the first conditions of the loops that must iterate to give results gradients."""
        sure, conditions = {x for x in sources if not x.stop_gradient}, dict[Value, None]()
        _spread_gradients(forward, sure, conditions)
        if not all(output._value in sure for output in self._outputs):
            raise UnsplittableError("a branch decides whether a result has a gradient")
        return list(conditions)

    def _study_tape(self) -> None:
        behind = [_edges_behind(output._edge) for output in self._outputs]
        nodes = [{node for node, _ in edges} for edges in behind]
        regions = (BranchNode, LoopNode)
        self.has_regions = any(isinstance(node, regions) for found in nodes for node in found)
        # For each result, the steps that an eager backward walk from it would use up.
        data = _data_in(self._tracer.program.block.ops)
        self._holders = [{x for x in found if _holds_any(x, data)} for found in nodes]
        self._walkable: dict[Used, Used] = {}
        self.feeding: dict[int, list[int]] = {}
        for number, output in enumerate(self._outputs):
            # What a loop or a branch gives may be the very tensor that any other is made from.
            may_be_any = bool(output._edge and isinstance(output._edge[0], regions))
            fed = [n for n, edges in enumerate(behind) if may_be_any or output._edge in edges]
            if fed := [n for n in fed if n != number]:
                self.feeding[number] = fed

    def _backward(
        self, used: Used, found: _GradientValues, later: Sequence[Operation]
    ) -> BackwardProgram | None:
        steps, read = partitioner.arranged(found.values, later, self._rematerialised)
        seeds = [self._seeds[number]._value for number in used]
        kept = [value for value in read if value not in seeds]
        if not all(value in self._kept for value in kept):
            return None
        program = _excerpt(self._tracer.program.parameters, seeds + kept, steps, found.values)
        return BackwardProgram(program, [self._kept[value] for value in kept], found)

    def backward(self, used: Used) -> BackwardProgram | None:
        """Return the backward Program for these results. With None, the tape must do its work."""
        if used not in self._backwards:
            with self._lock:
                if used not in self._backwards and len(self._backwards) < _MAX_BACKWARDS:
                    block = self._tracer.program.block
                    start = len(block.ops)
                    found = self._differentiate(used)
                    self._backwards[used] = self._backward(used, found, block.ops[start:])
        return self._backwards.get(used)

    def walkable_after(self, used: Used) -> Used:
        """Return the results whose gradients need nothing that a walk from `used` frees."""
        if self.has_regions:  # only a run can tell what is freed
            return tuple(range(len(self.seeded)))
        found = self._walkable.get(used)
        if found is None:
            freed = set[Node]().union(*(self._holders[number] for number in used))
            found = tuple(n for n, holders in enumerate(self._holders) if not holders & freed)
            if len(self._walkable) < _MAX_BACKWARDS:
                self._walkable[used] = found
        return found


class UnsplittableError(Exception):
    """A Program's gradient can only be made op by op."""


def _seed_for(number: int, output: Any) -> Any:
    seed: Any = declare_input(f"seed_{number}", output.meta)
    seed.meta = seed._value.meta = output.meta  # its unknown lengths are no new ones
    return seed


def _spread_gradients(
    operations: Iterable[Operation], sure: set[Value], conditions: dict[Value, None] | None
) -> None:
    """Add to `sure` the values that have a gradient whichever way the branches go.

    A loop is taken to make an iteration if its condition can be noted in `conditions`.
    """
    for op in operations:
        if op.definition is while_:
            found = _sure_after_loop(op, sure, conditions)
        elif op.definition is if_:
            for block in op.blocks:
                _spread_gradients(block.ops, sure, None)
            sides = zip(*(block.ops[-1].operands[0] for block in op.blocks), strict=True)
            found = [sure.issuperset(pair) for pair in sides]
        else:
            found = [not sure.isdisjoint(op.inputs())] * len(op.results)
        sure.update(x for x in itertools.compress(op.results, found) if not x.stop_gradient)


def _sure_after_loop(
    loop: Operation, sure: set[Value], conditions: dict[Value, None] | None
) -> list[bool]:
    (condition, first), (body,) = loop.operands, loop.blocks
    at_start, finals = [x in sure for x in first], body.ops[-1].operands[0][1:]
    always = at_start
    while True:
        inside = sure | set(itertools.compress(body.args, always))
        _spread_gradients(body.ops, inside, None)
        at_end = [x in inside for x in finals]
        still = list(map(operator.and_, always, at_end))
        if still == always:
            break
        always = still
    maker = condition.producer
    if at_end == always or (maker and maker.definition is full and maker.attrs["value"] == 1):
        return at_end
    if conditions is None:
        return always
    conditions[condition] = None
    return at_end


def _computed_from(operations: Iterable[Operation]) -> set[Value]:
    """Return the values whose elements these operations read, looking through views."""
    found = set[Value]()
    for op in operations:
        for value in () if op.definition.is_view else (*op.inputs(), *op.captures()):
            while value.producer is not None and value.producer.definition.is_view:
                value = value.producer.operands[0]
            found.add(value)
    return found


def _data_in(operations: Iterable[Operation]) -> set[Value]:
    """Return the values that sizes and constants do not decide.

    The others do not count as held: eager code may have a number or a slice in their place.
    """
    data = set[Value]()
    for op in operations:
        is_source = op.definition in (structure.data, structure.parameter) or op.has_effects()
        if is_source or op.blocks or not data.isdisjoint(flatten_operands(op.operands)):
            data.update(op.results)
    return data


def _holds_any(node: Node, values: set[Value]) -> bool:
    kept = node.kept if isinstance(node, OpNode) else None
    return any(saved.alias._value in values for saved in (kept or {}).values())


def _edges_behind(start: Edge | None) -> set[Edge]:
    """Return the places on the tape that a gradient from `start` reaches."""
    found, stack = set[Edge](), [start]
    while stack:
        if (edge := stack.pop()) and edge not in found:
            found.add(edge)
            stack += edge[0].edges
    return found
