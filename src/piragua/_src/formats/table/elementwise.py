"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.meta import broadcast_shapes
from piragua._src.dispatch import OPS, Tensor
from piragua._src.formats.forms import (
    FORMS,
    number_in,
    numbers_in,
    reads,
    same,
    writes,
    writes_as,
    written,
)
from piragua._src.formats.kinds import F32, F64, I32, Bool, Text
from piragua._src.formats.rows import (
    attr,
    first_present,
    known_to_be_before,
    legacy,
    slot,
    slots,
    written_before,
)
from piragua._src.ops import (
    arithmetic,
    checks,
    closeness,
    comparison,
    complex,
    exponential,
    logic,
    rounding,
    special,
    trigonometry,
)
from piragua._src.ops.basic import as_type, expand, filled_like, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.linalg import covariance
from piragua._src.ops.nn import activation, alignment, losses
from piragua._src.ops.reduction import any as any_of

same("gammaln", special.lgamma, "x")

# These have one name in both formats and here.
for _name in (
    *("abs", "sign", "square", "reciprocal", "sqrt", "rsqrt", "floor", "ceil", "trunc"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "erfinv", "lgamma", "digamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "real", "imag", "conj", "angle", "as_real", "as_complex"),
    *("sigmoid", "relu", "silu", "softsign", "bitwise_not"),
):
    same(_name, OPS[f"pd_op.{_name}"], "x")
    legacy(_name)

for _name in ("i0", "i0e", "i1", "i1e"):
    same(_name, OPS[f"pd_op.{_name}"], "x")

for _name in ("isnan", "isinf", "isfinite"):
    same(_name, OPS[f"pd_op.{_name}"], "x")
    legacy(f"{_name}_v2", _name)

same("logical_not", logic.logical_not, "x")
same("logsigmoid", activation.log_sigmoid, "x")
same("tanh_shrink", activation.tanhshrink, "x")
same("relu6", activation.relu6, "x")
same("hardswish", activation.hardswish, "x")
same("swish", activation.swish, "x")
same("hardsigmoid", activation.hardsigmoid, "x", slope=F32, offset=F32)
same("hardtanh", activation.hardtanh, "x", t_min=F32, t_max=F32)
same("hardshrink", activation.hardshrink, "x", threshold=F32)
same("softshrink", activation.softshrink, "x", threshold=F32)
same("leaky_relu", activation.leaky_relu, "x", negative_slope=F64)
same("thresholded_relu", activation.thresholded_relu, "x", threshold=F32, value=F32)
same("elu", activation.elu, "x", alpha=F32)
same("celu", activation.celu, "x", alpha=F32)
same("selu", activation.selu, "x", scale=F32, alpha=F32)
same("gelu", activation.gelu, "x", approximate=Bool)
same("softplus", activation.softplus, "x", beta=F64, threshold=F64)
same("maxout", activation.maxout, "x", groups=I32, axis=I32)
same("swiglu", activation.swiglu, "x", "y")
same("stanh", trigonometry.stanh, "x", scale_a=F32, scale_b=F32)
same("round", rounding.round, "x", decimals=I32)
same("polygamma", special.polygamma, "x", n=I32)
same("equal_all", closeness.equal_all, "x", "y")
same("bce_loss", losses.bce_loss, "input", "label")
same("add_n", arithmetic.add_n, "inputs")
same("lerp", arithmetic.lerp, "x", "y", "weight")
same("where", where, "condition", "x", "y")
same("bitwise_left_shift", logic.bitwise_left_shift, "x", "y", is_arithmetic=Bool)
same("bitwise_right_shift", logic.bitwise_right_shift, "x", "y", is_arithmetic=Bool)

for _name in (
    *("add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"),
    *("fmax", "fmin", "heaviside", "atan2", "copysign", "nextafter", "complex", "gammaincc"),
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
):
    same(_name, OPS[f"pd_op.{_name}"], "x", "y")
same("elementwise_pow", exponential.pow, "x", "y")
same("logical_and", logic.logical_and, "x", "y")
same("logical_or", logic.logical_or, "x", "y")
same("logical_xor", logic.logical_xor, "x", "y")


@reads("divide")
def _divide(x: Tensor, y: Tensor) -> Tensor:
    # Paddle converts integers before this op if a true quotient is meant.
    is_integral = x.dtype.kind in "iu" and y.dtype.kind in "iu"
    return rounding.trunc_divide(x, y) if is_integral else arithmetic.divide(x, y)


@reads("scale")
def _scale(x: Tensor, scale: Any = 1, *, bias: F32 = 0, bias_after_scale: Bool = True) -> Any:
    return arithmetic.scale(x, number_in(scale), bias, bias_after_scale)


@reads("rint")
def _rint(x: Tensor) -> Tensor:
    return rounding.round(x, 0)


@reads("increment")
def _increment(x: Tensor, *, value: F32 = 1) -> Any:
    return arithmetic.scale(x, 1, value)


@reads("pow")
def _pow(x: Tensor, *, y: F32 = 1) -> Tensor:
    return exponential.pow(x, int(y) if x.dtype.kind in "iu" else y)


@reads("clip")
def _clip(x: Tensor, min: Any, max: Any) -> Any:
    bounds = [number_in(bound) for bound in (min, max)]
    if x.dtype.kind in "iu":  # the file holds an integer's bounds as floats
        bounds = [int(np.clip(b, -(2**63), 2**63)) if isinstance(b, float) else b for b in bounds]
    return comparison.clip(x, *[reshape(b, ()) if isinstance(b, Tensor) else b for b in bounds])


@reads("mish")
def _mish(x: Tensor, *, lambda_: F32 = 20) -> Tensor:
    if lambda_ >= 20:  # from there on, the threshold of the softplus changes nothing
        return activation.mish(x)
    threshold = lambda_ if lambda_ > 0 else math.inf
    return x * trigonometry.tanh(activation.softplus(x, 1, threshold))


@reads("logit")
def _logit(x: Tensor, *, eps: F64 = 0) -> Tensor:
    return exponential.logit(x, eps or None)


@reads("prelu")
def _prelu(x: Tensor, alpha: Tensor, *, data_format: Text = "NCHW", mode: Text = "all") -> Any:
    if mode == "element":
        return where(x > 0, x, x * reshape(alpha, x.meta.shape[1:]))
    return activation.prelu(x, reshape(alpha, (-1,)), "NCHW" if data_format[1] == "C" else "NHWC")


@reads("isclose")
def _isclose(x: Tensor, y: Tensor, rtol: Any, atol: Any, *, equal_nan: Bool = False) -> Any:
    return closeness.isclose(x, y, *numbers_in(rtol), *numbers_in(atol), equal_nan)


@reads("allclose")
def _allclose(x: Tensor, y: Tensor, rtol: Any, atol: Any, *, equal_nan: Bool = False) -> Any:
    return closeness.allclose(x, y, *numbers_in(rtol), *numbers_in(atol), equal_nan)


# These two changed with Paddle 3.1, which writes version 2 of the format.


@reads("round@1")
def _old_round(x: Tensor, *, decimals: I32 = 0) -> Tensor:
    nearest = rounding.round(x, decimals)
    if decimals or x.dtype.kind != "f":
        return nearest
    return where(complex.abs(x - nearest) == 0.5, x + complex.sign(x) / 2, nearest)


@reads("hardshrink@1")
def _old_hardshrink(x: Tensor, *, threshold: F32 = 0.5) -> Tensor:
    return where(complex.abs(x) <= threshold, 0, x)


# Saving the primitives that Paddle states in another way, or lacks.


@writes(alignment.with_scaled_gradient)
def _(x: Tensor, factor: Tensor) -> Any:
    return x  # its gradient is saved beside it


@writes(covariance.checked_weights)
def _(x: Tensor, count: Any, is_whole: bool) -> Any:
    checks.ensure(any_of(x != 0), covariance.BAD_WEIGHTS)
    checks.ensure(~(x < 0), covariance.BAD_WEIGHTS)
    if is_whole:
        checks.ensure(x % 1 == 0, covariance.BAD_COUNTS)
    return reshape(x, (count,))


def _alike(*operands: Tensor) -> list[Tensor]:
    """Return the operands in one shape, for an op of Paddle's that does not broadcast."""
    shape = broadcast_shapes(*(x.meta.shape for x in operands))
    return [x if x.meta.shape == shape else expand(x, shape) for x in operands]


writes_as(activation.mish, "mish")
writes_as(arithmetic.divide, "divide")
writes(where)(lambda *operands: written("where", *_alike(*operands)))
writes(special.gammaincc)(lambda *operands: written("gammaincc", *_alike(*operands)))
writes(losses.bce_loss)(lambda *operands: written("bce_loss", *_alike(*operands)))
writes(complex.real)(lambda x: written("real", x) if x.dtype.kind == "c" else x)
writes(complex.imag)(lambda x: written("imag", x) if x.dtype.kind == "c" else filled_like(x, 0))
# Paddle's kernels for these two pass integers through floats.
writes(comparison.fmax)(lambda x, y: written("fmax" if x.dtype.kind == "f" else "maximum", x, y))
writes(comparison.fmin)(lambda x, y: written("fmin" if x.dtype.kind == "f" else "minimum", x, y))


@writes(rounding.round)
def _(x: Tensor, decimals: int) -> Any:
    if x.dtype.kind not in "iu":
        return written("round", x, decimals=decimals)
    if decimals >= 0:
        return x
    if decimals < -18:  # the unit is beyond int64
        return filled_like(x, 0)
    wide, unit = as_type(x, dtypes.int64), 10**-decimals
    units, rest = wide // unit, wide % unit
    rises = (rest > unit // 2) | ((rest == unit // 2) & (units % 2 == 1))
    return as_type((units + as_type(rises, dtypes.int64)) * unit, x.dtype)


@writes(arithmetic.neg)
def _(x: Tensor) -> Any:
    return x if x.dtype.kind == "b" else x * -1


@writes(exponential.logit)
def _(x: Tensor, eps: float | None) -> Any:
    return written("logit", x, eps=eps or 0)


@writes(comparison.clip_between)
def _(x: Tensor, min: Any, max: Any) -> Any:
    if min is not None and max is not None:
        return written("clip", x, min, max)
    if x.dtype.kind == "f":  # NaN stays, but gets no gradient
        x = where(x != x, math.nan, x)
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


@writes(exponential.logaddexp)
def _(x: Tensor, y: Tensor) -> Any:
    gap = where(x == y, 0, complex.abs(x - y))  # equal infinities have no difference
    return comparison.maximum(x, y) + exponential.log1p(exponential.exp(-gap))


@writes(exponential.hypot)
def _(x: Tensor, y: Tensor) -> Any:
    if x.dtype.kind == "c":
        return exponential.sqrt(x * x + y * y)
    return complex.abs(complex.complex(x, y))


@writes(trigonometry.sinc)
def _(x: Tensor) -> Any:
    angle = where(x == 0, 1, x) * math.pi
    return where(x == 0, 1, trigonometry.sin(angle) / angle)


@writes(special.gammainc)
def _(x: Tensor, y: Tensor) -> Any:
    return 1 - special.gammaincc(x, y)  # `idioms` puts it together again


@writes(rounding.trunc_divide)
def _(x: Tensor, y: Tensor) -> Any:
    return written("divide", x, y) if x.dtype.kind in "iu" else rounding.trunc(x / y)


@writes(rounding.signbit)
def _(x: Tensor) -> Any:
    return x < 0 if x.dtype.kind != "f" else rounding.copysign(1, x) < 0


@writes(rounding.times_power_of_two)
def _(x: Tensor, y: Tensor) -> Any:
    half = rounding.floor(y / 2)  # the whole power may overflow where the product does not
    scaled = x * exponential.pow(2, half) * exponential.pow(2, y - half)
    return where((x == 0) | comparison.isinf(x), x, scaled)


# ProgramDesc.


def _aligned(x: Tensor, y: Tensor, axis: int) -> list[Tensor]:
    """Return the operands of a binary op, where the one of lower rank starts at `axis`."""
    rank = max(x.ndim, y.ndim)
    return [
        operand
        if axis == -1 or operand.ndim in (0, rank)
        else reshape(operand, (operand.meta.shape + (1,) * rank)[: rank - axis])
        for operand in (x, y)
    ]


def _aligned_at_axis(name: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, y: Tensor, *, axis: I32 = -1) -> Tensor:
        return FORMS[name].function(*_aligned(x, y, axis))

    return apply


for _old, _name in {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"},
    **{"pow": "elementwise_pow", "heaviside": "heaviside"},
    **{"max": "maximum", "min": "minimum", "fmax": "fmax", "fmin": "fmin"},
}.items():
    legacy(f"elementwise_{_old}", _aligned_at_axis(_name))
for _name in (
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
):
    legacy(_name, _aligned_at_axis(_name))


def _floor_divide(x: Tensor, y: Tensor, *, axis: I32 = -1, truncates: Bool) -> Tensor:
    x, y = _aligned(x, y, axis)
    return (x - _remainder(x, y, truncates=True)) // y if truncates else x // y


def _remainder(x: Tensor, y: Tensor, *, axis: I32 = -1, truncates: Bool) -> Tensor:
    x, y = _aligned(x, y, axis)
    return FORMS["sign"].function(x) * (abs(x) % abs(y)) if truncates else x % y


legacy("elementwise_floordiv", _floor_divide, truncates=known_to_be_before(2, 6))
legacy("elementwise_mod", _remainder, truncates=known_to_be_before(2, 0))


def hard_swish(x: Tensor, *, threshold: F32 = 6, scale: F32 = 6, offset: F32 = 3) -> Any:
    """Return the activation with the settings that older files give it."""
    if (threshold, scale, offset) == (6, 6, 3):
        return activation.hardswish(x)
    return x * activation.hardtanh(x + offset, 0, threshold) / scale


def _relu6(x: Tensor, *, threshold: F32 = 6) -> Tensor:
    return activation.relu6(x) if threshold == 6 else activation.hardtanh(x, 0, threshold)


def swish(x: Tensor, *, beta: F32 = 1) -> Tensor:
    """Return `x * sigmoid(beta * x)`."""
    return activation.silu(x) if beta == 1 else x * exponential.sigmoid(x * beta)


def _soft_relu(x: Tensor, *, threshold: F32 = 40) -> Tensor:
    return activation.softplus(activation.hardtanh(x, -threshold, threshold))


def _round(x: Tensor, *, decimals: I32 = 0, is_old: Bool) -> Tensor:
    return _old_round(x, decimals=decimals) if is_old else rounding.round(x, decimals)


def _hard_shrink(x: Tensor, *, threshold: F32 = 0.5, is_old: Bool) -> Tensor:
    return (
        _old_hardshrink(x, threshold=threshold) if is_old else activation.hardshrink(x, threshold)
    )


def _legacy_pow(x: Tensor, factor: Any = 1) -> Tensor:
    factor = number_in(factor)
    if isinstance(factor, Tensor):
        return exponential.pow(x, as_type(reshape(factor, ()), x.dtype))
    return _pow(x, y=factor)


for _name in (
    *("logical_not", "logsigmoid", "tanh_shrink", "thresholded_relu", "elu", "celu", "selu"),
    *("gelu", "softplus", "maxout", "stanh", "lerp", "where", "clip", "prelu"),
    *("complex", "equal_all"),
):
    legacy(_name)
legacy("logit", eps=attr("eps", 1e-6))
legacy("grad_add", _aligned_at_axis("add"))
legacy("scale", scale=first_present(slot("ScaleTensor"), attr("scale")))
legacy("increment", value=attr("step"))
legacy("pow", _legacy_pow, factor=first_present(slot("FactorTensor"), attr("factor")))
legacy("sum", "add_n", inputs=slots("X"))
legacy("atan2", x=slot("X1"), y=slot("X2"))
legacy("round", _round, is_old=written_before(3, 1))
legacy("hard_swish", hard_swish)
legacy("relu6", _relu6)
legacy("swish", swish)
legacy("soft_relu", _soft_relu)
legacy("hard_sigmoid", "hardsigmoid", slope=attr("slope", 0.2))
legacy("hard_shrink", _hard_shrink, is_old=written_before(3, 1))
legacy("brelu", "hardtanh", t_min=attr("t_min", 0.0), t_max=attr("t_max", 24.0))
legacy("softshrink", threshold=attr("lambda"))
legacy("leaky_relu", negative_slope=attr("alpha", 0.02))
legacy("mish", lambda_=attr("threshold"))
for _name in (
    *("i0", "i0e", "i1", "i1e", "polygamma", "gammaln", "gammaincc", "nextafter", "copysign"),
    *("bitwise_left_shift", "bitwise_right_shift", "rint", "swiglu"),
):
    legacy(_name, outputs=["out"])
