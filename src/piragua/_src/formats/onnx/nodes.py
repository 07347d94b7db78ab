"""The vocabulary of the rules that write ONNX: nodes, constants and sizes, under a tracer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tensor, structure
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer, current_tracer
from piragua._src.formats.onnx import opsets
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import Block, Literal, Operation, Program, Value, map_operands
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.slicing import concat


@dataclasses.dataclass(eq=False)
class Node(Definition):
    """An op of ONNX's. An operation of it has the node's inputs and attributes."""

    name: str
    version: int  # of the first operator set, from the wanted one on, that can express it


@dataclasses.dataclass(eq=False)
class Missing(Definition):
    """What ONNX cannot express. That is an error only if a result of the model needs it."""

    name: str
    effects: frozenset[str] = frozenset()


_SIZE_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    **sizes.ARITHMETIC,
    "floordiv": lambda a, b: a // b,
    "max": maximum,
    "min": minimum,
    "broadcast": lambda a, b: where(a == 1, b, a),
}


class NodeTracer(Tracer):
    """Builds a Program of nodes for one operator set."""

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.location = ""
        self.opset = opset
        self.wanted: Sequence[Meta] = ()  # the results of the primitive that is being written
        self._evaluators: dict[Block, sizes.Evaluator] = {}

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that undoes all that is recorded from now on."""
        roll_back = super().checkpoint()

        def forget() -> None:
            roll_back()
            self._evaluators.clear()

        return forget

    def record(
        self,
        definition: Definition,
        operands: Sequence[Any],
        attrs: dict[str, Any],
        metas: Sequence[Meta],
    ) -> list[Tensor]:
        """Add an operation as it is."""
        values = map_operands(lambda x: self.lift(x)._value, operands)
        return list(map(symbolic, self.block.append(definition, values, attrs, metas).results))

    def evaluated(self, size: sizes.Dim) -> Tensor:
        """Return an unknown size as a vector of one element."""
        if self.block not in self._evaluators:
            self._evaluators[self.block] = sizes.Evaluator(_read, _SIZE_ARITHMETIC)
        return self._evaluators[self.block](size)


def _tracer() -> NodeTracer:
    tracer = current_tracer()
    assert isinstance(tracer, NodeTracer)
    return tracer


def opset() -> int:
    """Return the version of the operator set that is being written."""
    return _tracer().opset


def wanted(number: int = 0) -> Meta:
    """Return the Meta of a result of the primitive that is being written."""
    return _tracer().wanted[number]


def node(kind: str, /, *inputs: Any, out: Meta | None = None, **attrs: Any) -> Tensor:
    """Do `nodes` for one result, which is by default that of the primitive being written."""
    return nodes(kind, *inputs, out=[out or wanted()], **attrs)[0]


def nodes(
    kind: str, /, *inputs: Any, out: Sequence[Meta], since: int = 0, **attrs: Any
) -> list[Tensor]:
    """Add a node, and return its results. `since` is the operator set that its attributes need.

    An input is a tensor, an array, None, or a size or a tuple of them, which become int64.
    Tensors of a dtype that runtimes do not compute this op in are converted, there and back.
    """
    tracer, tensors = _tracer(), list(map(_as_input, inputs))
    schema = opsets.first_schema(kind, max(tracer.opset, since))
    definition = Node(kind, max(schema.since_version, since))
    typed_inputs, typed_outputs = opsets.main_places(schema, len(tensors), len(out))
    given = tensors[typed_inputs[0]].dtype if typed_inputs else None
    used = given and opsets.computed_in(kind, given)
    if used is None or used is given:
        return tracer.record(definition, tensors, attrs, out)
    for place in typed_inputs:
        tensors[place] = None if tensors[place] is None else as_type(tensors[place], used)
    metas = [x.with_dtype(used) if n in typed_outputs else x for n, x in enumerate(out)]
    results = tracer.record(definition, tensors, attrs, metas)
    return [as_type(result, meta.dtype) for result, meta in zip(results, out, strict=True)]


def missing(what: str, meta: Meta, *operands: Tensor) -> Tensor:
    """Return a result that cannot be written. The error for a model that needs it says `what`."""
    return _tracer().record(Missing(what), operands, {}, [meta])[0]


def _as_input(given: Any) -> Any:
    if isinstance(given, (int, sizes.Dim)):
        return reshape(vector([given]), ())
    if isinstance(given, (tuple, list)):
        return vector(given)
    return constant(given) if isinstance(given, (np.ndarray, np.generic)) else given


def constant(data: Any, dtype: DType | None = None) -> Tensor:
    """Return data as a tensor that the file will store."""
    array = np.asarray(data, dtype.numpy if dtype else None)
    meta = Meta(array.shape, dtypes.as_dtype(array.dtype))
    block = _tracer().program.block
    return symbolic(block.append(structure.constant, (), {"value": Literal(array)}, [meta]).result)


def stored_in(program: Program, value: Value) -> Array | None:
    """Return the data of a constant or a parameter, or None for any other value."""
    match value.producer:
        case Operation(structure.constant, _, {"value": literal}):
            return literal.array
        case Operation(structure.parameter, _, {"parameter_name": name}):
            return gpu.to_host(program.parameters[name]._array)
    return None


def array_of(x: Tensor) -> Array | None:
    """Return the data of a tensor, if it does not depend on a run."""
    tracer = _tracer()
    return stored_in(tracer.program, tracer.lift(x)._value)


def inputs_of(x: Tensor, name: str) -> list[Tensor] | None:
    """Return the operands of the operation that made `x`, if that has this name."""
    producer = _tracer().lift(x)._value.producer
    if producer is None or producer.definition.name != name:
        return None
    return list(map_operands(symbolic, producer.operands))


def vector(values: Sequence[Size]) -> Tensor:
    """Return sizes as a vector of int64."""
    if sizes.is_known(values):
        return constant(values, dtypes.int64)
    parts = [_tracer().evaluated(x) if isinstance(x, sizes.Dim) else vector([x]) for x in values]
    return concat(parts) if len(parts) > 1 else parts[0]


def _read(symbol: sizes.Symbol) -> Tensor:
    origin = symbolic(symbol.origin)
    if symbol.is_length:
        whole = node("Shape", origin, out=Meta((origin.ndim,), dtypes.int64))
    else:
        whole = as_type(reshape(origin, (origin.meta.numel,)), dtypes.int64)
    if whole.meta.shape == (1,):
        return whole
    return node("Gather", whole, [symbol.index], out=Meta((1,), dtypes.int64))


def plain(kind: str, **attrs: Any) -> Callable[..., Tensor]:
    """Return the rule for a primitive whose parameters are all inputs of one node."""
    return functools.partial(node, kind, **attrs)
