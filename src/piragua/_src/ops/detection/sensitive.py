"""Position-sensitive pooling, in which each cell of a box reads channels of its own.

Its two primitives are each other's transposes. `images` has each box's image. `rows` and `columns`
are [2, box, cell]: where each cell starts along that axis, and where it ends. All three are
brought within the images.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Sizes, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, meta_of, reshape
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.detection.boxes import check_shape, image_of_each
from piragua._src.ops.detection.regions import pooled_meta
from piragua._src.ops.gather import check_index_dtype, gather_at, positions, summed_at
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.spatial import per_axis
from piragua._src.ops.rounding import ceil, copysign, floor
from piragua._src.ops.scans import running_sum
from piragua._src.ops.slicing import slice_axis

__all__ = ["psroi_pool"]


def _cells(shape: Shape, images: Meta, rows: Meta, columns: Meta) -> Shape:
    """Return the shape of the cells, for images [image, channel, cell, cell, row, column]."""
    if len(shape) != 6:
        raise ValueError(f"the images must have 6 axes, but their shape is {list(shape)}")
    check_shape("images", images, (None,))
    check_shape("rows", rows, (2, images.shape[0], shape[2]))
    check_shape("columns", columns, (2, images.shape[0], shape[3]))
    for index in (images, rows, columns):
        check_index_dtype(index.dtype)
    return images.shape[0], *shape[1:4]


@op(accepts=dtypes.FLOATS)
def cell_sums(x: Meta, images: Meta, rows: Meta, columns: Meta) -> Meta:
    """Return the sum of the pixels in each cell, of that cell's planes of `x`."""
    return Meta(_cells(x.shape, images, rows, columns), x.dtype)


@op(accepts=dtypes.FLOATS)
def spread_cells(x: Meta, images: Meta, rows: Meta, columns: Meta, shape: Sizes) -> Meta:
    """Return images of `shape`, with each of the cells `x` added to all of its pixels."""
    check_shape("x", x, _cells(shape, images, rows, columns))
    return Meta(shape, x.dtype)


def _corners(
    shape: Shape, images: Tensor, rows: Tensor, columns: Tensor
) -> Iterator[tuple[list[Tensor], int]]:
    """Yield each corner of the cells as an index of running sums, and its sign in a cell's sum."""

    def edges(bounds: Tensor, axis: int, cells: Shape) -> list[Tensor]:
        within = minimum(maximum(as_type(bounds, dtypes.int64), 0), shape[axis])
        start, end = unbind(reshape(within, (2, images.meta.shape[0], 1, *cells)), 0)
        return [start, maximum(start, end)]

    image = minimum(maximum(reshape(images, (images.meta.shape[0], 1, 1, 1)), 0), shape[0] - 1)
    planes = [image, *(positions(shape[axis], 3 - axis) for axis in (1, 2, 3))]
    across = edges(columns, 5, (1, shape[3]))
    for i, row in enumerate(edges(rows, 4, (shape[2], 1))):
        for j, column in enumerate(across):
            yield [*planes, row, column], 1 if i == j else -1


# A cell's sum is a difference of running sums, which would cancel too much in float32.


@cell_sums.decomposition
def _(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    sums = as_type(x, dtypes.float64)
    for axis in (4, 5):
        sums = pad_axis(running_sum(sums, axis), axis, 1, 0, "constant", 0)
    corners = _corners(x.meta.shape, images, rows, columns)
    first, *others = (sign * gather_at(sums, index) for index, sign in corners)
    return as_type(sum(others, first), x.dtype)


@spread_cells.decomposition
def _(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor, shape: Sizes) -> Tensor:
    cells, larger = as_type(x, dtypes.float64), (*shape[:4], shape[4] + 1, shape[5] + 1)
    corners = _corners(shape, images, rows, columns)
    first, *others = (summed_at(larger, index, sign * cells) for index, sign in corners)
    steps = sum(others, first)
    for axis in (4, 5):
        steps = running_sum(slice_axis(steps, axis, 0, shape[axis]), axis)
    return as_type(steps, x.dtype)


@cell_sums.vjp("x")
def _(grad: Tensor, x_meta: Meta, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return spread_cells(grad, images, rows, columns, x_meta.shape)


@spread_cells.vjp("x")
def _(grad: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return cell_sums(grad, images, rows, columns)


def _cell_bounds(start: Tensor, end: Tensor, cells: int, length: sizes.Size) -> list[Tensor]:
    """Return where each cell of each box starts and ends, as whole positions on one axis."""
    step, number = maximum(end - start, 0.1) / cells, as_type(positions(cells), start.dtype)
    bounds = floor(number * step + start), ceil((number + 1) * step + start)
    within = (where(bound > 0, minimum(bound, 2**30), 0) for bound in bounds)
    return [minimum(as_type(bound, dtypes.int64), length) for bound in within]


@public
def psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Any, spatial_scale: float = 1.0
) -> Tensor:
    """Return each box as a grid of means, where every cell reads channels of its own."""
    rows, columns = per_axis("output_size", output_size, 2)
    return _psroi_pool(x, boxes, boxes_num, rows, columns, spatial_scale)


@fused()
def _psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, rows: int, columns: int, spatial_scale: float
) -> Tensor:
    metas = meta_of(x, "psroi_pool: x"), meta_of(boxes, "psroi_pool: boxes")
    count = pooled_meta(*metas, rows, columns).shape[0]
    batch, channels, height, width = x.meta.shape
    if not sizes.may_equal(channels % (rows * columns), 0):
        raise ValueError(f"psroi_pool: {rows}×{columns} cells do not divide {channels} channels")
    check_shape("psroi_pool: boxes_num", meta_of(boxes_num, "psroi_pool: boxes_num"), (batch,))
    dtype = dtypes.widened(x.dtype)
    corners = reshape(as_type(detach(boxes), dtype), (count, 4, 1))
    x1, y1, x2, y2 = unbind(copysign(floor(abs(corners) + 0.5), corners), 1)
    top, bottom = _cell_bounds(y1 * spatial_scale, (y2 + 1) * spatial_scale, rows, height)
    left, right = _cell_bounds(x1 * spatial_scale, (x2 + 1) * spatial_scale, columns, width)
    shape = batch, channels // (rows * columns), rows, columns, height, width
    planes, images = reshape(as_type(x, dtype), shape), image_of_each(boxes_num, boxes)
    sums = cell_sums(planes, images, stack([top, bottom]), stack([left, right]))
    area = reshape(bottom - top, (count, 1, rows, 1)) * reshape(
        right - left, (count, 1, 1, columns)
    )
    return as_type(sums / as_type(maximum(area, 1), dtype), x.dtype)
