"""Arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from piragua._src.codegen.scalar import Scalar
from piragua._src.core import dtypes
from piragua._src.core.dtypes import BOOL, NUMBERS, float32
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import may_equal
from piragua._src.dispatch import OPS, Amp, Tensor, public
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops.basic import as_type, assign, meta_of
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import Elementwise, common_dtype, elementwise, single_value
from piragua._src.ops.rounding import floor_divide, trunc_divide

__all__ = [
    "add",
    "add_n",
    "deg2rad",
    "div",
    "divide",
    "increment",
    "lerp",
    "mul",
    "multiply",
    "neg",
    "negative",
    "positive",
    "rad2deg",
    "reciprocal",
    "scale",
    "square",
    "sub",
    "subtract",
    "true_divide",
]


@elementwise(accepts=NUMBERS | BOOL, ufunc="add", on_sizes=True, amp_names=["elementwise_add"])
def add(x: Scalar, y: Scalar) -> Scalar:
    """Return `x + y`."""
    return x + y


@add.by_keyword
def _(x: Tensor, y: Tensor, *, alpha: Any = 1) -> Tensor:
    return add(x, _times(y, alpha, x))


def _times(y: Tensor, alpha: Any, beside: Any) -> Tensor:
    if isinstance(alpha, (int, float)) and alpha == 1:
        return y
    is_inexact = isinstance(beside, Tensor) and beside.dtype.kind in "fc"
    return y * (alpha if is_inexact else _whole_as_int(alpha))


def _whole_as_int(number: Any) -> Any:
    """A factor such as 2.0 must not turn integers into floats."""
    is_whole = isinstance(number, float) and number.is_integer() and 0 < abs(number) < 2**53
    return int(number) if is_whole else number


@add.vjp("x", "y")
def _(grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, grad


@elementwise(accepts=NUMBERS, ufunc="subtract", on_sizes=True, amp_names=["elementwise_sub"])
def subtract(x: Scalar, y: Scalar) -> Scalar:
    """Return `x - y`."""
    return x - y


@subtract.by_keyword
def _(x: Tensor, y: Tensor, *, alpha: Any = 1) -> Tensor:
    return subtract(x, _times(y, alpha, x))


@subtract.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@subtract.vjp("y")
def _(grad: Tensor) -> Tensor:
    return -grad


class _Scaling(Elementwise):
    """A Python number keeps its digits and range in low precision: 65536 is infinite in float16."""

    def _call(self, *args: Any, **kwargs: Any) -> Tensor:
        """Run the op, in float32 if low precision meets a number."""
        if len(args) == 2 and type(args[0]) is not type(args[1]) and not kwargs:
            x, y = args
            tensor, number = (x, y) if isinstance(x, Tensor) else (y, x)
            is_low_precision = (
                isinstance(tensor, Tensor) and tensor.meta.dtype in dtypes.LOW_PRECISION
            )
            if is_low_precision and isinstance(number, (int, float)):
                wide = as_type(tensor, float32)
                return as_type(self(wide, y) if tensor is x else self(x, wide), tensor.dtype)
        return super()._call(*args, **kwargs)


@functools.partial(
    _Scaling, accepts=NUMBERS | BOOL, ufunc="multiply", on_sizes=True, amp_names=["elementwise_mul"]
)
def multiply(x: Scalar, y: Scalar) -> Scalar:
    """Return `x * y`."""
    return x * y


@multiply.vjp("x")
def _(grad: Tensor, y: Tensor) -> Tensor:
    return grad * y


@multiply.vjp("y")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x


@functools.partial(
    _Scaling,
    accepts=NUMBERS | BOOL,
    integers_as=float32,
    ufunc="divide",
    amp_names=["elementwise_div"],
)
def divide(x: Scalar, y: Scalar) -> Scalar:
    """Return `x / y`."""
    return x / y


@divide.by_keyword
def _(x: Tensor, y: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    modes = {None: divide, "trunc": trunc_divide, "floor": floor_divide}
    if rounding_mode not in modes:
        raise ValueError(
            f"divide: rounding_mode is {rounding_mode!r}, but must be None, 'trunc' or 'floor'"
        )
    return modes[rounding_mode](x, y)


@divide.vjp("x")
def _(grad: Tensor, y: Tensor) -> Tensor:
    return grad / y


@divide.vjp("y")
def _(grad: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return -grad * out / y


@elementwise(accepts=NUMBERS | BOOL, on_sizes=True)
def neg(x: Scalar) -> Scalar:
    """Return `-x`. A bool stays as it is, since -1 is true."""
    return x if x.dtype.kind == "b" else -x


@neg.vjp("x")
def _(grad: Tensor) -> Tensor:
    return -grad


@elementwise(accepts=NUMBERS, on_sizes=True, amp=Amp.FLOAT32)
def square(x: Scalar) -> Scalar:
    """Return `x * x`."""
    return x * x


@square.vjp("x")
def _(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (x + x)


@elementwise(accepts=NUMBERS, integers_as=float32, amp=Amp.FLOAT32)
def reciprocal(x: Scalar) -> Scalar:
    """Return `1 / x`."""
    return 1 / x


@reciprocal.vjp("x")
def _(grad: Tensor, out: Tensor) -> Tensor:
    return -grad * out * out


sub, mul, div, negative = subtract, multiply, divide, neg


@public
def true_divide(input: Tensor, other: Tensor) -> Tensor:
    """Return `input / other`."""
    return divide(input, other)


@public
def positive(x: Tensor) -> Tensor:
    """Return `x` itself."""
    if meta_of(x).dtype is dtypes.bool_:
        raise DTypeError("positive: x is bool, but must hold numbers")
    return x


@cached
@public
def scale(
    x: Tensor,
    scale: Any = 1.0,
    bias: Any = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Tensor:
    """Return `x * scale + bias`, or `(x + bias) * scale`, and then apply the activation `act`.

    The result has the dtype of `x`, so on integers `scale` and `bias` lose their fractions.
    """
    dtype = meta_of(x).dtype
    steps = [
        (multiply, _coefficient(scale, "scale", x), 1),
        (add, _coefficient(bias, "bias", x), 0),
    ]
    result = x
    for step, value, neutral in steps if bias_after_scale else reversed(steps):
        if isinstance(value, Tensor) or value != neutral:
            result = step(as_type(result, dtypes.widened(dtype)), value)
    result = assign(x) if result is x else as_type(result, dtype)
    if act is None:
        return result
    if f"pd_op.{act}" not in OPS:
        raise ValueError(f"scale: there is no activation named {act!r}")
    activation = OPS[f"pd_op.{act}"]
    return activation(result, -1) if "axis" in activation.attribute_names else activation(result)


def _coefficient(value: Any, what: str, x: Tensor) -> Any:
    """Return a number or a 0-d tensor that does not change the dtype of `x`."""
    value = single_value(value, f"scale: {what}")
    if isinstance(value, Tensor):
        return as_type(value, dtypes.widened(x.dtype))
    return int(value) if x.dtype.kind in "iu" and isinstance(value, float) else value


@public
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    """Add `value` to the one element of `x`, in place, and return `x`."""
    if not may_equal(meta_of(x).numel, 1):
        raise ValueError(f"increment: x must have one element, not the shape {list(x.meta.shape)}")
    return overwrite(x, scale(x, 1, value))


@public
def add_n(inputs: Tensor | Sequence[Tensor]) -> Tensor:
    """Return the sum of tensors of one shape. A 0-d one among them is added to each element."""
    terms: list[Any] = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]
    if not terms:
        raise ArgumentError("add_n: inputs is empty")
    shapes = [meta_of(term, "add_n: each input").shape for term in terms]
    shapes = [shape for shape in shapes if shape]
    for shape in shapes:
        if not may_match(shape, shapes[0]):
            raise ValueError(f"add_n: the shapes {list(shapes[0])} and {list(shape)} differ")
    if len(terms) == 1:
        return assign(terms[0])
    dtype = common_dtype(terms)
    return as_type(functools.reduce(add, (as_type(x, dtypes.widened(dtype)) for x in terms)), dtype)


@public_with(end="y")
def lerp(x: Tensor, y: Tensor, weight: Tensor | float) -> Tensor:
    """Return the point that lies the fraction `weight` of the way from `x` to `y`."""
    return _lerp(x, y, weight)


@fused()
def _lerp(x: Tensor, y: Tensor, weight: Tensor | float) -> Tensor:
    step = subtract(y, x)
    # Measuring from the nearer end makes the weights 0 and 1 exact.
    if isinstance(weight, Tensor):
        return where(weight < 0.5, x + weight * step, y - (1 - weight) * step)
    return x + weight * step if weight < 0.5 else y - (1 - weight) * step


@public
def deg2rad(x: Tensor) -> Tensor:
    """Return angles in radians, given in degrees."""
    return multiply(x, math.pi / 180)


@public
def rad2deg(x: Tensor) -> Tensor:
    """Return angles in degrees, given in radians."""
    return multiply(x, 180 / math.pi)
