"""The ops that all others lean on: making, converting and reshaping a tensor."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError
from piragua._src.core.meta import Meta, may_broadcast_to, normalize_axis
from piragua._src.core.numpy_versions import reshaped_view
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import (
    Amp,
    Array,
    Ints,
    Number,
    Sizes,
    Tag,
    Tensor,
    devices,
    op,
    structure,
)
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.copying import MIN_COPIED, copied, copied_as_it_lies, copy_into, repeated
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import fresh, frozen
from piragua._src.ir.program import Literal
from piragua._src.ops import work

__all__ = ["cast"]

_MAX_PLAIN_SUM = 128  # as NumPy's own block


def meta_of(x: Any, what: str = "x") -> Meta:
    """Return `x.meta`. A function made of ops calls this to refuse what is not a tensor."""
    if not isinstance(x, Tensor):
        raise ArgumentError(f"{what} must be a Tensor, not {type(x).__name__}")
    return x.meta


def from_array(array: Array) -> Tensor:
    """Return a tensor that takes over `array`: a constant, if a Program is being built."""
    return structure.constant(Literal(array)) if state.tracer else devices.free(array)


def from_data(data: Any, dtype: DType | None = None) -> Tensor:
    """Return a copy of an array, a number or lists. Floats in lists get the default dtype."""
    array = np.asarray(data)
    if array.dtype.kind in "OSUMm":
        raise ArgumentError(f"cannot make a tensor of {data!r:.60}: it must hold numbers")
    if array.dtype == np.uint16:
        array = array.view(dtypes.bfloat16.numpy)
    if dtype is None:
        dtype = dtypes.as_dtype(array.dtype)
        if array.dtype.kind in "fc" and not isinstance(data, (np.ndarray, np.generic)):
            default = dtypes.default_float()
            dtype = dtypes.complex_of(default) if dtype.kind == "c" else default
    if array.dtype == dtype.numpy:
        return from_array(array.copy())
    with np.errstate(all="ignore"):
        return from_array((array if dtype.kind in "cb" else array.real).astype(dtype.numpy, "C"))


def check_lengths(shape: Shape) -> None:
    """Refuse a shape with a negative size."""
    if not all(sizes.may_be_at_most(0, length) for length in shape):
        raise ValueError(f"the shape {list(shape)} has a negative size")


def number_as(value: Number, dtype: DType) -> Array:
    """Return a 0-d array. A value that the dtype cannot hold wraps around, as in Paddle."""
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        return np.array(value, dtype.numpy)
    return np.array(value if dtype.kind == "c" else np.real(value)).astype(dtype.numpy)


def _broadcast_copy(call: Workload, x: Array) -> Array:
    result = work.new_result(call)
    copy_into(result, x)
    return result


def _filled(call: Workload) -> Array:
    with np.errstate(all="ignore"):
        return _broadcast_copy(call, number_as(call.args["value"], call.result.dtype))


@op(tags=Tag.TOTAL, payoff=work.copying(_filled))
def full(shape: Sizes, value: Number, dtype: DType) -> Meta:
    """Return a tensor whose every element is `value`."""
    check_lengths(shape)
    return Meta(shape, dtype)


@full.reference
def _(shape: Ints, value: Number, dtype: DType, *, xp: Any) -> Array:
    number = number_as(value, dtype)
    return xp.full(shape, number[()], number.dtype) if shape or xp is not np else number


@full.on_sizes
def _(shape: Ints, value: Number, dtype: DType) -> Array:
    return np.full(shape, value if isinstance(value, sizes.Dim) else int(value), object)


def background(shape: Shape, value: Number, dtype: DType) -> Tensor:
    """Return what `full` does, for an op that copies it. A large eager one takes no memory."""
    if state.tracer or gpu.loaded or sizes.product(shape) < MIN_COPIED:
        return full(shape, value, dtype)
    return fresh(repeated(full((), value, dtype)._array, as_ints(shape)), Meta(shape, dtype))


def filled_like(x: Tensor, value: Number) -> Tensor:
    """Return a tensor of the shape and dtype of `x` whose every element is `value`."""
    return devices.beside(x, full, x.meta.shape, value, x.dtype)


@op(tags=Tag.HOST_RESULT | Tag.TOTAL)
def full_int_array(value: Sizes, dtype: DType = dtypes.int64) -> Meta:
    """Return sizes as a vector."""
    return Meta((len(value),), dtype)


@full_int_array.reference
def _(value: Ints, dtype: DType) -> Array:
    return np.array(value, np.int64).astype(dtype.numpy)


@full_int_array.on_sizes
def _(value: Sizes, dtype: DType) -> Array:
    return np.array(value, object)


@op(amp=Amp.MIXED, tags=Tag.TOTAL | Tag.SIZE_FREE, payoff=work.copying(_broadcast_copy))
def assign(x: Meta) -> Meta:
    """Return a copy of `x`."""
    return x


@assign.reference
@assign.on_sizes
def _(x: Array) -> Array:
    is_strided = hasattr(x, "flags") and not x.flags.c_contiguous  # a tensor array has no flags
    return copied(x) if is_strided else x.copy()


@assign.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@op(is_view=True, amp=Amp.MIXED, tags=Tag.TOTAL | Tag.SIZE_FREE)
def detach(x: Meta) -> Meta:
    """Return a tensor that shares the data of `x`, and through which no gradient passes."""
    return x


@detach.reference
@detach.on_sizes
def _(x: Array) -> Array:
    return x


@op(amp=Amp.MIXED, tags=Tag.TOTAL | Tag.SIZE_FREE, payoff=Payoff(work.streams_on_host))
def cast(x: Meta, dtype: DType) -> Meta:
    """Return a copy of `x` converted to `dtype`. A complex number gives its real part."""
    return x.with_dtype(dtype)


@cast.reference
def _(x: Array, dtype: DType) -> Array:
    if x.size >= MIN_COPIED and x.dtype is dtype.numpy and type(x) is np.ndarray:
        return copied_as_it_lies(x)
    return (x.real if dtype.kind not in "cb" else x).astype(dtype.numpy)


@cast.on_sizes
def _(x: Array, dtype: DType) -> Array:
    return x


@cast.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


def as_type(x: Tensor, dtype: DType) -> Tensor:
    """Return `x` itself if it has `dtype`, else a converted copy."""
    return x if meta_of(x).dtype is dtype else cast(x, dtype)


def as_asked(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` in the dtype that a caller names. None leaves it as it is."""
    return x if dtype is None else as_type(x, dtypes.as_dtype(dtype))


