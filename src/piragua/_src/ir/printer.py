"""The printed form of a Program: Paddle's, with formulas for sizes that attributes hold."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator

from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, label_of
from piragua._src.core.meta import Layout, Meta
from piragua._src.ir.program import Block, Literal, Operand, Operation, Program, Value

_INDENT = "    "


def print_program(program: Program, longest_literal: int | None = None) -> str:
    """Return the text of `program`. Literals of more than `longest_literal` elements are elided."""
    lines = _Printer(longest_literal).block(program.block, _INDENT)
    return "\n".join(["{", *lines, "}", ""])


def print_operation(op: Operation) -> str:
    """Return the text of one operation. The values that it reads are numbered first."""
    printer = _Printer(None)
    outside = dict.fromkeys((*op.inputs(), *op.captures()))
    printer.names.update(zip(outside, printer.result_names, strict=False))
    return "\n".join(printer.operation(op, ""))


def print_type(meta: Meta) -> str:
    """Return a type such as `tensor<-1x3xf32>`."""
    if meta.layout is Layout.ARRAY:
        return f"pd_op.tensor_array<{meta.dtype.short}>"
    return f"tensor<{'x'.join([*map(str, meta.shape), meta.dtype.short])}>"


def _operand_type(operand: Operand) -> str:
    if isinstance(operand, tuple):
        return f"vec[{','.join(map(_operand_type, operand))}]"
    return "<<NULL TYPE>>" if operand is None else print_type(operand.meta)


def _types(operands: Iterable[Operand]) -> str:
    return ", ".join(map(_operand_type, operands))


class _Printer:
    def __init__(self, longest_literal: int | None) -> None:
        self.longest_literal = longest_literal
        self.names: dict[Value, str] = {}
        self.result_names = (f"%{number}" for number in itertools.count())
        self.arg_names = (f"%arg_{number}" for number in itertools.count())

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            yield from self.operation(op, indent)

    def operation(self, op: Operation, indent: str) -> Iterator[str]:
        self.names.update(zip(op.results, self.result_names, strict=False))
        head = f'{indent}({self.operands(op.results)}) = "{op.definition.name}"'
        if op.definition.name == "pd_op.while":
            (condition, inputs), (body,) = op.operands, op.blocks
            self.names.update(zip(body.args, self.arg_names, strict=False))
            args = (
                f"{self.names[arg]} {{stop_gradient:{self.attribute(arg.stop_gradient)}}}"
                for arg in body.args
            )
            yield f"{head} (cond={self.operand(condition)}, inputs={self.operands(inputs)}) {{ "
            yield f"{indent}^{', '.join(args)}"
            yield from self.block(body, indent + _INDENT)
            yield f"{indent}}}"
            return
        # A yield prints its values as Paddle does, without the brackets of a list.
        operands = op.operands[0] if op.definition.name == "cf.yield" else op.operands
        head = f"{head} ({self.operands(operands)}) {self.attributes(op)}"
        if not op.blocks:
            yield f"{head} : ({_types(operands)}) -> {_types(op.results)}"
            return
        for number, block in enumerate(op.blocks):
            yield f"{indent}}} else {{" if number else f"{head} -> {_types(op.results)} {{"
            yield from self.block(block, indent + _INDENT)
        yield f"{indent}}}"

    def operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, tuple):
            return f"[{self.operands(operand)}]"
        return "<<NULL VALUE>>" if operand is None else self.names.get(operand, "<<UNKNOWN>>")

    def attributes(self, op: Operation) -> str:
        attrs = dict(op.attrs)
        if op.results:
            attrs["stop_gradient"] = tuple(result.stop_gradient for result in op.results)
        return f"{{{','.join(f'{key}:{self.attribute(attrs[key])}' for key in sorted(attrs))}}}"

    def attribute(self, value: object) -> str:
        match value:
            case tuple() | list():
                return f"[{','.join(map(self.attribute, value))}]"
            case DType():
                return value.label
            case sizes.Dim():
                return sizes.to_text(value, self.symbol)
            case float():
                # Paddle's six digits, unless they would read back as another number.
                return f"{value:g}" if float(f"{value:g}") == value else repr(value)
            case complex():
                return f"complex({self.attribute(value.real)},{self.attribute(value.imag)})"
            case Literal(array=array):
                if self.longest_literal is not None and array.size > self.longest_literal:
                    return "..."
                parts = (label_of(array.dtype), array.shape, array.ravel().tolist())
                return f"dense({','.join(map(self.attribute, parts))})"
            case None | bool() | int() | str():
                return json.dumps(value, ensure_ascii=False)
        return f"<{type(value).__name__}>"

    def symbol(self, symbol: sizes.Symbol) -> str:
        function = "dim" if symbol.is_length else "item"
        return f"{function}({self.operand(symbol.origin)},{symbol.index})"
