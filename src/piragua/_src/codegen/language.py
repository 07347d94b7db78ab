"""The values of the loop language. Using one in Python has the current emitter write code.

A generator is an ordinary function. A Python number is known while it runs, and an `Expr` when the
generated code does. The two mix freely, so one generator serves known and unknown sizes.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NoReturn, TypeAlias, cast, overload

import numpy as np

from piragua._src.codegen.emitter import DTYPES as DTYPES
from piragua._src.codegen.emitter import STORED, Emitter
from piragua._src.codegen.llvm import LLVM
from piragua._src.codegen.operands import Opaque, Operand
from piragua._src.codegen.scalar import Generated
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType, bool_, float16, float32, float64, int32, int64

Index: TypeAlias = "int | Expr"  # the Expr is a scalar of int64
Condition: TypeAlias = "bool | Expr"
Number: TypeAlias = "float | Expr"
Primitives: TypeAlias = "Mapping[str, Callable[..., Expr]]"  # the functions of `scalar`, by name

_emitter: contextvars.ContextVar[Emitter] = contextvars.ContextVar("emitter")
_primitives: contextvars.ContextVar[Primitives] = contextvars.ContextVar("primitives")
current = _emitter.get


@contextlib.contextmanager
def emitting(emitter: Emitter, primitives: Primitives) -> Iterator[None]:
    """Have `emitter` write what is generated meanwhile. `generating.writing` calls this."""
    outer_emitter, outer_primitives = _emitter.set(emitter), _primitives.set(primitives)
    try:
        yield
    finally:
        _emitter.reset(outer_emitter)
        _primitives.reset(outer_primitives)


# What only a CPU has, such as its dot products, is written as LLVM's own instructions.


def _llvm() -> LLVM:
    emitter = current()
    if not isinstance(emitter, LLVM):
        raise NotImplementedError("an instruction of the CPU")
    return emitter


def statement(text: str) -> None:
    """Write an instruction that has no result."""
    _llvm().lines.append(text)


def assign(text: str) -> str:
    """Write an instruction, and return the name of its result."""
    return _llvm().assign(text)


def call(name: str, result: str, *args: object) -> str:
    """Call an LLVM intrinsic or a C function on typed arguments, and return the result's name."""
    return _llvm().call(name, result, *args)


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Number], Expr]:
    return lambda a, b: _arithmetic(name, b, a) if reflected else _arithmetic(name, a, b)


def _comparison(name: str) -> Callable[[Expr, Number], Expr]:
    def compare(left: Expr, right: Number) -> Expr:
        a, b = unify(left, right)
        return Expr(current().compare(name, a, b), bool_, a.lanes)

    return compare


