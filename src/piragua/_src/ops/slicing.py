"""Reading and writing evenly spaced parts of a tensor, and joining tensors along an axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_broadcast_to, may_match, normalize_axis
from piragua._src.core.numpy_versions import QUIET
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Axis, Ints, OpDef, Sizes, Tag, Tensor, op, wrap
from piragua._src.dispatch.attributes import Steps
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.copying import MIN_COPIED, copy_into, join_rows
from piragua._src.dispatch.primitive import Workload
from piragua._src.ops import work
from piragua._src.ops.basic import background, full, reshape

__all__ = ["concat", "strided_slice"]

# Paddle writes an open bound as a 32-bit or 64-bit limit.
OPEN = 2**31 - 1
_MAX_CACHED_PARTS = 8
_MIN_PART = 1 << 13  # elements of a part of a large result that are worth a native copy


def from_front(index: Size, length: Size) -> Size:
    """Return an index that is not negative, also where its sign is not known yet."""
    return index + sizes.above_zero(-index) * length


def _position(bound: Size, length: Size, lowest: Size, highest: Size) -> Size:
    if isinstance(bound, int) and isinstance(length, sizes.Dim) and abs(bound) >= OPEN:
        return highest if bound > 0 else lowest
    return sizes.minimum(sizes.maximum(from_front(bound, length), lowest), highest)


def resolve_slice(length: Size, start: Size, end: Size, stride: Size) -> tuple[Size, Size]:
    """Return the first index and the number of indices of a slice, by Python's rules."""
    if type(length) is type(start) is type(end) is type(stride) is int:
        indices = range(length)[start:end:stride]  # eager loops over rows come here often
        return indices.start, len(indices)
    is_forward = sizes.is_non_negative(stride)
    lowest, highest = (0, length) if is_forward else (-1, length - 1)
    first, stop = (_position(bound, length, lowest, highest) for bound in (start, end))
    span = stop - first if is_forward else first - stop
    count = sizes.maximum(sizes.ceil_divide(span, stride if is_forward else -stride), 0)
    # `x[:1]` and `x[-1:]` are often broadcast, which a plan can only do if it knows their length.
    if sizes.is_known((start, end, stride)) and len(range(OPEN)[start:end:stride]) == 1:
        return first, sizes.assumed(count, 1)
    return first, count


def _sliced(x: Meta, axes: Ints, starts: Sizes, ends: Sizes, strides: Steps) -> Meta:
    if not len(axes) == len(starts) == len(ends) == len(strides):
        raise ValueError("axes, starts, ends and strides must have the same length")
    if 0 in strides:
        raise ValueError("a stride cannot be 0")
    if len({normalize_axis(axis, x.rank) for axis in axes}) < len(axes) or len(axes) > x.rank:
        raise ValueError(f"axes {list(axes)} are not distinct axes of {list(x.shape)}")
    shape = list(x.shape)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        shape[axis] = resolve_slice(x.shape[axis], start, end, stride)[1]
    return x.with_shape(shape)


def _index(rank: int, axes: Ints, *bounds: Ints) -> Any:
    index = [slice(None)] * rank
    for axis, *triple in zip(axes, *bounds, strict=True):
        index[axis] = slice(*triple)
    return (*index, ...)


@op(is_view=True, tags=Tag.TOTAL)
def strided_slice(x: Meta, axes: Ints, starts: Sizes, ends: Sizes, strides: Steps) -> Meta:
    """Return `x[start:end:stride]` along each of `axes`."""
    return _sliced(x, axes, starts, ends, strides)


@strided_slice.reference
@strided_slice.on_sizes
def _(x: Array, *part: Ints) -> Array:
    return x[_index(x.ndim, *part)]


@strided_slice.vjp("x")
def _(grad: Tensor, x_meta: Meta, *part: Sizes) -> Tensor:
    return set_slice(background(x_meta.shape, 0, grad.dtype), grad, *part)


@strided_slice.vjp_in_place
def _(total: Array, grad: Tensor, *bounds: Ints) -> None:
    part = total[_index(total.ndim, *bounds)]
    if part.size < MIN_COPIED:
        QUIET.copy().run(np.add, part, grad._array, part)
    else:
        copy_into(part, (wrap(part) + grad)._array)


def slice_axis(x: Tensor, axis: int, start: Size, end: Size) -> Tensor:
    """Return `x[start:end]` along one axis."""
    return strided_slice(x, (axis,), (start,), (end,), (1,))


def _with_slice(call: Workload, x: Array, value: Array) -> Array:
    result, (_, _, *bounds) = work.new_result(call), call.args.values()
    part = result[_index(x.ndim, *bounds)]
    if part.size < result.size:
        copy_into(result, x)
    copy_into(part, value, _MIN_PART)
    return result


