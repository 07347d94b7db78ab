"""Turns a lowered Program into ONNX's messages."""

from __future__ import annotations

import collections
import itertools
from collections import ChainMap
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from piragua._src.control import if_, while_
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Array
from piragua._src.formats.onnx.element_types import ELEMENT_TYPES
from piragua._src.formats.onnx.nodes import Node, stored_in
from piragua._src.ir.program import UNWRITTEN, Block, Operation, Program, Value

_MAX_COMPARED = 1 << 10  # bytes of a constant that is stored once, however often it occurs
_NO_AXES = np.zeros(0, np.int64)


class GraphBuilder:
    """Makes the graph of a Program. It has no initializers: their data are in `weights`."""

    def __init__(self, program: Program) -> None:
        self.weights: dict[str, Array] = {}
        self._program = program
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._numbers = collections.defaultdict[str, Any](itertools.count)
        self._lengths: dict[sizes.Dim, str] = {}
        self._constants: dict[Hashable, str] = {}
        self._output_names: dict[Value, str] = {}
        self._graph = onnx.GraphProto(name="main")  # the one that is being filled
        self._computed: ChainMap[Hashable, list[str]] = ChainMap()  # there, and around it

    def build(self) -> onnx.GraphProto:
        """Return the graph, whose inputs and outputs have the Program's names and order."""
        graph = self._graph
        for name, value in self._program.inputs().items():
            self._names[value] = self._claim(name)
            for axis, length in enumerate(value.meta.shape):
                if isinstance(length, sizes.Dim):
                    self._lengths.setdefault(length, f"{name}_{axis}")
            graph.input.append(self._described(name, value.meta))
        outputs = [
            (name if self._names.get(value) == name else self._claim(name), value)
            for name, value in self._program.outputs()
        ]
        self._output_names = {value: name for name, value in reversed(outputs)}
        self._add_nodes(self._program.block)
        for name, value in outputs:
            if self._name(value) != name:
                graph.node.append(helper.make_node("Identity", [self._name(value)], [name]))
            graph.output.append(self._described(name, value.meta))
        return graph

    def _claim(self, name: str) -> str:
        """Return `name`, or a new one like it if that is in use."""
        if name in self._taken:
            return self._new_name(name)
        self._taken.add(name)
        return name

    def _new_name(self, stem: str) -> str:
        return self._claim(f"{stem}_{next(self._numbers[stem])}")

    def _name(self, value: Value) -> str:
        if value not in self._names:
            array = stored_in(self._program, value)
            assert array is not None and value.producer is not None
            self._names[value] = self._stored(array, value.producer.attrs.get("parameter_name"))
        return self._names[value]

    def _stored(self, array: Array, name: str | None = None) -> str:
        is_small = array.nbytes <= _MAX_COMPARED
        key = name or ((array.dtype, array.shape, array.tobytes()) if is_small else id(array))
        if key not in self._constants:
            self._constants[key] = self._claim(name) if name else self._new_name("constant")
            self.weights[self._constants[key]] = array
        return self._constants[key]

    def _described(self, name: str, meta: Meta) -> onnx.ValueInfoProto:
        """Equal unknown lengths get one name, by which runtimes plan memory and fuse."""
        element = ELEMENT_TYPES[meta.dtype]
        if meta.layout is Layout.ARRAY:
            return helper.make_tensor_sequence_value_info(name, element, None)
        shape = [
            length
            if isinstance(length, int)
            else self._lengths.setdefault(length, f"size{len(self._lengths)}")
            for length in meta.shape
        ]
        return helper.make_tensor_value_info(name, element, shape)

    def _add_nodes(self, block: Block) -> None:
        for op in block.ops:
            if op.definition is while_:
                self._add_loop(op)
            elif op.definition is if_:
                self._add_branch(op)
            elif isinstance(op.definition, Node):
                self._add_node(op)

    def _add_node(self, op: Operation) -> None:
        """What has been computed already, as sizes often have, is not computed again."""
        kind = op.definition.name
        inputs = ["" if x is None else self._name(x) for x in op.operands]
        key = kind, *inputs, repr(op.attrs), len(op.results)
        if key in self._computed and not kind.startswith("Random"):
            self._names.update(zip(op.results, self._computed[key], strict=True))
        else:
            self._computed[key] = self._emit(kind, inputs, op.results, op.attrs)

    def _emit(
        self, kind: str, inputs: list[str], results: Sequence[Value], attrs: dict[str, Any]
    ) -> list[str]:
        while inputs and not inputs[-1]:
            inputs.pop()
        for value in results:
            self._names[value] = self._output_names.get(value) or self._new_name(kind.lower())
            if value not in self._output_names:
                self._graph.value_info.append(self._described(self._names[value], value.meta))
        outputs = [self._names[value] for value in results]
        name = self._new_name(kind)
        self._graph.node.append(helper.make_node(kind, inputs, outputs, name, **attrs))
        return outputs

    def _derived(self, kind: str, *inputs: str, **attrs: Any) -> str:
        """Return the result of a node that the Program has no operation for."""
        result = self._new_name(kind.lower())
        node = helper.make_node(kind, inputs, [result], self._new_name(kind), **attrs)
        self._graph.node.append(node)
        return result

    def _passed(self, value: Value, target: Meta) -> str:
        """Return the name of a value that goes into, or out of, a loop or a branch."""
        if value.meta.shape == UNWRITTEN:  # its dtype was a guess
            return self._derived("SequenceEmpty", dtype=ELEMENT_TYPES[target.dtype])
        if value.meta.layout is Layout.DENSE and value.meta.rank != target.rank:  # a condition
            return self._derived("Reshape", self._name(value), self._stored(_NO_AXES))
        return self._name(value)

    def _add_loop(self, op: Operation) -> None:
        (condition, variables), (block,) = op.operands, op.blocks
        flag, metas = Meta((), dtypes.bool_), [x.meta for x in block.args]
        inputs = list(map(self._passed, [condition, *variables], [flag, *metas]))
        self._names |= {arg: self._new_name("variable") for arg in block.args}
        body = self._subgraph(block, [flag, *metas])
        body.input.append(self._described(self._new_name("iteration"), Meta((), dtypes.int64)))
        body.input.append(self._described(self._new_name("condition"), flag))
        body.input.extend(self._described(self._names[x], x.meta) for x in block.args)
        self._emit("Loop", ["", *inputs], op.results, {"body": body})

    def _add_branch(self, op: Operation) -> None:
        metas = [result.meta for result in op.results]
        sides = [self._subgraph(block, metas) for block in op.blocks]
        attrs = dict(zip(("then_branch", "else_branch"), sides, strict=True))
        self._emit("If", [self._name(op.operands[0])], op.results, attrs)

    def _subgraph(self, block: Block, targets: Sequence[Meta]) -> onnx.GraphProto:
        """Each output of a subgraph must be a result of its own nodes, and no other output."""
        outer = self._graph, self._computed
        graph = self._graph = onnx.GraphProto(name=self._new_name("block"))
        self._computed = self._computed.new_child()
        self._add_nodes(block)
        for value, target in zip(block.ops[-1].operands[0], targets, strict=True):
            name = self._passed(value, target)
            is_own = any(name in node.output for node in graph.node)
            if not is_own or any(name == output.name for output in graph.output):
                name = self._derived("Identity", name)
            is_converted = value.meta.shape == UNWRITTEN or value.meta.rank != target.rank
            graph.output.append(self._described(name, target if is_converted else value.meta))
        outputs = {output.name for output in graph.output}
        inner = [info for info in graph.value_info if info.name not in outputs]
        del graph.value_info[:]
        graph.value_info.extend(inner)
        self._graph, self._computed = outer
        return graph
