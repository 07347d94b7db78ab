"""Matmuls, norms, softmax and recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from piragua._src.control.recurrent import recurrent_layer
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.nodes import node, nodes, opset, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops.basic import as_type, filled_like, full, reshape, transpose, widened
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import linear, normalization, softmax, spatial
from piragua._src.ops.nn.cells import GATE_COUNTS
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis

writes = ONNX.writes


def _flipped(x: Tensor, is_wanted: bool) -> Tensor:
    if not is_wanted or x.ndim < 2:
        return x
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@writes(matmul)
def _(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    x, y = _flipped(x, transpose_x), _flipped(y, transpose_y)
    if y.ndim == 1 and x.ndim > 1:  # ONNX Runtime goes wrong if it fuses a transpose into that
        return reshape(matmul(x, unsqueeze(y, 1)), wanted().shape)
    return node("MatMul", x, y)


@writes(linear.linear_op)
def _(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    is_plain = x.ndim == 2 and bias is not None and x.dtype.kind == "f"
    return node("Gemm", x, weight, bias) if is_plain else NotImplemented


@writes(softmax.softmax_op)
def _(x: Tensor, axis: int) -> Tensor:
    return node("Softmax", x, axis=axis) if x.ndim else filled_like(x, 1)


@writes(softmax.log_softmax_op)
def _(x: Tensor, axis: int) -> Tensor:
    return node("LogSoftmax", x, axis=axis) if x.ndim else filled_like(x, 0)


def _or_filled(given: Tensor | None, number: int, shape: sizes.Shape, x: Tensor) -> Tensor:
    """Return a norm's weight or bias, in the dtype of `x`."""
    if given is None:
        return full(shape, number, x.dtype)
    return reshape(as_type(given, x.dtype), shape)


@writes(normalization.layer_norm_op)
def _(x: Tensor, scale: Any, bias: Any, epsilon: float, axis: int) -> Any:
    if opset() < 17 or x.dtype is dtypes.float64:  # its statistics would be float32
        return NotImplemented
    shape = x.meta.shape[axis:]
    affine = _or_filled(scale, 1, shape, x), _or_filled(bias, 0, shape, x)
    return node("LayerNormalization", x, *affine, axis=axis - x.ndim, epsilon=float(epsilon))


@writes(normalization.rms_norm_op)
def _(x: Tensor, scale: Tensor | None, epsilon: float, axis: int) -> Any:
    if opset() < 23 or x.dtype is not dtypes.float32:
        return NotImplemented
    scale = _or_filled(scale, 1, x.meta.shape[axis:], x)
    return node("RMSNormalization", x, scale, axis=axis - x.ndim, epsilon=float(epsilon))


@writes(normalization.batch_norm_op)
def _(x: Tensor, mean: Tensor, variance: Tensor, scale: Any, bias: Any, *options: Any) -> Any:
    epsilon, channels_last = options
    if x.dtype is dtypes.bfloat16 or (x.dtype is dtypes.float16 and mean.dtype is not x.dtype):
        return NotImplemented
    x = spatial.to_channels_first(x, channels_last)
    given = zip((scale, bias, mean, variance), (1, 0, 0, 1), strict=True)
    vectors = (_or_filled(each, number, x.meta.shape[1:2], x) for each, number in given)
    result = node("BatchNormalization", x, *vectors, out=x.meta, epsilon=float(epsilon))
    return spatial.from_channels_first(result, channels_last)


@writes(normalization.instance_norm_op)
def _(x: Tensor, scale: Any, bias: Any, epsilon: float, channels_last: bool) -> Any:
    if x.dtype is dtypes.float64 or x.ndim < 3:
        return NotImplemented
    wide = spatial.to_channels_first(widened(x), channels_last)
    channels = wide.meta.shape[1:2]
    affine = _or_filled(scale, 1, channels, wide), _or_filled(bias, 0, channels, wide)
    result = node("InstanceNormalization", wide, *affine, out=wide.meta, epsilon=float(epsilon))
    return as_type(spatial.from_channels_first(result, channels_last), x.dtype)


@writes(normalization.group_norm_op)
def _(x: Tensor, scale: Any, bias: Any, epsilon: float, groups: int, channels_last: bool) -> Any:
    """Runtimes know a group norm best as an instance norm of the groups."""
    if x.dtype is dtypes.float64:
        return NotImplemented
    wide = spatial.to_channels_first(widened(x), channels_last)
    batch, channels, *lengths = wide.meta.shape
    grouped = reshape(wide, (batch, groups, channels // groups * sizes.product(lengths)))
    standard = normalization.instance_norm_op(grouped, None, None, epsilon, False)
    shape = (channels, *[1] * len(lengths))
    result = reshape(standard, wide.meta.shape) * _or_filled(scale, 1, shape, wide)
    result = result + _or_filled(bias, 0, shape, wide)
    return as_type(spatial.from_channels_first(result, channels_last), x.dtype)


# For each kind of cell: ONNX's op, where its gates are among ours, and its attributes.
_CELLS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "LSTM": ("LSTM", (0, 3, 1, 2), {}),
    "GRU": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", (0,), {"activations": ["Tanh"]}),
    "RNN_RELU": ("RNN", (0,), {"activations": ["Relu"]}),
}


def _in_gate_order(order: Sequence[int], width: int, rows: Tensor) -> Tensor:
    return unsqueeze(concat([slice_axis(rows, 0, n * width, (n + 1) * width) for n in order]), 0)


@writes(recurrent_layer)
def _(
    x: Tensor,
    weights: Sequence[Tensor],
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    mode: str,
    is_reverse: bool,
) -> Any:
    steps, batch, width = wanted().shape
    if x.dtype is dtypes.float64 or not isinstance(width, int):
        return NotImplemented
    kind, order, attrs = _CELLS[mode]
    ordered = functools.partial(_in_gate_order, order, width)
    shape = (GATE_COUNTS[mode] * width,)
    bias = concat([ordered(_or_filled(each, 0, shape, x)) for each in (bias_ih, bias_hh)], 1)
    if lengths is not None:
        lengths = clip(as_type(reshape(lengths, (batch,)), dtypes.int32), 0, steps)
    firsts = [unsqueeze(state, 0) for state in states]
    metas = [Meta((steps, 1, batch, width), x.dtype), *(first.meta for first in firsts)]
    attrs = attrs | {"hidden_size": width, "direction": "reverse" if is_reverse else "forward"}
    inputs = x, *map(ordered, weights), bias, lengths, *firsts
    output, *lasts = nodes(kind, *inputs, out=metas, **attrs)
    if lengths is not None:  # an empty sequence keeps its states
        is_empty = unsqueeze(lengths == 0, 1)
        lasts = [where(is_empty, *pair) for pair in zip(firsts, lasts, strict=True)]
    return reshape(output, (steps, batch, width)), [reshape(y, (batch, width)) for y in lasts]
