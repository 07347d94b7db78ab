"""Rounding, whole division, and the parts of a float."""

from __future__ import annotations

import math
import operator

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar, array_only
from piragua._src.core.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS, REALS, float32, float64
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.kernels import Kernel
from piragua._src.ops.basic import as_type, meta_of
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import always_bool, elementwise, zero_gradient

__all__ = [
    "ceil",
    "copysign",
    "floor",
    "floor_divide",
    "floor_mod",
    "frac",
    "frexp",
    "gcd",
    "lcm",
    "ldexp",
    "mod",
    "nextafter",
    "remainder",
    "round",
    "signbit",
    "trunc",
]

_real = elementwise(accepts=REALS)


@_real
def floor(x: Scalar) -> Scalar:
    """Return the largest whole number that is at most `x`."""
    return scalar.floor(x) if x.dtype.kind == "f" else x


@_real
def ceil(x: Scalar) -> Scalar:
    """Return the smallest whole number that is at least `x`."""
    return scalar.ceil(x) if x.dtype.kind == "f" else x


@elementwise(accepts=REALS, aliases={"x": "input"})
def trunc(input: Scalar) -> Scalar:
    """Return `input` without its fraction."""
    return scalar.trunc(input) if input.dtype.kind == "f" else input


@elementwise(accepts=NUMBERS, is_holomorphic=False)
def round(x: Scalar, decimals: int = 0) -> Scalar:
    """Return `x` rounded to `decimals` places. A tie goes to the even neighbour."""
    if x.dtype.kind in "iu":
        return x if decimals >= 0 else _round_integers(x, -decimals)
    if decimals == 0:
        return scalar.rint(x)
    unit = 10.0 ** min(abs(decimals), 38 if x.dtype.itemsize <= 4 and decimals < 0 else 308)
    if decimals < 0:
        return scalar.rint(x / unit) * unit
    scaled = x * unit  # this overflows only where there is nothing to round away
    return scalar.where(scalar.isfinite(scaled), scalar.rint(scaled) / unit, x)


