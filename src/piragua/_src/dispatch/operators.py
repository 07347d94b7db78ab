"""Python's operators on tensors. They find their ops by name, since ops are defined above here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.sizes import Dim
from piragua._src.dispatch.state import OPS

if TYPE_CHECKING:
    from piragua._src.dispatch.tensor import Tensor


def _unary(name: str) -> Callable[[Any], Tensor]:
    key = f"pd_op.{name}"
    return lambda self: OPS[key](self)


def _binary(name: str) -> Callable[[Any, Any], Tensor]:
    key = f"pd_op.{name}"

    def operator(self: Any, other: Any) -> Any:
        if not isinstance(other, _KNOWN):
            return NotImplemented
        given: Any = other
        try:
            return OPS[key](self, other)
        except DTypeError:
            if not isinstance(other, Operators) or self.dtype is given.dtype:
                raise
        # Paddle 3 refuses a float beside an integer, but much code relies on what Paddle 2 took.
        dtype = dtypes.join(self.dtype, given.dtype)
        return OPS[key](self.astype(dtype), given.astype(dtype))

    return operator


def _reflected(name: str) -> Callable[[Any, Any], Tensor]:
    key = f"pd_op.{name}"
    return lambda self, other: (
        OPS[key](other, self) if isinstance(other, _KNOWN) else NotImplemented
    )


class Operators:
    """Arithmetic and comparison. There is no `+=`, so `x += 1` rebinds `x`, as in Paddle."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `array + tensor` come to `__radd__`

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("bitwise_not")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pos__(self: Any) -> Tensor:
        return self


_KNOWN = (Operators, float, int, complex, np.ndarray, np.generic, Dim, list, tuple)
