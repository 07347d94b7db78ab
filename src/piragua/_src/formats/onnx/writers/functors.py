"""Writes an elementwise op that ONNX lacks by running its scalar functor on tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from piragua._src.codegen.scalar import Generated
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.opdef import OPS
from piragua._src.formats.onnx.nodes import node, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import comparison, exponential, rounding
from piragua._src.ops.basic import as_type, expand, filled_like, full, widened
from piragua._src.ops.elementwise import Elementwise


def spelled_out(op: Elementwise, *args: Any) -> Tensor:
    """Return the result of `op`, computed by the ops that its functor is made of."""
    meta = wanted()
    arguments = [_Traced(widened(x)) if isinstance(x, Tensor) else x for x in args]
    try:
        result = op.functor(*arguments).tensor
    except NotImplementedError:  # the name of the op says enough
        raise NotImplementedError from None
    result = result if result.meta.shape == meta.shape else expand(result, meta.shape)
    return as_type(result, meta.dtype)


def _fmod(x: Tensor, y: Any) -> Tensor:
    y = y if isinstance(y, Tensor) else full((), y, x.dtype)
    return node("Mod", x, y, out=(x + y).meta, fmod=1)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _copysign(x: Tensor, y: Tensor) -> Tensor:
    return abs(x) * (1 - 2 * as_type(_signbit(y), y.dtype))  # a runtime's Where may lose -0.0


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for the rounding of `1 + x`."""
    whole = 1 + x
    log = exponential.log(whole)
    corrected = comparison.where(whole == math.inf, log, log * (x / (whole - 1)))
    return comparison.where(whole == 1, x, corrected)


def _expm1(x: Tensor) -> Tensor:
    """Near 0 it is the first terms of its series, since the subtraction would cancel."""
    near = 1e-4 if x.dtype is dtypes.float64 else 3e-2
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24)))
    return comparison.where(abs(x) < near, series, exponential.exp(x) - 1)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = comparison.maximum(abs(x), abs(y)), comparison.minimum(abs(x), abs(y))
    ratio = comparison.where(large == small, 1, small / large)
    return large * exponential.sqrt(1 + ratio * ratio)


# The functions of `codegen.scalar` that are not an op of their name with a rule of its own.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "full_like": filled_like,
    "power": exponential.pow,
    "rint": rounding.round,
    "trunc": lambda x: comparison.where(x < 0, rounding.ceil(x), rounding.floor(x)),
    "fmod": _fmod,
    "signbit": _signbit,
    "copysign": _copysign,
    "isfinite": lambda x: abs(x) < math.inf,
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: exponential.log(x) / math.log(2),
    "log10": lambda x: exponential.log(x) / math.log(10),
    "hypot": _hypot,
}


class _Traced(Generated):
    """A tensor, as a functor's argument."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def primitive(self, name: str, *args: Any) -> _Traced:
        op = OPS.get(f"pd_op.{name}")
        function = _FUNCTIONS.get(name, op if op in ONNX.writers else None)
        if function is None:
            raise NotImplementedError
        return _applied(function, *args)


def _applied(function: Callable[..., Tensor], *args: Any) -> _Traced:
    return _Traced(function(*(x.tensor if isinstance(x, _Traced) else x for x in args)))


def _add_operator(name: str, is_reflected: bool) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(_Traced, f"__{name}__", lambda *args: _applied(function, *args))
    if is_reflected:
        setattr(_Traced, f"__r{name}__", lambda x, y: _applied(function, y, x))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _add_operator(_name, is_reflected=True)
for _name in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"):
    _add_operator(_name, is_reflected=False)
