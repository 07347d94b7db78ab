"""The functions of `scalar`, as generated code.

On a CPU, the common ones are polynomials on whole vectors, within 4 units in the last place. The
rest call the C library for each lane, and so do rare arguments such as huge angles.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import numpy as np

from piragua._src.codegen import language, special_functions
from piragua._src.codegen.flow import loop, unless
from piragua._src.codegen.language import Expr, Number, clamp, fma, intrinsic, minimum, unify, where
from piragua._src.codegen.memory import Lanes, on_stack
from piragua._src.codegen.polynomials import approximate, approximate_widely, in_parts
from piragua._src.core.dtypes import DType, float32, float64, int32, int64

Choice = TypeVar("Choice")
_LN2 = "0.69314718055994530941723212145817656807550013436025"
_LOG10_OF_2 = "0.30102999566398119521373889472449302676818988146211"
_RIGHT_ANGLE = "1.57079632679489661923132169163975144209858469968755291048747"
ROUNDER = 1.5 * 2**23  # adding this leaves a float32 no bits for a fraction
_MAX_ANGLE = 2.0**19
_MAX_WHOLE = 2.0**24  # from here on, every float32 is an even number


class _Format(NamedTuple):
    """How a float is stored."""

    integer: DType  # of the same size
    fraction_bits: int
    bias: int  # of the exponent


_FORMATS = {float32: _Format(int32, 23, 127), float64: _Format(int64, 52, 1023)}


def _for(x: Expr, single: Choice, double: Choice) -> Choice:
    """Return what suits the precision of `x`."""
    return single if x.dtype is float32 else double


def _bits_of(number: float, dtype: DType) -> int:
    return int(np.array(number, dtype.numpy).view(_FORMATS[dtype].integer.numpy))


def _by_lane(name: str, *args: Expr) -> Expr:
    """Return a function of the C library. A loop keeps the code short."""
    lanes = Lanes.full(args[0].lanes)
    rows = [on_stack(arg.dtype, lanes.width) for arg in args]
    for row, arg in zip(rows, args, strict=True):
        row.store(arg, lanes)
    for lane in loop(0, lanes.width):
        exact = language.current().library(name, [row[lane] for row in rows])
        rows[0][lane] = Expr(exact, args[0].dtype)
    return rows[0].load(lanes)


def _nearest(x: Expr, factor: float) -> tuple[Expr, Expr]:
    """Return the whole number nearest to `x * factor`, as a float and as an integer."""
    integer, fraction_bits, _ = _FORMATS[x.dtype]
    rounder = 1.5 * 2**fraction_bits
    shifted = fma(x, factor, rounder)
    return shifted - rounder, shifted.view(integer) - _bits_of(rounder, x.dtype)


def _exp_rest(r: float) -> float:
    return math.fsum(r**n / math.factorial(n + 2) for n in range(16))


def _reduced_exp(x: Expr) -> tuple[Expr, Expr]:
    """Return `n` and `q` such that `exp(x)` is `2**n * (1 + q)`."""
    n, whole = _nearest(x, 1 / math.log(2))
    high, low = in_parts(_LN2, _for(x, 12, 40))
    r = fma(n, -low, fma(n, -high, x))
    return whole, fma(r * r, approximate(r, _exp_rest, -0.35, 0.35, _for(x, 4, 10)), r)


def _power_of_two(n: Expr) -> Expr:
    dtype = float32 if n.dtype is int32 else float64
    return ((n + _FORMATS[dtype].bias) << _FORMATS[dtype].fraction_bits).view(dtype)


def _exp(x: Expr) -> Expr:
    n, q = _reduced_exp(clamp(x, *_for(x, (-105, 89), (-746, 710))))
    half = _power_of_two(n >> 1)  # two factors, so that the result can be subnormal or infinite
    return fma(q, half, half) * _power_of_two(n - (n >> 1))


def _exp2_rest(r: float) -> float:
    return math.log(2) * (1 + r * math.log(2) * _exp_rest(r * math.log(2)))


def softmax_exp(x: Expr) -> Expr:
    """Return `exp(x)` for float32s up to 80, as softmax's weights need it, in fewer instructions.

    Its relative error is 3e-7 near 0, and grows to 2e-6. Results below 2**-126 may be 0.
    """
    x, rounder = language.maximum(x, -88), ROUNDER + 127
    exponent = fma(x, 1 / math.log(2), rounder)
    r = fma(x, 1 / math.log(2), rounder - exponent)
    power = fma(r, approximate(r, _exp2_rest, -0.5, 0.5, 4), 1)
    return power * (exponent.view(int32) << 23).view(float32)


def _small_expm1(x: Expr) -> Expr:
    n, q = _reduced_exp(x)
    scale = _power_of_two(n)
    return fma(q, scale, scale - 1)


def _far(x: Expr) -> int:
    """Return a number beside whose exponential that of its negative is lost."""
    return _for(x, 10, 20)


def _expm1(x: Expr) -> Expr:
    edge = 2 * _far(x)
    return intrinsic("copysign", where(x > edge, _exp(x), _small_expm1(clamp(x, -edge, edge))), x)


def _tanh(x: Expr) -> Expr:
    grown = _small_expm1(2 * minimum(abs(x), _far(x)))
    return intrinsic("copysign", grown / (grown + 2), x)


def _half_exp(a: Expr) -> Expr:
    """Return `exp(a) / 2`, which overflows later than `exp(a)` does."""
    n, q = _reduced_exp(minimum(a, _for(a, 90, 711)))
    half = _power_of_two(n >> 1)
    return fma(q, half, half) * _power_of_two(n - (n >> 1) - 1)


def _sinh(x: Expr) -> Expr:
    grown = _small_expm1(minimum(abs(x), _far(x)))
    magnitude = where(abs(x) > _far(x), _half_exp(abs(x)), 0.5 * (grown + grown / (grown + 1)))
    return intrinsic("copysign", magnitude, x)


def _cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _erf_exponent(a: float) -> float:
    return (math.log1p(-math.erf(a)) if a < 0.5 else math.log(math.erfc(a))) / a


def _erf_ratio(square: float) -> float:
    terms = ((-square) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(24))
    return 2 / math.sqrt(math.pi) * math.fsum(terms)


def _erf(x: Expr) -> Expr:
    a = minimum(abs(x), _for(x, 4, 6))
    if x.dtype is float32:
        return intrinsic("copysign", _small_expm1(a * approximate(a, _erf_exponent, 0, 4, 11)), x)
    near = a * approximate(a * a, _erf_ratio, 0, 1, 12)
    far = _small_expm1(a * approximate_widely(a, _erf_exponent, 1, 6, 24))
    return intrinsic("copysign", where(a < 1, near, far), x)


def _log_rest(square: float) -> float:
    return math.fsum(2 * square**n / (2 * n + 3) for n in range(16))


def _split(x: Expr) -> tuple[Expr, Expr]:
    """Return `m` near 1 and a whole `n`, such that a positive `x` is `m * 2**n`."""
    integer, fraction_bits, bias = _FORMATS[x.dtype]
    is_tiny = x < 2.0 ** (1 - bias)
    bits = where(is_tiny, x * 2.0**fraction_bits, x).view(integer)
    exponent = (bits - _bits_of(math.sqrt(0.5), x.dtype)) >> fraction_bits
    mantissa = (bits - (exponent << fraction_bits)).view(x.dtype)
    exponent = where(is_tiny, exponent - fraction_bits, exponent)
    return mantissa, exponent.astype(int32).astype(x.dtype)  # AVX2 converts no vector of int64


def _log_near_one(mantissa: Expr, degree: int | None = None) -> Expr:
    s = (mantissa - 1) / (mantissa + 1)
    return s * fma(s * s, approximate(s * s, _log_rest, 0, 0.03, degree or _for(s, 2, 6)), 2)


def _with_log_limits(x: Expr, logarithm: Expr) -> Expr:
    result = where(x < math.inf, logarithm, x)
    return where(x == 0, -math.inf, where(x < 0, math.nan, result))


def _log(x: Expr) -> Expr:
    (mantissa, n), (high, low) = _split(x), in_parts(_LN2, _for(x, 12, 40))
    return _with_log_limits(x, fma(n, high, fma(n, low, _log_near_one(mantissa))))


def _log2(x: Expr) -> Expr:
    mantissa, n = _split(x)
    return _with_log_limits(x, fma(_log_near_one(mantissa), 1 / math.log(2), n))


def _log10(x: Expr) -> Expr:
    (mantissa, n), (high, low) = _split(x), in_parts(_LOG10_OF_2, _for(x, 12, 40))
    rest = fma(_log_near_one(mantissa), math.log10(math.e), n * low)
    return _with_log_limits(x, fma(n, high, rest))


def _wide_log(x: Expr) -> Expr:
    """Return a float64 with 12 digits, so that what is exact in float32 comes out so."""
    mantissa, n = (part.astype(float64) for part in _split(x))
    return fma(n, math.log(2), _log_near_one(mantissa, 4))


def _pow(x: Expr, y: Expr) -> Expr:
    is_product = (y == 1) | (y == 2) | (y == 3)
    product = x * where(y > 1, x, 1) * where(y > 2, x, 1)
    return unless(~is_product, product, lambda: _any_pow(x, y))


def _any_pow(x: Expr, y: Expr) -> Expr:
    t = clamp(_wide_log(abs(x)) * y, -110, 90)
    n, whole = _nearest(t.astype(float32), 1 / math.log(2))
    r = fma(n.astype(float64), -math.log(2), t)
    scale = ((whole + 1023).astype(int64) << 52).view(float64)
    q = fma(r * r, approximate(r, _exp_rest, -0.35, 0.35, 6), r)
    magnitude = fma(q, scale, scale).astype(float32)
    magnitude = where((x == 0) & (y > 0), 0, magnitude)

    bounded = clamp(y, -_MAX_WHOLE, _MAX_WHOLE)
    count = bounded.astype(int32)
    signed = where((count & 1) == 1, intrinsic("copysign", magnitude, x), magnitude)
    result = where(count.astype(float32) == bounded, signed, where(x < 0, math.nan, magnitude))
    is_usual = (abs(x) < math.inf) & (abs(y) < math.inf) & ((x != 0) | (y >= 0))
    return unless(~is_usual, result, lambda: _by_lane("pow", x, y))


def _log1p(x: Expr) -> Expr:
    u = 1 + x
    lost = where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return where(u == 1, x, _log(u) + lost)


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    is_large = a > _for(x, 1e4, 1e9)  # its square may overflow, and 1 is lost beside it
    rest = a + a * a / (1 + intrinsic("sqrt", fma(a, a, 1)))
    logarithm = _log1p(where(is_large, a - 1, rest))
    return intrinsic("copysign", where(is_large, logarithm + math.log(2), logarithm), x)


def _acosh(x: Expr) -> Expr:
    is_large, t = x > _for(x, 1e4, 1e9), x - 1
    logarithm = _log1p(where(is_large, t, t + intrinsic("sqrt", t * (t + 2))))
    return where(x < 1, math.nan, where(is_large, logarithm + math.log(2), logarithm))


def _atanh(x: Expr) -> Expr:
    a = abs(x)
    return intrinsic("copysign", 0.5 * _log1p(2 * a / (1 - a)), x)


def _atan_ratio(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def _atan(x: Expr) -> Expr:
    is_steep = abs(x) > 1
    a = where(is_steep, 1 / abs(x), abs(x))
    angle = a * approximate(a * a, _atan_ratio, 0, 1, _for(x, 9, 21))
    return intrinsic("copysign", where(is_steep, math.pi / 2 - angle, angle), x)


def _asin_rest(square: float) -> float:
    terms = range(1, 40)
    return math.fsum(math.comb(2 * n, n) / 4**n / (2 * n + 1) * square ** (n - 1) for n in terms)


def _small_asin(x: Expr) -> tuple[Expr, Expr]:
    """Return whether `x` is near 1 or -1, and then half of `acos(abs(x))`, or else `asin(x)`."""
    is_steep = abs(x) > 0.5
    square = where(is_steep, 0.5 * (1 - abs(x)), x * x)
    sine = where(is_steep, intrinsic("sqrt", square), x)
    rest = approximate(square, _asin_rest, 0, 0.25, _for(x, 5, 12))
    return is_steep, fma(sine * square, rest, sine)


def _asin(x: Expr) -> Expr:
    is_steep, angle = _small_asin(x)
    return intrinsic("copysign", where(is_steep, math.pi / 2 - 2 * angle, angle), x)


def _acos(x: Expr) -> Expr:
    is_steep, angle = _small_asin(x)
    return where(is_steep, where(x < 0, math.pi - 2 * angle, 2 * angle), math.pi / 2 - angle)


def _sine_rest(square: float) -> float:
    return -math.fsum((-square) ** n / math.factorial(2 * n + 3) for n in range(16))


def _cosine_rest(square: float) -> float:
    return -math.fsum((-square) ** n / math.factorial(2 * n + 2) for n in range(16))


def _quadrant(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the right angles in `x`, and the sine and cosine of what is left."""
    n, whole = _nearest(x, 2 / math.pi)
    r, wide = x, n.astype(float64)
    for part in in_parts(_RIGHT_ANGLE, *_for(x, [30], [30, 62, 94])):
        r = fma(wide, -part, r)
    r = r.astype(x.dtype) if x.dtype is float32 else where(x == 0, x, r)  # which may be -0
    square, degree = r * r, _for(x, 3, 6)
    sine = r * fma(square, approximate(square, _sine_rest, 0, 0.75, degree), 1)
    return whole, sine, fma(square, approximate(square, _cosine_rest, 0, 0.75, degree), 1)


