"""Determinants and linear systems. ONNX has no solver, so that is a loop."""

from __future__ import annotations

from piragua._src.control import loop
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.nodes import plain, wanted
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops.basic import as_type, expand, full, reshape, transpose, widened
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.linalg import solving
from piragua._src.ops.search import place_of_max
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis

writes = ONNX.writes

writes(solving.det)(plain("Det"))


@writes(solving.solve_columns)
def _(x: Tensor, y: Tensor) -> Tensor:
    """Gauss-Jordan elimination, with partial pivoting."""
    *batch, size, count = wanted().shape
    both = concat(
        [expand(widened(x), (*batch, size, size)), expand(widened(y), wanted().shape)], -1
    )
    rows, down = positions(size, 1), len(batch)

    def eliminate(number: Tensor, matrix: Tensor) -> list[Tensor]:
        def column_of(whole: Tensor) -> Tensor:
            return unsqueeze(gather_slices(whole, number, -1), -1)

        heights = where(rows >= number, abs(column_of(matrix)), -1)
        best = place_of_max(heights, down, True, dtypes.int64)
        pivot = take_along(matrix, best, down)
        pivot = pivot / column_of(pivot)
        matrix = where(rows == best, unsqueeze(gather_slices(matrix, number, down), down), matrix)
        matrix = where(rows == number, pivot, matrix - column_of(matrix) * pivot)
        return [number + 1 < size, number + 1, reshape(matrix, both.meta.shape)]

    first = full((), 0, dtypes.int64)
    solved = loop(first < size, [first, both], eliminate)[1]
    return as_type(reshape(slice_axis(solved, -1, size, size + count), wanted().shape), x.dtype)


@writes(solving.inverse)
def _(x: Tensor) -> Tensor:
    size = x.meta.shape[-1]
    return solving.solve_columns(x, as_type(positions(size, 1) == positions(size), x.dtype))


@writes(solving.triangular_solve)
def _(x: Tensor, y: Tensor, upper: bool, is_transposed: bool, unitriangular: bool) -> Tensor:
    rows, columns = positions(x.meta.shape[-1], 1), positions(x.meta.shape[-1])
    x = where(rows <= columns if upper else rows >= columns, x, 0)
    if unitriangular:
        x = where(rows == columns, 1, x)
    if is_transposed:
        x = transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    return solving.solve_columns(x, y)
