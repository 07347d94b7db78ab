"""Reading images at positions that tensors hold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Ints, Sizes, Tensor, op, public
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, cast, detach, expand, full, meta_of, reshape, transpose
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.composite import composite
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.blending import blended_rows, spread_rows
from piragua._src.ops.nn.resize import cubic_pieces
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.rounding import floor, round

__all__ = ["affine_grid", "grid_sample"]

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_MAX_PLANES = 4  # with more channels, vectors along them are quicker than gathers


def _computed_in(x: Tensor, what: str) -> DType:
    if meta_of(x, what).dtype not in dtypes.FLOATS:
        raise DTypeError(f"{what} is {x.dtype.label}, but must be a float type")
    return dtypes.widened(x.dtype)


def _clamped(position: Tensor, length: Size) -> Tensor:
    """Return positions within an axis. As in Paddle, those at its very ends get no gradient."""
    return where(position <= 0, 0, where(position >= length - 1, length - 1, position))


@public
def affine_grid(theta: Tensor, out_shape: Any, align_corners: bool = True) -> Tensor:
    """Return the grid for `grid_sample` that applies the matrices `theta` to each position.

    `out_shape` is that of the images or volumes to be made, with the channels first.
    """
    dtype, shape = _computed_in(theta, "affine_grid: theta"), as_sizes(out_shape)
    lengths, rank = shape[2:], len(shape) - 2
    if rank not in (2, 3) or not may_match(theta.meta.shape[1:], (rank, rank + 1)):
        found = f"{list(theta.meta.shape)} and {list(shape)}"
        raise ValueError(
            f"affine_grid: needs [n, 2, 3] and 4 sizes, or [n, 3, 4] and 5, not {found}"
        )
    columns = [full(lengths, 1, dtype)]
    for axis, length in enumerate(lengths):
        steps = iota(length, dtype) * 2
        line = steps / sizes.maximum(length - 1, 1) if align_corners else (steps + 1) / length
        columns.insert(0, expand(reshape(line - 1, (length, *[1] * (rank - axis - 1))), lengths))
    points = reshape(stack(columns, -1), (sizes.product(lengths), rank + 1))
    moved = matmul(points, as_type(theta, dtype), False, True)
    return as_type(reshape(moved, (theta.meta.shape[0], *lengths, rank)), theta.dtype)


def _position(coordinate: Tensor, length: Size, padding_mode: str, align_corners: bool) -> Tensor:
    """Return where on an axis a coordinate lies, for which the axis spans -1 to 1."""
    span = length - 1 if align_corners else length
    position = (coordinate + 1) * span * 0.5
    if padding_mode == "reflection":
        folded = abs(position) % sizes.maximum(2 * span, 1)
        position = where(folded > span, 2 * span - folded, folded)
    position = position if align_corners else position - 0.5
    return position if padding_mode == "zeros" else _clamped(position, length)


class Neighbour(NamedTuple):
    """For each point, an element that it reads along one axis."""

    place: Tensor
    weight: Tensor
    is_inside: Tensor

    @classmethod
    def of(cls, cell: Tensor, weight: Tensor, is_inside: Tensor) -> Neighbour:
        """Return the elements at the whole floats `cell`. Those outside have no weight."""
        place = cast(where(is_inside, cell, 0), dtypes.int32)  # which vectors convert to
        return cls(cast(place, dtypes.int64), where(is_inside, weight, 0), is_inside)


def corners(axes: Sequence[Sequence[Neighbour]], lengths: Sizes) -> list[Neighbour]:
    """Return each combination of one neighbour for every axis, with its flat place in `lengths`."""
    found = []
    for (place, weight, is_inside), *others in itertools.product(*axes):
        for other, length in zip(others, lengths[1:], strict=True):
            place, weight = place * length + other.place, weight * other.weight
            is_inside = is_inside & other.is_inside
        found.append(Neighbour(place, weight, is_inside))
    return found


def sampled(table: Tensor, taps: Sequence[Neighbour]) -> Tensor:
    """Return [image, point, channel], of a table [image, place, channel] and each point's taps."""
    shape = taps[0].place.meta.shape
    shape = len(taps), shape[0], sizes.product(shape[1:])
    index = stack([where(tap.is_inside, tap.place, -1) for tap in taps])
    weight = stack([as_type(tap.weight, table.dtype) for tap in taps])
    return blended_rows(table, reshape(index, shape), reshape(weight, shape))