def _turned(right_angles: Expr, sine: Expr, cosine: Expr) -> Expr:
    """Return the sine of an angle, after some right angles are added to it."""
    magnitude = where((right_angles & 1) == 1, cosine, sine)
    return where((right_angles & 2) == 2, -magnitude, magnitude)


def _sin(x: Expr) -> Expr:
    return unless(abs(x) > _MAX_ANGLE, _turned(*_quadrant(x)), lambda: _by_lane("sin", x))


def _cos(x: Expr) -> Expr:
    right_angles, sine, cosine = _quadrant(x)
    turned = _turned(right_angles + 1, sine, cosine)
    return unless(abs(x) > _MAX_ANGLE, turned, lambda: _by_lane("cos", x))


def _tan(x: Expr) -> Expr:
    right_angles, sine, cosine = _quadrant(x)
    is_odd = (right_angles & 1) == 1
    tangent = where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)
    return unless(abs(x) > _MAX_ANGLE, tangent, lambda: _by_lane("tan", x))


def _hypot(x: Expr, y: Expr) -> Expr:
    a, b = x.astype(float64), y.astype(float64)
    length = intrinsic("sqrt", fma(a, a, b * b)).astype(float32)
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, length)


def _fmod(x: Expr, y: Expr) -> Expr:
    """In float64 every step is exact, as long as the quotient has no more bits than a float32."""
    a, b = x.astype(float64), y.astype(float64)
    count = (a / b).astype(int32).astype(float64)
    rest = intrinsic("copysign", (a - count * b).astype(float32), x)
    is_usual = (abs(x) < abs(y) * _MAX_WHOLE) & (abs(y) < math.inf)
    return unless(~is_usual, rest, lambda: _by_lane("fmod", x, y))


