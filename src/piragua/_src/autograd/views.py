"""Gives each tensor that a recorded write shows through a new place on the tape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from piragua._src.dispatch import Tensor, dispatcher
from piragua._src.dispatch.primitive import Attrs, Primitive
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tape import Node, edge_of
from piragua._src.dispatch.tensor import Array
from piragua._src.dispatch.views import ON_WRITE, origin_of
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_slices, scatter_at


def _viewed(x: Tensor, steps: Sequence[tuple[Primitive, Attrs]]) -> Tensor:
    with using(amp=None):
        for op, attrs in steps:
            x = dispatcher.apply(op, (x,), attrs)
    return x


class _WriteToView(Node):
    """A tensor in which the elements of one view have been replaced."""

    __slots__ = ("steps",)

    def __init__(
        self, whole: Tensor, value: Tensor, steps: Sequence[tuple[Primitive, Attrs]]
    ) -> None:
        super().__init__([edge_of(whole), edge_of(value)], [whole.meta])
        self.steps = steps

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        shape, count = self.result_metas[0].shape, self.result_metas[0].numel
        places = _viewed(reshape(iota(count), shape), self.steps)
        flat = reshape(grads[0], (count,))
        kept = scatter_at(flat, [places], full(places.meta.shape, 0, flat.dtype))
        return [reshape(kept, shape), gather_slices(flat, places)]


def follow_write(target: Tensor, value: Tensor, changed: Array) -> None:
    """Make the tensors that share the memory `changed` depend on what `target` is to hold."""
    origin = origin_of(target)
    whole = origin.whole if origin else target
    updated = whole._alias()
    if origin is None:
        updated._edge = edge_of(value)
        updated.stop_gradient = updated._edge is None
    elif whole.stop_gradient:
        return
    else:
        _WriteToView(whole, value, origin.steps).attach([updated])
        whole._edge = updated._edge
    for view in [reference() for reference in whole._views or ()]:
        if view is None or view is target or view.stop_gradient:
            continue
        own = origin_of(view)
        if own and own.whole is whole and np.shares_memory(view._array, changed):
            view._edge = edge_of(_viewed(updated, own.steps))
            view.stop_gradient = view._edge is None


ON_WRITE.append(follow_write)
