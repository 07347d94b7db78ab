"""Circular and hyperbolic functions."""

from __future__ import annotations

import math

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import FLOATS, float64, int32, int64
from piragua._src.dispatch import Amp, Tensor
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.exponential import analytic, hypot, sqrt

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "sin",
    "sinc",
    "sinh",
    "stanh",
    "tan",
    "tanh",
]


@analytic(ufunc="sin")
def sin(x: Scalar) -> Scalar:
    """Return the sine of `x`."""
    return scalar.sin(x)


@sin.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cos(x)


@analytic(ufunc="cos")
def cos(x: Scalar) -> Scalar:
    """Return the cosine of `x`."""
    return scalar.cos(x)


@cos.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return -grad * sin(x)


@analytic(amp=Amp.FLOAT32, ufunc="tan")
def tan(x: Scalar) -> Scalar:
    """Return the tangent of `x`."""
    return scalar.tan(x)


@tan.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1 + out * out)


@analytic(amp=Amp.FLOAT32, ufunc="arcsin")
def asin(x: Scalar) -> Scalar:
    """Return the angle whose sine is `x`."""
    return scalar.asin(x)


@asin.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / sqrt((1 - x) * (1 + x))


@analytic(amp=Amp.FLOAT32, ufunc="arccos")
def acos(x: Scalar) -> Scalar:
    """Return the angle whose cosine is `x`."""
    return scalar.acos(x)


@acos.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return -grad / sqrt((1 - x) * (1 + x))


@analytic(ufunc="arctan")
def atan(x: Scalar) -> Scalar:
    """Return the angle whose tangent is `x`."""
    return scalar.atan(x)


@atan.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (1 + x * x)


@elementwise(accepts=FLOATS | {int32, int64}, integers_as=float64, ufunc="arctan2", heeds_0d=True)
def atan2(x: Scalar, y: Scalar) -> Scalar:
    """Return the angle, in radians, of the point with ordinate `x` and abscissa `y`."""
    rise, run = abs(x), abs(y)
    slope = scalar.where(rise == run, scalar.sign(rise), rise / run)  # 0/0 and inf/inf have angles
    angle = scalar.atan(slope)
    return scalar.copysign(scalar.where(scalar.signbit(y), math.pi - angle, angle), x)


@atan2.vjp("x")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return grad * y / (x * x + y * y)  # NaN at the origin, as in Paddle


@atan2.vjp("y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -grad * x / (x * x + y * y)


@analytic(amp=Amp.FLOAT32, ufunc="sinh")
def sinh(x: Scalar) -> Scalar:
    """Return the hyperbolic sine of `x`."""
    return scalar.sinh(x)


@sinh.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * cosh(x)


@analytic(amp=Amp.FLOAT32, ufunc="cosh")
def cosh(x: Scalar) -> Scalar:
    """Return the hyperbolic cosine of `x`."""
    return scalar.cosh(x)


@cosh.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * sinh(x)


@analytic(ufunc="tanh")
def tanh(x: Scalar) -> Scalar:
    """Return the hyperbolic tangent of `x`."""
    return scalar.tanh(x)


@tanh.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1 - out * out)


@analytic(ufunc="arcsinh")
def asinh(x: Scalar) -> Scalar:
    """Return the inverse hyperbolic sine of `x`."""
    return scalar.asinh(x)


@asinh.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (sqrt(1 + x * x) if x.dtype.kind == "c" else hypot(x, 1))


@analytic(ufunc="arccosh")
def acosh(x: Scalar) -> Scalar:
    """Return the inverse hyperbolic cosine of `x`."""
    return scalar.acosh(x)


@acosh.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (sqrt(x - 1) * sqrt(x + 1))


@analytic(amp=Amp.FLOAT32, ufunc="arctanh")
def atanh(x: Scalar) -> Scalar:
    """Return the inverse hyperbolic tangent of `x`."""
    return scalar.atanh(x)


@atanh.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / ((1 - x) * (1 + x))


@analytic
def stanh(x: Scalar, scale_a: float = 0.67, scale_b: float = 1.7159) -> Scalar:
    """Return `scale_b * tanh(scale_a * x)`."""
    return scale_b * scalar.tanh(scale_a * x)


@stanh.vjp("x")
def _(grad: Tensor, x: Tensor, scale_a: float, scale_b: float) -> Tensor:
    inner = tanh(scale_a * x)
    return grad * (scale_a * scale_b) * (1 - inner * inner)


@analytic
def sinc(x: Scalar) -> Scalar:
    """Return `sin(pi * x) / (pi * x)`, which is 1 at zero."""
    angle = math.pi * x
    return scalar.where(x == 0, 1, scalar.sin(angle) / angle)


@sinc.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # Near zero the two terms of the derivative cancel, so it comes from its series.
    angle = math.pi * x
    is_small = abs(angle) < 0.1
    square = where(is_small, angle * angle, 0)
    series = math.pi * angle * (-1 / 3 + square * (1 / 30 + square * (square / 45360 - 1 / 840)))
    return grad * where(is_small, series, (cos(angle) - out) / where(is_small, 1, x))
