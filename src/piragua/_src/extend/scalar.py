"""Scalar functions that also take tensors, so that a user's functor is its own decomposition."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.dispatch import Tensor
from piragua._src.ops import comparison, exponential, rounding, special, trigonometry
from piragua._src.ops.elementwise import Elementwise

__all__ = [
    "atan",
    "ceil",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sin",
    "sqrt",
    "tanh",
    "where",
]


def _scalar_form(op: Elementwise) -> Callable[..., Scalar]:
    primitive = getattr(scalar, op.label)

    def call(*args: Scalar) -> Scalar:
        if any(isinstance(arg, Tensor) for arg in args):
            return op(*args)
        if all(type(arg) in (bool, int, float) for arg in args):
            return np.asarray(primitive(*args)).item()  # NumPy's float64 would widen what it meets
        return primitive(*args)

    call.__name__ = call.__qualname__ = op.label
    call.__doc__ = op.__doc__
    return call


maximum, minimum = _scalar_form(comparison.maximum), _scalar_form(comparison.minimum)
floor, ceil = _scalar_form(rounding.floor), _scalar_form(rounding.ceil)
exp, expm1 = _scalar_form(exponential.exp), _scalar_form(exponential.expm1)
log, log1p = _scalar_form(exponential.log), _scalar_form(exponential.log1p)
sin, cos = _scalar_form(trigonometry.sin), _scalar_form(trigonometry.cos)
atan, tanh = _scalar_form(trigonometry.atan), _scalar_form(trigonometry.tanh)
sqrt, erf = _scalar_form(exponential.sqrt), _scalar_form(special.erf)
where = _scalar_form(comparison.where)
