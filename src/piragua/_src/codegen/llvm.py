"""Writes the loop language as LLVM IR.

A float16 or a bfloat16 is its bits, and is only moved and converted.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from piragua._src.codegen.emitter import Emitter
from piragua._src.codegen.operands import Operand, type_name
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import (
    LOW_PRECISION,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    int16,
    int32,
)

_EXPONENT_GAP = 112 << 23  # between the biases of float32 and float16, in the bits of a float32


class LLVM(Emitter):
    """A module of one function."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._declarations: dict[str, None] = {}
        self._values: dict[str, str] = {}  # those of the present basic block, by their instruction

    def text(self, name: str, parameters: Sequence[Operand], result: Operand) -> str:
        """Return the module."""
        head = f"define i64 @{name}({', '.join(map(str, parameters))}) nounwind {{"
        body = [*self.entry, *self.lines, f"ret {result}"]
        return "\n".join([*self._declarations, head, *body, "}", ""])

    def assign(self, text: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {text}")
        return name

    def _pure(self, text: str) -> str:
        """Do as `assign` does, unless this block has the value. LLVM's time goes by the line."""
        name = self._values.get(text)
        if name is None:
            name = self._values[text] = self.assign(text)
        return name

    def call(self, name: str, result: str, *args: object) -> str:
        """Call an intrinsic or a C function on typed arguments, and return the result's name."""
        types = [getattr(arg, "type", None) or str(arg).split()[0] for arg in args]
        self._declarations[f"declare {result} @{name}({', '.join(types)})"] = None
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != "void":
            return self.assign(text)
        self.lines.append(text)
        return ""

    def literal(self, value: float, dtype: DType, lanes: int) -> str:
        if dtype in LOW_PRECISION:
            text = str(np.array(value, dtype.numpy).view(np.int16))
        elif dtype.kind == "f":
            text = "0x" + struct.pack(">d", value).hex().upper()
        else:
            text = str(value).lower()
        return text if lanes == 1 else f"splat ({type_name(dtype)} {text})"

    def arithmetic(self, name: str, a: Operand, b: Operand) -> str:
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
        return self._pure(f"{name} {a}, {b.name}")

    def compare(self, name: str, a: Operand, b: Operand) -> str:
        if a.dtype.kind == "f":
            test = "fcmp une" if name == "ne" else f"fcmp o{name}"
        else:
            sign = "" if name in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            test = f"icmp {sign}{name}"
        return self._pure(f"{test} {a}, {b.name}")

    def negate(self, x: Operand) -> str:
        return self.assign(f"fneg {x}")

    def convert(self, x: Operand, dtype: DType) -> str:
        source, result = x.dtype, type_name(dtype, x.lanes)
        if source is bfloat16:
            return self._from_bfloat16(x)
        if dtype is bfloat16:
            return self._to_bfloat16(x)
        if source is float16:
            return self._from_float16(x)
        if dtype is float16:
            return self._to_float16(x)
        widens = source is bool_ or dtype.itemsize > source.itemsize
        is_signed = source.kind == "i"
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

    def _from_bfloat16(self, x: Operand) -> str:
        words = type_name(int32, x.lanes)
        wide = self.assign(f"sext {x} to {words}")
        bits = self._on_words("shl", wide, 16, x.lanes)
        return self.view(Operand(bits, int32, x.lanes), float32)

    def _to_bfloat16(self, x: Operand) -> str:
        """Round to the nearest, and ties to even. A NaN stays one."""
        words, bits = type_name(int32, x.lanes), self.view(x, int32)
        high = self._on_words("ashr", bits, 16, x.lanes)
        is_odd = self._on_words("and", high, 1, x.lanes)
        below_half = self._on_words("add", bits, 0x7FFF, x.lanes)
        carried = self.assign(f"add {words} {below_half}, {is_odd}")
        rounded = self._on_words("ashr", carried, 16, x.lanes)
        quiet = self._on_words("or", high, 0x40, x.lanes)
        is_number = Operand(self.compare("eq", x, x), bool_, x.lanes)
        chosen = self.assign(f"select {is_number}, {words} {rounded}, {words} {quiet}")
        return self.assign(f"trunc {words} {chosen} to {type_name(int16, x.lanes)}")

    def _from_float16(self, x: Operand) -> str:
        lanes, floats = x.lanes, type_name(float32, x.lanes)
        if self.target.converts_float16:
            halves = floats.replace("float", "half")
            viewed = self.assign(f"bitcast {x} to {halves}")
            return self.assign(f"fpext {halves} {viewed} to {floats}")
        words = type_name(int32, lanes)
        bits = self.assign(f"sext {x} to {words}")
        size = self._on_words("and", bits, 0x7FFF, lanes)
        shifted = self._on_words("shl", size, 13, lanes)
        normal = self._on_words("add", shifted, _EXPONENT_GAP, lanes)
        not_finite = self._on_words("or", shifted, 0x7F800000, lanes)
        steps = Operand(self.convert(Operand(size, int32, lanes), float32), float32, lanes)
        small = self.assign(f"fmul {steps}, {self.literal(2.0**-24, float32, lanes)}")
        subnormal = self.view(Operand(small, float32, lanes), int32)
        finite = self._if_below(size, 0x400, subnormal, normal, lanes)
        unsigned = self._if_below(size, 0x7C00, finite, not_finite, lanes)
        sign = self._on_words("and", bits, -1 << 31, lanes)
        signed = self.assign(f"or {words} {unsigned}, {sign}")
        return self.view(Operand(signed, int32, lanes), float32)

    def _to_float16(self, x: Operand) -> str:
        """Round as `_to_bfloat16` does."""
        lanes, result = x.lanes, type_name(int16, x.lanes)
        if self.target.converts_float16:
            halves = x.type.replace("float", "half")
            rounded = self.assign(f"fptrunc {x} to {halves}")
            return self.assign(f"bitcast {halves} {rounded} to {result}")
        words, bits = type_name(int32, lanes), self.view(x, int32)
        size = self._on_words("and", bits, 0x7FFFFFFF, lanes)
        is_odd = self._on_words("and", self._on_words("lshr", size, 13, lanes), 1, lanes)
        below_half = self._on_words("add", size, 0xFFF - _EXPONENT_GAP, lanes)
        carried = self.assign(f"add {words} {below_half}, {is_odd}")
        normal = self._on_words("lshr", carried, 13, lanes)
        # Beside a half, the last place of a float32 is that of a subnormal float16.
        magnitude = Operand(self.view(Operand(size, int32, lanes), float32), float32, lanes)
        aligned = self.assign(f"fadd {magnitude}, {self.literal(0.5, float32, lanes)}")
        steps = self.view(Operand(aligned, float32, lanes), int32)
        subnormal = self._on_words("and", steps, 0x7FF, lanes)
        finite = self._if_below(size, 0x38800000, subnormal, normal, lanes)  # 2⁻¹⁴
        infinity, nan = (self.literal(code, int32, lanes) for code in (0x7C00, 0x7E00))
        number = self._if_below(size, 0x47800000, finite, infinity, lanes)  # 2¹⁶
        unsigned = self._if_below(size, 0x7F800001, number, nan, lanes)
        sign = self._on_words("and", self._on_words("lshr", bits, 16, lanes), 0x8000, lanes)
        signed = self.assign(f"or {words} {unsigned}, {sign}")
        return self.assign(f"trunc {words} {signed} to {result}")

    def _if_below(self, name: str, bound: int, below: str, otherwise: str, lanes: int) -> str:
        is_below = Operand(self._on_words("icmp slt", name, bound, lanes), bool_, lanes)
        return self.select(is_below, *(Operand(x, int32, lanes) for x in (below, otherwise)))

    def _on_words(self, instruction: str, name: str, number: int, lanes: int) -> str:
        literal = self.literal(number, int32, lanes)
        return self.assign(f"{instruction} {type_name(int32, lanes)} {name}, {literal}")

    def view(self, x: Operand, dtype: DType) -> str:
        return self.assign(f"bitcast {x} to {type_name(dtype, x.lanes)}")

    def select(self, condition: Operand, a: Operand, b: Operand) -> str:
        return self._pure(f"select {condition}, {a}, {b}")

    def intrinsic(self, name: str, values: Sequence[Operand]) -> str:
        return self.call(f"llvm.{name}.{values[0].suffix}", values[0].type, *values)

    def library(self, name: str, values: Sequence[Operand]) -> str:
        return self.call(name + "f" * (values[0].dtype is float32), values[0].type, *values)

    def extract(self, vector: Operand, lane: int) -> str:
        return self.assign(f"extractelement {vector}, i32 {lane}")

    def insert(self, vector: Operand, element: Operand, lane: int) -> str:
        return self._pure(f"insertelement {vector}, {element}, i32 {lane}")

    def shuffle(self, a: Operand, b: Operand, picks: Sequence[int]) -> str:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self._pure(f"shufflevector {a}, {b}, {mask}")

    def branch(self, condition: Operand, if_true: str, if_false: str, following: str) -> None:
        self._values.clear()
        self.lines += f"br {condition}, label %{if_true}, label %{if_false}", f"{following}:"

    def label(self, name: str) -> None:
        self._values.clear()
        self.lines += f"br label %{name}", f"{name}:"

    def offset(self, pointer: str, dtype: DType, count: Operand) -> str:
        return self._pure(f"getelementptr {type_name(dtype)}, ptr {pointer}, {count}")

    def load(self, pointer: str, like: Operand) -> str:
        return self.assign(f"load {like.type}, ptr {pointer}, align {like.dtype.itemsize}")

    def store(self, pointer: str, value: Operand) -> None:
        self.lines.append(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}")

    def atomic(self, name: str, pointer: str, value: Operand) -> str:
        return self.assign(f"atomicrmw {name} ptr {pointer}, {value} seq_cst")

    def variable(self, like: Operand) -> str:
        name = f"%{self.fresh()}"
        self.entry.append(f"{name} = alloca {like.type}")
        return name

    def read(self, variable: str, like: Operand) -> str:
        return self.assign(f"load {like.type}, ptr {variable}")

    def write(self, variable: str, value: Operand) -> None:
        self.lines.append(f"store {value}, ptr {variable}")
