"""Finding where elements are: those that are not zero, the extremes, and places in an order."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, broadcast_shapes, may_match
from piragua._src.dispatch import Array, Axis, OpDef, Tag, Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.traits import InPlace
from piragua._src.ops import comparison, work
from piragua._src.ops.basic import as_type, expand, meta_of, reshape, widened_array
from piragua._src.ops.gather import check_index_dtype, columns, select, take_along
from piragua._src.ops.reduction import reduced_extreme
from piragua._src.ops.scans import along_axis, check_has_axes

__all__ = [
    "argmax",
    "argmin",
    "argwhere",
    "bucketize",
    "cummax",
    "cummin",
    "isin",
    "masked_select",
    "nonzero",
    "searchsorted",
    "where",
]

_MAX_CHECKED = 1 << 18  # elements; to see that more are sorted takes longer than a search by hand

ORDERED = dtypes.REALS | dtypes.BOOL


def as_index_dtype(dtype: Any) -> DType:
    """Return the dtype that a caller asks indices to have."""
    check_index_dtype(dtypes.as_dtype(dtype), "dtype")
    return dtypes.as_dtype(dtype)


@op(name="pd_op.nonzero")
def nonzero_rows(x: Meta) -> Meta:
    """Return a row of coordinates for each element that is not zero."""
    return Meta((sizes.unknown(), x.rank), dtypes.int64)


@nonzero_rows.reference
def _(x: Array) -> Array:
    return np.argwhere(x.astype(bool, copy=False))


@fused()
def _coordinates(x: Tensor) -> Tensor:
    """A payoff cannot serve an op whose data decide a length."""
    return nonzero_rows(x)


@public
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """Return the coordinates of the elements that are not zero: as rows, or a vector an axis."""
    if not as_tuple:
        return _coordinates(x)
    return tuple(columns(_coordinates(x if meta_of(x).rank else reshape(x, (1,)))))


@public
def argwhere(input: Tensor) -> Tensor:
    """Return a row of coordinates for each element that is not zero."""
    return _coordinates(input)


def _as_wide_as(x: Any, other: Any) -> Any:
    """In Paddle's `where`, a Python float or a 0-d tensor widens a float tensor too."""
    if not (isinstance(x, Tensor) and isinstance(other, (Tensor, float))):
        return x
    dtype = other.dtype if isinstance(other, Tensor) else dtypes.default_float()
    return as_type(x, dtypes.join(x.dtype, dtype)) if x.dtype.kind == dtype.kind == "f" else x


