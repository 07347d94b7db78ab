"""Circular and hyperbolic functions."""

from __future__ import annotations

import math

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import FLOATS, REALS, float32, float64, int32, int64
from piragua._src.dispatch import Tensor
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.exponential import analytic

__all__ = ["atan2", "stanh", "tanh"]


@elementwise(accepts=FLOATS | {int32, int64}, integers_as=float64, ufunc="arctan2")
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


@analytic
def tanh(x: Scalar) -> Scalar:
    """Return the hyperbolic tangent of `x`."""
    return scalar.tanh(x)


@tanh.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1 - out * out)


@elementwise(accepts=REALS, integers_as=float32)
def stanh(x: Scalar, scale_a: float = 0.67, scale_b: float = 1.7159) -> Scalar:
    """Return `scale_b * tanh(scale_a * x)`."""
    return scale_b * scalar.tanh(scale_a * x)


@stanh.vjp("x")
def _(grad: Tensor, x: Tensor, scale_a: float, scale_b: float) -> Tensor:
    inner = tanh(scale_a * x)
    return grad * (scale_a * scale_b) * (1 - inner * inner)
