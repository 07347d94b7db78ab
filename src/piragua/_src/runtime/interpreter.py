"""Replays a Program through the dispatcher.

On eager tensors that runs it on reference kernels, on the tape if need be. Under a tracer it copies
the Program into another, with all Metas inferred afresh.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from piragua._src.core import sizes
from piragua._src.core.errors import DTypeError, reworded
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import is_checking, state, using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import Block, Operation, Program, Value, map_operands
from piragua._src.ops.basic import assign
from piragua._src.ops.indexing import getitem


class Interpreter:
    """Runs one Program, any number of times. Each tensor is dropped after its last use."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._inputs = program.inputs()
        self._last_uses = find_last_uses(program.block)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the Program's outputs for inputs in the order of `Program.inputs`."""
        if len(inputs) != len(self._inputs):
            raise ValueError(f"the program takes {len(self._inputs)} inputs, not {len(inputs)}")
        parameters = self.program.parameters
        kind = _CheckedRun if is_checking() else Run
        run = self._through(kind(parameters, self._last_uses), inputs)
        if not run.updates:
            return run.outputs
        written = [parameters[name] for name in run.updates]
        outputs = _kept_from(written, run.outputs)
        # A new value may be another parameter's old one, so all are copied before any is written.
        with using(grad_enabled=False):
            for target, value in zip(written, [*map(assign, run.updates.values())], strict=True):
                overwrite(target, value)
        return outputs

    def repeat(self, inputs: Sequence[Tensor], parameters: dict[str, Tensor]) -> list[Tensor]:
        """Return the outputs for other parameters, and neither write nor print anything."""
        return self._through(_RepeatingRun(parameters, self._last_uses), inputs).outputs

    def _through(self, run: Run, inputs: Sequence[Tensor]) -> Run:
        for (name, value), tensor in zip(self._inputs.items(), inputs, strict=True):
            check_input(name, value.meta, tensor.meta)
            run.tensors[value] = tensor
        with using(amp=None):  # a Program's precisions were settled when it was built
            run.block(self.program.block)
        return run


def _kept_from(written: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs, with a copy for each that a write to those parameters would change."""
    if state.tracer is not None:
        return [assign(x) if any(x is target for target in written) else x for x in outputs]
    counters = {id(target._counter()) for target in written}
    return [assign(x) if id(x._version) in counters else x for x in outputs]


def find_last_uses(block: Block) -> dict[Operation, list[Value]]:
    """Return the values that are not needed after each operation."""
    found: dict[Operation, list[Value]] = {}
    last = {result: op for op in block.ops for result in op.results}
    for op in block.ops:
        found[op] = []
        last |= {value: op for value in (*op.inputs(), *op.captures()) if value in last}
        for inner in op.blocks:
            found |= find_last_uses(inner)
    for value, op in last.items():
        found[op].append(value)
    return found


def check_input(name: str, declared: Meta, given: Meta) -> None:
    """Refuse a tensor that is not what the Program declares for this input."""
    if given.dtype is not declared.dtype:
        raise DTypeError(f"input {name!r} must be {declared.dtype.label}, not {given.dtype.label}")
    if not may_match(declared.shape, given.shape):
        shapes = f"{list(declared.shape)}, not {list(given.shape)}"
        raise ValueError(f"input {name!r} must have the shape {shapes}")


def copy_program(program: Program, inputs: Mapping[str, Meta] | None = None) -> Program:
    """Return a copy that shares the parameters. `inputs` may say more about sizes."""
    metas = {name: value.meta for name, value in program.inputs().items()} | dict(inputs or {})
    return trace(Interpreter(program), metas, [name for name, _ in program.outputs()])


class Run:
    """One pass over a Program: the tensor that each value has so far."""

    def __init__(self, parameters: dict[str, Any], last_uses: dict[Operation, list[Value]]) -> None:
        self.parameters = parameters
        self.last_uses = last_uses
        self.tensors: dict[Value, Tensor] = {}
        self.outputs: list[Tensor] = []
        self.updates: dict[str, Tensor] = {}

    def block(self, block: Block, *args: Tensor) -> Sequence[Tensor]:
        """Run a block, and return what it yields."""
        tensors = self.tensors
        tensors.update(zip(block.args, args, strict=True))
        for op in block.ops:
            operands = map_operands(tensors.__getitem__, op.operands)
            if op.definition is structure.yield_:
                return operands[0]
            if op.definition is not structure.data:
                tensors.update(zip(op.results, self.operation(op, operands), strict=True))
            for value in self.last_uses[op]:
                del tensors[value]
        return ()

    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        """Return the results of one operation."""
        match op.definition:
            case structure.parameter:
                return [self.parameters[op.attrs["parameter_name"]]]
            case structure.set_parameter:
                self.updates[op.attrs["parameter_name"]] = operands[0]
                return ()
            case structure.fetch:
                self.outputs.append(operands[0])
                return ()
        blocks = [functools.partial(self.block, block) for block in op.blocks]
        tracer, grad_enabled = state.tracer, state.grad_enabled
        outer_location = tracer.location if tracer else None
        try:
            state.grad_enabled = grad_enabled and op.differentiable
            if tracer:
                tracer.location = op.location
            attrs = tuple(op.attrs.values())
            if op.symbols:
                attrs = sizes.Evaluator(self.size)(attrs)
            if op.is_indexing and not (tracer or operands[0].meta.lod):
                return [getitem(operands[0], (*[slice(None)] * op.attrs["axis"], operands[1]))]
            return op.definition.replay(operands, attrs, blocks)
        except (TypeError, ValueError, IndexError, ArithmeticError, MemoryError) as error:
            if blocks or not op.location:
                raise
            raise reworded(error, after=f"\n  in the op from {op.location}") from None
        finally:
            state.grad_enabled = grad_enabled
            if tracer:
                tracer.location = outer_location

    def size(self, symbol: sizes.Symbol) -> sizes.Size:
        """Return what an unknown is in this run."""
        tensor = self.tensors[symbol.origin]
        if state.tracer is not None and not symbol.is_length:  # a parameter may change
            tensor = state.tracer.lift(tensor)
        return (tensor.meta.shape if symbol.is_length else as_sizes(tensor))[symbol.index]


class _CheckedRun(Run):
    def __init__(self, parameters: dict[str, Any], last_uses: dict[Operation, list[Value]]) -> None:
        super().__init__(parameters, last_uses)
        assert state.checker is not None
        self._as_step = state.checker.run()

    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        """Let the checker see the results."""
        return self._as_step(op, functools.partial(super().operation, op, operands))


class _RepeatingRun(Run):
    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        """Leave out what is there only for its effect."""
        is_effect = op.definition.effects and not op.results
        return () if is_effect else super().operation(op, operands)
