"""Writes a Program as PIR JSON and its weights as tensor records.

The Program is first replayed into one that has only Paddle's ops, and that one is then spelled out.
"""

from __future__ import annotations

import itertools
import json
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import OpDef, Symbolic, Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, declare_input
from piragua._src.formats.forms import OWN_PREFIX, Form, Written, written
from piragua._src.formats.kinds import Kind
from piragua._src.formats.model import Gaps
from piragua._src.formats.pir_reader import TYPE_TAGS
from piragua._src.formats.table import WRITERS
from piragua._src.formats.weights import CHECKSUM_KEY, checksum_of
from piragua._src.ir.program import (
    UNWRITTEN,
    Block,
    Operation,
    Program,
    Value,
    flatten_operands,
    map_operands,
)
from piragua._src.ops.basic import as_type, full, full_int_array, reshape
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.runtime.interpreter import Interpreter

_VERSION = 4


def serialize_program(
    program: Program, with_checksum: bool = False
) -> tuple[bytes, dict[str, Tensor]]:
    """Return the content of the `.json` file, and the weights that it names.

    A program `with_checksum` loads with no other weights than these. Paddle ignores the checksum.
    """
    lowering = _Lowering(program)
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
        "base_code": {"magic": "pir", "version": _VERSION, "trainable": True},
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


class _FileOp(NamedTuple):
    """The definition of an operation that is ready to be spelled out."""

    name: str
    form: Form
    effects: frozenset[str] = frozenset()


_SIZE_ARITHMETIC: dict[str, Any] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "max": maximum,
    "min": minimum,
    "broadcast": lambda a, b: where(a == 1, b, a),
}
_INTERFACE = (structure.data, structure.fetch, structure.yield_)


class _Lowering(Tracer):
    """Records each op as the table says that it is written."""

    def __init__(self, source: Program) -> None:
        super().__init__()
        self.location = ""
        self.gaps = Gaps()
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
        op: OpDef[Any],
        operands: tuple[Any, ...],
        attrs: tuple[Any, ...],
        result_metas: Sequence[Meta],
        blocks: Sequence[Block] = (),
    ) -> list[Tensor]:
        if op.name == "pd_op.print":  # a model file prints nothing, as when one is read
            return list(operands)
        rule = WRITERS.get(op, op.decompose)
        try:
            answer = rule(*operands, *attrs) if rule else None
        except NotImplementedError as limit:
            self.gaps.options.add(f"{op.label} {limit}")
            return super().append(op, operands, attrs, result_metas, blocks)
        if answer is None:
            if op not in _INTERFACE:
                self.gaps.ops.add(op.label)
            return super().append(op, operands, attrs, result_metas, blocks)
        if not isinstance(answer, Written):
            return [self.lift(x) for x in ([answer] if isinstance(answer, Tensor) else answer)]
        if not sizes.symbols_in(tuple(answer.attrs.values())):
            metas = answer.metas if answer.finish else result_metas
            results = self._record(answer, metas, blocks, bool(op.rules or op.decompose))
            if "collective" in op.effects:  # other ranks need it, even if nothing here does
                recorded = self.block.ops[-1]
                recorded.definition = _FileOp(recorded.definition.name, answer.form, op.effects)
            return leaves(answer.finish(*results)) if answer.finish else results
        self.gaps.options.add(f"{op.label} with an attribute that depends on an unknown size")
        return super().append(op, operands, attrs, result_metas, blocks)

    def _record(
        self, op: Written, metas: Sequence[Meta], blocks: Sequence[Block], has_gradient: bool
    ) -> list[Tensor]:
        values = map_operands(lambda x: self.lift(x)._value, map(self._operand, op.operands))
        definition = _FileOp(f"pd_op.{op.form.name}", op.form)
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


class _Speller:
    """Turns the operations that `_Lowering` recorded into JSON."""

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
            case _FileOp(form=form):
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