def _neighbours(position: Tensor, length: Size, kind: str, later_axes: int) -> Neighbour:
    """Return the elements around positions [batch, points], along a new axis before `later_axes`.

    Their weights give the "nearest", the "bilinear" blend, or the "slope" of that.
    """
    if kind == "nearest":
        cell, weight = round(detach(position)), full((), 1, position.dtype)
    else:
        lower = floor(detach(position))
        step = reshape(iota(2, position.dtype), (2, *[1] * (later_axes + 2)))
        cell, far = lower + step, position - lower
        weight = 2 * step - 1 if kind == "slope" else where(step == 0, 1 - far, far)
    return Neighbour.of(cell, weight, (cell >= 0) & (cell < length))


def _taps(positions: Sequence[Tensor], lengths: Sizes, kinds: Sequence[str]) -> list[Tensor]:
    """Return the index and the weight for `blended_rows`. One expression gives all corners."""
    later_axes = reversed(range(len(kinds)))
    axes = [
        [_neighbours(*axis)] for axis in zip(positions, lengths, kinds, later_axes, strict=True)
    ]
    ((place, weight, is_inside),) = corners(axes, lengths)
    shape = (1 if "nearest" in kinds else 2 ** len(kinds), *positions[0].meta.shape)
    return [reshape(part, shape) for part in (where(is_inside, place, -1), weight)]


def _read_at(x: Tensor, positions: Sequence[Tensor], kinds: Sequence[str]) -> Tensor:
    """Return [batch, points, channels], of `x` with its channels first."""
    batch, channels, *lengths = x.meta.shape
    table = reshape(spatial.from_channels_first(x, True), (batch, sizes.product(lengths), channels))
    return blended_rows(table, *_taps(positions, tuple(lengths), kinds))


@op(accepts=dtypes.NATIVE_FLOATS)
def sampled_planes(x: Meta, rows: Meta, columns: Meta, slopes: Ints) -> Meta:
    """Return [batch, channels, points] of images, blended at positions [batch, points].

    Along the `slopes`, of which 0 is down and 1 across, it gives the blend's derivative.
    """
    batch, channels, _ = spatial.split_shape(x, 2, False)
    if rows.dtype is not x.dtype or columns.dtype is not x.dtype:
        raise DTypeError(f"the positions must be {x.dtype.label}, as x is")
    if rows.rank != 2 or not may_match(columns.shape, (batch, rows.shape[1])):
        raise ValueError("rows and columns must be matrices with a row for each image")
    sizes.require_equal(rows.shape[0], batch)
    return Meta((batch, channels, rows.shape[1]), x.dtype)


def _kinds(slopes: Ints) -> list[str]:
    return ["slope" if axis in slopes else "bilinear" for axis in range(2)]


@sampled_planes.decomposition
def _(x: Tensor, rows: Tensor, columns: Tensor, slopes: Ints) -> Tensor:
    return transpose(_read_at(x, (rows, columns), _kinds(slopes)), (0, 2, 1))


@op(accepts=dtypes.NATIVE_FLOATS)
def spread_planes(points: Meta, rows: Meta, columns: Meta, size: Sizes, slopes: Ints) -> Meta:
    """The transpose of `sampled_planes`: add the weighted points into images of `size`."""
    images = Meta((*points.shape[:2], *size), points.dtype)
    if not may_match(sampled_planes.meta_rule(images, rows, columns, slopes).shape, points.shape):
        raise ValueError(f"the points {list(points.shape)} need one position each")
    return images


