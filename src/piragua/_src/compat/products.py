"""A function's Jacobian and Hessian, and products with them, of `paddle.incubate.autograd`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.autograd import jacobian
from piragua._src.autograd.functional import grad
from piragua._src.autograd.leaves import as_tensors
from piragua._src.core import sizes
from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import reshape
from piragua._src.ops.creation import clone, ones_like, zeros_like
from piragua._src.ops.slicing import concat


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


def _flat(tensors: Any, is_batched: bool) -> Tensor:
    parts = as_tensors(tensors, "the inputs and the result")
    return concat([reshape(x, (*x.meta.shape[:is_batched], -1)) for x in parts], -1)


def _on_one_vector(func: Callable[..., Any], xs: Any, is_batched: bool) -> tuple[Tensor, Tensor]:
    """Return all results as one vector for each sample, and all inputs, which they come from."""
    inputs = as_tensors(xs, "xs")
    flat = _apart(_flat(inputs, is_batched))
    parts = flat.split([sizes.product(x.meta.shape[is_batched:]) for x in inputs], -1)
    given = [reshape(part, x.meta.shape) for part, x in zip(parts, inputs, strict=True)]
    return _flat(func(*given), is_batched), flat


class Jacobian(jacobian.Jacobian):
    """The derivatives of all results of `func` by all of `xs`. A row is computed when indexed."""

    def __init__(self, func: Callable[..., Any], xs: Any, is_batched: bool = False) -> None:
        super().__init__(*self._vectors(func, xs, is_batched), is_batched)

    _vectors = staticmethod(_on_one_vector)

    @property
    def shape(self) -> Any:
        """The batch if there is one, the number of results and that of inputs."""
        return tuple(super().shape)


def _slopes(func: Callable[..., Any], xs: Any, is_batched: bool) -> tuple[Tensor, Tensor]:
    value, flat = _on_one_vector(func, xs, is_batched)
    if value.meta.shape[-1] != 1:
        raise RuntimeError("Hessian: func must give one number, or one for each sample")
    return _pulled([value], [flat], None)[0], flat


class Hessian(Jacobian):
    """The second derivatives by all of `xs` of the one number that `func` gives."""

    _vectors = staticmethod(_slopes)
