"""Clipping gradients in place, flattening parameters, and weights that are computed from others."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from piragua._src.autograd.modes import no_grad
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.jit import jit
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.dispatch.updates import Update, apply_updates
from piragua._src.nn.initializers import Constant
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.common import Linear
from piragua._src.nn.layers.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from piragua._src.ops import reduction, work
from piragua._src.ops.basic import as_type, assign, detach, from_data, meta_of, reshape, transpose
from piragua._src.ops.comparison import clip
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.joining import stack
from piragua._src.ops.linalg.vector_norms import vector_norm
from piragua._src.ops.nn.normalization import normalize
from piragua._src.ops.random import randn
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.squares import summing_squares

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


def _gradients_of(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    return [parameter._grad for parameter in distinct if parameter._grad is not None]


def _are_large(grads: Iterable[Tensor]) -> bool:
    return sum([math.prod(grad.meta.shape) for grad in grads]) >= work.MIN_STREAMED


def _scaled(grad: Tensor, factor: Tensor) -> tuple[Tensor]:
    return (grad * as_type(factor, grad.dtype),)


def _clipped(grad: Tensor, bound: float) -> tuple[Tensor]:
    return (clip(grad, -bound, bound),)


_SCALE, _CLIP = jit(_scaled, donate=1), jit(_clipped, donate=1)


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Return what it was."""
    grads, order = _gradients_of(parameters), float(norm_type)
    if not grads:
        return from_data(0.0)
    is_large = _are_large(grads)
    if is_large and order == 2 and all(grad.dtype.kind == "f" for grad in grads):
        squares, updates = summing_squares(grads)
        apply_updates(updates, is_large)
        total = as_type(sqrt(squares), grads[0].dtype)
    else:
        norms = [as_type(vector_norm(grad, order), grads[0].dtype) for grad in grads]
        total = vector_norm(stack(norms), order)
    if error_if_nonfinite and not math.isfinite(total):
        raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {float(total)}")
    factor = clip(float(max_norm) / (total + 1e-6), max=1.0)
    apply_updates([Update(_SCALE, (grad, factor)) for grad in grads], is_large, is_update=False)
    return total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of each gradient to `[-clip_value, clip_value]`."""
    grads, bound = _gradients_of(parameters), float(clip_value)
    updates = [Update(_CLIP, (grad,), (bound,)) for grad in grads]
    apply_updates(updates, _are_large(grads), is_update=False)


@no_grad()
def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """Return a copy of all the elements in one vector, which is a new leaf."""
    vector = concat([reshape(parameter, [-1]) for parameter in parameters])
    vector.stop_gradient = False
    return vector


@no_grad()
def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Fill the parameters, in order, from the front of `vec`."""
    counted = [(parameter, as_int(parameter.meta.numel)) for parameter in parameters]
    needed = sum(count for _, count in counted)
    if meta_of(vec, "vec").rank != 1 or vec.meta.numel < needed:
        found = list(vec.meta.shape)
        raise ValueError(f"vector_to_parameters: needs a vector of {needed}, not shape {found}")
    start = 0
    for parameter, count in counted:
        part = reshape(slice_axis(vec, 0, start, start + count), parameter.meta.shape)
        overwrite(parameter, as_type(part, parameter.dtype))
        start += count


@dataclasses.dataclass
class _WeightHook:
    """A hook that works out a weight before each call of its layer."""

    name: str
    axis: int | None

    def weight(self, layer: Layer) -> Tensor:
        raise NotImplementedError

    def __call__(self, layer: Layer, inputs: Any) -> None:
        setattr(layer, self.name, self.weight(layer))


def _parameter_named(layer: Layer, name: str, user: str) -> Tensor:
    hooks = layer._forward_pre_hooks.values()
    if any(isinstance(hook, _WeightHook) and hook.name == name for hook in hooks):
        raise RuntimeError(f"{user}: {name!r} is already computed from other parameters")
    if layer._parameters.get(name) is None:
        raise ValueError(f"{user}: {type(layer).__name__} has no parameter {name!r}")
    return layer._parameters[name]


