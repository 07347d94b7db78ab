"""What a traced call gave and assigned, as a template that each run fills with its own tensors."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from piragua._src.dispatch import Tensor
from piragua._src.jit.journal import Changes, Journal
from piragua._src.jit.libraries import is_library, is_user_function
from piragua._src.jit.objects import is_immutable, is_same
from piragua._src.jit.sequences import is_grown
from piragua._src.jit.slots import Slot
from piragua._src.jit.templates import HOLE, found_in, replaced
from piragua._src.nn.layer import Layer

_COPIED = (np.ndarray, set, bytearray)


class _Appending(Slot):
    """The end of a list."""

    __slots__ = ()

    def set(self, value: Any) -> None:
        self.holder.extend(value)


class _Counting(Slot):
    """An integer in the slot `holder`, to be added to."""

    __slots__ = ()

    def set(self, value: Any) -> None:
        self.holder.set(self.holder.get() + value)


def effects_and_guards(journal: Journal, changes: Changes) -> tuple[dict[Slot, Any], list[Slot]]:
    """Return what each run must assign, and the slots whose old values the trace depends on."""
    effects: dict[Slot, Any] = {}
    blind = set()
    for slot, (old, new) in changes.items():
        is_unread = slot not in journal.reads.slots and id(slot.holder) not in journal.reads.dicts
        if is_unread and slot in journal.counted:
            effects[_Counting(slot, None)] = new - old
            journal.probe(lambda slot=slot: type(slot.get()), int)  # type: ignore[misc]
        elif is_unread and type(slot.holder) is list and is_same(new[: len(old)], old):
            effects[_Appending(slot.holder, None)] = new[len(old) :]
        else:
            effects[slot] = new
            is_unread &= slot in journal.assigned
        if is_unread:
            blind.add(slot)
    # A slot that was open to change and holds the same may have been assigned what it held.
    return effects, [slot for slot in journal.old if slot not in blind]


def with_arrays(value: Any, known: Container[int]) -> Any:
    """Return `value` with the tensor array in place of each list that stands for one."""
    if is_grown(value):
        return value[0].array
    if id(value) in known or not isinstance(value, (list, tuple, dict)):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    new = {id(item): with_arrays(item, known) for item in items}
    if all(new[id(item)] is item for item in items):
        return value
    return replaced(value, lambda item: new.get(id(item), item), new)


def unrepeatable(outcome: Any, known: Container[int], keeps_layers: bool) -> Any:
    """Return the type of a new object in `outcome` that a run could not make again, or None."""
    for leaf in found_in(outcome, object, known):
        is_fixed = isinstance(leaf, (Tensor, type, slice, frozenset)) or is_immutable(leaf)
        is_kept = keeps_layers and isinstance(leaf, Layer)
        is_librarys = callable(leaf) and is_library(getattr(leaf, "__module__", None))
        is_librarys &= not (isinstance(leaf, Layer) or is_user_function(leaf))
        if isinstance(leaf, set) and any(isinstance(item, Tensor) for item in leaf):
            return set
        if not (
            id(leaf) in known or isinstance(leaf, _COPIED) or is_fixed or is_kept or is_librarys
        ):
            return type(leaf)
    return None


def instance_of(template: Any, values: Iterator[Any], known: Container[int]) -> Any:
    """Return a new outcome, which shares nothing that can change with an earlier one."""

    def fill(leaf: Any) -> Any:
        if leaf is HOLE:
            return next(values)
        return copy.copy(leaf) if isinstance(leaf, _COPIED) and id(leaf) not in known else leaf

    return replaced(template, fill, known)
