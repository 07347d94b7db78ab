"""Resizing by factors that the model computes as it runs. Our `resize` needs known ones."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.core import dtypes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.ops import complex
from piragua._src.ops.basic import as_type, detach, expand, full, reshape
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.gather import gather_slices, positions
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.resize import cubic_pieces, resize
from piragua._src.ops.rounding import floor


def each_factor(factors: Tensor, count: int) -> list[Tensor]:
    """Return a factor for each of `count` axes. A single one serves them all."""
    flat = expand(reshape(as_type(detach(factors), dtypes.float32), (-1,)), (count,))
    return [gather_slices(flat, full((), axis, dtypes.int64)) for axis in range(count)]


def scaled_lengths(lengths: Sequence[Size], factors: Sequence[Tensor]) -> tuple[Size, ...]:
    """Return each length times its factor, rounded down."""
    pairs = zip(lengths, factors, strict=True)
    exact = (full((), length, dtypes.float32) * factor for length, factor in pairs)
    return tuple(as_size(as_type(length, dtypes.int64)) for length in exact)


def resize_by(
    x: Tensor, factors: Tensor, mode: str, align_corners: bool, align_mode: int, is_last: bool
) -> Tensor:
    """Return what `resize` gives for these scales, one axis at a time."""
    lengths = spatial.spatial_shape(x.meta, is_last)
    scales = each_factor(factors, len(lengths))
    counts = scaled_lengths(lengths, scales)
    if align_corners:  # then the sizes alone decide the positions
        return resize(x, counts, mode, True, align_mode, None, is_last)
    is_copy = full((), True, dtypes.bool_)
    for length, count in zip(lengths, counts, strict=True):
        is_copy = is_copy & (full((), length, dtypes.int64) == full((), count, dtypes.int64))
    is_centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), 1 if is_last else 2):
        step = where(is_copy, 1, 1 / scale)
        if len(lengths) == 2:  # Paddle's 2-D kernels skip the division for one result
            step = where(full((), count, dtypes.int64) == 1, 0, step)
        index = as_type(positions(count), dtypes.float32)
        x = _sampled(x, axis, step * (index + 0.5) - 0.5 if is_centred else step * index, mode)
    return x


def _sampled(x: Tensor, axis: int, places: Tensor, mode: str) -> Tensor:
    last = full((), x.meta.shape[axis] - 1, dtypes.float32)

    def read(index: Tensor) -> Tensor:
        return gather_slices(x, as_type(clip(index, 0, last), dtypes.int64), axis)

    if mode == "nearest":
        return read(floor(places))
    if mode == "linear":
        places = clip(places, 0, last)
    terms = []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        index = floor(places) + offset
        distance = complex.abs(index - places)
        weight = 1 - distance if mode == "linear" else where(distance <= 1, *cubic_pieces(distance))
        weight = reshape(weight, (*weight.meta.shape, *[1] * (x.ndim - 1 - axis)))
        terms.append(read(index) * as_type(weight, x.dtype))
    return sum(terms[1:], terms[0])
