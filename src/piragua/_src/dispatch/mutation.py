"""Writing to a tensor. Ops are pure; every in-place form computes a result and then comes here."""

from __future__ import annotations

from typing import Any

from piragua._src.core import gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import devices, keepers
from piragua._src.dispatch.copying import copy_into
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import Leaf, edge_of
from piragua._src.dispatch.tensor import Tensor
from piragua._src.dispatch.views import ON_WRITE


def overwrite(
    target: Tensor,
    value: Tensor,
    rebind: bool = False,
    is_update: bool = False,
    part: tuple[Any, ...] = (...,),
) -> Tensor:
    """Make `target` hold `value` and take its place on the tape, and return `target`.

    Under `no_grad` it keeps its own place. So do views outside `part`, the index of what changes.
    With `rebind` it takes over the memory of `value`, even if its own would fit. After an update,
    such as an optimizer's, an older graph can be walked: as in Paddle, it sees the new values.
    """
    if not isinstance(target, Tensor):
        raise ArgumentError(f"can only write to a Tensor, not to a {type(target).__name__}")
    if state.tracer is not None:
        state.tracer.write(target, value)
        if target in state.tracer.partners:
            state.tracer.write_to_partners(target)
        return target
    if target._is_strided and not gpu.is_writeable(target._array):
        target._contiguous()
    if gpu.loaded:
        value = devices.for_writing(target, value, rebind)
    same_form = (target.meta.shape, target.dtype) == (value.meta.shape, value.dtype)
    if same_form and not rebind and gpu.is_writeable(target._array):
        if state.grad_enabled and (target._origin or target._views):
            for function in ON_WRITE:
                function(target, value, target._array[part])
        note_write(target, is_update)
        copy_into(target._array, value._array)
    else:  # the old memory stays as it is, for the views that share it
        target._array, target._version = value._contiguous(), value._counter()
        target._is_strided = False
        if target._edge and isinstance(target._edge[0], Leaf):
            target._edge[0].result_metas = (value.meta,)
    target.meta = value.meta
    if state.grad_enabled and not value.stop_gradient:
        target._edge, target.stop_gradient = edge_of(value), False
    return target


def update_rows(target: Tensor, ids: Tensor, values: Tensor) -> None:
    """Do an eager update of some rows of `target`, at the cost of those rows alone."""
    if not gpu.is_writeable(target._contiguous()):
        target._array, target._version = target._array.copy(), None
    note_write(target, is_update=True)
    with gpu.selected(gpu.device_of(target._array)):
        target._array[ids._array] = values._array


def note_write(target: Tensor, is_update: bool) -> None:
    """Announce a write to the memory of `target`, so that the tape can keep its old values."""
    counter = target._counter()
    keepers.warn(counter, is_update)
    counter[0] += 1
    counter[1] += is_update