def _sine_ratio(square: float) -> float:
    return math.fsum((-square) ** n / math.factorial(2 * n + 1) for n in range(16))


def _acute_sin(x: Expr) -> Expr:
    return x * approximate(x * x, _sine_ratio, 0, math.pi**2 / 4, _for(x, 4, 9))


def _nextafter(x: Expr, y: Expr) -> Expr:
    integer = _FORMATS[x.dtype].integer
    bits = x.view(integer)
    stepped = where((y > x) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    least = intrinsic("copysign", float(np.finfo(x.dtype.numpy).smallest_subnormal), y)
    return where((x < y) | (x > y), where(x == 0, least, stepped), where(x != x, x, y))


def _from_library(
    name: str, on_vectors: Callable[..., Expr] | None = None, dtypes: Collection[DType] = _FORMATS
) -> Callable[..., Expr]:
    """Return a function that calls the C library, unless a CPU has `on_vectors` for its dtype."""

    def function(*args: Number) -> Expr:
        values = _floats(*args)
        first = values[0]
        emitter = language.current()
        if on_vectors and first.dtype in dtypes and not emitter.target.is_gpu:
            return on_vectors(*values)
        emitter.calls_library = True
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
    return _from_library("pow", _pow, [float32])(x, y)


def _rounding(name: str) -> Callable[[Expr], Expr]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


def _signbit(x: Expr) -> Expr:
    return (x.view(int32 if x.dtype is float32 else int64) if x.dtype.kind == "f" else x) < 0


_VECTOR_FORMS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": _log2,
    "log10": _log10,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
    "erf": _erf,
    "nextafter": _nextafter,
}

PRIMITIVES: language.Primitives = {
    **{name: _from_library(name, form) for name, form in _VECTOR_FORMS.items()},
    **special_functions.PRIMITIVES,
    "hypot": _from_library("hypot", _hypot, [float32]),
    "fmod": _from_library("fmod", _fmod, [float32]),
    "erfc": _from_library("erfc"),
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
