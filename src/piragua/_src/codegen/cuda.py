"""Writes the loop language as CUDA C that needs no header.

A vector is a few scalars of one thread, and its name lists theirs. So moving lanes costs nothing,
and only a load or a store treats it as a whole; its address must then be a multiple of its size.
A float16 or a bfloat16 is its bits, and can only be moved and converted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from piragua._src.codegen.emitter import Emitter
from piragua._src.codegen.operands import Operand
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType, bool_, float32, float64, int64

_PRELUDE = """\
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;
using u64 = unsigned long long; using i64 = long long;
using i8 = signed char; using i16 = short; using i32 = int;
using f32 = float; using f64 = double; using f16 = u16; using bf16 = u16;
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
template <class To, class From> __device__ To bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
__device__ inline f32 from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
__device__ inline f16 to_f16(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
__device__ inline f32 from_bf16(bf16 x) { return bits<f32>(u32(x) << 16); }
__device__ inline bf16 to_bf16(f32 x) {
  u32 word = bits<u32>(x);
  return x != x ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}
"""  # noqa: E501
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "sdiv": "/", "udiv": "/", "urem": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "ashr": ">>"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_BETWEEN = ";"  # the names of a vector's lanes


def _type(dtype: DType) -> str:
    return "bool" if dtype is bool_ else dtype.short


def _element(dtype: DType) -> str:
    return "u8" if dtype is bool_ else dtype.short


def _lanes(x: Operand) -> list[str]:
    return x.name.split(_BETWEEN)


class Cuda(Emitter):
    """A file of one kernel."""

    def text(self, name: str, parameters: Sequence[str], threads: int) -> str:
        """Return the file, for blocks of `threads`."""
        head = f'extern "C" __global__ void __launch_bounds__({threads}) {name}('
        body = (line if line.endswith(":;") else f"  {line}" for line in self.entry + self.lines)
        return "\n".join([_PRELUDE, head, f"    {', '.join(parameters)}) {{", *body, "}", ""])

    def parameter(self, dtype: DType | None) -> tuple[str, str]:
        """Return the name and the declaration of a pointer to `dtype`, or else of an int64."""
        name = self.fresh()
        return name, f"{_element(dtype)} *__restrict__ {name}" if dtype else f"i64 {name}"

    def shared(self, dtype: DType, count: int) -> str:
        """Declare memory that the threads of a block share."""
        name = self.fresh()
        self.entry.append(f"__shared__ {_element(dtype)} {name}[{count}];")
        return name

    def each(self, dtype: DType, template: str, *operands: Operand) -> str:
        """Write an expression for each lane. A scalar operand serves them all."""
        count = max((x.lanes for x in operands), default=1)
        columns = [_lanes(x) * (count // x.lanes) for x in operands]
        texts = (template.format(*(lanes[n] for lanes in columns)) for n in range(count))
        return _BETWEEN.join([self._define(_type(dtype), text) for text in texts])

    def _define(self, kind: str, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"{kind} {name}; {name} = {text};")  # goto may not pass an initialiser
        return name

    def literal(self, value: float, dtype: DType, lanes: int) -> str:
        if dtype in dtypes.LOW_PRECISION:
            text = f"u16({dtype.numpy.type(value).view('uint16')})"
        elif dtype.kind == "f" and not math.isfinite(value):
            text = f"{dtype.short}(bits<f32>({float32.numpy.type(value).view('uint32'):#x}u))"
        elif value == -(2**63) and dtype is int64:  # C would negate a number that is too large
            text = "i64(1ull << 63)"
        else:
            text = f"{_type(dtype)}({str(value).lower()})"
        return _BETWEEN.join([text] * lanes)

    def arithmetic(self, name: str, a: Operand, b: Operand) -> str:
        if a.dtype.kind == "f" or name in ("and", "or", "xor", "ashr", "sdiv"):
            return self.each(a.dtype, f"{{}} {_SIGNS[name]} {{}}", a, b)
        unsigned = "u64" if a.dtype is int64 else "u32"  # signed overflow is undefined
        return self.each(a.dtype, f"{unsigned}({{}}) {_SIGNS[name]} {unsigned}({{}})", a, b)

    def compare(self, name: str, a: Operand, b: Operand) -> str:
        return self.each(bool_, f"{{}} {_SIGNS[name]} {{}}", a, b)

    def negate(self, x: Operand) -> str:
        return self.each(x.dtype, "-{}", x)

    def convert(self, x: Operand, dtype: DType) -> str:
        if x.dtype in dtypes.LOW_PRECISION:
            return self.each(dtype, f"from_{x.dtype.short}({{}})", x)
        function = f"to_{dtype.short}" if dtype in dtypes.LOW_PRECISION else _type(dtype)
        return self.each(dtype, f"{function}({{}})", x)

    def view(self, x: Operand, dtype: DType) -> str:
        return self.each(dtype, f"bits<{_type(dtype)}>({{}})", x)

    def select(self, condition: Operand, a: Operand, b: Operand) -> str:
        return self.each(a.dtype, "{} ? {} : {}", condition, a, b)

    def intrinsic(self, name: str, values: Sequence[Operand]) -> str:
        return self.library("fma" if name == "fmuladd" else name, values)

    def library(self, name: str, values: Sequence[Operand]) -> str:
        dtype, listed = values[0].dtype, ", ".join(["{}"] * len(values))
        return self.each(dtype, f"{name}{'' if dtype is float64 else 'f'}({listed})", *values)

    def extract(self, vector: Operand, lane: int) -> str:
        return _lanes(vector)[lane]

    def insert(self, vector: Operand, element: Operand, lane: int) -> str:
        lanes = _lanes(vector)
        lanes[lane] = element.name
        return _BETWEEN.join(lanes)

    def shuffle(self, a: Operand, b: Operand, picks: Sequence[int]) -> str:
        lanes = _lanes(a) + _lanes(b)
        return _BETWEEN.join(lanes[pick] for pick in picks)

    def branch(self, condition: Operand, if_true: str, if_false: str, following: str) -> None:
        self.lines.append(f"if ({condition.name}) goto {if_true}; else goto {if_false};")
        self.label(following)

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:;")

    def offset(self, pointer: str, dtype: DType, count: Operand) -> str:
        return self._define(f"{_element(dtype)} *", f"{pointer} + {count.name}")

    def load(self, pointer: str, like: Operand) -> str:
        if like.lanes == 1:
            return self._define(_type(like.dtype), f"*{pointer}")
        pack = f"Pack<{like.dtype.short}, {like.lanes}>"
        name = self._define(pack, f"*({pack} *){pointer}")
        return _BETWEEN.join(f"{name}.at[{n}]" for n in range(like.lanes))

    def store(self, pointer: str, value: Operand) -> None:
        if value.lanes == 1:
            self.lines.append(f"*{pointer} = {value.name};")
        else:
            pack = f"Pack<{value.dtype.short}, {value.lanes}>"
            self.lines.append(f"*({pack} *){pointer} = {pack}{{{{{', '.join(_lanes(value))}}}}};")

    def atomic(self, name: str, pointer: str, value: Operand) -> str:
        kind = "u64" if value.dtype is int64 else value.dtype.short
        function = {"add": "atomicAdd", "xchg": "atomicExch"}[name]
        return self.each(value.dtype, f"{function}(({kind} *){pointer}, {kind}({{}}))", value)

    def variable(self, like: Operand) -> str:
        names = [self.fresh() for _ in range(like.lanes)]
        self.entry.append(f"{_type(like.dtype)} {', '.join(names)};")
        return _BETWEEN.join(names)

    def read(self, variable: str, like: Operand) -> str:
        return _BETWEEN.join([self._define(_type(like.dtype), x) for x in variable.split(_BETWEEN)])

    def write(self, variable: str, value: Operand) -> None:
        pairs = zip(variable.split(_BETWEEN), _lanes(value), strict=True)
        self.lines += [f"{name} = {lane};" for name, lane in pairs]
