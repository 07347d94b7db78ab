"""Makes the results of a compiled Program share memory exactly when eager code's do.

Passes drop copies and merge equal values, and a plan puts each of its results in new memory. So
the compiled part of a call gives only results with memory of their own, and those that share
memory are made from them afterwards, by the Program's own view ops.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from piragua._src.compiler.forms import squeezed
from piragua._src.control.regions import if_, while_
from piragua._src.core.meta import Layout
from piragua._src.dispatch import OpDef, Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Block, Operation, Program, Value, map_operands
from piragua._src.ops.basic import assign, detach, reshape
from piragua._src.runtime.interpreter import Run, check_input
from piragua._src.runtime.segment import Segment

_SOURCES = (structure.data, structure.parameter)


def copy_borrowed(program: Program, count: int) -> None:
    """Have an outlined Program copy those of its first `count` results that are not new memory."""
    block, taken = program.block, set[Value]()
    makers = {result: op for op in block.ops for result in op.results}
    fetches = [op for op in block.ops if op.definition is structure.fetch]
    for fetch in fetches[:count]:
        root = result = fetch.operands[0]
        while makers[root].definition in (reshape, squeezed, detach):
            root = makers[root].operands[0]
        if result.meta.layout is Layout.DENSE and (root in taken or not _is_new(makers[root])):
            copy = Operation(assign, [result], {}, block)
            copy.results = fetch.operands = (Value(result.meta, block, copy),)
            block.ops.insert(block.ops.index(fetch), copy)
        taken.add(root)


def _is_new(op: Operation) -> bool:
    kind = op.definition
    if not isinstance(kind, OpDef):
        return isinstance(kind, Segment)
    is_plain = not (kind.is_view or op.is_indexing or op.blocks or kind in _SOURCES)
    return is_plain and all(x.meta.layout is Layout.DENSE for x in op.inputs())


def written_parameters(program: Program) -> set[str]:
    """Return the names of the parameters that a run writes to."""
    writes = (op for op in program.block.ops if op.definition is structure.set_parameter)
    return {op.attrs["parameter_name"] for op in writes}


class TangledError(Exception):
    """Only a run of a loop or a branch, op by op, can tell what a result shares memory with."""


class _Choice(NamedTuple):
    """A result of a loop or a branch. None stands for what the compiled part gives for it."""

    condition: Value
    if_true: Value | None
    if_false: Value | None


class Views:
    """The results of a Program, as views of its inputs, its parameters and the results of `core`.

    Making one raises `TangledError` if they cannot be told so.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._inputs = program, program.inputs()
        self._outputs = [value for _, value in program.outputs()]
        self._loops = {op.blocks[0]: op for op in program.block.walk() if op.definition is while_}
        self._written = written_parameters(program)
        counts = collections.Counter(root for x in self._outputs for root in self._roots(x))
        self._shared = {root for root, n in counts.items() if n > 1 or self._is_source(root)}
        self._computed: dict[Value, None] = {}
        self._choices: dict[Value, _Choice] = {}
        self._views: set[Value] = set()
        for output in self._outputs:
            self._provide_result(output)
        is_direct = list(self._computed) == self._outputs
        self.are_needed = bool(self._views or self._choices) or not is_direct
        self.core = _giving(program, list(self._computed)) if self.are_needed else program

    def _is_source(self, value: Value) -> bool:
        """A parameter that the run writes to is none: the value is its old one."""
        op = value.producer
        is_source = op is not None and op.definition in _SOURCES
        return is_source and op is not None and op.attrs.get("parameter_name") not in self._written

    def _roots(self, value: Value) -> set[Value]:
        """Return the values with new memory that `value` may be a view of."""
        roots, seen, stack = set[Value](), set[Value](), [value]
        while stack:
            if (value := stack.pop()) not in seen:
                seen.add(value)
                stack += (found := self._seen_through(value))
                roots.update(() if found else (value,))
        return roots

    def _seen_through(self, value: Value) -> list[Value]:
        op = value.producer or self._loops[value.block]
        if op.definition is if_:
            return [_yielded(block)[op.results.index(value)] for block in op.blocks]
        if op.definition is while_:
            index = (op.results if value.producer else value.block.args).index(value)
            return [op.operands[1][index], _yielded(op.blocks[0])[index + 1]]
        return [op.operands[0]] if op.definition.is_view or op.is_indexing else []

    def _shares(self, value: Value) -> bool:
        return not self._shared.isdisjoint(self._roots(value))

    def _provide_result(self, value: Value) -> None:
        """A view that other results are made from needs a place on the tape in the core too."""
        self._provide(value)
        if value in self._views and value.block is self._program.block and _feeds_others(value):
            self._compute(value)

    def _provide(self, value: Value) -> None:
        op = value.producer
        if self._is_source(value) or value in self._choices:
            return
        if op is None or not (self._shares(value) and self._seen_through(value)):
            self._compute(value)
        elif op.blocks:
            choice = self._choices[value] = self._choice(op, value)
            self._provide(choice.condition)
            for option in (choice.if_true, choice.if_false):
                if option is None:
                    self._compute(value)
                else:
                    self._provide_result(option)
        else:
            self._views.add(value)
            for needed in op.inputs():
                self._provide(needed)

    def _choice(self, op: Operation, result: Value) -> _Choice:
        first, second = self._seen_through(result)
        if op.definition is while_:  # without an iteration, a variable is its first value
            is_kept = second is op.blocks[0].args[op.results.index(result)]
            first, second = first if is_kept else second, first
        # What the blocks make for this result alone is simply its own memory.
        elsewhere = set[Value]().union(*(self._roots(x) for x in op.results if x is not result))
        inside = {x for block in op.blocks for inner in block.walk() for x in inner.results}
        shared = self._shared - (inside - elsewhere)
        options = (None if shared.isdisjoint(self._roots(x)) else x for x in (first, second))
        return _Choice(op.operands[0], *options)

    def _compute(self, value: Value) -> None:
        if value.block is not self._program.block:
            raise TangledError
        self._computed[value] = None

    def __call__(self, inputs: Sequence[Tensor], computed: Sequence[Tensor]) -> list[Tensor]:
        """Return the results, given those of `core`. The views go on the tape."""
        run = Run(self._program.parameters, {})
        for (name, value), tensor in zip(self._inputs.items(), inputs, strict=True):
            check_input(name, value.meta, tensor.meta)
            run.tensors[value] = tensor
        own = dict(zip(self._computed, computed, strict=True))
        with using(amp=None):
            return [self._tensor(output, run, own) for output in self._outputs]

    def _tensor(self, value: Value, run: Run, own: Mapping[Value, Tensor]) -> Tensor:
        if value in run.tensors:
            return run.tensors[value]
        if choice := self._choices.get(value):
            holds = self._tensor(choice.condition, run, own)
            option = choice.if_true if holds else choice.if_false
            tensor = own[value] if option is None else self._tensor(option, run, own)
        elif value in own and value not in self._views:
            tensor = own[value]
        else:
            op = value.producer
            assert op is not None
            operands = {needed: self._tensor(needed, run, own) for needed in op.inputs()}
            tensor = run.operation(op, map_operands(operands.__getitem__, op.operands))[0]
            if (twin := own.get(value)) is not None:
                tensor.stop_gradient, tensor._edge = twin.stop_gradient, twin._edge
        run.tensors[value] = tensor
        return tensor


def _feeds_others(value: Value) -> bool:
    """Tell whether a gradient can come to `value` from more than its own views."""
    users = (op for op in value.users if op.definition is not structure.fetch)
    return value.meta.dtype.kind in "fc" and any(
        not op.definition.is_view or any(map(_feeds_others, op.results)) for op in users
    )


def _yielded(block: Block) -> Sequence[Value]:
    values: Sequence[Value] = block.ops[-1].operands[0]
    return values


def _giving(program: Program, outputs: Sequence[Value]) -> Program:
    """Return a view of a Program's operations with other outputs, which `Interpreter` can run."""
    view = Program()
    view.parameters, block = program.parameters, view.block
    block.ops = [op for op in program.block.ops if op.definition is not structure.fetch]
    for number, value in enumerate(outputs):
        block.ops.append(Operation(structure.fetch, [value], {"name": f"output_{number}"}, block))
    return view
