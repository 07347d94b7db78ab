"""Remembers the views of tensors on the tape, so that the gradient of each can follow a write."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from piragua._src.dispatch.tensor import Array, Tensor

if TYPE_CHECKING:
    from piragua._src.dispatch.tape import Call

_SWEEP_EVERY = 1024  # views of one tensor, after which the dead ones are forgotten

# Called before a recorded write, with the target, the value and the part of the target's memory
# that changes. `autograd.views` adds to it.
ON_WRITE: list[Callable[[Tensor, Tensor, Array], None]] = []


class Origin(NamedTuple):
    """How a view was made. It holds for as long as both tensors keep their arrays."""

    whole: Tensor
    calls: tuple[Call, ...]
    whole_array: Array
    array: Array


def origin_of(view: Tensor) -> Origin | None:
    """Return how `view` is made of another tensor, if it still is."""
    origin = view._origin
    if origin and origin.array is view._array and origin.whole_array is origin.whole._array:
        return origin
    return None


def note_view(call: Call, source: Tensor, view: Tensor) -> None:
    """Learn that a taped call has made `view` of the memory of `source`."""
    outer = source._origin and origin_of(source)
    whole, calls = (outer.whole, (*outer.calls, call)) if outer else (source, (call,))
    view._origin = Origin(whole, calls, whole._array, view._array)
    known = whole._views
    if known is None:
        whole._views = [weakref.ref(view)]
        return
    known.append(weakref.ref(view))
    if len(known) % _SWEEP_EVERY == 0:
        known[:] = [reference for reference in known if reference() is not None]
