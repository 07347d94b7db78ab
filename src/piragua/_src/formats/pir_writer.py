"""Writes a Program as PIR JSON and its weights as tensor records.

The Program is first replayed into one that has only Paddle's ops, and that one is then spelled out.
"""

from __future__ import annotations

import itertools
import json
import math
import warnings
from typing import Any

from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import declare_input
from piragua._src.formats.forms import OWN_PREFIX
from piragua._src.formats.kinds import Kind
from piragua._src.formats.pir_lowering import FileOp, Lowering
from piragua._src.formats.pir_reader import TYPE_TAGS
from piragua._src.formats.weights import CHECKSUM_KEY, checksum_of
from piragua._src.ir.program import (
    UNWRITTEN,
    Block,
    Operation,
    Program,
    Value,
    flatten_operands,
)
from piragua._src.runtime.interpreter import Interpreter

_VERSION = 4


def serialize_program(
    program: Program, with_checksum: bool = False, **notes: str
) -> tuple[bytes, dict[str, Tensor]]:
    """Return the content of the `.json` file, and the weights that it names.

    A program `with_checksum` loads with no other weights than these. Paddle ignores the checksum,
    and the `notes` beside it in the header.
    """
    lowering = Lowering(program)
    with using(tracer=lowering, grad_enabled=False):
        inputs = [declare_input(name, value.meta) for name, value in program.inputs().items()]
        outputs = Interpreter(program)(*inputs)
        for (name, _), output in zip(program.outputs(), outputs, strict=True):
            structure.fetch(output, name)
    lowering.gaps.report("cannot save the program")
    lowering.program.block.sweep()
    _warn_of_own_ops(lowering.program)
    speller = _Speller(lowering.program)
    document: dict[str, Any] = {
        "base_code": {"magic": "pir", "version": _VERSION, "trainable": True, **notes},
        "program": {"regions": [speller.region(lowering.program.block)]},
    }
    if with_checksum and speller.weights:
        document["base_code"][CHECKSUM_KEY] = checksum_of(speller.weights)
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode(), speller.weights


def _warn_of_own_ops(program: Program) -> None:
    parts = {op.definition.name.partition(OWN_PREFIX)[2] for op in program.block.walk()}
    if names := ", ".join(sorted(parts - {""})):
        message = f"only piragua can load this model, since Paddle 3 has no ops for: {names}"
        warnings.warn(message, stacklevel=3)


