"""Remembers the views of tensors on the tape, so that the gradient of each can follow a write."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from piragua._src.dispatch.primitive import Attrs, Primitive
from piragua._src.dispatch.tensor import Array, Origin, Tensor

_SWEEP_EVERY = 1024  # views of one tensor, after which the dead ones are forgotten

# Called before a recorded write, with the target, the value and the part of the target's memory
# that changes. `autograd.views` adds to it.
ON_WRITE: list[Callable[[Tensor, Tensor, Array], None]] = []


def origin_of(view: Tensor) -> Origin | None:
    """Return how `view` is made of another tensor, if it still is."""
    origin = view._origin
    if origin and origin.array is view._array and origin.whole_array is origin.whole._array:
        return origin
    return None


def note_view(op: Primitive, attrs: Attrs, source: Tensor, view: Tensor) -> None:
    """Learn that a taped call has made `view` of the memory of `source`."""
    outer = source._origin and origin_of(source)
    whole, steps = (outer.whole, outer.steps) if outer else (source, ())
    view._origin = Origin(whole, (*steps, (op, attrs)), whole._array, view._array)
    known = whole._views
    if known is None:
        whole._views = [weakref.ref(view)]
        return
    known.append(weakref.ref(view))
    if len(known) % _SWEEP_EVERY == 0:
        known[:] = [reference for reference in known if reference() is not None]
