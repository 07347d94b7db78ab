"""Powers, exponentials and logarithms."""

from __future__ import annotations

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import NUMBERS, float32
from piragua._src.dispatch import Tensor
from piragua._src.ops.elementwise import elementwise

__all__ = ["exp", "log", "sqrt"]

analytic = elementwise(accepts=NUMBERS, integers_as=float32)


@analytic
def sqrt(x: Scalar) -> Scalar:
    """Return the square root of `x`."""
    return scalar.sqrt(x)


@sqrt.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return 0.5 * grad / out


@analytic
def exp(x: Scalar) -> Scalar:
    """Return e to the power of `x`."""
    return scalar.exp(x)


@exp.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out


@analytic
def log(x: Scalar) -> Scalar:
    """Return the natural logarithm of `x`."""
    return scalar.log(x)


@log.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / x
