"""Changing the shape of a tensor, and the order of its axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core import meta as metas
from piragua._src.core.meta import normalize_axis
from piragua._src.core.sizes import Dim, Size
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_int, as_ints, as_sizes
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.traits import InPlace
from piragua._src.ops import basic
from piragua._src.ops.basic import meta_of
from piragua._src.ops.checks import are_equal

__all__ = [
    "broadcast_shape",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "check_shape",
    "expand",
    "expand_as",
    "flatten",
    "is_empty",
    "matrix_transpose",
    "moveaxis",
    "numel",
    "permute",
    "rank",
    "ravel",
    "reduce_as",
    "reshape",
    "shape",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "tile",
    "transpose",
    "unflatten",
    "unsqueeze",
]

Function = Callable[..., Tensor]
_SIZE_TYPES = (int, np.integer, Dim, Tensor)


def spread_sizes(position: int) -> Callable[[Function], Function]:
    """Let the list of sizes at `position` also be given item by item, as in `x.reshape(2, 3)`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Tensor:
            if len(args) > position + 1 and isinstance(args[position + 1], _SIZE_TYPES):
                args = (*args[:position], args[position:])
            return function(*args, **kwargs)

        return call

    return decorate


@public_with(x="input")
def shape(input: Tensor) -> Tensor:
    """Return the shape of `input` as an int64 vector."""
    return basic.full_int_array(meta_of(input, "input").shape, dtypes.int64)


@public
def numel(x: Tensor) -> Tensor:
    """Return the number of elements as a 0-d int64 tensor."""
    return basic.full((), meta_of(x).numel, dtypes.int64)


@public
def rank(input: Tensor) -> Tensor:
    """Return the number of axes as a 0-d int32 tensor."""
    return basic.full((), meta_of(input, "input").rank, dtypes.int32)


@public
def is_empty(x: Tensor) -> Tensor:
    """Return a 0-d bool tensor that tells whether `x` has no elements."""
    return numel(x) == 0


def check_shape(
    shape: Any,
    op_name: str = "check_shape",
    expected_shape_type: Any = (list, tuple, Tensor),
    expected_element_type: Any = (int, Tensor),
    expected_tensor_dtype: Any = ("int32", "int64"),
) -> None:
    """Refuse a shape that is of the wrong type, or has a negative size."""
    if not isinstance(shape, expected_shape_type):
        raise TypeError(f"{op_name}: a shape cannot be a {type(shape).__name__}")
    for item in [shape] if isinstance(shape, Tensor) else shape:
        if item is not shape and not isinstance(item, expected_element_type):
            raise TypeError(f"{op_name}: a size cannot be a {type(item).__name__}")
        if not isinstance(item, Tensor):
            basic.check_lengths((item,))
        elif item.dtype not in map(dtypes.as_dtype, expected_tensor_dtype):
            raise TypeError(f"{op_name}: a size cannot be {item.dtype.label}")


@spread_sizes(1)
@cached
@public
@InPlace(reshapes=True)
def reshape(x: Tensor, shape: Any) -> Tensor:
    """Return the elements of `x` in another shape. One size may be -1, and 0 keeps a size."""
    return basic.reshape(x, shape)


@cached
@public
@InPlace(reshapes=True)
def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    """Return `x` without its axes of length 1, or without those of them that are in `axis`."""
    lengths = meta_of(x).shape
    named = {normalize_axis(n, len(lengths)) for n in as_ints(() if axis is None else axis)}
    kept = []
    for n, length in enumerate(lengths):
        is_dropped = False
        if n in named or not named:
            x, is_dropped = are_equal(x, length, 1, bool(named), "the rank of squeeze's result")
        if not is_dropped:
            kept.append(length)
    return basic.reshape(x, kept)


@cached
@public
@InPlace(reshapes=True)
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    """Return `x` with a new axis of length 1 at `axis`. Several are put in one after another."""
    lengths = list(meta_of(x).shape)
    for position in as_ints(axis):
        lengths.insert(normalize_axis(position, len(lengths) + 1), 1)
    return basic.reshape(x, lengths)


@cached
@public
@InPlace(reshapes=True)
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Return `x` with the axes from `start_axis` to `stop_axis`, inclusive, merged into one."""
    lengths = meta_of(x).shape
    first, last = (normalize_axis(as_int(n), len(lengths)) for n in (start_axis, stop_axis))
    if first > last:
        raise ValueError(f"flatten: start_axis {start_axis} comes after stop_axis {stop_axis}")
    merged = sizes.product(lengths[first : last + 1])
    return basic.reshape(x, (*lengths[:first], merged, *lengths[last + 1 :]))


@public
def ravel(input: Tensor) -> Tensor:
    """Return the elements of `input` as a vector."""
    return flatten(input)


def axis_of(x: Tensor, axis: Any) -> int:
    """Return an axis that `x` really has, counted from the front."""
    if not meta_of(x).shape:
        raise ValueError("x must have at least one axis, but is 0-d")
    return normalize_axis(as_int(axis), x.ndim)


def with_length(x: Tensor, axis: int, *lengths: Size) -> tuple[Size, ...]:
    """Return the shape of `x` with `lengths` in the place of an axis, counted from the front."""
    return (*x.meta.shape[:axis], *lengths, *x.meta.shape[axis + 1 :])


@public_with(sizes="shape")
def unflatten(x: Tensor, axis: int, shape: Any) -> Tensor:
    """Return `x` with one axis split into the lengths in `shape`, of which one may be -1."""
    axis, parts = axis_of(x, axis), as_sizes(shape)
    # Beside a -1, `reshape` would not take the other axes' zeros as lengths.
    if x.meta.numel == 0 or (-1 in parts and 0 not in parts and sizes.is_known(parts)):
        parts = basic.reshape.meta_rule(x.meta.with_shape([x.meta.shape[axis]]), parts).shape
    return basic.reshape(x, with_length(x, axis, *parts))


def swap_axes(x: Tensor, dim0: Any, dim1: Any) -> Tensor:
    """Return `x` with two axes swapped."""
    order = list(range(meta_of(x).rank))
    first, second = (normalize_axis(as_int(axis), len(order)) for axis in (dim0, dim1))
    if order:
        order[first], order[second] = second, first
    return basic.transpose(x, order)


def _or_two_axes(function: Function) -> Function:
    """Let `function` also be called as PyTorch's is, with two axes in the place of `perm`."""
    swap = cached(public_with(axis0="dim0", axis1="dim1")(swap_axes))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        is_pair = len(args) > 2 and isinstance(args[2], _SIZE_TYPES)
        chosen = swap if is_pair or "dim1" in kwargs or "axis1" in kwargs else function
        return chosen(*args, **kwargs)

    return call


