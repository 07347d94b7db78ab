"""Tensors that stand for what is a Python number, or a NumPy array, in eager code.

An unknown size is one, and so is a number that a region changes. Among themselves they keep
Python's precision, beside a real tensor they take its dtype, and a call gives them back as numbers.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import UnknownValueError
from piragua._src.core.readings import Reading, computed, example_of, fixed
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.jit.modes import current
from piragua._src.ops.arithmetic import neg
from piragua._src.ops.basic import as_type, detach, reshape
from piragua._src.ops.checks import provided
from piragua._src.tensor import properties

_SAMPLES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}
_GROWING = {"mul": operator.mul, "pow": operator.pow, "lshift": lambda a, b: a * 2.0**b}
_DIVIDING = ("truediv", "floordiv", "mod")
_BITWISE = ("and", "and_", "or", "or_", "xor")


class StandsFor(enum.Enum):
    """What a tensor stands for."""

    NUMBER = enum.auto()
    ARRAY = enum.auto()


def role_of(value: object) -> StandsFor | None:
    """Return what `value` stands for, if it is such a tensor."""
    return vars(value).get("_role") if type(value) is Symbolic else None


def in_role(value: Any, role: StandsFor | None) -> Any:
    """Return a new handle on a tensor, with a role. Anything else comes back as it is."""
    if type(value) is not Symbolic:
        return value
    handle = symbolic(value._value)
    if role is not None:
        vars(handle)["_role"] = role
    return handle


def number(value: Any) -> Any:
    """Return a tensor with no axes as one that stands for a number."""
    return in_role(value, StandsFor.NUMBER)


def is_number(value: object) -> bool:
    """Tell whether `value` is a real Python number, or a tensor that stands for one."""
    return isinstance(value, (int, float)) or role_of(value) is StandsFor.NUMBER


def shown_size(size: Any) -> Any:
    """Return a size as the user's code gets it."""
    return number(properties.shown_size(size))


def item(tensor: Tensor, kind: type | None = None) -> Any:
    """Return the stand-in for `tensor.item()`, or for `kind(tensor)`."""
    kind = kind or type(sample(tensor))
    dtype = dtypes.as_dtype(np.dtype(kind))
    tensor = current_tracer().lift(tensor)
    tensor = tensor if tensor.stop_gradient else detach(tensor)
    return number(as_type(reshape(tensor, ()) if tensor.ndim else tensor, dtype))


def sample(tensor: Tensor) -> Any:
    """Return a Python number of the type that `tensor` stands for."""
    return _SAMPLES[tensor.dtype.kind]


def type_of(value: Any) -> type:
    """Return the type that `value` stands for."""
    role = role_of(value)
    if role is None:
        return type(example_of(value))
    return np.ndarray if role is StandsFor.ARRAY else type(sample(value))


def plain(value: Any, beside: object = None) -> Any:
    """Return a tensor that has a role as an ordinary one, in the dtype that a number would get."""
    role = role_of(value)
    if role is StandsFor.NUMBER:
        other = beside.dtype if isinstance(beside, Tensor) else dtypes.bool_
        value = as_type(value, dtypes.promote_with_number(other, sample(value)))
    return value if role is None else in_role(value, None)


def without_roles(value: Any) -> Any:
    """Return the arguments of a call with `plain` applied, also inside lists, tuples and dicts."""

    def is_plain(part: Any) -> bool:
        return not any(map(role_of, leaves(part)))

    return tree_map(plain, value, is_plain)


def as_python(tensor: Any, role: StandsFor | None) -> Any:
    """Return an eager tensor as what it stood for."""
    return tensor if role is None else tensor.item() if role is StandsFor.NUMBER else tensor.numpy()


def applied(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply one of Python's operators."""
    roles = set(map(role_of, operands)) - {None}
    if not roles:
        if isinstance(operands[0], np.generic) and type(operands[-1]) is Reading:
            return computed(function, *operands)  # NumPy would take its value
        return function(*operands)
    tensors = [x for x in operands if isinstance(x, Tensor) and role_of(x) is None]
    if tensors:
        return function(*(plain(x, tensors[0]) for x in operands))
    arrays = [x for x in operands if role_of(x) is StandsFor.ARRAY or isinstance(x, np.ndarray)]
    if function in (operator.mul, operator.imul) and any(isinstance(x, Sequence) for x in operands):
        raise UnknownValueError("repeating a list or a text needs the value of a tensor")
    if not all(isinstance(x, (int, float, Tensor, np.generic, np.ndarray)) for x in operands):
        return function(*operands)
    samples = [
        np.zeros(0, x.dtype.numpy)
        if role_of(x) is StandsFor.ARRAY
        else sample(x)
        if role_of(x)
        else x
        for x in map(example_of, operands)
    ]
    dtype = np.result_type(*samples)
    name = function.__name__.removeprefix("i")
    if dtype.kind in "biu" and (name == "truediv" or (name == "pow" and _is_negative(operands[1]))):
        dtype = np.dtype(float)
    elif dtype.kind == "b" and not arrays and name not in _BITWISE:
        dtype = np.dtype(int)
    wanted = dtypes.as_dtype(dtype)
    converted = [_converted(x, wanted) for x in operands]
    if not arrays:
        converted[-1] = _checked(name, converted[-1])
    result = function(*converted)
    if name in _GROWING and not arrays and wanted is dtypes.int64:
        result = _within_64_bits(result, _GROWING[name], converted)
    return in_role(result, StandsFor.ARRAY if arrays else StandsFor.NUMBER)


def _is_negative(exponent: Any) -> bool:
    """Guess the sign of an exponent, which decides whether a power is an integer."""
    if not isinstance(exponent, Symbolic):
        return exponent < 0
    maker = exponent._value.producer
    return maker is not None and maker.definition is neg


def _checked(name: str, operand: Any) -> Any:
    """Have a run stop where Python would raise an error, or give another type."""
    tracing = current()
    if type(operand) is Reading and name in _DIVIDING and operand == 0:
        return fixed(operand)
    if not isinstance(operand, Symbolic) or tracing is None:
        return operand
    if name == "pow" and operand.dtype.kind == "i":
        return provided(operand, operand >= 0, "an integer is raised to a negative power")
    if name in _DIVIDING and tracing.mode.may_run_eagerly:
        return provided(operand, operand != 0, "a number is divided by zero")
    return operand


def _within_64_bits(result: Any, estimate: Callable[..., Any], operands: list[Any]) -> Any:
    """Have a run stop where Python's integers would go on growing. Sizes are checked anyway."""
    tracing = current()
    contents = tuple(x._value.elements() for x in operands if isinstance(x, Symbolic))
    are_sizes = all(symbol.is_length for symbol in sizes.symbols_in(contents))
    if tracing is None or not tracing.mode.may_run_eagerly or are_sizes:
        return result
    rough = estimate(*(_converted(x, dtypes.float64) for x in operands))
    return provided(result, abs(rough) < 2.0**62, "an integer does not fit in 64 bits")


def _converted(value: Any, dtype: dtypes.DType) -> Any:
    if isinstance(value, Tensor):
        return as_type(value, dtype)
    return value.item() if isinstance(value, np.generic) else value
