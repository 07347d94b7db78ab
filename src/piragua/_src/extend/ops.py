"""An elementwise op from a user's scalar function."""

from __future__ import annotations

import functools
import inspect
import re
import types
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import Array, Tag, Tensor
from piragua._src.dispatch.primitive import GradientRule
from piragua._src.ops.basic import as_type, assign, detach
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import Elementwise

Function = Callable[..., Any]
_RESERVED = ("grad", "name", "out")


class UserOp(Elementwise):
    """Without a gradient rule, the dispatcher tapes its decomposition: the functor on tensors."""

    def __init__(self, function: Function, gradient: Function | None) -> None:
        annotated = _annotated(function)
        # No op of ours has this prefix, and the module keeps two packages' ops apart.
        path = re.sub(r"[^\w.]", "_", f"{function.__module__}.{function.__name__}")
        super().__init__(
            annotated,
            name=f"custom_op.{path}",
            accepts=dtypes.REALS,
            integers_as=dtypes.float32,
            may_raise=True,
        )
        self.decomposition(self._on_tensors)
        if gradient is not None:
            self.tags |= Tag.OWN_GRADIENT
            rule = functools.partial(self._pull, gradient)
            self.rules = dict.fromkeys(
                self.operand_names, GradientRule(rule, self.operand_names, ("grad", *self._names))
            )

    def on_arrays(self, *args: Any) -> Array:
        """Apply the function to arrays, and give its result their common shape."""
        result = super().on_arrays(*args)
        shape = np.broadcast_shapes(*(x.shape for x in args[: len(self.operand_names)]))
        # The function may leave an operand unused.
        return result if np.shape(result) == shape else np.broadcast_to(result, shape).copy()

    def _on_tensors(self, *args: Any) -> Tensor:
        operands, settings = args[: len(self.operand_names)], args[len(self.operand_names) :]
        meta = self.result_metas([x.meta for x in operands], settings)[0][0]
        result = self.functor(*(as_type(x, dtypes.widened(x.dtype)) for x in operands), *settings)
        if not isinstance(result, Tensor):
            raise TypeError(f"{self.label}: the function must return a value made of its operands")
        result = as_type(result, meta.dtype)
        if result.meta.shape != meta.shape and len(operands) > 1:
            return _broadcast_with(result, operands)
        return assign(result) if any(result is x for x in operands) else result

    def _pull(self, gradient: Function, *args: Any) -> Any:
        answer = gradient(*args)
        grads = tuple(answer) if isinstance(answer, (tuple, list)) else (answer,)
        count = len(self.operand_names)
        if len(grads) != count or not all(isinstance(grad, Tensor | None) for grad in grads):
            names = ", ".join(self.operand_names)
            raise TypeError(f"{self.label}: gradient must return a Tensor for each of {names}")
        return grads if count > 1 else grads[0]


def _broadcast_with(result: Tensor, operands: tuple[Tensor, ...]) -> Tensor:
    """Sizes that are not known yet may broadcast either way, which only an op can decide."""
    for operand in operands:
        result = where(True, result, detach(operand))
    return result


def _annotated(function: Function) -> Function:
    """Return a copy of `function` whose annotations tell operands from settings."""
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"elementwise: needs a Python function, not {type(function).__name__}")
    annotations = {}
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        subject = f"elementwise: the parameter {name} of {function.__name__}"
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            raise TypeError(f"{subject} must be a plain one, not {parameter.kind.description}")
        if name in _RESERVED or name.endswith("_meta"):
            raise TypeError(f"{subject} has a reserved name")
        if parameter.default is parameter.empty:
            annotations[name] = "Scalar"
        elif isinstance(parameter.default, (int, float, str)):
            annotations[name] = "str" if isinstance(parameter.default, str) else "Number"
        else:
            raise TypeError(f"{subject} must have a number, a bool or a string as its default")
    if "Scalar" not in annotations.values():
        raise TypeError(f"elementwise: {function.__name__} needs a parameter without a default")
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    functools.update_wrapper(copy, function)
    copy.__annotations__ = annotations
    return copy


@overload
def elementwise(
    function: Function, *, gradient: Function | None = None
) -> Callable[..., Tensor]: ...
@overload
def elementwise(
    *, gradient: Function | None = None
) -> Callable[[Function], Callable[..., Tensor]]: ...
def elementwise(function: Function | None = None, *, gradient: Function | None = None) -> Function:
    """Make an op on tensors from a function on scalars. Use it as a decorator.

    Parameters without a default are tensors, and the others are settings. The gradient is derived,
    unless `gradient(grad, *parameters)` is given to return one for each tensor.
    """
    if function is None:
        return functools.partial(elementwise, gradient=gradient)
    return UserOp(function, gradient)
