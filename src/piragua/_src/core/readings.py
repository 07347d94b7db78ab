"""The number that a user's code reads while it is traced for other values than those at hand."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core.assumptions import Assumptions, StepNumber, if_equal
from piragua._src.core.sizes import Dim, Size

_Binary = Callable[[Any, Any], Any]
_OPERANDS = (int, float, complex, np.generic, np.ndarray)


def computed(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a pure function of numbers. The result is a Reading if each call can work it out."""
    for operand in operands:
        if type(operand) is Reading and operand.assumptions.is_active:
            result = operand.assumptions.compute(function, operands)
            if result is not NotImplemented:
                return result
            break
    return function(*map(fixed, operands))


def fixed(value: Any) -> Any:
    """Return a Reading's value, which the trace then depends on, and anything else as it is."""
    if type(value) is not Reading:
        return value
    value.assumptions.fix(value.term)
    return value.example


def example_of(value: Any) -> Any:
    """Return what a Reading is in this call, and anything else as it is. Nothing is assumed."""
    return value.example if type(value) is Reading else value


def _size_of(number: Any) -> Size:
    return number.term if type(number) is Reading else int(number)


def _are_sizes(reading: Reading, other: Any) -> bool:
    """Tell whether the two can be combined as sizes are."""
    assumptions = reading.assumptions
    if type(other) is Reading and other.assumptions is not assumptions:
        return False
    is_integer = isinstance(other, assumptions.integer_types)
    return is_integer and isinstance(reading.term, Dim) and assumptions.is_active


def _binary(function: _Binary, is_reflected: bool = False) -> Any:
    def method(self: Reading, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        pair = (other, self) if is_reflected else (self, other)
        return computed(function, *pair)

    return method


def _arithmetic(function: _Binary, is_reflected: bool = False) -> Any:
    otherwise = _binary(function, is_reflected)

    def method(self: Reading, other: Any) -> Any:
        if not _are_sizes(self, other):
            return otherwise(self, other)
        left, right = (other, self) if is_reflected else (self, other)
        if function in (operator.floordiv, operator.mod) and not right:
            raise ZeroDivisionError("integer division or modulo by zero")
        return reading(function(_size_of(left), _size_of(right)), self.assumptions)

    return method


def _comparison(function: _Binary, slack: Callable[[Size], Size]) -> Any:
    otherwise = _binary(function)

    def method(self: Reading, other: Any) -> Any:
        if not _are_sizes(self, other):
            return otherwise(self, other)
        gap = _size_of(self) - _size_of(other)
        return self.assumptions.holds(slack(gap)) != (function is operator.ne)

    return method


def _rounding(function: Callable[..., Any]) -> Any:
    def method(self: Reading, *digits: int) -> Any:
        if isinstance(self.term, Dim) and not digits:
            return self
        return computed(function, self, *digits)

    return method


class Reading:
    """Passes for the int or float `example`, and stays a formula through arithmetic.

    A comparison becomes a condition of the trace, and so does the value if anything else is done
    with it. It is no subclass of its type, since C code would then take its value unseen.
    """

    __slots__ = ("assumptions", "example", "term")

    def __init__(
        self, term: Dim | StepNumber, assumptions: Assumptions, example: Any = None
    ) -> None:
        self.term = term  # an int is always a Dim
        self.assumptions = assumptions
        self.example = assumptions.example(term) if isinstance(term, Dim) else example

    @property
    def size(self) -> Size:
        """What an op gets for a length or an index: the value, if a cache has kept it too long."""
        if isinstance(self.term, Dim) and self.assumptions.is_active:
            return self.assumptions.as_size(self.term)
        if self._is_numpy_integer():
            integer: Reading = computed(int, self)
            return integer.size
        return operator.index(self)

    @property
    def number(self) -> Any:
        """What an op gets for a number. A float stays a Reading, for the tracer to replace."""
        if not self.assumptions.is_active:
            plain = fixed(self)
            return plain.item() if isinstance(plain, np.generic) else plain
        if isinstance(self.term, Dim):
            return self.assumptions.as_number(self.term)
        if self._is_numpy_integer():
            return computed(int, self).number
        return computed(float, self)

    def _is_numpy_integer(self) -> bool:
        return isinstance(self.example, np.integer) and self.assumptions.is_active

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, True)
    __lshift__, __rlshift__ = _binary(operator.lshift), _binary(operator.lshift, True)
    __rshift__, __rrshift__ = _binary(operator.rshift), _binary(operator.rshift, True)
    __and__, __rand__ = _binary(operator.and_), _binary(operator.and_, True)
    __or__, __ror__ = _binary(operator.or_), _binary(operator.or_, True)
    __xor__, __rxor__ = _binary(operator.xor), _binary(operator.xor, True)
    __eq__ = _comparison(operator.eq, lambda gap: if_equal(gap, 0))
    __ne__ = _comparison(operator.ne, lambda gap: if_equal(gap, 0))
    __ge__ = _comparison(operator.ge, lambda gap: gap)
    __gt__ = _comparison(operator.gt, lambda gap: gap - 1)
    __le__ = _comparison(operator.le, lambda gap: -gap)
    __lt__ = _comparison(operator.lt, lambda gap: -gap - 1)
    __floor__, __ceil__ = _rounding(math.floor), _rounding(math.ceil)
    __trunc__, __round__ = _rounding(math.trunc), _rounding(round)

    def __neg__(self) -> Any:
        return 0 - self if isinstance(self.term, Dim) else computed(operator.neg, self)

    def __pos__(self) -> Reading:
        return self

    def __invert__(self) -> Any:
        return computed(operator.invert, self)

    def __abs__(self) -> Any:
        if not isinstance(self.term, Dim):
            return computed(abs, self)
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(fixed(self))

    def __int__(self) -> int:
        return int(fixed(self))

    def __float__(self) -> float:
        return float(fixed(self))

    def __hash__(self) -> int:
        return hash(fixed(self))

    def __repr__(self) -> str:
        return repr(fixed(self))

    def __str__(self) -> str:
        return str(fixed(self))

    def __format__(self, specification: str) -> str:
        return format(fixed(self), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(fixed(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.example), (fixed(self),)

    def __getattr__(self, name: str) -> Any:
        member = getattr(type(self.example), name)  # a probe for what it lacks must not fix it
        if name == "item":  # ops call it on NumPy's scalars
            return lambda *position: computed(member, self, *position)
        return getattr(fixed(self), name)


def type_of(value: object) -> type:
    """`type`, for converted code, to which a Reading is a number."""
    return type(example_of(value))


def reading(size: Size, assumptions: Assumptions) -> Any:
    """Return a size whose symbols were all freed as user code gets it."""
    return Reading(size, assumptions) if isinstance(size, Dim) else size