def widened(x: Tensor) -> Tensor:
    """Return `x` in the dtype that it is computed in: float32 for a low-precision float."""
    return as_type(x, dtypes.widened(meta_of(x).dtype))


def widened_array(x: Array) -> Array:
    """Do what `widened` does, in a reference kernel."""
    return x.astype(dtypes.widened(dtypes.as_dtype(x.dtype)).numpy, copy=False)


def _may_be_placeholder(length: sizes.Size) -> bool:
    """Tell whether `length` is read from a tensor's data, and so may turn out to be -1 or 0."""
    is_data = any(not symbol.is_length for symbol in sizes.symbols_in(length))
    return is_data and not sizes.is_non_negative(length - 1)


@op(is_view=True, tags=Tag.TOTAL)
def reshape(x: Meta, shape: Sizes) -> Meta:
    """Return the elements of `x` in another shape. One size may be -1, and 0 keeps a size."""
    lengths = list(shape)
    if x.numel != 0 or -1 in shape:  # in an empty tensor, 0 can only be meant as a length
        if 0 in shape[x.rank :]:
            raise ValueError(f"{list(shape)} has a 0 beyond the axes of {list(x.shape)}")
        lengths = [x.shape[axis] if length == 0 else length for axis, length in enumerate(shape)]
    if any(map(_may_be_placeholder, shape)):
        open_ended = (length == -1 or _may_be_placeholder(length) for length in shape)
        return x.with_shape(
            sizes.unknown() if is_open else length
            for is_open, length in zip(open_ended, lengths, strict=True)
        )
    if lengths.count(-1) > 1:
        raise ValueError(f"the shape {list(shape)} has more than one -1")
    if -1 in lengths:
        others = sizes.product(length for length in lengths if length != -1)
        if others != 0:
            lengths[lengths.index(-1)] = x.numel // others
        else:  # an empty batch still has a plain number of elements in each row
            kept = (sizes.product(n for n in s if n not in (0, -1)) for s in (x.shape, lengths))
            lengths[lengths.index(-1)] = next(kept) // next(kept)
    check_lengths(tuple(lengths))
    if not sizes.may_equal(sizes.product(lengths), x.numel):
        raise ValueError(f"cannot make the shape {list(shape)} from {list(x.shape)}")
    return x.with_shape(lengths)


@reshape.reference
@reshape.on_sizes
def _(x: Array, shape: Ints, *, out_meta: Meta) -> Array:
    if x.size >= MIN_COPIED and type(x) is np.ndarray:
        try:
            return reshaped_view(x, out_meta.shape)
        except ValueError:  # NumPy's own copy takes an element at a time
            x = copied(x)
    return x.reshape(out_meta.shape)


@reshape.vjp("x")
def _(grad: Tensor, x_meta: Meta) -> Tensor:
    return reshape(grad, x_meta.shape)


@op(is_view=True, tags=Tag.TOTAL | Tag.SIZE_FREE)
def transpose(x: Meta, perm: Ints) -> Meta:
    """Return `x` with its axes in the order `perm`."""
    if sorted(normalize_axis(axis, x.rank) for axis in perm) != list(range(x.rank)):
        raise ValueError(f"perm {list(perm)} is not an order of {x.rank} axes")
    return x.with_shape(x.shape[axis] for axis in perm)


