"""Sequences whose length is not known until the Program runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from piragua._src import control
from piragua._src.control.values import as_tensor, is_data
from piragua._src.core import sizes
from piragua._src.core.errors import UnknownValueError
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.state import state
from piragua._src.jit import preamble
from piragua._src.jit.modes import Mode, current
from piragua._src.jit.semantics.numbers import number, plain, role_of, shown_size
from piragua._src.jit.semantics.templates import found_in
from piragua._src.jit.semantics.views import ViewTracer
from piragua._src.ops.basic import full
from piragua._src.ops.indexing import slice_bounds
from piragua._src.ops.slicing import resolve_slice


class Rows:
    """A sequence given by its length and a function from a position to an item."""

    def __init__(self, length: sizes.Size, item: Callable[[Any], Any]) -> None:
        self.length, self.item = length, item

    def __iter__(self) -> Any:
        if isinstance(self.length, sizes.Dim):
            raise UnknownValueError("only a for statement can go over a sequence of unknown length")
        return map(self.item, range(self.length))


class Grown:
    """The one item of a list whose real items are in a tensor array.

    The list itself stays, so every name for it sees the change. Rewritten code asks `grown` before
    it uses a list.
    """

    _holds_tensors = True

    def __init__(self, items: Sequence[Any], later: Sequence[Any] = ()) -> None:
        # A file declares an array's dtype where it is made, so look at what it is going to hold.
        known = found_in([*items, *later], (Tensor, int, float))
        first = known[0] if known else 0.0
        self.array = control.create_array(as_tensor(plain(first)).dtype)
        self.extend(items)

    def append(self, item: Any) -> None:
        """Add a tensor or a number at the end."""
        if not is_data(item):
            found = type(item).__name__
            raise UnknownValueError(
                f"a list whose length depends on a tensor cannot hold a {found}"
            )
        control.array_append(self.array, self._holding(_as_item(item)))

    def _holding(self, tensor: Tensor) -> Tensor:
        """A list would hold the very tensor, and so see any later write to it."""
        if isinstance(state.tracer, ViewTracer):
            state.tracer.note_held(tensor, self.array)
        return tensor

    def extend(self, items: Iterable[Any]) -> None:
        """Add tensors or numbers at the end."""
        for item in items:
            self.append(item)

    def pop(self, index: Any = -1) -> Tensor:
        """Remove an item, and return it."""
        return control.array_pop(self.array, index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._slice(*slice_bounds(index))]
        return self._holding(control.array_read(self.array, index))

    def _slice(self, start: sizes.Size, end: sizes.Size, stride: sizes.Size) -> Grown:
        if stride == 0:
            raise ValueError("slice step cannot be zero")
        first, count = resolve_slice(as_size(control.array_length(self.array)), start, end, stride)
        part = Grown((), [full((), 0, self.array.dtype)])

        def copy_one(position: Tensor) -> list[Tensor]:
            part.append(self[position * shown_size(stride) + shown_size(first)])
            return [position + 1]

        control.while_loop(lambda position: position < shown_size(count), copy_one, [as_tensor(0)])
        return part

    def __setitem__(self, index: Any, item: Any) -> None:
        control.array_write(self._holding(_as_item(item)), index, self.array)

    def __iter__(self) -> NoReturn:
        raise UnknownValueError(
            "only a for statement can go over a list whose length depends on a tensor"
        )


def _as_item(value: Any) -> Tensor:
    """Make a number a tensor, as Paddle's whole graphs do. Eager code would keep the number."""
    tracing = current()
    if tracing and tracing.mode is Mode.CALL and (role_of(value) or not isinstance(value, Tensor)):
        tracing.decline("a tensor decides which numbers a list holds or gives")
    return as_tensor(plain(value))


def grow(items: list[Any], later: Sequence[Any] = ()) -> None:
    """Move the items of a list to a tensor array. `later` are items of the kind that it gets."""
    items[:] = [Grown(items, later)]