class Expr(Operand, Generated):
    """A scalar or a vector in generated code. A scalar beside a vector is repeated.

    `//` and `%` are for indices: scalars that are not negative.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy number on the left defers to these operators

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
        if self.dtype.kind != "f":
            return 0 - self
        return Expr(current().negate(self), self.dtype, self.lanes)

    def __invert__(self) -> Expr:
        return self ^ constant(-1, self.dtype)

    def __abs__(self) -> Expr:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self)
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __pow__(self, exponent: Number) -> Expr:
        return self.primitive("power", self, exponent)

    def __rpow__(self, base: Number) -> Expr:
        return self.primitive("power", base, self)

    def __bool__(self) -> NoReturn:
        raise NotImplementedError("Python cannot branch on a value of generated code")

    def primitive(self, name: str, *args: Number) -> Expr:
        """Write a function of `scalar`."""
        primitives = _primitives.get()
        if name not in primitives:
            raise NotImplementedError(name)
        return primitives[name](*args)

    def astype(self, dtype: DType | np.dtype[np.generic] | str) -> Expr:
        """Return the value converted as NumPy converts it."""
        source, dtype = self.dtype, dtypes.as_dtype(dtype)
        if dtype is source:
            return self
        if dtype not in STORED:
            raise NotImplementedError(dtype.label)
        if source is float64 and dtype is float16:
            return _rounded_to_odd(self).astype(float16)
        if (source in dtypes.LOW_PRECISION or dtype in dtypes.LOW_PRECISION) and float32 not in (
            source,
            dtype,
        ):
            return self.astype(float32).astype(dtype)
        if dtype is bool_:
            return self != 0
        if source.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:
            return self.astype(int32).astype(dtype)
        return Expr(current().convert(self, dtype), dtype, self.lanes)

    def view(self, dtype: DType | np.dtype[np.generic] | str) -> Expr:
        """Return the same bits as another dtype of this size."""
        dtype = dtypes.as_dtype(dtype)
        return Expr(current().view(self, dtype), dtype, self.lanes)

    def reinterpreted(self, type_text: str) -> Opaque:
        """Return the same bits as a type that only an intrinsic takes."""
        return Opaque(type_text, assign(f"bitcast {self} to {type_text}"))

    def repeated(self, lanes: int) -> Expr:
        """Return a scalar in each lane of a vector."""
        return as_expr(self, self.dtype, lanes)

    def lane(self, number: int) -> Expr:
        """Return one element of a vector."""
        if self.lanes == 1:
            return self
        return Expr(current().extract(self, number), self.dtype)

    def shuffled(self, picks: Sequence[int], other: Expr | None = None) -> Expr:
        """Return the lanes at `picks`. Those of `other` are numbered after these."""
        if list(picks) == list(range(self.lanes)):
            return self
        second = constant(0, self.dtype, self.lanes) if other is None else other
        return Expr(current().shuffle(self, second, picks), self.dtype, len(picks))


def _rounded_to_odd(x: Expr) -> Expr:
    """Return a float64 as a float32 that rounds to the same float16. The nearest may be a tie."""
    nearest = x.astype(float32)
    towards_zero = nearest.view(int32) - (abs(nearest) > abs(x)).astype(int32)
    return (towards_zero | (nearest != x).astype(int32)).view(float32)


def constant(value: float, dtype: DType, lanes: int = 1) -> Expr:
    """Return a Python number as a value of generated code. An integer wraps around."""
    fitted: float
    if type(value) is int and dtype is int64 and abs(value) < 1 << 63:  # most are offsets
        fitted = value
    elif dtype.kind == "f" and value == 0:
        fitted = value = float(value)
    elif dtype.kind == "f":
        with np.errstate(over="ignore"):
            fitted = value = float(dtype.numpy.type(value))
    elif dtype is bool_:
        fitted = bool(value)
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        fitted = (int(value) + half) % (2 * half) - half
    return Expr(current().literal(fitted, dtype, lanes), dtype, lanes, value)


def as_expr(value: Number, dtype: DType, lanes: int = 1) -> Expr:
    """Return a number or an Expr with this dtype, and repeated if it is a scalar."""
    if not isinstance(value, Expr):
        return constant(value, dtype, lanes)
    if value.dtype is not dtype:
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
        result = Expr(current().insert(result, element, number), result.dtype, lanes)
    return result


def unify(*values: Number) -> list[Expr]:
    """Return numbers and Exprs in the one dtype and width in which NumPy would combine them."""
    kinds: list[DType | type] = []
    lanes = 1
    for value in values:
        if isinstance(value, Expr):
            kinds.append(value.dtype)
            lanes = max(lanes, value.lanes)
        else:
            kinds.append(type(value))
    dtype = _common_dtype(*kinds)
    return [as_expr(value, dtype, lanes) for value in values]


@functools.cache
def _common_dtype(*kinds: DType | type) -> DType:
    """NumPy's rules depend only on the type of a number, and not on its value."""
    samples = [kind.numpy if isinstance(kind, DType) else kind(0) for kind in kinds]
    dtype = dtypes.as_dtype(np.result_type(*samples))
    if dtype not in DTYPES:
        raise NotImplementedError(dtype.label)
    return dtype


_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def _simplified(name: str, index: Number, number: Number) -> Index | None:
    """Return an operation on an index and a known number, if it needs no instruction."""
    if type(number) is not int or not isinstance(index, Expr):
        return None
    if index.dtype is not int64 or index.lanes != 1:
        return None
    if number == _IDENTITIES.get(name):
        return index
    return 0 if (name, number) in (("mul", 0), ("urem", 1)) else None


def _arithmetic(name: str, left: Number, right: Number) -> Expr:
    simple = _simplified(name, left, right)
    if simple is None and name in ("add", "mul"):
        simple = _simplified(name, right, left)
    if simple is not None:
        return cast(Expr, simple)  # or the int 0, which serves wherever an index does
    a, b = unify(left, right)
    if name == "div" and a.dtype.kind != "f":
        a, b = a.astype(float64), b.astype(float64)
    if name in ("udiv", "urem") and (a.lanes > 1 or a.dtype is not int64):
        raise NotImplementedError("division with a remainder")
    if name in ("shl", "ashr") and (b.known is None or not 0 <= b.known < 8 * a.dtype.itemsize):
        raise NotImplementedError("a shift by an unknown amount")
    return Expr(current().arithmetic(name, a, b), a.dtype, a.lanes)


def signed_quotient(a: Number, b: Number) -> Expr:
    """Divide signed integers towards zero. No lane of `b` may be 0 or -1."""
    return _arithmetic("sdiv", a, b)


