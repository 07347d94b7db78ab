"""Convolution whose taps are moved by learnt offsets."""

from __future__ import annotations

import functools
import operator
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_ints
from piragua._src.ops.basic import as_type, detach, meta_of, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.detection.boxes import check_shape
from piragua._src.ops.gather import gather_at, positions
from piragua._src.ops.joining import unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.spatial import check_option, per_axis, sizes_per_axis
from piragua._src.ops.rounding import floor
from piragua._src.ops.shapes import unsqueeze

__all__ = ["deform_conv2d"]


def _neighbours(position: Tensor, length: Size) -> list[tuple[Tensor, Tensor]]:
    """Return the index and the share of the pixel on each side of a position on one axis.

    Offsets start at zero, on a kink, so the side that gives the gradient must be Paddle's.
    That rules out `grid_sample`, which rounds positions as it scales them.
    """
    low, found = floor(detach(position)), []
    for index, share in ((low, low + 1 - position), (low + 1, position - low)):
        is_inside = (index >= 0) & (index < length) & (position > -1)
        found.append(
            (as_type(where(is_inside, index, 0), dtypes.int64), where(is_inside, share, 0))
        )
    return found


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
    for what, given in (("x", x), ("offset", offset), ("weight", weight)):
        check_shape(f"deform_conv2d: {what}", meta_of(given, what), (None,) * 4)
    strides, dilations = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    paddings = as_ints(sizes_per_axis("padding", padding, 2))
    check_option("groups and deformable_groups", (groups, deformable_groups), 2)
    (batch, channels, *lengths), (filters, _, *kernel) = x.meta.shape, weight.meta.shape
    for count, parts in ((channels, groups), (filters, groups), (channels, deformable_groups)):
        if not sizes.may_equal(count % parts, 0):
            raise ValueError(f"deform_conv2d: {parts} groups do not divide {count} channels")
    check_shape("deform_conv2d: weight", weight.meta, (filters, channels // groups, *kernel))
    grid = [
        (lengths[n] + 2 * paddings[n] - dilations[n] * (kernel[n] - 1) - 1) // strides[n] + 1
        for n in (0, 1)
    ]
    taps, planes = sizes.product(kernel), batch * deformable_groups
    check_shape("deform_conv2d: offset", offset.meta, (batch, 2 * deformable_groups * taps, *grid))

    # The axes of a position: plane, tap row, tap column, output row, output column.
    dtype, neighbours = dtypes.widened(x.dtype), []
    moves = unbind(reshape(as_type(offset, dtype), (planes, *kernel, 2, *grid)), 3)
    for n in (0, 1):
        usual = positions(kernel[n], 3 - n) * dilations[n] + positions(grid[n], 1 - n) * strides[n]
        neighbours.append(_neighbours(as_type(usual - paddings[n], dtype) + moves[n], lengths[n]))
    scale: Any = 1
    if mask is not None:
        what = "deform_conv2d: mask"
        check_shape(what, meta_of(mask, what), (batch, deformable_groups * taps, *grid))
        scale = reshape(as_type(mask, dtype), (planes, *kernel, *grid))
    pixels = transpose(reshape(x, (planes, channels // deformable_groups, *lengths)), (0, 2, 3, 1))
    corners = (
        gather_at(pixels, [positions(planes, 4), row, column], 0)
        * unsqueeze(as_type(down * across * scale, x.dtype), -1)
        for row, down in neighbours[0]
        for column, across in neighbours[1]
    )
    samples = transpose(functools.reduce(operator.add, corners), (0, 5, 1, 2, 3, 4))
    depth = channels // groups * taps
    matrix = reshape(as_type(weight, x.dtype), (groups, filters // groups, depth))
    product = matmul(matrix, reshape(samples, (batch, groups, depth, sizes.product(grid))))
    result = reshape(product, (batch, filters, *grid))
    return result if bias is None else result + reshape(as_type(bias, x.dtype), (filters, 1, 1))
