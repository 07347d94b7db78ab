"""Convolutions and pooling of sparse images and volumes, whose entries are vectors of channels.

Time and memory follow the number of pairs of an entry and a window that holds it.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import require
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Ints, Sizes, Tensor, public
from piragua._src.dispatch.attributes import as_ints
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import stack, unstack
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import spatial
from piragua._src.ops.scatter import combined
from piragua._src.ops.search import nonzero, searchsorted
from piragua._src.ops.slicing import concat
from piragua._src.ops.sorting import equal_slices
from piragua._src.sparse.tensor import SparseTensor, added_at, flat_places, sparse_of

__all__ = ["conv2d", "conv3d", "max_pool3d", "subm_conv2d", "subm_conv3d"]

FORMATS = {2: "NHWC", 3: "NDHWC"}


class _Windows(NamedTuple):
    """The windows along the spatial axes. `paddings` has a width before and after each."""

    kernel: Ints
    strides: Ints
    paddings: Sizes
    dilations: Ints

    def grid(self, x: SparseTensor) -> Shape:
        """Return the batch size, and the number of windows along each axis."""
        batch, *lengths, _ = x.meta.shape
        counts = []
        for axis, length in enumerate(lengths):
            span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
            room = length + sum(self.paddings[2 * axis : 2 * axis + 2]) - span
            if not sizes.may_be_at_most(0, room):
                raise ValueError(f"a window of {span} does not fit in a padded length of {length}")
            counts.append(room // self.strides[axis] + 1)
        if not sizes.may_be_at_most(sizes.product((batch, *counts)), 2**63 - 1):
            raise ValueError(f"int64 cannot number the windows of {list(x.meta.shape)}")
        return (batch, *counts)

    def pairs(self, x: SparseTensor, grid: Shape) -> list[tuple[Tensor, Tensor]]:
        """Return for each tap the entries that it reads, and their windows' places in `grid`."""
        batch, *coordinates = x.coordinates()
        by_axis = []
        for axis, coordinate in enumerate(coordinates):
            stride, along = self.strides[axis], []
            for tap in range(self.kernel[axis]):
                start = coordinate + (self.paddings[2 * axis] - tap * self.dilations[axis])
                window = start // stride
                is_met = (start >= 0) & (window * stride == start) & (window < grid[axis + 1])
                along.append((window, is_met))
            by_axis.append(along)
        pairs = []
        for tap_by_axis in itertools.product(*by_axis):
            windows, are_met = zip(*tap_by_axis, strict=True)
            (entries,) = nonzero(stack(are_met).all(0), True)
            pairs.append((entries, gather_slices(flat_places([batch, *windows], grid), entries)))
        return pairs


def _checked(x: Tensor, rank: int, data_format: str) -> SparseTensor:
    """Return `x` with its entries sorted and distinct."""
    require(data_format == FORMATS[rank], "data_format", data_format, repr(FORMATS[rank]))
    x = sparse_of(x)
    if (x.sparse_dim(), x.dense_dim()) != (rank + 1, 1):
        found = f"{x.sparse_dim()} and {x.dense_dim()}"
        raise ValueError(f"x must have {rank + 1} sparse axes and a dense one, not {found}")
    return x.coalesce()


