"""The products with a function's Jacobian, of `paddle.incubate.autograd`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.autograd.functional import grad
from piragua._src.autograd.leaves import as_tensors
from piragua._src.dispatch import Tensor
from piragua._src.ops.creation import clone, ones_like, zeros_like


def _apart(x: Tensor) -> Tensor:
    """Return `x` as a variable of its own, so that one tensor can be two arguments."""
    copy = clone(x)
    copy.stop_gradient = False
    return copy


def _pulled(ys: Sequence[Tensor], xs: Sequence[Tensor], v: Any) -> list[Tensor]:
    seeds = [ones_like(y) for y in ys] if v is None else as_tensors(v, "v")
    found = grad(ys, xs, seeds, create_graph=True, allow_unused=True)
    return [zeros_like(x) if each is None else each for x, each in zip(xs, found, strict=True)]


def _shaped_like(values: Sequence[Tensor], model: Any) -> Any:
    return values[0] if isinstance(model, Tensor) else tuple(values)


def vjp(func: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """Return `func(*xs)`, and `v` times its Jacobian. `v` is all ones unless given."""
    inputs = [_apart(x) for x in as_tensors(xs, "xs")]
    ys = func(*inputs)
    return ys, _shaped_like(_pulled(as_tensors(ys, "the result"), inputs, v), xs)


def jvp(func: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """Return `func(*xs)`, and its Jacobian times `v`. `v` is all ones unless given."""
    inputs = [_apart(x) for x in as_tensors(xs, "xs")]
    ys = func(*inputs)
    outputs = as_tensors(ys, "the result")
    # The backward pass is linear in its seeds, so its own gradient is the forward product.
    seeds = [_apart(zeros_like(y)) for y in outputs]
    return ys, _shaped_like(_pulled(_pulled(outputs, inputs, seeds), seeds, v), ys)