def is_grown(items: Any) -> bool:
    """Tell whether a list, or a tuple of its items, stands for a tensor array."""
    return type(items) in (list, tuple) and len(items) > 0 and isinstance(items[0], Grown)


def grown(value: Any) -> Grown | None:
    """Return the array of a list that has one."""
    return value[0] if type(value) is list and is_grown(value) else None


def refuse_grown(value: Any) -> None:
    """Refuse to go through a list that stands for a tensor array."""
    if array := grown(value):
        iter(array)


def rows_of(value: Any) -> Rows | None:
    """Return `value` as Rows, if a tensor can pick its items."""
    if array := grown(value):
        return Rows(as_size(control.array_length(array.array)), array.__getitem__)
    if isinstance(value, Tensor) and value.ndim:
        return Rows(_row_count(value), value.__getitem__)
    if isinstance(value, range):
        return Rows(len(value), lambda position: number(value.start + position * value.step))
    return value if isinstance(value, Rows) else None


def _row_count(tensor: Tensor) -> sizes.Size:
    """A whole graph's loop gives tensors for numbers, so one that could be unrolled must be."""
    length, tracing, recording = tensor.meta.shape[0], current(), preamble.current()
    if tracing and tracing.is_strict and recording and recording.is_freed(length):
        return operator.index(length)
    return length


def open_rows(value: Any) -> Rows | None:
    """Return `value` as Rows, if their number is not known."""
    rows = None if isinstance(value, range) else rows_of(value)
    return rows if rows and isinstance(rows.length, sizes.Dim) else None


class Indexed:
    """A list or a tuple that a tensor can index."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __getitem__(self, index: Any) -> Any:
        return (Grown(self.items) if isinstance(index, Symbolic) else self.items)[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        if isinstance(index, Symbolic):
            grow(self.items)
        (grown(self.items) or self.items)[index] = item

    def __delitem__(self, index: Any) -> None:
        del self.items[index]


def len_(value: Any) -> Any:
    """`len`, which is a tensor where it is not known."""
    if isinstance(value, Tensor) and value.ndim:
        return shown_size(value.meta.shape[0])
    rows = value if isinstance(value, Rows) else open_rows(value)
    return shown_size(rows.length) if rows else len(value)


def list_(iterable: Any = (), /) -> list[Any]:
    """`list`, which also copies one whose length is not known."""
    array = grown(iterable)
    return array[:] if array else list(iterable)


def range_(*bounds: Any) -> Any:
    """`range`, whose bounds may be tensors."""
    if not any(isinstance(bound, Tensor) for bound in bounds):
        return range(*bounds)
    given: list[Any] = [as_size(b + 0 if isinstance(b, Tensor) else b) for b in bounds]
    if sizes.is_known(given):
        return range(*given)
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    length = sizes.maximum(-((start - stop) // step), 0)
    return Rows(length, lambda position: number(shown_size(start) + position * shown_size(step)))


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    """`enumerate`, for a sequence of any length."""
    if rows := open_rows(iterable):
        return Rows(rows.length, lambda position: (number(position + start), rows.item(position)))
    return enumerate(iterable, start)


def reversed_(sequence: Any) -> Any:
    """`reversed`, for a sequence of any length."""
    if rows := open_rows(sequence):
        return Rows(rows.length, lambda position: rows.item(shown_size(rows.length - 1) - position))
    return reversed(sequence)


def zip_(*iterables: Any, strict: bool = False) -> Any:
    """`zip`, for sequences of any length."""
    if strict or not any(map(open_rows, iterables)):
        return zip(*iterables, strict=strict)
    columns = [rows_of(x) or Rows(len(x), Indexed(x).__getitem__) for x in iterables]
    length = columns[0].length
    for column in columns[1:]:
        length = sizes.minimum(length, column.length)
    return Rows(length, lambda position: tuple(column.item(position) for column in columns))
