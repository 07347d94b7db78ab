"""Penalties on the size of a parameter, added to its gradient."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.ops.complex import sign


class WeightDecayRegularizer:
    """The base of penalties. Calling one gives the term to add to the gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: Any = None) -> Tensor:
        """Return the gradient of the penalty on `param`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _Decay(WeightDecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    @staticmethod
    def derivative(param: Tensor) -> Tensor:
        """Return the gradient of the penalty for a coefficient of 1."""
        raise NotImplementedError

    def __call__(self, param: Tensor, grad: Tensor, block: Any = None) -> Tensor:
        """Return the gradient of the penalty on `param`."""
        return self._coeff * self.derivative(param)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self._coeff)

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(_Decay):
    """The penalty `coeff * sum(abs(param))`, which drives weights to exactly zero."""

    @staticmethod
    def derivative(param: Tensor) -> Tensor:
        """Return the sign of `param`."""
        return sign(param)


class L2Decay(_Decay):
    """The penalty `coeff / 2 * sum(param ** 2)`, which keeps weights small."""

    @staticmethod
    def derivative(param: Tensor) -> Tensor:
        """Return `param`."""
        return param


def as_regularizer(weight_decay: Any) -> WeightDecayRegularizer | None:
    """Return the penalty that a `weight_decay` argument means. A number is `L2Decay`."""
    if isinstance(weight_decay, (int, float)):
        return L2Decay(weight_decay)
    if weight_decay is None or callable(weight_decay):
        return weight_decay
    found = type(weight_decay).__name__
    raise TypeError(f"weight_decay must be a number, L1Decay or L2Decay, not {found}")
