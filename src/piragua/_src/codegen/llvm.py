"""Writes the loop language as LLVM IR. A bfloat16 is its bits, and is only moved and converted."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from piragua._src.codegen.emitter import DTYPES, Emitter
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import DType, bfloat16, bool_, float32, float64, int16, int32

if TYPE_CHECKING:
    from piragua._src.codegen.language import Expr

_NAMES = {bool_: "i1", float32: "float", float64: "double"}


def type_name(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's name for a scalar or a vector."""
    element = _NAMES.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


class LLVM(Emitter):
    """A module of one function. An Expr prints as LLVM writes an operand."""

    stored = DTYPES | {bfloat16}

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._declarations: dict[str, None] = {}

    def text(self, name: str, parameters: Sequence[Expr], result: Expr) -> str:
        """Return the module."""
        head = f"define i64 @{name}({', '.join(map(str, parameters))}) nounwind {{"
        body = [*self.entry, *self.lines, f"ret {result}"]
        return "\n".join([*self._declarations, head, *body, "}", ""])

    def assign(self, text: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {text}")
        return name

    def call(self, name: str, result: str, *args: Any) -> str:
        """Call an intrinsic or a C function on typed arguments, and return the result's name."""
        types = [getattr(arg, "type", None) or str(arg).split()[0] for arg in args]
        self._declarations[f"declare {result} @{name}({', '.join(types)})"] = None
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != "void":
            return self.assign(text)
        self.lines.append(text)
        return ""

    def literal(self, value: Any, dtype: DType, lanes: int) -> str:
        if dtype is bfloat16:
            text = str(np.array(value, dtype.numpy).view(np.int16))
        elif dtype.kind == "f":
            text = "0x" + struct.pack(">d", value).hex().upper()
        else:
            text = str(value).lower()
        return text if lanes == 1 else f"splat ({type_name(dtype)} {text})"

    def arithmetic(self, name: str, a: Expr, b: Expr) -> str:
        if name == "div" and a.lanes > 1 and not (a.known or b.known):
            # LLVM's instruction selection (SimplifyDemandedVectorElts) takes a lane of a quotient
            # for zero if it knows that lane of both operands to be, as the spare ones of a load
            # are. It then drops a mask that was to hide the 0 / 0. It knows nothing past a fence.
            divisor = self.call(f"llvm.arithmetic.fence.{b.suffix}", b.type, b)
            return self.assign(f"fdiv {a}, {divisor}")
        if a.dtype.kind == "f":
            name = f"f{name}"
        elif a.dtype.kind != "i":
            name = {"ashr": "lshr", "add": "or" if a.dtype is bool_ else "add"}.get(name, name)
        return self.assign(f"{name} {a}, {b.name}")

    def compare(self, name: str, a: Expr, b: Expr) -> str:
        if a.dtype.kind == "f":
            test = "fcmp une" if name == "ne" else f"fcmp o{name}"
        else:
            sign = "" if name in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            test = f"icmp {sign}{name}"
        return self.assign(f"{test} {a}, {b.name}")

    def negate(self, x: Expr) -> str:
        return self.assign(f"fneg {x}")

    def convert(self, x: Expr, dtype: DType) -> str:
        source, result = x.dtype, type_name(dtype, x.lanes)
        if source is bfloat16:
            return (x.view(int16).astype(int32) << 16).view(float32).name
        if dtype is bfloat16:  # to the nearest, and ties to even
            bits = x.view(int32)
            rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            nan = (bits >> 16) | 0x40
            return bits.like(f"select {x == x}, {rounded}, {nan}").astype(int16).name
        widens, is_signed = source is bool_ or dtype.itemsize > source.itemsize, source.kind == "i"
        if source.kind == "f" and dtype.kind != "f":
            whole = self.assign(f"fptosi {x} to {result}")
            return self.assign(f"freeze {result} {whole}")
        if source.kind == "f":
            instruction = "fpext" if widens else "fptrunc"
        elif dtype.kind == "f":
            instruction = "sitofp" if is_signed else "uitofp"
        elif widens:
            instruction = "sext" if is_signed else "zext"
        else:
            instruction = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return self.assign(f"{instruction} {x} to {result}")

    def view(self, x: Expr, dtype: DType) -> str:
        return self.assign(f"bitcast {x} to {type_name(dtype, x.lanes)}")

    def select(self, condition: Expr, a: Expr, b: Expr) -> str:
        return self.assign(f"select {condition}, {a}, {b}")

    def intrinsic(self, name: str, values: Sequence[Expr]) -> str:
        return self.call(f"llvm.{name}.{values[0].suffix}", values[0].type, *values)

    def library(self, name: str, values: Sequence[Expr]) -> str:
        return self.call(name + "f" * (values[0].dtype is float32), values[0].type, *values)

    def extract(self, vector: Expr, lane: int) -> str:
        return self.assign(f"extractelement {vector}, i32 {lane}")

    def insert(self, vector: Expr, element: Expr, lane: int) -> str:
        return self.assign(f"insertelement {vector}, {element}, i32 {lane}")

    def shuffle(self, a: Expr, b: Expr, picks: Sequence[int]) -> str:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.assign(f"shufflevector {a}, {b}, {mask}")

    def branch(self, condition: Expr, if_true: str, if_false: str, following: str) -> None:
        self.lines += f"br {condition}, label %{if_true}, label %{if_false}", f"{following}:"

    def label(self, name: str) -> None:
        self.lines += f"br label %{name}", f"{name}:"

    def offset(self, pointer: str, dtype: DType, count: Expr) -> str:
        return self.assign(f"getelementptr {type_name(dtype)}, ptr {pointer}, {count}")

    def load(self, pointer: str, like: Expr) -> str:
        return self.assign(f"load {like.type}, ptr {pointer}, align {like.dtype.itemsize}")

    def store(self, pointer: str, value: Expr) -> None:
        self.lines.append(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}")

    def atomic(self, name: str, pointer: str, value: Expr) -> str:
        return self.assign(f"atomicrmw {name} ptr {pointer}, {value} seq_cst")

    def variable(self, like: Expr) -> str:
        name = f"%{self.fresh()}"
        self.entry.append(f"{name} = alloca {like.type}")
        return name

    def read(self, variable: str, like: Expr) -> str:
        return self.assign(f"load {like.type}, ptr {variable}")

    def write(self, variable: str, value: Expr) -> None:
        self.lines.append(f"store {value}, ptr {variable}")