def _round_integers(x: Scalar, zeros: int) -> Scalar:
    unit = 10 ** min(zeros, 19)
    if unit >= 1 << (8 * x.dtype.itemsize - (x.dtype.kind == "i")):
        return x * 0
    count, rest = array_only(x) // unit, x % unit
    return (count + ((rest > unit // 2) | ((rest == unit // 2) & (count & 1 == 1)))) * unit


@public
def frac(x: Tensor) -> Tensor:
    """Return the fraction of `x`, which has the sign of `x`."""
    return x - trunc(x)


DIVIDED_BY_ZERO = "an integer is divided by zero"


def _divisor(y: Scalar) -> Array:
    """Return integers that are safe to divide by. See `compiler.division` for generated code."""
    if not array_only(y).all():
        raise ValueError(DIVIDED_BY_ZERO)
    return y


def _signs_differ(rest: Scalar, y: Scalar) -> Scalar:
    return (rest != 0) & ((rest < 0) != (y < 0))


@elementwise(accepts=REALS, heeds_0d=True)
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """Return `x / y`, rounded down."""
    if x.dtype.kind != "f":
        return np.floor_divide(array_only(x), _divisor(y))
    # The rounded quotient of 1 and 0.1 is 10, but 0.1 goes into 1 only nine times.
    rest, quotient = scalar.fmod(x, y), x / y
    whole = scalar.rint((x - rest) / y)
    whole = scalar.copysign(scalar.where(_signs_differ(rest, y), whole - 1, whole), quotient)
    return scalar.where(y == 0, quotient, whole)


@_real
def trunc_divide(x: Scalar, y: Scalar) -> Scalar:
    """Return `x / y`, rounded towards zero."""
    if x.dtype.kind == "f":
        return scalar.trunc(x / y)
    x, y = array_only(x), _divisor(y)
    return truncated_quotient(x, y)


def truncated_quotient(x: Array, y: Array) -> Array:
    """Divide integers towards zero. CuPy's `fmod` would round them to float64."""
    floor = x // y
    return floor + ((floor < 0) & (floor * y != x))


@elementwise(accepts=NUMBERS)
def remainder(x: Scalar, y: Scalar) -> Scalar:
    """Return what is left of `x` after `floor_divide`. It has the sign of `y`.

    The quotient of complex numbers is rounded to the nearest whole parts instead.
    """
    if x.dtype.kind == "c":
        quotient = array_only(x / y)
        real, imag = (np.trunc(n + np.copysign(0.5, n)) for n in (quotient.real, quotient.imag))
        return x - y * (real + 1j * imag)
    if x.dtype.kind != "f":
        return np.remainder(array_only(x), _divisor(y))
    rest = scalar.fmod(x, y)
    return scalar.copysign(scalar.where(_signs_differ(rest, y), rest + y, rest), y)


@remainder.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@remainder.vjp("y")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -grad * (round((x - remainder(x, y)) / y) if x.dtype.kind == "c" else floor_divide(x, y))


mod = floor_mod = remainder
floor_divide.on_sizes(operator.floordiv)
remainder.on_sizes(operator.mod)

for _steps in (floor, ceil, trunc, round, floor_divide, trunc_divide):
    for _operand in _steps.operand_names:
        _steps.vjp(_operand)(zero_gradient)


@elementwise(accepts=INTEGERS)
def gcd(x: Scalar, y: Scalar) -> Scalar:
    """Return the greatest common divisor of `x` and `y`."""
    return scalar.gcd(x, y)


@elementwise(accepts=INTEGERS)
def lcm(x: Scalar, y: Scalar) -> Scalar:
    """Return the least common multiple of `x` and `y`."""
    return scalar.lcm(x, y)


@elementwise(accepts=REALS, result=always_bool)
def signbit(x: Scalar) -> Scalar:
    """Return where the sign of `x` is minus, as that of -0.0 is."""
    return scalar.signbit(x) if x.dtype.kind == "f" else x < 0


@elementwise(accepts=REALS | BOOL)
def copysign(x: Scalar, y: Scalar) -> Scalar:
    """Return the magnitude of `x` with the sign of `y`."""
    if x.dtype.kind == "f":
        return scalar.copysign(x, y)
    if x.dtype.kind == "i":
        return scalar.where((x < 0) == (y < 0), x, -x)
    return scalar.where(y == 0, x, x)  # no sign to copy, but the shape of `y` still counts


@copysign.vjp("x")
def _(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(x == 0, 0, where(signbit(x) == signbit(y), grad, -grad))


copysign.vjp("y")(zero_gradient)


@elementwise(accepts=FLOATS, heeds_0d=True)
def nextafter(x: Scalar, y: Scalar) -> Scalar:
    """Return the float that follows `x` in the direction of `y`."""
    return scalar.nextafter(x, y)


nextafter.register(Kernel(np.nextafter))  # low precision must not be widened first


@elementwise(accepts=FLOATS, tags=Tag.OWN_GRADIENT)
def times_power_of_two(x: Scalar, y: Scalar) -> Scalar:
    """Return `x * 2 ** y`, also where the power alone would overflow."""
    limit = 3000 if x.dtype.itemsize == 8 else 360  # beyond this, every result is 0 or infinite
    y = scalar.minimum(scalar.maximum(y, -limit), limit)
    third = scalar.trunc(y / 3)
    factor = scalar.power(2.0, third)
    return x * factor * factor * scalar.power(2.0, y - 2 * third)


@times_power_of_two.vjp("x")
def _(grad: Tensor, y: Tensor) -> Tensor:
    return times_power_of_two(grad, y)


@times_power_of_two.vjp("y")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out * math.log(2)


@public
def ldexp(x: Tensor, y: Tensor) -> Tensor:
    """Return `x * 2 ** y`, in float64 if either is and in float32 otherwise."""
    dtype = float64 if float64 in (meta_of(x).dtype, meta_of(y, "y").dtype) else float32
    return times_power_of_two(as_type(x, dtype), as_type(y, dtype))


@op(accepts=FLOATS)
def binary_exponent(x: Meta) -> Meta:
    """Return the power of two by which `x` exceeds a number of magnitude from 0.5 up to 1."""
    return x


@binary_exponent.reference
def _(x: Array) -> Array:
    return np.frexp(x)[1]


@public
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mantissa of magnitude from 0.5 up to 1, and the power of two that restores `x`."""
    exponent = binary_exponent(x)
    return times_power_of_two(x, -exponent), exponent