def _add_copy(layer: Layer, name: str, value: Tensor) -> None:
    with using(tracer=None, grad_enabled=False):
        copy = layer.create_parameter(value.meta.shape, None, value.dtype, False, Constant())
        layer.add_parameter(name, overwrite(copy, detach(value)))


class _WeightNormHook(_WeightHook):
    def lengths(self, direction: Tensor) -> Tensor:
        """Return the norm over all axes but `axis`, in a shape that broadcasts."""
        squares = direction * direction
        others = [axis for axis in range(direction.ndim) if axis != self.axis]
        return sqrt((reduction.sum(squares, others, keepdim=True) if others else squares) + 1e-12)

    def weight(self, layer: Layer) -> Tensor:
        direction, scale = (getattr(layer, f"{self.name}_{part}") for part in "vg")
        lengths = self.lengths(direction)
        return direction * (reshape(scale, lengths.meta.shape) / lengths)


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Train a weight as a direction `NAME_v` and a length `NAME_g` for each slice along `dim`.

    With None, or -1 as in Paddle, the whole weight has one length.
    """
    weight = _parameter_named(layer, name, "weight_norm")
    hook = _WeightNormHook(
        name, None if dim is None or dim == -1 else normalize_axis(dim, weight.ndim)
    )
    with using(tracer=None):
        delattr(layer, name)
        _add_copy(layer, f"{name}_v", weight)
        lengths = reshape(hook.lengths(weight), [] if hook.axis is None else [-1])
        _add_copy(layer, f"{name}_g", lengths)
        hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, keeping the weight's present value."""
    for key, hook in layer._forward_pre_hooks.items():
        if isinstance(hook, _WeightNormHook) and hook.name == name:
            with using(tracer=None):
                weight = hook.weight(layer)
            for member in (name, f"{name}_v", f"{name}_g"):
                delattr(layer, member)
            _add_copy(layer, name, weight)
            del layer._forward_pre_hooks[key]
            return layer
    raise ValueError(f"remove_weight_norm: {name!r} of {type(layer).__name__} has no weight_norm")


@dataclasses.dataclass
class _SpectralNormHook(_WeightHook):
    iterations: int
    epsilon: float

    def matrix(self, weight: Tensor) -> Tensor:
        moved = transpose(weight, sorted(range(weight.ndim), key=lambda axis: axis != self.axis))
        return reshape(moved, [moved.meta.shape[0], -1])

    def unit(self, vector: Tensor) -> Tensor:
        return normalize(vector, axis=0, epsilon=self.epsilon)

    def weight(self, layer: Layer) -> Tensor:
        weight, left, right = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.matrix(weight)
        with using(grad_enabled=False):
            for _ in range(self.iterations if layer.training else 0):
                overwrite(right, self.unit(left @ matrix))
                overwrite(left, self.unit(matrix @ right))
        # Copies, since the layer may be called again before the gradient is taken.
        return weight / (assign(left) @ (matrix @ assign(right)))


def spectral_norm(
    layer: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value, whose estimate each training call improves.

    The rows of its matrix are along `dim`: by default, the axis of the layer's outputs.
    """
    weight = _parameter_named(layer, name, "spectral_norm")
    if n_power_iterations <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations is {n_power_iterations}, not positive")
    if dim is None:
        dim = int(isinstance(layer, (Linear, Conv1DTranspose, Conv2DTranspose, Conv3DTranspose)))
    hook = _SpectralNormHook(name, normalize_axis(dim, weight.ndim), n_power_iterations, eps)
    with using(tracer=None):
        delattr(layer, name)
        layer.add_parameter(f"{name}_orig", weight)
        setattr(layer, name, assign(weight))
        for part, length in zip("uv", hook.matrix(weight).meta.shape, strict=True):
            layer.register_buffer(f"{name}_{part}", hook.unit(randn([length], weight.dtype)))
    layer.register_forward_pre_hook(hook)
    return layer
