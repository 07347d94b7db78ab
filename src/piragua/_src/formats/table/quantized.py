"""Ops that round values to a grid of integers, and back. All of them compute in floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import F32, I32, Bool, I32s, legacy, reads, slots
from piragua._src.ops import complex
from piragua._src.ops.basic import as_type, detach, reshape
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.reduction import amax
from piragua._src.ops.rounding import round


def _top(bits: int) -> int:
    if not 1 < bits <= 32:
        raise ValueError(f"cannot quantize to {bits} bits")
    return 2 ** (bits - 1) - 1


def _along(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return one scale, or one for each index of `axis`, shaped to broadcast against `x`."""
    return reshape(scale, () if axis < 0 else (-1,) + (1,) * (x.ndim - 1 - axis))


def _steps(x: Tensor, scale: Tensor, top: int, round_type: int) -> Tensor:
    """Return the grid point of each value. Type 0 rounds ties to even, and type 1 away from 0."""
    inverse = 1 / where(scale <= 1e-30, scale + 1e-6, scale)
    if round_type == 0:
        return clip(round(top * inverse * x), -top - 1, top)
    exact = top * inverse * clip(x, -scale, scale)
    nearest = round(exact)
    return where(complex.abs(exact - nearest) == 0.5, exact + complex.sign(exact) / 2, nearest)


def _quantized(x: Tensor, scale: Tensor, bits: int, round_type: int, restores: bool) -> Any:
    steps = _steps(x, scale, _top(bits), round_type)
    # The gradient passes straight through, which is what lets such a model be fine-tuned.
    y = detach(steps * scale / _top(bits)) + (x - detach(x)) if restores else steps
    return y, reshape(scale, (-1,))


def _by_largest(restores: bool) -> Callable[..., Any]:
    def apply(x: Tensor, *, bit_length: I32 = 8, round_type: I32 = 1) -> Any:
        return _quantized(x, amax(complex.abs(x), None), bit_length, round_type, restores)

    return apply


def _by_channel(restores: bool) -> Callable[..., Any]:
    def apply(x: Tensor, *, bit_length: I32 = 8, round_type: I32 = 1, quant_axis: I32 = 0) -> Any:
        others, size = [axis for axis in range(x.ndim) if axis != quant_axis], complex.abs(x)
        scale = amax(size, others, True) if others else size
        return _quantized(x, scale, bit_length, round_type, restores)

    return apply


def _by_average(restores: bool) -> Callable[..., Any]:
    def apply(
        x: Tensor,
        in_scale: Tensor,
        in_accum: Any,
        in_state: Any,
        *,
        moving_rate: F32 = 0.9,
        bit_length: I32 = 8,
        is_test: Bool = True,
        round_type: I32 = 1,
    ) -> Any:
        if not is_test:
            total = moving_rate * in_accum + amax(complex.abs(x), None)
            in_scale = total / (moving_rate * in_state + 1)
        return _quantized(x, reshape(in_scale, ()), bit_length, round_type, restores)

    return apply


for _verb, _restores in (("quantize", False), ("quantize_dequantize", True)):
    for _name, _make, _results in (
        (f"fake_{_verb}_abs_max", _by_largest, 2),
        (f"fake_channel_wise_{_verb}_abs_max", _by_channel, 2),
        (f"fake_{_verb}_moving_average_abs_max", _by_average, 4),
    ):
        reads(_name, results=_results)(_make(_restores))
        legacy(_name, outputs=["Out", "OutScale"])


@reads("fake_quantize_range_abs_max", results=3)
def _by_range(
    x: Tensor,
    in_scale: Tensor,
    iter: Any,
    *,
    window_size: I32 = 0,
    bit_length: I32 = 8,
    is_test: Bool = True,
    round_type: I32 = 1,
) -> Any:
    if not is_test:
        raise NotImplementedError("no support for fake_quantize_range_abs_max in training")
    return _quantized(x, reshape(in_scale, ()), bit_length, round_type, False)


@reads("fake_dequantize_max_abs")
def _dequantize(x: Tensor, scale: Tensor, *, max_range: F32) -> Tensor:
    return as_type(x, scale.dtype) * reshape(scale, ()) / max_range


@reads("fake_channel_wise_dequantize_max_abs")
def _dequantize_channels(
    x: Tensor,
    scales: list[Tensor],
    *,
    quant_bits: I32s = (8,),
    quant_axis: I32 = 0,
    x_num_col_dims: I32 = 1,
) -> Tensor:
    first, *second = scales
    axis = x_num_col_dims if second or x_num_col_dims > 1 else quant_axis
    scale = _along(first, x, axis) * (reshape(second[0], ()) if second else 1)
    return as_type(x, scale.dtype) * scale / math.prod(map(_top, quant_bits[: len(scales)]))


def _linear(is_inverse: bool) -> Callable[..., Any]:
    def apply(
        x: Tensor,
        scale: Tensor,
        zero_point: Any,  # Paddle's kernels never read it
        in_accum: Any,
        in_state: Any,
        *,
        quant_axis: I32 = 0,
        bit_length: I32 = 8,
        qmin: I32 = 0,
        qmax: I32 = 0,  # files from before 3.0 have only the bit length
        round_type: I32 = 0,
        is_test: Bool = True,
        only_observer: Bool = False,
    ) -> Tensor:
        top, scale = qmax or _top(bit_length), _along(scale, x, quant_axis)
        if not (is_test or is_inverse):
            raise NotImplementedError("no support for quantize_linear in training")
        if only_observer:
            return x
        if is_inverse:
            return as_type(x, scale.dtype) * scale / top
        return _steps(x, scale, top, round_type)

    return apply


def _observe(x: Tensor, in_accum: Any, in_state: Any, *, moving_rate: F32 = 0.9) -> Tensor:
    return x


reads("quantize_linear", results=4)(_linear(False))
reads("dequantize_linear", results=4)(_linear(True))
legacy("quantize_linear", outputs=["Y"], ignore=["moving_rate"])
legacy("dequantize_linear", outputs=["Y"], ignore=["moving_rate"])
legacy("fake_quantize_range_abs_max", outputs=["Out", "OutScale"])
legacy("fake_dequantize_max_abs")
legacy("fake_channel_wise_dequantize_max_abs", scales=slots("Scales"))
legacy("moving_average_abs_max_scale", _observe)