class _Speller:
    """Turns the operations that `Lowering` recorded into JSON."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.weights: dict[str, Tensor] = {}
        self._numbers: dict[Value, int] = {}
        self._results, self._arguments = itertools.count(1), itertools.count(-1, -1)
        self._regions, self._columns = itertools.count(), itertools.count()

    def region(self, block: Block) -> Any:
        label = next(self._regions)
        self._numbers.update(zip(block.args, self._arguments, strict=False))
        args = [{"#": self._numbers[arg], "TT": _type(arg.meta)} for arg in block.args]
        ops: list[Any] = []
        for op in sorted(block.ops, key=lambda op: op.definition is not structure.parameter):
            ops.append(self._operation(op, ops))
        return {
            "#": f"region_{label}",
            "blocks": [{"#": f"block_{label}", "args": args, "ops": ops}],
        }

    def _result(self, meta: Meta, value: Value | None = None) -> Any:
        number = next(self._results)
        if value is not None:
            self._numbers[value] = number
        return {"%": number, "TT": _type(meta)}

    def _operand(self, operand: Any, ops: list[Any]) -> int:
        if not isinstance(operand, tuple):
            return 0 if operand is None else self._numbers[operand]
        kind = {"#": "0.t_vec", "D": [_type(value.meta) for value in operand]}
        packed = {"%": next(self._results), "TT": kind}
        ops.append(_op("0.combine", [self._numbers[x] for x in operand], [packed], [], [True]))
        return packed["%"]  # type: ignore[return-value]

    def _parameter(self, op: Operation) -> Any:
        name = op.attrs["parameter_name"]
        self.weights[name] = self.program.parameters[name]
        frozen = int(self.weights[name].stop_gradient)
        result = self._result(op.result.meta, op.result)
        flags = [1, frozen, 1 - frozen]  # persistable, stop_gradient, trainable
        return {"#": "p", "A": [0, 1, 1, name], "O": result, "OA": flags, "DA": [], "QA": []}

    def _own_copy(self, value: Value, ops: list[Any]) -> Any:
        """Return the id of a copy. It is named, since Paddle merges ops that are equal."""
        copy = self._result(_settled(value))
        name = "1.assign_array" if value.meta.layout is Layout.ARRAY else "1.assign"
        mark = {"N": "name", "AT": _attribute(Kind("0.a_str"), f"copy_{copy['%']}")}
        ops.append(_op(name, [self._numbers[value]], [copy], [mark], [value.stop_gradient]))
        return copy["%"]

    def _operands(self, op: Operation, ops: list[Any]) -> list[int]:
        spread = op.definition is structure.yield_
        return [
            self._own_copy(x, ops) if _is_consumed(op, position) else self._operand(x, ops)
            for position, x in enumerate(flatten_operands(op.operands) if spread else op.operands)
        ]

    def _operation(self, op: Operation, ops: list[Any]) -> Any:
        if op.definition is structure.parameter:
            return self._parameter(op)
        operands = self._operands(op, ops)
        results = [self._result(_settled(value), value) for value in op.results]
        stops = [value.stop_gradient for value in op.results]
        attrs, kinds = dict(op.attrs), _INTERFACE_KINDS
        match op.definition:
            case structure.yield_:
                return _op("2.yield", operands, [], [], [])
            case structure.data:
                attrs = {key: attrs[key] for key in ("name", "shape", "dtype")} | {"place": None}
            case structure.fetch:
                attrs["col"] = next(self._columns)
                results, stops = [self._result(op.operands[0].meta)], [True]
            case FileOp(form=form):
                if form.name == "create_array":
                    attrs["dtype"] = _settled(op.result).dtype
                kinds = form.attributes
                for _ in range(form.results - len(results)):
                    results.append(self._result(Meta((-1,), op.results[0].meta.dtype)))
                    stops.append(True)
        name = op.definition.name.replace("pd_op.", "1.")
        stored = [{"N": k.rstrip("_"), "AT": _attribute(kinds[k], v)} for k, v in attrs.items()]
        spelled = _op(name, operands, results, stored, stops)
        if op.definition is structure.fetch:
            spelled["OA"].append(_flags("persistable", [True]))
        return spelled | ({"regions": list(map(self.region, op.blocks))} if op.blocks else {})


_CHANGES_ARRAY = ("pd_op.array_write_", "pd_op.array_pop")  # in place, where ours are pure


def _settled(value: Value) -> Meta:
    """Return the Meta of a value. An empty array takes that of the loop that fills it."""
    for user in value.users if value.meta.shape == UNWRITTEN else ():
        if user.definition.name == "pd_op.while" and value in user.operands:
            return _settled(user.results[user.operands.index(value) - 1])
    return value.meta


def _is_consumed(op: Operation, position: int) -> bool:
    """Tell whether Paddle would spoil an operand for its other users, unless given a copy.

    A loop frees its first values, and of two outputs that are one value, one is lost.
    """
    name = op.definition.name
    if name not in ("pd_op.while", "pd_op.fetch", *(_CHANGES_ARRAY if position == 0 else ())):
        return False
    value = op.operands[position]
    if value.meta.layout is not Layout.ARRAY:
        return True
    is_last_use = value.block is op.block and next(reversed(value.users)) is op
    return name != "pd_op.fetch" and not is_last_use


_INTERFACE_KINDS: dict[str, Any] = {
    "name": Kind("0.a_str"),
    "shape": Kind("1.a_intarray"),
    "dtype": Kind("1.a_dtype"),
    "place": Kind("1.a_place"),
    "col": Kind("0.a_i32"),
}


def _op(name: str, operands: list[int], results: Any, attrs: Any, stops: list[bool]) -> Any:
    used = [{"%": number} for number in operands]
    return {"#": name, "I": used, "O": results, "A": attrs, "OA": [_flags("stop_gradient", stops)]}


def _flags(name: str, values: list[bool]) -> Any:
    return {"N": name, "AT": _attribute(Kind("0.a_bool", is_list=True), values)}


def _type(meta: Meta) -> Any:
    dims = [length if isinstance(length, int) else -1 for length in meta.shape]
    described = [{"#": TYPE_TAGS[meta.dtype]}, dims, "NCHW"]
    if meta.layout is Layout.ARRAY:
        # Paddle refuses a loop unless an array has one type before, in and after it.
        return {"#": "1.t_dense_tensor_array", "D": [described[0], [], "NCHW"]}
    return {"#": "0.t_dtensor", "D": [*described, [], 0]}


def _attribute(kind: Kind, value: Any) -> Any:
    if kind.is_list:
        return {"#": "0.a_array", "D": [_attribute(Kind(kind.tag), item) for item in value]}
    match kind.tag:
        case "1.a_dtype":
            value = "Undefined(ALL_DTYPE)" if value is None else value.label
        case "1.a_place":
            value = [0, 0, ""]
        case "0.a_bool":
            value = bool(value)
        case "0.a_f32" | "0.a_f64":
            value = float(value)
            if not math.isfinite(value):
                return {"#": kind.tag, "VD": {math.inf: "INF", -math.inf: "-INF"}.get(value, "NaN")}
    return {"#": kind.tag, "D": value}
