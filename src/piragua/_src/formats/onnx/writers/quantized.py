"""Quantized models, as the pairs of QuantizeLinear and DequantizeLinear that runtimes fuse."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.nodes import array_of, constant, inputs_of, node, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import quantized
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import clip, maximum

_QMAX = 127
_NUDGE = 1 - 2**-22  # a step that is this much shorter takes a tie away from zero


def _grid(scale: Tensor, axis: int, factor: float = 1) -> tuple[Tensor, Tensor]:
    """Return the length of a step, and the zero point."""
    scale = reshape(as_type(scale, dtypes.float32), () if axis < 0 else (scale.meta.numel,))
    step = maximum(scale, 1e-30) / _QMAX * factor
    return step, constant(np.zeros([int(n) for n in step.meta.shape], np.int8))


def _is_int8(qmax: int, scale: Tensor) -> bool:
    return qmax == _QMAX and wanted().dtype is dtypes.float32 and array_of(scale) is not None


@ONNX.writes(quantized.quantize_linear)
def _(x: Tensor, scale: Tensor, axis: int, qmax: int, round_type: int) -> Any:
    if not _is_int8(qmax, scale):
        return NotImplemented
    is_symmetric = round_type == quantized.TIES_AWAY
    if is_symmetric:  # it does not use -128
        bound = quantized.along(as_type(scale, x.dtype), x, axis)
        x = maximum(x, -bound) if axis >= 0 else clip(x, -array_of(bound).item())  # type: ignore[union-attr]
    grid = _grid(scale, axis, _NUDGE if is_symmetric else 1)
    codes = node("QuantizeLinear", x, *grid, out=x.meta.with_dtype(dtypes.int8), axis=max(axis, 0))
    return as_type(codes, x.dtype)


def _codes(x: Tensor) -> Tensor | None:
    """Return `x` as int8, if it is known to hold such numbers."""
    if x.dtype is dtypes.int8:
        return x
    if (data := array_of(x)) is not None:
        with np.errstate(invalid="ignore"):
            narrow = data.astype(np.int8)
        return constant(narrow) if np.array_equal(narrow, data) else None
    source = inputs_of(x, "Cast")
    return _codes(source[0]) if source and x.dtype is dtypes.float32 else None


@ONNX.writes(quantized.dequantize_linear)
def _(x: Tensor, scale: Tensor, axis: int, qmax: int) -> Any:
    codes = _codes(x) if _is_int8(qmax, scale) else None
    if codes is None:
        return NotImplemented
    return node("DequantizeLinear", codes, *_grid(scale, axis), axis=max(axis, 0))
