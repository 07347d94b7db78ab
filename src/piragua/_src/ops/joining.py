"""Joining tensors, and cutting one into parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from piragua._src.core import gpu, sizes
from piragua._src.core.errors import reworded
from piragua._src.core.meta import may_match, normalize_axis
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor, public, wrap
from piragua._src.dispatch.attributes import as_int, as_size, as_sizes
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.copying import MIN_COPIED
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import edge_of
from piragua._src.dispatch.tensor import freeze, frozen
from piragua._src.ops.basic import assign, from_data, meta_of, reshape
from piragua._src.ops.checks import checked_when_run, is_from_data
from piragua._src.ops.shapes import axis_of, tensor_list, unsqueeze, with_length
from piragua._src.ops.slicing import concat, slice_axis

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "cat",
    "chunk",
    "column_stack",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "row_stack",
    "split",
    "stack",
    "tensor_split",
    "unbind",
    "unstack",
    "vsplit",
    "vstack",
]

cat = concatenate = concat


@public
def stack(x: Any, axis: int = 0) -> Tensor:
    """Return the tensors of `x`, which have one shape, joined along a new axis."""
    parts = tensor_list(x)
    first = parts[0].meta
    for part in parts:
        if not may_match(first.shape, part.meta.shape):
            raise ValueError(
                f"stack: shapes {list(first.shape)} and {list(part.meta.shape)} differ"
            )
    axis = normalize_axis(as_int(axis), first.rank + 1)
    if state.tracer is None and axis < first.rank and not any(part.meta.lod for part in parts):
        shape = (*first.shape[:axis], len(parts), *first.shape[axis:])
        return reshape(concat(parts, axis), shape)  # which spares each part an op
    return concat([unsqueeze(part, axis) for part in parts], axis)


@public
def hstack(x: Any) -> Tensor:
    """Return the tensors of `x` joined along axis 1, or end to end if they are vectors."""
    parts = [_with_rank(part, 1) for part in _to_stack(x)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


@public
def vstack(x: Any) -> Tensor:
    """Return the tensors of `x` joined along axis 0. A vector counts as a row."""
    return concat([_with_rank(part, 2) for part in _to_stack(x)], 0)


row_stack = vstack


@public
def dstack(x: Any) -> Tensor:
    """Return the tensors of `x`, each as `atleast_3d` gives it, joined along axis 2."""
    return concat([_with_rank(part, 3) for part in _to_stack(x)], 2)


@public
def column_stack(x: Any) -> Tensor:
    """Return the tensors of `x` joined along axis 1. A vector counts as a column."""
    parts = _to_stack(x)
    return concat([p if p.ndim > 1 else reshape(p, (p.meta.numel, 1)) for p in parts], 1)


def _to_stack(x: Any) -> list[Tensor]:
    """Return the tensors of a list, or the rows of a tensor."""
    return tensor_list(unbind(x) if isinstance(x, Tensor) else x)


def _with_rank(x: Tensor, rank: int) -> Tensor:
    if x.ndim >= rank:
        return x
    leading = (1,) * (min(rank, 2) - x.ndim)
    return reshape(x, (*leading, *x.meta.shape, *(1,) * (rank - 2)))


def _at_least(inputs: tuple[Any, ...], rank: int) -> Any:
    if len(inputs) == 1 and isinstance(inputs[0], (list, tuple)):
        inputs = tuple(inputs[0]) if any(isinstance(x, Tensor) for x in inputs[0]) else inputs
    results = [_with_rank(x if isinstance(x, Tensor) else from_data(x), rank) for x in inputs]
    return results[0] if len(results) == 1 else results


@public
def atleast_1d(*inputs: Any) -> Any:
    """Return each input with at least one axis: one tensor for one input, else a list."""
    return _at_least(inputs, 1)


@public
def atleast_2d(*inputs: Any) -> Any:
    """Return each input with at least two axes. A vector becomes a row."""
    return _at_least(inputs, 2)


@public
def atleast_3d(*inputs: Any) -> Any:
    """Return each input with at least three axes: `[n]` as `[1, n, 1]`, `[m, n]` as `[m, n, 1]`."""
    return _at_least(inputs, 3)


def _parts(x: Tensor, axis: int, edges: Iterable[Size]) -> list[Tensor]:
    return [slice_axis(x, axis, start, end) for start, end in itertools.pairwise(edges)]


def _is_count(value: Any) -> bool:
    return not isinstance(value, (list, tuple, range)) and getattr(value, "ndim", 0) == 0


def _part_count(value: Any) -> int:
    count = as_int(value)
    if count <= 0:
        raise ValueError(f"the number of parts must be positive, not {count}")
    return count


@cached
@public_with(split_sizes="num_or_sections")
def split(x: Tensor, num_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Return copies of parts of `x`: so many equal ones, or of given lengths. One may be -1."""
    axis = axis_of(x, axis)
    length = x.meta.shape[axis]
    if _is_count(num_or_sections):
        count = _part_count(num_or_sections)
        sections = [length // count] * count
        if isinstance(length, int) and length % count:
            raise ValueError(f"split: a length of {length} does not divide into {count} parts")
    else:
        sections = list(as_sizes(num_or_sections))
        if sections.count(-1) == 1:
            sections[sections.index(-1)] = length - sum(sections) - 1
        elif any(map(is_from_data, sections)):  # a tensor may hold the -1
            x = checked_when_run(x, [n + 1 for n in sections], "split: a section is below -1")
            rest = length - sum(sections)
            sections = [n + sizes.above_zero(-n) * rest if is_from_data(n) else n for n in sections]
    edges = list(itertools.accumulate(sections, initial=0))
    if not (
        all(sizes.may_be_at_most(0, n) for n in sections) and sizes.may_equal(edges[-1], length)
    ):
        raise ValueError(f"split: the sections {sections} do not make up a length of {length}")
    slacks = *sections, length - edges[-1], edges[-1] - length
    x = checked_when_run(x, slacks, "split: the sections do not make up the length of the axis")
    if edges[-1] != length:  # not known to be equal, so this checks it when the Program runs
        x = reshape(x, with_length(x, axis, edges[-1]))
    spans = list(zip(edges, sections, strict=False))
    return _copies(x, lambda whole: [exact_slice(whole, axis, *span) for span in spans])


def _copies(x: Tensor, views_of: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
    """Return copies of some views of `x`. Large ones wait for a view or a write."""
    is_plain = type(x) is Tensor and not (x.persistable or x.meta.lod or state.tracer or gpu.loaded)
    if not (is_plain and x.meta.numel >= MIN_COPIED and freeze(x)):
        return [assign(view) for view in views_of(x)]
    views = views_of(_in_place_of(x, wrap(x._array, x.meta)))  # a handle that a view does not copy
    return [_in_place_of(view, frozen(view._array, view.meta)) for view in views]


def _in_place_of(x: Tensor, handle: Tensor) -> Tensor:
    """Return `handle`, at the place that `x` has on the tape."""
    if not x.stop_gradient:
        handle.stop_gradient, handle._edge = False, edge_of(x)
    return handle


def exact_slice(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    """Return a slice that must lie inside the axis, so that its length is known to be `length`."""
    part = slice_axis(x, axis, start, start + length)
    return part if part.meta.shape[axis] == length else reshape(part, with_length(x, axis, length))


@cached
@public
def chunk(x: Tensor, chunks: int, axis: Any = 0) -> list[Tensor]:
    """Return copies of `chunks` equal parts of `x`."""
    return split(x, as_int(chunks), axis)


@public_with(
    indices_or_sections="num_or_indices", indices="num_or_indices", sections="num_or_indices"
)
def tensor_split(x: Tensor, num_or_indices: Any, axis: Any = 0) -> list[Tensor]:
    """Return copies of parts of `x`: so many nearly equal ones, or those between indices."""
    axis = axis_of(x, axis)
    length = x.meta.shape[axis]
    if not _is_count(num_or_indices):
        return _copies(x, lambda whole: _parts(whole, axis, (0, *as_sizes(num_or_indices), length)))
    count = _part_count(num_or_indices)
    edges = (n * (length // count) + sizes.minimum(n, length % count) for n in range(count + 1))
    return _copies(x, lambda whole: _parts(whole, axis, edges))


@public
def hsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Return `tensor_split` along axis 1, or along the only axis of a vector."""
    return tensor_split(x, num_or_indices, 1 if meta_of(x).rank > 1 else 0)


@public
def vsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Return `tensor_split` along axis 0 of a tensor with at least two axes."""
    if meta_of(x).rank < 2:
        raise ValueError(f"vsplit: x must have at least 2 axes, not {x.ndim}")
    return tensor_split(x, num_or_indices, 0)


@public
def dsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Return `tensor_split` along axis 2."""
    return tensor_split(x, num_or_indices, 2)


@public
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Return a view of `input` at each index of `axis`, without that axis."""
    axis = axis_of(input, axis)
    try:
        count = as_int(input.meta.shape[axis])
    except ValueError as error:
        raise reworded(error, f"the length of axis {axis} ") from None
    return [
        reshape(part, with_length(input, axis)) for part in _parts(input, axis, range(count + 1))
    ]


@public
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return copies of what `unbind` gives. `num` states the length of `axis`."""
    axis = axis_of(x, axis)
    if num is not None:
        if not sizes.may_equal(x.meta.shape[axis], as_size(num)):
            raise ValueError(f"unstack: num is {num}, but the axis has length {x.meta.shape[axis]}")
        x = reshape(x, with_length(x, axis, as_size(num)))
    return _copies(x, lambda whole: unbind(whole, axis))
