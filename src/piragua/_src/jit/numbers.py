"""Tensors that stand for what is a Python number, or a NumPy array, in eager code.

An unknown size is one, and so is a number that a region changes. Among themselves they keep
Python's precision, beside a real tensor they take its dtype, and a call gives them back as numbers.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ops.basic import as_type, detach, reshape
from piragua._src.tensor import properties

_SAMPLES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}
_BITWISE = (operator.and_, operator.or_, operator.xor)


class Role(enum.Enum):
    """What a tensor stands for."""

    NUMBER = enum.auto()
    ARRAY = enum.auto()


def role_of(value: object) -> Role | None:
    """Return what `value` stands for, if it is such a tensor."""
    return vars(value).get("_role") if type(value) is Symbolic else None


def in_role(value: Any, role: Role | None) -> Any:
    """Return a new handle on a tensor, with a role. Anything else comes back as it is."""
    if type(value) is not Symbolic:
        return value
    handle = symbolic(value._value)
    if role is not None:
        vars(handle)["_role"] = role
    return handle


def number(value: Any) -> Any:
    """Return a tensor with no axes as one that stands for a number."""
    return in_role(value, Role.NUMBER)


def is_number(value: object) -> bool:
    """Tell whether `value` is a real Python number, or a tensor that stands for one."""
    return isinstance(value, (int, float)) or role_of(value) is Role.NUMBER


def shown_size(size: Any) -> Any:
    """Return a size as the user's code gets it."""
    return number(properties.shown_size(size))


def item(tensor: Tensor, kind: type | None = None) -> Any:
    """Return the stand-in for `tensor.item()`, or for `kind(tensor)`."""
    kind = kind or type(_SAMPLES[tensor.dtype.kind])
    dtype = dtypes.as_dtype(np.dtype(kind))
    tensor = state.tracer.lift(tensor)
    tensor = tensor if tensor.stop_gradient else detach(tensor)
    return number(as_type(reshape(tensor, ()) if tensor.ndim else tensor, dtype))


def sample(tensor: Tensor) -> Any:
    """Return a Python number of the type that `tensor` stands for."""
    return _SAMPLES[tensor.dtype.kind]


def plain(value: Any, beside: object = None) -> Any:
    """Return a tensor that has a role as an ordinary one, in the dtype that a number would get."""
    role = role_of(value)
    if role is Role.NUMBER:
        other = beside.dtype if isinstance(beside, Tensor) else dtypes.bool_
        value = as_type(value, dtypes.promote_with_number(other, sample(value)))
    return value if role is None else in_role(value, None)


def without_roles(value: Any) -> Any:
    """Return the arguments of a call with `plain` applied, also inside lists, tuples and dicts."""
    if isinstance(value, dict):
        changed = {key: without_roles(part) for key, part in value.items()}
        return value if all(map(operator.is_, changed.values(), value.values())) else changed
    if not isinstance(value, (list, tuple)):
        return plain(value)
    parts = list(map(without_roles, value))
    if all(map(operator.is_, parts, value)):
        return value
    return parts if isinstance(value, list) else tuple(parts)


def as_python(tensor: Any, role: Role | None) -> Any:
    """Return an eager tensor as what it stood for."""
    return tensor if role is None else tensor.item() if role is Role.NUMBER else tensor.numpy()


def applied(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply one of Python's operators."""
    roles = set(map(role_of, operands)) - {None}
    if not roles:
        return function(*operands)
    tensors = [x for x in operands if isinstance(x, Tensor) and role_of(x) is None]
    if tensors:
        return function(*(plain(x, tensors[0]) for x in operands))
    arrays = [x for x in operands if role_of(x) is Role.ARRAY or isinstance(x, np.ndarray)]
    if not all(isinstance(x, (int, float, Tensor, np.generic, np.ndarray)) for x in operands):
        return function(*operands)
    samples = [
        np.zeros(0, x.dtype.numpy) if role_of(x) is Role.ARRAY else sample(x) if role_of(x) else x
        for x in operands
    ]
    dtype = np.result_type(*samples)
    if function is operator.truediv and dtype.kind in "biu":
        dtype = np.dtype(float)
    elif dtype.kind == "b" and not arrays and function not in _BITWISE:
        dtype = np.dtype(int)
    wanted = dtypes.as_dtype(dtype)
    result = function(*(_converted(x, wanted) for x in operands))
    return in_role(result, Role.ARRAY if arrays else Role.NUMBER)


def _converted(value: Any, dtype: dtypes.DType) -> Any:
    if isinstance(value, Tensor):
        return as_type(value, dtype)
    return value.item() if isinstance(value, np.generic) else value