@public
@InPlace(target=1)
def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """Return `x` where `condition` holds and `y` elsewhere. Alone, it gives where it holds."""
    if x is None and y is None:
        return nonzero(condition, True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    return comparison.where(condition, _as_wide_as(x, y), _as_wide_as(y, x))


def broadcast_with_mask(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return `x` and a bool mask in their common shape."""
    if meta_of(mask, "mask").dtype is not dtypes.bool_:
        raise DTypeError(f"mask must be bool, not {mask.dtype.label}")
    shape = broadcast_shapes(meta_of(x).shape, mask.meta.shape)
    x, mask = (each if each.meta.shape == shape else expand(each, shape) for each in (x, mask))
    return x, mask


@public
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """Return a vector of the elements of `x` where `mask` is true. The two broadcast."""
    x, mask = broadcast_with_mask(x, mask)
    return select(reshape(x, (-1,)), nonzero(reshape(mask, (-1,)), True))


def _place_of_extreme(x: Meta, axis: int, keepdim: bool, dtype: DType) -> Meta:
    check_index_dtype(dtype, "dtype")
    return reduced_extreme(check_has_axes(x), (axis,), keepdim).with_dtype(dtype)


def _without_nan(x: Array, stand_in: float) -> Array:
    if x.dtype.itemsize == 1 or gpu.is_on_gpu(x):  # float8 has no infinity, and CuPy few kernels
        x = widened_array(x)
    if x.dtype.kind in "biu" or not np.isnan(x).any():
        return x
    return np.where(np.isnan(x), x.dtype.type(stand_in), x)


@op(name="pd_op.argmax", accepts=ORDERED, payoff=work.INDEXING)
def place_of_max(x: Meta, axis: Axis, keepdim: bool, dtype: DType) -> Meta:
    """Return the first position of the largest value along `axis`. NaN is passed over."""
    return _place_of_extreme(x, axis, keepdim, dtype)


@place_of_max.reference
def _(x: Array, axis: Axis, keepdim: bool, dtype: DType) -> Array:
    found: Array = _without_nan(x, -np.inf).argmax(axis, keepdims=True)
    return found if keepdim else found.squeeze(axis)


@op(name="pd_op.argmin", accepts=ORDERED, payoff=work.INDEXING)
def place_of_min(x: Meta, axis: Axis, keepdim: bool, dtype: DType) -> Meta:
    """Return the first position of the smallest value along `axis`. NaN is passed over."""
    return _place_of_extreme(x, axis, keepdim, dtype)


@place_of_min.reference
def _(x: Array, axis: Axis, keepdim: bool, dtype: DType) -> Array:
    found: Array = _without_nan(x, np.inf).argmin(axis, keepdims=True)
    return found if keepdim else found.squeeze(axis)


def _place(find: OpDef[Tensor], x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
    if meta_of(x).rank and axis is not None:
        return find(x, axis, keepdim, dtype)
    place = find(reshape(x, (-1,)), 0 if axis is None else axis, False, dtype)
    return reshape(place, (1,) * x.ndim) if keepdim else place


@public
def argmax(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """Return the first position of the largest value along `axis`, or in the flattened `x`."""
    return _place(place_of_max, x, axis, keepdim, dtype)


@public
def argmin(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """Return the first position of the smallest value along `axis`, or in the flattened `x`."""
    return _place(place_of_min, x, axis, keepdim, dtype)


@op(accepts=ORDERED, tags=Tag.HOST_KERNEL, payoff=work.INDEXING)
def running_place(x: Meta, axis: Axis, largest: bool) -> Meta:
    """Return the last position so far of the extreme so far. NaN is more extreme than all else."""
    return check_has_axes(x).with_dtype(dtypes.int64)


@running_place.reference
def _(x: Array, axis: Axis, largest: bool) -> Array:
    x = widened_array(x).swapaxes(axis, -1)
    extremes = (np.maximum if largest else np.minimum).accumulate(x, -1)
    places = np.where((x == extremes) | (x != x), np.arange(x.shape[-1], like=x), 0)
    return np.maximum.accumulate(places, -1).swapaxes(axis, -1)


def taken_at(x: Tensor, places: Tensor, axis: Any) -> Tensor:
    """Return the elements at the `places` that a function found through `along_axis`."""
    index = places if places.ndim else reshape(places, (1,))
    return along_axis(lambda x, axis: take_along(x, index, axis), x, axis)


def _running_extreme(x: Tensor, axis: Any, dtype: Any, largest: bool) -> tuple[Tensor, Tensor]:
    places = along_axis(lambda x, axis: running_place(x, axis, largest), x, axis)
    return taken_at(x, places, axis), as_type(places, as_index_dtype(dtype))


@public
def cummax(x: Tensor, axis: Any = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    """Return the running maximum along `axis`, and the last position at which each was met."""
    return _running_extreme(x, axis, dtype, largest=True)


@public
def cummin(x: Tensor, axis: Any = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    """Return the running minimum along `axis`, and the last position at which each was met."""
    return _running_extreme(x, axis, dtype, largest=False)


@op(name="pd_op.searchsorted", accepts=ORDERED, payoff=work.GATHERING)
def insertion_points(sorted_sequence: Meta, values: Meta, right: bool) -> Meta:
    """Return how many elements of each sorted row are below each value, or with `right` at most."""
    rows = check_has_axes(sorted_sequence).shape[:-1]
    if values.dtype not in ORDERED:
        raise DTypeError(f"values of {values.dtype.label} have no order")
    if rows and not may_match(rows, values.shape[:-1]):
        shapes = f"{list(sorted_sequence.shape)} and {list(values.shape)}"
        raise ValueError(f"shapes {shapes} differ before the last axis")
    return values.with_dtype(dtypes.int64)


@insertion_points.reference
def _(sorted_sequence: Array, values: Array, right: bool) -> Array:
    """It probes as the generated kernel does, so the two agree even on a row that is not sorted."""
    rows, values = widened_array(sorted_sequence), widened_array(values)
    size = rows.shape[-1]
    is_worth_checking = rows.ndim == 1 and size <= max(values.size, _MAX_CHECKED)
    if is_worth_checking and (rows[:-1] <= rows[1:]).all():
        return np.searchsorted(rows, values, "right" if right else "left")
    found = np.zeros_like(values, np.int64)
    is_nan = values != values  # NaN sorts last
    while size > 0:  # a binary search in all rows at once
        half = max(size // 2, 1)
        probes = found + (half - 1)
        met = rows[probes] if rows.ndim == 1 else np.take_along_axis(rows, probes, -1)
        passed = (met <= values) | is_nan if right else (met < values) | (is_nan & (met == met))
        found = np.where(passed, found + half, found)
        size -= half
    return found


@public
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where `values` belong in the sorted last axis: before their equals, or `right` after.

    `side` is `right` by name. `sorter` holds the indices that sort a sequence that is not sorted.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side cannot be {side!r} when right is {right}")
    if sorter is not None:
        sorted_sequence = take_along(sorted_sequence, sorter, -1)
    found = insertion_points(sorted_sequence, values, right or side == "right")
    return as_type(found, dtypes.int32) if out_int32 else found


@public
def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Return the bucket of each element, given a sorted vector of the buckets' boundaries."""
    if meta_of(sorted_sequence, "sorted_sequence").rank != 1:
        shape = list(sorted_sequence.meta.shape)
        raise ValueError(f"bucketize: sorted_sequence must be a vector, not {shape}")
    return searchsorted(sorted_sequence, x, out_int32, right)


@op(payoff=work.GATHERING)
def is_among(x: Meta, test_x: Meta) -> Meta:
    """Tell for each element of `x` whether `test_x` holds its equal."""
    return x.with_dtype(dtypes.bool_)


@is_among.reference
def _(x: Array, test_x: Array) -> Array:
    return np.isin(widened_array(x), widened_array(test_x))


@public
def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Tell for each element of `x` whether `test_x` holds it. `assume_unique` is only a hint."""
    found = is_among(x, test_x)
    return ~found if invert else found
