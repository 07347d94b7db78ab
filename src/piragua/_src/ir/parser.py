"""Reads back what `printer` writes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import (
    UNWRITTEN,
    VARIES,
    Block,
    Literal,
    Program,
    Value,
    flatten_operands,
    map_operands,
)
from piragua._src.ir.verifier import verify

_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*"|<<NULL \w+>>|[\w.]+<[^<>]*>|->|%\w+|-?[\w.]+(?:(?<=\de)[+-]\d+)?|\S'
)
_WORDS = {"true": True, "false": False, "null": None, "-0": -0.0, **dtypes.BY_LABEL}
_BY_SHORT_NAME = {dtype.short: dtype for dtype in dtypes.ALL}
_DEEPEST = 100
Item = TypeVar("Item")
# An operation's operands, attributes, results' Metas and blocks.
_Parts: TypeAlias = tuple[tuple[Any, ...], dict[str, Any], Sequence[Meta], list[Block]]


def parse_program(text: str, definitions: Mapping[str, Definition]) -> Program:
    """Return the verified Program that `text` shows. It has no values for its parameters."""
    program = Program()
    parser = _Parser(text, definitions)
    parser.take("{")
    parser.block(program.block)
    parser.take("")
    verify(program)
    return program


class _Parser:
    def __init__(self, text: str, definitions: Mapping[str, Definition]) -> None:
        self.text = text
        self.definitions = definitions
        self.tokens = [("", len(text)), *[(m[0], m.start()) for m in _TOKEN.finditer(text)][::-1]]
        self.values: dict[str, Value] = {}
        self.depth = 0

    def fail(self, message: str) -> NoReturn:
        line = self.text.count("\n", 0, self.tokens[-1][1]) + 1
        raise ValueError(f"line {line} of the program: {message}")

    def peek(self) -> str:
        return self.tokens[-1][0]

    def take(self, *expected: str) -> str:
        token = self.peek()
        for wanted in expected or [token or "more"]:
            token = self.peek()
            if token != wanted:
                self.fail(f"expected {wanted or 'the end'}, found {token[:40] or 'the end'}")
            if token:
                self.tokens.pop()
        return token

    def skip(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def items(self, item: Callable[[], Item], closing: str) -> tuple[Item, ...]:
        """Read comma-separated items and the token that closes them."""
        self.depth += 1
        if self.depth > _DEEPEST:
            self.fail(f"it nests more than {_DEEPEST} deep")
        found = []
        while not self.skip(closing):
            found.append(item())
            self.skip(",")
        self.depth -= 1
        return tuple(found)

    def block(self, block: Block) -> Block:
        self.items(lambda: self.operation(block), "}")
        return block

    def operation(self, block: Block) -> None:
        self.take("(")
        names = self.items(self.take, ")")
        self.take("=")
        name = self.take().strip('"')
        if name not in self.definitions:
            self.fail(f"there is no op called {name}")
        self.take("(")
        read = self.loop if name == "pd_op.while" else self.plain
        operands, attrs, metas, blocks = read(block)
        if name == "cf.yield":
            operands = (operands,)
        flags = attrs.pop("stop_gradient", ())
        definition = self.definitions[name]
        try:
            operand_metas = map_operands(lambda value: value.meta, operands)
            attrs = definition.checked_attributes(operand_metas, attrs)
            inferred = definition.infer(operand_metas, attrs)
        except (TypeError, ValueError) as error:
            self.fail(str(error))
        if inferred is not None and [*map(_printed, inferred)] == [*map(_printed, metas)]:
            metas = inferred  # the same types, with the formulas that the text leaves out
        if blocks:
            metas = [_with_elements(meta, blocks, n - len(metas)) for n, meta in enumerate(metas)]
        if name == "piragua.fusion":
            metas = _as_yielded(metas, blocks)
        if len(names) != len(metas):
            self.fail(f"{name} has {len(names)} results and {len(metas)} types")
        op = block.append(definition, operands, attrs, metas, blocks)
        self.values.update(zip(names, op.results, strict=True))
        for result, flag in zip(op.results, flags, strict=False):
            result.stop_gradient = flag
        if flags and all(flags) and not all(x.stop_gradient for x in flatten_operands(operands)):
            op.differentiable = False  # it was made under `no_grad`

    def plain(self, block: Block) -> _Parts:
        operands, attrs = self.items(self.operand, ")"), self.attributes()
        if self.skip(":"):
            self.take("(")
            self.items(self.take, ")")
        self.take("->")
        metas, blocks = [], []
        while self.peek().endswith(">"):
            metas.append(self.type())
            self.skip(",")
        while self.skip("{"):
            blocks.append(self.block(Block(outer=block)))
            self.skip("else")
        return operands, attrs, metas, blocks

    def loop(self, block: Block) -> _Parts:
        self.take("cond", "=")
        condition = self.operand()
        self.take(",", "inputs", "=")
        inputs = self.items(self.operand, ")")
        self.take("{", "^")
        # The text gives no types for a loop, and its values may change shape as it runs.
        body = Block([_unsized(value.meta) for value in inputs], block)
        for arg in body.args:
            self.values[self.take()] = arg
            arg.stop_gradient = self.attributes().get("stop_gradient", True)
            self.skip(",")
        metas = [_unsized(value.meta) for value in inputs]
        return (condition, inputs), {}, metas, [self.block(body)]

    def operand(self) -> Any:
        if self.skip("["):
            return self.items(self.operand, "]")
        if self.skip("<<NULL VALUE>>"):
            return None
        if self.peek() not in self.values:
            self.fail(f"{self.peek()[:40]} is not a defined value")
        return self.values[self.take()]

    def type(self) -> Meta:
        kind, _, inside = self.take().removesuffix(">").partition("<")
        *lengths, element = inside.split("x")
        if element not in _BY_SHORT_NAME or not all(re.fullmatch(r"-1|\d+", n) for n in lengths):
            self.fail(f"{kind}<{inside[:40]}> is not a type")
        shape = tuple(sizes.unknown() if length == "-1" else int(length) for length in lengths)
        layout = Layout.ARRAY if kind == "pd_op.tensor_array" else Layout.DENSE
        return Meta(shape, _BY_SHORT_NAME[element], layout)

    def attributes(self) -> dict[str, Any]:
        def entry() -> tuple[str, object]:
            key = self.take()
            self.take(":")
            return key, self.attribute()

        self.take("{")
        return dict(self.items(entry, "}"))

    def attribute(self) -> object:
        if self.peek().startswith("%"):
            return self.operand()
        token = self.take()
        if token == "[":
            return self.items(self.attribute, "]")
        args = self.items(self.attribute, ")") if self.skip("(") else None
        try:
            if args is not None:
                return _FUNCTIONS[token](*args)
            if token in _WORDS:
                return _WORDS[token]
            return json.loads(token) if re.fullmatch(r'".*|-?\d+', token) else float(token)
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError):
            self.fail(f"cannot read the attribute value {token[:40]}")


def _dense(dtype: str, shape: tuple[int, ...], elements: tuple[complex, ...]) -> Literal:
    return Literal(np.array(elements, dtypes.as_dtype(dtype).numpy).reshape(shape))


_FUNCTIONS: dict[str, Callable[..., object]] = {
    **sizes.ARITHMETIC,
    "dim": lambda value, axis: value.meta.shape[axis],
    "item": lambda value, index: value.elements()[index],
    "complex": complex,
    "dense": _dense,
}


def _printed(meta: Meta) -> tuple[object, ...]:
    return repr(meta.shape) if meta.layout is Layout.DENSE else None, meta.dtype, meta.layout


def _with_elements(meta: Meta, blocks: list[Block], position: int) -> Meta:
    """The text does not describe an array's elements, so a result takes them from the yields."""
    if meta.layout is Layout.ARRAY:
        ends = [block.ops[-1] for block in blocks if block.ops]
        for values in (op.operands[0] for op in ends if op.definition.name == "cf.yield"):
            if len(values) >= -position and (meta := values[position].meta).shape != UNWRITTEN:
                return _unsized(meta)
    return meta


def _as_yielded(metas: Sequence[Meta], blocks: list[Block]) -> Sequence[Meta]:
    """The text leaves out the formulas of sizes, which are those of the one block's results."""
    ends = [block.ops[-1] for block in blocks if block.ops]
    if len(ends) != 1 or ends[0].definition.name != "cf.yield":
        return metas
    yielded = [value.meta for value in ends[0].operands[0]]
    return yielded if [*map(_printed, yielded)] == [*map(_printed, metas)] else metas


def _unsized(meta: Meta) -> Meta:
    if meta.layout is Layout.ARRAY:
        return meta if meta.shape == UNWRITTEN else meta._replace(shape=(VARIES,) * meta.rank)
    return meta._replace(shape=tuple(sizes.unknown() for _ in meta.shape))
