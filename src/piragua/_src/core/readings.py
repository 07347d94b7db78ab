"""The size that a user's code reads while a model with known shapes is traced for any shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core.assumptions import Assumptions, current, if_equal
from piragua._src.core.sizes import Dim, Size


def _size_of(number: Any) -> Size:
    return number.size if type(number) is Reading else int(number)


def _arithmetic(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: Reading, other: Any) -> Any:
        if not isinstance(other, (int, np.integer)):
            return _on_value(function, is_reflected)(self, other)
        pair = (_size_of(other), self.size) if is_reflected else (self.size, _size_of(other))
        function(*map(self.assumptions.example, pair))  # as an int would, it may divide by zero
        return reading(function(*pair), self.assumptions)

    return method


def _comparison(function: Callable[[Any, Any], Any], slack: Callable[[Size], Size]) -> Any:
    def method(self: Reading, other: Any) -> Any:
        if not isinstance(other, (int, np.integer)):
            return _on_value(function)(self, other)
        gap = self.size - _size_of(other)
        return self.assumptions.holds(slack(gap)) != (function is operator.ne)

    return method


def _on_value(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: Reading, other: Any) -> Any:
        if not isinstance(other, (int, float, complex, np.generic, np.ndarray)):
            return NotImplemented
        return function(other, int(self)) if is_reflected else function(int(self), other)

    return method


class Reading:
    """Passes for an int, and stays a formula for as long as only integer arithmetic is done.

    Whatever else is done with it becomes a condition of the Program. It is no subclass of int,
    since C code would then take its value unseen.
    """

    __slots__ = ("_size", "assumptions")

    def __init__(self, size: Dim, assumptions: Assumptions) -> None:
        self._size, self.assumptions = size, assumptions

    @property
    def size(self) -> Size:
        """The formula, or just the value if a cache has kept it beyond its trace."""
        return self._size if current() is self.assumptions else int(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __index__(self) -> int:
        value = self.assumptions.value_of(self._size)
        assert value is not None
        return value

    __int__ = __index__
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __truediv__, __rtruediv__ = _on_value(operator.truediv), _on_value(operator.truediv, True)
    __pow__, __rpow__ = _on_value(operator.pow), _on_value(operator.pow, True)
    __lshift__, __rlshift__ = _on_value(operator.lshift), _on_value(operator.lshift, True)
    __rshift__, __rrshift__ = _on_value(operator.rshift), _on_value(operator.rshift, True)
    __and__ = __rand__ = _on_value(operator.and_)
    __or__ = __ror__ = _on_value(operator.or_)
    __xor__ = __rxor__ = _on_value(operator.xor)
    __eq__ = _comparison(operator.eq, lambda gap: if_equal(gap, 0))
    __ne__ = _comparison(operator.ne, lambda gap: if_equal(gap, 0))
    __ge__ = _comparison(operator.ge, lambda gap: gap)
    __gt__ = _comparison(operator.gt, lambda gap: gap - 1)
    __le__ = _comparison(operator.le, lambda gap: -gap)
    __lt__ = _comparison(operator.lt, lambda gap: -gap - 1)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Reading:
        return self

    __floor__ = __ceil__ = __trunc__ = __pos__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(int(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (int(self),)

    def __getattr__(self, name: str) -> Any:
        getattr(int, name)  # a mere probe for what no int has must not fix the size
        return getattr(int(self), name)


def type_of(value: object) -> type:
    """`type`, for converted code, to which a Reading is an int."""
    return int if type(value) is Reading else type(value)


def reading(size: Size, assumptions: Assumptions) -> Any:
    """Return a size whose symbols were all freed as user code gets it."""
    return Reading(size, assumptions) if isinstance(size, Dim) else size
