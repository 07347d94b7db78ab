"""Logical and bitwise ops."""

from __future__ import annotations

from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import BOOL, INTEGERS
from piragua._src.ops.elementwise import elementwise

__all__ = ["bitwise_and", "bitwise_not", "bitwise_or"]

_bitwise = elementwise(accepts=INTEGERS | BOOL)


@_bitwise
def bitwise_and(x: Scalar, y: Scalar) -> Scalar:
    """Return the bits that are set in both."""
    return x & y


@_bitwise
def bitwise_or(x: Scalar, y: Scalar) -> Scalar:
    """Return the bits that are set in either."""
    return x | y


@_bitwise
def bitwise_not(x: Scalar) -> Scalar:
    """Return `x` with every bit flipped."""
    return ~x
