"""Arithmetic."""

from __future__ import annotations

from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import BOOL, NUMBERS, float32
from piragua._src.dispatch import Tensor
from piragua._src.ops.elementwise import elementwise

__all__ = ["add", "divide", "multiply", "neg", "subtract"]


@elementwise(accepts=NUMBERS | BOOL, ufunc="add", on_sizes=True)
def add(x: Scalar, y: Scalar) -> Scalar:
    """Return `x + y`."""
    return x + y


@add.vjp("x", "y")
def _(grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, grad


@elementwise(accepts=NUMBERS, ufunc="subtract", on_sizes=True)
def subtract(x: Scalar, y: Scalar) -> Scalar:
    """Return `x - y`."""
    return x - y


@subtract.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@subtract.vjp("y")
def _(grad: Tensor) -> Tensor:
    return -grad


@elementwise(accepts=NUMBERS | BOOL, ufunc="multiply", on_sizes=True)
def multiply(x: Scalar, y: Scalar) -> Scalar:
    """Return `x * y`."""
    return x * y


@multiply.vjp("x")
def _(grad: Tensor, y: Tensor) -> Tensor:
    return grad * y


@multiply.vjp("y")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x


@elementwise(accepts=NUMBERS | BOOL, integers_as=float32, ufunc="divide")
def divide(x: Scalar, y: Scalar) -> Scalar:
    """Return `x / y`."""
    return x / y


@divide.vjp("x")
def _(grad: Tensor, y: Tensor) -> Tensor:
    return grad / y


@divide.vjp("y")
def _(grad: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return -grad * out / y


@elementwise(accepts=NUMBERS, on_sizes=True)
def neg(x: Scalar) -> Scalar:
    """Return `-x`."""
    return -x


@neg.vjp("x")
def _(grad: Tensor) -> Tensor:
    return -grad
