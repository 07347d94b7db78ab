"""`x[index]` and `x[index] = value`.

An index becomes a short chain of steps, each of which can read a part of a tensor and write that
part back. The rules are NumPy's but for one, which is Paddle's: integers are applied first, so they
play no part in where the axes of index tensors go.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from piragua._src.core import assumptions, dtypes, gpu, sizes, trees
from piragua._src.core.errors import ArgumentError, RangeError
from piragua._src.core.meta import Meta, may_broadcast_to, may_match
from piragua._src.core.readings import Reading
from piragua._src.core.sizes import Dim, Shape, Size
from piragua._src.dispatch import Symbolic, Tensor, devices, wrap
from piragua._src.dispatch.attributes import as_int, as_size, as_step
from piragua._src.dispatch.copying import copy_into
from piragua._src.dispatch.mutation import note_write, overwrite
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ops.basic import (
    as_type,
    assign,
    expand,
    from_array,
    full,
    inverse_permutation,
    reshape,
    transpose,
)
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import assign_at, scatter_at, select, selected_shape
from piragua._src.ops.search import nonzero
from piragua._src.ops.slicing import concat, set_slice, strided_slice
from piragua._src.ops.work import MIN_INDEXED

_MAX_UNKNOWN_STEP = 1 << 20
_END = 2**63 - 1
_INDEX_DTYPES = dtypes.int32, dtypes.int64
_BASIC = frozenset({int, type(None)})


class _IndexStep(Protocol):
    def read(self, x: Tensor) -> Tensor: ...
    def write(self, x: Tensor, part: Tensor) -> Tensor: ...


class _Slice(NamedTuple):
    axes: tuple[int, ...]
    starts: Shape
    ends: Shape
    strides: tuple[int, ...]

    def read(self, x: Tensor) -> Tensor:
        return strided_slice(x, *self)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return set_slice(x, part, *self)


class _UnitAxes(NamedTuple):
    """Drops and adds axes of length 1. `kept` has each result axis's source, None if it is new."""

    kept: list[int | None]

    def read(self, x: Tensor) -> Tensor:
        return reshape(x, [1 if axis is None else x.meta.shape[axis] for axis in self.kept])

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return reshape(part, x.meta.shape)


class _Permutation(NamedTuple):
    perm: tuple[int, ...]

    def read(self, x: Tensor) -> Tensor:
        return transpose(x, self.perm)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return transpose(part, inverse_permutation(self.perm))


class _Selection(NamedTuple):
    indices: list[Tensor]
    axis: int

    def read(self, x: Tensor) -> Tensor:
        part = select(x, self.indices, self.axis)
        if isinstance(part, Symbolic) and part._value.producer and _gives_view(self):
            part._value.producer.is_indexing = True
        return part

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return scatter_at(x, self.indices, part, self.axis)


def _stacked(items: Any) -> Tensor:
    """Return nested lists, some of whose entries are tensors or Dims, as one tensor."""
    if isinstance(items, Tensor):
        return items
    if isinstance(items, Dim):
        return full((), items, dtypes.int64)
    if isinstance(items, (list, tuple)) and any(
        isinstance(leaf, (Tensor, Dim)) for leaf in trees.leaves(items)
    ):
        parts = [_stacked(item) for item in items]
        dtype = functools.reduce(dtypes.join, (part.dtype for part in parts))
        return concat([reshape(as_type(part, dtype), (1, *part.meta.shape)) for part in parts])
    array = np.array(items)
    if array.dtype.kind in "OUS":
        raise ArgumentError(f"{items!r:.60} is not made of numbers")
    return from_array(
        array.astype(np.int64) if array.dtype.kind in "iu" or not array.size else array
    )