def intrinsic(name: str, *values: Number) -> Expr:
    """Call an LLVM intrinsic whose operands and result have one type."""
    operands = unify(*values)
    return Expr(current().intrinsic(name, operands), operands[0].dtype, operands[0].lanes)


def fma(a: Number, b: Number, c: Number) -> Expr:
    """Return `a * b + c`, rounded once where the target can. Operators never fuse by themselves."""
    return intrinsic("fmuladd", a, b, c)


@overload
def where(condition: Expr, a: Number, b: Number) -> Expr: ...
@overload
def where(condition: Condition, a: Expr, b: Expr) -> Expr: ...
@overload
def where(condition: Condition, a: Index, b: Index) -> Index: ...
def where(condition: Condition, a: Number, b: Number) -> Number:
    """Return `a` where `condition` holds, and else `b`."""
    if not isinstance(condition, Expr):
        return a if condition else b
    lanes = max(v.lanes for v in (condition, a, b) if isinstance(v, Expr))
    a, b = (as_expr(value, value.dtype, lanes) for value in unify(a, b))
    return Expr(current().select(condition.astype(bool_), a, b), a.dtype, lanes)


def _extreme(a: Number, b: Number, beats: str) -> Number:
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return b if getattr(b, beats)(a) else a
    a, b = unify(a, b)
    if a.known is not None:
        a, b = b, a
    takes_b: Expr = getattr(b, beats)(a)  # one instruction on x86, and it keeps a NaN in `a`
    if a.dtype.kind == "f" and (b.known is None or math.isnan(b.known)):
        takes_b |= b != b
    return where(takes_b, b, a)


@overload
def maximum(a: Expr, b: Number) -> Expr: ...
@overload
def maximum(a: Index, b: Index) -> Index: ...
def maximum(a: Number, b: Number) -> Number:
    """Return the larger value. NaN wins."""
    return _extreme(a, b, "__gt__")


@overload
def minimum(a: Expr, b: Number) -> Expr: ...
@overload
def minimum(a: Index, b: Index) -> Index: ...
def minimum(a: Number, b: Number) -> Number:
    """Return the smaller value. NaN wins."""
    return _extreme(a, b, "__lt__")


@overload
def clamp(value: Expr, low: Number, high: Number) -> Expr: ...
@overload
def clamp(value: Index, low: Index, high: Index) -> Index: ...
def clamp(value: Number, low: Number, high: Number) -> Number:
    """Return `value`, brought between two bounds."""
    return _extreme(_extreme(value, low, "__gt__"), high, "__lt__")


def known(size: object) -> int:
    """Return a size that the code is specialised on, such as a weight's."""
    if not isinstance(size, int):
        raise NotImplementedError("a size is not known as the code is generated")
    return size


def product(lengths: Iterable[Index]) -> Index:
    """Return the number of elements of a shape."""
    return functools.reduce(operator.mul, lengths, 1)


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


def is_position(index: Expr, length: Index) -> Expr:
    """Tell with one comparison whether `0 <= index < length`, for a length that is not negative."""
    bound = as_expr(length, index.dtype, index.lanes)
    return Expr(assign(f"icmp ult {index}, {bound.name}"), bool_, index.lanes)


def any_lane(mask: Expr) -> Expr:
    """Tell whether some lane of a vector of bools is true."""
    return Expr(call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", mask), bool_)


def lane_bits(mask: Expr) -> Expr:
    """Return an integer whose bits, from the lowest on, are the lanes of a vector of bools."""
    bits = mask.reinterpreted(f"i{mask.lanes}")
    return Expr(bits.name if mask.lanes == 64 else assign(f"zext {bits} to i64"), int64)


def lowest_bit(bits: Expr) -> Expr:
    """Return the number of the lowest bit that is set in an int64, or 64 for none."""
    return Expr(call(f"llvm.cttz.{bits.suffix}", bits.type, bits, "i1 false"), int64, bits.lanes)


def bit_length(bits: Expr) -> Expr:
    """Return the number of bits of an int64, taken as unsigned, up to the highest that is set."""
    return 64 - Expr(call("llvm.ctlz.i64", "i64", bits, "i1 false"), int64)


def shifted_down(bits: Expr, count: Index) -> Expr:
    """Return an int64, taken as unsigned, without its lowest `count` bits. That is below 64."""
    return Expr(assign(f"lshr {bits}, {as_expr(count, int64, bits.lanes).name}"), int64, bits.lanes)


def across(value: Expr, combine: Callable[[Expr, Expr], Expr], lanes: int = 1) -> Expr:
    """Return the lanes of a vector reduced to a scalar, or to a shorter vector."""
    while value.lanes > max(lanes, 2):
        half = value.lanes // 2
        value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
    return combine(value.lane(0), value.lane(1)) if value.lanes > lanes else value