def _distinct(places: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the distinct places in order, and which of them each of the given ones is."""
    joined = concat(places)
    first, group, _ = equal_slices(joined, 0, False)
    return gather_slices(joined, first), group


def _on_grid(x: SparseTensor, places: Tensor, values: Tensor, grid: Shape) -> SparseTensor:
    """Return the tensor with `values` at sorted and distinct places of `grid`."""
    coordinates = []
    for length in reversed(grid):
        coordinates.append(places % length)
        places = places // length
    result = x.rebuilt(coordinates[::-1], values, (*grid, values.meta.shape[1]))
    result._is_coalesced = True
    return result


def _among(own: Tensor, entries: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Keep the pairs whose place is one of the sorted `own`, and return which one that is."""
    found = searchsorted(own, places)
    beyond = full((1,), -1, dtypes.int64)
    (kept,) = nonzero(gather_slices(concat([own, beyond]), found) == places, True)
    return gather_slices(entries, kept), gather_slices(found, kept)


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_format: str,
    is_submanifold: bool,
) -> SparseTensor:
    """Return a convolution over `rank` axes, with an entry for each window that holds one.

    A submanifold convolution has the entries of `x` instead. As in Paddle, its stride is then 1
    and its padding half the kernel, whatever is given.
    """
    require(groups == 1, "groups", groups, "1")
    x, shape = _checked(x, rank, data_format), meta_of(weight, "weight").shape
    if len(shape) != rank + 2 or not sizes.may_equal(shape[-2], x.meta.shape[-1]):
        wanted = f"[*kernel, {x.meta.shape[-1]}, out] with {rank} axes of kernel"
        raise ValueError(f"weight must be {wanted}, not {list(shape)}")
    kernel, strides = as_ints(shape[:-2]), spatial.per_axis("stride", stride, rank)
    spatial.check_option("the kernel", kernel, rank)
    if is_submanifold:
        strides, padding = (1,) * rank, [width // 2 for width in kernel]
    paddings = spatial.resolve_padding(padding, x.meta.shape[1:-1], kernel, strides, True)
    windows = _Windows(kernel, strides, paddings, spatial.per_axis("dilation", dilation, rank))
    grid = x.meta.shape[:-1] if is_submanifold else windows.grid(x)

    pairs = windows.pairs(x, grid)
    if is_submanifold:
        places = flat_places(x.coordinates(), grid)
        pairs = [_among(places, *pair) for pair in pairs]
        targets = concat([found for _, found in pairs])
    else:
        places, targets = _distinct([place for _, place in pairs])
    taps = unstack(reshape(weight, (len(pairs), *shape[-2:])))
    terms = [
        matmul(gather_slices(x.values(), entries), tap)
        for (entries, _), tap in zip(pairs, taps, strict=True)
    ]
    values = added_at([targets], concat(terms), places.meta.shape)
    if bias is not None:
        values = values + spatial.per_channel(as_type(bias, values.dtype), values, True, "bias")
    return x.with_values(values) if is_submanifold else _on_grid(x, places, values, grid)


@public
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
) -> SparseTensor:
    """Return sparse images correlated with `weight` [*kernel, in, out], plus `bias`."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format, False)


@public
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
) -> SparseTensor:
    """Return sparse volumes correlated with `weight` [*kernel, in, out], plus `bias`."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format, False)


@public
def subm_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
) -> SparseTensor:
    """Return `conv2d` at the entries of `x` alone. `key` is a hint that layers share these."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format, True)


@public
def subm_conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    key: str | None = None,
) -> SparseTensor:
    """Return `conv3d` at the entries of `x` alone. `key` is a hint that layers share these."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format, True)


@public
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
) -> SparseTensor:
    """Return the greatest stored value in each window that holds an entry."""
    if ceil_mode:
        raise NotImplementedError("max_pool3d: ceil_mode is not supported for sparse tensors")
    x, kernel = _checked(x, 3, data_format), spatial.per_axis("kernel_size", kernel_size, 3)
    strides = kernel if stride is None else spatial.per_axis("stride", stride, 3)
    paddings = spatial.resolve_padding(padding, x.meta.shape[1:-1], kernel, strides, True)
    windows = _Windows(kernel, strides, paddings, (1, 1, 1))
    grid = windows.grid(x)
    pairs = windows.pairs(x, grid)
    places, targets = _distinct([place for _, place in pairs])
    members = gather_slices(x.values(), concat([entries for entries, _ in pairs]))
    zeros = full((*places.meta.shape, x.meta.shape[-1]), 0, x.dtype)
    return _on_grid(x, places, combined(zeros, [targets], members, "amax", False), grid)
