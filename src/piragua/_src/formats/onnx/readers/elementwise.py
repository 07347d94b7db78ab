"""Elementwise ops and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.formats.kinds import Hint
from piragua._src.formats.onnx.operands import (
    Learned,
    Setting,
    choice,
    constant_in,
    scalar,
    tracked,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import dtype_of
from piragua._src.ops import arithmetic, comparison, exponential, logic, rounding, views
from piragua._src.ops.basic import as_type
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.complex import abs as absolute
from piragua._src.ops.nn import activation

reads = ONNX.reads
_FLOAT8_LIMITS = {dtypes.float8_e4m3fn: 448.0, dtypes.float8_e5m2: 57344.0}


def _reads_binary(name: str, function: Callable[..., Tensor]) -> None:
    @reads(name)
    def _(x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)


def _reads_unary(name: str, function: Callable[..., Tensor]) -> None:
    @reads(name)
    def _(x: Tensor) -> Tensor:
        return function(x)


def _reads_variadic(name: str, function: Callable[..., Tensor]) -> None:
    @reads(name)
    def _(inputs: list[Tensor]) -> Tensor:
        return functools.reduce(function, inputs)


_reads_binary("And", logic.logical_and)
_reads_binary("Or", logic.logical_or)
_reads_binary("Xor", logic.logical_xor)
_reads_binary("BitwiseAnd", logic.bitwise_and)
_reads_binary("BitwiseOr", logic.bitwise_or)
_reads_binary("BitwiseXor", logic.bitwise_xor)
_reads_unary("Not", logic.logical_not)
_reads_unary("BitwiseNot", logic.bitwise_not)
_reads_unary("Round", rounding.round)
_reads_unary("Expm1", exponential.expm1)
_reads_unary("Log1p", exponential.log1p)
_reads_unary("Softplus", activation.softplus)
_reads_variadic("Sum", arithmetic.add)
_reads_variadic("Max", maximum)
_reads_variadic("Min", minimum)


@reads("Mean")
def _(inputs: list[Tensor]) -> Tensor:
    return functools.reduce(arithmetic.add, inputs) / len(inputs)


def _are_lengths(x: Tensor) -> bool:
    """Tell whether a tensor holds sizes that are sure not to be negative."""
    elements = tracked(x)
    return x.dtype.kind == "u" or (
        elements is not None and all(map(sizes.is_non_negative, elements.flat))
    )


@reads("Div")
def _(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return x / y
    if _are_lengths(x) and _are_lengths(y):
        return x // y
    return rounding.trunc_divide(x, y)


@reads("Mod")
def _(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    if not fmod or (_are_lengths(x) and _are_lengths(y)):
        return rounding.remainder(x, y)
    if x.dtype.kind != "f":
        return x - rounding.trunc_divide(x, y) * y
    return rounding.copysign(rounding.remainder(absolute(x), absolute(y)), x)


@reads("Pow")
def _(x: Tensor, y: Setting) -> Tensor:
    exponent = constant_in(y)
    if x.dtype.kind == "f" and exponent is not None and exponent.size == 1 and y.ndim <= x.ndim:
        return x * x if exponent.item() == 2 else exponential.pow(x, float(exponent.item()))
    if x.dtype is y.dtype:
        return exponential.pow(x, y)
    common = dtypes.float64 if "f" in (x.dtype.kind, y.dtype.kind) else dtypes.int64
    return as_type(exponential.pow(as_type(x, common), as_type(y, common)), x.dtype)


@reads("BitShift")
def _(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    choice("direction", direction, ["LEFT", "RIGHT"])
    shift = logic.bitwise_left_shift if direction == "LEFT" else logic.bitwise_right_shift
    if x.dtype is dtypes.uint64:
        signed = (views.view_dtype(operand, dtypes.int64) for operand in (x, y))
        return views.view_dtype(shift(*signed, False), x.dtype)
    shifted = shift(x, y)
    if x.dtype.kind == "u" or direction == "LEFT":
        return shifted
    is_past = (y < 0) | (y >= 8 * x.dtype.itemsize)
    return where(is_past, -as_type(x < 0, x.dtype), shifted)


@reads("IsInf")
def _(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    x = as_type(x, dtypes.float32) if x.dtype in _FLOAT8_LIMITS else x
    if detect_negative and detect_positive:
        return comparison.isinf(x)
    return x == (-math.inf if detect_negative else math.inf if detect_positive else math.nan)


@reads("Clip")
def _(x: Tensor, min: Setting, max: Setting) -> Tensor:
    low, high = (None if bound is None else scalar(bound) for bound in (min, max))
    if isinstance(low, float) and isinstance(high, float) and low <= high:
        return comparison.clip(x, low, high)
    for bound, limited in ((low, maximum), (high, minimum)):
        if bound is not None:
            x = limited(x, bound)
    return x


@reads("PRelu")
def _(x: Tensor, slope: Learned) -> Tensor:
    return where(x < 0, x * slope, x)


@reads("Selu")
def _(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return activation.elu(x, alpha) * gamma


@reads("ThresholdedRelu")
def _(x: Tensor, *, alpha: float) -> Tensor:
    return activation.thresholded_relu(x, alpha)


@reads("Gelu")
def _(x: Tensor, *, approximate: str) -> Tensor:
    choice("approximate", approximate, ["none", "tanh"])
    return activation.gelu(x, approximate == "tanh")


def saturated(x: Tensor, dtype: dtypes.DType, saturate: int) -> Tensor:
    """Return `x` in a dtype. With `saturate`, what float8 cannot hold becomes its largest."""
    if dtype in _FLOAT8_LIMITS and saturate and x.dtype is not dtype:
        wide = as_type(x, dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32)
        limit = _FLOAT8_LIMITS[dtype]
        x = where(wide > limit, limit, where(wide < -limit, -limit, wide))
    return as_type(x, dtype)


# `round_mode` is for a type that we lack.
@reads("Cast")
def _(x: Tensor, *, to: int, saturate: int = 1, round_mode: Hint[str] = "up") -> Tensor:
    return saturated(x, dtype_of(to), saturate)


@reads("CastLike")
def _(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: Hint[str] = "up") -> Tensor:
    return saturated(x, like.dtype, saturate)


@reads("BitCast")
def _(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype.label} and {dtype.label} differ in width")
    if dtype is dtypes.bool_:
        return views.view_dtype(x, dtypes.uint8) != 0
    return views.view_dtype(x, dtype)