def _entry(item: Any) -> Any:
    """Return one item of an index as None, Ellipsis, a slice, a bool, an int or a tensor."""
    if type(item) is Reading:
        item = item.size
    if item is None or item is ... or isinstance(item, (slice, int)):
        return item
    if isinstance(item, np.bool_):
        return bool(item)
    if not isinstance(item, (Tensor, Dim, list, tuple, range, np.ndarray)):
        try:
            return operator.index(item)
        except TypeError:
            raise ArgumentError(f"a tensor cannot be indexed by {item!r:.60}") from None
    tensor = _stacked(item)
    if tensor.dtype is dtypes.bool_:
        return tensor
    is_static = state.tracer is not None and state.tracer.is_static_mode
    is_counter = is_static and tensor.ndim == 0 and tensor.dtype.kind == "f"  # Paddle takes these
    if tensor.dtype.kind != "i" and not is_counter:
        raise ArgumentError(
            f"an index must hold signed integers or bools, not {tensor.dtype.label}"
        )
    if tensor.ndim == 0 and state.tracer is None:
        return as_int(tensor)  # so that the result is a view
    return tensor if tensor.dtype is dtypes.int32 else as_type(tensor, dtypes.int64)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.dtype is dtypes.bool_:
        return entry.ndim
    return 0 if entry is None or entry is ... or isinstance(entry, bool) else 1


def _entries(index: Any, rank: int) -> list[Any]:
    """Return the entries of an index, with slices for the axes that it leaves out."""
    entries = [_entry(item) for item in (index if isinstance(index, tuple) else (index,))]
    left_out = rank - sum(map(_axes_taken, entries))
    if left_out < 0:
        raise RangeError(f"{rank - left_out} indices are too many for a tensor with {rank} axes")
    ellipses = [n for n, entry in enumerate(entries) if entry is ...] or [len(entries)]
    if len(ellipses) > 1:
        raise RangeError("an index can have only one ellipsis")
    entries[ellipses[0] : ellipses[0] + 1] = [slice(None)] * left_out
    return entries


def _step(step: Any) -> Size:
    """An unknown step must be small enough for the arithmetic of strides."""
    may_stay = type(step) is Reading and -_MAX_UNKNOWN_STEP < step < _MAX_UNKNOWN_STEP
    return as_step(as_size(step)) if may_stay else as_int(step)


def slice_bounds(entry: slice) -> tuple[Size, Size, Size]:
    """Return the start, end and stride of a slice, with none left open."""
    try:
        stride = 1 if entry.step is None else _step(entry.step)
        is_forward = sizes.is_non_negative(stride)
        start = (0 if is_forward else -1) if entry.start is None else as_size(entry.start)
        end = (_END if is_forward else -_END) if entry.stop is None else as_size(entry.stop)
    except ValueError as error:
        raise ArgumentError(f"a slice's bound or step {error}") from None
    return start, end, stride


def fitted_mask(mask: Tensor, lengths: Shape) -> Tensor:
    """Return a mask that has the `lengths` of the axes that it indexes, or refuse it."""
    if not may_match(mask.meta.shape, lengths):
        shapes = f"{list(mask.meta.shape)} cannot index axes of {list(lengths)}"
        raise RangeError(f"a mask of the shape {shapes}")
    return mask if mask.meta.shape == lengths else reshape(mask, lengths)  # checked when it runs


def _steps(shape: Shape, entries: list[Any]) -> list[_IndexStep]:
    slices: list[tuple[int, Size, Size, Size]] = []
    kept: list[int | None] = []
    late_integers: list[_IndexStep] = []  # those that can be checked only when a Program runs
    indices: dict[int, Tensor] = {}  # by the axis that they index once the integers are applied
    axis = 0
    for entry in entries:
        place, taken = len(kept) - len(late_integers), _axes_taken(entry)
        sources: list[int | None] = [*range(axis, axis + taken)] or [None]
        if isinstance(entry, slice):
            if (bounds := slice_bounds(entry)) != (0, _END, 1):
                slices.append((axis, *bounds))
        elif isinstance(entry, bool):
            indices[place] = full((int(entry),), 0, dtypes.int64)
        elif isinstance(entry, int) and isinstance(length := shape[axis], int):
            if not -length <= entry < length:
                raise RangeError(
                    f"index {entry} is out of range for axis {axis} of length {length}"
                )
            slices.append((axis, entry % length, entry % length + 1, 1))
            sources = []
        elif isinstance(entry, int) and _is_inside(entry, shape[axis]):
            start = entry if entry >= 0 else shape[axis] + entry
            slices.append((axis, start, start + 1, 1))
            sources = []
        elif isinstance(entry, int):
            late_integers.append(_Selection([full((), entry, dtypes.int64)], place))
        elif entry is None:
            pass
        elif entry.dtype is dtypes.bool_:
            mask = fitted_mask(entry, shape[axis : axis + taken])
            indices.update(enumerate(nonzero(mask, True), place))
        elif entry.ndim:
            indices[place] = entry
        else:
            late_integers.append(_Selection([entry], place))
        kept += sources
        axis += taken

    steps: list[_IndexStep] = [_Slice(*zip(*slices, strict=True))] if slices else []
    if kept != list(range(len(shape))) or not (steps or late_integers or indices):
        steps.append(_UnitAxes(kept))
    return steps + late_integers + _selection(indices, len(kept) - len(late_integers))


