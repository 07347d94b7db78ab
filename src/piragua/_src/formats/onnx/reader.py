"""Reads ONNX models.

A node is read by its entry in the table or else by a function: one of the file's, or the body that
ONNX's schema gives. The schema of the node's opset checks its attributes, and supplies defaults.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, defs, helper

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.formats.flow import CopyStep
from piragua._src.formats.forms import Form
from piragua._src.formats.model import MAX_NESTING, FileVariable, Model, Step, UnsupportedOps
from piragua._src.formats.onnx import tensors
from piragua._src.formats.onnx.element_types import DTYPES, ELEMENT_TYPES
from piragua._src.formats.onnx.operands import MAX_SMALL, Role, roles_of
from piragua._src.formats.onnx.ordering import in_order
from piragua._src.formats.onnx.readers import ONNX
from piragua._src.formats.onnx.steps import CallStep, NodeStep, Subgraph
from piragua._src.formats.weights import Wanted
from piragua._src.ops.basic import from_array

NEWEST_OPSET = 29  # an op that changes after it may mean something else
_OLDEST_OPSET = 7  # before it, broadcasting followed other rules
_MAX_EXPANDED = 1 << 18  # nodes that the calls of a file's functions come to
_MAX_DENSE_BYTES = 1 << 28  # of all its sparse tensors, whose size the file's does not bound
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_REQUIRED = defs.OpSchema.FormalParameterOption.Single
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic


def read_onnx(data: bytes, file_name: str, unsupported: UnsupportedOps) -> Model:
    """Return the Model, still without weights, and add what we cannot run to `unsupported`."""
    try:
        proto = onnx.ModelProto.FromString(data)
    except (DecodeError, RecursionError):
        raise ValueError("it is cut short or damaged, and cannot be read as ONNX") from None
    if not (proto.opset_import and proto.graph.output):
        raise ValueError("it is cut short or damaged: an ONNX model needs opsets and outputs")
    try:
        return _OnnxReader(file_name, unsupported, data, proto.functions).model(proto)
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error!r:.80}") from None


class _Context(NamedTuple):
    """What the nodes of a graph or a function are read in."""

    opsets: Mapping[str, int]
    stored: collections.ChainMap[str, _Stored | None]  # None is a name that hides an outer one
    attributes: Mapping[str, AttributeProto] = {}  # of the call
    absent: frozenset[str] = frozenset()  # the inputs that the call leaves out
    depth: int = 0


@dataclasses.dataclass
class _Stored:
    """An initializer, or the value of a `Constant`. Its readers decide what it becomes."""

    name: str
    tensor: TensorProto
    is_initializer: bool = False
    steps: list[Any] = dataclasses.field(default_factory=list)  # which give the name its value
    roles: set[Role | None] = dataclasses.field(default_factory=set)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _variables(names: Iterable[str]) -> list[Any]:
    return [FileVariable(name) if name else None for name in names]


class _Together(NamedTuple):
    """Steps that are only known once the whole file has been read."""

    steps: list[Any]
    location: str

    def run(self, scope: Any) -> None:
        for step in self.steps:
            step.run(scope)


class _OnnxReader:
    def __init__(
        self,
        file_name: str,
        unsupported: UnsupportedOps,
        data: bytes = b"",
        functions: Iterable[FunctionProto] = (),
    ) -> None:
        self.file_name, self.unsupported, self.data = file_name, unsupported, data
        self.functions = {(_domain(x.domain), x.name, x.overload): x for x in functions}
        self.result = Model()
        self.stored: list[_Stored] = []
        self.codes: list[_Stored] = []  # computed ones, of a type that only dequantizing may read
        self.names: collections.Counter[str] = collections.Counter()  # how often each is defined
        self.expanded = 0
        self.dense_bytes = 0

    def model(self, proto: onnx.ModelProto) -> Model:
        graph, opsets, model = proto.graph, _opsets(proto.opset_import), self.result
        model.format = f"ONNX, opset {opsets.get('', 'none')}"
        if opsets.get("", 0) > defs.onnx_opset_version():
            self.unsupported.options.add(f"opset {opsets['']} (a newer `onnx` package may know it)")
            return model
        model.steps = list(self.graph(graph, _Context(opsets, collections.ChainMap())).steps)
        for value in _true_inputs(graph):
            model.inputs[str(value.name)] = FileVariable(value.name), self.declared(value)
        for value in graph.output:
            self.check_is_tensor(value, "output")
            model.outputs.append((str(value.name), FileVariable(value.name)))
        self.place_stored()
        for codes in self.codes:
            self.is_readable(codes)
        return model

    def check_is_tensor(self, value: onnx.ValueInfoProto, side: str) -> bool:
        kind = value.type.WhichOneof("value") or "tensor_type"
        if kind != "tensor_type":
            self.unsupported.options.add(f"an {side} of the type {kind.removesuffix('_type')}")
        return kind == "tensor_type"

    def declared(self, value: onnx.ValueInfoProto) -> Meta:
        described = value.type.tensor_type
        if not (self.check_is_tensor(value, "input") and self.check_type(described.elem_type)):
            return Meta((), dtypes.float32)
        if not described.HasField("shape"):
            self.unsupported.options.add(f"the input {value.name} without a number of axes")
        if len(described.shape.dim) > tensors.MAX_RANK:
            raise ValueError(f"an input has more than {tensors.MAX_RANK} axes")
        dims = described.shape.dim
        shape = [max(dim.dim_value, -1) if dim.HasField("dim_value") else -1 for dim in dims]
        return Meta(tuple(shape), DTYPES[described.elem_type])

    def check_type(self, number: int) -> bool:
        if number not in DTYPES:
            self.unsupported.options.add(f"tensors of {tensors.type_name(number)}")
        return number in DTYPES

    def graph(self, graph: GraphProto, outer: _Context) -> Subgraph:
        inputs = [value.name for value in _true_inputs(graph)]
        self.names.update(inputs)
        context = self.inside(outer, outer.stored.new_child(dict.fromkeys(inputs)))
        initializers = [*graph.initializer, *map(self.densified, graph.sparse_initializer)]
        steps = [self.store(x.name, x, True, context) for x in initializers]
        outputs = [value.name for value in graph.output]
        return self.body(inputs, steps + self.nodes(graph.node, context), outputs, context)

    def densified(self, sparse: onnx.SparseTensorProto) -> TensorProto:
        self.dense_bytes += tensors.dense_bytes(sparse)
        if self.dense_bytes > _MAX_DENSE_BYTES:
            raise ValueError(f"its sparse tensors come to more than {_MAX_DENSE_BYTES} bytes")
        return tensors.densified(sparse)

    def inside(self, outer: _Context, stored: Any) -> _Context:
        if outer.depth > MAX_NESTING:
            raise ValueError(f"its graphs and functions are nested more than {MAX_NESTING} deep")
        return outer._replace(stored=stored, depth=outer.depth + 1)

    def body(
        self, inputs: list[str], steps: list[Any], outputs: list[str], context: _Context
    ) -> Subgraph:
        self.note_roles(outputs, (), context)
        return Subgraph(_variables(inputs), steps, _variables(outputs))

    def store(self, name: str, tensor: TensorProto, is_initializer: bool, context: _Context) -> Any:
        context.stored[name] = stored = _Stored(name, tensor, is_initializer)
        self.stored.append(stored)
        self.names[name] += 1
        return _Together(stored.steps, f"{self.file_name}, {name}")

    def note_roles(self, names: Sequence[str], roles: Sequence[Any], context: _Context) -> None:
        for name, role in zip(names, itertools.chain(roles, itertools.repeat(None)), strict=False):
            if stored := context.stored.get(name):
                stored.roles.add(role)

    def place_stored(self, makes_weights: bool = True) -> None:
        """Make a weight or a constant of each stored tensor that is read."""
        used = [x for x in self.stored if x.roles and self.is_readable(x)]
        # Some exporters write all weights as `Constant` nodes. Others write only masks and such.
        has_initializers = any(x.is_initializer and _may_be_trained(x) for x in used)
        locator = tensors.Locator(self.data)
        for stored in sorted(used, key=lambda x: x.is_initializer):  # the order of the file
            meta, variable = tensors.meta_of(stored.tensor), FileVariable(stored.name)
            is_trainable = _may_be_trained(stored) and stored.is_initializer == has_initializers
            is_constant = not makes_weights or (meta.numel <= MAX_SMALL and not is_trainable)
            if is_constant and not tensors.is_external(stored.tensor):
                make = functools.partial(from_array, tensors.array_of(stored.tensor))
                stored.steps.append(Step(make, [], {}, [variable], ""))
                continue
            name = self.weight_name(stored)
            self.result.wanted[name] = Wanted(meta, is_trainable, locator.extent_of(stored.tensor))
            if is_constant:
                stored.steps.append(Step(_as_constant, [FileVariable(name)], {}, [variable], ""))
            else:
                stored.steps.append(CopyStep([variable], [FileVariable(name)], ""))

    def weight_name(self, stored: _Stored) -> str:
        """Other graphs and functions may use the same name for something else."""
        name = str(stored.name)
        return name if self.names[stored.name] == 1 else f"{name} ({len(self.result.wanted)})"

    def is_readable(self, stored: _Stored) -> bool:
        number = stored.tensor.data_type
        return (number in tensors.NARROW and stored.roles <= {Role.CODES}) or self.check_type(
            number
        )

    def nodes(self, nodes: Sequence[NodeProto], context: _Context) -> list[Any]:
        steps = (self.node(node, context) for node in in_order(nodes))
        return [step for step in steps if step is not None]

    def node(self, node: NodeProto, context: _Context) -> Any:
        domain, op = _domain(node.domain), node.op_type
        name = f"{domain}.{op}" if domain else str(op)
        self.result.op_names.append(name)
        inputs = ["" if x in context.absent else x for x in node.input]
        attributes = _resolved(node.attribute, context.attributes)
        location = f"{self.file_name}, {node.name or next(iter(node.output), 'a node')} ({name})"
        if name == "Constant":
            (attribute,) = attributes.values()
            return self.store(node.output[0], self.constant(attribute), False, context)
        schema = None if domain else _schema(op, context.opsets.get("", 0))
        call = _Call(inputs, list(node.output), attributes, location)
        code_type = _settle_code_type(call, schema, context)
        step: Any = None
        if function := self.functions.get((domain, op, node.overload)):
            self.note_roles(inputs, (), context)
            body = self.function(function, call, context)
            step = call.step(lambda _: body)
        elif schema is None or not (name in ONNX.forms or _has_body(schema)):
            self.unsupported.ops.add(name)
        elif not _is_understood(schema):
            self.unsupported.ops.add(f"{name} of opset {schema.since_version}")
        elif self.check_call(schema, call):
            form = ONNX.forms.get(name)
            self.note_roles(inputs, roles_of(form) if form else (), context)
            if form:
                step = self.table_step(form, schema, call, context)
            else:
                step = call.step(_SchemaBody(schema, call, context))
        self.names.update(node.output)
        context.stored.update(dict.fromkeys(node.output))
        if code_type in tensors.NARROW:
            context.stored[node.output[0]] = codes = _Stored("", TensorProto(data_type=code_type))
            self.codes.append(codes)
        return step

    def constant(self, attribute: AttributeProto) -> TensorProto:
        match attribute.type:
            case AttributeProto.TENSOR:
                return attribute.t
            case AttributeProto.SPARSE_TENSOR:
                return self.densified(attribute.sparse_tensor)
        return tensors.tensor_of_numbers(attribute)

    def check_call(self, schema: defs.OpSchema, call: _Call) -> bool:
        """Tell whether the schema knows all of a node's attributes, and we know their types."""
        op, is_known = schema.name, True
        if not schema.min_input <= len(call.inputs) <= schema.max_input:
            raise ValueError(f"it is damaged: {op} has {len(call.inputs)} inputs")
        for parameter, given in zip(schema.inputs, call.inputs, strict=False):
            if parameter.option == _REQUIRED and not given:
                raise ValueError(f"it is damaged: {op} lacks the input {parameter.name}")
        for name, declared in schema.attributes.items():
            if declared.required and name not in call.attributes:
                raise ValueError(f"it is damaged: {op} lacks the attribute {name}")
        for name, attribute in call.attributes.items():
            if name not in schema.attributes:
                self.unsupported.options.add(f"{op}.{name}")
                is_known = False
            elif attribute.type != schema.attributes[name].type.value:  # type: ignore[attr-defined]
                raise ValueError(f"it is damaged: {op}.{name} is of the wrong kind")
            elif name in _TYPE_ATTRIBUTES and attribute.i:
                are_codes = op == "QuantizeLinear" and attribute.i in tensors.NARROW
                is_known &= are_codes or self.check_type(attribute.i)
        return is_known

    def table_step(self, form: Form, schema: defs.OpSchema, call: _Call, context: _Context) -> Any:
        operands, last = _variables(call.inputs), len(schema.inputs) - 1
        if schema.inputs and schema.inputs[last].option == _VARIADIC:
            operands = [*operands[:last], operands[last:]]
        extra = (n for n, operand in enumerate(operands) if operand and n >= len(form.operands))
        self.unsupported.options.update(f"{form.name}.{schema.inputs[n].name}" for n in extra)
        given = dict(zip(form.operands, operands, strict=False))
        defaults = _defaults(schema)
        for name, attribute in (defaults | call.attributes).items():
            value = self.attribute(attribute, context)
            if name in form.attributes or name in form.operands:  # an input, in a later opset
                given[name] = value
            elif name not in defaults or value != self.attribute(defaults[name], context):
                self.unsupported.options.add(f"{form.name}.{name}")
        # A reader may ask for these two as well. An attribute without a value is None.
        facts = {"version": schema.since_version, "outputs": len(call.outputs)}
        unset = {name: None for name in form.attributes if name not in form.defaults}
        step = form.step(unset | facts | given, _variables(call.outputs), call.location)
        keeps_type = any(x.type_str == schema.outputs[0].type_str for x in schema.inputs[:1])
        return NodeStep(step, keeps_type)

    def attribute(self, attribute: AttributeProto, context: _Context) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, context)
            case AttributeProto.TENSOR:
                is_known = self.check_type(attribute.t.data_type)
                return tensors.array_of(attribute.t) if is_known else None
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TYPE_PROTO:  # it only declares what a value would be
                return None
        return helper.get_attribute_value(attribute)

    def function(self, function: FunctionProto, call: _Call, outer: _Context) -> Subgraph:
        """Return a function's body, for the attributes and the inputs of one call."""
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ValueError(f"it is damaged: a call does not fit {function.name!s:.120}")
        self.expanded += function.ByteSize() // 64 + len(function.node)
        if self.expanded > _MAX_EXPANDED + len(self.data):
            raise ValueError("the calls of its functions come to too many nodes")
        inputs = [name for name, given in zip(function.input, call.inputs, strict=False) if given]
        outputs = [name for name, used in zip(function.output, call.outputs, strict=False) if used]
        self.names.update(inputs)
        context = self.inside(outer, collections.ChainMap())._replace(
            opsets={**outer.opsets, **_opsets(function.opset_import)},
            attributes={x.name: x for x in function.attribute_proto} | call.attributes,
            absent=frozenset(function.input) - frozenset(inputs),
        )
        return self.body(inputs, self.nodes(function.node, context), outputs, context)


