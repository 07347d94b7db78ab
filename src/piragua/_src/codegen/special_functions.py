"""Gamma and Bessel functions, the inverse error function and common divisors, on a CPU's vectors.

Floats get the values that SciPy gives, at poles and infinities too. All but `erfinv` are worked out
in float64, whatever their dtype.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, unless, while_
from piragua._src.codegen.language import Expr, fma, lowest_bit, minimum, shifted_down, where
from piragua._src.codegen.memory import Local
from piragua._src.codegen.polynomials import approximate_widely, horner, in_parts
from piragua._src.core.dtypes import float32, float64, int64

_EULER = 0.5772156649015329
_DIGAMMA_ROOT = "1.461632144968362341262659542325721328468196204"
# Bernoulli's numbers of even index, from 2 on.
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510),
    *(43867 / 798, -174611 / 330, 854513 / 138, -236364091 / 2730),
)
_SHIFT = 10  # from here on, the asymptotic series of the gamma functions have all their digits
_MAX_ORDER = 20  # of polygamma; beyond it they do not
_MAX_SERIES = 20  # the same for the Bessel functions

# Gamma functions.


def _zeta_terms(order: int) -> list[float]:
    """Return the coefficients of Euler and Maclaurin's series for the tail of a zeta function."""
    rising = (math.prod(range(order, order + 2 * n + 1)) for n in itertools.count())
    pairs = enumerate(zip(_BERNOULLI, rising, strict=False), 1)
    return [bernoulli * factor / math.factorial(2 * n) for n, (bernoulli, factor) in pairs]


@functools.cache
def _known_zeta(order: int, first: float) -> float:
    """Return the sum of `x ** -order` for `x` from `first` on, in steps of 1."""
    far = first + 2 * _SHIFT
    series = sum(term / far ** (2 * n + 1) for n, term in enumerate(_zeta_terms(order)))
    tail = (far / (order - 1) + 0.5 + series) / far**order
    return math.fsum([tail, *((first + n) ** -order for n in range(2 * _SHIFT))])


def _log_gamma(x: Expr) -> Expr:
    is_reflected = x < -0.5
    y = where(is_reflected, -x, x)
    direct = _log_gamma_from_minus_half(y)

    def reflected() -> Expr:
        sine = abs(scalar.acute_sin(math.pi * (y - scalar.rint(y))))
        return where(sine == 0, math.inf, scalar.log(math.pi / (y * sine)) - direct)

    return where(scalar.isinf(x), x, unless(is_reflected, direct, reflected))


def _log_gamma_from_minus_half(x: Expr) -> Expr:
    """Small arguments step to near 2, where Taylor's series keeps the digits around both roots."""
    whole = scalar.rint(x)
    t = x - whole
    taylor = [1 - _EULER, *((-1) ** n * _known_zeta(n, 2) / n for n in range(2, 27))]
    steps = where(whole < 1, abs(fma(x, x, x)), where(whole < 2, x, 1))
    for count in range(1, _SHIFT - 1):
        steps = where(whole >= 2 + count, steps * (x - count), steps)
    is_large = whole > _SHIFT
    logarithm = scalar.log(where(is_large, x, steps))
    near = fma(t, horner(t, taylor), where(whole < 2, -logarithm, logarithm))
    terms = [number / (2 * n * (2 * n - 1)) for n, number in enumerate(_BERNOULLI[:7], 1)]
    inverse = 1 / x
    rest = fma(inverse, horner(inverse * inverse, terms), (math.log(math.tau) - 1) / 2)
    return where(is_large, fma(x - 0.5, logarithm - 1, rest), near)


def _digamma(x: Expr) -> Expr:
    is_reflected = x < 0
    direct = _digamma_of_positive(where(is_reflected, 1 - x, x))

    def reflected() -> Expr:
        fraction = x - scalar.rint(x)
        cosine = scalar.acute_sin(math.pi * (0.5 - abs(fraction)))
        cotangent = cosine / scalar.acute_sin(math.pi * fraction)
        return where(fraction == 0, math.nan, direct - math.pi * cotangent)

    return unless(is_reflected, direct, reflected)


def _digamma_of_positive(x: Expr) -> Expr:
    numerator, denominator = language.constant(1, float64), x  # of the steps' sum of 1 / (x + n)
    for n in range(1, _SHIFT):
        numerator, denominator = fma(numerator, x + n, denominator), denominator * (x + n)
    far = where(x < _SHIFT, x + _SHIFT, x)
    inverse = 1 / far
    series = horner(inverse * inverse, [b / (2 * n) for n, b in enumerate(_BERNOULLI[:8], 1)])
    result = scalar.log(far) - inverse * fma(inverse, series, 0.5)
    result = where(x < _SHIFT, result - numerator / denominator, result)
    high, low = in_parts(_DIGAMMA_ROOT, 52)
    t = x - high - low
    taylor = [(-1) ** n * _known_zeta(n, high) for n in range(2, 30)]
    return unless(abs(t) < 0.4, result, lambda: t * horner(t, taylor))  # the terms cancel there


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent == 1:
        return x
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _zeta(order: int, x: Expr) -> Expr:
    """Return what `_known_zeta` does, from a positive `x` on."""
    inverse = 1 / (x + _SHIFT)
    series = horner(inverse * inverse, _zeta_terms(order))
    rest = fma(inverse, fma(inverse, series, 0.5), 1 / (order - 1))
    total = Local(rest * _whole_power(inverse, order - 1))
    for n in loop(0, _SHIFT):
        total.value += _whole_power(1 / (x + (_SHIFT - 1 - n)), order)
    return total.value


