"""Activations.

These run in the last step of matmuls and convolutions, so each functor is kept short.
"""

from __future__ import annotations

import math

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import FLOATS, INEXACT, REALS
from piragua._src.core.meta import normalize_axis
from piragua._src.core.sizes import may_equal
from piragua._src.dispatch import Amp, Tensor, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops import work
from piragua._src.ops.basic import assign, meta_of, reshape
from piragua._src.ops.comparison import clip_between, isnan, where
from piragua._src.ops.complex import sgn
from piragua._src.ops.elementwise import conj, elementwise
from piragua._src.ops.exponential import exp, sigmoid
from piragua._src.ops.slicing import slice_axis, strided_slice
from piragua._src.ops.special import erf
from piragua._src.ops.trigonometry import tanh

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_sigmoid",
    "logsigmoid",
    "maxout",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "swish",
    "tanh",
    "tanhshrink",
    "thresholded_relu",
]

_activation = elementwise(accepts=FLOATS)
_analytic = elementwise(accepts=INEXACT)

# Every smooth gate has closed or opened fully this far from zero, in float64 too. Holding `x` here
# keeps an infinity from meeting a zero.
_FAR = 1000.0


def _held(x: Tensor, reach: float = _FAR) -> Tensor:
    return x if x.dtype.kind == "c" else clip_between(x, -reach, reach)


@elementwise(accepts=REALS)
def relu(x: Scalar) -> Scalar:
    """Return `x` where it is positive, and 0 elsewhere."""
    return scalar.maximum(x, 0)


@relu.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return where(out > 0, grad, 0)


@_activation
def relu6(x: Scalar) -> Scalar:
    """Return `x` held between 0 and 6."""
    return scalar.minimum(scalar.maximum(x, 0), 6)


@relu6.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return where((out > 0) & (out < 6), grad, 0)


@_activation
def hardtanh(x: Scalar, min: float = -1.0, max: float = 1.0) -> Scalar:
    """Return `x` held between `min` and `max`."""
    return scalar.minimum(scalar.maximum(x, min), max)


@hardtanh.vjp("x")
def _(grad: Tensor, x: Tensor, min: float, max: float) -> Tensor:
    return where((x > min) & (x < max), grad, 0)


@_activation
def leaky_relu(x: Scalar, negative_slope: float = 0.01) -> Scalar:
    """Return `x`, multiplied by `negative_slope` where it is negative."""
    if scalar.equals(negative_slope, 0):
        return scalar.maximum(x, 0)
    return scalar.where(x < 0, x * negative_slope, x)


@leaky_relu.vjp("x")
def _(grad: Tensor, x: Tensor, negative_slope: float) -> Tensor:
    return where(x < 0, grad * negative_slope, grad)


@public_with(amp=Amp.PROMOTE)
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    """Return `x`, multiplied where it is negative by one weight, or by its channel's."""
    shape, slopes = meta_of(x).shape, meta_of(weight, "weight").shape
    if len(slopes) > 1:
        raise ValueError(f"prelu: weight must have at most one axis, not the shape {list(slopes)}")
    if slopes in ((), (1,)):
        axis = None
    else:
        if data_format not in ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"):
            raise ValueError(f"prelu: {data_format!r} is not a data_format")
        axis = 1 if data_format[1] == "C" else len(shape) - 1
        if len(shape) < 2 or not may_equal(shape[axis], slopes[0]):
            raise ValueError(f"prelu: {slopes[0]} weights do not fit the channels of {list(shape)}")
    return _prelu(x, weight, axis)


@fused()
def _prelu(x: Tensor, weight: Tensor, axis: int | None) -> Tensor:
    shape = () if axis is None else weight.meta.shape + (1,) * (x.ndim - 1 - axis)
    return where(x > 0, x, x * reshape(weight, shape))


@_activation
def thresholded_relu(x: Scalar, threshold: float = 1.0, value: float = 0.0) -> Scalar:
    """Return `x` where it is above `threshold`, and `value` elsewhere."""
    return scalar.where(x <= threshold, value, x)


