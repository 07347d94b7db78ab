"""Replays a Program into one that has only the ops of Paddle's files."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from piragua._src.autograd.py_layer import pylayer
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Effect, OpDef, Symbolic, Tag, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.primitive import Primitive
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer
from piragua._src.formats.forms import Form, Written, written
from piragua._src.formats.gradients import traced_gradient
from piragua._src.formats.model import UnsupportedOps
from piragua._src.formats.table import WRITERS
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import (
    Block,
    Operation,
    Program,
    Value,
    flatten_operands,
    map_operands,
)
from piragua._src.ops.basic import as_type, detach, full, full_int_array, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.runtime.interpreter import Run, find_last_uses


@dataclasses.dataclass(eq=False)
class FileOp(Definition):
    """The definition of an operation that is ready to be serialised."""

    name: str
    form: Form
    effects: frozenset[str] = frozenset()


_SIZE_ARITHMETIC: dict[str, Any] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    # paddle2onnx writes `maximum` and `minimum` for a version of ONNX that takes only floats there.
    "max": lambda a, b: where(a > b, a, b),
    "min": lambda a, b: where(a < b, a, b),
    "broadcast": lambda a, b: where(a == 1, b, a),
}
# Its results are its first operands, and its attributes say how their gradient reaches the second.
WITH_GRADIENT = FileOp("with_gradient", Form("with_gradient", pylayer, (), {}))
_MAX_ORDER = 2  # of the gradients that are saved: one that calls its own op has no end of them


class _CuttingRun(Run):
    """A file cannot say that an op was made under `no_grad`, so its results are detached."""

    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        results = super().operation(op, operands)
        if op.differentiable or not (op.operands or op.blocks):
            return results
        return [
            detach(result) if _may_get_gradient(value) else result
            for value, result in zip(op.results, results, strict=True)
        ]


def _may_get_gradient(value: Value) -> bool:
    users = (user for user in value.users if user.definition is not pylayer)
    return value.meta.layout is Layout.DENSE and any(user.differentiable for user in users)


def replayed(program: Program, inputs: Iterable[Tensor]) -> list[Tensor]:
    """Return the outputs of a Program, whose ops the active `PirLowering` records."""
    run = _CuttingRun(program.parameters, find_last_uses(program.block))
    run.tensors.update(zip(program.inputs().values(), inputs, strict=True))
    run.block(program.block)
    for name, new in run.updates.items():
        overwrite(program.parameters[name], new)
    return run.outputs


class PirLowering(Tracer):
    """Records each op as the table says that it is written."""

    def __init__(self, source: Program, order: int = 0) -> None:
        super().__init__()
        self._order = order  # of the gradient that `source` computes
        self.location = ""
        self.unsupported = UnsupportedOps()
        self._evaluators: dict[Block, sizes.Evaluator] = {}
        # Claiming their names first keeps a constant that becomes a weight from taking one.
        self._names = {tensor: name for name, tensor in source.parameters.items()}
        self.program.parameters.update(source.parameters)

    def overwrite(self, target: Tensor, value: Tensor) -> None:
        if isinstance(target, Symbolic):
            return super().overwrite(target, value)
        raise NotImplementedError(
            f"cannot save a program that changes {self.parameter_name(target)} when it runs; "
            "if it comes from a layer, call eval() first"
        )

    def checkpoint(self) -> Callable[[], None]:
        roll_back = super().checkpoint()

        def forget() -> None:
            roll_back()
            self._evaluators.clear()

        return forget

    def append(
        self,
        op: Primitive,
        operands: tuple[Any, ...],
        attrs: tuple[Any, ...],
        result_metas: Sequence[Meta],
        blocks: Sequence[Block] = (),
    ) -> list[Tensor]:
        assert isinstance(op, OpDef)
        if Tag.UNSAVED in op.tags:
            return list(operands)
        if Tag.OWN_GRADIENT in op.tags and self._order < _MAX_ORDER:
            return self._with_gradient(op, operands, attrs)
        rule = WRITERS.get(op, op.decompose)
        try:
            answer = rule(*operands, *attrs) if rule else None
        except NotImplementedError as limit:
            self.unsupported.options.add(f"{op.label} {limit}")
            return super().append(op, operands, attrs, result_metas, blocks)
        if answer is None:
            if not op.is_interface:
                self.unsupported.ops.add(op.label)
            return super().append(op, operands, attrs, result_metas, blocks)
        if not isinstance(answer, Written):
            return [self.lift(x) for x in ([answer] if isinstance(answer, Tensor) else answer)]
        if not sizes.symbols_in(tuple(answer.attrs.values())):
            metas = answer.metas if answer.finish else result_metas
            results = self._record(answer, metas, blocks, bool(op.rules or op.decompose))
            if op.effects & {Effect.COLLECTIVE, Effect.OUTPUT}:  # needed even if no result is
                recorded = self.block.ops[-1]
                recorded.definition = FileOp(recorded.definition.name, answer.form, op.effects)
            return leaves(answer.finish(*results)) if answer.finish else results
        self.unsupported.options.add(
            f"{op.label} with an attribute that depends on an unknown size"
        )
        return super().append(op, operands, attrs, result_metas, blocks)

    def _with_gradient(
        self, op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...]
    ) -> list[Tensor]:
        found = traced_gradient(op, operands, attrs)
        if not any(found.given):
            return [detach(output) for output in found.outputs]
        groups = (tuple(found.outputs), tuple(found.inputs), tuple(found.saved))
        values = map_operands(lambda x: self.lift(x)._value, groups)
        described = {"program": found.program, "given": found.given, "order": self._order + 1}
        metas = [output.meta for output in found.outputs]
        results = self.block.append(WITH_GRADIENT, values, described, metas).results
        for result in results:
            result.stop_gradient = result.meta.dtype.kind not in "fc"
        return list(map(symbolic, results))

    def _record(
        self, op: Written, metas: Sequence[Meta], blocks: Sequence[Block], has_gradient: bool
    ) -> list[Tensor]:
        values = map_operands(lambda x: self.lift(x)._value, map(self._operand, op.operands))
        definition = FileOp(f"pd_op.{op.form.name}", op.form)
        operation = self.block.append(definition, values, op.attrs, metas, blocks)
        inputs = [*flatten_operands(values), *operation.captures()]
        passes_gradient = (has_gradient or blocks) and not all(x.stop_gradient for x in inputs)
        for result in operation.results:
            result.stop_gradient = not (passes_gradient and result.meta.dtype.kind in "fc")
        return [symbolic(result) for result in operation.results]

    def _operand(self, given: Any) -> Any:
        """Return what Paddle takes as an operand where we have an attribute."""
        if isinstance(given, sizes.Dim):
            if self.block not in self._evaluators:
                self._evaluators[self.block] = sizes.Evaluator(self._read, _SIZE_ARITHMETIC)
            return self._evaluators[self.block](given)
        if isinstance(given, (int, float)):
            return full((1,), given, dtypes.float64 if isinstance(given, float) else dtypes.int64)
        if not isinstance(given, (tuple, list)):
            return given
        if given and isinstance(given[0], Tensor):
            return tuple(given)
        if sizes.is_known(given):
            return full_int_array(given)
        return concat([self._operand(size) for size in given])

    def _read(self, symbol: sizes.Symbol) -> Tensor:
        origin = symbolic(symbol.origin)
        if symbol.is_length:
            meta = Meta((origin.ndim,), dtypes.int64)
            (vector,) = self._record(written("shape64", origin), [meta], (), False)
        else:
            vector = as_type(reshape(origin, (-1,)), dtypes.int64)
        return slice_axis(vector, 0, symbol.index, symbol.index + 1)
