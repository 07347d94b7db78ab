"""Powers, exponentials and logarithms."""

from __future__ import annotations

import functools
import math
from typing import Any

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import NUMBERS, REALS, float32, float64
from piragua._src.dispatch import Amp, Tag, Tensor
from piragua._src.dispatch.fusing import fused
from piragua._src.ops import work
from piragua._src.ops.arithmetic import square
from piragua._src.ops.basic import as_type
from piragua._src.ops.comparison import isinf, where
from piragua._src.ops.elementwise import Elementwise, elementwise

__all__ = [
    "exp",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "pow",
    "rsqrt",
    "sigmoid",
    "sqrt",
]

analytic = elementwise(accepts=NUMBERS, integers_as=float32)
real_valued = elementwise(accepts=REALS, integers_as=float32)


@fused(least=work.MIN_STREAMED)
def _cube(x: Tensor) -> Tensor:
    return square(x) * x


class _Power(Elementwise):
    """Squares and cubes are most powers, and products are far cheaper than the general case."""

    reads_numbers = True

    def _call(self, *args: Any, **kwargs: Any) -> Tensor:
        """Run the op, or its products."""
        match args:
            case (Tensor() as x, int(2 | 3) | float(2 | 3) as y) if not kwargs and (
                x.dtype in (float32, float64)
            ):
                return square(x) if y == 2 else _cube(x)
        return super()._call(*args, **kwargs)


@functools.partial(_Power, accepts=NUMBERS, amp=Amp.FLOAT32, amp_names=["elementwise_pow"])
def pow(x: Scalar, y: Scalar) -> Scalar:
    """Return `x` to the power of `y`. A negative power of an integer is rounded towards zero."""
    if x.dtype.kind != "i":
        return scalar.power(x, y)
    whole = scalar.power(x, scalar.where(y < 0, y & 1, y))
    return scalar.where((y < 0) & (abs(x) != 1), 0, whole)


@pow.vjp("x")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return grad * y * pow(where((y == 0) & (x == 0), 1, x), y - 1)  # x ** 0 is flat at 0 too


@pow.vjp("y")
def _(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return grad * out * log(where((x == 0) & (y >= 0), 1, x))


@analytic(ufunc="sqrt")
def sqrt(x: Scalar) -> Scalar:
    """Return the square root of `x`."""
    return scalar.sqrt(x)


@sqrt.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return 0.5 * grad / out


@analytic(amp=Amp.FLOAT32, ufunc="exp")
def exp(x: Scalar) -> Scalar:
    """Return e to the power of `x`."""
    return scalar.exp(x)


@exp.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out


@analytic(amp=Amp.FLOAT32, ufunc="log")
def log(x: Scalar) -> Scalar:
    """Return the natural logarithm of `x`."""
    return scalar.log(x)


@log.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / x


@real_valued(amp=Amp.FLOAT32)
def rsqrt(x: Scalar) -> Scalar:
    """Return `1 / sqrt(x)`."""
    return 1 / scalar.sqrt(x)


@rsqrt.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return -0.5 * grad * out * out * out


@analytic(amp=Amp.FLOAT32, ufunc="expm1")
def expm1(x: Scalar) -> Scalar:
    """Return `exp(x) - 1`, without losing digits near zero."""
    return scalar.expm1(x)


@expm1.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * exp(x)


@analytic(ufunc="log1p")
def log1p(x: Scalar) -> Scalar:
    """Return `log(1 + x)`, without losing digits near zero."""
    return scalar.log1p(x)


@log1p.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (1 + x)


@analytic(amp=Amp.FLOAT32, ufunc="log2")
def log2(x: Scalar) -> Scalar:
    """Return the logarithm of `x` to base 2."""
    return scalar.log2(x)


@log2.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x * math.log(2))


@analytic(amp=Amp.FLOAT32, ufunc="log10")
def log10(x: Scalar) -> Scalar:
    """Return the logarithm of `x` to base 10."""
    return scalar.log10(x)


@log10.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad / (x * math.log(10))


@analytic
def sigmoid(x: Scalar) -> Scalar:
    """Return `1 / (1 + exp(-x))`."""
    return 1 / (1 + scalar.exp(-x))


@sigmoid.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out * (1 - out)


@real_valued
def logit(x: Scalar, eps: float | None = None) -> Scalar:
    """Return `log(x / (1 - x))`. With `eps`, `x` is first held between `eps` and `1 - eps`."""
    rest = 1 - x
    if eps is not None and not scalar.equals(eps, 0):
        # Each side has its own floor, since `1 - eps` may round to 1.
        x, rest = (scalar.minimum(scalar.maximum(part, eps), 1 - eps) for part in (x, rest))
    return scalar.log(x / rest)


@logit.vjp("x")
def _(grad: Tensor, x: Tensor, eps: float | None) -> Tensor:
    outside = (x < (eps or 0)) | (x > 1 - (eps or 0))
    if not eps:
        return where(outside, math.nan, grad / (x * (1 - x)))
    return where(outside, 0, grad / where(outside, 1, x * (1 - x)))


@elementwise(accepts=REALS, integers_as=float32, heeds_0d=True, tags=Tag.OWN_GRADIENT)
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    """Return `log(exp(x) + exp(y))`, without overflow."""
    gap = scalar.where(x == y, 0, abs(x - y))  # equal infinities have no difference
    return scalar.maximum(x, y) + scalar.log1p(scalar.exp(-gap))


@logaddexp.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    lead = where((x == y) & isinf(x), 0, x - y)
    return grad * sigmoid(lead), grad * sigmoid(-lead)


@analytic
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """Return `sqrt(x * x + y * y)`, without overflow."""
    return scalar.sqrt(x * x + y * y) if x.dtype.kind == "c" else scalar.hypot(x, y)


@hypot.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    return grad * _cosine(x, y, out), grad * _cosine(y, x, out)


def _cosine(side: Tensor, other: Tensor, length: Tensor) -> Tensor:
    """Return `side / length`, or its limit where just one of the two sides is infinite."""
    ratio = side / where(length == 0, 1, length)
    if side.dtype.kind == "c":
        return ratio
    limit = as_type(side == math.inf, side.dtype) - as_type(side == -math.inf, side.dtype)
    return where(isinf(side) != isinf(other), limit, ratio)