@spread_planes.decomposition
def _(points: Tensor, rows: Tensor, columns: Tensor, size: Sizes, slopes: Ints) -> Tensor:
    (batch, channels, _), taps = points.meta.shape, _taps((rows, columns), size, _kinds(slopes))
    pixels = spread_rows(transpose(points, (0, 2, 1)), *taps, sizes.product(size))
    return spatial.to_channels_first(reshape(pixels, (batch, *size, channels)), True)


@sampled_planes.vjp("x")
def _(grad: Tensor, x_meta: Meta, rows: Tensor, columns: Tensor, slopes: Ints) -> Tensor:
    return spread_planes(grad, rows, columns, x_meta.shape[2:], slopes)


def _along(axis: int, grad: Tensor, slopes: Ints, *operands: Tensor) -> Tensor | None:
    if axis in slopes:
        return None  # the blend is linear along each axis
    return reduce_sum(grad * sampled_planes(*operands, (*slopes, axis)), 1)


@sampled_planes.vjp("rows")
def _(grad: Tensor, x: Tensor, rows: Tensor, columns: Tensor, slopes: Ints) -> Tensor | None:
    return _along(0, grad, slopes, x, rows, columns)


@sampled_planes.vjp("columns")
def _(grad: Tensor, x: Tensor, rows: Tensor, columns: Tensor, slopes: Ints) -> Tensor | None:
    return _along(1, grad, slopes, x, rows, columns)


@public
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """Return images or volumes read at the points of `grid`, whose last axis holds x, y and z.

    Each of those runs from -1 to 1. `padding_mode` says what lies beyond.
    """
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f'grid_sample: mode must be "bilinear" or "nearest", not {mode!r:.40}')
    if padding_mode not in (modes := ("zeros", "border", "reflection")):
        raise ValueError(f"grid_sample: padding_mode must be in {modes}, not {padding_mode!r:.40}")
    return grid_sample_op(x, grid, mode, padding_mode, bool(align_corners))


@composite(name="pd_op.grid_sample", accepts=dtypes.FLOATS)
def grid_sample_op(x: Meta, grid: Meta, mode: str, padding_mode: str, align_corners: bool) -> Meta:
    """Do `grid_sample`."""
    rank, counts = 3 if x.rank > 4 else 2, grid.shape[1:-1]
    batch, channels, lengths = spatial.split_shape(x, rank, False)
    spatial.check_option("the size of x", lengths, rank)
    fits = grid.rank == x.rank and may_match(grid.shape, (batch, *counts, rank))
    if not fits or grid.dtype not in dtypes.FLOATS:
        raise ValueError(f"grid {list(grid.shape)} does not suit x {list(x.shape)}")
    return Meta((batch, channels, *counts), x.dtype)


@grid_sample_op.decomposition
def _(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    channels = x.meta.shape[1] if meta_of(x, "grid_sample: x").rank == 4 else None
    is_planar = mode == "bilinear" and isinstance(channels, int) and channels <= _MAX_PLANES
    return _grid_sample(x, grid, mode, padding_mode, align_corners, is_planar)


@fused(least=1 << 11)  # it is some sixty ops
def _grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool, is_planar: bool
) -> Tensor:
    dtype, rank = _computed_in(x, "grid_sample: x"), 3 if x.ndim > 4 else 2
    batch, channels, lengths = spatial.split_shape(x.meta, rank, False)
    spatial.check_option("grid_sample: the size of x", lengths, rank)
    _computed_in(grid, "grid_sample: grid")
    counts = grid.meta.shape[1:-1]
    if grid.ndim != x.ndim or not may_match(grid.meta.shape, (batch, *counts, rank)):
        found = f"{list(grid.meta.shape)} does not suit x {list(x.meta.shape)}"
        raise ValueError(
            f"grid_sample: grid {found}: it needs the same batch and {rank} coordinates"
        )
    points = reshape(as_type(grid, dtype), (batch, sizes.product(counts), rank))
    positions = [
        _position(coordinate, length, padding_mode, align_corners)
        for coordinate, length in zip(unbind(points, 2)[::-1], lengths, strict=True)
    ]
    if is_planar:
        planes = sampled_planes(as_type(x, dtype), *positions, ())
        return as_type(reshape(planes, (batch, channels, *counts)), x.dtype)
    pixels = _read_at(as_type(x, dtype), positions, [mode] * rank)
    result = spatial.to_channels_first(reshape(pixels, (batch, *counts, channels)), True)
    return as_type(result, x.dtype)