class _Call(NamedTuple):
    """A node, with the attributes that it takes from an enclosing function resolved."""

    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, AttributeProto]
    location: str

    def step(self, body: Any) -> CallStep:
        return CallStep(body, _variables(self.inputs), _variables(self.outputs), self.location)


class _SchemaBody:
    """The function that ONNX defines an op by. It may depend on the types of the inputs."""

    def __init__(self, schema: defs.OpSchema, call: _Call, context: _Context) -> None:
        node = helper.make_node(schema.name, call.inputs, call.outputs)
        node.attribute.extend((_defaults(schema) | call.attributes).values())
        self.schema, self.node = schema, node
        self.opset, self.location = context.opsets[""], call.location

    def __call__(self, args: Sequence[Any]) -> Subgraph:
        node, unsupported = self.node, UnsupportedOps()
        reader = _OnnxReader(f"{self.location}, in its definition", unsupported)
        attributes = {x.name: x for x in node.attribute}
        call = _Call(list(node.input), list(node.output), attributes, self.location)
        context = _Context({"": self.opset}, collections.ChainMap())
        body = reader.function(self._function(args), call, context)
        reader.place_stored(makes_weights=False)
        unsupported.report(f"cannot read {self.schema.name}")
        return body

    def _function(self, args: Sequence[Any]) -> FunctionProto:
        schema: Any = self.schema  # its stub lacks the functions
        versions = (
            schema.context_dependent_function_opset_versions or schema.function_opset_versions
        )
        version = max((x for x in versions if x <= self.opset), default=min(versions))
        if schema.has_context_dependent_function:
            types = [_type_of(x).SerializeToString() for x in args]
            make = schema.get_context_dependent_function_with_opset_version
            body = make(version, self.node.SerializeToString(), types)
        else:
            body = schema.get_function_with_opset_version(version)
        if not body:
            raise NotImplementedError(f"no support for {schema.name} with these attributes")
        return FunctionProto.FromString(body)


