"""Convolution whose taps are moved by learnt offsets."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Ints, Tensor, public
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, expand, meta_of, reshape, transpose
from piragua._src.ops.detection.boxes import check_shape
from piragua._src.ops.gather import positions
from piragua._src.ops.joining import unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.sampling import Neighbour, corners, sampled
from piragua._src.ops.nn.spatial import check_option, per_axis, sizes_per_axis
from piragua._src.ops.rounding import floor

__all__ = ["deform_conv2d"]


def _neighbours(position: Tensor, length: Size) -> list[Neighbour]:
    """Return the pixel on each side of a position on one axis.

    Offsets start at zero, on a kink, so the side that gives the gradient must be Paddle's.
    That rules out `grid_sample`, which rounds positions as it scales them.
    """
    low = floor(detach(position))
    return [
        Neighbour.of(cell, share, (cell >= 0) & (cell < length) & (position > -1))
        for cell, share in ((low, low + 1 - position), (low + 1, position - low))
    ]


@public
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Convolve `x`, with each tap moved down and right by `offset` and scaled by `mask`."""
    strides, dilations = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    paddings = as_ints(sizes_per_axis("padding", padding, 2))
    check_option("groups and deformable_groups", (groups, deformable_groups), 2)
    options = strides, paddings, dilations, deformable_groups, groups
    return _deform_conv2d(x, offset, weight, bias, mask, *options)


@fused("weight", least=1 << 11)  # it is some seventy ops
def _deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    deformable_groups: int,
    groups: int,
) -> Tensor:
    for what, given in (("x", x), ("offset", offset), ("weight", weight)):
        check_shape(f"deform_conv2d: {what}", meta_of(given, what), (None,) * 4)
    (batch, channels, *lengths), (filters, _, *kernel) = x.meta.shape, weight.meta.shape
    for count, parts in ((channels, groups), (filters, groups), (channels, deformable_groups)):
        if not sizes.may_equal(count % parts, 0):
            raise ValueError(f"deform_conv2d: {parts} groups do not divide {count} channels")
    check_shape("deform_conv2d: weight", weight.meta, (filters, channels // groups, *kernel))
    grid = [
        (lengths[n] + 2 * paddings[n] - dilations[n] * (kernel[n] - 1) - 1) // strides[n] + 1
        for n in (0, 1)
    ]
    taps, pixels = sizes.product(kernel), sizes.product(grid)
    check_shape("deform_conv2d: offset", offset.meta, (batch, 2 * deformable_groups * taps, *grid))

    # The axes of a position: image, deformable group, tap row, tap column, and output pixel.
    dtype, shape, axes = dtypes.widened(x.dtype), (batch, deformable_groups, *kernel), []
    moves = unbind(reshape(as_type(offset, dtype), (*shape, 2, pixels)), 4)
    for n in (0, 1):
        starts = reshape(expand(positions(grid[n], 1 - n) * strides[n], grid), (pixels,))
        usual = as_type(positions(kernel[n], 2 - n) * dilations[n] - paddings[n], dtype)
        axes.append(_neighbours(usual + as_type(starts, dtype) + moves[n], lengths[n]))
    scale: Any = 1
    if mask is not None:
        what = "deform_conv2d: mask"
        check_shape(what, meta_of(mask, what), (batch, deformable_groups * taps, *grid))
        scale = reshape(as_type(mask, dtype), (*shape, pixels))

    # Each deformable group of a pixel is a row of the table, so samples suit a matmul as they are.
    own, found = positions(deformable_groups, 3), []
    for place, share, is_inside in corners(axes, tuple(lengths)):
        fields = place * deformable_groups + own, share * scale, is_inside
        found.append(Neighbour(*(transpose(field, (0, 4, 2, 3, 1)) for field in fields)))
    rows = sizes.product(lengths) * deformable_groups
    table = reshape(transpose(x, (0, 2, 3, 1)), (batch, rows, channels // deformable_groups))
    samples = reshape(sampled(table, found), (batch * pixels, taps, groups, channels // groups))
    product = _grouped_product(samples, as_type(weight, x.dtype))
    if bias is not None:
        product = product + reshape(as_type(bias, x.dtype), (filters,))
    return transpose(reshape(product, (batch, *grid, filters)), (0, 3, 1, 2))


def _grouped_product(samples: Tensor, weight: Tensor) -> Tensor:
    """Return [pixel, filter], of samples [pixel, tap, group, channel]."""
    (pixels, taps, groups, channels), filters = samples.meta.shape, weight.meta.shape[0]
    weight = transpose(reshape(weight, (groups, filters // groups, channels, taps)), (0, 3, 2, 1))
    if groups == 1:
        matrix = reshape(weight, (taps * channels, filters))
        return matmul(reshape(samples, (pixels, taps * channels)), matrix)
    left = reshape(transpose(samples, (2, 0, 1, 3)), (groups, pixels, taps * channels))
    product = matmul(left, reshape(weight, (groups, taps * channels, filters // groups)))
    return reshape(transpose(product, (1, 0, 2)), (pixels, filters))