@_or_two_axes
@cached
@public
@InPlace(reshapes=True)
def transpose(x: Tensor, perm: Any) -> Tensor:
    """Return `x` with its axes in the order `perm`. `transpose(x, dim0, dim1)` swaps two.

    A `perm` that orders only the first axes leaves the others where they are.
    """
    order = as_ints(perm)
    if order and sorted(order) == list(range(len(order))):
        order = (*order, *range(len(order), meta_of(x).rank))
    return basic.transpose(x, order)


swapaxes = swapdims = transpose


@spread_sizes(1)
@public
def permute(input: Tensor, dims: Any) -> Tensor:
    """Return `input` with its axes in the order `dims`."""
    return basic.transpose(input, dims)


@public
@InPlace(reshapes=True)
def t(input: Tensor) -> Tensor:
    """Return the transpose of a matrix. A vector or a 0-d tensor stays as it is."""
    if meta_of(input, "input").rank > 2:
        raise ValueError(f"t: input must have at most 2 axes, not {input.ndim}; use transpose")
    return basic.transpose(input, range(input.ndim)[::-1])


@public
def matrix_transpose(x: Tensor) -> Tensor:
    """Return `x` with its last two axes swapped."""
    if meta_of(x).rank < 2:
        raise ValueError(f"matrix_transpose: x must have at least 2 axes, not {x.ndim}")
    return swap_axes(x, -2, -1)


@public
def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    """Return `x` with the axes `source` at the places `destination`, and the rest in order."""
    moved, places = ([axis_of(x, n) for n in as_ints(axes)] for axes in (source, destination))
    if not len(moved) == len(places) == len(set(moved)) == len(set(places)):
        raise ValueError("moveaxis: source and destination must name as many distinct axes")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return basic.transpose(x, order)


@spread_sizes(1)
@cached
@public
def expand(x: Tensor, shape: Any) -> Tensor:
    """Return a copy of `x` broadcast to `shape`, in which -1 keeps a size."""
    return basic.expand(x, shape)


broadcast_to = expand


@public
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Return a copy of `x` broadcast to the shape of `y`."""
    return basic.expand(x, meta_of(y, "y").shape)


def broadcast_shapes(*shapes: Any) -> list[int]:
    """Return the shape that all of `shapes` broadcast to. -1 stands for an unknown size."""
    given = [tuple(sizes.unknown() if n == -1 else n for n in as_sizes(each)) for each in shapes]
    return [-1 if isinstance(n, Dim) else n for n in metas.broadcast_shapes(*given)]


def broadcast_shape(x_shape: Any, y_shape: Any) -> list[int]:
    """Return the shape that two shapes broadcast to."""
    return broadcast_shapes(x_shape, y_shape)


def tensor_list(tensors: Any, what: str = "x") -> list[Tensor]:
    """Return a list or tuple of at least one tensor as a list, and refuse anything else."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{what} must be a list of Tensors, not a {type(tensors).__name__}")
    if not tensors:
        raise ValueError(f"{what} must hold at least one tensor")
    for tensor in tensors:
        meta_of(tensor, f"each item of {what}")
    return list(tensors)


@public
def broadcast_tensors(input: Any) -> list[Tensor]:
    """Return copies of the tensors in `input`, broadcast to their common shape."""
    tensors = tensor_list(input, "input")
    common = metas.broadcast_shapes(*(x.meta.shape for x in tensors))
    return [basic.expand(x, common) for x in tensors]


@public
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """Return `x` summed down to the shape of `target`. Bools and int32 are summed as int64."""
    wide = dtypes.int64 if meta_of(x).dtype in (dtypes.bool_, dtypes.int32) else x.dtype
    return basic.sum_to(basic.cast(x, wide), meta_of(target, "target").shape)


@spread_sizes(1)
@cached
@public_with(repeats="repeat_times")
def tile(x: Tensor, repeat_times: Any) -> Tensor:
    """Return `x` repeated along each axis. Missing leading axes or counts are taken to be 1."""
    lengths, counts = meta_of(x).shape, as_sizes(repeat_times)
    if not all(sizes.may_be_at_most(0, count) for count in counts):
        raise ValueError(f"tile: repeat_times {list(counts)} has a negative count")
    missing = len(counts) - len(lengths)
    pairs = list(zip((1,) * -missing + counts, (1,) * missing + lengths, strict=True))
    spaced: list[Size] = []
    repeated: list[Size] = []
    for count, length in pairs:
        spaced += [length] if count == 1 else [1, length]
        repeated += [length] if count == 1 else [count, length]
    copies = basic.expand(basic.reshape(x, spaced), repeated)
    return basic.reshape(copies, [count * length for count, length in pairs])
