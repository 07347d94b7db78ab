"""The parts of a number: magnitude and sign, real and imaginary."""

from __future__ import annotations

import builtins
import math

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar, array_only
from piragua._src.core.dtypes import COMPLEX, NUMBERS, bool_, complex_of, float32, float64, real_of
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import may_equal
from piragua._src.dispatch import Array, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import full, meta_of
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import conj, elementwise, zero_gradient
from piragua._src.ops.trigonometry import cos, sin

__all__ = [
    "abs",
    "angle",
    "as_complex",
    "as_real",
    "complex",
    "conj",
    "imag",
    "isreal",
    "polar",
    "real",
    "sgn",
    "sign",
    "view_as_complex",
    "view_as_real",
]

_part = elementwise(accepts=NUMBERS, result=real_of, is_holomorphic=False)


@_part
def abs(x: Scalar) -> Scalar:
    """Return the magnitude of `x`."""
    return builtins.abs(x)


@abs.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        return grad * sign(x)
    return complex(*_turned(grad, real(x), imag(x), abs(x)))


@fused()
def _turned(grad: Tensor, real: Tensor, imag: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parts of `grad` in the direction of a complex number."""
    length = where(length == 0, 1, length)
    return real / length * grad, imag / length * grad


@elementwise(accepts=NUMBERS, is_holomorphic=False)
def sign(x: Scalar) -> Scalar:
    """Return `x / abs(x)`, or 0 where `x` is 0."""
    return scalar.sign(x)


@sign.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        return zero_gradient(grad)
    return 1j * out * (imag(grad * conj(out)) / where(x == 0, 1, abs(x)))


@_part
def real(x: Scalar) -> Scalar:
    """Return the real part of `x`."""
    return array_only(x).real.copy() if x.dtype.kind == "c" else x


@real.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@_part
def imag(x: Scalar) -> Scalar:
    """Return the imaginary part of `x`."""
    return array_only(x).imag.copy() if x.dtype.kind == "c" else scalar.full_like(x, 0)


@imag.vjp("x")
def _(grad: Tensor, x_meta: Meta) -> Tensor:
    return complex(0.0, grad) if x_meta.dtype.kind == "c" else zero_gradient(grad)


@elementwise(accepts=NUMBERS, integers_as=float32, result=real_of, is_holomorphic=False)
def angle(x: Scalar) -> Scalar:
    """Return the angle, in radians, between `x` and the positive real axis."""
    if x.dtype.kind == "c":
        return np.angle(array_only(x))
    return scalar.where(x < 0, math.pi, scalar.where(x >= 0, 0, x))


@angle.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        return zero_gradient(grad)
    return where(x == 0, 0, 1j * grad / conj(where(x == 0, 1, x)))


@public
def isreal(x: Tensor) -> Tensor:
    """Return where `x` has no imaginary part."""
    return imag(x) == 0 if meta_of(x).dtype.kind == "c" else full(x.meta.shape, True, bool_)


@elementwise(accepts={float32, float64}, result=complex_of)
def complex(real: Scalar, imag: Scalar) -> Scalar:
    """Return the complex numbers that have these parts."""
    # `real + 1j * imag` would turn an infinite part into NaN.
    return _paired(np.stack(np.broadcast_arrays(array_only(real), array_only(imag)), -1))


@complex.vjp("real", "imag")
def _(grad: Tensor) -> tuple[Tensor, Tensor]:
    return real(grad), imag(grad)


@public
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Return the complex numbers that have these magnitudes and angles."""
    return complex(abs * cos(angle), abs * sin(angle))


@op(accepts={float32, float64}, is_view=True)
def as_complex(x: Meta) -> Meta:
    """Return complex numbers from a last axis that holds a real and an imaginary part."""
    if not x.shape or not may_equal(x.shape[-1], 2):
        raise ValueError(f"the last axis of x must have length 2, but the shape is {list(x.shape)}")
    return Meta(x.shape[:-1], complex_of(x.dtype))


@as_complex.reference
def _paired(x: Array) -> Array:
    x = x if x.strides[-1] == x.itemsize else x.copy()
    return x.view(np.result_type(x.dtype, np.complex64))[..., 0]


@as_complex.vjp("x")
def _(grad: Tensor) -> Tensor:
    return as_real(grad)


@op(accepts=COMPLEX, is_view=True)
def as_real(x: Meta) -> Meta:
    """Return the real and imaginary parts of `x` along a new last axis."""
    return Meta((*x.shape, 2), real_of(x.dtype))


@as_real.reference
def _(x: Array) -> Array:
    return x[..., None].view(x.real.dtype)


@as_real.vjp("x")
def _(grad: Tensor) -> Tensor:
    return as_complex(grad)


@public
def view_as_complex(input: Tensor) -> Tensor:
    """Return `as_complex(input)`."""
    return as_complex(input)


@public
def view_as_real(input: Tensor) -> Tensor:
    """Return `as_real(input)`."""
    return as_real(input)


sgn = sign
