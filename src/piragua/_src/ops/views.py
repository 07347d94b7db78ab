"""Other ways to look at the same memory: windows, strides and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Amp, Array, Axis, Ints, Sizes, Symbolic, Tensor, op, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import check_lengths, full, meta_of, reshape, transpose
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import summed_at
from piragua._src.ops.shapes import flatten, moveaxis, spread_sizes, unsqueeze

__all__ = ["as_strided", "unfold", "view", "view_as"]


@op(name="pd_op.tensor_unfold", is_view=True, aliases={"dimension": "axis"})
def unfold(x: Meta, axis: Axis, size: Size, step: int) -> Meta:
    """Return a view of the windows of `size` along `axis`. A new last axis runs through each."""
    if not x.rank or step <= 0:
        raise ValueError("x must have at least one axis, and step must be positive")
    if not (sizes.may_be_at_most(0, size) and sizes.may_be_at_most(size, x.shape[axis])):
        raise ValueError(f"a window of {size} does not fit in a length of {x.shape[axis]}")
    count = (x.shape[axis] - size) // step + 1
    return Meta((*x.shape[:axis], count, *x.shape[axis + 1 :], size), x.dtype)


@unfold.reference
def _(x: Array, axis: Axis, size: int, step: int, *, out_meta: Any) -> Array:
    strides = list(x.strides)
    strides[axis] *= min(step, x.shape[axis] + 1)
    return gpu.as_strided(x, out_meta.shape, (*strides, x.strides[axis]))


@unfold.vjp("x")
def _(grad: Tensor, x_meta: Meta, axis: Axis, size: Size, step: int) -> Tensor:
    places = unsqueeze(iota(grad.meta.shape[axis]) * step, 1) + iota(size)
    return summed_at(x_meta.shape, [places], moveaxis(grad, -1, axis + 1), axis)


@op(name="pd_op.as_strided", is_view=True)
def strided_view(x: Meta, shape: Sizes, stride: Sizes, first: Size) -> Meta:
    """Return a view of the flattened `x` that starts at `first` and moves by `stride`."""
    check_lengths(shape)
    if len(shape) != len(stride):
        raise ValueError(f"got {len(stride)} strides for {len(shape)} axes")
    if not all(sizes.may_be_at_most(0, step) for step in (*stride, first)):
        raise ValueError("a stride or an offset cannot be negative")
    last = first + sum((length - 1) * step for length, step in zip(shape, stride, strict=True))
    if 0 not in shape and not sizes.may_be_at_most(last + 1, x.numel):
        raise ValueError(f"the view reaches the element {last}, but x has only {x.numel}")
    return Meta(shape, x.dtype)


@strided_view.reference
def _(x: Array, shape: Ints, stride: Ints, first: int) -> Array:
    steps = [step * x.itemsize for step in stride]
    return gpu.as_strided(x.ravel()[first:], shape, steps)


@strided_view.vjp("x")
def _(grad: Tensor, x_meta: Meta, shape: Sizes, stride: Sizes, first: Size) -> Tensor:
    places = full((), first, dtypes.int64)
    for length, step in zip(shape, stride, strict=True):
        places = unsqueeze(places, -1) + iota(length) * step
    return reshape(summed_at((x_meta.numel,), [places], grad), x_meta.shape)


def _in_memory_order(x: Tensor) -> Tensor:
    """Return `x` with its axes in the order in which strides count. A Program has no other."""
    if isinstance(x, Symbolic) or x._contiguous().flags.c_contiguous:
        return x
    order = sorted(range(x.ndim), key=lambda axis: -x._array.strides[axis])
    if not x._array.transpose(order).flags.c_contiguous:
        raise ValueError("as_strided: x has gaps in memory; use x.contiguous()")
    return transpose(x, order)


@public_with(storage_offset="offset")
def as_strided(x: Tensor, shape: Any, stride: Any, offset: Any = 0) -> Tensor:
    """Return a view of the memory of `x`. `stride` counts elements, and `offset` counts bytes."""
    width, start = meta_of(x).dtype.itemsize, as_size(offset)
    if not sizes.may_equal(start % width, 0):
        raise ValueError(f"as_strided: offset counts bytes, and must be a multiple of {width}")
    return strided_view(flatten(_in_memory_order(x)), shape, stride, start // width)


@op(is_view=True, amp=Amp.MIXED)
def view_dtype(x: Meta, dtype: DType) -> Meta:
    """Return the bytes of `x` read as `dtype`. The last axis takes up a change of width."""
    if dtype.itemsize == x.dtype.itemsize:
        return x.with_dtype(dtype)
    if not x.rank or not sizes.may_equal(x.shape[-1] * x.dtype.itemsize % dtype.itemsize, 0):
        raise ValueError(f"the last axis of {list(x.shape)} does not divide into {dtype.label}")
    return Meta((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


@view_dtype.reference
def _(x: Array, dtype: DType) -> Array:
    fits = x.itemsize == dtype.itemsize or x.strides[-1] == x.itemsize
    result = (x if fits else x.copy()).view(dtype.numpy)
    if gpu.is_on_gpu(x):  # an unaligned read is fatal there, so the bytes are copied first
        steps: Any = (result.data.ptr, *result.strides)  # type: ignore[attr-defined]
        return x.copy().view(dtype.numpy) if any(n % dtype.itemsize for n in steps) else result
    return result if result.flags.aligned else result.copy()


@spread_sizes(1)
@public_with(size="shape_or_dtype", dtype="shape_or_dtype")
def view(x: Tensor, shape_or_dtype: Any) -> Tensor:
    """Return `x` in another shape, or its bytes read as another dtype."""
    if not isinstance(shape_or_dtype, (DType, str, type, np.dtype)):
        return reshape(x, shape_or_dtype)
    dtype = dtypes.as_dtype(shape_or_dtype)
    return x if meta_of(x).dtype is dtype else view_dtype(x, dtype)


@public
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x` in the shape of `other`."""
    return reshape(x, meta_of(other, "other").shape)
