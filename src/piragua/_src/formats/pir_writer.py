"""Writes a Program as PIR JSON and its weights as tensor records.

The Program is first replayed into one that has only Paddle's ops, and that one is then serialised.
"""

from __future__ import annotations

import itertools
import json
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from piragua._src.core.assumptions import Assumptions, Conditions
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import declare_input
from piragua._src.formats.forms import OWN_PREFIX
from piragua._src.formats.kinds import AttributeKind
from piragua._src.formats.pir_lowering import WITH_GRADIENT, FileOp, PirLowering, replayed
from piragua._src.formats.pir_reader import GRADIENT_KEY, TYPE_TAGS, VERSIONS_KEY
from piragua._src.formats.weights import CHECKSUM_KEY, checksum_of
from piragua._src.ir.program import (
    UNWRITTEN,
    Block,
    Operation,
    Program,
    Value,
    flatten_operands,
)

_VERSION = 4


class SerializedProgram(NamedTuple):
    """One Program as JSON, with all that it needs."""

    program: Any
    conditions: Conditions
    weights: dict[str, Tensor]
    own_ops: set[str]  # that Paddle lacks
    ends: list[Any]  # the names of its inputs, and the names and dtypes of its outputs


def serialized(
    program: Program, traced: Assumptions | None = None, order: int = 0
) -> SerializedProgram:
    """Return the JSON of a Program, which was `traced` under some assumptions or none.

    `order` says which gradient of a model it is, if it is one.
    """
    lowering = PirLowering(program, order)
    assumed = Assumptions(traced.declared if traced else None)
    with using(tracer=lowering, grad_enabled=False, amp=None), assumed.active():
        inputs = {name: declare_input(name, value.meta) for name, value in program.inputs().items()}
        shapes = {name: x.meta.shape for name, x in inputs.items()}
        for x in inputs.values():
            x.stop_gradient = x.dtype.kind not in "fc"
        outputs = replayed(program, inputs.values())
        for (name, _), output in zip(program.outputs(), outputs, strict=True):
            structure.fetch(output, name)
    for slack in traced.conditions().slacks(dict(traced.declared) | shapes) if traced else ():
        assumed.require(slack)
    lowering.unsupported.report("cannot save the program")
    lowering.program.block.sweep()
    serializer = _Serializer(lowering.program, assumed)
    regions = {"regions": [serializer.region(lowering.program.block)]}
    parts = {op.definition.name.partition(OWN_PREFIX)[2] for op in lowering.program.block.walk()}
    ends = [*inputs, *((name, value.meta.dtype) for name, value in program.outputs())]
    conditions = assumed.conditions(fixed=shapes)
    return SerializedProgram(regions, conditions, serializer.weights, parts - {""}, ends)


def file_content(
    versions: Sequence[SerializedProgram], with_checksum: bool, notes: Mapping[str, str]
) -> bytes:
    """Return the `.json` file of a program and its variants. Paddle sees only the first."""
    main, *variants = versions
    if names := ", ".join(sorted(main.own_ops)):
        message = f"only piragua can load this model, since Paddle 3 has no ops for: {names}"
        warnings.warn(message, stacklevel=3)
    header: dict[str, Any] = {"magic": "pir", "version": _VERSION, "trainable": True, **notes}
    if with_checksum and main.weights:
        header[CHECKSUM_KEY] = checksum_of(main.weights)
    header[VERSIONS_KEY] = [
        main.conditions._asdict(),
        *(variant.conditions._asdict() | {"program": variant.program} for variant in variants),
    ]
    return _text({"base_code": header, "program": main.program}).encode()


