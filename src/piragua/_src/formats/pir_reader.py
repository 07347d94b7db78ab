"""Reads PIR JSON, the program format of Paddle 3.

Versions differ in the widths of attributes and in added attributes, so one reader serves all. An op
that meant something else in version N is in the table as `name@N`.
"""

from __future__ import annotations

import json
import keyword
import math
import operator
from typing import Any

from piragua._src.autograd.py_layer import pylayer
from piragua._src.core import dtypes
from piragua._src.core.assumptions import Conditions
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.formats.flow import (
    BranchStep,
    CopyStep,
    LoopStep,
    SelectStep,
    UnpackStep,
    written_outside,
)
from piragua._src.formats.forms import ONEDNN_PREFIX, report_unread
from piragua._src.formats.gradients import SavedGradient, without_gradient
from piragua._src.formats.idioms import with_idioms
from piragua._src.formats.model import MAX_NESTING, FileVariable, Model, Step, UnsupportedOps
from piragua._src.formats.table import FORMS
from piragua._src.formats.weights import CHECKSUM_KEY, Wanted
from piragua._src.ops.basic import full

TYPE_TAGS = {dtype: f"0.t_{dtype.short}" for dtype in dtypes.BY_LABEL.values()} | {
    dtypes.bool_: "0.t_bool",
    dtypes.uint8: "0.t_ui8",
}
_DTYPES = {tag: dtype for dtype, tag in TYPE_TAGS.items()}
_CHANGED_OPERAND = {"assign_out_": 1, "assign_value_": 0, "array_pop": 0, "full_": 0}
# What we add to a file, under names that Paddle passes over.
VERSIONS_KEY, GRADIENT_KEY = "shapes", "piragua_gradient"
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}


