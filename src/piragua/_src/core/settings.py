"""A float setting, such as an epsilon, while its function is traced for any value of it."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias


@dataclasses.dataclass(frozen=True)
class Argument:
    """One of the function's float settings, by its number."""

    number: int


class Applied(NamedTuple):
    """A function of Python numbers, on expressions."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


Expression: TypeAlias = "Argument | Applied | float"
# The conditions under which a trace holds: each expression must come to its value.
Guards: TypeAlias = "dict[Expression, bool | str]"


def evaluate(expression: Expression, values: Sequence[float]) -> Any:
    """Return what an expression comes to, by Python's own arithmetic, for these settings."""
    if isinstance(expression, Argument):
        return values[expression.number]
    if isinstance(expression, Applied):
        return expression.function(*[evaluate(operand, values) for operand in expression.operands])
    return expression


def hold(guards: Guards, values: Sequence[float]) -> bool:
    """Tell whether traced code would have taken the same way for these settings."""
    try:
        return all(evaluate(expression, values) == wanted for expression, wanted in guards.items())
    except (ArithmeticError, TypeError):
        return False


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Setting, *others: Any) -> Any:
        if not all(isinstance(other, (int, float)) for other in others):
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        return self._derive(function, operands)

    return method


class Setting:
    """Passes for a float, and stays an expression under arithmetic. A comparison becomes a guard.

    It is no subclass of float, since C code would then take its value unseen.
    """

    __slots__ = ("_guards", "example", "expression")

    def __init__(self, expression: Expression, example: float, guards: Guards) -> None:
        self.expression = expression
        self.example = example  # its value in the call that is traced
        self._guards = guards

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def _derive(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        expression = Applied(
            function, tuple(x.expression if type(x) is Setting else x for x in operands)
        )
        value = function(*(x.example if type(x) is Setting else x for x in operands))
        if isinstance(value, float):
            return Setting(expression, value, self._guards)
        self._guards[expression] = value
        return value

    def __float__(self) -> float:
        """Return its value, for which alone the trace then holds."""
        self._derive(repr, [self])  # unlike `==`, it tells the zeros apart and matches NaN
        return self.example

    def __format__(self, spec: str) -> str:
        return format(self.example, spec)  # for an error's message

    def __repr__(self) -> str:
        return repr(self.example)

    __add__, __radd__ = _method(operator.add), _method(operator.add, True)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, True)
    __mul__, __rmul__ = _method(operator.mul), _method(operator.mul, True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, True)
    __pow__, __rpow__ = _method(operator.pow), _method(operator.pow, True)
    __neg__, __abs__, __bool__ = _method(operator.neg), _method(abs), _method(bool)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __hash__ = object.__hash__
