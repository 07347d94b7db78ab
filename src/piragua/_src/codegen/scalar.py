"""What a scalar functor may use besides Python's operators.

A functor runs on whole arrays in eager mode, and on the loop language's values in a fused kernel.
It must not branch on a value; it may branch on `x.dtype.kind` and on its attributes. If it asks
of a float attribute only what `equals` does, a new value of that compiles nothing. Each `where`
needs one branch that is not a Python number: `full_like` makes one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core.numpy_versions import sign_of

Scalar: TypeAlias = Any
Mask: TypeAlias = Any  # a bool operand, which takes no part in type promotion


class Generated:
    """A value in generated code."""

    __slots__ = ()

    def primitive(self, name: str, *args: Scalar) -> Scalar:
        """Emit a function of this module, or raise NotImplementedError."""
        raise NotImplementedError(name)


def _primitive(name: str, on_arrays: Callable[..., Any] | None = None) -> Callable[..., Scalar]:
    function = on_arrays or getattr(np, name)

    def call(*args: Scalar) -> Scalar:
        for arg in args:
            if isinstance(arg, Generated):
                return arg.primitive(name, *args)
        return function(*args)

    return call


def array_only(x: Scalar) -> Any:
    """Return `x`, which is then an array, or tell the compiler that it cannot fuse this functor."""
    if isinstance(x, Generated):
        raise NotImplementedError("the functor needs an array")
    return x


def special(name: str) -> Callable[..., Scalar]:
    """Return a function of `scipy.special`, which is imported when it is first called."""

    def on_arrays(*args: Scalar) -> Scalar:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return _primitive(name, on_arrays)


where, full_like = _primitive("where"), _primitive("full_like")
maximum, minimum = _primitive("maximum"), _primitive("minimum")  # NaN wins
sign = _primitive("sign", sign_of)
signbit, copysign = _primitive("signbit"), _primitive("copysign")
isnan, isinf, isfinite = _primitive("isnan"), _primitive("isinf"), _primitive("isfinite")
floor, ceil = _primitive("floor"), _primitive("ceil")
trunc, rint = _primitive("trunc"), _primitive("rint")
sqrt, power, hypot = _primitive("sqrt"), _primitive("power"), _primitive("hypot")
gcd, lcm = _primitive("gcd"), _primitive("lcm")
fmod, nextafter = _primitive("fmod"), _primitive("nextafter")
exp, expm1 = _primitive("exp"), _primitive("expm1")
log, log1p = _primitive("log"), _primitive("log1p")
log2, log10 = _primitive("log2"), _primitive("log10")
sin, cos, tan = _primitive("sin"), _primitive("cos"), _primitive("tan")
acute_sin = _primitive("acute_sin", np.sin)  # of at most a right angle, which is far quicker
asin, acos = _primitive("asin", np.arcsin), _primitive("acos", np.arccos)
atan, atanh = _primitive("atan", np.arctan), _primitive("atanh", np.arctanh)
sinh, cosh, tanh = _primitive("sinh"), _primitive("cosh"), _primitive("tanh")
asinh, acosh = _primitive("asinh", np.arcsinh), _primitive("acosh", np.arccosh)
conj, erf = _primitive("conj"), special("erf")


def equals(setting: Scalar, number: int) -> bool:
    """Tell whether a float attribute is 0, or 1. Any other value may come as a `Scalar`."""
    return isinstance(setting, (int, float)) and setting == number
