"""Python's operators on tensors. They find their ops by name, since ops are defined above here.

There is no `+=`, so `x += 1` rebinds `x`, as in Paddle.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.sizes import Dim
from piragua._src.dispatch.calls import cached_operator
from piragua._src.dispatch.opdef import OPS
from piragua._src.dispatch.tensor import Tensor

_OPERANDS = (Tensor, float, int, complex, np.ndarray, np.generic, Dim, list, tuple)
_UNARY = {"neg": "neg", "abs": "abs", "invert": "bitwise_not"}
_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_COMPARISONS = {
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    def operator(self: Tensor) -> Tensor:
        return OPS[name](self)

    return operator


def _binary(name: str) -> Callable[[Tensor, object], Tensor]:
    def operator(self: Tensor, other: object) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        try:
            return OPS[name](self, other)
        except DTypeError:
            if not isinstance(other, Tensor) or self.dtype is other.dtype:
                raise
        # Paddle 3 refuses a float beside an integer, but much code relies on what Paddle 2 took.
        dtype = dtypes.join(self.dtype, other.dtype)
        return OPS[name](self.astype(dtype), other.astype(dtype))

    # The exponent's value decides which ops run, so `pow` keeps its own entries.
    return operator if name == "pd_op.pow" else cached_operator(operator)


def _reflected(name: str) -> Callable[[Tensor, object], Tensor]:
    def operator(self: Tensor, other: object) -> Tensor:
        return OPS[name](other, self) if isinstance(other, _OPERANDS) else NotImplemented

    return cached_operator(operator)


def _positive(self: Tensor) -> Tensor:
    return self


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "__pos__": _positive,
    **{f"__{key}__": _unary(f"pd_op.{op}") for key, op in _UNARY.items()},
    **{f"__{key}__": _binary(f"pd_op.{op}") for key, op in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{key}__": _reflected(f"pd_op.{op}") for key, op in _ARITHMETIC.items()},
}
for _name, _operator in OPERATORS.items():
    setattr(Tensor, _name, _operator)
