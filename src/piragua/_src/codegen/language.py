"""The values of the loop language. Using one in Python writes LLVM IR.

A generator is an ordinary function. A Python number is known while it runs, and an `Expr` when the
generated code does. The two mix freely, so one generator serves known and unknown sizes.
"""

from __future__ import annotations

import contextvars
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from piragua._src.codegen.scalar import Traced
from piragua._src.codegen.target import Target
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType, bool_, float32, float64, int32, int64

Index: TypeAlias = Any  # an int, or a scalar Expr of int64
DTYPES = dtypes.BOOL | dtypes.INTEGERS | {float32, float64}
PRIMITIVES: dict[str, Callable[..., Any]] = {}  # those of `scalar`, filled in by `functions`


class Function:
    """The text of the function that is being generated."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.entry: list[str] = []  # stack slots, which must come first
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def fresh(self) -> str:
        """Return an unused name for a value or a label."""
        return f"v{next(self._numbers)}"


_current: contextvars.ContextVar[Function] = contextvars.ContextVar("function")
current = _current.get


def generate(body: Callable[..., Index | None], arity: int, target: Target, name: str) -> str:
    """Return a module with one function of `arity` integers, which returns what `body` does."""
    function = Function(target)
    parameters = [Expr(f"%{function.fresh()}", int64) for _ in range(arity)]
    token = _current.set(function)
    try:
        result = body(*parameters)
        statement(f"ret {as_expr(0 if result is None else result, int64)}")
    finally:
        _current.reset(token)
    head = f"define i64 @{name}({', '.join(map(str, parameters))}) nounwind {{"
    return "\n".join([*function.declarations, head, *function.entry, *function.lines, "}", ""])


def statement(text: str) -> None:
    """Write an instruction that has no result."""
    current().lines.append(text)


def assign(text: str) -> str:
    """Write an instruction, and return the name of its result."""
    name = f"%{current().fresh()}"
    statement(f"{name} = {text}")
    return name


def type_name(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's name for a scalar or a vector."""
    names = {bool_: "i1", float32: "float", float64: "double"}
    element = names.get(dtype, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Operand(NamedTuple):
    """A value whose type the language cannot compute with."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def call(name: str, result: str, *args: object) -> str:
    """Call an LLVM intrinsic or a C function on typed arguments, and return the result's name."""
    types = [arg.type if isinstance(arg, (Expr, Operand)) else str(arg).split()[0] for arg in args]
    current().declarations[f"declare {result} @{name}({', '.join(types)})"] = None
    text = f"call {result} @{name}({', '.join(map(str, args))})"
    if result != "void":
        return assign(text)
    statement(text)
    return ""


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda a, b: _arithmetic(name, b, a) if reflected else _arithmetic(name, a, b)


def _comparison(name: str) -> Callable[[Expr, Any], Expr]:
    def compare(left: Expr, right: Any) -> Expr:
        a, b = unify(left, right)
        if a.dtype.kind == "f":
            test = "fcmp une" if name == "ne" else f"fcmp o{name}"
        else:
            sign = "" if name in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            test = f"icmp {sign}{name}"
        return Expr(assign(f"{test} {a}, {b.name}"), bool_, a.lanes)

    return compare


class Expr(Traced):
    """A scalar or a vector in generated code. A scalar beside a vector is repeated.

    `//` and `%` are for indices: scalars that are not negative.
    """

    __slots__ = ("dtype", "known", "lanes", "name")
    __array_ufunc__ = None  # so that a NumPy number on the left defers to these operators

    def __init__(self, name: str, dtype: DType, lanes: int = 1, known: Any = None) -> None:
        self.name, self.dtype, self.lanes = name, dtype, lanes
        self.known = known  # the value, if it is a constant

    @property
    def type(self) -> str:
        """LLVM's name for the type."""
        return type_name(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as it ends the name of an intrinsic."""
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, text: str) -> Expr:
        """Write an instruction whose result has this type."""
        return Expr(assign(text), self.dtype, self.lanes)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("udiv"), _operator("udiv", True)
    __mod__, __rmod__ = _operator("urem"), _operator("urem", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]

    def __neg__(self) -> Expr:
        return self.like(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Expr:
        return self ^ constant(-1, self.dtype)

    def __abs__(self) -> Expr:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self)
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __pow__(self, exponent: Any) -> Expr:
        return self.primitive("power", self, exponent)

    def __rpow__(self, base: Any) -> Expr:
        return self.primitive("power", base, self)

    def __bool__(self) -> NoReturn:
        raise NotImplementedError("Python cannot branch on a value of generated code")

    def primitive(self, name: str, *args: Any) -> Expr:
        """Write a function of `scalar`."""
        if name not in PRIMITIVES:
            raise NotImplementedError(name)
        return PRIMITIVES[name](*args)

    def astype(self, dtype: Any) -> Expr:
        """Return the value converted as NumPy converts it."""
        source, dtype = self.dtype, dtypes.as_dtype(dtype)
        if dtype is source:
            return self
        if dtype not in DTYPES:
            raise NotImplementedError(dtype.label)
        if dtype is bool_:
            return self != 0
        widens, is_signed = source is bool_ or dtype.itemsize > source.itemsize, source.kind == "i"
        if source.kind == "f" and dtype.kind != "f":
            whole = self._converted("fptosi", int64 if dtype is int64 else int32)
            return whole.like(f"freeze {whole}").astype(dtype)  # any value, if it does not fit
        if source.kind == "f":
            return self._converted("fpext" if widens else "fptrunc", dtype)
        if dtype.kind == "f":
            return self._converted("sitofp" if is_signed else "uitofp", dtype)
        if widens:
            return self._converted("sext" if is_signed else "zext", dtype)
        return self._converted("trunc" if dtype.itemsize < source.itemsize else "bitcast", dtype)

    def view(self, dtype: Any) -> Expr:
        """Return the same bits as another dtype of this size."""
        return self._converted("bitcast", dtypes.as_dtype(dtype))

    def reinterpreted(self, type_text: str) -> Operand:
        """Return the same bits as a type that only an intrinsic takes."""
        return Operand(type_text, assign(f"bitcast {self} to {type_text}"))

    def repeated(self, lanes: int) -> Expr:
        """Return a scalar in each lane of a vector."""
        return as_expr(self, self.dtype, lanes)

    def _converted(self, instruction: str, dtype: DType) -> Expr:
        text = f"{instruction} {self} to {type_name(dtype, self.lanes)}"
        return Expr(assign(text), dtype, self.lanes)

    def lane(self, number: int) -> Expr:
        """Return one element of a vector."""
        if self.lanes == 1:
            return self
        return Expr(assign(f"extractelement {self}, i32 {number}"), self.dtype)

    def shuffled(self, picks: Sequence[int], other: Expr | None = None) -> Expr:
        """Return the lanes at `picks`. Those of `other` are numbered after these."""
        if list(picks) == list(range(self.lanes)):
            return self
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = constant(0, self.dtype, self.lanes) if other is None else other
        return Expr(assign(f"shufflevector {self}, {second}, {mask}"), self.dtype, len(picks))


def constant(value: Any, dtype: DType, lanes: int = 1) -> Expr:
    """Return a Python number as a value of generated code. An integer wraps around."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            value = float(dtype.numpy.type(value))
        text = "0x" + struct.pack(">d", value).hex().upper()
    elif dtype is bool_:
        text = "true" if value else "false"
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((int(value) + half) % (2 * half) - half)
    return Expr(text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes, value)


def as_expr(value: Any, dtype: DType, lanes: int = 1) -> Expr:
    """Return a number or an Expr with this dtype, and repeated if it is a scalar."""
    if not isinstance(value, Expr):
        return constant(value, dtype, lanes)
    value = value.astype(dtype)
    if value.lanes == lanes:
        return value
    assert value.lanes == 1, "vectors of two widths are combined"
    if value.known is not None:
        return constant(value.known, dtype, lanes)
    return vector([value], lanes).shuffled([0] * lanes)


def vector(elements: Sequence[Expr], lanes: int) -> Expr:
    """Return scalars as the first lanes of a vector. The rest are zero."""
    if lanes == 1:
        return elements[0]
    result = constant(0, elements[0].dtype, lanes)
    for number, element in enumerate(elements):
        result = result.like(f"insertelement {result}, {element}, i32 {number}")
    return result


def unify(*values: Any) -> list[Expr]:
    """Return numbers and Exprs in the one dtype and width in which NumPy would combine them."""
    kinds = [v.dtype.numpy if isinstance(v, Expr) else v for v in values]
    dtype = dtypes.as_dtype(np.result_type(*kinds))
    if dtype not in DTYPES:
        raise NotImplementedError(dtype.label)
    lanes = max(v.lanes if isinstance(v, Expr) else 1 for v in values)
    return [as_expr(value, dtype, lanes) for value in values]


_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def _arithmetic(name: str, left: Any, right: Any) -> Any:
    for number, other in ((right, left), (left, right))[: 2 if name in ("add", "mul") else 1]:
        if type(number) is int and other.dtype is int64 and other.lanes == 1:
            if number == _IDENTITIES.get(name):
                return other
            if (name, number) in (("mul", 0), ("urem", 1)):
                return 0
    a, b = unify(left, right)
    if name == "div" and a.dtype.kind != "f":
        a, b = a.astype(float64), b.astype(float64)
    if name in ("udiv", "urem") and (a.lanes > 1 or a.dtype is not int64):
        raise NotImplementedError("division with a remainder")
    if name in ("shl", "ashr") and (b.known is None or not 0 <= b.known < 8 * a.dtype.itemsize):
        raise NotImplementedError("a shift by an unknown amount")
    if a.dtype.kind == "f":
        name = f"f{name}"
    elif a.dtype.kind != "i":
        name = {"ashr": "lshr", "add": "or" if a.dtype is bool_ else "add"}.get(name, name)
    return a.like(f"{name} {a}, {b.name}")


def intrinsic(name: str, *values: Any) -> Expr:
    """Call an LLVM intrinsic whose operands and result have one type."""
    first, *rest = unify(*values)
    result = call(f"llvm.{name}.{first.suffix}", first.type, first, *rest)
    return Expr(result, first.dtype, first.lanes)


def fma(a: Any, b: Any, c: Any) -> Expr:
    """Return `a * b + c`, rounded once where the target can. Operators never fuse by themselves."""
    return intrinsic("fmuladd", a, b, c)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Return `a` where `condition` holds, and else `b`."""
    if not isinstance(condition, Expr):
        return a if condition else b
    lanes = max(v.lanes for v in (condition, a, b) if isinstance(v, Expr))
    a, b = (as_expr(value, value.dtype, lanes) for value in unify(a, b))
    return a.like(f"select {condition.astype(bool_)}, {a}, {b}")


def _extreme(a: Any, b: Any, beats: str) -> Any:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return b if getattr(b, beats)(a) else a
    a, b = unify(a, b)
    if a.known is not None:
        a, b = b, a
    takes_b = getattr(b, beats)(a)  # one instruction on x86, and it keeps a NaN in `a`
    if a.dtype.kind == "f" and (b.known is None or math.isnan(b.known)):
        takes_b |= b != b
    return where(takes_b, b, a)


def maximum(a: Any, b: Any) -> Any:
    """Return the larger value. NaN wins."""
    return _extreme(a, b, "__gt__")


def minimum(a: Any, b: Any) -> Any:
    """Return the smaller value. NaN wins."""
    return _extreme(a, b, "__lt__")


def clamp(value: Any, low: Any, high: Any) -> Any:
    """Return `value`, brought between two bounds."""
    return minimum(maximum(value, low), high)


def transposed(rows: Sequence[Expr]) -> list[Expr]:
    """Return the columns of a square of vectors. Each round swaps blocks of one size."""
    rows, size = list(rows), len(rows)
    for block in (1 << n for n in range(size.bit_length() - 1)):
        low = [n + size - block if n & block else n for n in range(size)]
        high = [n + block for n in low]
        for i in (i for i in range(size) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = a.shuffled(low, b), a.shuffled(high, b)
    return rows


def across(value: Expr, combine: Callable[[Expr, Expr], Expr], lanes: int = 1) -> Expr:
    """Return the lanes of a vector folded into a scalar, or into a shorter vector."""
    while value.lanes > max(lanes, 2):
        half = value.lanes // 2
        value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
    return combine(value.lane(0), value.lane(1)) if value.lanes > lanes else value
