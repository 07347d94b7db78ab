"""Reads a ProgramDesc, the program format of Paddle 1.x and 2.x."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from piragua._src.core.dtypes import float32
from piragua._src.core.meta import Meta
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.formats import schema
from piragua._src.formats.flow import (
    BranchStep,
    CopyStep,
    LoopStep,
    Recurrence,
    SelectStep,
    written_outside,
)
from piragua._src.formats.forms import report_unread
from piragua._src.formats.gradients import without_gradient
from piragua._src.formats.model import MAX_NESTING, FileVariable, Model, Step, UnsupportedOps
from piragua._src.formats.records import dtype_of_code
from piragua._src.formats.rows import LegacyOp
from piragua._src.formats.table import ROWS
from piragua._src.formats.weights import Wanted
from piragua._src.ops.arrays import create_array
from piragua._src.ops.basic import reshape
from piragua._src.ops.shapes import is_empty

_DENSE_TENSOR, _TENSOR_ARRAY = 7, 13  # kinds of variable
_FIRST_WITH_SCALARS = 2_005_000  # before it, a result that would have no axis has the shape [1]


def read_program_desc(data: bytes, file_name: str, unsupported: UnsupportedOps) -> Model:
    """Return the Model, still without weights, and add what we cannot run to `unsupported`."""
    return _LegacyReader(schema.parse("ProgramDesc", data), file_name, unsupported).model()


class _LegacyReader:
    def __init__(self, program: Any, file_name: str, unsupported: UnsupportedOps) -> None:
        self.program, self.file_name, self.unsupported = program, file_name, unsupported
        self.columns: dict[str, list[tuple[int, FileVariable]]] = {"feed": [], "fetch": []}
        self.visited: set[int] = set()
        self.declared = {var.name: var for block in program.blocks[::-1] for var in block.vars}

    def model(self) -> Model:
        number = self.program.version.version
        release = f", Paddle {number // 10**6}.{number // 1000 % 1000}.{number % 1000}"
        model = Model(steps=self.steps(0, 0), format=f"ProgramDesc{release if number else ''}")
        model.op_names = [str(op.type) for block in self.program.blocks for op in block.ops]
        declared = self.declared
        if not all(isinstance(name, str) for name in declared):
            raise ValueError("it is damaged: the name of a variable is not UTF-8")
        feeds, fetches = (sorted(ends, key=lambda end: end[0]) for ends in self.columns.values())
        if not fetches:
            raise ValueError("it has no outputs; it is cut short, or not saved for inference")
        for _, variable in feeds:
            if variable.name not in declared:
                raise ValueError(f"it is damaged: the input {variable.name!r} is not declared")
            model.inputs[variable.name] = variable, _meta(declared[variable.name].type.dense_tensor)
        model.outputs = [(variable.name, variable) for _, variable in fetches]
        for name, var in declared.items():
            if var.persistable and var.type.type == _DENSE_TENSOR:
                # Files from before 2.2 do not say what is a parameter.
                is_parameter = var.is_parameter or not var.HasField("is_parameter")
                trainable = is_parameter and not var.stop_gradient
                model.wanted[name] = Wanted(_meta(var.type.dense_tensor), trainable)
        return model

    def steps(self, number: int, depth: int) -> list[Any]:
        block = self.program.blocks[number]
        steps: list[Any] = [
            Step(create_array, [float32], {}, [FileVariable(var.name)], self.file_name)
            for var in block.vars
            if var.type.type == _TENSOR_ARRAY
        ]
        for position, described in enumerate(block.ops):
            kind = str(described.type)
            attrs = {str(attr.name): _attribute(attr) for attr in described.attrs}
            inputs, outputs = _slots(described.inputs), _slots(described.outputs)
            op = LegacyOp(inputs, outputs, attrs, self.program.version.version)
            location = f"{self.file_name}, block {number}, op {position} ({kind})"
            try:
                steps += self.steps_of(kind, op, location, depth)
            except (LookupError, TypeError):
                raise ValueError(
                    f"it is damaged: op {position} ({kind:.40}) is incomplete"
                ) from None
        return steps

    def steps_of(self, kind: str, op: LegacyOp, location: str, depth: int) -> list[Any]:
        match kind:
            case "feed" | "fetch":
                variables = op.outputs["Out"] if kind == "feed" else op.inputs["X"]
                self.columns[kind].append((operator.index(op.attrs["col"]), variables[0]))
                return []
            case "assign" | "print":
                sources = op.inputs["X" if kind == "assign" else "In"]
                return [CopyStep(op.outputs.get("Out", sources), sources, location)]
            case "select_output":  # what it would leave unset is never read
                targets = op.outputs["Out"]
                return [CopyStep(targets, op.inputs["X"][:1] * len(targets), location)]
            case "select_input":
                target, selector = op.outputs["Out"][0], op.inputs["Mask"][0]
                return [SelectStep([target], op.inputs["X"], selector, location)]
            case "while":
                body, carried = self.nested(op.attrs["sub_block"], depth + 1)
                return [LoopStep(op.inputs["Condition"][0], body, carried, location)]
            case "pylayer":  # the first block is its `forward`
                body, made = self.nested(op.attrs["blocks"][0], depth + 1)
                results = [x for x in op.outputs["Out"] if x in made]
                args = [results, op.inputs.get("Input", [])]
                return [*body, Step(without_gradient, args, {}, [results], location)]
            case "recurrent":
                body, _ = self.nested(op.attrs["sub_block"], depth + 1)
                given = op.inputs["inputs"], op.inputs.get("initial_states", [])
                before, after = (
                    list(map(FileVariable, op.attrs[x])) for x in ("ex_states", "states")
                )
                outputs, is_reverse = op.outputs["outputs"], bool(op.attrs.get("reverse"))
                return [Recurrence(*given, before, after, outputs, body, is_reverse, location)]
            case "conditional_block" | "conditional_block_infer":
                body, carried = self.nested(op.attrs["sub_block"], depth + 1)
                if op.attrs.get("is_scalar_condition"):
                    return [BranchStep(op.inputs["Cond"][0], body, [], carried, location)]
                holds = FileVariable(location)
                test = Step(_none_is_empty, op.inputs["Cond"], {}, [holds], location)
                return [test, BranchStep(holds, body, [], carried, location)]
        if kind in ROWS:
            step = step_of(kind, op, location, self.unsupported)
            if op.version < _FIRST_WITH_SCALARS and any(map(self.is_vector, step.targets)):
                step = step._replace(function=_without_scalars(step.function))
            return [step]
        self.unsupported.ops.add(kind)
        return []

    def is_vector(self, variable: FileVariable) -> bool:
        var = self.declared.get(variable.name)
        return var is not None and len(var.type.dense_tensor.tensor.dims) == 1

    def nested(self, number: int, depth: int) -> tuple[list[Any], list[FileVariable]]:
        """Return the steps of a sub-block, and the outer variables that they write."""
        if number in self.visited or not 0 < number < len(self.program.blocks):
            raise ValueError(f"it is damaged: block {number} is missing or used twice")
        if depth > MAX_NESTING:
            raise ValueError(f"its blocks are nested more than {MAX_NESTING} deep")
        self.visited.add(number)
        steps = self.steps(number, depth)
        own = {FileVariable(var.name) for var in self.program.blocks[number].vars}
        return steps, written_outside(steps, own.__contains__)


def step_of(kind: str, op: LegacyOp, location: str, unsupported: UnsupportedOps) -> Step:
    """Return the call that an op of the table stands for."""
    row = ROWS[kind]
    served = [name for name, value in row.only.items() if op.attrs.get(name) == value]
    report_unread(kind, op.attrs, row.attrs.union(served), unsupported)
    unsupported.options.update(f"{kind}.{name}" for name in op.inputs.keys() - row.slots)
    given = {}
    for name, origin in row.origins.items():
        value, stored_as = origin.find(op), row.form.attributes.get(name)
        if stored_as and stored_as.tag == "1.a_dtype" and isinstance(value, int):
            value = None if value < 0 else dtype_of_code(value)
        if value is not None:
            given[name] = value
    results = [
        op.outputs.get(name[:-2]) if name.endswith("[]") else op.outputs.get(name, [None])[0]
        for name in row.outputs
    ]
    return row.form.step(given, results, location)


def _without_scalars(function: Callable[..., Any]) -> Callable[..., Any]:
    def widened(x: Any) -> Any:
        return reshape(x, (1,)) if isinstance(x, Tensor) and x.ndim == 0 else x

    return lambda *args, **attrs: tree_map(widened, function(*args, **attrs))


def _none_is_empty(*tensors: Tensor) -> Tensor:
    return ~functools.reduce(operator.or_, map(is_empty, tensors))


def _slots(described: Any) -> dict[str, list[Any]]:
    return {
        str(s.parameter): list(map(FileVariable, s.arguments)) for s in described if s.arguments
    }


def _meta(described: Any) -> Meta:
    if not 0 <= described.lod_level <= 32:
        raise ValueError(f"it is damaged: a variable has {described.lod_level} levels of LoD")
    shape = tuple(max(length, -1) for length in described.tensor.dims)
    return Meta(shape, dtype_of_code(described.tensor.data_type), lod=(None,) * described.lod_level)


def _attribute(attr: Any) -> Any:
    if not 0 <= attr.type < len(schema.ATTRIBUTE_FIELDS):
        raise ValueError(f"it is damaged: the attribute {attr.name} has the type {attr.type}")
    field = schema.ATTRIBUTE_FIELDS[attr.type]
    convert = _CONVERTERS.get(field, lambda item: item)
    value = getattr(attr, field)
    return [convert(item) for item in value] if hasattr(value, "append") else convert(value)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _scalar(scalar: Any) -> Any:
    by_type = {1: scalar.b, 2: scalar.i, 3: scalar.r}
    return by_type.get(scalar.type, complex(scalar.c.r, scalar.c.i))


_CONVERTERS: dict[str, Any] = {
    "s": _text,
    "strings": _text,
    "var_name": FileVariable,
    "vars_name": FileVariable,
    "scalar": _scalar,
    "scalars": _scalar,
}