def _is_inside(index: int, length: Size) -> bool:
    """Tell whether a length that was freed for an export has `index`, and assume the answer."""
    assumed = assumptions.current()
    if assumed is None or not assumed.is_freed(length) or current_tracer().scope is not None:
        return False
    return bool(assumed.holds(length - (index + 1 if index >= 0 else -index)))


def _selection(indices: dict[int, Tensor], rank: int) -> list[_IndexStep]:
    """Index tensors that are neighbours give their axes in place, and others at the front."""
    if not indices:
        return []
    if max(indices) - min(indices) < len(indices):
        return [_Selection(list(indices.values()), min(indices))]
    perm = (*indices, *(axis for axis in range(rank) if axis not in indices))
    return [_Permutation(perm), _Selection(list(indices.values()), 0)]


def _are_basic(items: Sequence[Any]) -> bool:
    for item in items:
        if type(item) is slice:
            if not (type(item.start) in _BASIC and type(item.stop) in _BASIC):
                return False
            item = item.step
        elif item is ...:
            continue
        if type(item) not in _BASIC:
            return False
    return True


def _is_index_tensor(item: Any) -> bool:
    return type(item) is Tensor and item.meta.dtype in _INDEX_DTYPES and item.meta.shape != ()


def _is_plain(*tensors: Tensor) -> bool:
    """Tell whether nothing records what is done to these tensors, so arrays can do it directly."""
    is_taped = state.grad_enabled and not all([x.stop_gradient for x in tensors])
    return state.tracer is None and not is_taped


def getitem(x: Tensor, index: Any) -> Tensor:
    """Return `x[index]`. It is a view of `x` unless the index holds tensors, lists or bools."""
    items = index if type(index) is tuple else (index,)
    is_plain = state.tracer is None and (x.stop_gradient or not state.grad_enabled)
    if is_plain and not x.meta.lod and _are_basic(items):
        # Loops over rows and elements are common, and this is ten times as fast as the steps.
        try:
            array = x._contiguous()[items if ... in items else (*items, ...)]
        except (IndexError, ValueError):  # the steps word the error
            pass
        else:
            view = wrap(array, Meta(array.shape, x.meta.dtype))
            view._version = x._counter()
            if x._is_free:
                view._is_free = True
            return view
    if state.tracer is None and 0 < len(items) <= x.ndim and all(map(_is_index_tensor, items)):
        return _selected_by(x, items)
    part, steps = x, _steps(x.meta.shape, _entries(index, x.ndim))
    for step in steps:
        part = step.read(part)
    if state.tracer and all(map(_gives_view, steps)):
        state.tracer.note_part(part, x, steps)
    return part


