"""Slots that hold other tensors in each call, as a recurrent state does. They become inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from piragua._src.core.trees import leaves
from piragua._src.dispatch import Tensor
from piragua._src.jit.watching.slots import Slot
from piragua._src.static.spec import InputSpec


def is_state(value: object) -> bool:
    """Tell whether `value` is a plain tensor, or a tuple of states."""
    if type(value) is tuple:
        return bool(value) and all(map(is_state, value))
    return type(value) is Tensor


def form_of(value: object) -> Hashable:
    """Return what a trace takes for granted about a state, but for its lengths, or else None."""
    if type(value) is tuple:
        return tuple(map(form_of, value))
    if type(value) is not Tensor:
        return None
    meta = value.meta
    return meta.rank, meta.dtype, meta.layout, meta.lod, value.stop_gradient


def tensors_in(slots: Iterable[Slot]) -> list[Tensor]:
    """Return the tensors that the slots hold now."""
    return [tensor for slot in slots for tensor in leaves(slot.get())]


def specs_of(slots: Iterable[Slot]) -> list[InputSpec]:
    """Describe those tensors."""
    return [
        InputSpec(tensor.meta.shape, tensor.dtype, str(slot.key), tensor.stop_gradient)
        for slot in slots
        for tensor in leaves(slot.get())
    ]
