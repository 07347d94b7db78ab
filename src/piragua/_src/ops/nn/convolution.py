"""Convolution, its transpose and its weight gradient: each one's gradients are the other two."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Amp, Array, Ints, Sizes, Tag, Tensor, op
from piragua._src.ops import work
from piragua._src.ops.basic import widened_array
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.spatial import check_option, join_shape, split_shape
from piragua._src.ops.slicing import slice_axis

_PATCH_ELEMENTS = 1 << 20  # how much of the unfolded input a reference kernel holds at once


class _Geometry(NamedTuple):
    """The attributes that all of these ops start with."""

    strides: Ints
    paddings: Any  # Sizes, which in a kernel are numbers
    dilations: Ints
    groups: int
    channels_last: bool

    def padding(self, axis: int) -> Size:
        return self.paddings[2 * axis] + self.paddings[2 * axis + 1]

    def extents(self, weight: Meta) -> Shape:
        """Return the size of the dilated kernel."""
        return tuple(d * (k - 1) + 1 for k, d in zip(weight.shape[2:], self.dilations, strict=True))

    def check(self, rank: int, x: Meta, weight: Meta) -> None:
        if weight.dtype is not x.dtype:
            raise DTypeError(f"x is {x.dtype.label}, but weight is {weight.dtype.label}")
        shape = list(weight.shape)
        if weight.rank != rank + 2:
            raise ValueError(f"weight must have {rank + 2} axes, but its shape is {shape}")
        check_option("the shape of weight", weight.shape, rank + 2)
        check_option("strides", self.strides, rank)
        check_option("paddings", self.paddings, 2 * rank, lowest=0)
        check_option("dilations", self.dilations, rank)
        check_option("groups", (self.groups,), 1)
        if not sizes.may_equal(shape[0] % self.groups, 0):
            raise ValueError(f"{self.groups} groups do not divide axis 0 of weight {shape}")

    def outermost(self, x: Array) -> Array:
        """Return a view [channels, batch, *spatial]."""
        return np.moveaxis(x, -1 if self.channels_last else 1, 0)

    def patches(self, x: Array, kernel: Ints, counts: Ints) -> Array:
        """Return a view [channels, *kernel, batch, *counts] of [channels, batch, *spatial]."""
        taps, steps = (
            [step * factor for step, factor in zip(x.strides[2:], factors, strict=True)]
            for factors in (self.dilations, self.strides)
        )
        shape = (x.shape[0], *kernel, x.shape[1], *counts)
        return gpu.as_strided(x, shape, (x.strides[0], *taps, x.strides[1], *steps))


def _convolved(rank: int, x: Meta, weight: Meta, *options: Any) -> Meta:
    geometry = _Geometry(*options)
    batch, channels, lengths = split_shape(x, rank, geometry.channels_last)
    geometry.check(rank, x, weight)
    extents, groups = geometry.extents(weight), geometry.groups
    if not sizes.may_equal(channels, weight.shape[1] * groups):
        wanted = f"weight {list(weight.shape)} in {groups} groups takes {weight.shape[1] * groups}"
        raise ValueError(f"x {list(x.shape)} has {channels} channels, but {wanted}")
    counts = []
    for axis, stride in enumerate(geometry.strides):
        padded = lengths[axis] + geometry.padding(axis)
        if not sizes.may_be_at_most(extents[axis], padded):
            given = f"{list(lengths)} with paddings {list(geometry.paddings)}"
            raise ValueError(f"a kernel that spans {list(extents)} does not fit into {given}")
        counts.append((padded - extents[axis]) // stride + 1)
    return x.with_shape(join_shape(batch, weight.shape[0], counts, geometry.channels_last))


@op(
    name="pd_op.conv2d",
    accepts=dtypes.FLOATS,
    amp=Amp.LOW,
    amp_names=["depthwise_conv2d"],
    tags=Tag.WINDOWED,
    payoff=work.WINDOWS,
)
def convolution2d(
    x: Meta,
    weight: Meta,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
) -> Meta:
    """Return `x` correlated with `weight` [out, in / groups, *kernel].

    `paddings` holds (before, after) for each spatial axis.
    """
    return _convolved(2, x, weight, strides, paddings, dilations, groups, channels_last)


@op(name="pd_op.conv3d", accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def convolution3d(
    x: Meta,
    weight: Meta,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
) -> Meta:
    """Return what `convolution2d` does, for three spatial axes."""
    return _convolved(3, x, weight, strides, paddings, dilations, groups, channels_last)


def _spread(rank: int, x: Meta, weight: Meta, output_padding: Sizes, *options: Any) -> Meta:
    geometry = _Geometry(*options)
    batch, channels, lengths = split_shape(x, rank, geometry.channels_last)
    geometry.check(rank, x, weight)
    check_option("the size of x", lengths, rank)
    check_option("output_padding", output_padding, rank, lowest=0)
    if not sizes.may_equal(channels, weight.shape[0]):
        wanted = f"weight {list(weight.shape)} takes {weight.shape[0]}"
        raise ValueError(f"x {list(x.shape)} has {channels} channels, but {wanted}")
    counts = []
    for axis, extent in enumerate(geometry.extents(weight)):
        stride, extra = geometry.strides[axis], output_padding[axis]
        limit = max(stride, geometry.dilations[axis]) if isinstance(extra, int) else stride
        if not sizes.may_be_at_most(extra, limit - 1):
            raise ValueError(f"output_padding must be below {limit}, but is {extra}")
        counts.append((lengths[axis] - 1) * stride + extent - geometry.padding(axis) + extra)
    check_option("the size of the result", tuple(counts), rank)
    filters = weight.shape[1] * geometry.groups
    return x.with_shape(join_shape(batch, filters, counts, geometry.channels_last))


@op(name="pd_op.conv2d_transpose", accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def convolution2d_transpose(
    x: Meta,
    weight: Meta,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
    output_padding: Sizes,
) -> Meta:
    """Return the sum of `weight` [in, out / groups, *kernel] placed at each element of `x`.

    `paddings` are cut from the result, and `output_padding` lengthens it at the end.
    """
    options = (strides, paddings, dilations, groups, channels_last)
    return _spread(2, x, weight, output_padding, *options)


@op(name="pd_op.conv3d_transpose", accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def convolution3d_transpose(
    x: Meta,
    weight: Meta,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
    output_padding: Sizes,
) -> Meta:
    """Return what `convolution2d_transpose` does, for three spatial axes."""
    options = (strides, paddings, dilations, groups, channels_last)
    return _spread(3, x, weight, output_padding, *options)


@op(name="pd_op.conv_weight_grad", accepts=dtypes.FLOATS, tags=Tag.WINDOWED, payoff=work.WINDOWS)
def convolution_weight_grad(
    x: Meta,
    y: Meta,
    strides: Ints,
    paddings: Sizes,
    dilations: Ints,
    groups: int,
    channels_last: bool,
    shape: Sizes,
) -> Meta:
    """Return the gradient of a weight of `shape`, given that of the convolution of `x` as `y`."""
    weight = Meta(shape, y.dtype)
    options = (strides, paddings, dilations, groups, channels_last)
    expected = _convolved(3 if x.rank > 4 else 2, x, weight, *options).shape
    if not may_match(y.shape, expected):
        raise ValueError(f"y must have the shape {list(expected)}, not {list(y.shape)}")
    return weight


CONVOLUTIONS = {2: convolution2d, 3: convolution3d}
TRANSPOSES = {2: convolution2d_transpose, 3: convolution3d_transpose}
ALL_CONVOLUTIONS = (*CONVOLUTIONS.values(), *TRANSPOSES.values())


@convolution2d.flops
@convolution3d.flops
def _(out: Meta, x: Meta, weight: Meta, *options: Any) -> Size:
    return 2 * out.numel * sizes.product(weight.shape[1:])


@convolution2d_transpose.flops
@convolution3d_transpose.flops
def _(out: Meta, x: Meta, weight: Meta, *options: Any) -> Size:
    return 2 * x.numel * sizes.product(weight.shape[1:])


# The reference kernels unfold a part of the input at a time, and multiply it by the weights.


def _inside(paddings: Ints, x: Array) -> Any:
    """Return the index of `x` in its padded copy."""
    bounds = zip(paddings[::2], x.shape[2:], strict=True)
    return (..., *(slice(before, before + length) for before, length in bounds))


def _padded(x: Array, paddings: Ints) -> Array:
    if not any(paddings):
        return x
    bounds = zip(paddings[::2], x.shape[2:], paddings[1::2], strict=True)
    result = np.zeros((*x.shape[:2], *map(sum, bounds)), x.dtype, like=x)
    result[_inside(paddings, x)] = x
    return result


def _parts(patches: Array) -> Iterator[Any]:
    """Yield indices that cut the batch, and if need be the rows, of `patches` or of a result."""
    rank = patches.ndim // 2 - 1
    batch, rows = patches.shape[rank + 1 : rank + 3]
    row_step = max(_PATCH_ELEMENTS * batch * rows // max(patches.size, 1), 1)
    batch_step = max(row_step // rows, 1)
    for first in range(0, batch, batch_step):
        for row in range(0, rows, row_step):
            rest = [slice(None)] * (rank - 1)
            yield (..., slice(first, first + batch_step), slice(row, row + row_step), *rest)


def _matrices(x: Array, groups: int, rows: int) -> Array:
    """Return `x` as a matrix for each group. Together they have `rows` rows."""
    return np.ascontiguousarray(widened_array(x), like=x).reshape(groups, rows // groups, -1)


@convolution2d.reference
@convolution3d.reference
def _(x: Array, weight: Array, *options: Any, out_meta: Any) -> Array:
    geometry, result = _Geometry(*options), np.empty(out_meta.shape, x.dtype, like=x)
    source, target = _padded(geometry.outermost(x), geometry.paddings), geometry.outermost(result)
    patches, groups = geometry.patches(source, weight.shape[2:], target.shape[2:]), geometry.groups
    filters = _matrices(weight, groups, len(weight))
    for part in _parts(patches):
        product = filters @ _matrices(patches[part], groups, groups * filters.shape[2])
        target[part] = product.reshape(target[part].shape)
    return result


@convolution2d_transpose.reference
@convolution3d_transpose.reference
def _(x: Array, weight: Array, *options: Any, out_meta: Any) -> Array:
    geometry = _Geometry(*options[:-1])
    filters = _matrices(weight, geometry.groups, len(weight)).swapaxes(-1, -2)
    result = np.zeros(out_meta.shape, filters.dtype, like=x)
    source, target = geometry.outermost(x), geometry.outermost(result)
    whole = _padded(target, geometry.paddings)
    patches = geometry.patches(whole, weight.shape[2:], source.shape[2:])
    for part in _parts(patches):
        places, columns = patches[part], _matrices(source[part], geometry.groups, len(source))
        product = (filters @ columns).reshape(places.shape)
        for tap in np.ndindex(weight.shape[2:]):  # the places of one tap never overlap
            places[(slice(None), *tap)] += product[(slice(None), *tap)]
    if whole is not target:
        target[...] = whole[_inside(geometry.paddings, target)]
    return result


@convolution_weight_grad.reference
def _(x: Array, y: Array, *options: Any, out_meta: Any) -> Array:
    geometry, shape = _Geometry(*options[:-1]), out_meta.shape
    source, y = _padded(geometry.outermost(x), geometry.paddings), geometry.outermost(y)
    patches, groups = geometry.patches(source, shape[2:], y.shape[2:]), geometry.groups
    result = np.zeros(shape, dtypes.widened(out_meta.dtype).numpy, like=x)
    for part in _parts(patches):
        columns = _matrices(patches[part], groups, groups * math.prod(shape[1:]))
        result += (_matrices(y[part], groups, len(y)) @ columns.swapaxes(-1, -2)).reshape(shape)
    return result


# Gradients.


@convolution2d.vjp("x")
@convolution3d.vjp("x")
def _input_grad(grad: Tensor, weight: Tensor, x_meta: Meta, *options: Any) -> Tensor:
    """Return the transposed convolution of `grad` that has the shape of `x`."""
    geometry = _Geometry(*options)
    lengths = spatial.spatial_shape(x_meta, geometry.channels_last)
    unread = [
        (lengths[axis] + geometry.padding(axis) - extent) % geometry.strides[axis]
        for axis, extent in enumerate(geometry.extents(weight.meta))
    ]
    return TRANSPOSES[len(lengths)](grad, weight, *options, unread)


@convolution2d.vjp("weight")
@convolution3d.vjp("weight")
def _(grad: Tensor, x: Tensor, weight_meta: Meta, *options: Any) -> Tensor:
    return convolution_weight_grad(x, grad, *options, weight_meta.shape)


def _without_excess(grad: Tensor, output_padding: Sizes, *options: Any) -> tuple[Tensor, _Geometry]:
    """Remove whole strides of output padding, which would give a convolution extra windows."""
    geometry = _Geometry(*options)
    kept = list(geometry.paddings)
    for number, extra in enumerate(output_padding):
        if isinstance(extra, int) and extra >= geometry.strides[number]:
            axis, after = number + (1 if geometry.channels_last else 2), kept[2 * number + 1]
            end = grad.meta.shape[axis] - sizes.maximum(extra - after, 0)
            grad = slice_axis(grad, axis, 0, end)
            kept[2 * number + 1] = sizes.maximum(after - extra, 0)
    return grad, geometry._replace(paddings=tuple(kept))


@convolution2d_transpose.vjp("x")
@convolution3d_transpose.vjp("x")
def _(grad: Tensor, weight: Tensor, output_padding: Sizes, *options: Any) -> Tensor:
    grad, geometry = _without_excess(grad, output_padding, *options)
    return CONVOLUTIONS[grad.ndim - 2](grad, weight, *geometry)


@convolution2d_transpose.vjp("weight")
@convolution3d_transpose.vjp("weight")
def _(grad: Tensor, x: Tensor, weight_meta: Meta, output_padding: Sizes, *options: Any) -> Tensor:
    grad, geometry = _without_excess(grad, output_padding, *options)
    return convolution_weight_grad(grad, x, *geometry, weight_meta.shape)


@convolution_weight_grad.vjp("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor, shape: Sizes, *options: Any) -> tuple[Tensor, Tensor]:
    return _input_grad(y, grad, x.meta, *options), CONVOLUTIONS[x.ndim - 2](x, grad, *options)
