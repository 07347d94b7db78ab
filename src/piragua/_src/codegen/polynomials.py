"""Polynomials on vectors, which the functions of generated code are made of."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from typing import TypeAlias

from piragua._src.codegen.language import Expr, fma

Function: TypeAlias = "Callable[[float], float]"
_PRECISE = Context(prec=80, traps=[])


def horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Return the polynomial that has two or more coefficients, from the constant one upwards."""
    *rest, second, highest = coefficients
    total = fma(highest, x, second)
    for coefficient in reversed(rest):
        total = fma(total, x, coefficient)
    return total


def approximate(x: Expr, function: Function, low: float, high: float, degree: int) -> Expr:
    """Return the polynomial that meets `function` at Chebyshev's points from `low` to `high`."""
    return horner(x, _fit(function, low, high, degree, 0.0))


def approximate_widely(x: Expr, function: Function, low: float, high: float, degree: int) -> Expr:
    """Do as `approximate` does, in powers of the distance from the middle, which cancel less."""
    middle = (low + high) / 2
    return horner(x - middle, _fit(function, low, high, degree, middle))


@functools.cache
def _fit(function: Function, low: float, high: float, degree: int, origin: float) -> list[float]:
    """Return the coefficients of the powers of `x - origin`, by Newton's divided differences."""
    angles = (math.pi * (n + 0.5) / (degree + 1) for n in range(degree + 1))
    places = [(low + high) / 2 + (high - low) / 2 * math.cos(angle) for angle in angles]
    coefficients: list[Decimal] = []
    with localcontext(_PRECISE):
        differences = [Decimal(function(place)) for place in places]
        points = [Decimal(place) - Decimal(origin) for place in places]
        for order in range(1, degree + 1):
            for n in range(degree, order - 1, -1):
                rise = differences[n] - differences[n - 1]
                differences[n] = rise / (points[n] - points[n - order])
        for point, difference in zip(points[::-1], differences[::-1], strict=True):
            raised = zip([difference, *coefficients], [*coefficients, Decimal(0)], strict=True)
            coefficients = [lower - point * own for lower, own in raised]
    return list(map(float, coefficients))


def in_parts(digits: str, *places: int) -> list[float]:
    """Return floats that add up to a long decimal number. Each but the last ends at a binary place.

    A product of such a part with a small whole number is exact.
    """
    parts = []
    with localcontext(_PRECISE):
        rest = Decimal(digits)
        for place in places:
            parts.append(round(rest * 2**place) / 2**place)
            rest -= Decimal(parts[-1])
    return [*parts, float(rest)]
