"""Fourier transforms. A complex tensor has a last axis of two."""

from __future__ import annotations

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import (
    Setting,
    along,
    axis_in,
    scalar,
    size_in,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import dtype_of
from piragua._src.ops import fourier
from piragua._src.ops.basic import as_type, full, reshape
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.complex import as_complex, as_real
from piragua._src.ops.creation import iota
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.rounding import floor
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import slice_axis

reads = ONNX.reads


def _resized(x: Tensor, axis: int, length: Size) -> Tensor:
    own = x.meta.shape[axis]
    return x if own == length else pad_axis(x, axis, 0, length - own)


def _transformed(x: Tensor, axis: int, length: Size | None, inverse: int, onesided: int) -> Tensor:
    pairs, own = _resized(as_type(x, dtypes.float64), x.ndim - 1, 2), x.meta.shape[axis]
    if inverse and onesided:
        length = sizes.maximum(2 * (own - 1), 1) if length is None else length
        half = as_complex(_resized(pairs, axis, length // 2 + 1))
        signal = fourier.fft_c2r(half, (axis,), "backward", False, length)
        return as_type(unsqueeze(signal, -1), x.dtype)
    length = own if length is None else length
    numbers = as_complex(_resized(pairs, axis, length))
    result = as_real(fourier.fft_c2c(numbers, (axis,), "backward", not inverse))
    return as_type(slice_axis(result, axis, 0, length // 2 + 1) if onesided else result, x.dtype)


@reads("DFT")
def _(x: Tensor, length: Setting, axis: Setting, *, inverse: int, onesided: int) -> Tensor:
    count = None if length is None else size_in(length)
    chosen = -2 if axis is None else scalar(axis)
    if isinstance(chosen, Tensor):
        chosen = where(chosen < 0, chosen + x.ndim, chosen)
    else:
        chosen = axis_in(chosen, x.ndim)
    return along(chosen, x.ndim - 1, lambda n: _transformed(x, n, count, inverse, onesided))


@reads("STFT")
def _(x: Tensor, step: Setting, window: Setting, length: Setting, *, onesided: int) -> Tensor:
    x = unsqueeze(x, -1) if x.ndim == 2 else x
    hop, total = size_in(step), x.meta.shape[1]
    width = total if length is None else size_in(length)
    width = width if window is None else window.meta.numel
    count = (total - width) // hop + 1
    frames = gather_slices(x, reshape(iota(count) * hop, (count, 1)) + iota(width), 1)
    if window is not None:
        frames = frames * reshape(window, (width, 1))
    return _transformed(frames, 2, None, 0, onesided)


@reads("MelWeightMatrix")
def _(
    bands: Setting,
    length: Setting,
    rate: Setting,
    lowest: Setting,
    highest: Setting,
    *,
    output_datatype: int,
) -> Tensor:
    count, size = size_in(bands), size_in(length)
    rate, lowest, highest = (
        as_type(reshape(x, ()), dtypes.float64) for x in (rate, lowest, highest)
    )
    low, high = log(1 + lowest / 700), log(1 + highest / 700)  # the mel scale, but for a factor
    mels = low + iota(count + 2, dtypes.float64) * (high - low) / full((), count + 2, low.dtype)
    edges = floor(full((), size + 1, low.dtype) * 700 * (exp(mels) - 1) / rate)
    left, centre, right = (gather_slices(edges, iota(count) + shift) for shift in range(3))
    bins = reshape(iota(size // 2 + 1, dtypes.float64), (size // 2 + 1, 1))
    rising = (bins - left) / maximum(centre - left, 1.0)
    falling = (right - bins) / maximum(right - centre, 1.0)
    weights = where(bins == centre, 1, maximum(where(bins < centre, rising, falling), 0.0))
    return as_type(weights, dtype_of(output_datatype))
