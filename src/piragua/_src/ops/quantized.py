"""Rounding values to a grid of integers, and back. The integers are held in floats.

A scale is the value that the top of the grid stands for: one for the whole tensor if `quant_axis`
is negative, or else one for each index of that axis. The grid is centred on zero. Gradients pass
straight through the rounding and the clipping, which is what lets a quantized model be trained.
"""

from __future__ import annotations

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, op
from piragua._src.ops import complex
from piragua._src.ops.basic import as_type, detach, reshape, widened
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.reduction import amax
from piragua._src.ops.rounding import round

TIES_TO_EVEN, TIES_AWAY = 0, 1  # the values of `round_type`
# With ties to even, these values of `qmax` name a grid of floats, whose largest they are.
_FLOAT_GRIDS = {448: dtypes.float8_e4m3fn, 57344: dtypes.float8_e5m2}


def top_of_grid(bits: int) -> int:
    """Return the largest integer of a signed type with so many bits."""
    if not (isinstance(bits, int) and 1 < bits <= 32):
        raise ValueError(f"cannot quantize to {bits!r} bits: only to integers of 2 to 32 bits")
    return 2 ** (bits - 1) - 1


def along(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return scales shaped to broadcast against `x`."""
    return reshape(scale, () if axis < 0 else (x.meta.shape[axis],) + (1,) * (x.ndim - 1 - axis))


def largest_size(x: Tensor, quant_axis: int = -1) -> Tensor:
    """Return the scales that just cover `x`, as a vector with no gradient."""
    others, size = [axis for axis in range(x.ndim) if axis != quant_axis], complex.abs(detach(x))
    return reshape(amax(size, others) if others else size, (-1,))


def _check(x: Meta, scale: Meta, quant_axis: int, qmax: int, round_type: int = 0) -> None:
    if quant_axis >= x.rank:
        raise ValueError(f"quant_axis is {quant_axis}, but x has {x.rank} axes")
    count = 1 if quant_axis < 0 else x.shape[quant_axis]
    if scale.dtype not in dtypes.FLOATS or not sizes.may_equal(scale.numel, count):
        raise ValueError(f"expected {count} float scales, not {scale.numel} of {scale.dtype.label}")
    if qmax < 1 or round_type not in (TIES_TO_EVEN, TIES_AWAY):
        raise ValueError(f"qmax must be positive and round_type 0 or 1, not {qmax}, {round_type}")


def steps_per_unit(scale: Tensor, x: Tensor, quant_axis: int, qmax: int) -> Tensor:
    """Return what `x` is multiplied by to put it on the grid."""
    scale = along(as_type(scale, dtypes.widened(x.dtype)), x, quant_axis)
    return qmax * (1 / where(scale <= 1e-30, scale + 1e-6, scale))  # a tensor of zeros has scale 0


@op(accepts=dtypes.FLOATS)
def quantize_linear(x: Meta, scale: Meta, quant_axis: int, qmax: int, round_type: int) -> Meta:
    """Return the grid point nearest to each value.

    The lowest is `-qmax - 1` if ties go to even, and `-qmax` if they go away from zero. If
    ties go to even and `qmax` is the largest number of a float8 type, the grid is that type's.
    """
    _check(x, scale, quant_axis, qmax, round_type)
    return x


@quantize_linear.decomposition
def _(x: Tensor, scale: Tensor, quant_axis: int, qmax: int, round_type: int) -> Tensor:
    exact = steps_per_unit(scale, x, quant_axis, qmax) * widened(x)
    if round_type == TIES_TO_EVEN and qmax in _FLOAT_GRIDS:
        return as_type(as_type(clip(exact, -qmax, qmax), _FLOAT_GRIDS[qmax]), x.dtype)
    nearest = round(exact)
    if round_type == TIES_AWAY:
        is_tie = complex.abs(exact - nearest) == 0.5
        nearest = where(is_tie, exact + complex.sign(exact) / 2, nearest)
    return as_type(clip(nearest, -qmax - (round_type == TIES_TO_EVEN), qmax), x.dtype)


@quantize_linear.vjp("x")
def _(grad: Tensor, scale: Tensor, quant_axis: int, qmax: int) -> Tensor:
    return grad * steps_per_unit(scale, grad, quant_axis, qmax)


@op(accepts=dtypes.FLOATS | dtypes.INTEGERS)
def dequantize_linear(x: Meta, scale: Meta, quant_axis: int, qmax: int) -> Meta:
    """Return the value of each grid point. Integers give the dtype of `scale`."""
    _check(x, scale, quant_axis, qmax)
    return x if x.dtype in dtypes.FLOATS else x._replace(dtype=scale.dtype)


@dequantize_linear.decomposition
def _(x: Tensor, scale: Tensor, quant_axis: int, qmax: int) -> Tensor:
    dtype = x.dtype if x.dtype in dtypes.FLOATS else scale.dtype
    wide = dtypes.widened(dtype)
    return as_type(as_type(x, wide) * along(as_type(scale, wide), x, quant_axis) / qmax, dtype)


@dequantize_linear.vjp("x")
def _(grad: Tensor, scale: Tensor, quant_axis: int, qmax: int) -> Tensor:
    return dequantize_linear(grad, scale, quant_axis, qmax)


@op(accepts=dtypes.FLOATS)
def fake_quantize(x: Meta, scale: Meta, quant_axis: int, qmax: int, round_type: int) -> Meta:
    """Return the value of the grid point nearest to each value."""
    _check(x, scale, quant_axis, qmax, round_type)
    return x


@fake_quantize.decomposition
def _(x: Tensor, scale: Tensor, quant_axis: int, qmax: int, round_type: int) -> Tensor:
    steps = quantize_linear(x, scale, quant_axis, qmax, round_type)
    return dequantize_linear(steps, scale, quant_axis, qmax)


@fake_quantize.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


for _op in (quantize_linear, dequantize_linear, fake_quantize):
    _op.vjp("scale")(lambda grad: None)  # scales are measured, not learned