@op(tags=Tag.TOTAL, payoff=work.copying(_with_slice))
def set_slice(x: Meta, value: Meta, axes: Ints, starts: Sizes, ends: Sizes, strides: Steps) -> Meta:
    """Return a copy of `x` in which a slice is `value`, broadcast to the slice's shape."""
    part = _sliced(x, axes, starts, ends, strides).shape
    if value.dtype is not x.dtype:
        raise DTypeError(f"value is {value.dtype.label}, but x is {x.dtype.label}")
    if not may_broadcast_to(value.shape, part):
        raise ValueError(f"cannot write the shape {list(value.shape)} to a slice of {list(part)}")
    return x


@set_slice.reference
def _(x: Array, value: Array, *part: Ints) -> Array:
    result = x.copy()
    result[_index(x.ndim, *part)] = value
    return result


@set_slice.vjp("x")
def _(grad: Tensor, *part: Sizes) -> Tensor:
    return set_slice(grad, full((), 0, grad.dtype), *part)


@set_slice.vjp("value")
def _(grad: Tensor, *part: Sizes) -> Tensor:
    return strided_slice(grad, *part)


class _Joining(OpDef[Tensor]):
    @functools.cached_property
    def _entry(self) -> Callable[..., Tensor]:
        """The cache of eager calls knows only tensors that are arguments themselves."""

        @cached
        def spread(*args: Any) -> Tensor:
            return self._call(args[:-1], args[-1])

        def entry(*args: Any, **kwargs: Any) -> Tensor:
            if len(args) == 1 and len(kwargs) == 1 and "axis" in kwargs:
                args = args[0], kwargs.pop("axis")
            is_usual = len(args) == 2 and not kwargs and type(args[0]) in (list, tuple)
            if is_usual and len(args[0]) <= _MAX_CACHED_PARTS:
                return spread(*args[0], args[1])
            return self._call(*args, **kwargs)

        return entry

    def checked_operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """Take a 0-d tensor as one of length 1, which is what reductions gave before Paddle 2.5."""
        (parts,) = super().checked_operands(operands)
        return (tuple([part if part.meta.shape else reshape(part, (1,)) for part in parts]),)


def _joined(call: Workload, *parts: Array) -> Array:
    """The result's axes lie as those of the largest part do, so channels-last passes through."""
    largest, axis = max(parts, key=np.size), call.args["axis"]
    order = sorted(range(largest.ndim), key=lambda n: -largest.strides[n])
    is_turned = not largest.flags.c_contiguous and largest.transpose(order).flags.c_contiguous
    result = work.new_result(call)
    if is_turned:
        result = result.reshape([result.shape[n] for n in order]).transpose(np.argsort(order))
    axes = order if is_turned else range(result.ndim)
    if join_rows(result.transpose(axes), [x.transpose(axes) for x in parts], axes.index(axis)):
        return result
    if result.size < _MIN_PART * len(parts):
        return np.concatenate(parts, axis, result)
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    for part, ends in zip(parts, itertools.pairwise(edges), strict=True):
        copy_into(result[(slice(None),) * axis + (slice(*ends),)], part, _MIN_PART)
    return result


@functools.partial(_Joining, tags=Tag.TOTAL | Tag.SIZE_FREE, payoff=work.copying(_joined))
def concat(x: Sequence[Meta], axis: Axis = 0) -> Meta:
    """Return the tensors of `x` joined along `axis`."""
    if not x or any(part.rank == 0 for part in x):
        raise ValueError("x must hold at least one tensor, and none that is 0-d")
    shape = list(x[0].shape)
    for part in x[1:]:
        if part.dtype is not x[0].dtype:
            raise DTypeError(f"cannot join {x[0].dtype.label} and {part.dtype.label}")
        others = (*part.shape[:axis], shape[axis], *part.shape[axis + 1 :])
        if part.rank != len(shape) or not may_match(tuple(shape), others):
            shapes = f"{list(x[0].shape)} and {list(part.shape)}"
            raise ValueError(f"shapes {shapes} differ on an axis other than {axis}")
        shape = list(map(sizes.better_known, shape, others))
        shape[axis] += part.shape[axis]
    return x[0].with_shape(shape)


@concat.reference
@concat.on_sizes
def _(x: Sequence[Array], axis: Axis) -> Array:
    return np.concatenate(x, axis)


@concat.vjp("x")
def _(grad: Tensor, x_meta: Sequence[Meta], axis: Axis) -> list[Tensor]:
    edges = itertools.accumulate((part.shape[axis] for part in x_meta), initial=0)
    keeps_order = grad._is_strided and grad.stop_gradient and not grad._array.flags.c_contiguous
    if keeps_order:  # a view would first bring all of it into C order, which only a user needs
        grad = grad._alias()
        grad._is_strided = False
    parts = [slice_axis(grad, axis, start, end) for start, end in itertools.pairwise(edges)]
    for part in parts if keeps_order else ():
        part._is_strided = True
    return parts