def _type_of(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [length if isinstance(length, int) else None for length in x.meta.shape]
    return helper.make_tensor_type_proto(ELEMENT_TYPES[x.dtype], shape)


def _true_inputs(graph: GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs."""
    stored = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in stored]


@functools.lru_cache(1024)
def _schema(op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset)
    except (defs.SchemaError, TypeError):
        return None


def _has_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _is_understood(schema: defs.OpSchema) -> bool:
    if schema.name not in ONNX.forms:
        return True
    oldest = _schema(schema.name, _OLDEST_OPSET)
    return (oldest.since_version if oldest else 0) <= schema.since_version <= NEWEST_OPSET


def _defaults(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    values = {name: declared.default_value for name, declared in schema.attributes.items()}
    return {name: value for name, value in values.items() if value.type}


def _resolved(
    attributes: Iterable[AttributeProto], outer: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    found = {}
    for attribute in attributes:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in outer:
            found[attribute.name] = renamed = AttributeProto()
            renamed.CopyFrom(outer[attribute.ref_attr_name])
            renamed.name = attribute.name
    return found


def _settle_code_type(call: _Call, schema: defs.OpSchema | None, context: _Context) -> int:
    """Return the element type that a node quantizes to, or 0, and have the node state it.

    The tensor of a zero point cannot tell it, if it is held in a wider dtype.
    """
    if schema is None or schema.name != "QuantizeLinear" or "output_dtype" not in schema.attributes:
        return 0
    if zero := context.stored.get(call.inputs[-1]) if len(call.inputs) == 3 else None:
        call.attributes["output_dtype"] = helper.make_attribute(
            "output_dtype", zero.tensor.data_type
        )
    return call.attributes.get("output_dtype", AttributeProto()).i


def _may_be_trained(stored: _Stored) -> bool:
    meta = tensors.meta_of(stored.tensor)
    if meta.dtype not in dtypes.FLOATS:
        return False
    return Role.LEARNED in stored.roles or (None in stored.roles and meta.numel not in (0, 1))


def _as_constant(weight: Tensor) -> Tensor:
    return weight if isinstance(weight, Symbolic) else from_array(weight._array.copy())