def _kernel_weights(distance: Tensor, mode: str, slope: float) -> Tensor:
    """Return the tent, or Keys' cubic with the given slope at 1, at distances of 0 and more."""
    if mode == "linear":
        return maximum(1 - distance, 0)
    near, far = cubic_pieces(distance, slope)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _smoothing_taps(
    length: Size, count: Size, step: Tensor, mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Return indices and weights [count, taps] of a kernel that widens as the image shrinks."""
    centre, spread = (reshape(iota(count, step.dtype), (count, 1)) + 0.5) * step, maximum(step, 1)
    most = _TAPS[mode] * sizes.ceil_divide(length, sizes.maximum(count - align_corners, 1)) + 1
    index = floor(centre - spread * (_TAPS[mode] / 2) + 0.5) + iota(most, step.dtype)
    weight = _kernel_weights(abs(index + 0.5 - centre) / spread, mode, -0.5)
    weight = where((index >= 0) & (index < length), weight, 0)
    total = reduce_sum(weight, 1, True)
    return index, weight / where(total == 0, 1, total)


def _plain_taps(count: Size, step: Tensor, mode: str, is_centred: bool) -> tuple[Tensor, Tensor]:
    """Return the indices and weights [count, taps] that `resize` uses."""
    number = reshape(iota(count, step.dtype), (count, 1))
    position = (number + 0.5) * step - 0.5 if is_centred else number * step
    index = floor(position) + (iota(_TAPS[mode], step.dtype) - (_TAPS[mode] - 1) // 2)
    if mode == "nearest":
        return index, full(index.meta.shape, 1, step.dtype)
    return index, _kernel_weights(abs(index - position), mode, -0.75)


def resampled(
    x: Tensor,
    size: Sizes,
    mode: str,
    align_corners: bool,
    align_mode: int,
    scales: Any,
    channels_last: bool,
    antialias: bool,
) -> Tensor:
    """Do what `resize` does, and what it cannot: smooth, and take tensors as `scales`."""
    dtype = _computed_in(x, "interpolate: x")
    result = as_type(x, dtype)
    for number, count in reversed(list(enumerate(size))):
        axis = number + (1 if channels_last else 2)
        length, scale = x.meta.shape[axis], scales and scales[number]
        if align_corners:
            step = full((), length - 1, dtype) / sizes.maximum(count - 1, 1)
            step = step * sizes.minimum(count - 1, 1)
        elif scale is None:
            step = full((), length, dtype) / count
        else:
            step = as_type(full((), 1, dtypes.float64) / scale, dtype)
        if antialias:
            index, weight = _smoothing_taps(length, count, step, mode, align_corners)
        else:
            is_centred = not align_corners and (mode, align_mode) != ("linear", 1)
            index, weight = _plain_taps(count, step, mode, is_centred and mode != "nearest")
        read = gather_slices(result, cast(_clamped(index, length), dtypes.int64), axis)
        weight = reshape(weight, (*weight.meta.shape, *[1] * (x.ndim - axis - 1)))
        result = reduce_sum(read * weight, axis + 1)
    return as_type(result, x.dtype)
