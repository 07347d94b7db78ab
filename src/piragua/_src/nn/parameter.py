"""Tensors that are trained, and how they are made."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, names
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.nn.initializers import (
    Constant,
    Initializer,
    XavierUniform,
    global_initializers,
    note_initializer,
)
from piragua._src.ops.basic import check_lengths, meta_of

__all__ = ["ParamAttr", "create_parameter"]


class Parameter(Tensor):
    """A tensor that a Layer owns and an optimizer updates. It holds data in every mode.

    `Parameter(data, requires_grad=True)` shares the memory of `data`; `Parameter(shape, dtype)`
    starts as zeros. Keywords become attributes.
    """

    persistable = True
    regularizer: Any = None
    need_clip = True
    do_model_average: bool | None = None
    _init_func: Callable[..., Any] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Parameter:
        """Return an empty handle, whichever way the arguments describe it."""
        return object.__new__(cls)

    def __init__(self, data: Any = None, requires_grad: Any = True, **attributes: Any) -> None:
        data = attributes.pop("shape", [0] if data is None else data)
        if isinstance(data, (list, tuple)):
            dtype = attributes.pop("dtype", requires_grad)
            dtype = dtypes.default_float() if isinstance(dtype, bool) else dtypes.as_dtype(dtype)
            check_lengths(as_ints(data))
            data, requires_grad = devices.free(np.zeros(as_ints(data), dtype.numpy)), True
        self.meta = meta_of(data, "Parameter: data")
        self._array, self._version = data._contiguous(), data._counter()
        self._name = attributes.pop("name", None) or names.unique_name("_eager_param_base")
        self.stop_gradient = not requires_grad
        self.optimize_attr = {"learning_rate": 1.0}
        for name, value in attributes.items():
            setattr(self, name, value)

    @classmethod
    def from_tensor(cls, tensor: Tensor, **attributes: Any) -> Parameter:
        """Return a parameter that shares the memory of `tensor`."""
        return cls(tensor, **attributes)

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if not isinstance(trainable, bool):
            raise ValueError(f"trainable must be a bool, not {type(trainable).__name__}")
        self.stop_gradient = not trainable

    def set_init_func(self, function: Callable[..., Any]) -> None:
        """Choose what `initialize` calls, with this parameter and None."""
        self._init_func = function

    def initialize(self) -> None:
        """Give a parameter that was made inside `LazyGuard` its first value."""
        if self._init_func is None:
            raise RuntimeError(f"{self._name} already has its first value")
        with using(tracer=None, grad_enabled=False):
            self._init_func(self, None)
        self._init_func = None

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    __str__ = __repr__


@dataclasses.dataclass(eq=False)
class ParamAttr:
    """A parameter's name, its initializer, and how optimizers treat it."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {
            "name": str | None,
            "initializer": Initializer | None,
            "learning_rate": int | float,
            "trainable": bool,
            "need_clip": bool,
        }
        for field, kind in kinds.items():
            if not isinstance(getattr(self, field), kind):
                raise ArgumentError(f"ParamAttr: {field} cannot be {getattr(self, field)!r:.60}")
        if self.name == "":
            raise ValueError("ParamAttr: name cannot be empty")

    @staticmethod
    def _to_attr(description: Any) -> Any:
        """Return the ParamAttr for what a layer's `weight_attr` may be, or False for none."""
        if description is False or isinstance(description, ParamAttr):
            return description
        if description is None or description is True:
            return ParamAttr()
        if isinstance(description, (list, tuple)):
            return [ParamAttr._to_attr(item) for item in description]
        if isinstance(description, str):
            return ParamAttr(name=description or None)
        if isinstance(description, Initializer):
            return ParamAttr(initializer=description)
        if hasattr(description, "_coeff"):  # regularizers belong to a later layer of the package
            return ParamAttr(regularizer=description)
        raise ArgumentError(f"cannot make a ParamAttr of {description!r:.60}")


def make_parameter(
    owner: str, shape: Any, attr: Any, dtype: Any, is_bias: bool, default: Initializer | None
) -> Parameter | None:
    """Return a new parameter that is named after `owner`, or None if `attr` is False."""
    attr = ParamAttr._to_attr(attr)
    if attr is False:
        return None
    if not isinstance(attr, ParamAttr):
        raise ArgumentError("one parameter takes one ParamAttr, not a list")
    shape = as_ints(shape)
    dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
    initializer = attr.initializer or global_initializers[bool(is_bias)] or default
    if initializer is None:
        if dtype not in dtypes.FLOATS and not is_bias:
            raise DTypeError(f"a parameter of {dtype.label} needs an initializer")
        initializer = Constant(0.0) if is_bias else XavierUniform()
    name = attr.name or names.unique_name(f"{owner}.{'b' if is_bias else 'w'}")
    if state.tracer is None:
        names.claim_parameter_name(name)
    elif attr.name in state.tracer.program.parameters:  # how static programs share a weight
        shared = state.tracer.program.parameters[name]
        if shared.meta[:2] != (shape, dtype):
            raise ValueError(f"the Program has a parameter {name!r} of another shape or dtype")
        return shared
    parameter = Parameter(
        shape,
        dtype,
        name=name,
        trainable=attr.trainable,
        optimize_attr={"learning_rate": attr.learning_rate},
        regularizer=attr.regularizer,
        need_clip=attr.need_clip,
        do_model_average=attr.do_model_average,
    )
    note_initializer(parameter, initializer)
    with using(tracer=None, grad_enabled=False):
        initializer(parameter, None)
    if state.tracer is not None:
        current_tracer().parameter_name(parameter)
    return parameter


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    """Return a parameter that belongs to no Layer."""
    owner = name or names.unique_name("create_parameter")
    attr = ParamAttr(name) if attr is None else attr
    return make_parameter(owner, shape, attr, dtype, is_bias, default_initializer)
