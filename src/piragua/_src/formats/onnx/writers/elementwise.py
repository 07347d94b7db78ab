"""Arithmetic, logic and activations. One with no rule is written as its functor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import OpDef, Tensor
from piragua._src.formats.forms import Function
from piragua._src.formats.onnx.element_types import ELEMENT_TYPES
from piragua._src.formats.onnx.nodes import array_of, constant, node, opset, plain, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.writers.functors import spelled_out
from piragua._src.formats.table import WRITERS
from piragua._src.ops import (
    arithmetic,
    basic,
    comparison,
    complex,
    exponential,
    logic,
    rounding,
    special,
)
from piragua._src.ops.basic import as_type, filled_like, full
from piragua._src.ops.comparison import clip_between, where
from piragua._src.ops.nn import activation

writes = ONNX.writes


def _unless(op: OpDef[Any]) -> Callable[[Function], Function]:
    """Declare a rule that goes before the plain row of `op`, and gives None to leave it to that."""
    row = ONNX.writers[op]

    def declare(rule: Function) -> Function:
        def either(*args: Any) -> Any:
            answer = rule(*args)
            return row(*args) if answer is None else answer

        writes(op)(either)
        return rule

    return declare


def _is_neutral(y: Tensor, number: int, x: Tensor) -> bool:
    data = array_of(y)
    return data is not None and x.meta == wanted() and bool(np.all(data == number))


@_unless(arithmetic.add)
def _(x: Tensor, y: Tensor) -> Tensor | None:
    return x if _is_neutral(y, 0, x) else None


@_unless(arithmetic.multiply)
def _(x: Tensor, y: Tensor) -> Tensor | None:
    return x if _is_neutral(y, 1, x) else None


@_unless(arithmetic.neg)
def _(x: Tensor) -> Tensor | None:
    return x if x.dtype.kind == "b" else None


@_unless(rounding.floor)
@_unless(rounding.ceil)
def _(x: Tensor) -> Tensor | None:
    return None if x.dtype.kind == "f" else x


@_unless(comparison.isnan)
def _(x: Tensor) -> Tensor | None:
    return None if x.dtype.kind == "f" else full(x.meta.shape, False, dtypes.bool_)


@_unless(activation.relu)
def _(x: Tensor) -> Tensor | None:
    return None if x.dtype.kind == "f" else comparison.maximum(x, 0)


@_unless(activation.mish)
def _(x: Tensor) -> Tensor | None:
    return (
        None if opset() >= 18 and x.dtype is not dtypes.float64 else spelled_out(activation.mish, x)
    )


@writes(basic.cast)
def _(x: Tensor, dtype: dtypes.DType) -> Tensor:
    since = 19 if {x.dtype, dtype} & {dtypes.float8_e4m3fn, dtypes.float8_e5m2} else 0
    return x if x.dtype is dtype else node("Cast", x, to=ELEMENT_TYPES[dtype], since=since)


writes(arithmetic.divide)(plain("Div"))
writes(comparison.maximum)(plain("Max"))
writes(comparison.minimum)(plain("Min"))


@writes(exponential.pow)
def _(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return node("Pow", x, y)
    x, y = as_type(x, dtypes.int64), as_type(y, dtypes.int64)
    whole = node("Pow", x, where(y < 0, y % 2, y), out=wanted().with_dtype(x.dtype))
    return as_type(where((y < 0) & (abs(x) != 1), 0, whole), wanted().dtype)


@writes(comparison.not_equal)
def _(x: Tensor, y: Tensor) -> Tensor:
    return ~(x == y)


@writes(comparison.isinf)
def _(x: Tensor) -> Tensor:
    return node("IsInf", x) if x.dtype.kind == "f" else full(x.meta.shape, False, dtypes.bool_)


@writes(clip_between, activation.hardtanh)
def _(x: Tensor, low: Any, high: Any) -> Tensor:
    """A runtime takes a missing bound for the largest finite number."""
    if x.dtype.kind == "f":
        low, high = -math.inf if low is None else low, math.inf if high is None else high
    return node("Clip", x, *(None if n is None else full((), n, x.dtype) for n in (low, high)))


@writes(activation.relu6)
def _(x: Tensor) -> Tensor:
    return clip_between(x, 0, 6)


@writes(activation.silu)
def _(x: Tensor) -> Tensor:
    return x * exponential.sigmoid(x)  # the form that runtimes fuse


@writes(activation.selu)
def _(x: Tensor, scale: float, alpha: float) -> Tensor:
    return node("Selu", x, gamma=float(scale), alpha=float(alpha))


@writes(activation.softplus)
def _(x: Tensor, beta: float, threshold: float) -> Tensor:
    if beta == 1 and threshold >= 15 and x.dtype is not dtypes.float64:  # from there on it is x
        return node("Softplus", x)
    return spelled_out(activation.softplus, x, beta, threshold)


@writes(activation.gelu)
def _(x: Tensor, approximate: Any) -> Tensor:
    is_estimate = approximate not in (False, None, "none")
    if opset() >= 20:
        return node("Gelu", x, approximate="tanh" if is_estimate else "none")
    if is_estimate:
        return spelled_out(activation.gelu, x, approximate)
    return x * (special.erf(x / math.sqrt(2)) + 1) * 0.5  # the form that runtimes fuse


@writes(rounding.round)
def _(x: Tensor, decimals: int) -> Tensor:
    if x.dtype.kind != "f":
        return WRITERS[rounding.round](x, decimals)
    return spelled_out(rounding.round, x, decimals) if decimals else node("Round", x)


@writes(rounding.remainder)
def _(x: Tensor, y: Tensor) -> Tensor:
    return spelled_out(rounding.remainder, x, y) if x.dtype.kind == "f" else node("Mod", x, y)


@writes(rounding.floor_divide)
def _(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return spelled_out(rounding.floor_divide, x, y)
    return node("Div", x - x % y, y)


@writes(rounding.trunc_divide)
def _(x: Tensor, y: Tensor) -> Tensor:
    return rounding.trunc(x / y) if x.dtype.kind == "f" else node("Div", x, y)


@writes(complex.real)
def _(x: Tensor) -> Tensor:
    return x


@writes(complex.imag)
def _(x: Tensor) -> Tensor:
    return filled_like(x, 0)


def _logical(kind: str, *operands: Tensor) -> Tensor:
    return node(kind if operands[0].dtype.kind == "b" else f"Bitwise{kind}", *operands)


writes(logic.bitwise_and)(functools.partial(_logical, "And"))
writes(logic.bitwise_or)(functools.partial(_logical, "Or"))
writes(logic.bitwise_xor)(functools.partial(_logical, "Xor"))
writes(logic.bitwise_not)(functools.partial(_logical, "Not"))


def _shifted(x: Tensor, y: Tensor, direction: str) -> Tensor:
    """Return the bits of `x`, widened to 64, moved by `y`. ONNX shifts only unsigned numbers."""
    operands = (as_type(as_type(each, dtypes.int64), dtypes.uint64) for each in (x, y))
    moved = node("BitShift", *operands, out=wanted().with_dtype(dtypes.uint64), direction=direction)
    return as_type(as_type(moved, dtypes.int64), wanted().dtype)


def _is_within(y: Tensor) -> Tensor:
    return (y >= 0) & (y < 8 * y.dtype.itemsize)


@writes(logic.bitwise_left_shift)
def _(x: Tensor, y: Tensor, is_arithmetic: bool) -> Tensor:
    return where(_is_within(y), _shifted(x, where(_is_within(y), y, 0), "LEFT"), 0)


@writes(logic.bitwise_right_shift)
def _(x: Tensor, y: Tensor, is_arithmetic: bool) -> Tensor:
    width = 8 * x.dtype.itemsize
    distance = where(_is_within(y), y, width - 1)
    if x.dtype.kind == "i" and is_arithmetic:
        moved = _shifted(where(x < 0, -1 - x, x), distance, "RIGHT")
        return where(x < 0, -1 - moved, moved)
    bits = as_type(x, dtypes.int64) % constant(1 << width) if width < 64 else x
    return where(_is_within(y), _shifted(bits, distance, "RIGHT"), 0)
