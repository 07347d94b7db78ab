"""Reads a ProgramDesc, the program format of Paddle 1.x and 2.x."""

from __future__ import annotations

from typing import Any

from piragua._src.core.meta import Meta
from piragua._src.formats import schema
from piragua._src.formats.forms import LegacyOp, Row, report_unread
from piragua._src.formats.model import Gaps, Model, Step, Variable
from piragua._src.formats.records import dtype_of_code
from piragua._src.formats.table import ROWS
from piragua._src.formats.weights import Wanted

_DENSE_TENSOR = 7  # a kind of variable


def read_program_desc(data: bytes, file_name: str, gaps: Gaps) -> Model:
    """Return the Model, still without weights, and add what it needs and we lack to `gaps`."""
    if not data.startswith(b"\x0a"):
        raise ValueError("it is not a Paddle program: neither PIR JSON nor a ProgramDesc")
    return _Reader(schema.parse("ProgramDesc", data), file_name, gaps).model()


class _Reader:
    def __init__(self, program: Any, file_name: str, gaps: Gaps) -> None:
        self.program, self.file_name, self.gaps = program, file_name, gaps
        self.columns: dict[str, list[tuple[int, Variable]]] = {"feed": [], "fetch": []}

    def model(self) -> Model:
        model = Model(steps=self.steps(self.program.blocks[0]))
        declared = {var.name: var for block in self.program.blocks[::-1] for var in block.vars}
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

    def steps(self, block: Any) -> list[Any]:
        steps = []
        for number, described in enumerate(block.ops):
            kind = str(described.type)
            attrs = {str(attr.name): _attribute(attr) for attr in described.attrs}
            inputs, outputs = _slots(described.inputs), _slots(described.outputs)
            op = LegacyOp(inputs, outputs, attrs, self.program.version.version)
            location = f"{self.file_name}, block {block.idx}, op {number} ({kind})"
            if kind in self.columns:
                variables = outputs.get("Out") if kind == "feed" else inputs.get("X")
                if not variables or not isinstance(attrs.get("col"), int):
                    raise ValueError(f"it is damaged: a {kind} op is incomplete")
                self.columns[kind].append((attrs["col"], variables[0]))
            elif kind in ROWS:
                steps.append(self.step(ROWS[kind], kind, op, location))
            else:
                self.gaps.ops.add(kind)
        return steps

    def step(self, row: Row, kind: str, op: LegacyOp, location: str) -> Step:
        report_unread(kind, op.attrs, row.known, self.gaps)
        self.gaps.options.update(f"{kind}.{name}" for name in op.inputs.keys() - row.known)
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


def _slots(described: Any) -> dict[str, list[Any]]:
    return {str(s.parameter): list(map(Variable, s.arguments)) for s in described if s.arguments}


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
    "var_name": Variable,
    "vars_name": Variable,
    "scalar": _scalar,
    "scalars": _scalar,
}
