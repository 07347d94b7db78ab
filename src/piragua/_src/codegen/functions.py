"""The functions of `scalar`, as generated code.

On a CPU, the common ones in float32 are polynomials on whole vectors, within 4 units in the last
place. The rest call the C library for each lane.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.language import Expr, Number, clamp, fma, intrinsic, minimum, unify, where
from piragua._src.core.dtypes import float32, int32, int64

_LN2_HIGH = round(math.log(2) * 2**12) / 2**12  # so few bits that a product with it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding this leaves a float32 no bits for a fraction


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Return the coefficients, highest first, that interpolate at Chebyshev's points."""
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _approximate(
    x: Expr, function: Callable[[float], float], low: float, high: float, degree: int
) -> Expr:
    highest, second, *rest = _fit(function, low, high, degree)
    total = fma(highest, x, second)
    for coefficient in rest:
        total = fma(total, x, coefficient)
    return total


def _exp_rest(r: float) -> float:
    return sum(r**n / math.factorial(n + 2) for n in range(16))


def _reduced_exp(x: Expr) -> tuple[Expr, Expr]:
    """Return `n` and `q` such that `exp(x)` is `2**n * (1 + q)`."""
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    whole = shifted.view(int32) - int(np.float32(ROUNDER).view(np.int32))
    return whole, fma(r * r, _approximate(r, _exp_rest, -0.35, 0.35, 4), r)


def _power_of_two(n: Expr) -> Expr:
    return ((n + 127) << 23).view(float32)


def _exp(x: Expr) -> Expr:
    n, q = _reduced_exp(clamp(x, -105, 89))
    half = _power_of_two(n >> 1)  # two factors, so that the result can be subnormal or infinite
    return fma(q, half, half) * _power_of_two(n - (n >> 1))


def _small_expm1(x: Expr) -> Expr:
    n, q = _reduced_exp(x)
    scale = _power_of_two(n)
    return fma(q, scale, scale - 1)


def _expm1(x: Expr) -> Expr:
    return intrinsic("copysign", where(x > 20, _exp(x), _small_expm1(clamp(x, -20, 20))), x)


def _tanh(x: Expr) -> Expr:
    grown = _small_expm1(2 * minimum(abs(x), 10))
    return intrinsic("copysign", grown / (grown + 2), x)


def _erf_exponent(a: float) -> float:
    return math.log(math.erfc(a)) / a


def _erf(x: Expr) -> Expr:
    a = minimum(abs(x), 4)
    return intrinsic("copysign", _small_expm1(a * _approximate(a, _erf_exponent, 0, 4, 11)), x)


def _log_rest(square: float) -> float:
    return sum(2 * square**n / (2 * n + 3) for n in range(16))


def _log(x: Expr) -> Expr:
    is_tiny = x < 2.0**-126
    bits = where(is_tiny, x * 2.0**24, x).view(int32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).view(float32)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * fma(s * s, _approximate(s * s, _log_rest, 0, 0.03, 2), 2)
    n = where(is_tiny, exponent - 24, exponent).astype(float32)
    result = where(x < math.inf, fma(n, _LN2_HIGH, fma(n, _LN2_LOW, series)), x)
    return where(x == 0, -math.inf, where(x < 0, math.nan, result))


def _log1p(x: Expr) -> Expr:
    u = 1 + x
    lost = where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return where(u == 1, x, _log(u) + lost)


def _atan_ratio(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def _atan(x: Expr) -> Expr:
    is_steep = abs(x) > 1
    a = where(is_steep, 1 / abs(x), abs(x))
    angle = a * _approximate(a * a, _atan_ratio, 0, 1, 9)
    return intrinsic("copysign", where(is_steep, math.pi / 2 - angle, angle), x)


def _sine_ratio(square: float) -> float:
    return sum((-square) ** n / math.factorial(2 * n + 1) for n in range(16))


def _acute_sin(x: Expr) -> Expr:
    return x * _approximate(x * x, _sine_ratio, 0, math.pi**2 / 4, 4)


def _from_library(name: str, on_float32: Callable[..., Expr] | None = None) -> Callable[..., Expr]:
    def function(*args: Number) -> Expr:
        values = _floats(*args)
        first = values[0]
        emitter = language.current()
        if first.dtype is float32 and on_float32 and not emitter.target.is_gpu:
            return on_float32(*values)
        calls = (emitter.library(name, [x.lane(n) for x in values]) for n in range(first.lanes))
        return language.vector([Expr(result, first.dtype) for result in calls], first.lanes)

    return function


def _floats(*args: Number) -> list[Expr]:
    values = unify(*args)
    if values[0].dtype.kind != "f":
        raise NotImplementedError("a function of integers")
    return values


def _power(x: Number, y: Number) -> Expr:
    x, y = _floats(x, y)
    if y.known == 0.5:  # as NumPy does, which shows at -inf
        return intrinsic("sqrt", x)
    if y.known is not None and y.known in (-2, -1, 1, 2, 3, 4):
        return functools.reduce(operator.mul, [x if y.known > 0 else 1 / x] * abs(int(y.known)))
    return _from_library("pow")(x, y)


def _rounding(name: str) -> Callable[[Expr], Expr]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


def _signbit(x: Expr) -> Expr:
    return (x.view(int32 if x.dtype is float32 else int64) if x.dtype.kind == "f" else x) < 0


_VECTOR_FORMS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda x: _log(x) / math.log(2),
    "tanh": _tanh,
    "erf": _erf,
    "atan": _atan,
}
_LIBRARY = "log10 sin cos tan asin acos sinh cosh asinh acosh atanh erfc hypot fmod nextafter"

PRIMITIVES: language.Primitives = {
    **{name: _from_library(name, form) for name, form in _VECTOR_FORMS.items()},
    **{name: _from_library(name) for name in _LIBRARY.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    "acute_sin": _from_library("sin", _acute_sin),
    "where": where,
    "maximum": language.maximum,
    "minimum": minimum,
    "power": _power,
    "signbit": _signbit,
    "full_like": lambda x, value: language.as_expr(value, x.dtype, x.lanes),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x))),
    "copysign": lambda x, y: intrinsic("copysign", *_floats(x, y)),
    "sqrt": lambda x: intrinsic("sqrt", *_floats(x)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}
