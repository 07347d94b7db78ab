"""Error, gamma and Bessel functions."""

from __future__ import annotations

import math

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core import gpu
from piragua._src.dispatch import Amp, Tag, Tensor, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.ops import work
from piragua._src.ops.arithmetic import add_n, subtract
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import sign
from piragua._src.ops.exponential import exp, log, real_valued

__all__ = [
    "digamma",
    "erf",
    "erfinv",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "multigammaln",
    "polygamma",
]

_FAR_BESSEL = 600.0  # from here six terms of the series are exact; float64 overflows at 713


@real_valued(payoff=work.MANY_PASSES)
def erf(x: Scalar) -> Scalar:
    """Return the error function of `x`."""
    return scalar.erf(x)


@erf.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (2 / math.sqrt(math.pi)) * exp(-x * x)


@real_valued(amp=Amp.FLOAT32)
def erfinv(x: Scalar) -> Scalar:
    """Return the number whose error function is `x`."""
    return scalar.special("erfinv")(x)


@erfinv.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (math.sqrt(math.pi) / 2) * exp(out * out)


@real_valued
def lgamma(x: Scalar) -> Scalar:
    """Return the logarithm of the magnitude of the gamma function of `x`."""
    return scalar.where(scalar.isinf(x), math.inf, scalar.special("gammaln")(x))


@lgamma.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * digamma(x)


gammaln = lgamma


@real_valued
def digamma(x: Scalar) -> Scalar:
    """Return the derivative of `lgamma` at `x`."""
    return scalar.special("digamma")(x)


@digamma.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * polygamma(x, 1)


@real_valued(tags=Tag.HOST_KERNEL)
def polygamma(x: Scalar, n: int) -> Scalar:
    """Return the derivative of order `n` of `digamma` at `x`."""
    return scalar.special("polygamma")(n, x)


@polygamma.vjp("x")
def _(grad: Tensor, x: Tensor, n: int) -> Tensor:
    return grad * polygamma(x, n + 1)


@polygamma.check
def _(n: int) -> None:
    if n < 0:
        raise ValueError(f"n is {n}, but must not be negative")


@public
def multigammaln(x: Tensor, p: int) -> Tensor:
    """Return the logarithm of the gamma function of `x` in `p` dimensions."""
    p = as_int(p)
    if p < 1:
        raise ValueError(f"multigammaln: p is {p}, but must be at least 1")
    constant = p * (p - 1) / 4 * math.log(math.pi)
    return add_n([lgamma(subtract(x, step / 2)) for step in range(p)]) + constant


def _incomplete_gamma(name: str, x: Scalar, y: Scalar) -> Scalar:
    if scalar.array_only(x < 0).any() or (y < 0).any():
        raise ValueError(f"{name}: x and y must not be negative")
    return scalar.special(name)(x, y)


@real_valued(may_raise=True)
def gammainc(x: Scalar, y: Scalar) -> Scalar:
    """Return the share of the gamma function's integral at `x` that lies below `y`."""
    return _incomplete_gamma("gammainc", x, y)


@gammainc.vjp("y")
def _gamma_density(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    logarithm = log(where((x == 1) & (y == 0), 1, y))
    return grad * exp((x - 1) * logarithm - y - lgamma(x))


@real_valued(may_raise=True)
def gammaincc(x: Scalar, y: Scalar) -> Scalar:
    """Return the share of the gamma function's integral at `x` that lies above `y`."""
    return _incomplete_gamma("gammaincc", x, y)


@gammaincc.vjp("y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _gamma_density(-grad, x, y)


@gammainc.vjp("x")
@gammaincc.vjp("x")
def _(grad: Tensor) -> Tensor:
    raise NotImplementedError("the incomplete gamma functions have a gradient for y, but not for x")


@real_valued
def i0(x: Scalar) -> Scalar:
    """Return the modified Bessel function of the first kind and order 0."""
    return scalar.where(scalar.isinf(x), math.inf, scalar.special("i0")(x))


@i0.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * i1(x)


def _scaled_bessel(order: int, x: Scalar) -> Scalar:
    """CuPy scales the function after it overflows. So far from 0, sum the asymptotic series."""
    function = scalar.special(f"i{order}e")
    if not gpu.is_on_gpu(x):
        return function(x)
    size = abs(x).astype(np.float64)
    far, series = np.maximum(size, _FAR_BESSEL), 1.0
    for n in range(6, 0, -1):
        series = 1 + series * (((2 * n - 1) ** 2 - 4 * order**2) / (8 * n)) / far
    series = series / math.sqrt(2 * math.pi) / np.sqrt(far)
    value = np.where(size < _FAR_BESSEL, function(size), series)
    return (np.copysign(value, x) if order else value).astype(x.dtype)


@real_valued
def i0e(x: Scalar) -> Scalar:
    """Return `exp(-abs(x)) * i0(x)`, without overflow."""
    return _scaled_bessel(0, x)


@i0e.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (i1e(x) - sign(x) * out)


@real_valued
def i1(x: Scalar) -> Scalar:
    """Return the modified Bessel function of the first kind and order 1."""
    return scalar.where(scalar.isinf(x), x, scalar.special("i1")(x))


@i1.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (i0(x) - _over(out, x))


@real_valued
def i1e(x: Scalar) -> Scalar:
    """Return `exp(-abs(x)) * i1(x)`, without overflow."""
    return _scaled_bessel(1, x)


@i1e.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * (i0e(x) - sign(x) * out - _over(out, x))


def _over(first_order: Tensor, x: Tensor) -> Tensor:
    """Return a Bessel function of order 1 divided by `x`, which tends to a half at zero."""
    return where(x == 0, 0.5, first_order / where(x == 0, 1, x))
