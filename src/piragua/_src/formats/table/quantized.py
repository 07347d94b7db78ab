"""Ops that round values to a grid of integers, and back. All of them compute in floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor, structure
from piragua._src.formats.forms import reads, writes, written
from piragua._src.formats.kinds import F32, I32, Bool, Hint, I32s, Text
from piragua._src.formats.rows import legacy, slots
from piragua._src.ir.program import Value
from piragua._src.ops import weight_only
from piragua._src.ops.basic import as_type, full, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.quantized import (
    along,
    dequantize_linear,
    fake_quantize,
    largest_size,
    quantize_linear,
    top_of_grid,
)


def _quantized(
    x: Tensor, scale: Tensor, bits: int, round_type: int, restores: bool, axis: int = -1
) -> Any:
    function = fake_quantize if restores else quantize_linear
    return function(x, scale, axis, top_of_grid(bits), round_type), scale


def _by_largest(restores: bool) -> Callable[..., Any]:
    def apply(x: Tensor, *, bit_length: I32 = 8, round_type: I32 = 1) -> Any:
        return _quantized(x, largest_size(x), bit_length, round_type, restores)

    return apply


def _by_channel(restores: bool) -> Callable[..., Any]:
    def apply(x: Tensor, *, bit_length: I32 = 8, round_type: I32 = 1, quant_axis: I32 = 0) -> Any:
        scale = largest_size(x, quant_axis)
        return _quantized(x, scale, bit_length, round_type, restores, quant_axis)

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
            total = moving_rate * in_accum + largest_size(x)
            in_scale = total / (moving_rate * in_state + 1)
        return _quantized(x, in_scale, bit_length, round_type, restores)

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
    iter: Hint[Any],
    *,
    window_size: Hint[I32] = 0,
    bit_length: I32 = 8,
    is_test: Bool = True,
    round_type: I32 = 1,
) -> Any:
    if not is_test:
        raise NotImplementedError("no support for fake_quantize_range_abs_max in training")
    return _quantized(x, in_scale, bit_length, round_type, False)


@reads("fake_dequantize_max_abs", "dequantize_abs_max")
def _dequantize(x: Tensor, scale: Tensor, *, max_range: F32) -> Tensor:
    if max_range >= 1 and max_range == int(max_range):
        return dequantize_linear(x, scale, -1, int(max_range))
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
    scale = along(first, x, axis) * (reshape(second[0], ()) if second else 1)
    return as_type(x, scale.dtype) * scale / math.prod(map(top_of_grid, quant_bits[: len(scales)]))


def _linear(is_inverse: bool) -> Callable[..., Any]:
    def apply(
        x: Tensor,
        scale: Tensor,
        zero_point: Hint[Any],  # Paddle's kernels never read it, nor `qmin`
        in_accum: Hint[Any],
        in_state: Hint[Any],
        *,
        quant_axis: I32 = 0,
        bit_length: I32 = 8,
        qmin: Hint[I32] = 0,
        qmax: I32 = 0,  # files from before 3.0 have only the bit length
        round_type: I32 = 0,
        is_test: Bool = True,
        only_observer: Bool = False,
    ) -> Tensor:
        top = qmax or top_of_grid(bit_length)
        if not (is_test or is_inverse):
            raise NotImplementedError("no support for quantize_linear in training")
        if only_observer:
            return x
        axis = -1 if scale.meta.numel == 1 else quant_axis
        if is_inverse:
            return dequantize_linear(x, scale, axis, top)
        return quantize_linear(x, scale, axis, top, round_type)

    return apply


def _is_weight(value: Value) -> bool:
    if value.producer is None:
        return False
    if value.producer.definition.name in ("pd_op.cast", "pd_op.quantize_linear"):
        return _is_weight(value.producer.operands[0])
    return value.producer.definition is structure.parameter


def _written_linear(name: str, x: Tensor, scale: Tensor, axis: int, top: int, ties: int) -> Any:
    if x.dtype is not dtypes.float32 or scale.dtype is not dtypes.float32:
        return None  # Paddle has no kernel
    scale = scale if scale.ndim == 1 else reshape(scale, (-1,))
    zeros = full(scale.meta.shape, 0, scale.dtype)
    grid = {"bit_length": top.bit_length() + 1, "qmin": -top - 1, "qmax": top, "round_type": ties}
    # Paddle cannot run the op without training statistics, nor fold it on a weight with them.
    unused = None if _is_weight(x._value) else full((1,), 0, scale.dtype)  # type: ignore[attr-defined]
    return written(name, x, scale, zeros, unused, unused, quant_axis=axis, **grid)


@writes(quantize_linear)
def _(*args: Any) -> Any:
    return _written_linear("quantize_linear", *args) or quantize_linear.decompose(*args)  # type: ignore[misc]


@writes(dequantize_linear)
def _(x: Tensor, scale: Tensor, quant_axis: int, qmax: int) -> Any:
    args = (x if x.dtype in dtypes.FLOATS else as_type(x, scale.dtype)), scale, quant_axis, qmax
    return _written_linear("dequantize_linear", *args, 0) or dequantize_linear.decompose(*args)  # type: ignore[misc]


@writes(fake_quantize)
def _(x: Tensor, scale: Tensor, quant_axis: int, qmax: int, round_type: int) -> Any:
    # Paddle 3.3.1 miscomputes `dequantize_linear`, and cannot fold `quantize_linear` on a weight.
    steps = quantize_linear.decompose(x, scale, quant_axis, qmax, round_type)  # type: ignore[misc]
    return dequantize_linear.decompose(steps, scale, quant_axis, qmax)  # type: ignore[misc]


@reads("dequantize_log")
def _dequantize_log(x: Tensor, dict: Tensor) -> Tensor:
    codes = as_type(x, dtypes.int64)
    values = gather_slices(reshape(dict, (-1,)), codes % 128)
    return where(codes < 0, -values, values)


@reads("moving_average_abs_max_scale", results=4)
def _observe(
    x: Tensor,
    in_accum: Hint[Any],
    in_state: Hint[Any],
    *,
    moving_rate: Hint[F32] = 0.9,
    is_test: Hint[Bool] = True,
) -> Tensor:
    return x


@reads("weight_quantize", results=2)
def _quantize_weight(
    x: Tensor, *, algo: Text = "weight_only_int8", arch: I32 = 80, group_size: I32 = -1
) -> Any:
    return weight_only.weight_quantize(x, algo, arch, group_size)


@reads("weight_dequantize")
def _dequantize_weight(
    x: Tensor,
    scale: Tensor,
    *,
    algo: Text = "weight_only_int8",
    group_size: I32 = -1,
) -> Tensor:
    return weight_only.weight_dequantize(x, scale, algo, group_size=group_size)


@reads("weight_only_linear")
def _weight_only_linear(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    weight_scale: Tensor,
    *,
    weight_dtype: Text,
    arch: I32 = 80,
    group_size: I32 = -1,
) -> Tensor:
    settings = weight_dtype, arch, group_size
    return weight_only.weight_only_linear(x, weight, bias, weight_scale, *settings)


@reads("llm_int8_linear")
def _llm_int8_linear(
    x: Tensor, weight: Tensor, bias: Any, weight_scale: Tensor, *, threshold: F32 = 6.0
) -> Tensor:
    return weight_only.llm_int8_linear(x, weight, bias, weight_scale, threshold)


@writes(weight_only.weight_only_matmul)
def _(x: Tensor, weight: Tensor, scale: Tensor, bits: int, arch: int, group_size: int) -> Any:
    settings = {"weight_dtype": f"int{bits}", "arch": arch, "group_size": group_size}
    return written("weight_only_linear", x, weight, None, scale, **settings)


legacy("weight_quantize", outputs=["out", "scale"])
legacy("weight_dequantize", outputs=["out"], ignore=["out_dtype"])
legacy("weight_only_linear", outputs=["out"])
legacy("llm_int8_linear", outputs=["out"])
reads("quantize_linear", results=4)(_linear(False))
reads("dequantize_linear", results=4)(_linear(True))
legacy("quantize_linear", outputs=["Y"], ignore=["moving_rate"])
legacy("dequantize_linear", outputs=["Y"], ignore=["moving_rate"])
legacy("fake_quantize_range_abs_max", ignore=["InScales"], outputs=["Out", "OutScale"])
legacy("fake_dequantize_max_abs")
legacy("fake_channel_wise_dequantize_max_abs", scales=slots("Scales"))
legacy("moving_average_abs_max_scale")
legacy("dequantize_abs_max")
legacy("dequantize_log")
