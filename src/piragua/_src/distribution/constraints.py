"""Tests of whether values lie in a set."""

from __future__ import annotations

from piragua._src.dispatch import Tensor

__all__ = ["Constraint", "Positive", "Range", "Real", "Simplex", "positive", "real", "simplex"]

_SUM_TOLERANCE = 1e-6


class Constraint:
    """A set of values. A subclass defines `__call__`."""

    def __call__(self, value: Tensor) -> Tensor:
        """Tell of each value whether it is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    def check(self, value: Tensor) -> Tensor:
        """Tell of each value whether it is in the set."""
        return self(value)


class Real(Constraint):
    """Everything but NaN."""

    def __call__(self, value: Tensor) -> Tensor:
        return value == value


class Range(Constraint):
    """The numbers from `lower` to `upper`, with both ends."""

    def __init__(self, lower: float | Tensor, upper: float | Tensor) -> None:
        self._lower, self._upper = lower, upper

    def __call__(self, value: Tensor) -> Tensor:
        return (value >= self._lower) & (value <= self._upper)


class Positive(Constraint):
    """The numbers that are not negative."""

    def __call__(self, value: Tensor) -> Tensor:
        return value >= 0


class Simplex(Constraint):
    """The vectors of probabilities, along the last axis."""

    def __call__(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _SUM_TOLERANCE)


real, positive, simplex = Real(), Positive(), Simplex()