def _polygamma(x: Expr, n: int) -> Expr:
    if not 0 < n <= _MAX_ORDER:
        raise NotImplementedError("a derivative of this order")
    order, above_whole = n + 1, x - scalar.floor(x)
    direct = _zeta(order, where(x < 0, above_whole, x))

    def with_negative_terms() -> Expr:
        magnitudes = _zeta(order, scalar.ceil(x) - x) - _zeta(order, 1 - x)
        return where(x == scalar.floor(x), math.inf, direct + (-1) ** order * magnitudes)

    return unless(x <= 0, direct, with_negative_terms) * float((-1) ** order * math.factorial(n))


# Modified Bessel functions of the first kind.


def _bessel(order: int, is_scaled: bool, x: Expr) -> Expr:
    """Return that of order 0 or 1, which if it `is_scaled` is divided by `exp(abs(x))`."""
    a = abs(x)
    taylor = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(36)]
    near = horner(0.25 * a * a, taylor)
    near = near * (0.5 * a) if order else near
    near = near * scalar.exp(-a) if is_scaled else near

    def far() -> Expr:
        ratios = (((2 * n - 1) ** 2 - 4 * order) / (8 * n) for n in range(1, 24))
        terms = list(itertools.accumulate(ratios, operator.mul, initial=math.tau**-0.5))
        scaled = horner(1 / a, terms) / scalar.sqrt(a)
        if is_scaled:
            return scaled
        root = scalar.exp(0.5 * a)  # the whole would overflow before the result does
        return root * scaled * root

    magnitude = unless(a > _MAX_SERIES, near, far)
    return scalar.copysign(magnitude, x) if order else magnitude


# The inverse error function, as a multiple of `x` that is smooth in `w = -log(1 - x * x)`.


def _erfinv_ratio(w: float) -> float:
    x = math.sqrt(-math.expm1(-w))
    rest, root = math.exp(-w) / (1 + x), math.sqrt(w) * 0.88
    for _ in range(40):  # Newton's method, on whichever side has the digits
        excess = math.erf(root) - x if x < 0.5 else rest - math.erfc(root)
        root -= excess * math.sqrt(math.pi) / 2 * math.exp(root * root)
    return root / x


def _erfinv_ratio_of_root(root: float) -> float:
    return _erfinv_ratio(root * root)


def _erfinv(x: Expr) -> Expr:
    w = -scalar.log((1 - x) * (1 + x))
    pieces: Sequence[tuple[float, float, int]] = [(2.5, 4.0, 20), (4.0, 6.1, 16)]
    pieces, degree = ([(2.5, 4.1, 9)], 10) if x.dtype is float32 else (pieces, 24)

    def tail() -> Expr:
        root = scalar.sqrt(w)
        ratio = root  # infinite at 1
        for low, high, degree in reversed(pieces):
            fitted = approximate_widely(root, _erfinv_ratio_of_root, low, high, degree)
            ratio = where(root < high, fitted, ratio)
        return ratio

    return x * unless(w > 6.25, approximate_widely(w, _erfinv_ratio, 0, 6.25, degree), tail)


# Common divisors and multiples.


def _odd_part(number: Expr) -> Expr:
    return shifted_down(number, lowest_bit(number) & 63)


def _gcd(x: Expr, y: Expr) -> Expr:
    """Stein's method. The lanes go on together, and one that has ended keeps its two equals."""
    x, y = abs(x.astype(int64)), abs(y.astype(int64))
    x, y = where(x == 0, y, x), where(y == 0, x, y)
    a, b = Local(_odd_part(x)), Local(_odd_part(y))

    def differ() -> Expr:
        return language.any_lane(a.value != b.value) if x.lanes > 1 else a.value != b.value

    with while_(differ):
        least, gap = minimum(a.value, b.value), abs(a.value - b.value)
        a.value, b.value = least, where(gap == 0, least, _odd_part(gap))
    return a.value * ((x | y) & -(x | y))


def _lcm(x: Expr, y: Expr) -> Expr:
    x, y, divisor = x.astype(int64), y.astype(int64), _gcd(x, y)
    return abs(language.signed_quotient(x, where(divisor == 0, 1, divisor))) * abs(y)


def _on_cpu(function: Callable[..., Expr]) -> Callable[..., Expr]:
    def primitive(*args: Expr) -> Expr:
        emitter = language.current()
        if emitter.target.is_gpu:
            raise NotImplementedError("a function that only a CPU has")
        emitter.needs_cpu = True
        return function(*args)

    return primitive


def _in_float64(function: Callable[[Expr], Expr], x: Expr) -> Expr:
    return function(x.astype(float64)).astype(x.dtype)


def _derivative_of_digamma(n: int, x: Expr) -> Expr:
    return _in_float64(functools.partial(_polygamma, n=n) if n else _digamma, x)


_IN_FLOAT64: dict[str, Callable[[Expr], Expr]] = {
    "gammaln": _log_gamma,
    "digamma": _digamma,
    "i0": functools.partial(_bessel, 0, False),
    "i0e": functools.partial(_bessel, 0, True),
    "i1": functools.partial(_bessel, 1, False),
    "i1e": functools.partial(_bessel, 1, True),
}
PRIMITIVES: language.Primitives = {
    **{name: _on_cpu(functools.partial(_in_float64, form)) for name, form in _IN_FLOAT64.items()},
    "polygamma": _on_cpu(_derivative_of_digamma),
    "erfinv": _on_cpu(_erfinv),
    "gcd": _on_cpu(_gcd),
    "lcm": _on_cpu(_lcm),
}
