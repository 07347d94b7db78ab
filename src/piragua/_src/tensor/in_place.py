"""The rule that makes `f_` from `f`: compute the pure result, then write it to the operand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.autograd import views  # noqa: F401  (it has gradients follow writes to views)
from piragua._src.autograd.leaves import is_leaf
from piragua._src.core import signatures
from piragua._src.core.meta import may_match
from piragua._src.dispatch import OpDef, Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.traits import InPlace
from piragua._src.ops.basic import expand, meta_of
from piragua._src.tensor import names


def check_writable(x: Tensor, user: str) -> None:
    """Refuse to write to a leaf whose gradient is being recorded."""
    meta_of(x, f"{user}: x")
    if state.grad_enabled and not x.stop_gradient and is_leaf(x) and state.tracer is None:
        raise ValueError(
            f"{user}: a leaf Tensor that doesn't stop gradient can't use inplace strategy; "
            "write to it under no_grad, or to a clone"
        )


def is_recording(*arguments: Any) -> bool:
    """Tell whether an op on these arguments would go on the tape."""
    tensors = (argument for argument in arguments if isinstance(argument, Tensor))
    return state.grad_enabled and not all(tensor.stop_gradient for tensor in tensors)


def write(target: Tensor, value: Tensor, rebind: bool = False) -> Tensor:
    """Make `target` hold `value`. While recording, what it held before gets no more gradient."""
    # An argument is a leaf of its function's Program, but eager code could not write to a leaf.
    is_argument = isinstance(target, Symbolic) and not getattr(state.tracer, "is_static_mode", True)
    leaves_tape = (
        is_recording(target) and value.stop_gradient and (is_argument or not is_leaf(target))
    )
    overwrite(target, value, rebind)
    if leaves_tape:
        target.stop_gradient, target._edge = True, None
    return target


def in_place(function: Callable[..., Tensor], module: str, name: str = "") -> Callable[..., Tensor]:
    """Return the form of `function` that writes its result to its first operand.

    `module` is where pickle will find it.
    """
    pure = name or function.__name__
    label = f"{pure}_"
    plain = function.function if isinstance(function, OpDef) else function
    traits = InPlace.of(plain)
    position, reshapes = traits.target, traits.reshapes

    @functools.cache
    def signature() -> inspect.Signature:
        whole = inspect.signature(function)
        kept = [p for p in whole.parameters.values() if traits.takes_out or p.name != "out"]
        return whole.replace(parameters=kept)

    def named_target(kwargs: Mapping[str, object]) -> object:
        keywords = list(signature().parameters)[position], "input"
        return next((kwargs[keyword] for keyword in keywords if keyword in kwargs), None)

    def lacks_dtype(args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        by_position = list(signature().parameters)[: len(args)]
        return "dtype" not in by_position and kwargs.get("dtype") is None

    def call(*args: Any, **kwargs: Any) -> Tensor:
        if state.amp is not None:  # the target keeps its dtype
            with using(amp=None):
                return call(*args, **kwargs)
        target: Any = args[position] if len(args) > position else named_target(kwargs)
        check_writable(target, label)
        if traits.keeps_dtype and lacks_dtype(args, kwargs):
            kwargs["dtype"] = target.dtype
        result = function(*args, **kwargs)
        if not reshapes and not may_match(result.meta.shape, target.meta.shape):
            shapes = f"{list(result.meta.shape)}, differs from that of x, {list(target.meta.shape)}"
            raise ValueError(f"{label}: the shape of the broadcast result, {shapes}")
        if not reshapes and result.meta.shape != target.meta.shape:
            result = expand(result, target.meta.shape)  # each run checks the unknown sizes
        return write(target, result, rebind=reshapes)

    functools.update_wrapper(call, plain, (), ())
    call.__module__ = module
    call.__name__ = call.__qualname__ = label
    call.__doc__ = f"Do what `{pure}` does, in place, and return the tensor that was changed."
    vars(call).update(__signature__=signatures.deferred(signature))
    return call


def attach_in_place_forms(namespace: Mapping[str, Any]) -> dict[str, Callable[..., Tensor]]:
    """Make in-place methods from `namespace`, and return those that are functions too."""
    functions = {}
    for name in names.IN_PLACE & namespace.keys():
        form = in_place(namespace[name], namespace["__name__"], name)
        setattr(Tensor, form.__name__, form)
        if name in names.IN_PLACE_AS_METHOD_ONLY:
            form.__qualname__ = f"Tensor.{form.__name__}"
        else:
            functions[form.__name__] = form
    return functions
