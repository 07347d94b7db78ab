"""The division of integers as generated code can do it: a check, and then a total function."""

from __future__ import annotations

import numpy as np

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import unless
from piragua._src.codegen.language import Expr
from piragua._src.codegen.scalar import Scalar
from piragua._src.compiler.constants import is_constant, tensor_of
from piragua._src.core.dtypes import int8, int16, int32, int64, uint8
from piragua._src.dispatch import Tensor
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.ops.checks import provided
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.rounding import (
    DIVIDED_BY_ZERO,
    floor_divide,
    remainder,
    trunc_divide,
    truncated_quotient,
)

_INTEGERS = {uint8, int8, int16, int32, int64}
_PARTS: dict[Definition, str] = {floor_divide: "floor", remainder: "rest", trunc_divide: "trunc"}


def _narrow_quotient(x: Scalar, y: Scalar) -> Scalar:
    return (x.astype(np.float64) / y.astype(np.float64)).astype(np.int32)


def _wide_quotient(x: Expr, y: Expr) -> Expr:
    """A CPU divides int64 one lane at a time, but most such numbers fit in an int32."""
    if language.current().target.is_gpu:
        return language.signed_quotient(x, y)
    a, b = x.astype(int32), y.astype(int32)
    usual = _narrow_quotient(a, b).astype(int64)
    return unless((a != x) | (b != y), usual, lambda: language.signed_quotient(x, y))


def _truncated(x: Scalar, y: Scalar) -> Scalar:
    """Return the quotient towards zero. The processor would trap at 0, and could at -1."""
    is_negation = (y < 0) & (y + 1 == 0)
    y = scalar.where((y == 0) | is_negation, 1, y)
    if x.dtype.itemsize < 8:  # this is exact, and a vector instruction
        quotient = _narrow_quotient(x, y).astype(x.dtype)
    elif isinstance(x, Expr) or isinstance(y, Expr):
        quotient = _wide_quotient(*language.unify(x, y))
    else:
        quotient = truncated_quotient(x, y)
    return scalar.where(is_negation, -x, quotient)


@elementwise(name="piragua.divide_integers", accepts=_INTEGERS)
def divide_integers(x: Scalar, y: Scalar, part: str) -> Scalar:
    """Return the "floor" or "trunc" of `x / y`, or the "rest" of the first. Any `y` is safe."""
    quotient = _truncated(x, y)
    if part == "trunc":
        return quotient
    rest = x - quotient * y
    is_above = (rest != 0) & ((rest < 0) != (y < 0))
    if part == "rest":
        return scalar.where(is_above, rest + y, rest)
    return scalar.where(is_above, quotient - 1, quotient)


def _checked(y: Tensor) -> Tensor:
    return provided(y, y != 0, DIVIDED_BY_ZERO)


@pattern(*_PARTS)
def check_divisor(op: Operation, build: Builder) -> Value | None:
    """A functor cannot raise an error, so an operation of its own refuses a divisor of 0."""
    x, y = op.operands
    if x.meta.dtype not in _INTEGERS or y.meta.dtype is not x.meta.dtype:
        return None
    if not (is_constant(y) and tensor_of(y)._array.all()):
        y = build(_checked, y)
    return build(divide_integers, x, y, _PARTS[op.definition])
