"""Tensors that hold the elements of others many times over."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_broadcast_to
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_int, as_size
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import expand, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import iota, meshgrid
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.joining import stack
from piragua._src.ops.rearranging import flip
from piragua._src.ops.scans import running_product, running_sum
from piragua._src.ops.shapes import axis_of, flatten, tensor_list, unsqueeze, with_length

__all__ = ["cartesian_prod", "combinations", "repeat_interleave", "vander"]


def _length(x: Tensor, user: str) -> Size:
    if meta_of(x).rank != 1:
        raise ValueError(f"{user}: needs a vector, not the shape {list(x.meta.shape)}")
    return x.meta.shape[0]


@op(accepts=dtypes.INTEGERS, tags=Tag.HOST_KERNEL)
def repeated_indices(repeats: Meta, length: Size) -> Meta:
    """Return each index below `length` as often as `repeats` says. One count serves them all."""
    if repeats.rank > 1 or not may_broadcast_to(repeats.shape, (length,)):
        raise ValueError(f"got repeats of the shape {list(repeats.shape)} for a length of {length}")
    return Meta((sizes.unknown(),), dtypes.int64)


@repeated_indices.reference
def _(repeats: Array, length: int) -> Array:
    if (repeats < 0).any():
        raise ValueError("repeat_interleave: a count is negative")
    return np.repeat(np.arange(length), repeats)


@fused()
def _repeated(x: Tensor, repeats: Tensor, axis: int) -> Tensor:
    return gather_slices(x, repeated_indices(repeats, x.meta.shape[axis]), axis)


@cached
@public
def repeat_interleave(
    x: Tensor, repeats: Any, axis: Any = None, *, output_size: Any = None
) -> Tensor:
    """Return `x` with each index of `axis` repeated. `output_size` states the new length."""
    x, axis = (flatten(x), 0) if axis is None else (x, axis_of(x, axis))
    length = x.meta.shape[axis]
    if isinstance(repeats, Tensor):
        x = _repeated(x, repeats, axis)
        total = x.meta.shape[axis]
    else:
        count = as_size(repeats)
        if not sizes.may_be_at_most(0, count):
            raise ValueError("repeat_interleave: a count is negative")
        shape, total = with_length(x, axis, length, count), length * count
        x = reshape(expand(unsqueeze(x, axis + 1), shape), with_length(x, axis, total))
    if output_size is None:
        return x
    if not sizes.may_equal(total, as_size(output_size)):
        raise ValueError(f"repeat_interleave: output_size is {output_size}, but must be {total}")
    return reshape(x, with_length(x, axis, as_size(output_size)))


@public
def cartesian_prod(x: Any) -> Tensor:
    """Return a row for each way to take one element of each vector. A lone one stays as it is."""
    vectors = tensor_list(x)
    count = sizes.product(_length(vector, "cartesian_prod") for vector in vectors)
    if len(vectors) == 1:
        return vectors[0]
    return reshape(stack(meshgrid(vectors), -1), (count, len(vectors)))


@op(tags=Tag.HOST_KERNEL)
def index_combinations(length: Size, r: int, with_replacement: bool) -> Meta:
    """Return a row for each way to choose `r` indices below `length`, in ascending order."""
    if r <= 0:
        raise ValueError(f"cannot choose {r} elements")
    pool = length + (r - 1 if with_replacement else 0)
    if isinstance(pool, int) and min(r, pool - r) > 32:
        raise ValueError(f"there are too many ways to choose {r} of {length} elements")
    return Meta((math.comb(pool, r) if isinstance(pool, int) else sizes.unknown(), r), dtypes.int64)


@index_combinations.reference
def _(length: int, r: int, with_replacement: bool, *, out_meta: Meta) -> Array:
    if not out_meta.numel:
        return np.empty((0, r), np.int64)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    flat = itertools.chain.from_iterable(choose(range(length), r))
    return np.fromiter(flat, np.int64, int(out_meta.numel)).reshape(-1, r)


@public
def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each way to choose `r` elements of a vector."""
    length = _length(x, "combinations")
    if as_int(r) == 0:
        return full((0,), 0, x.dtype)
    return gather_slices(x, index_combinations(length, r, with_replacement))


@public
def vander(x: Tensor, n: Any = None, increasing: bool = False) -> Tensor:
    """Return a row for each element of a vector, with its powers from `n - 1` down to 0."""
    length = _length(x, "vander")
    powers = running_product(where(iota(length if n is None else n) == 0, 1, unsqueeze(x, 1)), 1)
    return powers if increasing else flip(powers, 1)


def runs(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Lay runs of `counts` items end to end. Return each item's run, and its place in that run."""
    run = repeated_indices(counts, counts.meta.shape[0])
    return run, iota(run.meta.shape[0]) - gather_slices(running_sum(counts, 0) - counts, run)