@thresholded_relu.vjp("x")
def _(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(x > threshold, grad, 0)


@_activation
def elu(x: Scalar, alpha: float = 1.0) -> Scalar:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return scalar.where(x > 0, x, alpha * scalar.expm1(x))


@elu.vjp("x")
def _elu_gradient(grad: Tensor, x: Tensor, alpha: float) -> Tensor:
    return where(x > 0, grad, grad * alpha * exp(clip_between(x, None, 0)))


@_activation
def celu(x: Scalar, alpha: float = 1.0) -> Scalar:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return scalar.where(x > 0, x, alpha * scalar.expm1(x * (1 / alpha)))


@celu.check
def _(alpha: float) -> None:
    if alpha == 0:
        raise ZeroDivisionError("celu: alpha must not be 0")


@celu.vjp("x")
def _(grad: Tensor, x: Tensor, alpha: float) -> Tensor:
    return where(x > 0, grad, grad * exp(clip_between(x, None, 0) * (1 / alpha)))


@_activation
def selu(x: Scalar, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Scalar:
    """Return `scale * elu(x, alpha)`."""
    return scale * elu.functor(x, alpha)


@selu.check
def _(scale: float, alpha: float) -> None:
    if scale <= 1 or alpha < 0:
        raise ValueError(f"scale must be above 1 and alpha at least 0, not {scale} and {alpha}")


@selu.vjp("x")
def _(grad: Tensor, x: Tensor, scale: float, alpha: float) -> Tensor:
    return _elu_gradient(grad * scale, x, alpha)


_ROOT_HALF = math.sqrt(0.5)
# The approximation's gate, (1 + tanh(u)) / 2, is sigmoid(2u), and 2u is this polynomial in x.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@_activation(payoff=work.MANY_PASSES)
def gelu(x: Scalar, approximate: str | bool = False) -> Scalar:
    """Return `x` times the normal distribution's share below `x`, or its estimate by `tanh`."""
    x = scalar.maximum(x, -_FAR)
    if _is_estimate(approximate):
        return x / (1 + scalar.exp(x * (-_LINEAR - _CUBIC * (x * x))))
    return x * (0.5 + 0.5 * scalar.erf(x * _ROOT_HALF))


@gelu.check
def _is_estimate(approximate: str | bool) -> bool:
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}, but must be a bool, 'none' or 'tanh'")
    return approximate in (True, "tanh")


@gelu.vjp("x")
def _(grad: Tensor, x: Tensor, approximate: str | bool) -> Tensor:
    x = _held(x, 40)  # further out, the cube would overflow float16
    if _is_estimate(approximate):
        gate = sigmoid(x * (_LINEAR + _CUBIC * (x * x)))
        return grad * gate * (1 + (1 - gate) * x * (_LINEAR + 3 * _CUBIC * (x * x)))
    density = exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return grad * (0.5 + 0.5 * erf(x * _ROOT_HALF) + x * density)


@_analytic
def silu(x: Scalar) -> Scalar:
    """Return `x * sigmoid(x)`."""
    x = x if x.dtype.kind == "c" else scalar.maximum(x, -_FAR)
    return x / (1 + scalar.exp(-x))


@silu.by_keyword
def _(x: Tensor, inplace: bool = False) -> Tensor:
    # The gradient reads the operand, so it must be a copy that the write does not reach.
    return overwrite(x, silu(assign(x))) if inplace else silu(x)


@silu.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * gate * (1 + _held(x) * (1 - gate))


@public
def swish(x: Tensor) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return silu(x)


@_activation
def mish(x: Scalar) -> Scalar:
    """Return `x * tanh(softplus(x))`."""
    x = scalar.maximum(x, -_FAR)
    growth = scalar.exp(scalar.minimum(x, 20))  # from here on, the gate is 1
    ratio = growth * (growth + 2)
    return x * (ratio / (ratio + 2))


@mish.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    gate = tanh(softplus(x))
    return grad * (gate + _held(x) * sigmoid(x) * (1 - gate * gate))


@_activation(amp_names=["hard_sigmoid"])
def hardsigmoid(x: Scalar, slope: float = 0.1666667, offset: float = 0.5) -> Scalar:
    """Return `slope * x + offset`, held between 0 and 1."""
    return scalar.minimum(scalar.maximum(x * slope + offset, 0), 1)


@hardsigmoid.vjp("x")
def _(grad: Tensor, out: Tensor, slope: float) -> Tensor:
    return where((out > 0) & (out < 1), grad * slope, 0)


@_analytic(amp_names=["hard_swish"])
def hardswish(x: Scalar) -> Scalar:
    """Return `x * relu6(x + 3) / 6`."""
    x = scalar.maximum(x, -3)
    return x * scalar.minimum((x + 3) * (1 / 6), 1)  # a fused x / 6 + 0.5 would miss 0 at -3


@hardswish.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * where(x <= -3, 0, where(x >= 3, 1, x * (1 / 3) + 0.5))


def _softplus(x: Scalar) -> Scalar:
    if x.dtype.kind == "c":
        return scalar.log1p(scalar.exp(x))
    return scalar.maximum(x, 0) + scalar.log1p(scalar.exp(-abs(x)))


@_analytic(amp=Amp.FLOAT32)
def softplus(x: Scalar, beta: float = 1.0, threshold: float = 20.0) -> Scalar:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    if scalar.equals(beta, 1):
        return scalar.where(x > threshold, x, _softplus(x))
    scaled = x * beta
    return scalar.where(scaled > threshold, x, _softplus(scaled) * (1 / beta))


@softplus.check
def _(beta: float, threshold: float) -> None:
    if beta == 0:
        raise ValueError("beta must not be 0")


@softplus.vjp("x")
def _(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = x * beta
    return where(scaled > threshold, grad, grad * sigmoid(scaled))


@elementwise(accepts=INEXACT, name="pd_op.logsigmoid")
def log_sigmoid(x: Scalar) -> Scalar:
    """Return `log(sigmoid(x))`, without overflow."""
    return -_softplus(-x)


@log_sigmoid.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * sigmoid(-x)


logsigmoid = log_sigmoid


@elementwise(accepts=INEXACT, is_holomorphic=False)
def softsign(x: Scalar) -> Scalar:
    """Return `x / (1 + abs(x))`."""
    x = scalar.minimum(scalar.maximum(x, -1e30), 1e30)  # the limits at infinity are -1 and 1
    return x / (1 + abs(x))


@softsign.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    divisor = 1 + abs(x)
    if x.dtype.kind == "c":  # across the direction of `x`, the derivative is 1 / divisor
        grad = grad + (grad * abs(x) - conj(grad) * x * sgn(x)) / 2
    return grad / divisor / divisor


_shrink = elementwise(accepts=FLOATS, aliases={"lambd": "threshold"})


@_shrink
def hardshrink(x: Scalar, threshold: float = 0.5) -> Scalar:
    """Return 0 where `x` is nearer to zero than `threshold`, and `x` elsewhere."""
    return scalar.where(abs(x) < threshold, 0, x)


@hardshrink.vjp("x")
def _(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(abs(x) >= threshold, grad, 0)


@_shrink
def softshrink(x: Scalar, threshold: float = 0.5) -> Scalar:
    """Return `x` moved towards zero by `threshold`, but not past it."""
    return x - scalar.minimum(scalar.maximum(x, -threshold), threshold)


@softshrink.check
def _(threshold: float) -> None:
    if threshold < 0:
        raise ValueError(f"threshold is {threshold}, but must not be negative")


@softshrink.vjp("x")
def _(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(abs(x) > threshold, grad, 0)


@elementwise(accepts=FLOATS, name="pd_op.tanh_shrink", amp=Amp.FLOAT32)
def tanhshrink(x: Scalar) -> Scalar:
    """Return `x - tanh(x)`."""
    return x - scalar.tanh(x)


@tanhshrink.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    inner = tanh(x)
    return grad * inner * inner


def _halves(x: Tensor, axis: int, who: str) -> tuple[Tensor, Tensor]:
    shape = meta_of(x).shape
    axis = normalize_axis(as_int(axis), len(shape))
    if not shape or not may_equal(shape[axis] % 2, 0):
        raise ValueError(f"{who}: axis {axis} of the shape {list(shape)} must have an even length")
    half = shape[axis] // 2
    return slice_axis(x, axis, 0, half), slice_axis(x, axis, half, shape[axis])


@public
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """Return the first half of `x` along `axis`, times the sigmoid of the second."""
    return _glu(x, as_int(axis))


@fused()
def _glu(x: Tensor, axis: int) -> Tensor:
    value, gate = _halves(x, axis, "glu")
    return value * sigmoid(gate)


@public
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Return `silu(x) * y`. Without `y`, the two are the halves of the last axis of `x`."""
    return _swiglu(x, y)


@fused()
def _swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    gate, value = _halves(x, -1, "swiglu") if y is None else (x, y)
    return silu(gate) * value


@public
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    """Return the largest of each run of `groups` channels. `axis` is 1, or else the last."""
    shape, groups = meta_of(x).shape, as_int(groups)
    if len(shape) != 4:
        raise ValueError(f"maxout: x must have 4 axes, not the shape {list(shape)}")
    if axis not in (1, -1, 3):
        raise ValueError(f"maxout: axis is {axis}, but must be 1, -1 or 3")
    channels = shape[axis]
    if groups < 1 or not may_equal(channels % groups, 0):
        raise ValueError(f"maxout: {channels} channels do not make runs of {groups}")
    best, *others = (
        strided_slice(x, [axis % 4], [start], [channels], [groups]) for start in range(groups)
    )
    for other in others:  # the first of equal values takes the whole gradient
        best = where((other > best) | isnan(other), other, best)
    return best if others else assign(best)