def read_pir(data: bytes, file_name: str, unsupported: UnsupportedOps) -> Model:
    """Return the Model, still without weights, and add what we cannot run to `unsupported`."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("it is cut short or damaged, and cannot be read as JSON") from None
    if "base_code" not in document or "program" not in document:
        raise ValueError("it is JSON, but not a Paddle program")
    try:
        header = document["base_code"]
        model = _PirReader(file_name, header["version"], unsupported).model(document["program"])
        model.checksum = header.get(CHECKSUM_KEY)
        if VERSIONS_KEY in header:
            first, *others = header[VERSIONS_KEY]
            model.conditions = _conditions(first, model)
            for other in others:
                variant = _PirReader(file_name, header["version"], unsupported).model(
                    other["program"]
                )
                if variant.input_metas() != model.input_metas():
                    raise TypeError("a variant has other inputs")
                variant.conditions = _conditions(other, variant)
                model.variants.append(variant)
        return model
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error!r:.80}") from None


def _conditions(stored: Any, model: Model) -> Conditions:
    conditions = Conditions([tuple(step) for step in stored["steps"]], stored["results"])
    conditions.slacks({name: (1,) * x.rank for name, x in model.input_metas().items()})  # a trial
    return conditions


class _PirReader:
    def __init__(self, file_name: str, version: int, unsupported: UnsupportedOps) -> None:
        self.file_name, self.version, self.unsupported = file_name, version, unsupported
        self.result = Model(format=f"PIR JSON, version {version!s:.20}")
        self.fetches: list[tuple[int, str, FileVariable]] = []
        # The result of an in-place op is its operand under another number.
        self.aliases: dict[int, FileVariable] = {}
        self.read: set[FileVariable] = set()  # by the ops so far
        self.depth = 0  # of the block that is being read
        self.depths: dict[FileVariable, int] = {}  # of the block that each variable belongs to

    def model(self, program: Any) -> Model:
        self.result.steps = self.steps(program["regions"][0]["blocks"][0]["ops"])
        self.result.outputs = [end[1:] for end in sorted(self.fetches, key=operator.itemgetter(0))]
        if not self.fetches:
            raise ValueError("it has no outputs; it was not saved for inference")
        return self.result

    def variable(self, number: int) -> Any:
        return self.aliases.get(number) or (
            FileVariable(f"%{operator.index(number)}") if number else None
        )

    def steps(self, ops: Any) -> list[Any]:
        return list(with_idioms([each for op in ops for each in self.steps_of(op)]))

    def nested(self, region: Any, targets: list[FileVariable], location: str) -> Any:
        """Return the steps of a region, which end by assigning `targets`, and its outer writes."""
        *ops, last = region["blocks"][0]["ops"] or [{"#": "2.yield", "I": []}]
        if self.depth >= MAX_NESTING:
            raise ValueError(f"its blocks are nested more than {MAX_NESTING} deep")
        self.depth += 1
        steps = self.steps(ops)
        self.depth -= 1
        sources = [self.variable(operand["%"]) for operand in last["I"]]
        self.read.update(sources)
        if last["#"] != "2.yield" or len(sources) != len(targets):
            raise ValueError(f"it is damaged: a block does not yield {len(targets)} values")
        steps.append(CopyStep(targets, sources, location))
        return steps, written_outside(steps, lambda x: self.depths.get(x, 0) > self.depth)

    def loop(self, op: Any, operands: list[Any], results: list[Any], location: str) -> Any:
        (region,) = op["regions"]
        args = [self.variable(arg["#"]) for arg in region["blocks"][0]["args"]]
        state = [FileVariable(f"the condition of {location}"), *args]
        self.depths |= dict.fromkeys(state, self.depth)
        body, carried = self.nested(region, state, location)
        unread = [arg for arg in args if arg not in self.read]
        loop = LoopStep(state[0], body, carried, location, unread)
        return [CopyStep(state, operands, location), loop, CopyStep(results, args, location)]

    def py_layer(self, op: Any, operands: list[Any], results: list[Any], location: str) -> Any:
        """Return the steps of a PyLayer's `forward`. Paddle does not save its `backward`."""
        steps, _ = self.nested(op["regions"][0], results, location)
        return [*steps, Step(without_gradient, [results, operands], {}, [results], location)]

    def branch(
        self, op: Any, condition: FileVariable, results: list[Any], location: str
    ) -> BranchStep:
        (if_true, some), (if_false, more) = (
            self.nested(r, results, location) for r in op["regions"]
        )
        return BranchStep(condition, if_true, if_false, [*dict.fromkeys(some + more)], location)

    def parameter(self, op: Any) -> list[Step]:
        variable, meta, name = self.variable(op["O"]["%"]), _meta(op["O"]["TT"]), str(op["A"][3])
        is_saved, stop_gradient, trainable = op.get("OA", (1, 1, 0))
        if not is_saved:  # scratch space, such as the dropout state of an RNN
            return [Step(full, [(0,), 0, meta.dtype], {}, [variable], self.file_name)]
        self.result.wanted[name] = Wanted(meta, bool(trainable and not stop_gradient))
        self.aliases[op["O"]["%"]] = FileVariable(name)
        return []

    def gradient(self, text: str, location: str) -> Step:
        """Return the step that gives earlier results the gradient that was saved with them."""
        stored = json.loads(text)
        outputs, inputs, saved = (list(map(self.variable, ids)) for ids in stored["values"])
        reader = _PirReader(self.file_name, self.version, self.unsupported)
        reader.depth = self.depth + 1
        model = reader.model(stored["program"])
        model.conditions = _conditions(stored, model)
        given = list(map(bool, stored["given"]))
        if len(given) != len(inputs) or sum(given) != len(model.outputs):
            raise TypeError("a gradient does not fit its inputs")
        backward = SavedGradient(model, given)
        return Step(pylayer, [outputs, inputs, saved, backward], {}, [outputs], location)

    def steps_of(self, op: Any) -> list[Any]:
        if op["#"] == "p":
            return self.parameter(op)
        operands = [self.variable(operand["%"]) for operand in op["I"]]
        results = [self.variable(result["%"]) for result in op["O"]]
        self.read.update(operands)
        self.depths |= dict.fromkeys(results, self.depth)
        attrs = {_as_parameter(attr["N"]): _attribute(attr["AT"]) for attr in op["A"]}
        name = op["#"].removeprefix("1.")
        location = f"{self.file_name}, {results[0].name if results else 'an op'} ({name})"
        self.result.op_names.append(name.removeprefix("0."))
        if GRADIENT_KEY in attrs:
            return [
                CopyStep(results, operands, location),
                self.gradient(attrs[GRADIENT_KEY], location),
            ]
        match name:
            case "while":
                return self.loop(op, operands, results, location)
            case "if":
                return [self.branch(op, operands[0], results, location)]
            case "pylayer":
                return self.py_layer(op, operands, results, location)
            case "0.shadow_output" | "print":
                return [CopyStep(results, operands[: len(results)], location)]
            case "data" | "feed":
                self.result.inputs[str(attrs["name"])] = results[0], _meta(op["O"][0]["TT"])
                return []
            case "fetch":
                self.fetches.append((int(attrs["col"]), str(attrs["name"]), operands[0]))
                return []
            case "select_input":
                return [SelectStep(results, operands[1:], operands[0], location)]
            case "select_output":  # what it would leave unset is never read
                return [CopyStep(results, operands[1:2] * len(results), location)]
            case "0.combine":
                return [Step(list, [operands], {}, results, location)]
            case "0.split":
                return [UnpackStep(results, operands[0], location)]
            case "0.slice":
                return [Step(operator.getitem, [*operands, attrs["index"]], {}, results, location)]
        # oneDNN's ops name a layout even if their namesakes have no use for one.
        hints = ["data_format"] if name.startswith(ONEDNN_PREFIX) else []
        name = name if name in FORMS else name.removeprefix(ONEDNN_PREFIX)
        form = FORMS.get(f"{name}@{self.version}") or FORMS.get(name)
        if form is None and (form := FORMS.get(name.removesuffix("_"))):
            self.aliases[op["O"][0]["%"]] = results[0] = operands[0]
        elif name in _CHANGED_OPERAND:
            self.aliases[op["O"][0]["%"]] = results[0] = operands[_CHANGED_OPERAND[name]]
        if form is None:
            self.unsupported.ops.add(name)
            return []
        report_unread(name, attrs, {*form.attributes, *hints}, self.unsupported)
        self.unsupported.options.update(
            f"{name}.operand{number}"
            for number, operand in enumerate(operands)
            if operand and number >= len(form.operands)
        )
        given = {key: x for key, x in zip(form.operands, operands, strict=False) if x}
        return [form.step(attrs | given, results, location)]


def _as_parameter(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def _meta(described: Any) -> Meta:
    element, dims = described["D"][:2]
    return Meta(tuple(max(operator.index(length), -1) for length in dims), _dtype(element))


def _dtype(element: Any) -> DType:
    if element["#"] not in _DTYPES:
        raise ValueError(f"the data type {element['#']!s:.40} is not supported")
    return _DTYPES[element["#"]]


def _attribute(stored: Any) -> Any:
    if "VD" in stored:
        return _NOT_FINITE[stored["VD"]]
    data = stored.get("D")
    match stored["#"]:
        case "0.a_array":
            return [_attribute(item) for item in data]
        case "1.a_dtype":
            return None if data.startswith("Undefined") else dtypes.as_dtype(data)
        case "1.a_scalar":
            return complex(*data[1:]) if len(data) > 2 else data[1]
        case "0.a_c64" | "0.a_c128":
            return complex(*data)
    return data