def _text(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


class _Serializer:
    """Turns the operations that `PirLowering` recorded into JSON."""

    def __init__(self, program: Program, assumed: Assumptions) -> None:
        self.program, self._assumed = program, assumed
        self.weights: dict[str, Tensor] = {}
        self._numbers: dict[Value, int] = {}
        self._results, self._arguments = itertools.count(1), itertools.count(-1, -1)
        self._regions, self._columns = itertools.count(), itertools.count()

    def region(self, block: Block) -> Any:
        label = next(self._regions)
        self._numbers.update(zip(block.args, self._arguments, strict=False))
        args = [{"#": self._numbers[arg], "TT": self._type(arg.meta)} for arg in block.args]
        ops: list[Any] = []
        for op in sorted(block.ops, key=lambda op: op.definition is not structure.parameter):
            ops.append(self._operation(op, ops))
        return {
            "#": f"region_{label}",
            "blocks": [{"#": f"block_{label}", "args": args, "ops": ops}],
        }

    def _declared(self, shape: Sequence[Size]) -> list[int]:
        """Return a shape as it is for the inputs that the file declares."""
        return [-1 if length is None else length for length in map(self._assumed.example, shape)]

    def _type(self, meta: Meta) -> Any:
        element = {"#": TYPE_TAGS[meta.dtype]}
        if meta.layout is Layout.ARRAY:
            # Paddle refuses a loop unless an array has one type before, in and after it.
            return {"#": "1.t_dense_tensor_array", "D": [element, [], "NCHW"]}
        return {"#": "0.t_dtensor", "D": [element, self._declared(meta.shape), "NCHW", [], 0]}

    def _result(self, meta: Meta, value: Value | None = None) -> Any:
        number = next(self._results)
        if value is not None:
            self._numbers[value] = number
        return {"%": number, "TT": self._type(meta)}

    def _operand(self, operand: Any, ops: list[Any]) -> int:
        if not isinstance(operand, tuple):
            return 0 if operand is None else self._numbers[operand]
        kind = {"#": "0.t_vec", "D": [self._type(value.meta) for value in operand]}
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
        copy = self._result(_final_meta(value))
        name = "1.assign_array" if value.meta.layout is Layout.ARRAY else "1.assign"
        mark = {"N": "name", "AT": _attribute(AttributeKind("0.a_str"), f"copy_{copy['%']}")}
        ops.append(_op(name, [self._numbers[value]], [copy], [mark], [value.stop_gradient]))
        return copy["%"]

    def _with_gradient(self, op: Operation, ops: list[Any]) -> Any:
        """Return the last of the copies that Paddle sees. It carries the gradient's program."""
        for source, result in zip(op.operands[0], op.results, strict=True):
            self._numbers[result] = self._own_copy(source, ops)
            ops[-1]["OA"] = [_flags("stop_gradient", [result.stop_gradient])]
        values = [[self._numbers[x] for x in group] for group in (op.results, *op.operands[1:])]
        backward = serialized(op.attrs["program"], None, op.attrs["order"])
        if backward.weights:
            raise NotImplementedError("cannot save a gradient of your own that has large constants")
        stored = {"values": values, "given": op.attrs["given"], "program": backward.program}
        stored |= backward.conditions._asdict()
        ops[-1]["A"].append(
            {"N": GRADIENT_KEY, "AT": _attribute(AttributeKind("0.a_str"), _text(stored))}
        )
        return ops.pop()

    def _operands(self, op: Operation, ops: list[Any]) -> list[int]:
        spread = op.definition is structure.yield_
        return [
            self._own_copy(x, ops) if _is_consumed(op, position) else self._operand(x, ops)
            for position, x in enumerate(flatten_operands(op.operands) if spread else op.operands)
        ]

    def _operation(self, op: Operation, ops: list[Any]) -> Any:
        if op.definition is structure.parameter:
            return self._parameter(op)
        if op.definition is WITH_GRADIENT:
            return self._with_gradient(op, ops)
        operands = self._operands(op, ops)
        results = [self._result(_final_meta(value), value) for value in op.results]
        stops = [value.stop_gradient for value in op.results]
        attrs, kinds = dict(op.attrs), _INTERFACE_KINDS
        match op.definition:
            case structure.yield_:
                return _op("2.yield", operands, [], [], [])
            case structure.data:
                attrs = {key: attrs[key] for key in ("name", "shape", "dtype")} | {"place": None}
                attrs["shape"] = self._declared(op.result.meta.shape)
            case structure.fetch:
                attrs["col"] = next(self._columns)
                results, stops = [self._result(op.operands[0].meta)], [True]
            case FileOp(form=form):
                if form.name == "create_array":
                    attrs["dtype"] = _final_meta(op.result).dtype
                kinds = form.attributes
                for _ in range(form.results - len(results)):
                    results.append(self._result(Meta((-1,), op.results[0].meta.dtype)))
                    stops.append(True)
        name = op.definition.name.replace("pd_op.", "1.")
        stored = [{"N": k.rstrip("_"), "AT": _attribute(kinds[k], v)} for k, v in attrs.items()]
        stored_op = _op(name, operands, results, stored, stops)
        if op.definition is structure.fetch:
            stored_op["OA"].append(_flags("persistable", [True]))
        return stored_op | ({"regions": list(map(self.region, op.blocks))} if op.blocks else {})


_CHANGES_ARRAY = ("pd_op.array_write_", "pd_op.array_pop")  # in place, where ours are pure


def _final_meta(value: Value) -> Meta:
    """Return the Meta of a value. An empty array takes that of the loop that fills it."""
    for user in value.users if value.meta.shape == UNWRITTEN else ():
        if user.definition.name == "pd_op.while" and value in user.operands:
            return _final_meta(user.results[user.operands.index(value) - 1])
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
        is_yielded = value.producer and value.producer.blocks
        # The oneDNN predictor cannot fetch a copy of what its kernels have made in a block.
        return not (name == "pd_op.fetch" and is_yielded and len(value.users) == 1)
    is_last_use = value.block is op.block and next(reversed(value.users)) is op
    return name != "pd_op.fetch" and not is_last_use


_INTERFACE_KINDS: dict[str, Any] = {
    "name": AttributeKind("0.a_str"),
    "shape": AttributeKind("1.a_intarray"),
    "dtype": AttributeKind("1.a_dtype"),
    "place": AttributeKind("1.a_place"),
    "col": AttributeKind("0.a_i32"),
}


def _op(name: str, operands: list[int], results: Any, attrs: Any, stops: list[bool]) -> Any:
    used = [{"%": number} for number in operands]
    return {"#": name, "I": used, "O": results, "A": attrs, "OA": [_flags("stop_gradient", stops)]}


def _flags(name: str, values: list[bool]) -> Any:
    return {"N": name, "AT": _attribute(AttributeKind("0.a_bool", is_list=True), values)}


def _attribute(kind: AttributeKind, value: Any) -> Any:
    if kind.is_list:
        return {
            "#": "0.a_array",
            "D": [_attribute(AttributeKind(kind.tag), item) for item in value],
        }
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