def _selected_by(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Do `select`. A few elements off the tape are read at once, in a third of the time."""
    most, has_lod, arrays = math.prod(x.meta.shape[len(indices) :]), x.meta.lod, []
    for index in indices:
        arrays.append(index._array)
        most *= index._array.size
        has_lod = has_lod or index.meta.lod
    if 0 < most < MIN_INDEXED and _is_plain(x) and not (has_lod or state.modes or gpu.loaded):
        try:
            array = np.ascontiguousarray(x._array[tuple(arrays)])
        except IndexError:  # the op words the error
            pass
        else:
            return wrap(array, Meta(array.shape, x.meta.dtype))
    return select(x, indices)


def _gives_view(step: _IndexStep) -> bool:
    return not isinstance(step, _Selection) or all(index.ndim == 0 for index in step.indices)


def as_value(value: Any, dtype: dtypes.DType) -> Tensor:
    """Return a tensor, a number, an array or nested lists as a tensor of `dtype`."""
    if isinstance(value, (int, float, complex, Dim)):
        return full((), value, dtype)
    return as_type(_stacked(value), dtype)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """Return `value` without the leading axes of length 1 that `shape` has no room for."""
    given = value.meta.shape
    extra = max(len(given) - len(shape), 0)
    if not may_match(given[:extra], (1,) * extra) or not may_broadcast_to(given[extra:], shape):
        raise ValueError(f"cannot write the shape {list(given)} to a part of {list(shape)}")
    return reshape(value, given[extra:]) if extra else value


def _shape_read(step: _Selection, x: Tensor) -> Shape:
    return selected_shape(x.meta.shape, [index.meta.shape for index in step.indices], step.axis)


def with_part(x: Tensor, steps: list[_IndexStep], value: Tensor) -> Tensor:
    """Return `x` with `value` in place of the part that `steps` read."""
    if not steps:
        value = _fitted(value, x.meta.shape)
        return value if value.meta.shape == x.meta.shape else expand(value, x.meta.shape)
    step, *rest = steps
    if isinstance(step, _Selection) and not rest:
        return step.write(x, _fitted(value, _shape_read(step, x)))
    return step.write(x, with_part(step.read(x), rest, value))


def with_item(x: Tensor, index: Any, value: Any) -> Tensor:
    """Return a copy of `x` in which `x[index]` is `value`, broadcast and converted to fit."""
    value, entries = as_value(value, x.dtype), _entries(index, x.ndim)
    mask = entries[0] if entries else None
    is_masked = isinstance(mask, Tensor) and mask.dtype is dtypes.bool_
    if is_masked and value.ndim == 0 and all(map(_is_whole, entries[1:])):
        # No size depends on the data this way, so the compiler can fuse it.
        lengths = x.meta.shape[: entries[0].ndim]
        padded = reshape(fitted_mask(entries[0], lengths), (*lengths, *[1] * len(entries[1:])))
        return where(padded, value, x)
    steps = _steps(x.meta.shape, entries)
    result = with_part(x, steps, value)
    if not all(isinstance(step, _UnitAxes) for step in steps):
        return result
    if state.grad_enabled and result.stop_gradient and not x.stop_gradient:
        return where(full((), True, dtypes.bool_), result, x)  # the old values get a gradient of 0
    return assign(result)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and slice_bounds(entry) == (0, _END, 1)


def setitem(x: Tensor, index: Any, value: Any) -> None:
    """Do `x[index] = value`. Outside Programs and the tape, only those elements are touched."""
    value = as_value(value, x.dtype)
    if not _is_plain(x, value) or not gpu.is_writeable(x._array):
        overwrite(x, with_item(x, index, value), part=_enclosing(index))
    elif gpu.loaded:
        value = devices.for_writing(x, value)
        with gpu.selected(devices.device_of(x)):
            _write_in_place(x, index, value)
    else:
        _write_in_place(x, index, value)


def _enclosing(index: Any) -> tuple[Any, ...]:
    """Return a NumPy index of a view that holds all that `index` selects."""
    items = index if type(index) is tuple else (index,)
    if not _are_basic(items):
        return (...,)
    return items if ... in items else (*items, ...)


def _write_in_place(x: Tensor, index: Any, value: Tensor) -> None:
    *views, last = _steps(x.meta.shape, _entries(index, x.ndim))
    note_write(x, is_update=False)
    view = x
    for step in views:
        view = step.read(view)
    if isinstance(last, _Selection):
        array = _fitted(value, _shape_read(last, view))._array
        array = array.copy() if np.may_share_memory(array, x._array) else array
        indices = [gpu.moved(index._array, gpu.device_of(array)) for index in last.indices]
        assign_at(view._array, indices, array, last.axis)
    else:
        view = last.read(view)
        copy_into(view._array, _fitted(value, view.meta.shape)._array)
