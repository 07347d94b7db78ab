"""Turning the windows of images into columns, and back."""

from __future__ import annotations

from typing import Any, NamedTuple

from piragua._src.core import sizes
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import assign, meta_of, reshape
from piragua._src.ops.gather import gather_slices, positions, summed_at
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.padding import pad_axis

__all__ = ["fold", "unfold"]

SINGULARS: dict[str, Any] = {
    name: f"{name}s" for name in ("kernel_size", "stride", "padding", "dilation")
}


class _Windows(NamedTuple):
    places: Tensor  # [taps, windows]: what each reads of a padded image, counted flat
    paddings: Sizes  # top, left, bottom, right
    padded: Shape


def _windows(
    lengths: Shape, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any
) -> _Windows:
    kernel = spatial.per_axis("kernel_sizes", kernel_sizes, 2)
    strides = spatial.per_axis("strides", strides, 2)
    dilations = spatial.per_axis("dilations", dilations, 2)
    paddings = as_sizes(paddings)
    paddings *= 4 // len(paddings) if len(paddings) in (1, 2) else 1
    spatial.check_option("paddings", paddings, 4, lowest=0)
    padded = tuple(lengths[n] + paddings[n] + paddings[n + 2] for n in range(2))
    along = []
    for n in range(2):
        extent = dilations[n] * (kernel[n] - 1) + 1
        if not sizes.may_be_at_most(extent, padded[n]):
            raise ValueError(f"a window that spans {extent} does not fit into {padded[n]}")
        starts = positions((padded[n] - extent) // strides[n] + 1, 1 - n) * strides[n]
        along.append(positions(kernel[n], 3 - n) * dilations[n] + starts)
    places = along[0] * padded[1] + along[1]
    return _Windows(reshape(places, (kernel[0] * kernel[1], -1)), paddings, padded)


def _padded(x: Tensor, paddings: Sizes, sign: int) -> Tensor:
    for n in range(2):
        if (paddings[n], paddings[n + 2]) != (0, 0):
            x = pad_axis(x, 2 + n, sign * paddings[n], sign * paddings[n + 2])
    return x


@public_with(**SINGULARS)
def unfold(
    x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Tensor:
    """Return [batch, channels * taps, windows]. Four `paddings` are top, left, bottom, right."""
    batch, channels, lengths = spatial.split_shape(meta_of(x), 2, False)
    places, paddings, padded = _windows(lengths, kernel_sizes, strides, paddings, dilations)
    flat = reshape(_padded(x, paddings, 1), (batch, channels, sizes.product(padded)))
    taps, count = places.meta.shape
    return reshape(gather_slices(flat, places, 2), (batch, channels * taps, count))


@public_with(output_size="output_sizes", **SINGULARS)
def fold(
    x: Tensor,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
) -> Tensor:
    """Return images of `output_sizes` into which the columns that `unfold` gives are added."""
    lengths = spatial.sizes_per_axis("output_sizes", output_sizes, 2)
    spatial.check_option("output_sizes", lengths, 2)
    places, paddings, padded = _windows(lengths, kernel_sizes, strides, paddings, dilations)
    batch, rows, (columns,) = spatial.split_shape(meta_of(x), 1, False)
    taps, count = places.meta.shape
    if not may_match((rows % taps, columns), (0, count)):
        wanted = f"[batch, a multiple of {taps}, {count}]"
        raise ValueError(f"fold: x must have the shape {wanted}, not {list(x.meta.shape)}")
    outer = (batch, rows // taps)
    windows = reshape(x, (*outer, taps, count))
    sums = summed_at((*outer, sizes.product(padded)), [places], windows, 2)
    images = reshape(sums, outer + padded)
    return images if padded == lengths else assign(_padded(images, paddings, -1))