@transpose.reference
@transpose.on_sizes
def _(x: Array, perm: Ints) -> Array:
    return x.transpose(perm)


def inverse_permutation(perm: Ints) -> Ints:
    """Return the order that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=lambda position: perm[position] % len(perm)))


@transpose.vjp("x")
def _(grad: Tensor, perm: Ints) -> Tensor:
    return transpose(grad, inverse_permutation(perm))


@op(tags=Tag.TOTAL, payoff=work.copying(_broadcast_copy))
def expand(x: Meta, shape: Sizes) -> Meta:
    """Return a copy of `x` broadcast to `shape`, in which -1 keeps a size."""
    new_axes = len(shape) - x.rank
    lengths = list(shape)
    fits = new_axes >= 0
    for axis, length in enumerate(x.shape if fits else (), new_axes):
        if shape[axis] == -1 or (isinstance(length, int) and length != 1):
            lengths[axis] = length
            fits &= shape[axis] == -1 or sizes.may_equal(length, shape[axis])
        elif _may_be_placeholder(shape[axis]):
            lengths[axis] = sizes.unknown()
    if not fits:
        raise ValueError(f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
    check_lengths(tuple(lengths))
    return x.with_shape(lengths)


@expand.reference
@expand.on_sizes
def _(x: Array, shape: Ints, *, out_meta: Meta) -> Array:
    result = np.empty_like(x, order="C", shape=out_meta.shape)
    result[...] = x
    return result


@expand.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


def spread(x: Tensor, shape: Shape) -> Tensor:
    """Return what `expand` does, for a gradient. A large eager one holds each element once."""
    is_taped = state.grad_enabled and not x.stop_gradient
    if state.modes or gpu.loaded or is_taped or x.meta.lod:
        return expand(x, shape)
    if sizes.product(shape) < max(MIN_COPIED, 2 * x.meta.numel):
        return expand(x, shape)
    return frozen(np.broadcast_to(copied(x._array), as_ints(shape)), x.meta.with_shape(shape))


def array_total(x: Array, axes: Ints, keepdim: bool, dtype: DType) -> Array:
    """Return the sum of an array of `dtype` over sorted axes, in that precision or a higher one.

    NumPy adds in pairs only along memory, so a long sum across it is taken in double precision.
    """
    if x.size <= _MAX_PLAIN_SUM and dtype is dtypes.float32 and type(x) is np.ndarray:
        return np.add.reduce(x, axes, None, None, keepdim)  # type: ignore[call-overload]
    wide = dtypes.widened(dtype)
    is_along_memory = x.flags.c_contiguous and axes == tuple(range(x.ndim))[x.ndim - len(axes) :]
    is_long = math.prod(x.shape[n] for n in axes) > _MAX_PLAIN_SUM
    if is_long and wide.kind in "fc" and not (is_along_memory and wide is dtype):
        wide = dtypes.join(wide, dtypes.float64)
    kept: Array = np.asarray(np.add.reduce(x, axes, wide.numpy, keepdims=True), like=x)
    return kept if keepdim else kept.squeeze(axes)


def _summed_axes(call: Workload) -> Ints:
    x, shape = call.args.values()
    padded = (1,) * (x.rank - len(shape)) + shape
    return tuple(axis for axis, length in enumerate(x.shape) if length != padded[axis])


def _sum_over(x: Tensor, axes: Ints, rank: int) -> Tensor:
    """Do `sum_to`, with attributes that hold no sizes."""
    shape = [1 if axis in axes else length for axis, length in enumerate(x.meta.shape)]
    return sum_to(x, shape[x.ndim - rank :])


_SUM_PAYOFF = Payoff(
    pays=lambda call: work.streams_on_host(call) and bool(_summed_axes(call)),
    form=lambda call: (_sum_over, (call.args["x"], _summed_axes(call), call.result.rank)),
)


@op(tags=Tag.TOTAL | Tag.ACCUMULATES, payoff=_SUM_PAYOFF)
def sum_to(x: Meta, shape: Sizes) -> Meta:
    """Return `x` summed over the axes along which a tensor of `shape` would be broadcast to it."""
    if not may_broadcast_to(shape, x.shape):
        raise ValueError(f"the shape {list(shape)} does not broadcast to {list(x.shape)}")
    return x.with_shape(shape)


@sum_to.reference
def _(x: Array, shape: Ints, *, x_meta: Meta) -> Array:
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if padded[axis] != x.shape[axis])
    return (array_total(x, axes, True, x_meta.dtype) if axes else x.copy()).reshape(shape)


@sum_to.vjp("x")
def _(grad: Tensor, x_meta: Meta) -> Tensor:
    return spread(grad, x_meta.shape)
