"""Weighted sums of a few rows of a table, which is how an image is read between its pixels.

A table is [images, rows, channels], and `index` and `weight` are [taps, images, points]. An index
that is no row of the table reads nothing. The three ops are each other's gradients.
"""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor, op
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import check_index_dtype, gather_at, positions, summed_at
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.shapes import unsqueeze


def _check(first: Meta, index: Meta, other: Meta) -> None:
    check_index_dtype(index.dtype)
    if other.dtype is not first.dtype:
        raise DTypeError(f"got {first.dtype.label} and {other.dtype.label}, but needs one dtype")
    if {first.rank, index.rank, other.rank} != {3}:
        raise ValueError("every operand must have 3 axes")


def _match(what: str, shape: Shape, wanted: Shape) -> None:
    if not may_match(shape, wanted):
        raise ValueError(f"{what} must have the lengths {list(wanted)}, not {list(shape)}")


@op(accepts=dtypes.FLOATS)
def blended_rows(table: Meta, index: Meta, weight: Meta) -> Meta:
    """Return for each point the sum of its taps' rows, each times its weight."""
    _check(table, index, weight)
    _match("weight", weight.shape, index.shape)
    _match("the images of index", index.shape[1:2], table.shape[:1])
    return Meta((table.shape[0], index.shape[2], table.shape[2]), table.dtype)


@op(accepts=dtypes.FLOATS)
def spread_rows(points: Meta, index: Meta, weight: Meta, length: Size) -> Meta:
    """The transpose of `blended_rows`: add the weighted points into a table of `length` rows."""
    _check(points, index, weight)
    _match("weight", weight.shape, index.shape)
    _match("the images and points of index", index.shape[1:], points.shape[:2])
    return Meta((points.shape[0], length, points.shape[2]), points.dtype)


@op(accepts=dtypes.FLOATS)
def row_products(table: Meta, index: Meta, points: Meta) -> Meta:
    """Return for each tap the dot product of its row and its point."""
    _check(table, index, points)
    _match("points", points.shape, (*index.shape[1:], table.shape[2]))
    _match("the images of index", index.shape[1:2], table.shape[:1])
    return Meta(index.shape, table.dtype)


def _places(index: Tensor, length: Size) -> tuple[list[Tensor], Tensor]:
    """Return indices of a table that are all in range, and which of them stand for a tap."""
    is_inside = (index >= 0) & (index < length)
    return [positions(index.meta.shape[1], 1), where(is_inside, index, 0)], unsqueeze(is_inside, 3)


@blended_rows.decomposition
def _(table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    places, is_inside = _places(index, table.meta.shape[1])
    return reduce_sum(where(is_inside, gather_at(table, places) * unsqueeze(weight, 3), 0), 0)


@spread_rows.decomposition
def _(points: Tensor, index: Tensor, weight: Tensor, length: Size) -> Tensor:
    (images, _, channels), (places, is_inside) = points.meta.shape, _places(index, length)
    terms = where(is_inside, points * unsqueeze(weight, 3), 0)
    return summed_at((images, length, channels), places, terms)


@row_products.decomposition
def _(table: Tensor, index: Tensor, points: Tensor) -> Tensor:
    places, is_inside = _places(index, table.meta.shape[1])
    return reduce_sum(where(is_inside, gather_at(table, places) * points, 0), 3)


@blended_rows.vjp("table")
def _(grad: Tensor, table_meta: Meta, index: Tensor, weight: Tensor) -> Tensor:
    return spread_rows(grad, index, weight, table_meta.shape[1])


@blended_rows.vjp("weight")
def _(grad: Tensor, table: Tensor, index: Tensor) -> Tensor:
    return row_products(table, index, grad)


@spread_rows.vjp("points")
def _(grad: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return blended_rows(grad, index, weight)


@spread_rows.vjp("weight")
def _(grad: Tensor, points: Tensor, index: Tensor) -> Tensor:
    return row_products(grad, index, points)


@row_products.vjp("table")
def _(grad: Tensor, table_meta: Meta, index: Tensor, points: Tensor) -> Tensor:
    return spread_rows(points, index, grad, table_meta.shape[1])


@row_products.vjp("points")
def _(grad: Tensor, table: Tensor, index: Tensor) -> Tensor:
    return blended_rows(table, index, grad)
