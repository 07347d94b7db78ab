"""LoD: the offsets that divide a tensor's rows into sequences, and those into longer ones.

Primitives move offsets between a Meta and integer tensors. Sequence ops are written on those.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tag, Tensor, op
from piragua._src.dispatch.dispatcher import ArrayWithLod
from piragua._src.ops.basic import meta_of


def check_offsets(offsets: Sequence[int], count: Size | None) -> None:
    """Refuse offsets that do not rise from 0 to `count`."""
    listed = list(offsets)
    if not (listed and listed[0] == 0 and listed[-1] == count and listed == sorted(listed)):
        raise ValueError(f"the LoD {listed!s:.80} must rise from 0 to {count}")


def check_lod(meta: Meta) -> None:
    """Refuse offsets that do not account for every row, or every sequence of the next level."""
    count = meta.shape[0] if meta.shape else None
    for offsets in reversed(meta.lod):
        check_offsets(offsets or (), count)
        count = len(offsets or ()) - 1


def sequence_count(x: Meta, level: int = -1) -> Size:
    """Return the number of sequences at a level."""
    offsets = x.lod[level] if -len(x.lod) <= level < len(x.lod) else None
    return sizes.unknown() if offsets is None else len(offsets) - 1


@op(tags=Tag.HOST_RESULT)
def lod_offsets(x: Meta, level: int = -1, count: Size | None = None) -> Meta:
    """Return where each sequence of a level starts, and then where the last ends.

    If `count` is given, there must be that many sequences.
    """
    found = sequence_count(x, level)
    if count is not None and not sizes.may_equal(found, count):
        raise ValueError(f"expected {count} sequences, not {found}")
    length = found + 1 if isinstance(found, int) else found
    return Meta((length if count is None else count + 1,), dtypes.int64)


@lod_offsets.reference
def _(x: Array, level: int, count: int | None, *, x_meta: Meta) -> Array:
    # Not in the meta rule, since an input may be fed sequences without having declared them.
    if not -len(x_meta.lod) <= level < len(x_meta.lod):
        lack = f"no level {level} in its LoD" if x_meta.lod else "no LoD"
        raise ValueError(f"a sequence op was given a tensor with {lack}")
    return np.array(x_meta.lod[level], np.int64)


@op(tags=Tag.HOST_KERNEL)
def with_lod(x: Meta, levels: Sequence[Meta]) -> Meta:
    """Return a copy of `x` with the offsets in `levels`, outermost first."""
    if any(level.dtype.kind not in "iu" for level in levels):
        raise TypeError("offsets must be integers")
    return x._replace(lod=(None,) * len(levels))


@with_lod.reference
def _(x: Array, levels: Sequence[Array], *, x_meta: Meta) -> Array:
    lod = tuple(tuple(level.ravel().tolist()) for level in levels)
    check_lod(x_meta._replace(lod=lod))
    return ArrayWithLod.of(x.copy(), lod)


@with_lod.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@op(is_view=True)
def without_lod(x: Meta) -> Meta:
    """Return the rows of `x`, as a view that has no LoD."""
    return x._replace(lod=())


@without_lod.reference
def _(x: Array) -> Array:
    return x


@without_lod.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


@op()
def like_rows_of(x: Meta, y: Meta) -> Meta:
    """Return a copy of `x` with the LoD of `y`, however many levels that has, if any."""
    return x._replace(lod=y.lod)


@like_rows_of.reference
def _(x: Array, y: Array, *, out_meta: Meta) -> Array:
    check_lod(out_meta)
    return x.copy()


@like_rows_of.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad


def levels_of(x: Tensor) -> list[Tensor]:
    """Return the offsets of every level of `x`, which is taken to have at least one."""
    return [lod_offsets(x, level) for level in range(-max(len(meta_of(x).lod), 1), 0)]
